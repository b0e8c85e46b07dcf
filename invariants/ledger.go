package invariants

import (
	"cmp"
	"fmt"
	"slices"

	"quipu/core/base/ids"
)

// ledger is a partition's committed log: every batch that has ever lain below a
// high watermark, as it was then. Nothing is ever taken out of it.
type ledger struct {
	batches []storedBatch
	end     ids.Offset
	// After a reported loss, the ledger is begun anew from the new leader's log,
	// which may have been compacted or trimmed. This is where that log ended,
	// with the copies that it had yet to write.
	inherited ids.Offset
	open      openTransactions
	sequences sequences
}

// from gives the batches that end after the offset.
func from(batches []storedBatch, offset ids.Offset) []storedBatch {
	i, _ := slices.BinarySearchFunc(batches, offset+1, func(b storedBatch, next ids.Offset) int { return cmp.Compare(b.next, next) })
	return batches[i:]
}

// extend adds the log's batches below the watermark, and returns them.
func (g *ledger) extend(log *diskLog, watermark ids.Offset, wall int64) []storedBatch {
	before := len(g.batches)
	for _, b := range from(log.batches, g.end) {
		if b.base >= watermark {
			break
		}
		b.committedAt = wall
		g.batches = append(g.batches, b)
		g.open.follow(b)
	}
	g.end = max(g.end, watermark)
	return g.batches[before:]
}

// endInheritance stops what counts as inherited at the first batch that was
// written since the loss, wherever the leader has said that its epoch starts.
func (g *ledger) endInheritance(entered []storedBatch, lostAt ids.LeaderEpoch) {
	if i := slices.IndexFunc(entered, func(b storedBatch) bool { return b.epoch >= lostAt }); i >= 0 {
		g.inherited = min(g.inherited, entered[i].base)
	}
}

// compare checks that the log has the committed batches up to limit, and no
// others. It describes the first difference, or gives "".
func (g *ledger) compare(log *diskLog, limit ids.Offset, compacted bool) string {
	if log.end < limit {
		return fmt.Sprintf("its files end at offset %d, and offsets up to %d are committed", log.end, limit-1)
	}
	for ; log.compared < len(log.batches) && log.batches[log.compared].base < limit; log.compared++ {
		have := log.batches[log.compared]
		rest := from(g.batches, have.base)
		if have.base < g.inherited && (compacted || len(rest) == 0 || rest[0].base >= have.next) {
			continue
		}
		if len(rest) == 0 {
			return fmt.Sprintf("it has %v, where no batch was committed", have)
		}
		want := rest[0]
		if have.base != want.base || have.next != want.next || have.epoch != want.epoch || have.crc != want.crc && !compacted {
			return fmt.Sprintf("it has %v, and the committed batch is %v", have, want)
		}
		previous := log.start
		if log.compared > 0 {
			previous = log.batches[log.compared-1].next
		}
		log.thinned = log.thinned || have.crc != want.crc || previous < have.base
	}
	// Whole batches may be gone from the end too.
	if n := len(log.batches); compacted && log.end > log.start && (n == 0 || log.batches[n-1].next < log.end) {
		log.thinned = true
	}
	return ""
}
