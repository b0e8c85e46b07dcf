package consumer

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/coordinator/group/membership"
)

const (
	// maxLookups bounds the names and matches of a group's distinct subscriptions,
	// which are all looked up in one turn of the loop.
	maxLookups = 1_000_000
	// maxPoolMembers bounds an assignor's work: see [load.seats].
	maxPoolMembers = 2_000_000
)

// What things take in memory, about, beside their text.
const (
	subscriptionBytes = 384
	nameBytes         = 24
	topicBytes        = 56
	partitionBytes    = 128
)

// totals is the running totals of a group's distinct subscriptions.
type totals struct {
	subscriptions, unresolved int
	// text is their size as stored, and bytes their memory.
	text, bytes         int
	lookups, partitions int
	// members counts them all, and memberTopics the topics of each.
	members, memberTopics int
}

// add counts a subscription in, or with a sign of -1 out.
func (l *totals) add(s *subscription, sign int) {
	if s.members == 0 {
		return
	}
	if !s.resolved {
		l.unresolved += sign
	}
	l.subscriptions += sign
	l.text += sign * len(s.key.text)
	l.bytes += sign * (subscriptionBytes + 2*len(s.key.text) + len(s.names)*nameBytes + len(s.Topics)*topicBytes)
	l.lookups += sign * s.lookups
	l.partitions += sign * s.partitions
	l.members += sign * s.members
	l.memberTopics += sign * s.members * len(s.Topics)
}

// poolMembers is at least the number of members of all the assignor's pools together.
// There is at most one pool for each set of subscriptions.
func (l *totals) poolMembers() int {
	const manySubscriptions = 16
	if l.subscriptions >= manySubscriptions {
		return l.memberTopics
	}
	return min(l.memberTopics, l.members<<l.subscriptions)
}

func (l *totals) checkLimits() error {
	switch {
	case l.text > membership.MaxGroupBytes:
		return apierr.New(kerr.GroupMaxSizeReached, "the group's subscriptions would exceed %d bytes", membership.MaxGroupBytes)
	case l.lookups > maxLookups:
		return apierr.New(kerr.GroupMaxSizeReached, "the group's distinct subscriptions would name or match more than %d topics together", maxLookups)
	case l.poolMembers() > maxPoolMembers:
		return apierr.New(kerr.GroupMaxSizeReached, "the group's members subscribe in many ways, and to more than %d topics together", maxPoolMembers)
	}
	return nil
}

// partitionsWith is at least how many partitions the group has under a load. It
// does not fall while there are members: they may still hold what they once had.
func (g *Group) partitionsWith(l totals) int {
	return max(g.peakPartitions, min(l.partitions, g.host.Topics.Partitions()))
}

func (g *Group) bytesWith(l totals) int {
	return g.metadata.Bytes(g.id) + g.memberBytes + l.bytes + g.partitionsWith(l)*partitionBytes
}

// updateAccount brings the group's account up to date.
func (g *Group) updateAccount() {
	g.peakPartitions = max(g.partitionsWith(g.subscriptions.totals), len(g.owned))
	g.account.Set(g.bytesWith(g.subscriptions.totals))
}

// Bytes implements [membership.Group].
func (g *Group) Bytes() int { return g.account.Bytes() }

// checkRoom refuses a member's new profile and subscription, which is acquired
// already, if the group or the node has no room for them.
func (g *Group) checkRoom(m *member, p *memberMetadata) error {
	next, newcomer := g.subscriptions.totals, m.subscription == nil
	growth := p.bytes(m.id) - g.Bytes()
	if !newcomer {
		left := *m.subscription
		next.add(&left, -1)
		left.members--
		next.add(&left, 1)
		growth -= m.bytes(m.id)
	}
	if err := next.checkLimits(); err != nil {
		return err
	}
	if growth += g.bytesWith(next); newcomer {
		return g.host.Memory.CheckNew(growth)
	}
	return g.host.Memory.CheckGrowth(growth, 1)
}

// checkNewTopics refuses the load that new topics or partitions would bring.
func (g *Group) checkNewTopics(next totals) error {
	err, growth := next.checkLimits(), g.bytesWith(next)-g.Bytes()
	// A restored group must get its own topics back, however full the node is.
	if err == nil && (!g.restored || growth > g.Bytes()) {
		err = g.host.Memory.CheckGrowth(growth, len(g.members))
	}
	if err != nil && !g.topicsRefused {
		g.host.Env.Log.Warn("a group is not given its new topics or partitions", "group", g.id, "cause", err)
	}
	g.topicsRefused = err != nil
	return err
}

// bytes is about the memory of a member with this profile, its subscription and partitions apart.
func (p *memberMetadata) bytes(id string) int {
	size := membership.MemberBytes(id, p.Instance, p.Client) + len(p.Regex)
	if p.Rack != nil {
		size += len(*p.Rack)
	}
	if p.Classic != nil {
		size += p.Classic.Bytes(id)
	}
	return size
}
