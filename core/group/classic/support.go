package classic

import (
	"cmp"
	"slices"
)

// Support is running counts over the profiles of a group's classic members, which
// let one request cost the same in a group of any size. Its zero value is empty.
type Support struct {
	members int
	// knowing counts the members that know each protocol.
	knowing map[string]int
	// bytes is the size of all their protocols.
	bytes int
}

// Count takes a profile in, or with a step of -1 out.
func (s *Support) Count(p *Profile, step int) {
	if s.members == 0 {
		s.knowing = map[string]int{}
	}
	s.members += step
	s.bytes += step * p.Size()
	for _, known := range p.Protocols {
		if s.knowing[known.Name] += step; s.knowing[known.Name] == 0 {
			delete(s.knowing, known.Name)
		}
	}
}

// Members is the number of profiles.
func (s *Support) Members() int { return s.members }

// Agrees reports whether p has a protocol that all members but one know too.
// That one, which p would replace, may be nil.
func (s *Support) Agrees(p, replaced *Profile) bool {
	return slices.ContainsFunc(p.Protocols, func(offered protocol) bool {
		lacking := s.members - s.knowing[offered.Name]
		return lacking == 0 || lacking == 1 && replaced != nil && !replaced.Knows(offered.Name)
	})
}

// BytesWith is the size of all protocols with p in the place of replaced, which may be nil.
func (s *Support) BytesWith(p, replaced *Profile) int {
	return s.bytes + p.Size() - cmp.Or(replaced, &Profile{}).Size()
}
