package load

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// The workloads in this file go through a client library, as an application does.

const (
	smallValue, largeValue = 100, 1000
	// recordOverhead and batchOverhead are about what a log adds to the values.
	recordOverhead, batchOverhead = 10, 70

	clientBatchBytes = 16 << 10
	clientLinger     = 5 * time.Millisecond
	// timedEvery is how many of the client workload's records share one look at
	// the clock. A look for each would slow the client, which is near its limit.
	timedEvery = 64

	// fetchWait is the default of Kafka's consumer.
	fetchWait = 500 * time.Millisecond

	transactors = 8
)

func randomBytes(count int) []byte {
	value := make([]byte, count)
	_, _ = rand.Read(value) // documented never to fail
	return value
}

// timedContext bounds a timed part, since a client library would wait out any outage.
func (r *round) timedContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, r.Duration+2*requestTimeout)
}

// primeProducer writes a record to each partition, so that the client has its
// connections and its producer id before a clock starts.
func (r *round) primeProducer(ctx context.Context, producer *kgo.Client, written *ackedRecords) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for i := range int32(partitions) {
		producer.Produce(ctx, &kgo.Record{Topic: r.topic.name, Partition: i}, written.add)
	}
	return written.flush(ctx, producer)
}

func runClient(ctx context.Context, r *round) error {
	producer, err := r.topic.newClient(kgo.ProducerBatchMaxBytes(clientBatchBytes), kgo.ProducerLinger(clientLinger),
		kgo.RecordPartitioner(kgo.StickyPartitioner()))
	if err != nil {
		return err
	}
	defer producer.Close()
	var written ackedRecords
	if err := r.primeProducer(ctx, producer, &written); err != nil {
		return err
	}
	const values = 10_007
	pool, allowance, acknowledged := randomBytes(values*smallValue), r.allowance(smallValue+recordOverhead), written.add
	err = r.measure(client, Records, func(deadline time.Time, took *Histogram) (float64, error) {
		ctx, cancel := r.timedContext(ctx)
		defer cancel()
		var sent int64
		send := func(callback func(*kgo.Record, error)) {
			producer.Produce(ctx, &kgo.Record{Topic: r.topic.name, Value: pool[sent%values*smallValue:][:smallValue]}, callback)
			sent++
		}
		for sent < allowance && time.Until(deadline) > 0 && ctx.Err() == nil {
			due := time.Now()
			send(func(record *kgo.Record, err error) { took.since(due); acknowledged(record, err) })
			for range timedEvery - 1 {
				send(acknowledged)
			}
		}
		return float64(sent), written.flush(ctx, producer)
	})
	if err != nil {
		return err
	}
	return written.readBack(ctx, r.topic.cluster)
}

// runLatency sends on a schedule, whatever became of the records before. Each
// value starts with the time at which it was due, and is timed on its receipt.
func runLatency(ctx context.Context, r *round) error {
	producer, err := r.topic.newClient()
	if err != nil {
		return err
	}
	defer producer.Close()
	consumer, err := r.topic.newClient(kgo.ConsumeTopics(r.topic.name), kgo.FetchMaxWait(fetchWait))
	if err != nil {
		return err
	}
	defer consumer.Close()
	var written ackedRecords
	if err := r.primeProducer(ctx, producer, &written); err != nil {
		return err
	}
	// The consumer is at the end of every partition once it has primeProducer's records.
	if err := receive(ctx, consumer, partitions, 0, func([]byte) {}); err != nil {
		return err
	}
	count := min(max(int64(r.Duration.Seconds()*float64(r.Rate)), 1), r.allowance(largeValue+batchOverhead))
	err = r.measure(latency, Records, func(_ time.Time, took *Histogram) (float64, error) {
		ctx, cancel := r.timedContext(ctx)
		defer cancel()
		group, ctx := errgroup.WithContext(ctx)
		start := time.Now()
		group.Go(func() error { return r.sendOnSchedule(ctx, producer, start, count, &written) })
		group.Go(func() error {
			return receive(ctx, consumer, count, largeValue, func(value []byte) {
				took.since(start.Add(time.Duration(binary.BigEndian.Uint64(value))))
			})
		})
		return float64(count), group.Wait()
	})
	if err != nil {
		return err
	}
	return written.readBack(ctx, r.topic.cluster)
}

func (r *round) sendOnSchedule(ctx context.Context, producer *kgo.Client, start time.Time, count int64, written *ackedRecords) error {
	clock, err := newAlarm()
	if err != nil {
		return err
	}
	defer clock.close()
	for i := int64(0); i < count && ctx.Err() == nil; i++ {
		due := time.Duration(float64(i+1) / float64(r.Rate) * float64(time.Second))
		record := &kgo.Record{Topic: r.topic.name, Partition: int32(i % partitions), Value: randomBytes(largeValue)}
		binary.BigEndian.PutUint64(record.Value, uint64(due))
		if err := clock.sleepUntil(start.Add(due)); err != nil {
			return err
		}
		producer.Produce(ctx, record, written.add)
	}
	return written.flush(ctx, producer)
}

// receive shows visit the values of one size, until it has seen so many.
func receive(ctx context.Context, consumer *kgo.Client, count int64, size int, visit func(value []byte)) error {
	for count > 0 {
		fetches, err := poll(ctx, consumer)
		if err != nil {
			return fmt.Errorf("waiting for %d more records: %w", count, err)
		}
		for record := range fetches.RecordsAll() {
			if len(record.Value) == size {
				visit(record.Value)
				count--
			}
		}
	}
	return nil
}

func runTransactions(ctx context.Context, r *round) error {
	var producers [transactors]*kgo.Client
	for i := range producers {
		var err error
		if producers[i], err = r.topic.newClient(kgo.TransactionalID(fmt.Sprint(r.topic.name, "-", i))); err != nil {
			return err
		}
		defer producers[i].Close()
	}
	var written ackedRecords
	// The first transaction finds the coordinator, which may have to be made.
	if _, err := sumInParallel(transactors, func(i int) (int, error) { return 1, r.transact(ctx, producers[i], i, &written) }); err != nil {
		return err
	}
	allowance := r.allowance(transactors * 8 * (smallValue + batchOverhead)) // records, transaction markers and the coordinator's state
	err := r.measure(transactions, Transactions, func(deadline time.Time, took *Histogram) (float64, error) {
		return sumInParallel(transactors, func(i int) (done int, err error) {
			for due := time.Now(); err == nil && due.Before(deadline) && int64(done) < allowance; due = time.Now() {
				err = r.transact(ctx, producers[i], i, &written)
				took.since(due)
				done++
			}
			return done, err
		})
	})
	if err != nil {
		return err
	}
	return written.readBack(ctx, r.topic.cluster)
}

// transact commits one record in a partition, and one in the next.
func (r *round) transact(ctx context.Context, producer *kgo.Client, partition int, written *ackedRecords) error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	if err := producer.BeginTransaction(); err != nil {
		return fmt.Errorf("beginning a transaction: %w", err)
	}
	for i := range 2 {
		producer.Produce(ctx, &kgo.Record{Topic: r.topic.name, Partition: int32((partition + i) % partitions), Value: randomBytes(smallValue)}, written.add)
	}
	if err := written.flush(ctx, producer); err != nil {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		return errors.Join(err, producer.EndTransaction(ctx, kgo.TryAbort))
	}
	if err := producer.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("committing a transaction: %w", err)
	}
	return nil
}
