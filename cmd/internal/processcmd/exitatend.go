package processcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/net/deadletter"
	"quipu/net/peek"
	"quipu/node/worker"
)

const (
	// offsetPollInterval is how often the group's offsets are looked up.
	offsetPollInterval = 100 * time.Millisecond
	// checkInterval is how often the topics are looked up, in case one has been deleted.
	checkInterval = time.Second
	// requestTimeout bounds one request, which may have gone to a node that hangs.
	requestTimeout = 5 * time.Second
)

// An endWatcher implements --exit-at-end. It notes the ends of the topic and of the group's replays at
// the start, and waits for the group's committed offsets to reach them.
type endWatcher struct {
	*client.Options
	client       *kgo.Client
	topic, group string
	queue        bool

	topicIDs map[string]kadm.TopicID
	// goals has the partitions that the group has yet to finish.
	goals map[place]goal
	// ends has all of the topic's own.
	ends map[int32]int64
	// running counts the attempts at records before the end.
	running atomic.Int64
}

type place struct {
	topic     string
	partition int32
}

type goal struct {
	end int64
	// stale is a commit that lies beyond its log, for which the worker goes back to its start.
	stale int64
}

// findEnds sets a goal for each partition that the group has not finished.
func (w *endWatcher) findEnds(ctx context.Context) error {
	admin := w.Administer(w.client)
	topic, err := client.Topic(ctx, admin, w.topic)
	if err != nil {
		return err
	}
	var commits kadm.OffsetResponses
	if err := client.Retry(ctx, func() (err error) { commits, err = w.commits(ctx); return err }); err != nil {
		return err
	}
	w.topicIDs, w.goals, w.ends = map[string]kadm.TopicID{}, map[place]goal{}, map[int32]int64{}
	if err := w.addGoals(ctx, topic, commits); err != nil {
		return err
	}
	var found kadm.TopicDetails
	err = client.Retry(ctx, func() (err error) {
		found, err = deadletter.FindReplays(ctx, admin, w.group, w.topic)
		return client.RetriableIfUnanswered(err)
	})
	replays := found[deadletter.ReplayTopic(w.group, w.topic)]
	if errors.Is(err, deadletter.ErrReplaysDenied) || errors.Is(replays.Err, kerr.UnknownTopicOrPartition) { // the worker names the right
		return nil
	} else if err = errors.Join(err, replays.Err); err != nil {
		return fmt.Errorf("looking up the replays of group %q: %w", w.group, client.APIError(err, ""))
	}
	// No worker has a partition that the topic has lost by being made anew.
	maps.DeleteFunc(replays.Partitions, func(partition int32, _ kadm.PartitionDetail) bool { return int(partition) >= len(topic.Partitions) })
	return w.addGoals(ctx, replays, commits)
}

// addGoals leaves out the partitions in which a worker would have nothing to do or to say.
func (w *endWatcher) addGoals(ctx context.Context, topic kadm.TopicDetail, commits kadm.OffsetResponses) error {
	whole, err := client.Spans(ctx, w.client, topic.Topic, topic.Partitions.Numbers(), false)
	if err != nil {
		return err
	}
	stable, err := client.Spans(ctx, w.client, topic.Topic, topic.Partitions.Numbers(), true)
	if err != nil {
		return err
	}
	w.topicIDs[topic.Topic] = topic.ID
	for partition, span := range stable {
		g, position := goal{end: span.End, stale: -1}, span.Start
		if commit, known := commits.Lookup(topic.Topic, partition); known && commit.At > whole[partition].End {
			g.stale, position = commit.At, peek.Fetch(ctx, w.client, topic, map[int32]int64{partition: span.Start}, true)[partition].FirstOffset()
		} else if known && commit.At >= 0 {
			position = commit.At
		}
		if position < span.End {
			w.goals[place{topic.Topic, partition}] = g
		}
		if topic.Topic == w.topic {
			w.ends[partition] = span.End
		}
	}
	return nil
}

func (w *endWatcher) commits(ctx context.Context) (kadm.OffsetResponses, error) {
	fetch := w.Administer(w.client).FetchOffsets
	if w.queue {
		fetch = w.startOffsets
	}
	found, err := fetch(ctx, w.group)
	if err = errors.Join(err, found.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("asking for the offsets of group %q: %w", w.group, client.APIError(err, ""))
	}
	return found, nil
}

// startOffsets gives a share group's start offsets as commits: every record below one is settled.
func (w *endWatcher) startOffsets(ctx context.Context, group string) (kadm.OffsetResponses, error) {
	request := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	request.Groups = []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}}
	response, err := request.RequestWith(ctx, w.client)
	if err != nil {
		return nil, err
	}
	found := kadm.OffsetResponses{}
	for _, described := range response.Groups {
		err = kerr.ErrorForCode(described.ErrorCode)
		for _, topic := range described.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 {
					found.Add(kadm.OffsetResponse{Offset: kadm.Offset{Topic: topic.Topic, Partition: p.Partition, At: p.StartOffset}})
				}
			}
		}
	}
	return found, err
}

// await returns when the group has reached every goal, or ctx has ended.
func (w *endWatcher) await(ctx context.Context) (reached bool, err error) {
	checked, lastGone, idle := time.Now(), "", 0
	// At most once, a record's commit comes before its attempt. So the attempts must have ended too.
	for idle < 2 {
		select {
		case <-ctx.Done():
			return false, nil
		case <-time.After(offsetPollInterval):
		}
		if len(w.goals) == 0 {
			if idle++; w.running.Load() > 0 {
				idle = 0
			}
			continue
		}
		w.dropFinished(ctx)
		if time.Since(checked) > checkInterval {
			gone := w.deletedTopic(ctx)
			if gone != "" && gone == lastGone { // one answer may come from a node that is behind
				return false, fmt.Errorf("topic %q has been deleted", gone)
			}
			checked, lastGone = time.Now(), gone
		}
	}
	return true, nil
}

// dropFinished drops the partitions that the group has finished.
func (w *endWatcher) dropFinished(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	commits, err := w.commits(ctx)
	if err != nil { // the worker tells of a cluster in trouble
		w.client.ForceMetadataRefresh() // or the client would go on asking a coordinator that has died
	}
	maps.DeleteFunc(w.goals, func(p place, g goal) bool {
		at := commits[p.topic][p.partition].At
		return at >= g.end && at != g.stale
	})
}

// deletedTopic names a topic that is gone, if there is one.
func (w *endWatcher) deletedTopic(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for _, name := range slices.Sorted(maps.Keys(w.topicIDs)) {
		if topic, err := client.Topic(ctx, w.Administer(w.client), name); errors.Is(err, client.ErrNoTopic) || err == nil && topic.ID != w.topicIDs[name] {
			return name
		}
	}
	return ""
}

// countRunning wraps a handler, to know whether a record before the end is running. A replay's first offset is.
func (w *endWatcher) countRunning(handler worker.Handler) worker.Handler {
	return func(ctx context.Context, m *worker.Message) error {
		if m.Offset < w.ends[m.Partition] {
			w.running.Add(1)
			defer w.running.Add(-1)
		}
		return handler(ctx, m)
	}
}
