package classic

import (
	"cmp"
	"slices"
)

// ProtocolSupport counts the protocols of a group's classic members, so that a join is checked
// without going through all of them. Its zero value is empty.
type ProtocolSupport struct {
	members int
	// supporters counts the members that support each protocol.
	supporters map[string]int
	// bytes is the size of all their protocols.
	bytes int
}

// Count adds a member's protocols, or with a step of -1 subtracts them.
func (s *ProtocolSupport) Count(md *MemberMetadata, step int) {
	if s.members == 0 {
		s.supporters = map[string]int{}
	}
	s.members += step
	s.bytes += step * md.Size()
	for _, known := range md.Protocols {
		if s.supporters[known.Name] += step; s.supporters[known.Name] == 0 {
			delete(s.supporters, known.Name)
		}
	}
}

// Members is the number of members counted.
func (s *ProtocolSupport) Members() int { return s.members }

// HasCommonProtocol reports whether md has a protocol that all members support, leaving out the one
// that it replaces, which may be nil.
func (s *ProtocolSupport) HasCommonProtocol(md, replaced *MemberMetadata) bool {
	return slices.ContainsFunc(md.Protocols, func(offered protocol) bool {
		lacking := s.members - s.supporters[offered.Name]
		return lacking == 0 || lacking == 1 && replaced != nil && !replaced.Supports(offered.Name)
	})
}

// BytesWith is the size of all protocols with md in the place of replaced, which may be nil.
func (s *ProtocolSupport) BytesWith(md, replaced *MemberMetadata) int {
	return s.bytes + md.Size() - cmp.Or(replaced, &MemberMetadata{}).Size()
}
