package classic

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// roster is a group's members, with the running counts that let one request
// cost the same in a group of any size.
type roster struct {
	members map[string]*member
	// static finds a member by its instance id.
	static  map[string]*member
	support Support
	// bytes is about the memory of all members.
	bytes int
	// joined counts the members whose JoinGroup is held.
	joined int
}

func newRoster() roster {
	return roster{members: map[string]*member{}, static: map[string]*member{}}
}

func (r *roster) add(m *member) {
	r.members[m.id] = m
	if m.Instance != nil {
		r.static[*m.Instance] = m
	}
	r.count(m, 1)
}

// drop takes a member out, and ends the requests held for it with code.
func (r *roster) drop(m *member, code *kerr.Error) {
	r.refuseJoin(m, code)
	m.refuseSync(code)
	m.session.Stop()
	delete(r.members, m.id)
	if m.Instance != nil {
		delete(r.static, *m.Instance)
	}
	r.count(m, -1)
	if len(r.members) == 0 { // Maps never shrink.
		*r = newRoster()
	}
}

func (r *roster) update(m *member, p Profile) {
	r.count(m, -1)
	m.Profile = p
	r.count(m, 1)
}

func (r *roster) assign(m *member, assignment []byte) {
	r.bytes += len(assignment) - len(m.assignment)
	m.assignment = assignment
}

func (r *roster) count(m *member, step int) {
	r.bytes += step * (m.Bytes(m.id) + len(m.assignment))
	r.support.Count(&m.Profile, step)
}

// hold keeps a member's JoinGroup until the generation is complete. If one is
// held already, its sender has given up on it.
func (r *roster) hold(m *member, reply func(*kmsg.JoinGroupResponse)) {
	r.refuseJoin(m, kerr.RebalanceInProgress)
	m.joining = reply
	r.joined++
	m.alive()
}

func (r *roster) refuseJoin(m *member, code *kerr.Error) {
	if m.joining != nil {
		r.answerJoin(m, JoinRefusal(m.id, code))
	}
}

func (r *roster) answerJoin(m *member, response *kmsg.JoinGroupResponse) {
	reply := m.joining
	m.joining = nil
	r.joined--
	m.alive()
	reply(response)
}

// find gives the member that a request comes from.
func (r *roster) find(id string, instance *string) (*member, error) {
	m := r.members[id]
	if instance != nil {
		if m = r.static[*instance]; m != nil && m.id != id {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

func (r *roster) sorted() []*member {
	return slices.SortedFunc(maps.Values(r.members), func(a, b *member) int { return cmp.Compare(a.id, b.id) })
}

// vote picks the protocol: each member backs its favourite among those that all know.
func (r *roster) vote() string {
	votes := map[string]int{}
	for _, m := range r.members {
		for _, known := range m.Protocols {
			if r.support.knowing[known.Name] == len(r.members) {
				votes[known.Name]++
				break
			}
		}
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(votes)), func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}

// rebalanceTimeout is the longest that any member asks for.
func (r *roster) rebalanceTimeout() (longest time.Duration) {
	for _, m := range r.members {
		longest = max(longest, m.RebalanceTimeout)
	}
	return longest
}
