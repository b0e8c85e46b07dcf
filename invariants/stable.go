package invariants

import "quipu/core/base/ids"

// PromiseLastStable is the promise that [Replicas] holds a leader's last stable offset to.
const PromiseLastStable = "the last stable offset is where the first undecided transaction begins"

// openTransactions is where each producer's undecided transaction begins in a ledger.
type openTransactions map[int64]ids.Offset

// follow takes the next committed batch.
func (open *openTransactions) follow(b storedBatch) {
	switch _, known := (*open)[b.producer]; {
	case b.attributes&controlBit != 0:
		delete(*open, b.producer)
	case b.attributes&transactionalBit != 0 && !known:
		if *open == nil {
			*open = openTransactions{}
		}
		(*open)[b.producer] = b.base
	}
}

// checkStable judges a leader whose watermark is the latest. Too high, it would
// show records that may yet be aborted. Too low, readers would wait for nothing.
func (p *watchedPartition) checkStable(held *watchedCopy) *Violation {
	state := &held.state
	// A ledger that was begun anew after a loss may have missed a beginning.
	if !state.Ready || !state.Leading || state.HighWatermark != p.ledger.end || p.lostAt != ids.NoEpoch {
		return nil
	}
	want := state.HighWatermark
	for _, first := range p.ledger.open {
		want = min(want, first)
	}
	if want = max(want, state.LogStartOffset); state.LastStableOffset != want {
		return p.broken(PromiseLastStable, held.node, "it has %d, and the log up to its watermark of %d makes it %d", state.LastStableOffset, state.HighWatermark, want)
	}
	return nil
}
