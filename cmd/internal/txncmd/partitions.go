package txncmd

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
)

// An openTransaction is a transaction as one partition knows it, from DescribeProducers (KIP-664).
type openTransaction struct {
	Topic       string `json:"topic"`
	Partition   int32  `json:"partition"`
	StartOffset int64  `json:"start_offset"`
	Producer    int64  `json:"producer_id"`
	Epoch       int16  `json:"producer_epoch"`

	coordinatorEpoch int32
}

// openTransactions lists the open transactions of some partitions. Beside an error it
// returns those of the partitions that answered.
func openTransactions(ctx context.Context, admin *kadm.Client, partitions kadm.TopicsSet) (all []openTransaction, _ error) {
	if len(partitions) == 0 {
		return nil, nil // to kadm, none means all
	}
	described, err := admin.DescribeProducers(ctx, partitions)
	for _, p := range described.SortedPartitions() {
		if p.Err != nil && err == nil {
			err = fmt.Errorf("partition %d of %q: %w", p.Partition, p.Topic, client.APIError(p.Err, p.ErrMessage))
		}
		for _, producer := range p.ActiveProducers.Sorted() {
			if producer.CurrentTxnStartOffset >= 0 {
				all = append(all, openTransaction{p.Topic, p.Partition, producer.CurrentTxnStartOffset, producer.ProducerID, producer.ProducerEpoch, producer.CoordinatorEpoch})
			}
		}
	}
	if err != nil {
		err = fmt.Errorf("asking for open transactions: %w", err)
	}
	return all, err
}

// findHanging asks the partitions both before and after the coordinators, so
// that a transaction which began or ended meanwhile is not taken for lost.
func findHanging(ctx context.Context, admin *kadm.Client, partitions kadm.TopicsSet) ([]openTransaction, error) {
	before, err := openTransactions(ctx, admin, partitions)
	if err != nil || len(before) == 0 {
		return nil, err
	}
	open, err := find(ctx, admin, openStates)
	if err != nil {
		return nil, err
	}
	covered := map[int64]kadm.TopicsSet{}
	for _, t := range open {
		covered[t.ProducerID] = t.Topics
	}
	suspects, suspected := map[openTransaction]bool{}, kadm.TopicsSet{}
	for _, o := range before {
		if !covered[o.Producer].Lookup(o.Topic, o.Partition) {
			suspects[o] = true
			suspected.Add(o.Topic, o.Partition)
		}
	}
	after, err := openTransactions(ctx, admin, suspected)
	return slices.DeleteFunc(after, func(o openTransaction) bool { return !suspects[o] }), err
}
