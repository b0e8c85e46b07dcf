package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/delivery"
)

const (
	// watchInterval is how often the topics that are read are looked up.
	watchInterval = time.Second
	// missesBeforeReport is how many Metadata requests in a row must fail, or lack a topic, before that is
	// acted on. A single one may have gone to a node that is behind, or is just going down.
	missesBeforeReport = 2
	// metadataTimeout bounds one look-up, which may have gone to a node that hangs.
	metadataTimeout = 2 * watchInterval
	// deniedInterval is how often a worker asks for replay topics that it may not read. A broker logs each denial.
	deniedInterval = 10 * time.Second
)

// watchTopics polls Metadata for what the client does not report: a cluster that does not answer, and a
// topic that is missing or has been deleted.
func (s *session) watchTopics() {
	names := slices.Clone(s.config.Topics)
	if s.dedupe != nil {
		names = append(names, s.dedupe.followed...)
	}
	for failures, replaysCheckedAt := 0, time.Now(); ; {
		ctx, cancel := context.WithTimeout(s.ctx, metadataTimeout)
		metadata, err := s.topics.admin.Metadata(ctx, names...)
		cancel()
		if err == nil {
			if failures >= missesBeforeReport {
				s.config.Logger.Info("the cluster answers again")
			}
			failures = 0
			s.post(func() { s.handleMetadata(metadata.Topics) })
			if !s.replaysDenied.Load() || time.Since(replaysCheckedAt) > deniedInterval {
				replaysCheckedAt = time.Now()
				s.watchReplays()
			}
		} else if failures++; failures == missesBeforeReport && s.ctx.Err() == nil {
			s.config.Logger.Warn("the cluster does not answer; still trying", "error", err)
		}
		if !sleep(s.ctx, watchInterval) {
			return
		}
	}
}

func (s *session) watchReplays() {
	found, changed := s.findReplays(s.ctx)
	s.post(func() {
		if s.handleMetadata(found); changed {
			s.onReplayAccessChanged()
		}
	})
}

func (s *session) handleMetadata(topics kadm.TopicDetails) {
	for _, topic := range topics {
		s.handleTopicMetadata(topic)
	}
}

func (s *session) handleTopicMetadata(topic kadm.TopicDetail) {
	missing := errors.Is(topic.Err, kerr.UnknownTopicOrPartition)
	id, known := s.topicIDs[topic.Topic]
	switch {
	case topic.Err != nil && !missing: // that says nothing either way
	case !missing && (!known || id == topic.ID):
		if s.misses[topic.Topic] > 0 {
			s.consumer.ForceMetadataRefresh()
		}
		s.topicIDs[topic.Topic], s.misses[topic.Topic], s.details[topic.Topic] = topic.ID, 0, topic
	case s.countMiss(topic.Topic) != missesBeforeReport:
	case known:
		s.onTopicDeleted(topic.Topic)
	case !s.isReplayTopic(topic.Topic): // that does not exist until the first quipu dlq replay
		s.config.Logger.Warn("waiting for a topic that does not exist", "topic", topic.Topic)
	}
}

func (s *session) countMiss(topic string) int {
	s.misses[topic]++
	return s.misses[topic]
}

// onTopicDeleted stops the session gracefully so that another starts, since its client will never read
// a new topic of that name.
func (s *session) onTopicDeleted(topic string) {
	s.dropPartitions(slices.DeleteFunc(s.machine.Partitions(), func(p delivery.Partition) bool { return p.Topic != topic })...)
	maps.DeleteFunc(s.deletableReplays, func(p delivery.Partition, _ int64) bool { return p.Topic == topic })
	s.stop(restartError{fmt.Errorf("topic %q has been deleted", topic)})
}
