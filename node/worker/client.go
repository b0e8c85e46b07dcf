package worker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"quipu/net/sharemember"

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

// defaultOptions come before the caller's, which may change any but the fixed ones.
func (c *Config) defaultOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.ClientID("quipu-worker"),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(2 * retryPause),
		kgo.MetadataMaxAge(metadataAge),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * retryPause }),
		kgo.BrokerMaxReadBytes(maxReplyBytes),

		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(fetchWait),
		kgo.SessionTimeout(c.SessionTimeout),
		kgo.HeartbeatInterval(min(c.SessionTimeout/4, time.Second)),

		kgo.ProducerBatchCompression(kgo.NoCompression()), // a topic's readers may lack any codec
		kgo.ProducerLinger(0),
		kgo.UnknownTopicRetries(newTopicLookups),
		kgo.TransactionTimeout(transactionTimeout),
	}
}

// newClient makes a client of the cluster, with the options of its role.
func (c *Config) newClient(role ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(c.defaultOptions(), c.ClientOptions, role)...)
}

// fixedOptions are those on which the worker's promises rest, with what to do instead.
var fixedOptions = []struct{ names, instead string }{
	{"SeedBrokers", "use Brokers"},
	{"ConsumerGroup ShareGroup", "use Group, and Queue for a share group"},
	{"ConsumeTopics ConsumePartitions ConsumeRegex", "use Topics"},
	{"TransactionalID", "the worker makes up a transactional id if its Mode needs one"},
	{"SessionTimeout", "use SessionTimeout"},
	{"WithContext", "give the context to Run"},
	{"ConsumeResetOffset ConsumeStartOffset AdjustFetchOffsetsFn", "a worker starts at its group's offset, or else at the earliest record; " +
		"for another start offset, first run `quipu group reset GROUP --topic TOPIC --to POSITION`"},
	{"FetchIsolationLevel KeepControlRecords", "a handler gets only committed records"},
	{"Balancers ServerSideBalancer GroupProtocol OnOffsetsFetched", "the worker manages its partitions itself"},
	{"AutoCommitInterval", "the worker commits as its Mode needs"},
	{"RequiredAcks ManualFlushing", "the worker waits until each record is on all in-sync replicas"},
	{"DefaultProduceTopicAlways", "that topic would get the dead letters too"},
}

// readClientOptions refuses those of the caller's options that the worker cannot obey, and notes others that it must heed.
func (w *worker) readClientOptions() error {
	plain, err := kgo.NewClient(w.config.defaultOptions()...)
	if err != nil {
		return err
	}
	defer plain.Close()
	changed := func(name string) bool { return !reflect.DeepEqual(plain.OptValues(name), w.client.OptValues(name)) }
	for _, fixed := range fixedOptions {
		for name := range strings.FieldsSeq(fixed.names) {
			if changed(name) {
				return fmt.Errorf("a worker's ClientOptions cannot have kgo.%s: %s", name, fixed.instead)
			}
		}
	}
	if changed("ProducerBatchMaxBytes") {
		w.topics.ownLimit = w.client.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32)
	}
	// One that goes by the brokers' load, as the default does, never reads a record's own partition.
	partitioner := w.client.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	if _, byLoad := partitioner.ForTopic(w.config.DeadLetterTopic).(kgo.TopicBackupPartitioner); !byLoad {
		w.topics.partitioner = partitioner
	}
	return nil
}

// retry repeats try with backoff until it succeeds, its error is permanent, or ctx ends.
func retry(ctx context.Context, try func() error) error {
	for pause := retryPause; ; pause = min(2*pause, time.Second) {
		if err := try(); err == nil || isPermanent(err) {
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

// isPermanent reports whether err is an API error that no retry, rebalance or new transaction can mend.
func isPermanent(err error) bool {
	apiErr, ok := errors.AsType[*kerr.Error](err)
	return ok && !apiErr.Retriable && !slices.Contains(recoverableErrors, apiErr) || is[sharemember.UnusableGroupError](err)
}

// recoverableErrors are not retriable as they are, but go away after a rebalance, or in a new transaction or share session.
var recoverableErrors = []*kerr.Error{
	kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch, kerr.GroupIDNotFound,
	kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionAbortable,
	kerr.ConcurrentTransactions, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.OperationNotAttempted, kerr.UnknownServerError,
	kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch, kerr.ShareSessionLimitReached, kerr.InvalidRecordState, kerr.FencedStateEpoch,
}
