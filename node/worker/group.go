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
	// leaveTime bounds the goodbye to the group.
	leaveTime = 3 * time.Second
	// fetchWait is also how long a partition that is resumed may wait for its turn.
	fetchWait = 250 * time.Millisecond
)

func (s *session) groupOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(s.config.Group),
		kgo.ConsumeTopics(s.config.Topics...),
		kgo.Balancers(balancer{kgo.CooperativeStickyBalancer(), s.worker}), // so that a rebalance stops only the partitions that move
		kgo.KeepControlRecords(),                                           // so that commits pass the markers at a log's end
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), // so that no record reaches the loop after its partition has gone
		kgo.OnOffsetsFetched(s.assigned),
		kgo.OnPartitionsRevoked(s.revoked),
		kgo.OnPartitionsLost(s.lost),
	}
}

// assigned takes partitions on. The client starts to fetch them once it returns nil.
func (s *session) assigned(ctx context.Context, client *kgo.Client, offsets *kmsg.OffsetFetchResponse) error {
	if s.seen != nil {
		// The partitions' last owners may have processed ids that are not known here yet.
		if err := s.seen.catchUp(ctx); err != nil {
			return err
		}
	}
	member, _ := client.GroupMetadata()
	s.post(func() {
		if len(s.holdings) == 0 {
			s.member = member
		}
		for _, topic := range offsets.Groups[0].Topics {
			for _, found := range topic.Partitions {
				if found.ErrorCode == 0 && !s.stopping {
					p := delivery.Partition{Topic: topic.Topic, Index: found.Partition}
					s.drop(s.replaysOf(p))
					s.hold(p, checkpointOf(found))
				}
			}
		}
	})
	return nil
}

func checkpointOf(found kmsg.OffsetFetchResponseGroupTopicPartition) delivery.Checkpoint {
	return delivery.Restore(max(found.Offset, -1), *cmp.Or(found.Metadata, new("")))
}

func (s *session) hold(p delivery.Partition, found delivery.Checkpoint) *holding {
	s.drop(p)
	h := &holding{next: found.Offset}
	h.ctx, h.cancel = context.WithCancel(s.ctx)
	s.holdings[p] = h
	if s.isReplays(p.Topic) {
		s.machine.AssignReplays(p, delivery.Partition{Topic: s.replaySources[p.Topic], Index: p.Index}, found)
	} else {
		h.peekAt = s.now() + firstPeek
		s.machine.Assign(p, found)
	}
	return h
}

// revoked holds up the rebalance until the partitions' work is committed.
func (s *session) revoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	d := &departure{partitions: s.withReplays(flatten(partitions)), revoked: true, patience: releaseTime, done: make(chan struct{})}
	s.post(func() { s.release(d) })
	select {
	case <-d.done:
	case <-s.ctx.Done():
	}
}

func (s *session) lost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.post(func() { s.drop(s.withReplays(flatten(partitions))...) })
}

func flatten(partitions map[string][]int32) (flat []delivery.Partition) {
	for topic, indexes := range partitions {
		for _, index := range indexes {
			flat = append(flat, delivery.Partition{Topic: topic, Index: index})
		}
	}
	return flat
}

// poll feeds the loop. It never waits for a handler, so the member stays in its
// group however long a record takes.
func (s *session) poll() {
	for {
		fetches := s.consumer.PollFetches(s.ctx)
		if s.ctx.Err() != nil {
			s.consumer.AllowRebalance()
			return
		}
		fetches.EachError(s.pollFailed)
		arrivals := arrivalsOf(fetches)
		s.post(func() {
			for _, a := range arrivals {
				s.arrived(a)
			}
		})
		s.consumer.AllowRebalance()
	}
}

func (s *session) pollFailed(topic string, partition int32, err error) {
	if errors.Is(err, kerr.InvalidSessionTimeout) {
		err = fmt.Errorf("the brokers do not take a session timeout of %v: %w", s.config.SessionTimeout, err)
	}
	if lasting(err) {
		s.post(func() { s.abandon(fmt.Errorf("reading as group %q: %w", s.config.Group, err)) })
	} else {
		s.config.Logger.Warn("trouble reading; trying again", "group", s.config.Group, "topic", topic, "partition", partition, "error", err)
	}
}
