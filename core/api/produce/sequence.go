package produce

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// maxRejectedFirstBatches is how many producers are remembered at least. The memory has to last only
// until the batches that were in flight behind the rejected one have been answered.
const maxRejectedFirstBatches = 10_000

// rejectedFirstBatches are the producers whose batch at sequence 0 this node has lately rejected.
//
// A partition cannot tell why a producer that it has never seen begins past 0, and says
// UNKNOWN_PRODUCER_ID. That is fatal to librdkafka if the batch has been retried. Where the cause
// is a rejected first batch, the right answer is OUT_OF_ORDER_SEQUENCE_NUMBER: every client takes
// that for the consequence of an earlier failure, as long as there was one.
type rejectedFirstBatches struct{ newer, older map[producerEpoch]bool }

type producerEpoch struct {
	id    ids.Producer
	epoch ids.ProducerEpoch
}

// translate notes that a batch was rejected, and gives the error for its client.
func (r *rejectedFirstBatches) translate(batch *record.Batch, err error) error {
	if batch.Bytes == nil || batch.Producer < 0 {
		return err
	}
	switch p := (producerEpoch{batch.Producer, batch.ProducerEpoch}); {
	case batch.BaseSequence == 0:
		if r.newer == nil || len(r.newer) >= maxRejectedFirstBatches {
			r.newer, r.older = map[producerEpoch]bool{}, r.newer
		}
		r.newer[p] = true
	case errors.Is(err, kerr.UnknownProducerID) && (r.newer[p] || r.older[p]):
		return apierr.New(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d, and its batch at sequence 0 was refused", p.id, batch.BaseSequence)
	}
	return err
}
