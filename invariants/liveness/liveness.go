package liveness

import (
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants/replicas"
)

// PromiseLive holds while the faults outside the healed part of a cluster go on.
const PromiseLive = "a partition takes writes once a Raft majority and enough of its replicas are healed"

// Excuse is why a partition need not take writes.
type Excuse string

// The excuses. There are no others.
const (
	NoExcuse      Excuse = ""
	NoMajority    Excuse = "no majority of the voters is healed"
	TooFewHealed  Excuse = "fewer than min.insync.replicas replicas are healed"
	NoneElectable Excuse = "only a faulty replica could be elected"
)

// HealedNodes is the part of a cluster that has no faults left.
type HealedNodes struct {
	Nodes []ids.Node
	// Voting counts the Raft voters among Nodes, and Voters those in the whole cluster.
	Voting, Voters int
}

// Excuse returns why the partition need not take writes, or [NoExcuse] if it must.
func (h HealedNodes) Excuse(p *replicas.PartitionState) Excuse {
	healed := slices.DeleteFunc(slices.Clone(p.Replicas), func(node ids.Node) bool { return !slices.Contains(h.Nodes, node) })
	switch {
	case 2*h.Voting <= h.Voters:
		return NoMajority
	case len(healed) < max(p.MinISR, p.GreatestMinISR):
		return TooFewHealed
	case !canElect(p, healed):
		return NoneElectable
	}
	return NoExcuse
}

// canElect reports whether a leader can be found among these nodes: one of them is electable,
// or they include every replica whose log an election of last resort must compare.
func canElect(p *replicas.PartitionState, nodes []ids.Node) bool {
	awaited := func(node ids.Node) bool {
		return !slices.Contains(nodes, node) && (!slices.Contains(p.Stale, node) || slices.Contains(p.LastKnown, node))
	}
	return slices.ContainsFunc(nodes, p.Electable) || len(p.ISR)+len(p.Eligible) == 0 && !slices.ContainsFunc(p.Replicas, awaited)
}

// slowReplication is far longer than a follower that keeps up takes to copy a batch.
const slowReplication = time.Second

// OverloadDetector tells a partition that is given more than its followers can copy, which is
// no bug, from one that replicates everything and fails to acknowledge it. The zero value is ready for use.
type OverloadDetector struct {
	started, fellBehind               bool
	firstHighWatermark, highWatermark ids.Offset
	// target was the leader's log end offset at the time targetSetAt. It moves on when the high watermark reaches it.
	target      ids.Offset
	targetSetAt time.Duration
}

// Observe takes a sample of the partition.
func (d *OverloadDetector) Observe(now time.Duration, p *replicas.PartitionState, highWatermark, leaderLogEndOffset ids.Offset) {
	if !d.started {
		d.started, d.firstHighWatermark = true, highWatermark
	}
	d.highWatermark = highWatermark
	if highWatermark >= d.target {
		d.target, d.targetSetAt = leaderLogEndOffset, now
	}
	d.fellBehind = d.fellBehind || len(p.ISR) < p.MinISR || now-d.targetSetAt > slowReplication
}

// Overloaded reports whether the high watermark has advanced, but late or with followers dropping out of the ISR.
func (d *OverloadDetector) Overloaded() bool {
	return d.fellBehind && d.highWatermark > d.firstHighWatermark
}
