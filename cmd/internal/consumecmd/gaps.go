package consumecmd

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/net/peek"
)

// gapTimeout bounds one search. The next quiet spell brings another.
const gapTimeout = 5 * time.Second

// crossGaps moves positions over offsets that will never yield a record. When
// nothing comes, it moves each up to the first record that is still to print.
func (r *reader) crossGaps(ctx context.Context) {
	behind := r.behind()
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
	for partition, stretch := range peek.Fetch(ctx, r.client, detail, positions, r.committed.Value()) {
		if stretch.Deleted {
			r.noteDeleted(partition, positions[partition], stretch.Next)
		}
		if next := min(stretch.First(), r.end(partition)); next > positions[partition] {
			r.advance(partition, kgo.EpochOffset{Epoch: -1, Offset: next})
		}
	}
}

func (r *reader) noteDeleted(partition int32, from, to int64) {
	r.notices.say("offsets %d to %d of partition %d were deleted before they could be read", from, to-1, partition)
}
