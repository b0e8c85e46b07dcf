package consumecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

const (
	// pollTimeout is how long no record must come before the reader looks for gaps.
	pollTimeout = 200 * time.Millisecond

	// fetchWait is how long a broker may hold an empty fetch. A search for gaps,
	// and a partition that is newly assigned, have to wait for that.
	fetchWait = 500 * time.Millisecond

	// fetchBytes bounds one broker's reply. Compressed, it may be many times more
	// in memory.
	fetchBytes = 8 << 20

	// unknown is the position in a partition until the group's commit is read.
	unknown = -1
)

// A reader is one run of the command.
type reader struct {
	*consume
	topic   string
	printer *printer
	notices *notices
	client  *kgo.Client

	// What the topic was like at the start.
	topicID        [16]byte
	partitionCount int
	spans          map[int32]client.Span
	starts         map[int32]int64
	// ends is nil while the command follows the topic. If deadline is set, it does so until then.
	ends     map[int32]int64
	deadline time.Time
	// deadlineEnds are the ends that are known before the deadline: records with a later timestamp.
	deadlineEnds map[int32]int64

	// The client calls back on its own goroutines when the group rebalances.
	mutex            sync.Mutex
	positions        map[int32]kgo.EpochOffset // of the partitions that are ours; nil while a group has not said which
	committedOffsets map[int32]int64           // positions as the group has them
	remaining        int64                     // of --count
	lastProgress     time.Time                 // when a position last moved
}

// read prints records until there is a reason to stop. The error of an
// interruption is [context.Canceled].
func (r *reader) read(interrupt context.Context) error {
	options := []kgo.Opt{kgo.KeepControlRecords(), kgo.FetchMaxWait(fetchWait), kgo.FetchMaxBytes(fetchBytes), kgo.FetchIsolationLevel(r.isolation())}
	if r.group != "" {
		options = append(options, r.groupOptions()...)
	} else {
		options = append(options, r.directOptions()...)
	}
	var err error
	r.mutex.Lock() // the callbacks must not start before r.client is set
	r.client, err = r.Connect(interrupt, options...)
	r.lastProgress = time.Now()
	r.mutex.Unlock()
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(interrupt)
	defer fail(nil)
	go func() { fail(r.watchTopic(ctx)) }()

	err = r.loop(ctx)
	if errors.Is(err, context.Canceled) && interrupt.Err() == nil {
		err = context.Cause(ctx)
	}
	return cmp.Or(r.commitAndLeave(), err)
}

func (r *reader) isolation() kgo.IsolationLevel {
	if r.readCommitted.Value() {
		return kgo.ReadCommitted()
	}
	return kgo.ReadUncommitted()
}

func (r *reader) directOptions() []kgo.Opt {
	r.positions = make(map[int32]kgo.EpochOffset)
	offsets := make(map[int32]kgo.Offset)
	for partition, start := range r.starts {
		r.positions[partition] = kgo.EpochOffset{Epoch: -1, Offset: start}
		offsets[partition] = kgo.NewOffset().At(start)
	}
	return []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: offsets})}
}

func (r *reader) loop(ctx context.Context) error {
	commits := time.NewTicker(commitInterval)
	defer commits.Stop()
	for ctx.Err() == nil {
		poll, cancel := context.WithTimeout(ctx, pollTimeout)
		fetches := r.client.PollFetches(poll)
		cancel()
		done, err := r.handlePoll(ctx, fetches)
		if done || err != nil {
			return err
		}
		select {
		case <-commits.C:
			r.tryCommit(ctx)
		default:
		}
		r.client.AllowRebalance()
	}
	return ctx.Err()
}

// handlePoll deals with the result of one poll, and tells whether the work is done.
func (r *reader) handlePoll(ctx context.Context, fetches kgo.Fetches) (done bool, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if err == nil && len(fetched.Records) > 0 {
			err = r.deliver(ctx, fetched.FetchPartition)
		}
	})
	for _, failure := range fetches.Errors() {
		err = cmp.Or(err, r.handleFetchError(failure))
	}
	r.warnIfUnassigned()
	if err != nil || r.remaining == 0 {
		return r.remaining == 0, err
	}
	if fetches.NumRecords() == 0 {
		r.skipGaps(ctx)
	}
	if err := r.reachDeadline(ctx); err != nil || r.ends == nil {
		return false, err
	}
	return r.atEnd()
}

// atEnd tells whether all our partitions are read, and fails if they never will be.
func (r *reader) atEnd() (bool, error) {
	if r.positions == nil {
		if time.Since(r.lastProgress) > r.Timeout {
			return false, fmt.Errorf("group %q has not assigned partitions in %v (see --timeout)", r.group, r.Timeout)
		}
		return false, nil
	}
	behind := r.unfinishedPartitions()
	if len(behind) > 0 && time.Since(r.lastProgress) > r.Timeout {
		return false, fmt.Errorf("partition %d of topic %q has been stuck at offset %d for %v (see --timeout), short of its end at %d",
			behind[0], r.topic, r.positions[behind[0]].Offset, r.Timeout, r.end(behind[0]))
	}
	return len(behind) == 0, nil
}

// deliver prints one partition's records, and moves its position past them.
func (r *reader) deliver(ctx context.Context, fetched kgo.FetchPartition) error {
	partition, end := fetched.Partition, r.end(fetched.Partition)
	position, tracked := r.positions[partition]
	if kept := min(fetched.LogStartOffset, fetched.Records[0].Offset, end); tracked && position.Offset != unknown && position.Offset < kept {
		r.warnOfDeleted(partition, position.Offset, kept)
	}
	var shown []*kgo.Record
	for _, record := range fetched.Records {
		if !r.deadline.IsZero() && !record.Attrs.IsControl() && !record.Timestamp.Before(r.deadline) {
			end, r.deadlineEnds[partition] = record.Offset, record.Offset
		}
		if record.Offset >= end {
			position.Offset = max(position.Offset, end)
			break
		}
		if !record.Attrs.IsControl() && r.search.takes(record) {
			if int64(len(shown)) == r.remaining {
				break
			}
			shown = append(shown, record)
		}
		position = kgo.EpochOffset{Epoch: record.LeaderEpoch, Offset: record.Offset + 1}
	}
	printed, err := r.printer.print(ctx, shown)
	if printed < len(shown) {
		position = kgo.EpochOffset{Epoch: -1, Offset: shown[printed].Offset}
	}
	r.remaining -= int64(printed)
	r.advance(partition, position)
	if position.Offset >= end {
		r.client.PauseFetchPartitions(map[string][]int32{r.topic: {partition}})
	}
	return err
}

func (r *reader) advance(partition int32, position kgo.EpochOffset) {
	if r.positions != nil {
		r.positions[partition], r.lastProgress = position, time.Now()
	}
}

// unfinishedPartitions returns, in order, our partitions that have reached neither their end nor that of their span.
func (r *reader) unfinishedPartitions() []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.positions)), func(partition int32) bool {
		return r.positions[partition].Offset >= min(r.end(partition), r.spans[partition].End)
	})
}

// handleFetchError returns an error that reading cannot go on after, and remarks on others.
func (r *reader) handleFetchError(failure kgo.FetchError) error {
	var loss *kgo.ErrDataLoss
	var session *kgo.ErrGroupSession
	switch err := failure.Err; {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled): // the poll's own
	case errors.As(err, &session):
		return r.handleSessionError(session.Err)
	case errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.UnknownTopicOrPartition): // watchTopic decides
	case errors.As(err, &loss), kerr.IsRetriable(err), kgo.IsRetryableBrokerErr(err):
		r.notices.printf("partition %d: %v", failure.Partition, client.APIError(err, ""))
	default:
		return fmt.Errorf("reading partition %d of topic %q: %w", failure.Partition, r.topic, client.APIError(err, ""))
	}
	return nil
}
