package classic

import (
	"cmp"
	"slices"
)

// ProtocolSupport is running counts over the profiles of a group's classic members, which
// let one request cost the same in a group of any size. Its zero value is empty.
type ProtocolSupport struct {
	members int
	// supporters counts the members that know each protocol.
	supporters map[string]int
	// bytes is the size of all their protocols.
	bytes int
}

// Count takes a profile in, or with a step of -1 out.
func (s *ProtocolSupport) Count(p *MemberMetadata, step int) {
	if s.members == 0 {
		s.supporters = map[string]int{}
	}
	s.members += step
	s.bytes += step * p.Size()
	for _, known := range p.Protocols {
		if s.supporters[known.Name] += step; s.supporters[known.Name] == 0 {
			delete(s.supporters, known.Name)
		}
	}
}

// Members is the number of profiles.
func (s *ProtocolSupport) Members() int { return s.members }

// HasCommonProtocol reports whether p has a protocol that all members but one know too.
// That one, which p would replace, may be nil.
func (s *ProtocolSupport) HasCommonProtocol(p, replaced *MemberMetadata) bool {
	return slices.ContainsFunc(p.Protocols, func(offered protocol) bool {
		lacking := s.members - s.supporters[offered.Name]
		return lacking == 0 || lacking == 1 && replaced != nil && !replaced.Supports(offered.Name)
	})
}

// BytesWith is the size of all protocols with p in the place of replaced, which may be nil.
func (s *ProtocolSupport) BytesWith(p, replaced *MemberMetadata) int {
	return s.bytes + p.Size() - cmp.Or(replaced, &MemberMetadata{}).Size()
}
