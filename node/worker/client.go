package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// retryPause is short because a partition finds its next leader quickly.
	retryPause = 50 * time.Millisecond
	// metadataAge is how soon an idle client hears of new partitions, and that a
	// dead broker has been replaced.
	metadataAge = 5 * time.Second
	// maxReplyBytes bounds a fetch, and so a record. It is the most that franz-go allows.
	maxReplyBytes = 1 << 30
)

// newClient makes a client of the cluster. The worker's own options come last,
// since its promises rest on them.
func (c *Config) newClient(own ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.ClientID("quipu-worker"),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(2 * retryPause),
		kgo.MetadataMaxAge(metadataAge),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * retryPause }),
		kgo.BrokerMaxReadBytes(maxReplyBytes),
	}, c.ClientOptions, own)...)
}

// checkClientOptions refuses a caller's options that would give every client a role.
func checkClientOptions(client *kgo.Client) error {
	if client.OptValue(kgo.TransactionalID) != "" || client.OptValue(kgo.ConsumerGroup) != "" || len(client.GetConsumeTopics()) > 0 {
		return errors.New("a worker's client options cannot name a group, topics to consume or a transactional id: use Group, Topics and Mode")
	}
	return nil
}

// persist tries until it succeeds, the cluster refuses for good, or ctx ends.
func persist(ctx context.Context, try func() error) error {
	for pause := retryPause; ; pause = min(2*pause, time.Second) {
		if err := try(); err == nil || lasting(err) {
			return err
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// lasting reports whether the cluster has refused for a reason that will not pass.
func lasting(err error) bool {
	refusal, refused := errors.AsType[*kerr.Error](err)
	return refused && !refusal.Retriable && !slices.Contains(passing, refusal)
}

// passing are the refusals that rejoining the group, or a new transaction, mends.
var passing = []*kerr.Error{
	kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch, kerr.GroupIDNotFound,
	kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionAbortable,
	kerr.ConcurrentTransactions, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.OperationNotAttempted, kerr.UnknownServerError,
}
