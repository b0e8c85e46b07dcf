package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrNoTopic is the cause of an error about a topic that is not there.
var ErrNoTopic = errors.New("does not exist")

// NoTopic returns the error for a topic that is not there.
func NoTopic(topic string) error {
	return fmt.Errorf("topic %q %w: `quipu topic list` shows those that do", topic, ErrNoTopic)
}

// NoPartition returns the error for a partition that a topic does not have.
func NoPartition(topic string, partition int32, count int) error {
	return fmt.Errorf("topic %q has no partition %d: it has %s, numbered from 0", topic, partition, Count(count, "partition"))
}

// Topic returns a topic's partitions and their replicas. It never creates one.
func Topic(ctx context.Context, admin *kadm.Client, topic string) (kadm.TopicDetail, error) {
	var metadata kadm.Metadata
	// A cluster goes on listing a node for a while after it has died, and the client may pick that one to ask.
	err := Retry(ctx, func() (err error) {
		metadata, err = admin.Metadata(ctx, topic)
		return RetriableIfUnanswered(APIError(err, ""))
	})
	if err != nil {
		return kadm.TopicDetail{}, fmt.Errorf("looking up topic %q: %w", topic, err)
	}
	detail, found := metadata.Topics[topic]
	if !found || errors.Is(detail.Err, kerr.UnknownTopicOrPartition) {
		return detail, NoTopic(topic)
	}
	if detail.Err != nil {
		return detail, fmt.Errorf("looking up topic %q: %w", topic, APIError(detail.Err, ""))
	}
	return detail, nil
}

// TopicID writes a topic's id as Kafka's tools do.
func TopicID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// Settings returns all the settings of a topic that is known to exist, by name.
func Settings(ctx context.Context, admin *kadm.Client, topic string) (map[string]kadm.Config, error) {
	settings := make(map[string]kadm.Config)
	err := Retry(ctx, func() error {
		answers, err := admin.DescribeTopicConfigs(ctx, topic)
		answer, missing := answers.On(topic, nil)
		for _, setting := range answer.Configs {
			settings[setting.Key] = setting
		}
		return APIError(cmp.Or(err, missing, answer.Err), answer.ErrMessage)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the settings of topic %q: %w", topic, err)
	}
	return settings, nil
}

// DefaultMaxMessageBytes is a broker's default max.message.bytes. A command assumes it if its user may not read the setting.
const DefaultMaxMessageBytes = 1048588

// SettingsIfAllowed is [Settings] for a command that can do without them. It
// gives none to a user who may use the topic but not see those.
func SettingsIfAllowed(ctx context.Context, admin *kadm.Client, topic string) (map[string]kadm.Config, error) {
	settings, err := Settings(ctx, admin, topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, nil
	}
	return settings, err
}

// propagationTimeout bounds the wait for a change to reach all the nodes. That takes
// milliseconds, unless a node is in trouble.
const propagationTimeout = 2 * time.Second

// AwaitPartitionCounts waits until every broker shows each topic with that many
// partitions (0: not at all), so that the next command sees this one's work
// whichever node it asks. The change is already made, so it cannot fail.
func AwaitPartitionCounts(ctx context.Context, client *kgo.Client, partitions map[string]int) {
	AwaitMetadata(ctx, client, slices.Collect(maps.Keys(partitions)), func(topic kmsg.MetadataResponseTopic) bool {
		return len(topic.Partitions) == partitions[*topic.Topic]
	})
}

// AwaitMetadata is [AwaitPartitionCounts] for any change to the topics that Metadata shows.
func AwaitMetadata(ctx context.Context, client *kgo.Client, topics []string, shown func(kmsg.MetadataResponseTopic) bool) {
	if len(topics) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, propagationTimeout)
	defer cancel()
	var brokers sync.WaitGroup
	for _, broker := range client.DiscoveredBrokers() {
		brokers.Go(func() {
			for lacksChange(ctx, broker, topics, shown) {
				time.Sleep(retryPause / 5)
			}
		})
	}
	brokers.Wait()
}

// Metadata asks a broker about the topics. Unlike kadm, it never answers from the client's cache.
func Metadata(ctx context.Context, broker kmsg.Requestor, topics []string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return request.RequestWith(ctx, broker)
}

// lacksChange tells whether the broker answers, and does not show the change yet.
func lacksChange(ctx context.Context, broker *kgo.Broker, topics []string, shown func(kmsg.MetadataResponseTopic) bool) bool {
	response, err := Metadata(ctx, broker, topics)
	return err == nil && slices.ContainsFunc(response.Topics, func(topic kmsg.MetadataResponseTopic) bool {
		return topic.Topic != nil && !shown(topic)
	})
}

// HealthProblems describes the topic's offline and under-replicated partitions, or gives "" if it has none.
func HealthProblems(topic kadm.TopicDetail) string {
	var leaderless, short int
	for _, partition := range topic.Partitions {
		if partition.Leader < 0 {
			leaderless++
		} else if len(partition.ISR) < len(partition.Replicas) {
			short++
		}
	}
	var problems []string
	if leaderless > 0 {
		problems = append(problems, Count(leaderless, "partition")+" without a leader")
	}
	if short > 0 {
		problems = append(problems, Count(short, "partition")+" with replicas out of sync")
	}
	return strings.Join(problems, ", ")
}
