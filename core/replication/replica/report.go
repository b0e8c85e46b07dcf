package replica

import (
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
	"quipu/core/cluster/meta"
)

// ReportLogEnd tells the controller how much a replica holds, for an election that compares logs.
func (m *Manager) ReportLogEnd(p ids.Partition) (info meta.LogInfo, ok bool) {
	r := m.replicas[p]
	if r == nil {
		return info, false
	}
	if info.State, ok = r.logState(); !ok {
		return info, false
	}
	if r.afterBackup && m.Cluster.Image().Level() >= feature.Durability {
		// The restore has given up this log's history. No other replica reaches its high watermark, so none could be elected.
		info.LastEpoch = ids.NoEpoch
		return info, true
	}
	contents := r.log.Contents()
	info.LogStartOffset, info.HighWatermark, info.LogEndOffset, info.LastEpoch = contents.LogStartOffset, contents.HighWatermark, contents.LogEndOffset, ids.NoEpoch
	for _, e := range contents.Epochs[max(len(contents.Epochs)-image.MaxReportEpochs, 0):] {
		info.Epochs, info.LastEpoch = append(info.Epochs, image.EpochStart(e)), e.Epoch
	}
	if m.Cluster.Image().Level() < feature.Durability {
		// At that level an election takes every report for a sound log, and hears only some
		// replicas. An empty one could win and have the good copies truncated, so it keeps silent.
		return info, r.online() && (info.LogEndOffset > 0 || !m.LogsMissing || len(r.state.Replicas) == 1)
	}
	return info, true
}

// logState says whether the log is sound. That is not known until the metadata has
// heard of any failure, and all that was appended is synced.
func (r *Replica) logState() (state image.LogState, known bool) {
	switch {
	case r.health == damaged:
		return image.LogDamaged, true
	case r.health == awaitingReopen:
		return image.LogFailed, true
	case !r.online() || r.log.DurableEndOffset() != r.log.NextOffset():
		return 0, false
	case r.log.Repaired():
		return image.LogRepaired, true
	}
	return image.LogSound, true
}
