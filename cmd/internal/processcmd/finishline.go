package processcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/net/peek"
	"quipu/node/worker"
)

const (
	// lookInterval is how often the group's offsets are looked up.
	lookInterval = 100 * time.Millisecond
	// peekInterval is how often a partition that stands still is searched for a
	// record. The worker commits nothing for offsets that yield none.
	peekInterval = time.Second
	// lookTimeout bounds one look, which may have gone to a node that hangs.
	lookTimeout = 5 * time.Second
)

// A finishLine is the ends that a topic had at the start, for a group to pass.
type finishLine struct {
	*client.Options
	client       *kgo.Client
	topic, group string

	topicID kadm.TopicID
	// starts has, for each partition, an offset before which there is nothing to process.
	starts map[int32]int64
	// ends has the partitions that the group has yet to finish.
	ends map[int32]int64
	// stale has commits that lie beyond their log, for which the worker goes back to its start.
	stale map[int32]int64
	// running counts the attempts at records before the line.
	running atomic.Int64
}

// survey draws the line, and crosses out the partitions that have nothing to do.
func (f *finishLine) survey(ctx context.Context) error {
	topic, err := client.Topic(ctx, f.Administer(f.client), f.topic)
	if err != nil {
		return err
	}
	var commits map[int32]int64
	if err := client.Retry(ctx, func() (err error) { commits, err = f.commits(ctx); return err }); err != nil {
		return err
	}
	whole, err := client.Spans(ctx, f.client, f.topic, topic.Partitions.Numbers(), false)
	if err != nil {
		return err
	}
	stable, err := client.Spans(ctx, f.client, f.topic, topic.Partitions.Numbers(), true)
	if err != nil {
		return err
	}
	f.topicID, f.starts, f.ends, f.stale = topic.ID, map[int32]int64{}, map[int32]int64{}, map[int32]int64{}
	for partition, span := range stable {
		if f.starts[partition], f.ends[partition] = span.Start, span.End; commits[partition] > whole[partition].End {
			f.stale[partition] = commits[partition]
		}
	}
	f.crossOut(commits)
	return nil
}

func (f *finishLine) commits(ctx context.Context) (map[int32]int64, error) {
	found, err := f.Administer(f.client).FetchOffsets(ctx, f.group)
	if err = errors.Join(err, found.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("asking for the offsets of group %q: %w", f.group, client.Refused(err, ""))
	}
	commits := make(map[int32]int64)
	for partition, commit := range found[f.topic] {
		commits[partition] = commit.At
	}
	return commits, nil
}

// crossOut drops the partitions that the commits finish, and returns the others' positions.
func (f *finishLine) crossOut(commits map[int32]int64) map[int32]int64 {
	positions := make(map[int32]int64)
	for partition, end := range f.ends {
		position := f.starts[partition]
		if commits[partition] != f.stale[partition] {
			position = max(position, commits[partition])
		}
		if position < end {
			positions[partition] = position
		} else {
			delete(f.ends, partition)
		}
	}
	return positions
}

// await returns when the group has passed the line, or ctx has ended.
func (f *finishLine) await(ctx context.Context) (reached bool, err error) {
	var earlier map[int32]int64
	peeked, gone, idle := time.Now(), 0, 0
	// At most once, a record's commit comes before its attempt. So the attempts must have ended too.
	for idle < 2 {
		select {
		case <-ctx.Done():
			return false, nil
		case <-time.After(lookInterval):
		}
		if len(f.ends) == 0 {
			if idle++; f.running.Load() > 0 {
				idle = 0
			}
			continue
		}
		look, cancel := context.WithTimeout(ctx, lookTimeout)
		if commits, err := f.commits(look); err == nil { // the worker tells of a cluster in trouble
			if positions := f.crossOut(commits); time.Since(peeked) > peekInterval {
				if gone++; f.crossGaps(look, positions, earlier) {
					gone = 0
				}
				earlier, peeked = positions, time.Now()
			}
		} else {
			f.client.ForceMetadataRefresh() // or the client would go on asking a coordinator that has died
		}
		if cancel(); gone > 1 { // one answer may come from a node that is behind
			return false, fmt.Errorf("topic %q has been deleted", f.topic)
		}
	}
	return true, nil
}

// crossGaps moves each partition that stands still up to its next record. It
// returns false if the topic is gone.
func (f *finishLine) crossGaps(ctx context.Context, positions, earlier map[int32]int64) bool {
	topic, err := client.Topic(ctx, f.Administer(f.client), f.topic)
	if err != nil || topic.ID != f.topicID {
		return err != nil && !errors.Is(err, client.ErrNoTopic)
	}
	still := maps.Clone(positions)
	maps.DeleteFunc(still, func(partition int32, position int64) bool {
		before, seen := earlier[partition]
		return !seen || before != position
	})
	for partition, stretch := range peek.Fetch(ctx, f.client, topic, still, true) {
		f.starts[partition] = stretch.First()
	}
	return true
}

// counting wraps a handler, to know whether a record before the line is running.
func (f *finishLine) counting(handler worker.Handler) worker.Handler {
	ends := maps.Clone(f.ends)
	return func(ctx context.Context, m *worker.Message) error {
		if m.Offset < ends[m.Partition] {
			f.running.Add(1)
			defer f.running.Add(-1)
		}
		return handler(ctx, m)
	}
}
