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
	static map[string]*member
	// support counts the members that know each protocol.
	support map[string]int
	// bytes is the size of all members' protocols.
	bytes int
	// joined counts the members whose JoinGroup is held.
	joined int
}

func newRoster() roster {
	return roster{members: map[string]*member{}, static: map[string]*member{}, support: map[string]int{}}
}

func (r *roster) add(m *member) {
	r.members[m.id] = m
	if m.Instance != nil {
		r.static[*m.Instance] = m
	}
	r.count(&m.profile, 1)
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
	r.count(&m.profile, -1)
}

func (r *roster) update(m *member, p profile) {
	r.count(&m.profile, -1)
	m.profile = p
	r.count(&m.profile, 1)
}

func (r *roster) count(p *profile, step int) {
	r.bytes += step * p.size()
	for _, known := range p.Protocols {
		if r.support[known.Name] += step; r.support[known.Name] == 0 {
			delete(r.support, known.Name)
		}
	}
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

// agrees reports whether p has a protocol that all members but one know too.
// That one, which p would replace, may be nil.
func (r *roster) agrees(p *profile, replaced *member) bool {
	return slices.ContainsFunc(p.Protocols, func(offered protocol) bool {
		lacking := len(r.members) - r.support[offered.Name]
		return lacking == 0 || lacking == 1 && replaced != nil && !replaced.knows(offered.Name)
	})
}

// vote picks the protocol: each member backs its favourite among those that all know.
func (r *roster) vote() string {
	votes := map[string]int{}
	for _, m := range r.members {
		for _, known := range m.Protocols {
			if r.support[known.Name] == len(r.members) {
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
