package isr

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// While a proposal to expand the ISR is on its way, the controller may already have
// accepted it, and may elect the new member at any moment. If the leader went on
// committing by the old ISR alone, that member could lead without those records.
var maximalISR = guard.NewRule(6, "maximal-isr", "KIP-497")

var markHighWatermarkHeld = guard.NewMark("replica: the watermark stands still under the minimum ISR")

// NextHighWatermark is the least offset that the leader, and every follower that it
// waits for, has synced. It is never below the present high watermark.
//
// Followers copy while the leader syncs, so a write waits for about one fsync, not two.
func (s *State) NextHighWatermark() ids.Offset {
	synced := min(s.LogEndOffset, s.DurableEndOffset)
	for i := range s.Followers {
		if f := &s.Followers[i]; s.WaitsFor(f) {
			synced = min(synced, f.DurableEndOffset)
		}
	}
	if synced <= s.HighWatermark {
		return s.HighWatermark
	}
	// The replicas whose leaving put the ISR under its minimum are eligible leader
	// replicas (KIP-966). Electing one is safe only if nothing is committed without it.
	if s.UnderMinISR() && s.Guard.Enabled(image.EligibleLeaders) {
		s.Guard.Cover(markHighWatermarkHeld)
		return s.HighWatermark
	}
	return synced
}

// WaitsFor reports whether the high watermark waits for a follower: one in the maximal ISR,
// or one that is about to be proposed. A follower must reach the high watermark to join,
// and under steady load it never would if the high watermark kept moving.
func (s *State) WaitsFor(f *Follower) bool {
	return s.InMaximalISR(f.Node) || len(s.PendingAdds) == 0 && s.isCandidate(f) && !s.IsLagging(f)
}

// InMaximalISR reports whether a node is in the ISR, or may be by now (KIP-497).
func (s *State) InMaximalISR(node ids.Node) bool {
	return s.InISR(node) || slices.Contains(s.PendingAdds, node) && s.Guard.Enabled(maximalISR)
}
