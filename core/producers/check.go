package producers

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/record"
	"quipu/core/refusal"
)

var (
	// retryDedupe: a repeat of any of a producer's last five batches is not
	// written again. Otherwise every lost reply doubles a batch.
	retryDedupe = guard.NewRule(11, "retry-dedupe", "Redpanda issue 3039")
	// firstSequence: an unknown producer starts at sequence 0. Otherwise, when
	// its first batch is refused by a node that is not quite the leader yet, the
	// second, already in flight, is taken, and the first can never be written.
	firstSequence = guard.NewRule(12, "first-sequence", "KAFKA-19880")

	markDuplicate = guard.NewMark("producers: a retry was recognized")
	markOvertook  = guard.NewMark("producers: an unknown producer began past sequence 0")
	markReturned  = guard.NewMark("producers: an expired producer came back")
)

// Check says what a leader is to do with a batch: append it (nil, nil), answer
// that it was appended before, or refuse it. Markers and a coordinator's own
// batches have no sequence numbers, and are checked for their epoch only.
func (s *State) Check(h record.Header, g *guard.Guard) (duplicate *Appended, err error) {
	if h.Producer < 0 {
		return nil, nil
	}
	e, known := s.byID[h.Producer]
	if !known {
		return nil, s.checkStranger(h, g)
	}
	p := producerAt(e)
	if h.ProducerEpoch < p.Epoch {
		return nil, refusal.New(kerr.InvalidProducerEpoch, "producer %d sent epoch %d, but is already at epoch %d", p.ID, h.ProducerEpoch, p.Epoch)
	}
	if h.BaseSequence == record.NoSequence {
		return nil, nil
	}
	if original := p.find(h); original != nil {
		if !g.Holds(retryDedupe) {
			return nil, nil
		}
		g.Reach(markDuplicate)
		return original, nil
	}
	if p.OpenAt != ids.NoOffset && !h.Transactional() {
		return nil, refusal.New(kerr.InvalidTxnState, "producer %d sent a batch outside its open transaction", p.ID)
	}
	if !p.Sequenced && h.ProducerEpoch == p.Epoch {
		return nil, s.checkStranger(h, g)
	}
	if want := p.nextSequence(h.ProducerEpoch); h.BaseSequence != want {
		return nil, refusal.New(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d in epoch %d, where %d comes next", p.ID, h.BaseSequence, h.ProducerEpoch, want)
	}
	return nil, nil
}

// checkStranger judges a batch whose producer's sequence numbers are not known.
//
// One that begins past 0 has either overtaken an earlier batch, or comes from a
// producer whose topic was deleted and made again. The two look alike, so one
// error must serve both. OUT_OF_ORDER_SEQUENCE_NUMBER does not: librdkafka takes
// it for the end of the producer when no earlier batch is waiting. On
// UNKNOWN_PRODUCER_ID clients start again from 0, in a new epoch, though
// librdkafka does so only if the batch has not failed before. So the handler of
// Produce changes the code where it knows that an earlier batch is waiting.
func (s *State) checkStranger(h record.Header, g *guard.Guard) error {
	switch {
	case h.Transactional() && s.open.Len() >= MaxProducers:
		return refusal.New(kerr.ConcurrentTransactions, "the partition has %d open transactions, which is the limit", MaxProducers)
	case h.BaseSequence <= 0 || !g.Holds(firstSequence):
		return nil
	case h.Producer <= s.highestExpired:
		g.Reach(markReturned)
		return nil
	}
	g.Reach(markOvertook)
	return refusal.New(kerr.UnknownProducerID, "producer %d is new to this partition, and must begin at sequence 0, not %d", h.Producer, h.BaseSequence)
}

// find returns the remembered batch that h repeats, if any.
func (p *Producer) find(h record.Header) *Appended {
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

func (p *Producer) nextSequence(epoch ids.ProducerEpoch) int32 {
	if epoch != p.Epoch || len(p.Batches) == 0 {
		return 0
	}
	return (p.Batches[len(p.Batches)-1].LastSequence + 1) & math.MaxInt32
}
