package produce

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/coordinator/runtime"
	"quipu/core/replication/replica"
)

const (
	firstAbortableVersion = 11
	// firstJoiningVersion is the first whose writes add their partitions to the transaction.
	firstJoiningVersion = 12
)

// Transactions decides whether transactional batches may be appended.
type Transactions interface {
	// VerifyWrites gives a verdict for each leader, which holds only during the call of done.
	VerifyWrites(t runtime.Transaction, leaders []*replica.Leader, done func([]error))
}

// joinTransaction is the last step before the appends, since a marker may come
// during any wait, and a batch that followed it would be outside its transaction.
func (op *operation) joinTransaction() {
	var transaction runtime.Transaction
	var writes []*write
	var leaders []*replica.Leader
	for i := range op.writes {
		w := &op.writes[i]
		if w.refused != nil || !w.batch.Transactional() {
			continue
		}
		own := runtime.Transaction{
			ID: *op.request.TransactionID, Producer: w.batch.Producer, Epoch: w.batch.ProducerEpoch, AddsPartition: op.request.Version >= firstJoiningVersion,
		}
		if len(writes) > 0 && own != transaction {
			w.refused = apierr.New(kerr.InvalidProducerIDMapping, "the transactional batches of one request must have one producer id and epoch")
			continue
		}
		transaction, writes, leaders = own, append(writes, w), append(leaders, w.leader)
	}
	if len(writes) == 0 {
		op.appendAll()
		return
	}
	op.handler.Transactions.VerifyWrites(transaction, leaders, func(verdicts []error) {
		for i, err := range verdicts {
			if errors.Is(err, kerr.InvalidTxnState) && op.request.Version >= firstAbortableVersion {
				err = apierr.New(kerr.TransactionAbortable, "%v", err)
			}
			writes[i].refused = err
		}
		op.appendAll()
	})
}
