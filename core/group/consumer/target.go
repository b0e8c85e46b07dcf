package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"quipu/core/group/assign"
	"quipu/core/group/membership"
	"quipu/core/guard"
	"quipu/core/record"
)

const (
	// smallGroup is the number of members and partitions up to which targets
	// are computed after every change.
	smallGroup = 256
	// restPerItem is how long a larger group goes without new targets, for each
	// member and partition. Computing takes about a hundredth of that. Without
	// the rest, n members that join one by one would cost n computations.
	restPerItem = 50 * time.Microsecond
)

const defaultAssignor = "uniform"

var assignors = map[string]assign.Assignor{defaultAssignor: assign.Uniform, "range": assign.Range}

var markTopicsChanged = guard.NewMark("group: a consumer group's topics changed")

// nextEpoch makes the targets out of date, and gives the header for the caller
// to write together with the cause.
func (g *Group) nextEpoch(reason string) record.Record {
	now := g.host.Env.Clock.Wall()
	g.header.Epoch++
	g.header.Rebalance = membership.Rebalance{Time: now, Reason: reason}
	g.host.Env.Log.Info("group rebalances", "group", g.id, "epoch", g.header.Epoch, "reason", reason)
	if g.Empty() {
		g.header.AssignmentEpoch, g.header.EmptySince, g.nextTarget = g.header.Epoch, now, 0
	}
	return g.header.Record(g.id)
}

// followTopics brings the subscriptions' topics up to date, as far as the node has time and room.
func (g *Group) followTopics() {
	g.followRights()
	changed := g.subscriptions.refresh(g.checkNewTopics)
	switch {
	case g.restored:
		g.checkRestoredTargets()
	case changed:
		g.host.Guard.Reach(markTopicsChanged)
		g.host.Ledger.Write(g.nextEpoch("a subscribed topic was created, grew or was deleted, or its ACLs changed"))
	}
	if !g.Empty() {
		g.charge()
	}
}

// followRights moves the members that new ACLs have set apart from those with whom they shared a pattern.
func (g *Group) followRights() {
	all, version := &g.subscriptions, g.host.Visibility.Version()
	if g.rights == version {
		return
	}
	g.rights = version
	for _, m := range g.sorted() {
		if m.Regex == "" {
			continue
		}
		if old := m.subscription; old.key.class != g.host.Visibility.ClassOf(m.Client.Viewer()) {
			s := all.acquire(&m.profile)
			if s.members == 1 { // It starts from the old topics, so that refresh sees whether they change.
				all.edit(s, func() { s.Topics = old.Topics })
			} else if !slices.Equal(s.Topics, old.Topics) && !g.restored {
				g.host.Ledger.Write(g.nextEpoch("the ACLs of a subscribed topic changed"))
			}
			all.release(old)
			m.subscription = s
		}
		m.subscription.viewer = m.Client.Viewer()
	}
}

// checkRestoredTargets starts a new epoch unless the members hold just what the assignor would give them.
func (g *Group) checkRestoredTargets() {
	if g.subscriptions.load.unresolved > 0 || !g.host.Pace.Take(g.assignorWork()) {
		return
	}
	g.restored = false
	switch {
	case g.header.Epoch > g.header.AssignmentEpoch:
	case g.computeTargets():
		g.host.Ledger.Write(g.nextEpoch("the coordinator moved before the group had settled"))
		g.publishTargets()
	default:
		g.host.Guard.Reach(markResumed)
	}
}

func (g *Group) assignorWork() int {
	l := &g.subscriptions.load
	return l.seats() + l.lookups + g.partitionsUnder(*l)
}

// updateTargets lets the assignment epoch catch up, unless the group is resting or
// the node busy. While a pattern is being matched, targets would take partitions
// from members that are to keep them. A first target cannot wait: epoch 0 means joining.
func (g *Group) updateTargets() {
	due := g.header.Epoch > g.header.AssignmentEpoch && g.host.Env.Clock.Now() >= g.nextTarget
	known := g.subscriptions.load.unresolved == 0 || len(g.held) == 0 || g.outgrown && !g.restored
	if due && (g.header.AssignmentEpoch == joinEpoch || known && g.host.Pace.Take(g.assignorWork())) {
		g.computeTargets()
		g.publishTargets()
	}
}

func (g *Group) publishTargets() {
	g.header.AssignmentEpoch = g.header.Epoch
	g.host.Ledger.Write(g.header.Record(g.id))
}

// computeTargets runs the assignor, and reports whether any target has changed.
func (g *Group) computeTargets() (changed bool) {
	members := g.sorted()
	input := make([]assign.Member, len(members))
	for i, m := range members {
		input[i] = assign.Member{Subscription: &m.subscription.Subscription, Previous: m.target}
	}
	size := len(members)
	for i, target := range assignors[g.assignor()](input) {
		changed = changed || !slices.Equal(target, members[i].target)
		members[i].target = target
		size += len(target)
	}
	if size > smallGroup {
		g.nextTarget = g.host.Env.Clock.Now() + time.Duration(size)*restPerItem
	}
	return changed
}

// sorted lists the members: static ones first and by instance id, so that a
// restart, which changes the member id, does not change a range.
func (g *Group) sorted() []*member {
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

// assignor is the one that most members ask for. The default wins a tie.
func (g *Group) assignor() string {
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
