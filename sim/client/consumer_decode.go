package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
)

var errDamaged = errors.New("a damaged batch")

// Record is what a consumer found at one offset.
type Record struct {
	record.Record
	// Batch is the batch that the record came in.
	Batch *record.Batch
	// Aborted says that the response listed the record's transaction as aborted.
	Aborted bool
}

// Visible reports whether an application would be given the record.
func (r Record) Visible() bool { return !r.Batch.Control() && !r.Aborted }

// decodeBatches reads the batches of a response. As in every real client, a producer's records count as
// aborted from a first offset that the response lists, up to that producer's next abort marker.
func (pending *pendingResult) decodeBatches(result *kmsg.FetchResponseTopicPartition, readCommitted bool) error {
	limit := result.HighWatermark
	if readCommitted {
		limit = result.LastStableOffset
	}
	listed := slices.SortedFunc(slices.Values(result.AbortedTransactions), func(pending, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(pending.FirstOffset, b.FirstOffset)
	})
	aborting := map[int64]bool{}
	for rest := result.RecordBatches; len(rest) > 0; {
		batch, err := record.Parse(rest)
		if errors.Is(err, record.ErrTruncated) && len(rest) < len(result.RecordBatches) {
			break // a broker may cut the last batch at the limit
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		if int64(batch.NextOffset()) > limit {
			return fmt.Errorf("offset %d, and said that reading stops before %d", batch.LastOffset(), limit)
		}
		rest = rest[batch.Size:]
		for ; len(listed) > 0 && listed[0].FirstOffset <= int64(batch.LastOffset()); listed = listed[1:] {
			aborting[listed[0].ProducerID] = true
		}
		if batch.Control() && batch.Count > 0 && !batch.Marker.Commit {
			delete(aborting, int64(batch.Producer))
		}
		if err := pending.addBatch(&batch, batch.Transactional() && !batch.Control() && aborting[int64(batch.Producer)]); err != nil {
			return fmt.Errorf("a bad batch: %w", err)
		}
	}
	return nil
}

func (pending *pendingResult) addBatch(batch *record.Batch, aborted bool) error {
	// Only a batch that holds the position may start before it. Anything else out
	// of place is passed on, for the checkers to see.
	holdsPosition := pending.Next == pending.From && int64(batch.LastOffset()) >= pending.From
	for r, err := range batch.Records() {
		if err != nil {
			return err
		}
		if !holdsPosition || int64(r.Offset) >= pending.From {
			pending.Records = append(pending.Records, Record{Record: r, Batch: batch, Aborted: aborted})
		}
	}
	pending.Next, pending.lastFetchedEpoch = max(pending.Next, int64(batch.NextOffset())), int32(batch.LeaderEpoch)
	return nil
}
