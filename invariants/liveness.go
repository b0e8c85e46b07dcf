package invariants

import (
	"slices"
	"time"

	"quipu/core/base/ids"
)

// PromiseLive holds while the faults outside the healed part of a cluster go on.
const PromiseLive = "a partition takes writes once a Raft majority and enough of its replicas are healed"

// Excuse is why a partition need not take writes. There are no others than these.
type Excuse string

// The excuses.
const (
	NoExcuse      Excuse = ""
	NoMajority    Excuse = "no majority of the voters is healed"
	TooFewHealed  Excuse = "fewer than min.insync.replicas replicas are healed"
	NoneElectable Excuse = "only a faulty replica could be elected"
)

// HealedNodes is the part of a cluster that has no faults left.
type HealedNodes struct {
	Nodes []ids.Node
	// Voting counts those of them that have a vote, out of all Voters.
	Voting, Voters int
}

// Excuse justifies a partition that takes no writes, if anything does.
func (h HealedNodes) Excuse(p *PartitionState) Excuse {
	healed := slices.DeleteFunc(slices.Clone(p.Replicas), h.faulty)
	switch {
	case 2*h.Voting <= h.Voters:
		return NoMajority
	case len(healed) < p.MinISR:
		return TooFewHealed
	case !canElect(p, healed):
		return NoneElectable
	}
	return NoExcuse
}

func (h HealedNodes) faulty(node ids.Node) bool { return !slices.Contains(h.Nodes, node) }

// canElect reports whether these nodes can find a leader among themselves: one is known to
// hold all that is committed, or they are all of those whose logs must be compared.
func canElect(p *PartitionState, nodes []ids.Node) bool {
	missing := func(node ids.Node) bool {
		return !slices.Contains(nodes, node) && (!slices.Contains(p.Stale, node) || slices.Contains(p.LastKnown, node))
	}
	return slices.ContainsFunc(nodes, p.electable) || len(p.ISR)+len(p.Eligible) == 0 && !slices.ContainsFunc(p.Replicas, missing)
}

// OverloadDetector tells a partition that is given more than its followers can copy from
// one that copies everything and fails to say so.
type OverloadDetector struct {
	looked, outrun   bool
	first, committed ids.Offset
	// The leader's log had reached written at the time since.
	written ids.Offset
	since   time.Duration
}

// slowCommit is far longer than a follower that keeps up takes to copy a batch.
const slowCommit = time.Second

// Observe takes a partition's state, the end of what it has committed, and the end of its leader's log.
func (s *OverloadDetector) Observe(now time.Duration, p *PartitionState, committed, written ids.Offset) {
	if !s.looked {
		s.looked, s.first = true, committed
	}
	if s.committed = committed; committed >= s.written {
		s.written, s.since = written, now
	}
	s.outrun = s.outrun || len(p.ISR) < p.MinISR || now-s.since > slowCommit
}

// Overloaded reports that the partition has committed records, but late or with followers dropping out.
func (s *OverloadDetector) Overloaded() bool { return s.outrun && s.committed > s.first }
