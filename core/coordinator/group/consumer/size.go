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
	// maxPoolMembers bounds an assignor's work: see [totals.poolMembers].
	maxPoolMembers = 2_000_000
)

// About what each of these takes in memory, beside its text.
const (
	subscriptionBytes = 384
	nameBytes         = 24
	topicBytes        = 56
	partitionBytes    = 128
)

// totals sums the sizes of a group's distinct subscriptions, so that a limit is checked without
// going through them.
type totals struct {
	subscriptions, unresolved int
	// text is their size as stored, and bytes their memory.
	text, bytes         int
	lookups, partitions int
	// members counts the members, and memberTopics sums the topics that each subscribes to.
	members, memberTopics int
}

// add adds a subscription to the totals, or with a sign of -1 subtracts it.
func (t *totals) add(s *subscription, sign int) {
	if s.members == 0 {
		return
	}
	if !s.resolved {
		t.unresolved += sign
	}
	t.subscriptions += sign
	t.text += sign * len(s.key.text)
	t.bytes += sign * (subscriptionBytes + 2*len(s.key.text) + len(s.names)*nameBytes + len(s.Topics)*topicBytes)
	t.lookups += sign * s.lookups
	t.partitions += sign * s.partitions
	t.members += sign * s.members
	t.memberTopics += sign * s.members * len(s.Topics)
}

// poolMembers is an upper bound on the members of all the assignor's pools together. There is at
// most one pool for each set of subscriptions.
func (t *totals) poolMembers() int {
	const manySubscriptions = 16
	if t.subscriptions >= manySubscriptions {
		return t.memberTopics
	}
	return min(t.memberTopics, t.members<<t.subscriptions)
}

func (t *totals) checkLimits() error {
	switch {
	case t.text > membership.MaxGroupBytes:
		return apierr.New(kerr.GroupMaxSizeReached, "the group's subscriptions would exceed %d bytes", membership.MaxGroupBytes)
	case t.lookups > maxLookups:
		return apierr.New(kerr.GroupMaxSizeReached, "the group's distinct subscriptions would name or match more than %d topics together", maxLookups)
	case t.poolMembers() > maxPoolMembers:
		return apierr.New(kerr.GroupMaxSizeReached, "the group's members subscribe in many ways, and to more than %d topics together", maxPoolMembers)
	}
	return nil
}

// partitionsWith is an upper bound on the group's partitions, given its totals. It does not fall
// while there are members, since they may still own partitions of topics that they no longer
// subscribe to.
func (g *Group) partitionsWith(t totals) int {
	return max(g.peakPartitions, min(t.partitions, g.host.Topics.Partitions()))
}

func (g *Group) bytesWith(t totals) int {
	return g.metadata.Bytes(g.id) + g.memberBytes + t.bytes + g.partitionsWith(t)*partitionBytes
}

// updateAccount records the group's memory after a change.
func (g *Group) updateAccount() {
	g.peakPartitions = max(g.partitionsWith(g.subscriptions.totals), len(g.owned))
	g.account.Set(g.bytesWith(g.subscriptions.totals))
}

// Bytes implements [membership.Group].
func (g *Group) Bytes() int { return g.account.Bytes() }

// checkRoom fails if the group or the node has no room for a member's new metadata and
// subscription. The subscription must be acquired already.
func (g *Group) checkRoom(m *member, md *memberMetadata) error {
	next, newcomer := g.subscriptions.totals, m.subscription == nil
	growth := md.bytes(m.id) - g.Bytes()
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

// checkNewTopics fails if there is no room for the totals that new topics or partitions would
// bring.
func (g *Group) checkNewTopics(next totals) error {
	err, growth := next.checkLimits(), g.bytesWith(next)-g.Bytes()
	// A group that has just been loaded must get its topics back however full the node is, or a
	// failover would take its partitions away.
	if err == nil && (!g.restored || growth > g.Bytes()) {
		err = g.host.Memory.CheckGrowth(growth, len(g.members))
	}
	if err != nil && !g.topicsRefused {
		g.host.Env.Log.Warn("a group is not given its new topics or partitions", "group", g.id, "cause", err)
	}
	g.topicsRefused = err != nil
	return err
}

// bytes is about the memory of a member with this metadata, its subscription and partitions apart.
func (md *memberMetadata) bytes(id string) int {
	size := membership.MemberBytes(id, md.Instance, md.Client) + len(md.Regex)
	if md.Rack != nil {
		size += len(*md.Rack)
	}
	if md.Classic != nil {
		size += md.Classic.Bytes(id)
	}
	return size
}
