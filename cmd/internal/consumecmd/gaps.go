package consumecmd

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/net/peek"
)

// gapTimeout bounds one search. The next empty poll starts another.
const gapTimeout = 5 * time.Second

// skipGaps moves positions over offsets that will never yield a record. When
// nothing comes, it moves each up to the first record that is still to print.
func (r *reader) skipGaps(ctx context.Context) {
	behind := r.unfinishedPartitions()
	if len(behind) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, gapTimeout)
	defer cancel()
	detail, err := client.Topic(ctx, r.Administer(r.client), r.topic)
	if err != nil || detail.ID != r.topicID {
		return
	}
	positions := make(map[int32]int64)
	for _, partition := range behind {
		if offset := r.positions[partition].Offset; offset != unknown {
			positions[partition] = offset
		}
	}
	for partition, result := range peek.Fetch(ctx, r.client, detail, positions, r.readCommitted.Value()) {
		if result.Deleted {
			r.warnOfDeleted(partition, positions[partition], result.Next)
		}
		if next := min(result.FirstOffset(), r.end(partition)); next > positions[partition] {
			r.advance(partition, kgo.EpochOffset{Epoch: -1, Offset: next})
		}
	}
}

func (r *reader) warnOfDeleted(partition int32, from, to int64) {
	r.notices.printf("offsets %d to %d of partition %d were deleted before they could be read", from, to-1, partition)
}
