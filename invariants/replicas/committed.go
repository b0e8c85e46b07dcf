package replicas

import (
	"fmt"
	"slices"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
)

// committedLog is the model of a partition: every batch that has ever been below a high
// watermark, as it was then. It only grows, unless an election that is allowed to lose
// records replaces it as a whole.
type committedLog struct {
	batches []disklog.Batch
	// committedAtMs has, for each of batches, the time of day at which it was added.
	committedAtMs []int64
	// end is the highest high watermark so far.
	end ids.Offset
	// inheritedEnd is 0 unless the model has started again after a loss, from the new leader's log. It
	// is then where that log ended. The leader may have compacted or deleted batches below it that other
	// replicas still have, so less is checked there. It is ids.NoOffset until that leader has been observed.
	inheritedEnd ids.Offset

	openTransactions openTransactions
	lastBatches      lastBatches
}

// replicaLog is what a replica's files hold, and how far that has been checked.
type replicaLog struct {
	disklog.Reader
	// matched counts the batches that are known to agree with the committed log.
	matched int
	// compactionUnchecked is set from when compaction is seen to have removed something, until checkCompaction has run.
	compactionUnchecked bool
}

// awaitsLeader reports whether the model was dropped after a loss, and has yet to start again.
func (c *committedLog) awaitsLeader() bool { return c.inheritedEnd == ids.NoOffset }

// extend adds the log's batches below a new high watermark, and returns them.
func (c *committedLog) extend(log *replicaLog, highWatermark ids.Offset, wallMs int64) []disklog.Batch {
	before := len(c.batches)
	for _, b := range disklog.From(log.Batches, c.end) {
		if b.BaseOffset >= highWatermark {
			break
		}
		c.batches, c.committedAtMs = append(c.batches, b), append(c.committedAtMs, wallMs)
		c.openTransactions.apply(b)
	}
	c.end = max(c.end, highWatermark)
	return c.batches[before:]
}

// commitTimeMs returns the time of day at which an offset in the committed log went below the high watermark.
func (c *committedLog) commitTimeMs(offset ids.Offset) int64 {
	return c.committedAtMs[len(c.batches)-len(disklog.From(c.batches, offset))]
}

// limitInherited lowers inheritedEnd to the first batch that was written since the loss. Otherwise
// a leader could escape the checks by claiming that its epoch starts later than it does.
func (c *committedLog) limitInherited(added []disklog.Batch, lossEpoch ids.LeaderEpoch) {
	if i := slices.IndexFunc(added, func(b disklog.Batch) bool { return b.LeaderEpoch >= lossEpoch }); i >= 0 {
		c.inheritedEnd = min(c.inheritedEnd, added[i].BaseOffset)
	}
}

// compare checks that a replica's log has the committed batches up to limit, and no others. It describes
// the first difference, or returns "". In a compacted log, missing records are left to checkCompaction.
func (c *committedLog) compare(log *replicaLog, limit ids.Offset, compacted bool) string {
	if log.EndOffset < limit {
		return fmt.Sprintf("offset %d is committed, but its files have nothing from offset %d on", limit-1, log.EndOffset)
	}
	for ; log.matched < len(log.Batches) && log.Batches[log.matched].BaseOffset < limit; log.matched++ {
		have := log.Batches[log.matched]
		rest := disklog.From(c.batches, have.BaseOffset)
		if have.BaseOffset < c.inheritedEnd && (compacted || len(rest) == 0 || rest[0].BaseOffset >= have.NextOffset) {
			continue
		}
		if len(rest) == 0 {
			return fmt.Sprintf("it has %v, where no batch was committed", have)
		}
		want := rest[0]
		if have.BaseOffset != want.BaseOffset || have.NextOffset != want.NextOffset || have.LeaderEpoch != want.LeaderEpoch || have.CRC != want.CRC && !compacted {
			return fmt.Sprintf("it has %v, but the committed batch is %v", have, want)
		}
		previousEnd := log.StartOffset
		if log.matched > 0 {
			previousEnd = log.Batches[log.matched-1].NextOffset
		}
		// An import leaves gaps too, but the same on every replica.
		if next := disklog.From(c.batches, max(previousEnd, c.inheritedEnd)); !compacted && len(next) > 0 && next[0].NextOffset <= have.BaseOffset {
			return fmt.Sprintf("it lacks %v", next[0])
		}
		log.compactionUnchecked = log.compactionUnchecked || compacted && (have.CRC != want.CRC || previousEnd < have.BaseOffset)
	}
	// Compaction may have removed whole batches from the end too.
	if n := len(log.Batches); compacted && log.EndOffset > log.StartOffset && (n == 0 || log.Batches[n-1].NextOffset < log.EndOffset) {
		log.compactionUnchecked = true
	}
	return ""
}
