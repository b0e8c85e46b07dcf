package isr

import (
	"quipu/core/base/guard"
	"quipu/core/cluster/image"
)

// A new leader's high watermark trails its predecessor's, so reaching it is not
// enough: a follower could join without records that are already committed, and
// then be elected. Everything committed before this epoch lies below its start.
var joinAtEpochStart = guard.NewRule(4, "join-at-epoch-start", "KAFKA-7128")

var markJoinHeldBack = guard.NewMark("replica: a follower is at the high watermark but short of the epoch's start")

// BelongsInISR is the leader's opinion of a follower. Where that differs from the
// metadata, the leader asks the controller to shrink or expand the ISR.
func (s *State) BelongsInISR(f *Follower) bool {
	if s.InISR(f.Node) {
		return !s.shouldLeave(f)
	}
	return s.mayJoin(f)
}

// shouldLeave is the rule for a shrink. A member that lags always leaves. One that is only
// excluded for being slow leaves if it lacks something, and min.insync.replicas can spare it.
func (s *State) shouldLeave(f *Follower) bool {
	return s.IsLagging(f) || s.IsExcluded(f) && f.DurableEndOffset < s.LogEndOffset && len(s.ISR) > s.MinISR
}

// mayJoin is the rule for an expansion.
func (s *State) mayJoin(f *Follower) bool {
	switch {
	case !s.isCandidate(f), f.DurableEndOffset < s.HighWatermark:
		return false
	case f.LogStartOffset < s.PromisedLogStartOffset: // if it were elected, deleted records would come back
		return false
	case f.DurableEndOffset < s.EpochStartOffset:
		s.Guard.Cover(markJoinHeldBack)
		return s.Guard.DisabledBySimulator(joinAtEpochStart)
	}
	return true
}

// isCandidate reports whether a follower is fetching, and is one that the controller
// would let into the ISR (KIP-841). The controller checks again.
func (s *State) isCandidate(f *Follower) bool {
	if !f.Fetching || f.DiskFull || f.removed || s.IsExcluded(f) && !s.UnderMinISR() {
		return false
	}
	node := s.Nodes.Node(f.Node)
	if node == nil || node.Epoch != f.BrokerEpoch { // the fetch may be from before a restart that lost records (KIP-903)
		return false
	}
	return !node.Fenced && !node.InControlledShutdown || s.Guard.DisabledBySimulator(image.FencedStayOut)
}

// IsLagging reports whether a follower has lacked a record for longer than
// replica.lag.time.max.ms, or lacks one that its disk has no room for.
func (s *State) IsLagging(f *Follower) bool {
	if f.DurableEndOffset >= s.LogEndOffset {
		return false
	}
	return f.Fetching && f.DiskFull || s.Now-f.lastCaughtUp > s.MaxLag
}

// IsExcluded reports whether [Follower.Exclude] is in force. A restart of the follower ends it.
func (s *State) IsExcluded(f *Follower) bool {
	return s.Now < f.excludedUntil && f.excludedEpoch == s.Nodes.BrokerEpoch(f.Node)
}

// NeedsChange reports whether the ISR should shrink or expand.
func (s *State) NeedsChange() bool {
	for i := range s.Followers {
		if f := &s.Followers[i]; s.BelongsInISR(f) != s.InISR(f.Node) {
			return true
		}
	}
	return false
}

// MayStartLagging reports whether time alone could make a follower lag. Only then does the leader need a timer.
func (s *State) MayStartLagging() bool {
	for i := range s.Followers {
		if f := &s.Followers[i]; f.DurableEndOffset < s.LogEndOffset && !s.IsLagging(f) {
			return true
		}
	}
	return false
}
