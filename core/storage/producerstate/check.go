package producerstate

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

var (
	// retryDedupe: a repeat of any of a producer's last five batches is not
	// written again. Otherwise every lost reply doubles a batch.
	retryDedupe = guard.NewRule(11, "retry-dedupe", "Redpanda issue 3039")
	// firstSequence: an unknown producer starts at sequence 0. Otherwise, when
	// its first batch is refused by a node that is not quite the leader yet, the
	// second, already in flight, is taken, and the first can never be written.
	firstSequence = guard.NewRule(12, "first-sequence", "KAFKA-19880")

	markDuplicate       = guard.NewMark("producers: a retry was recognized")
	markUnknownProducer = guard.NewMark("producers: an unknown producer began past sequence 0")
	markExpiredProducer = guard.NewMark("producers: an expired producer came back")
)

// CheckBatch tells a leader whether a batch is new (nil, nil), is a retry, or must be
// refused. For a retry it gives the original, whose offsets the leader answers with.
// The first row that fits decides:
//
//	The batch                                                   Is
//	has no producer id                                          new
//	is from a producer that is not known here                   as checkUnknownProducer says
//	has an older producer epoch                                 fenced: INVALID_PRODUCER_EPOCH
//	has no sequence number: a marker, or a coordinator's        new
//	has the epoch and sequences of one of the last five         a retry
//	is not transactional, while a transaction is open           INVALID_TXN_STATE
//	is from a producer that is known only by a marker           as checkUnknownProducer says
//	begins at the next sequence number, or at 0 in a new epoch  new
//	begins anywhere else                                        OUT_OF_ORDER_SEQUENCE_NUMBER
func (s *State) CheckBatch(h record.Header, g *guard.Guard) (duplicate *BatchMetadata, err error) {
	if h.Producer < 0 {
		return nil, nil
	}
	e, known := s.byID[h.Producer]
	if !known {
		return nil, s.checkUnknownProducer(h, g)
	}
	p := entryAt(e)
	if h.ProducerEpoch < p.Epoch {
		return nil, apierr.New(kerr.InvalidProducerEpoch, "producer %d sent epoch %d, but is already at epoch %d", p.ID, h.ProducerEpoch, p.Epoch)
	}
	if h.BaseSequence == record.NoSequence {
		return nil, nil
	}
	if original := p.findDuplicateBatch(h); original != nil {
		if g.DisabledBySimulator(retryDedupe) {
			return nil, nil
		}
		g.Cover(markDuplicate)
		return original, nil
	}
	if p.TxnFirstOffset != ids.NoOffset && !h.Transactional() {
		return nil, apierr.New(kerr.InvalidTxnState, "producer %d sent a batch outside its open transaction", p.ID)
	}
	if !p.SequenceKnown && h.ProducerEpoch == p.Epoch {
		return nil, s.checkUnknownProducer(h, g)
	}
	if want := p.nextSequence(h.ProducerEpoch); h.BaseSequence != want {
		return nil, apierr.New(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d in epoch %d, where %d comes next", p.ID, h.BaseSequence, h.ProducerEpoch, want)
	}
	return nil, nil
}

// checkUnknownProducer judges a batch whose producer's sequence numbers are not known.
//
// One that begins past 0 has either overtaken an earlier batch, or comes from a
// producer whose topic was deleted and made again. The two look alike, so one
// error must serve both. OUT_OF_ORDER_SEQUENCE_NUMBER does not: librdkafka takes
// it for the end of the producer when no earlier batch is waiting. On
// UNKNOWN_PRODUCER_ID clients start again from 0, in a new epoch, though
// librdkafka does so only if the batch has not failed before. So
// api/produce/sequence.go changes the code where it knows that an earlier batch is waiting, and
// the leader's checkAppend accepts the batch where it knows that the topic was made again.
//
// An unknown producer's transaction would be a new one, so their limit is checked here too.
//
// A producer whose state may have expired here can go on at any sequence number (KIP-360).
func (s *State) checkUnknownProducer(h record.Header, g *guard.Guard) error {
	switch {
	case h.Transactional() && s.open.Len() >= MaxProducers:
		return apierr.New(kerr.ConcurrentTransactions, "the partition has %d open transactions, which is the limit", MaxProducers)
	case h.BaseSequence <= 0 || g.DisabledBySimulator(firstSequence):
		return nil
	case h.Producer <= s.highestExpired:
		g.Cover(markExpiredProducer)
		return nil
	}
	g.Cover(markUnknownProducer)
	return apierr.New(kerr.UnknownProducerID, "producer %d is new to this partition, and must begin at sequence 0, not %d", h.Producer, h.BaseSequence)
}

// findDuplicateBatch returns the remembered batch of which h is a retry, if any: one with
// the same producer epoch, and the same first and last sequence numbers.
func (p *Entry) findDuplicateBatch(h record.Header) *BatchMetadata {
	if h.ProducerEpoch != p.Epoch {
		return nil
	}
	for _, batch := range p.Batches {
		if batch.FirstSequence == h.BaseSequence && batch.LastSequence == h.LastSequence() {
			original := batch // only a match is copied to the heap
			return &original
		}
	}
	return nil
}

// nextSequence is where a new batch must begin. After the largest int32 comes 0.
func (p *Entry) nextSequence(epoch ids.ProducerEpoch) int32 {
	if epoch != p.Epoch || len(p.Batches) == 0 {
		return 0
	}
	return (p.Batches[len(p.Batches)-1].LastSequence + 1) & math.MaxInt32
}
