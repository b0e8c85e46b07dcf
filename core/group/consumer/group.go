package consumer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/codec"
	"quipu/core/group/budget"
	"quipu/core/group/catalog"
	"quipu/core/group/classic"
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
	// restored holds from a failover until the subscriptions have their topics again.
	restored bool
	// rights is the version of the ACLs by which members were last sorted into subscriptions.
	rights uint64

	// classic counts the members of the classic protocol.
	classic   classic.Support
	downgrade *membership.Deadline

	account                     budget.Account
	memberBytes, mostPartitions int
	// outgrown says that its newest topics or partitions were refused.
	outgrown bool
}

// New makes an empty group, whose epochs will follow epoch. Nothing is written
// until a member joins.
func New(host *membership.Host, id string, epoch int32) *Group {
	return &Group{
		host: host, id: id, account: host.Memory.Open(), rights: host.Visibility.Version(),
		downgrade: membership.NewDeadline(host.Env.Clock, func() { host.OnlyClassicLeft(id) }),
		header:    membership.Header{Type: membership.Consumer, ProtocolType: membership.ConsumerProtocol, Epoch: epoch, AssignmentEpoch: epoch},
		members:   map[string]*member{}, static: map[string]*member{}, held: map[ids.Partition]struct{}{},
		subscriptions: subscriptions{host: host, byKey: map[subscriptionKey]*subscription{}},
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
	g.restored = !g.Empty()
	g.charge()
	g.followTopics()
	g.offerDowngrade()
	return g, nil
}

func (g *Group) restoreMember(id string, stored *membership.Stored) (err error) {
	m := g.newMember(id)
	if err = cmp.Or(codec.Unmarshal(stored.Members[id], &m.profile), m.restoreHoldings(stored.Assignments[id])); err != nil {
		return err
	}
	m.subscription = g.subscriptions.acquire(&m.profile)
	g.enroll(m)
	for _, partitions := range []grants{m.assigned, m.revoking} {
		for p := range partitions {
			g.held[p] = struct{}{}
		}
	}
	g.resume(m)
	return nil
}

// resume starts the timers of a member that comes from the log, or from a classic group.
func (g *Group) resume(m *member) {
	m.session.Set(g.sessionTimeout(m))
	if len(m.revoking) > 0 {
		m.revocation.Set(m.RebalanceTimeout)
	}
}

func (g *Group) sessionTimeout(m *member) time.Duration {
	if m.Classic != nil {
		return m.Classic.SessionTimeout
	}
	return g.host.GroupSettings(g.id).SessionTimeout
}

func (g *Group) saveHoldings(m *member) {
	_, key := membership.Keys(g.id, m.id)
	g.host.Ledger.Write(key.Put(m.holdings()))
}

func (g *Group) newMember(id string) *member {
	m := &member{id: id, assigned: grants{}, revoking: grants{}}
	m.session = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Reach(markSessionExpired)
		g.expel(m, fmt.Sprintf("sent no heartbeat for %v", g.sessionTimeout(m)))
	})
	m.revocation = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Reach(markKeptTooLong)
		g.expel(m, fmt.Sprintf("did not give up partitions within %v", m.RebalanceTimeout))
	})
	m.rebalance = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Reach(markClassicLate)
		g.expel(m, fmt.Sprintf("did not join and sync within %v", m.RebalanceTimeout))
	})
	return m
}

func (g *Group) enroll(m *member) {
	g.members[m.id] = m
	if m.Instance != nil {
		g.static[*m.Instance] = m
	}
	g.count(m, 1)
}

// withdraw undoes enroll, and gives up the member's subscription.
func (g *Group) withdraw(m *member) {
	g.subscriptions.release(m.subscription)
	delete(g.members, m.id)
	if m.Instance != nil {
		delete(g.static, *m.Instance)
	}
	g.count(m, -1)
}

func (g *Group) count(m *member, step int) {
	g.memberBytes += step * m.bytes(m.id)
	if m.Classic != nil {
		g.classic.Count(m.Classic, step)
	}
}

// expel removes a member. Its partitions are free at once: its commits are refused from now on.
func (g *Group) expel(m *member, why string) {
	m.stopTimers()
	g.release(m, &m.assigned)
	g.release(m, &m.revoking)
	if g.withdraw(m); g.Empty() { // Maps never shrink.
		g.members, g.static, g.held = map[string]*member{}, map[string]*member{}, map[ids.Partition]struct{}{}
		g.subscriptions.byKey, g.mostPartitions, g.restored = map[subscriptionKey]*subscription{}, 0, false
	}
	g.host.Ledger.Write(append(membership.Tombstones(g.id, m.id), g.nextEpoch(m.name()+" "+why))...)
	if g.charge(); m.Classic == nil {
		g.offerDowngrade()
	}
}

// Header implements [membership.Group].
func (g *Group) Header() *membership.Header { return &g.header }

// Empty implements [membership.Group].
func (g *Group) Empty() bool { return len(g.members) == 0 }

// UsesMemberEpochs reports whether the group has a member of that id, which is not classic.
func (g *Group) UsesMemberEpochs(id string) bool {
	return g.members[id] != nil && g.members[id].Classic == nil
}

// State implements [membership.Group].
func (g *Group) State() string {
	switch {
	case g.Empty():
		return "Empty"
	case g.header.Epoch > g.header.AssignmentEpoch || g.subscriptions.load.unresolved > 0 && !g.restored:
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
		m.stopTimers()
	}
	g.downgrade.Stop()
	g.subscriptions.close()
	g.account.Set(0)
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
		return nil, refusal.New(kerr.UnknownMemberID, "%s is not in the group", membership.Name(id, instance))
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
	// UNKNOWN_MEMBER_ID would have a replaced classic member join again, and fence its successor.
	if c.Instance != nil {
		if successor := g.static[*c.Instance]; successor != nil && successor.id != c.Member {
			return kerr.FencedInstanceID
		}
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
		if g.host.Guard.Reach(markStaleCommit); m.Classic != nil {
			return kerr.IllegalGeneration
		}
		return kerr.StaleMemberEpoch
	}
	g.host.Guard.Reach(markTrailingCommit)
	return nil
}

// AdmitReader says whether a member may fetch offsets: only at its present epoch.
func (g *Group) AdmitReader(id string, epoch int32) error {
	m, err := g.find(id, nil)
	if err == nil && m.Classic == nil && epoch != m.epoch {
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
	if g.followTopics(); g.subscriptions.load.unresolved > 0 {
		return func(catalog.Topic) bool { return true }
	}
	subscribed := map[ids.Topic]bool{}
	for _, s := range g.subscriptions.byKey {
		for _, topic := range s.Topics {
			subscribed[topic.ID] = true
		}
	}
	return func(topic catalog.Topic) bool { return subscribed[topic.ID] }
}
