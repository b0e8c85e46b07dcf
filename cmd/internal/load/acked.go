package load

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

var digestSeed = maphash.MakeSeed()

// ackedRecords sums up the records that a client library had acknowledged, so that
// they can be checked without being kept.
type ackedRecords struct {
	mutex   sync.Mutex
	digests map[place]*digest
	// failure is the first record's that was not acknowledged.
	failure error
}

type place struct {
	topic     string
	partition int32
}

// A digest stands for a partition's records: which value is at which offset.
type digest struct {
	first, last int64
	count       int
	sum         uint64
}

// add records the result of one produce. It has the signature of a producer's callback.
func (r *ackedRecords) add(record *kgo.Record, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err != nil {
		if r.failure == nil {
			r.failure = fmt.Errorf("producing to partition %d of %s: %w", record.Partition, record.Topic, err)
		}
		return
	}
	at := place{record.Topic, record.Partition}
	d := r.digests[at]
	if d == nil {
		if r.digests == nil {
			r.digests = map[place]*digest{}
		}
		d = &digest{first: record.Offset}
		r.digests[at] = d
	}
	d.first, d.last, d.count = min(d.first, record.Offset), max(d.last, record.Offset), d.count+1
	d.sum += maphash.Bytes(digestSeed, record.Value) * uint64(2*record.Offset+1)
}

// flush waits for the result of every record, and gives the first failure.
func (r *ackedRecords) flush(ctx context.Context, producer *kgo.Client) error {
	if err := producer.Flush(ctx); err != nil {
		return fmt.Errorf("%d records were never acknowledged: %w", producer.BufferedProduceRecords(), err)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.failure
}

// readBack checks that the committed records of each partition, from the first
// that was acknowledged to the last, are just those.
func (r *ackedRecords) readBack(ctx context.Context, c *cluster) error {
	starts := map[string]map[int32]kgo.Offset{}
	for at, d := range r.digests {
		if starts[at.topic] == nil {
			starts[at.topic] = map[int32]kgo.Offset{}
		}
		starts[at.topic][at.partition] = kgo.NewOffset().At(d.first)
	}
	consumer, err := c.newClient(kgo.ConsumePartitions(starts), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(fetchWait))
	if err != nil {
		return err
	}
	defer consumer.Close()
	var found ackedRecords
	for unfinished := len(r.digests); unfinished > 0; {
		fetches, err := poll(ctx, consumer)
		if err != nil {
			return fmt.Errorf("%d partitions do not show all that was acknowledged: %w", unfinished, err)
		}
		for record := range fetches.RecordsAll() {
			last := r.digests[place{record.Topic, record.Partition}].last
			if record.Offset <= last {
				found.add(record, nil)
			}
			if record.Offset == last {
				unfinished--
			}
		}
	}
	for at, want := range r.digests {
		if got := found.digests[at]; *got != *want {
			return fmt.Errorf("offsets %d to %d in partition %d of %s hold %d records, which are not the %d that were acknowledged there",
				want.first, want.last, at.partition, at.topic, got.count, want.count)
		}
	}
	return nil
}

// poll waits for records that are known to be there, or on their way.
func poll(ctx context.Context, consumer *kgo.Client) (kgo.Fetches, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	fetches := consumer.PollFetches(ctx)
	return fetches, fetches.Err()
}
