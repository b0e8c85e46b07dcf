package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/coordinator/group/assign"
	"quipu/core/coordinator/group/membership"
	"quipu/core/storage/record"
)

const (
	// smallGroup is the number of members and partitions up to which the target assignment is computed
	// after every change.
	smallGroup = 256
	// assignmentIntervalPerItem is how long a larger group waits between target assignments, for each
	// member and partition. Computing one takes about a hundredth of that. Without the wait, n members
	// that join one by one would cost n computations.
	assignmentIntervalPerItem = 50 * time.Microsecond
)

const defaultAssignor = "uniform"

var assignors = map[string]assign.Assignor{defaultAssignor: assign.Uniform, "range": assign.Range}

var markTopicsChanged = guard.NewMark("group: a consumer group's topics changed")

// bumpGroupEpoch makes the target assignment out of date. It gives the group's record, for the
// caller to write atomically with the change that caused it.
func (g *Group) bumpGroupEpoch(reason string) record.Record {
	now := g.host.Env.Clock.Wall()
	g.metadata.Epoch++
	g.unchecked = g.unchecked || g.metadata.Epoch < 0 // it has overflowed
	g.metadata.Rebalance = membership.Rebalance{Time: now, Reason: reason}
	g.host.Env.Log.Info("group rebalances", "group", g.id, "epoch", g.metadata.Epoch, "reason", reason)
	if g.Empty() {
		g.metadata.AssignmentEpoch, g.metadata.EmptySince, g.nextAssignmentAt = g.metadata.Epoch, now, 0
	}
	return g.metadata.Record(g.id)
}

// refreshSubscribedTopics resolves the subscriptions to topics again, as far as the node has time
// and memory, and bumps the group epoch if those have changed.
func (g *Group) refreshSubscribedTopics() {
	g.refreshACLClasses()
	changed := g.subscriptions.refresh(g.checkNewTopics)
	switch {
	case g.restored:
		g.verifyRestoredAssignment()
	case changed:
		g.host.Guard.Cover(markTopicsChanged)
		g.host.Writer.Write(g.bumpGroupEpoch("a subscribed topic was created, grew or was deleted, or its ACLs changed"))
	}
	if !g.Empty() {
		g.updateAccount()
	}
}

// refreshACLClasses follows a change of the ACLs. Members with one pattern share a subscription
// only while they may describe the same topics, so some may have to move to another.
func (g *Group) refreshACLClasses() {
	all, version := &g.subscriptions, g.host.Visibility.Version()
	if g.aclVersion == version {
		return
	}
	g.aclVersion = version
	for _, m := range g.sortedMembers() {
		if m.Regex == "" {
			continue
		}
		if old := m.subscription; old.key.class != g.host.Visibility.ClassOf(m.Client.Viewer()) {
			s := all.acquire(&m.memberMetadata)
			if s.members == 1 { // It starts from the old topics, so that refresh sees whether they change.
				all.edit(s, func() { s.Topics = old.Topics })
			} else if !slices.Equal(s.Topics, old.Topics) && !g.restored {
				g.host.Writer.Write(g.bumpGroupEpoch("the ACLs of a subscribed topic changed"))
			}
			all.release(old)
			m.subscription = s
		}
		m.subscription.viewer = m.Client.Viewer()
	}
}

// verifyRestoredAssignment rebuilds the target assignment after a load, since that is not stored.
// It bumps the group epoch unless the members already have just what the assignor gives them.
func (g *Group) verifyRestoredAssignment() {
	if g.subscriptions.totals.unresolved > 0 || !g.host.Throttle.Allow(g.assignorWork()) {
		return
	}
	g.restored = false
	switch {
	case g.metadata.Epoch > g.metadata.AssignmentEpoch:
	case g.computeTargetAssignment():
		g.host.Writer.Write(g.bumpGroupEpoch("the coordinator moved before the group had settled"))
		g.advanceAssignmentEpoch()
	default:
		g.host.Guard.Cover(markResumed)
	}
}

// assignorWork estimates the items that computing a target assignment goes through, for the
// throttle.
func (g *Group) assignorWork() int {
	t := &g.subscriptions.totals
	return t.poolMembers() + t.lookups + g.partitionsWith(*t)
}

// maybeUpdateTargetAssignment computes a new target assignment if the group epoch is ahead of the
// assignment epoch. It waits for the group's interval and for the throttle. It also waits while a
// pattern is being matched, or members would revoke partitions that they are to keep. The first
// assignment never waits, since a member with epoch 0 would seem to be joining.
func (g *Group) maybeUpdateTargetAssignment() {
	due := g.metadata.Epoch > g.metadata.AssignmentEpoch && g.host.Env.Clock.Now() >= g.nextAssignmentAt
	known := g.subscriptions.totals.unresolved == 0 || len(g.owned) == 0 || g.topicsRefused && !g.restored
	if due && (g.metadata.AssignmentEpoch == joinEpoch || known && g.host.Throttle.Allow(g.assignorWork())) {
		g.computeTargetAssignment()
		g.advanceAssignmentEpoch()
	}
}

// advanceAssignmentEpoch records that the target assignment is that of the current group epoch.
func (g *Group) advanceAssignmentEpoch() {
	g.checkGroupEpoch()
	g.metadata.AssignmentEpoch = g.metadata.Epoch
	g.host.Writer.Write(g.metadata.Record(g.id))
}

// computeTargetAssignment runs the assignor, and reports whether any member's target has changed.
func (g *Group) computeTargetAssignment() (changed bool) {
	members := g.sortedMembers()
	input := make([]assign.Member, len(members))
	for i, m := range members {
		input[i] = assign.Member{Subscription: &m.subscription.Subscription, Previous: m.target}
	}
	size := len(members)
	for i, target := range assignors[g.preferredAssignor()](input) {
		changed = changed || !slices.Equal(target, members[i].target)
		members[i].target = target
		size += len(target)
	}
	if size > smallGroup {
		g.nextAssignmentAt = g.host.Env.Clock.Now() + time.Duration(size)*assignmentIntervalPerItem
	}
	return changed
}

// sortedMembers lists the members: static ones first and by instance id, so that a restart, which
// changes the member id, does not change what the range assignor gives them.
func (g *Group) sortedMembers() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int {
		switch {
		case a.Instance != nil && b.Instance != nil:
			return cmp.Compare(*a.Instance, *b.Instance)
		case a.Instance != nil:
			return -1
		case b.Instance != nil:
			return 1
		}
		return cmp.Compare(a.id, b.id)
	})
}

// preferredAssignor is the assignor that most members ask for. The default wins a tie.
func (g *Group) preferredAssignor() string {
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.Assignor]++
	}
	chosen := defaultAssignor
	for _, name := range slices.Sorted(maps.Keys(assignors)) {
		if votes[name] > votes[chosen] {
			chosen = name
		}
	}
	return chosen
}
