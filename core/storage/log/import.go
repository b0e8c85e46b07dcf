package log

import (
	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// An import brings old records, faster than they once came. Retention would delete them as they
// arrive, though the source still has them. So while a log is imported, its start follows the source's alone.
var importHoldsRetention = guard.NewRule(90, "import-holds-retention", "redpanda-data/redpanda#30785")

// importDirtyBytes is how much of a log that is being imported waits to be compacted. Up to there a
// copy has every record of its source. Past it, one that follows a busy topic for weeks would fill its disk.
const importDirtyBytes = 1 << 30

// appliesRetention reports whether segments go by their age and size.
func (l *Log) appliesRetention() bool {
	return l.config.Delete && (!l.config.Importing() || l.manager.guard.DisabledBySimulator(importHoldsRetention))
}

// SourceEpoch is [record.Header.SourceEpoch] of the last batch, even if that has been deleted.
func (l *Log) SourceEpoch() (_ ids.LeaderEpoch, imported bool) { return l.state.SourceEpoch() }

// AppendImported is [Log.AppendAsLeader] for batches that keep their offsets, and the times that they have.
func (l *Log) AppendImported(batches []record.Batch, epoch ids.LeaderEpoch, release func()) {
	if epoch > l.LatestEpoch() && batches[0].BaseOffset != l.NextOffset() {
		assert.Failf("%s: leader epoch %d would begin at offset %d, and the log ends at %d", l.path, epoch, batches[0].BaseOffset, l.NextOffset())
	}
	for i := range batches {
		batches[i].Assign(batches[i].BaseOffset, epoch)
	}
	lastGap, err := l.checkFollowerBatches(batches)
	if err != nil {
		assert.Failf("%s: an import: %v", l.path, err)
	}
	l.writer.appendAtOffsets(batches, lastGap)
	l.writer.submit(release)
}
