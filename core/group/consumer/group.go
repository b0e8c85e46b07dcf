package consumer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/codec"
	"quipu/core/group/catalog"
	"quipu/core/group/membership"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/refusal"
)

var (
	markResumed        = guard.NewMark("group: a settled consumer group moved to a new coordinator")
	markSessionExpired = guard.NewMark("group: a consumer member's session expired")
	markKeptTooLong    = guard.NewMark("group: a consumer member did not give up its partitions in time")
	markStaleCommit    = guard.NewMark("group: a commit from an old member epoch was refused")
	markTrailingCommit = guard.NewMark("group: a commit from an old member epoch was for partitions held since then")
)

// Group is a group that speaks the consumer protocol.
type Group struct {
	host    *membership.Host
	id      string
	header  membership.Header
	members map[string]*member
	// static finds a member by its instance id.
	static        map[string]*member
	subscriptions subscriptions
	// held is the partitions that some member has assigned or is revoking.
	held map[ids.Partition]struct{}
	// nextTarget is the earliest time for computing targets again.
	nextTarget time.Duration
}

// New makes an empty group, whose epochs will follow epoch. Nothing is written
// until a member joins.
func New(host *membership.Host, id string, epoch int32) *Group {
	return &Group{
		host: host, id: id,
		header:  membership.Header{Type: membership.Consumer, ProtocolType: membership.ConsumerProtocol, Epoch: epoch, AssignmentEpoch: epoch},
		members: map[string]*member{}, static: map[string]*member{}, held: map[ids.Partition]struct{}{},
		subscriptions: subscriptions{topics: host.Topics, version: host.Topics.Version(), byKey: map[string]*subscription{}},
	}
}

// Restore makes a group from its records. Every member gets a whole session in
// which to find the new coordinator.
func Restore(host *membership.Host, id string, stored *membership.Stored) (*Group, error) {
	g := New(host, id, 0)
	g.header = stored.Header
	for _, memberID := range slices.Sorted(maps.Keys(stored.Members)) {
		if err := g.restoreMember(memberID, stored); err != nil {
			g.Close()
			return nil, fmt.Errorf("member %q: %w", memberID, err)
		}
	}
	if g.header.Epoch == g.header.AssignmentEpoch && !g.Empty() {
		if g.computeTargets() {
			g.host.Ledger.Write(g.nextEpoch("the coordinator moved before the group had settled"))
			g.publishTargets()
		} else {
			host.Guard.Reach(markResumed)
		}
	}
	return g, nil
}

func (g *Group) restoreMember(id string, stored *membership.Stored) (err error) {
	m := g.newMember(id)
	if err = cmp.Or(codec.Unmarshal(stored.Members[id], &m.profile), m.restoreHoldings(stored.Assignments[id])); err != nil {
		return err
	}
	if m.subscription, err = g.subscriptions.acquire(&m.profile); err != nil {
		return err
	}
	g.enroll(m)
	for _, partitions := range []grants{m.assigned, m.revoking} {
		for p := range partitions {
			g.held[p] = struct{}{}
		}
	}
	m.session.Set(g.host.GroupSettings(g.id).SessionTimeout)
	if len(m.revoking) > 0 {
		m.revocation.Set(m.RebalanceTimeout)
	}
	return nil
}

func (g *Group) newMember(id string) *member {
	m := &member{id: id, assigned: grants{}, revoking: grants{}}
	m.session = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Reach(markSessionExpired)
		g.expel(m, fmt.Sprintf("sent no heartbeat for %v", g.host.GroupSettings(g.id).SessionTimeout))
	})
	m.revocation = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Reach(markKeptTooLong)
		g.expel(m, fmt.Sprintf("did not give up partitions within %v", m.RebalanceTimeout))
	})
	return m
}

func (g *Group) enroll(m *member) {
	g.members[m.id] = m
	if m.Instance != nil {
		g.static[*m.Instance] = m
	}
}

// expel removes a member. Its partitions are free at once: its commits are refused from now on.
func (g *Group) expel(m *member, why string) {
	m.session.Stop()
	g.release(m, m.assigned)
	g.release(m, m.revoking)
	g.subscriptions.release(m.subscription)
	delete(g.members, m.id)
	if m.Instance != nil {
		delete(g.static, *m.Instance)
	}
	g.host.Ledger.Write(append(membership.Tombstones(g.id, m.id), g.nextEpoch(m.name()+" "+why))...)
}

// Header implements [membership.Group].
func (g *Group) Header() *membership.Header { return &g.header }

// Empty implements [membership.Group].
func (g *Group) Empty() bool { return len(g.members) == 0 }

// Has reports whether the group has a member of that id.
func (g *Group) Has(id string) bool { return g.members[id] != nil }

// State implements [membership.Group].
func (g *Group) State() string {
	switch {
	case g.Empty():
		return "Empty"
	case g.header.Epoch > g.header.AssignmentEpoch:
		return "Assigning"
	}
	for _, m := range g.members {
		if !m.settled(g.header.Epoch) {
			return "Reconciling"
		}
	}
	return "Stable"
}

// Close implements [membership.Group].
func (g *Group) Close() {
	for _, m := range g.members {
		m.session.Stop()
		m.revocation.Stop()
	}
}

// find gives the member that a request comes from.
func (g *Group) find(id string, instance *string) (*member, error) {
	m := g.members[id]
	if instance != nil {
		if m = g.static[*instance]; m != nil && m.id != id {
			return nil, refusal.New(kerr.FencedInstanceID, "instance %q now belongs to another member", *instance)
		}
	}
	if m == nil {
		return nil, refusal.New(kerr.UnknownMemberID, "%s is not in group %q", membership.Name(id, instance), g.id)
	}
	return m, nil
}

// Admit implements [membership.Group].
//
// A member's epoch can rise while its commit is on the way. So an older epoch
// is good for the partitions that it has held ever since (KIP-1251): nobody else
// can have worked on those.
func (g *Group) Admit(c membership.Committer, partitions []ids.Partition) error {
	if c.Epoch < 0 && g.Empty() || c.Outsider() && c.Transactional {
		return nil
	}
	m, err := g.find(c.Member, nil)
	if err != nil || c.Epoch == m.epoch && m.epoch != awayEpoch {
		return err
	}
	notHeldSince := func(p ids.Partition) bool {
		since := m.heldSince(p)
		return since == 0 || c.Epoch < since
	}
	if c.Epoch > m.epoch || slices.ContainsFunc(partitions, notHeldSince) {
		g.host.Guard.Reach(markStaleCommit)
		return kerr.StaleMemberEpoch
	}
	g.host.Guard.Reach(markTrailingCommit)
	return nil
}

// AdmitReader says whether a member may fetch offsets: only at its present epoch.
func (g *Group) AdmitReader(id string, epoch int32) error {
	m, err := g.find(id, nil)
	if err == nil && epoch != m.epoch {
		return kerr.StaleMemberEpoch
	}
	return err
}

// Remove implements [membership.Group].
func (g *Group) Remove(id string, instance *string, why string) error {
	if instance != nil && g.static[*instance] != nil {
		id = cmp.Or(id, g.static[*instance].id)
	}
	m, err := g.find(id, instance)
	if err == nil {
		g.expel(m, why)
	}
	return err
}

// Subscribed implements [membership.Group].
func (g *Group) Subscribed() func(catalog.Topic) bool {
	g.followTopics()
	subscribed := map[ids.Topic]bool{}
	for _, s := range g.subscriptions.byKey {
		for _, topic := range s.Topics {
			subscribed[topic.ID] = true
		}
	}
	return func(topic catalog.Topic) bool { return subscribed[topic.ID] }
}
