package producecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

// diagnosisTimeout bounds the search for the cause of a failure that is certain.
const diagnosisTimeout = 2 * time.Second

// defaultRetention is a broker's default, which is assumed if the user may not read the topic's settings.
const defaultRetention = 7 * 24 * time.Hour

// A destination is what a topic asks of its records. Knowing it, the command can
// refuse one line by its number, where the broker could only refuse a batch.
type destination struct {
	topic      string
	partitions int
	known      bool // its settings could be read
	maxBytes   int  // of a batch
	compacted  bool // records need keys
	// retentionMs is how long after its own timestamp a record is deleted, or negative if that decides nothing.
	retentionMs int64
}

// prepare looks the topic up, and creates it if it is missing.
func (p *produce) prepare(ctx context.Context, cmd *cobra.Command, connection *kgo.Client, topic string) (*destination, error) {
	admin := p.Administer(connection)
	detail, err := client.Topic(ctx, admin, topic)
	to := &destination{topic: topic, partitions: len(detail.Partitions), retentionMs: -1}
	if errors.Is(err, client.ErrNoTopic) || errors.Is(err, kerr.InvalidTopicException) {
		err = p.create(ctx, cmd, connection, to) // which says what is wrong with a name
	}
	if err != nil {
		return nil, err
	}
	settings, err := client.SettingsIfAllowed(ctx, admin, topic)
	if to.maxBytes = client.DefaultMaxMessageBytes; settings == nil {
		return to, err
	}
	limit, policy := settings["max.message.bytes"], settings["cleanup.policy"]
	if to.maxBytes, err = strconv.Atoi(limit.MaybeValue()); err != nil {
		return nil, fmt.Errorf("reading max.message.bytes of topic %q: %w", topic, err)
	}
	to.known, to.maxBytes = true, min(to.maxBytes, client.MaxBatchBytes)
	to.compacted = strings.Contains(policy.MaybeValue(), "compact")
	retention, clock := settings["retention.ms"], settings["message.timestamp.type"]
	if ms, err := strconv.ParseInt(retention.MaybeValue(), 10, 64); err == nil && strings.Contains(policy.MaybeValue(), "delete") && clock.MaybeValue() != "LogAppendTime" {
		to.retentionMs = ms
	}
	return to, nil
}

func (p *produce) create(ctx context.Context, cmd *cobra.Command, connection *kgo.Client, to *destination) error {
	admin := p.Administer(connection)
	answer, err := admin.CreateTopic(ctx, -1, -1, nil, to.topic)
	// Another producer may be quicker. And a user who may not see a topic's settings is not told its size.
	if errors.Is(err, kerr.TopicAlreadyExists) || err == nil && answer.NumPartitions < 0 {
		return client.Retry(ctx, func() error {
			detail, err := client.Topic(ctx, admin, to.topic)
			to.partitions = len(detail.Partitions)
			return cmp.Or(detail.Err, err)
		})
	}
	if err != nil {
		return fmt.Errorf("creating topic %q: %w", to.topic, client.APIError(err, answer.ErrMessage))
	}
	to.partitions = int(answer.NumPartitions)
	client.AwaitPartitionCounts(ctx, connection, map[string]int{to.topic: to.partitions})
	if !p.quiet {
		cmd.PrintErrf("created topic %s with %s\n", client.Safe(to.topic), client.Count(to.partitions, "partition"))
	}
	return nil
}

// check refuses a record that the topic would, or that it would take only to delete it.
func (d *destination) check(record *kgo.Record) error {
	if d.compacted && record.Key == nil {
		return fmt.Errorf("topic %q is compacted, so each record needs a key: see --key and --key-separator", d.topic)
	}
	if at := record.Timestamp; d.retentionMs >= 0 && !at.IsZero() && time.Now().UnixMilli()-at.UnixMilli() > d.retentionMs {
		return fmt.Errorf("its timestamp, %s, is older than the topic's retention.ms of %d, so it would be deleted at once: "+
			"raise that with `quipu topic alter %s --set retention.ms=N` (-1 is for ever), or leave the timestamps out with --no-timestamps",
			at.UTC().Format(time.RFC3339), d.retentionMs, d.topic)
	}
	return nil
}

func (d *destination) tooLarge() error {
	if d.maxBytes == client.MaxBatchBytes {
		return fmt.Errorf("too long for a request, which a node takes up to %d MiB whatever max.message.bytes is", client.MaxRequestBytes>>20)
	}
	return fmt.Errorf("too long for the topic's limit of %d bytes a batch, which `quipu topic alter %s --set max.message.bytes=N` raises", d.maxBytes, d.topic)
}

// diagnose looks for the reason why the topic takes no writes.
func (d *destination) diagnose(ctx context.Context, admin *kadm.Client) string {
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	detail, err := client.Topic(ctx, admin, d.topic)
	switch {
	case errors.Is(err, client.ErrNoTopic):
		return "the topic has been deleted"
	case err != nil:
		return "the cluster does not answer"
	case client.HealthProblems(detail) != "":
		return "the topic has " + client.HealthProblems(detail)
	default:
		return "the brokers' logs may say why"
	}
}
