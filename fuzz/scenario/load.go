package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

const (
	// LoadTopic is what a [Load]'s producer writes.
	LoadTopic = trafficTopic
	// copies is where its group puts each of those records, in transactions.
	copies = "copies"
)

// A Load is clients that must notice nothing of what an operator does: an idempotent
// producer, and a member of a group that copies its records in transactions.
type Load struct {
	t       *testing.T
	cluster *harness.Cluster
	traffic *Traffic
	// copied is how far committed transactions have taken each partition.
	copied  [trafficPartitions]atomic.Int64
	failure atomic.Pointer[error]
}

// StartLoad makes the topics, and returns once both clients are at work.
func StartLoad(t *testing.T, cluster *harness.Cluster) *Load {
	t.Helper()
	cluster.CreateTopic(LoadTopic, trafficPartitions, "segment.bytes=65536")
	cluster.CreateTopic(copies, trafficPartitions)
	l := &Load{t: t, cluster: cluster, traffic: StartTrickle(t, cluster, LoadTopic)}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// franz-go gives up looking for a coordinator if it picks a stopped node twice in a
		// row, as a seed and as a broker. No node has answered then, and the member starts again.
		err := l.copy(t.Context())
		for errors.Is(err, syscall.ECONNREFUSED) && t.Context().Err() == nil {
			err = l.copy(t.Context())
		}
		l.failure.Store(&err)
	}()
	t.Cleanup(func() { <-stopped })
	l.AwaitProgress()
	return l
}

// copy is one life of the group's member, up to its first error.
func (l *Load) copy(ctx context.Context) error {
	session, err := kgo.NewGroupTransactSession(l.cluster.Options(
		kgo.TransactionalID("copier"), kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ConsumerGroup("copiers"), kgo.InstanceID("copier"), kgo.ConsumeTopics(LoadTopic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.RequestRetries(1000), // the default is over in a second, with the harness's short pauses
	)...)
	if err != nil {
		return err
	}
	defer session.Close()
	// This ends the last life's transaction, whose offsets the group would otherwise wait for.
	_, _, err = session.Client().ProducerID(ctx)
	for err == nil {
		err = l.copyOnce(ctx, session)
	}
	return err
}

// copyOnce is one transaction. One that the session aborts is no failure: its records come again.
func (l *Load) copyOnce(ctx context.Context, session *kgo.GroupTransactSession) error {
	fetches := session.PollFetches(ctx)
	if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
		return err
	}
	var outputs []*kgo.Record
	for input := range fetches.RecordsAll() {
		outputs = append(outputs, &kgo.Record{Topic: copies, Partition: input.Partition, Value: input.Value})
	}
	if err := session.ProduceSync(ctx, outputs...).FirstErr(); err != nil {
		return err
	}
	committed, err := session.End(ctx, kgo.TryCommit)
	if committed {
		fetches.EachRecord(func(input *kgo.Record) { l.copied[input.Partition].Store(input.Offset + 1) })
	}
	return err
}

// AwaitProgress waits until every partition has taken new records, and the group has copied as many as were sent before.
func (l *Load) AwaitProgress() {
	l.t.Helper()
	l.traffic.AwaitProgress(trafficPartitions)
	l.awaitCopied(l.traffic.Sent())
}

func (l *Load) awaitCopied(count int) {
	l.t.Helper()
	harness.Eventually(l.t, fmt.Sprintf("the group to copy %d records", count), func() error {
		if err := l.failure.Load(); err != nil {
			l.t.Fatalf("the group's member got an error: %v", *err)
		}
		copied := int64(0)
		for i := range l.copied {
			copied += l.copied[i].Load()
		}
		if copied < int64(count) {
			return fmt.Errorf("it has copied %d", copied)
		}
		return nil
	})
}

// Audit stops the producer. It fails the test unless every record was acknowledged, is stored
// once and was copied once, in order, and every node has the same batches.
func (l *Load) Audit() {
	l.t.Helper()
	outcomes := l.traffic.Finish()
	stored := l.cluster.Read(LoadTopic)
	if err := Audit(outcomes, stored); err != nil {
		l.t.Fatal(err)
	}
	l.awaitCopied(len(outcomes))
	var want, got [trafficPartitions][]string
	for _, record := range stored {
		want[record.Partition] = append(want[record.Partition], string(record.Value))
	}
	for _, record := range l.cluster.Read(copies, kgo.FetchIsolationLevel(kgo.ReadCommitted())) {
		got[record.Partition] = append(got[record.Partition], string(record.Value))
	}
	for partition := range trafficPartitions {
		if !slices.Equal(want[partition], got[partition]) {
			l.t.Errorf("the %d copies in partition %d are not its %d records", len(got[partition]), partition, len(want[partition]))
		}
	}
	l.cluster.AwaitSameBatches(LoadTopic)
	l.cluster.AwaitSameBatches(copies)
	l.t.Logf("%d records were written and copied", len(outcomes))
}
