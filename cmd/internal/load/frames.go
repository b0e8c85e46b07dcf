package load

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// shape is what a produce workload sends.
type shape struct {
	connections         int // spread evenly over the partitions
	inFlight            int // requests on each connection
	records, valueBytes int // in each request
}

var (
	smallShape = shape{connections: 60, inFlight: 1, records: 1, valueBytes: smallValue}
	bulkShape  = shape{connections: partitions, inFlight: 5, records: 128, valueBytes: largeValue}
)

const megabyte = 1e6

func runSmall(ctx context.Context, r *round) error {
	_, err := r.produce(ctx, small, Requests, smallShape)
	return err
}

func runSynced(ctx context.Context, r *round) error {
	_, err := r.produce(ctx, synced, Requests, smallShape)
	return err
}

func runWide(ctx context.Context, r *round) error {
	_, err := r.produce(ctx, wide, Requests, smallShape)
	return err
}

func runBulk(ctx context.Context, r *round) error {
	written, err := r.produce(ctx, bulkProduce, Megabytes, bulkShape)
	if err != nil {
		return err
	}
	return r.fetch(ctx, written)
}

// produce measures requests of one shape, and checks that they were all stored.
func (r *round) produce(ctx context.Context, figure string, unit Unit, s shape) (ackedBatches, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	var producers []*producer
	for _, share := range r.topic.shareOut(s.connections) {
		p, err := r.topic.newProducer(ctx, s, share...)
		if err != nil {
			return nil, err
		}
		producers = append(producers, p)
	}
	batchBytes := len(producers[0].batches[0])
	var allowance atomic.Int64 // in requests
	allowance.Store(r.allowance(batchBytes))

	err := r.measure(figure, unit, func(deadline time.Time, took *Histogram) (float64, error) {
		requests, err := sumInParallel(len(producers), func(i int) (int, error) {
			return producers[i].run(took, func(now time.Time) bool { return now.Before(deadline) && allowance.Add(-1) >= 0 })
		})
		if unit == Megabytes {
			return requests * float64(batchBytes) / megabyte, err
		}
		return requests, err
	})
	if err != nil {
		return nil, err
	}
	written := newAckedBatches(producers)
	return written, written.readBack(ctx, r.topic)
}

// fetch measures the reading of what was written, over and over until time is up.
func (r *round) fetch(ctx context.Context, written ackedBatches) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	fetchers := make([]*fetcher, partitions)
	for i := range fetchers {
		var err error
		if fetchers[i], err = newFetcher(ctx, r.topic, int32(i)); err != nil {
			return err
		}
	}
	return r.measure(bulkFetch, Megabytes, func(deadline time.Time, took *Histogram) (float64, error) {
		bytes, err := sumInParallel(partitions, func(i int) (int, error) { return fetchers[i].fetchRepeatedly(written[int32(i)], deadline, took) })
		return bytes / megabyte, err
	})
}

// sumInParallel runs count workers side by side, and adds up what they did.
func sumInParallel(count int, work func(i int) (int, error)) (float64, error) {
	var group errgroup.Group
	var total atomic.Int64
	for i := range count {
		group.Go(func() error {
			done, err := work(i)
			total.Add(int64(done))
			return err
		})
	}
	err := group.Wait()
	return float64(total.Load()), err
}
