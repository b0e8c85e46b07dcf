package replicas

import (
	"fmt"
	"maps"
	"slices"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
)

// The promises about producer state (KIP-98). A client's history shows PromiseSequence broken only if the
// client reads the batch before retention takes it, and PromiseLastBatch only if it writes to a replica
// that rebuilt its producer state from a compacted log.
const (
	PromiseSequence   = "a producer's batches are committed once each, in order and with no gap"
	PromiseLastBatch  = "compaction leaves enough to tell each producer's next sequence number"
	PromiseLastStable = "the last stable offset is where the first undecided transaction begins"
)

// lastBatches has each producer's last committed batch with a sequence number, while its producer epoch lasts.
type lastBatches map[int64]disklog.Batch

// apply takes the next committed batch. It describes what is wrong with its sequence number, or returns "".
func (l *lastBatches) apply(b disklog.Batch, anyFirstSequence bool) string {
	last, known := (*l)[b.ProducerID]
	switch {
	case b.ProducerID < 0:
		return ""
	case b.BaseSequence < 0: // A transaction marker, or a coordinator's own batch.
		if b.ProducerEpoch > last.ProducerEpoch {
			delete(*l, b.ProducerID)
		}
		return ""
	case *l == nil:
		*l = lastBatches{}
	}
	(*l)[b.ProducerID] = b
	if known && b.ProducerEpoch < last.ProducerEpoch {
		return fmt.Sprintf("%v is in epoch %d of producer %d, after a batch in its epoch %d", b, b.ProducerEpoch, b.ProducerID, last.ProducerEpoch)
	}
	var want int32
	if known && b.ProducerEpoch == last.ProducerEpoch {
		want = int32((int64(last.BaseSequence) + int64(last.NextOffset-last.BaseOffset)) % (1 << 31)) // After the largest comes 0.
	}
	if b.BaseSequence != want && (known || !anyFirstSequence) {
		return fmt.Sprintf("%v has sequence %d of producer %d, where %d comes next", b, b.BaseSequence, b.ProducerID, want)
	}
	return ""
}

// producerStateIsComparable reports whether the committed log and the replicas must know the
// same producers. After a loss the model may have missed some, and expiry makes replicas forget some.
func (p *partition) producerStateIsComparable() bool {
	return p.allowedLossEpoch == ids.NoEpoch && !p.ProducersExpire
}

// checkSequences checks batches that have just been added to the committed log.
func (p *partition) checkSequences(leader ids.Node, batches []disklog.Batch) *invariants.Violation {
	for _, b := range batches {
		if wrong := p.committed.lastBatches.apply(b, p.Recreated); wrong != "" && p.producerStateIsComparable() {
			return p.broken(PromiseSequence, leader, "%s", wrong)
		}
	}
	return nil
}

// checkLastBatches requires a compacted log to keep at least the header of each producer's last batch,
// unless that was committed before liveSinceMs, so that the producer may have expired.
func (p *partition) checkLastBatches(r *replica, logStartOffset ids.Offset, liveSinceMs int64) *invariants.Violation {
	for _, producer := range slices.Sorted(maps.Keys(p.committed.lastBatches)) {
		last := p.committed.lastBatches[producer]
		rest := disklog.From(r.log.Batches, last.BaseOffset)
		kept := len(rest) > 0 && rest[0].BaseOffset == last.BaseOffset
		if !kept && last.BaseOffset >= logStartOffset && p.producerStateIsComparable() && p.committed.commitTimeMs(last.BaseOffset) > liveSinceMs {
			return p.broken(PromiseLastBatch, r.node, "nothing is left of %v, the last of producer %d", last, producer)
		}
	}
	return nil
}

// openTransactions has, by producer id, the first offset of each transaction that has no marker in the committed log.
type openTransactions map[int64]ids.Offset

// apply takes the next committed batch.
func (open *openTransactions) apply(b disklog.Batch) {
	switch _, known := (*open)[b.ProducerID]; {
	case b.Control():
		delete(*open, b.ProducerID)
	case b.Transactional() && !known:
		if *open == nil {
			*open = openTransactions{}
		}
		(*open)[b.ProducerID] = b.BaseOffset
	}
}

// checkLastStableOffset checks a leader whose high watermark is the latest. A last stable offset that is
// too high shows records that may yet be aborted. One that is too low holds up read_committed consumers.
func (p *partition) checkLastStableOffset(r *replica) *invariants.Violation {
	state := &r.state
	// A committed log that has started again after a loss may have missed the beginning of a transaction.
	if !state.Ready || !state.Leading || state.HighWatermark != p.committed.end || p.allowedLossEpoch != ids.NoEpoch {
		return nil
	}
	want := state.HighWatermark
	for _, first := range p.committed.openTransactions {
		want = min(want, first)
	}
	if want = max(want, state.LogStartOffset); state.LastStableOffset != want {
		return p.broken(PromiseLastStable, r.node, "it has %d, but the log up to its high watermark of %d makes it %d", state.LastStableOffset, state.HighWatermark, want)
	}
	return nil
}
