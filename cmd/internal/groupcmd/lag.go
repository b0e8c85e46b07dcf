package groupcmd

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"quipu/cmd/internal/client"
	"quipu/net/deadletter"
)

const (
	// parallelTopics bounds the topics whose ends are looked up at one time.
	parallelTopics = 32
	// peekBytes is how much of a partition is fetched for the time of one record.
	peekBytes = 16 << 10
	// peekTimeout ends the search for times once no partition has given one for
	// this long. Compaction can leave a stretch of offsets with no record in it.
	peekTimeout = 2 * time.Second
)

// A partition is a group's progress in one partition. What is not known is nil.
type partition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Owner     *string `json:"owner"`
	Committed *int64  `json:"committed"`
	Start     *int64  `json:"start"`
	End       *int64  `json:"end"`
	// Lag counts the offsets still to be processed, among those that still exist.
	Lag *int64 `json:"lag"`
	// LagSeconds is the age of the first record among them.
	LagSeconds *float64 `json:"lag_seconds"`
	// Missed counts the offsets that were deleted before the group got to them.
	Missed int64 `json:"missed"`
	// Backlog stands in for Lag in a partition without a commit: it counts all the offsets that exist.
	Backlog *int64 `json:"backlog"`
	// In a share group, Committed is the start offset, and both Lag and Backlog count the offsets that are not settled.
	*Unsettled

	// removed counts the offsets that a share group has given up because they were gone.
	removed int64
	// replays says that it holds replays, and that no worker has committed in it yet.
	replays bool
}

// setLogOffsets fills in the partition's start and end, and from them its lag or backlog.
func (p *partition) setLogOffsets(span client.Span) {
	p.Start, p.End = &span.Start, &span.End
	next := span.Start
	if p.Committed != nil {
		next, p.Missed = max(*p.Committed, span.Start), max(span.Start-*p.Committed, 0)
	} else if !p.replays {
		p.Backlog = new(span.End - span.Start)
		return
	}
	if p.Lag = new(max(span.End-next, 0)); *p.Lag == 0 {
		p.LagSeconds = new(0.0)
	}
}

// progress is a group's partitions, by topic and number.
type progress map[string]map[int32]*partition

// newProgress lists the partitions that have an owner or a commit.
func newProgress(members []member, offsets map[string]map[int32]int64) progress {
	all := progress{}
	find := func(topic string, index int32) *partition {
		if all[topic][index] == nil {
			put(all, topic, index, &partition{Topic: topic, Partition: index})
		}
		return all[topic][index]
	}
	for topic, partitions := range offsets {
		for index, offset := range partitions {
			find(topic, index).Committed = &offset
		}
	}
	for _, m := range members {
		for topic, partitions := range m.Partitions {
			for _, index := range partitions {
				find(topic, index).Owner = &m.ID
			}
		}
	}
	return all
}

// addReplays lists the partitions in which replays may wait for their first worker. They have no owner and no commit.
func (all progress) addReplays(ctx context.Context, connection *kgo.Client, group string, sources []string) error {
	if len(sources) == 0 {
		return nil
	}
	var found kadm.TopicDetails
	err := client.Retry(ctx, func() (err error) {
		found, err = deadletter.FindReplays(ctx, kadm.NewClient(connection), group, sources...)
		if errors.Is(err, deadletter.ErrReplaysDenied) { // a group's description leaves out what the user may not see
			return nil
		}
		return client.RetriableIfUnanswered(err)
	})
	found.EachPartition(func(p kadm.PartitionDetail) {
		if all[p.Topic][p.Partition] == nil {
			put(all, p.Topic, p.Partition, &partition{Topic: p.Topic, Partition: p.Partition, replays: true})
		}
	})
	return err
}

func (all progress) sorted() []partition {
	rows := []partition{}
	for _, topic := range slices.Sorted(maps.Keys(all)) {
		for _, index := range slices.Sorted(maps.Keys(all[topic])) {
			rows = append(rows, *all[topic][index])
		}
	}
	return rows
}

// fetchLag fills in the start, the end and the lag in records, of each partition that has a leader.
func (all progress) fetchLag(ctx context.Context, connection *kgo.Client) error {
	var lookups errgroup.Group
	lookups.SetLimit(parallelTopics)
	for topic, partitions := range all {
		lookups.Go(func() error {
			spans, err := client.Spans(ctx, connection, topic, slices.Sorted(maps.Keys(partitions)), false)
			for index, span := range spans {
				partitions[index].setLogOffsets(span)
			}
			return err
		})
	}
	return lookups.Wait()
}

// fetchLagSeconds fills in the lag in seconds, by reading the next record of each partition that lags.
func (all progress) fetchLagSeconds(ctx context.Context, options *client.Options) error {
	next, left := map[string]map[int32]kgo.Offset{}, 0
	for _, p := range all.sorted() {
		if p.Lag != nil && p.LagSeconds == nil {
			put(next, p.Topic, p.Partition, kgo.NewOffset().At(max(*cmp.Or(p.Committed, p.Start), *p.Start)))
			left++
		}
	}
	if left == 0 {
		return nil
	}
	reader, err := options.Connect(ctx, kgo.ConsumePartitions(next), kgo.KeepControlRecords(),
		kgo.FetchMaxPartitionBytes(peekBytes), kgo.FetchMaxWait(50*time.Millisecond))
	if err != nil {
		return err
	}
	defer reader.Close()
	for left > 0 {
		limited, cancel := context.WithTimeout(ctx, peekTimeout)
		fetches := reader.PollFetches(limited)
		cancel()
		if errors.Is(fetches.Err0(), context.DeadlineExceeded) || ctx.Err() != nil {
			break
		}
		dated := map[string][]int32{}
		for r := range fetches.RecordsAll() {
			if p := all[r.Topic][r.Partition]; p.LagSeconds == nil && p.setLagSeconds(r) {
				dated[r.Topic] = append(dated[r.Topic], r.Partition)
				left--
			}
		}
		reader.RemoveConsumePartitions(dated)
	}
	return nil
}

// setLagSeconds sets the lag in seconds from the next record, and reports whether it could. A
// transaction marker is no work: with only those left, the group is up to date.
func (p *partition) setLagSeconds(r *kgo.Record) bool {
	switch {
	case !r.Attrs.IsControl():
		p.LagSeconds = new(math.Round(max(time.Since(r.Timestamp), 0).Seconds()*1000) / 1000)
	case r.Offset >= *p.End-1:
		p.LagSeconds = new(0.0)
	}
	return p.LagSeconds != nil
}
