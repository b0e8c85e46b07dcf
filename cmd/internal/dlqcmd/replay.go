package dlqcmd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

const (
	// transactionTime is how long a killed replay holds up readers, unless it is run again.
	transactionTime = 15 * time.Second
	// maxBatchBytes is the largest dead letter that a worker writes. Batches of
	// several are kept within their topic's own limit.
	maxBatchBytes = 96 << 20
	// recordOverhead is at least what a batch adds to a record, or a record to a header.
	recordOverhead = 128
)

// A replay sends one topic's letters back.
type replay struct {
	cluster
	letters      snapshot
	destinations map[string]destination

	// sent and skipped count records whose transaction has committed.
	sent, skipped int64
}

type destination struct{ partitions, maxBytes int }

func newReplay(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "replay DLQ_TOPIC",
		Short: "Send dead letters back to where they came from, once each",
		Long: `Send dead letters back to the end of the partitions that they came from, once each.

It sends those that are waiting when it starts, without the headers that they gained. It is safe
to interrupt, and to run again. Every group that reads the original topic gets the records again;
one that reads uncommitted records may also see those of a replay that was cut short.`,
		Example: "  quipu dlq replay dlq.billing",
		Args:    client.One("dead-letter topic"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return connect(cmd, options, func(ctx context.Context, c cluster) error {
				r := &replay{cluster: c, destinations: map[string]destination{}}
				interrupt, stop := client.Interruptible(ctx)
				defer stop()
				return r.report(cmd, args[0], r.run(interrupt, args[0]))
			},
				kgo.TransactionalID(transactionalID(args[0])), kgo.TransactionTimeout(transactionTime), kgo.RecordPartitioner(kgo.ManualPartitioner()),
				kgo.ProducerBatchMaxBytes(maxBatchBytes), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		},
	}
}

func transactionalID(topic string) string { return "quipu-dlq-replay." + topic }

func (r *replay) run(ctx context.Context, topic string) (err error) {
	if r.letters, err = r.snapshot(ctx, topic); err != nil {
		return err
	}
	if err := r.Within(ctx, r.makeProgressTopic); err != nil {
		return err
	}
	// This fences any other replay of the topic, so the progress cannot move once it is read.
	if err := r.Within(ctx, r.takeProducerID); err != nil {
		return fmt.Errorf("starting a transaction: %w", client.Refused(err, ""))
	}
	replayed, err := r.progress(ctx)
	if err != nil {
		return err
	}
	defer r.awaitMarkers(ctx)
	return r.scan(ctx, r.letters, replayed.of(r.letters), func(letters []*kgo.Record) error {
		// A transaction that has begun is finished, even after Ctrl-C.
		return errors.Join(r.Within(context.WithoutCancel(ctx), func(ctx context.Context) error { return r.send(ctx, letters) }), ctx.Err())
	})
}

// takeProducerID waits out a dead coordinator, which the cluster may go on naming for a while.
func (r *replay) takeProducerID(ctx context.Context) error {
	return client.Retry(ctx, func() error {
		_, _, err := r.client.ProducerID(ctx)
		if err != nil {
			r.client.ForceMetadataRefresh() // so that the client forgets a coordinator that has died
		}
		return client.Unanswered(err)
	})
}

// awaitMarkers waits until the last transaction shows in all its partitions, so that
// the next line of a script finds the records. They are safe whether it does or not.
func (r *replay) awaitMarkers(ctx context.Context) {
	id := transactionalID(r.letters.Topic)
	_ = r.Within(ctx, func(ctx context.Context) error {
		return client.Retry(ctx, func() error {
			described, err := r.admin.DescribeTransactions(ctx, id)
			if described[id].State == "PrepareCommit" {
				return kerr.OffsetNotAvailable
			}
			return err
		})
	})
}

// send replays letters in one transaction, up to any that has nowhere to go.
func (r *replay) send(ctx context.Context, letters []*kgo.Record) error {
	var records []*kgo.Record
	var stuck error
	for i, letter := range letters {
		f := failureOf(letter)
		if f == nil {
			continue
		}
		if err := r.checkDestination(ctx, f); err != nil {
			letters, stuck = letters[:i], fmt.Errorf("letter %d/%d cannot go back: %w", letter.Partition, letter.Offset, err)
			break
		}
		records = append(records, original(letter, f))
	}
	if len(letters) == 0 {
		return stuck
	}
	if err := r.transact(ctx, records, progressPast(r.letters, letters[len(letters)-1])); err != nil {
		return err
	}
	r.sent, r.skipped = r.sent+int64(len(records)), r.skipped+int64(len(letters)-len(records))
	return stuck
}

func (r *replay) checkDestination(ctx context.Context, f *failure) error {
	to, known := r.destinations[f.Topic]
	if !known {
		topic, err := client.Topic(ctx, r.admin, f.Topic)
		if err != nil {
			return err
		}
		settings, err := client.SettingsIfAllowed(ctx, r.admin, f.Topic)
		if err != nil {
			return err
		}
		limit := settings["max.message.bytes"]
		to.partitions = len(topic.Partitions)
		to.maxBytes, _ = strconv.Atoi(limit.MaybeValue()) // without one, each record goes alone
		r.destinations[f.Topic] = to
	}
	if int(f.Partition) >= to.partitions {
		return client.NoPartition(f.Topic, f.Partition, to.partitions)
	}
	return nil
}

func (r *replay) transact(ctx context.Context, records []*kgo.Record, mark *kgo.Record) error {
	err := r.client.BeginTransaction()
	for err == nil && len(records) > 0 {
		n := r.fitting(records)
		err, records = r.write(ctx, records[:n]...), records[n:]
	}
	if err == nil {
		err = r.write(ctx, mark)
	}
	if unended := r.client.EndTransaction(ctx, kgo.TransactionEndTry(err == nil)); err == nil {
		err = unended
	}
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		return fmt.Errorf("another replay has taken over, or a transaction took more than %v: %w", transactionTime, err)
	}
	return err
}

// fitting returns how many records can be written together with no batch over its
// topic's limit. One that is over it alone is tried too: it may fit compressed, as it first did.
func (r *replay) fitting(records []*kgo.Record) int {
	size := 0
	for i, record := range records {
		size += recordOverhead + len(record.Key) + len(record.Value)
		for _, header := range record.Headers {
			size += recordOverhead + len(header.Key) + len(header.Value)
		}
		if size > r.destinations[record.Topic].maxBytes {
			return max(i, 1)
		}
	}
	return len(records)
}

func (r *replay) write(ctx context.Context, records ...*kgo.Record) error {
	// Only closing the client takes back a record that has been sent.
	defer context.AfterFunc(ctx, r.client.Close)()
	for _, result := range r.client.ProduceSync(ctx, records...) {
		if result.Err != nil {
			return fmt.Errorf("writing to partition %d of topic %q: %w", result.Record.Partition, result.Record.Topic, client.Refused(result.Err, ""))
		}
	}
	return nil
}

// report says what was done, also if it was not all.
func (r *replay) report(cmd *cobra.Command, topic string, err error) error {
	if r.skipped > 0 {
		cmd.PrintErrf("quipu: skipped %s without the headers of a dead letter\n", client.Count(r.skipped, "record"))
	}
	var unwritten error
	switch {
	case err != nil && r.sent == 0:
	case r.JSON:
		unwritten = client.PrintJSON(cmd.OutOrStdout(), map[string]any{"topic": topic, "replayed": r.sent, "skipped": r.skipped})
	default:
		_, unwritten = fmt.Fprintf(cmd.OutOrStdout(), "replayed %s of %s\n", client.Count(r.sent, "dead letter"), client.Safe(topic))
	}
	if errors.Is(err, context.Canceled) {
		return exit.Silent(client.StatusInterrupted)
	}
	return errors.Join(err, unwritten)
}
