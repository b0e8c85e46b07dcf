package classic

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// memberSet is a group's members, with running totals that let one request cost the same in a group
// of any size.
type memberSet struct {
	byID map[string]*member
	// byInstance holds the static members, by instance id.
	byInstance map[string]*member
	support    ProtocolSupport
	// bytes is about the memory of all members.
	bytes int
	// awaitingJoin counts the members whose JoinGroup is held.
	awaitingJoin int
}

func newMemberSet() memberSet {
	return memberSet{byID: map[string]*member{}, byInstance: map[string]*member{}}
}

func (s *memberSet) add(m *member) {
	s.byID[m.id] = m
	if m.Instance != nil {
		s.byInstance[*m.Instance] = m
	}
	s.adjustTotals(m, 1)
}

// remove takes a member out, and fails the requests held for it with code.
func (s *memberSet) remove(m *member, code *kerr.Error) {
	s.failJoin(m, code)
	m.failSync(code)
	m.session.Stop()
	delete(s.byID, m.id)
	if m.Instance != nil {
		delete(s.byInstance, *m.Instance)
	}
	s.adjustTotals(m, -1)
	if len(s.byID) == 0 { // A Go map keeps its largest size, so make new ones.
		*s = newMemberSet()
	}
}

func (s *memberSet) update(m *member, md MemberMetadata) {
	s.adjustTotals(m, -1)
	m.MemberMetadata = md
	s.adjustTotals(m, 1)
}

func (s *memberSet) setAssignment(m *member, assignment []byte) {
	s.bytes += len(assignment) - len(m.assignment)
	m.assignment = assignment
}

// adjustTotals adds a member to the totals, or with a step of -1 subtracts it.
func (s *memberSet) adjustTotals(m *member, step int) {
	s.bytes += step * (m.Bytes(m.id) + len(m.assignment))
	s.support.Count(&m.MemberMetadata, step)
}

// holdJoin holds a member's JoinGroup until the join phase ends. An earlier one that is still held
// is failed, since its sender has given up on it.
func (s *memberSet) holdJoin(m *member, reply func(*kmsg.JoinGroupResponse)) {
	s.failJoin(m, kerr.RebalanceInProgress)
	m.awaitingJoin = reply
	s.awaitingJoin++
	m.resetSession()
}

func (s *memberSet) failJoin(m *member, code *kerr.Error) {
	if m.awaitingJoin != nil {
		s.completeJoin(m, JoinError(m.id, code))
	}
}

func (s *memberSet) completeJoin(m *member, response *kmsg.JoinGroupResponse) {
	reply := m.awaitingJoin
	m.awaitingJoin = nil
	s.awaitingJoin--
	m.resetSession()
	reply(response)
}

// find gives the member that a request comes from. A static member's old member id is fenced
// (KIP-345).
func (s *memberSet) find(id string, instance *string) (*member, error) {
	m := s.byID[id]
	if instance != nil {
		if m = s.byInstance[*instance]; m != nil && m.id != id {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

func (s *memberSet) sorted() []*member {
	return slices.SortedFunc(maps.Values(s.byID), func(a, b *member) int { return cmp.Compare(a.id, b.id) })
}

// selectProtocol holds a vote: each member backs the protocol that it prefers among those that all
// support.
func (s *memberSet) selectProtocol() string {
	votes := map[string]int{}
	for _, m := range s.byID {
		for _, known := range m.Protocols {
			if s.support.supporters[known.Name] == len(s.byID) {
				votes[known.Name]++
				break
			}
		}
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(votes)), func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}

// rebalanceTimeout is the longest that any member asks for.
func (s *memberSet) rebalanceTimeout() (longest time.Duration) {
	for _, m := range s.byID {
		longest = max(longest, m.RebalanceTimeout)
	}
	return longest
}
