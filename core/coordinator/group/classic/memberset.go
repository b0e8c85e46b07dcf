package classic

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// memberSet is a group's members, with the running counts that let one request
// cost the same in a group of any size.
type memberSet struct {
	byID map[string]*member
	// byInstance finds a member by its instance id.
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

func (r *memberSet) add(m *member) {
	r.byID[m.id] = m
	if m.Instance != nil {
		r.byInstance[*m.Instance] = m
	}
	r.adjustTotals(m, 1)
}

// remove takes a member out, and ends the requests held for it with code.
func (r *memberSet) remove(m *member, code *kerr.Error) {
	r.failJoin(m, code)
	m.failSync(code)
	m.session.Stop()
	delete(r.byID, m.id)
	if m.Instance != nil {
		delete(r.byInstance, *m.Instance)
	}
	r.adjustTotals(m, -1)
	if len(r.byID) == 0 { // Maps never shrink.
		*r = newMemberSet()
	}
}

func (r *memberSet) update(m *member, p MemberMetadata) {
	r.adjustTotals(m, -1)
	m.MemberMetadata = p
	r.adjustTotals(m, 1)
}

func (r *memberSet) setAssignment(m *member, assignment []byte) {
	r.bytes += len(assignment) - len(m.assignment)
	m.assignment = assignment
}

func (r *memberSet) adjustTotals(m *member, step int) {
	r.bytes += step * (m.Bytes(m.id) + len(m.assignment))
	r.support.Count(&m.MemberMetadata, step)
}

// holdJoin keeps a member's JoinGroup until the generation is complete. If one is
// held already, its sender has given up on it.
func (r *memberSet) holdJoin(m *member, reply func(*kmsg.JoinGroupResponse)) {
	r.failJoin(m, kerr.RebalanceInProgress)
	m.awaitingJoin = reply
	r.awaitingJoin++
	m.resetSession()
}

func (r *memberSet) failJoin(m *member, code *kerr.Error) {
	if m.awaitingJoin != nil {
		r.completeJoin(m, JoinError(m.id, code))
	}
}

func (r *memberSet) completeJoin(m *member, response *kmsg.JoinGroupResponse) {
	reply := m.awaitingJoin
	m.awaitingJoin = nil
	r.awaitingJoin--
	m.resetSession()
	reply(response)
}

// find gives the member that a request comes from.
func (r *memberSet) find(id string, instance *string) (*member, error) {
	m := r.byID[id]
	if instance != nil {
		if m = r.byInstance[*instance]; m != nil && m.id != id {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

func (r *memberSet) sorted() []*member {
	return slices.SortedFunc(maps.Values(r.byID), func(a, b *member) int { return cmp.Compare(a.id, b.id) })
}

// selectProtocol picks the protocol: each member backs its favourite among those that all know.
func (r *memberSet) selectProtocol() string {
	votes := map[string]int{}
	for _, m := range r.byID {
		for _, known := range m.Protocols {
			if r.support.supporters[known.Name] == len(r.byID) {
				votes[known.Name]++
				break
			}
		}
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(votes)), func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}

// rebalanceTimeout is the longest that any member asks for.
func (r *memberSet) rebalanceTimeout() (longest time.Duration) {
	for _, m := range r.byID {
		longest = max(longest, m.RebalanceTimeout)
	}
	return longest
}
