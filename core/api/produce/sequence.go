package produce

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
)

// maxRefusedFirsts is how many producers are remembered at least. The memory has to last only
// until the batches that were in flight behind the refused one have been answered.
const maxRefusedFirsts = 10_000

// refusedFirsts are the producers whose batch at sequence 0 this node has lately refused.
//
// A partition cannot tell why a producer that it has never seen begins past 0, and says
// UNKNOWN_PRODUCER_ID. That is fatal to librdkafka if the batch has been retried. Where the cause
// is a refused first batch, the right answer is OUT_OF_ORDER_SEQUENCE_NUMBER: every client takes
// that for the echo of an earlier failure, as long as there was one.
type refusedFirsts struct{ newer, older map[producerEpoch]bool }

type producerEpoch struct {
	id    ids.Producer
	epoch ids.ProducerEpoch
}

// explain notes the refusal of a write, and gives the error for its client.
func (r *refusedFirsts) explain(w *write, err error) error {
	if w.batch.Bytes == nil || w.batch.Producer < 0 {
		return err
	}
	switch p := (producerEpoch{w.batch.Producer, w.batch.ProducerEpoch}); {
	case w.batch.BaseSequence == 0:
		if r.newer == nil || len(r.newer) >= maxRefusedFirsts {
			r.newer, r.older = map[producerEpoch]bool{}, r.newer
		}
		r.newer[p] = true
	case errors.Is(err, kerr.UnknownProducerID) && (r.newer[p] || r.older[p]):
		return apierr.New(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d, and its batch at sequence 0 was refused", p.id, w.batch.BaseSequence)
	}
	return err
}
