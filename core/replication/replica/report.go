package replica

import (
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/core/cluster/meta"
)

// ReportLogEnd tells the controller how much a replica holds, for an election that compares logs.
func (s *Manager) ReportLogEnd(p ids.Partition) (said meta.LogInfo, ok bool) {
	r := s.replicas[p]
	if r == nil {
		return said, false
	}
	if said.State, ok = r.logState(); !ok {
		return said, false
	}
	contents := r.log.Contents()
	said.LogStartOffset, said.HighWatermark, said.LogEndOffset, said.LastEpoch = contents.LogStartOffset, contents.HighWatermark, contents.LogEndOffset, ids.NoEpoch
	for _, e := range contents.Epochs[max(len(contents.Epochs)-image.MaxReportEpochs, 0):] {
		said.Epochs, said.LastEpoch = append(said.Epochs, image.EpochStart(e)), e.Epoch
	}
	if s.Cluster.Image().Level() < feature.Durability {
		// At that level an election takes every report for a sound log, and hears only some
		// replicas. An empty one could win and have the good copies cut, so it keeps silent.
		return said, r.usable() && (said.LogEndOffset > 0 || !s.LogsMissing || len(r.state.Replicas) == 1)
	}
	return said, true
}

// logState says what the log is good for. Until the metadata has heard of a failure,
// and until the log is at rest, there is no saying.
func (r *Replica) logState() (state image.LogState, known bool) {
	switch {
	case r.health == damaged:
		return image.LogDamaged, true
	case r.health == resigned:
		return image.LogFailed, true
	case !r.usable() || r.log.DurableEndOffset() != r.log.NextOffset():
		return 0, false
	case r.log.Repaired():
		return image.LogRepaired, true
	}
	return image.LogSound, true
}
