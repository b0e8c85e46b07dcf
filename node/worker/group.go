package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/delivery"
)

const (
	// leaveTimeout bounds the wait for LeaveGroup, and for the other requests of a closing session.
	leaveTimeout = 3 * time.Second
	// fetchWait is fetch.max.wait.ms. It also bounds how long a resumed partition waits to be fetched again.
	fetchWait = 250 * time.Millisecond
)

func (s *session) groupOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(s.config.Group),
		kgo.ConsumeTopics(s.config.Topics...),
		kgo.Balancers(balancer{kgo.CooperativeStickyBalancer(), s.worker}), // so that a rebalance stops only the partitions that move
		kgo.KeepControlRecords(),                                           // so that commits pass the transaction markers at a log's end
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), // so that no record reaches the loop after its partition has gone
		kgo.OnOffsetsFetched(s.onAssigned),
		kgo.OnPartitionsRevoked(s.onRevoked),
		kgo.OnPartitionsLost(s.onLost),
	}
}

// onAssigned starts newly assigned partitions at their committed offsets. The client fetches them once
// it returns nil.
func (s *session) onAssigned(ctx context.Context, client *kgo.Client, offsets *kmsg.OffsetFetchResponse) error {
	if s.dedupe != nil {
		// The partitions' last owners may have processed ids that are not known here yet.
		if err := s.dedupe.catchUp(ctx); err != nil {
			return err
		}
	}
	member, _ := client.GroupMetadata()
	s.post(func() {
		if len(s.partitions) == 0 {
			s.member = member
		}
		for _, topic := range offsets.Groups[0].Topics {
			for _, found := range topic.Partitions {
				if found.ErrorCode == 0 && !s.stopping {
					p := delivery.Partition{Topic: topic.Topic, Index: found.Partition}
					s.dropPartitions(s.replaysOf(p))
					s.addPartition(p, checkpointOf(found))
				}
			}
		}
	})
	return nil
}

func checkpointOf(found kmsg.OffsetFetchResponseGroupTopicPartition) delivery.Checkpoint {
	return delivery.Restore(max(found.Offset, -1), *cmp.Or(found.Metadata, new("")))
}

// addPartition gives a partition to the delivery machine at a checkpoint, in place of any state that it had.
func (s *session) addPartition(p delivery.Partition, found delivery.Checkpoint) *assignedPartition {
	s.dropPartitions(p)
	h := &assignedPartition{fetchedTo: found.Offset}
	h.ctx, h.cancel = context.WithCancel(s.ctx)
	s.partitions[p] = h
	if s.isReplayTopic(p.Topic) {
		s.machine.AssignReplays(p, delivery.Partition{Topic: s.replaySources[p.Topic], Index: p.Index}, found)
	} else {
		h.peekAt = s.now() + minPeekInterval
		s.machine.Assign(p, found)
	}
	return h
}

// onRevoked blocks the rebalance until the partitions' offsets are committed, so that their next owner
// repeats nothing.
func (s *session) onRevoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	d := &pendingRelease{partitions: s.withReplays(flatten(partitions)), revoked: true, attemptTimeout: releaseTimeout, done: make(chan struct{})}
	s.post(func() { s.startRelease(d) })
	select {
	case <-d.done:
	case <-s.ctx.Done():
	}
}

// onLost drops the partitions without a commit, since another member may have them already.
func (s *session) onLost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.post(func() { s.dropPartitions(s.withReplays(flatten(partitions))...) })
}

func flatten(partitions map[string][]int32) (flat []delivery.Partition) {
	for topic, indexes := range partitions {
		for _, index := range indexes {
			flat = append(flat, delivery.Partition{Topic: topic, Index: index})
		}
	}
	return flat
}

// pollLoop posts fetched records to the session's loop. It never waits for a handler, so the member
// stays in its group however long a record takes.
func (s *session) pollLoop() {
	for {
		fetches := s.consumer.PollFetches(s.ctx)
		if s.ctx.Err() != nil {
			s.consumer.AllowRebalance()
			return
		}
		fetches.EachError(s.handlePollError)
		results := splitByPartition(fetches)
		s.post(func() {
			for _, a := range results {
				s.handleFetched(a)
			}
		})
		s.consumer.AllowRebalance()
	}
}

func (s *session) handlePollError(topic string, partition int32, err error) {
	if errors.Is(err, kerr.InvalidSessionTimeout) {
		err = fmt.Errorf("the brokers do not take a session timeout of %v: %w", s.config.SessionTimeout, err)
	}
	if errors.Is(err, kerr.InconsistentGroupProtocol) {
		err = fmt.Errorf("it is a queue (a share group), or its members are of another kind: %w", err)
	}
	if isPermanent(err) {
		s.post(func() { s.abandon(fmt.Errorf("reading as group %q: %w", s.config.Group, err)) })
	} else {
		s.config.Logger.Warn("trouble reading; trying again", "group", s.config.Group, "topic", topic, "partition", partition, "error", err)
	}
}
