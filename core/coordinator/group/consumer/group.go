package consumer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/membership"
)

var (
	markResumed           = guard.NewMark("group: a stable consumer group moved to a new coordinator")
	markSessionExpired    = guard.NewMark("group: a consumer member's session expired")
	markRevocationTimeout = guard.NewMark("group: a consumer member did not give up its partitions in time")
)

// Group is a group of the consumer protocol.
//
// Invariants, which invariants.go asserts:
//   - member epoch <= assignment epoch <= group epoch. So each rises as it catches up with the
//     next.
//   - A partition has at most one owner, and is in owned exactly if it has one.
type Group struct {
	host     *membership.Host
	id       string
	metadata membership.GroupMetadata
	members  map[string]*member
	// byInstance holds the static members, by instance id.
	byInstance    map[string]*member
	subscriptions subscriptions
	// owned is the partitions that some member has assigned or pending revocation.
	owned map[ids.Partition]struct{}
	// nextAssignmentAt is the earliest time for computing the next target assignment.
	nextAssignmentAt time.Duration
	// restored is set from the load until verifyRestoredAssignment has run.
	restored bool
	// aclVersion is the version of the ACLs by which members were last divided among subscriptions.
	aclVersion uint64

	// classicProtocols counts the classic members, and their protocols.
	classicProtocols classic.ProtocolSupport
	downgradeTimer   *membership.Deadline

	account                     budget.Account
	memberBytes, peakPartitions int
	// topicsRefused says that there was no room for the group's newest topics or partitions.
	topicsRefused bool

	// unchecked turns the assertions off: see skipChecksIfInconsistent.
	unchecked bool
}

// New makes an empty group, whose epochs will follow epoch. Nothing is written
// until a member joins.
func New(host *membership.Host, id string, epoch int32) *Group {
	return &Group{
		host: host, id: id, unchecked: epoch < 0, account: host.Memory.NewAccount(), aclVersion: host.Visibility.Version(),
		downgradeTimer: membership.NewDeadline(host.Env.Clock, func() { host.MaybeDowngrade(id) }),
		metadata:       membership.GroupMetadata{Type: membership.Consumer, ProtocolType: membership.ConsumerProtocol, Epoch: epoch, AssignmentEpoch: epoch},
		members:        map[string]*member{}, byInstance: map[string]*member{}, owned: map[ids.Partition]struct{}{},
		subscriptions: subscriptions{host: host, byKey: map[subscriptionKey]*subscription{}},
	}
}

// Restore makes a group from its records. Every member gets a whole session timeout in which to
// find the new coordinator.
func Restore(host *membership.Host, id string, stored *membership.LoadedGroup) (*Group, error) {
	g := New(host, id, 0)
	g.metadata = stored.Metadata
	for _, memberID := range slices.Sorted(maps.Keys(stored.Members)) {
		if err := g.restoreMember(memberID, stored); err != nil {
			g.Close()
			return nil, fmt.Errorf("member %q: %w", memberID, err)
		}
	}
	g.skipChecksIfInconsistent()
	g.restored = !g.Empty()
	g.updateAccount()
	g.refreshSubscribedTopics()
	g.maybeScheduleDowngrade()
	return g, nil
}

func (g *Group) restoreMember(id string, stored *membership.LoadedGroup) (err error) {
	m := g.newMember(id)
	if err = cmp.Or(codec.Unmarshal(stored.Members[id], &m.memberMetadata), m.restoreAssignment(stored.Assignments[id])); err != nil {
		return err
	}
	m.subscription = g.subscriptions.acquire(&m.memberMetadata)
	g.indexMember(m)
	for _, partitions := range []partitionEpochs{m.assigned, m.pendingRevocation} {
		for p := range partitions {
			g.owned[p] = struct{}{}
		}
	}
	g.startTimers(m)
	return nil
}

// startTimers starts the timers of a member that comes from the log, or from a classic group.
func (g *Group) startTimers(m *member) {
	m.session.Set(g.sessionTimeout(m))
	if len(m.pendingRevocation) > 0 {
		m.revocationTimer.Set(m.RebalanceTimeout)
	}
}

func (g *Group) sessionTimeout(m *member) time.Duration {
	if m.Classic != nil {
		return m.Classic.SessionTimeout
	}
	return g.host.GroupSettings(g.id).SessionTimeout
}

// writeAssignment writes a member's epoch and current assignment.
func (g *Group) writeAssignment(m *member) {
	_, key := membership.MemberKeys(g.id, m.id)
	g.host.Writer.Write(key.Record(m.currentAssignment()))
}

// newMember makes a member that is not yet in the group. Each of its timers fences it.
func (g *Group) newMember(id string) *member {
	m := &member{id: id, assigned: partitionEpochs{}, pendingRevocation: partitionEpochs{}}
	m.session = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Cover(markSessionExpired)
		g.fenceMember(m, fmt.Sprintf("sent no heartbeat for %v", g.sessionTimeout(m)))
	})
	m.revocationTimer = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Cover(markRevocationTimeout)
		g.fenceMember(m, fmt.Sprintf("did not give up partitions within %v", m.RebalanceTimeout))
	})
	m.classicRebalanceTimer = membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Cover(markClassicLate)
		g.fenceMember(m, fmt.Sprintf("did not join and sync within %v", m.RebalanceTimeout))
	})
	return m
}

// indexMember adds a member to the group's maps and totals.
func (g *Group) indexMember(m *member) {
	g.members[m.id] = m
	if m.Instance != nil {
		g.byInstance[*m.Instance] = m
	}
	g.adjustTotals(m, 1)
}

// unindexMember undoes indexMember, and releases the member's subscription.
func (g *Group) unindexMember(m *member) {
	g.subscriptions.release(m.subscription)
	delete(g.members, m.id)
	if m.Instance != nil {
		delete(g.byInstance, *m.Instance)
	}
	g.adjustTotals(m, -1)
}

func (g *Group) adjustTotals(m *member, step int) {
	g.memberBytes += step * m.bytes(m.id)
	if m.Classic != nil {
		g.classicProtocols.Count(m.Classic, step)
	}
}

// fenceMember removes a member that has left or timed out, and bumps the group epoch. Its
// partitions are free at once, since its offset commits are rejected from now on.
func (g *Group) fenceMember(m *member, why string) {
	m.stopTimers()
	g.releasePartitions(m, &m.assigned)
	g.releasePartitions(m, &m.pendingRevocation)
	if g.unindexMember(m); g.Empty() { // A Go map keeps its largest size, so make new ones.
		g.members, g.byInstance, g.owned = map[string]*member{}, map[string]*member{}, map[ids.Partition]struct{}{}
		g.subscriptions.byKey, g.peakPartitions, g.restored = map[subscriptionKey]*subscription{}, 0, false
	}
	g.host.Writer.Write(append(membership.MemberTombstones(g.id, m.id), g.bumpGroupEpoch(m.name()+" "+why))...)
	if g.updateAccount(); m.Classic == nil {
		g.maybeScheduleDowngrade()
	}
}

// Metadata implements [membership.Group].
func (g *Group) Metadata() *membership.GroupMetadata { return &g.metadata }

// Empty implements [membership.Group].
func (g *Group) Empty() bool { return len(g.members) == 0 }

// UsesMemberEpochs reports whether the id is that of a member of the consumer protocol, and not a
// classic one.
func (g *Group) UsesMemberEpochs(id string) bool {
	return g.members[id] != nil && g.members[id].Classic == nil
}

// State implements [membership.Group].
func (g *Group) State() string {
	switch {
	case g.Empty():
		return "Empty"
	case g.metadata.Epoch > g.metadata.AssignmentEpoch || g.subscriptions.totals.unresolved > 0 && !g.restored:
		return "Assigning"
	}
	for _, m := range g.members {
		if !m.reconciledTo(g.metadata.Epoch) {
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
	g.downgradeTimer.Stop()
	g.subscriptions.close()
	g.account.Set(0)
}

// find gives the member that a request comes from. A static member's old member id is fenced
// (KIP-345).
func (g *Group) find(id string, instance *string) (*member, error) {
	m := g.members[id]
	if instance != nil {
		if m = g.byInstance[*instance]; m != nil && m.id != id {
			return nil, apierr.New(kerr.FencedInstanceID, "instance %q now belongs to another member", *instance)
		}
	}
	if m == nil {
		return nil, apierr.New(kerr.UnknownMemberID, "%s is not in the group", membership.MemberName(id, instance))
	}
	return m, nil
}

// RemoveMember implements [membership.Group].
func (g *Group) RemoveMember(id string, instance *string, why string) error {
	if instance != nil && g.byInstance[*instance] != nil {
		id = cmp.Or(id, g.byInstance[*instance].id)
	}
	m, err := g.find(id, instance)
	if err == nil {
		g.fenceMember(m, why)
	}
	return err
}

// Subscribed implements [membership.Group].
func (g *Group) Subscribed() func(catalog.Topic) bool {
	if g.refreshSubscribedTopics(); g.subscriptions.totals.unresolved > 0 {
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
