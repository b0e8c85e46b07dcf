package invariants

import (
	"fmt"
	"maps"
	"slices"

	"quipu/core/base/ids"
)

// The promises that [Replicas] holds producers' sequence numbers to. A client sees
// the breach only if it happens to read the batch before retention takes it, or to
// write to a replica that was rebuilt from a compacted log.
const (
	PromiseSequence  = "a producer's batches are committed once each, in order and with no gap"
	PromiseLastBatch = "compaction leaves enough to tell each producer's next sequence number"
)

// sequences has each producer's last numbered batch in a ledger, while its epoch lasts.
type sequences map[int64]storedBatch

// follow takes the next committed batch. It describes what is wrong with it, or gives "".
func (s *sequences) follow(b storedBatch, anyFirst bool) string {
	last, known := (*s)[b.producer]
	switch {
	case b.producer < 0:
		return ""
	case b.sequence < 0: // A marker, or a coordinator's own batch.
		if b.producerEpoch > last.producerEpoch {
			delete(*s, b.producer)
		}
		return ""
	case *s == nil:
		*s = sequences{}
	}
	(*s)[b.producer] = b
	if known && b.producerEpoch < last.producerEpoch {
		return fmt.Sprintf("%v is in epoch %d of producer %d, after a batch in its epoch %d", b, b.producerEpoch, b.producer, last.producerEpoch)
	}
	var want int32
	if known && b.producerEpoch == last.producerEpoch {
		want = last.sequence + int32(last.next-last.base)
	}
	if b.sequence != want && (known || !anyFirst) {
		return fmt.Sprintf("%v has sequence %d of producer %d, where %d comes next", b, b.sequence, b.producer, want)
	}
	return ""
}

// keepsProducers reports whether the ledger knows every producer that the replicas must.
func (p *watchedPartition) keepsProducers() bool {
	return p.lostAt == ids.NoEpoch && !p.ProducersExpire
}

// checkSequences judges batches that have just been committed.
func (p *watchedPartition) checkSequences(leader ids.Node, batches []storedBatch) *Violation {
	for _, b := range batches {
		if wrong := p.ledger.sequences.follow(b, p.Recreated); wrong != "" && p.keepsProducers() {
			return p.broken(PromiseSequence, leader, "%s", wrong)
		}
	}
	return nil
}

// checkLastBatches looks in a compacted log for the header of each producer's last batch.
func (p *watchedPartition) checkLastBatches(held *watchedCopy, start ids.Offset) *Violation {
	for _, producer := range slices.Sorted(maps.Keys(p.ledger.sequences)) {
		last := p.ledger.sequences[producer]
		if rest := from(held.log.batches, last.base); last.base >= start && (len(rest) == 0 || rest[0].base != last.base) && p.keepsProducers() {
			return p.broken(PromiseLastBatch, held.node, "nothing is left of %v, the last of producer %d", last, producer)
		}
	}
	return nil
}
