package load

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

const (
	// populationConnections is how many connections share the work of making a population.
	populationConnections = 32
	// sampled is how many of a population's members are checked, or looked up.
	sampled = 500
)

// A Population is many things of one kind (connections, groups, producer ids or stored records) on a
// lone node. The caller measures what they cost, and kills the node to see how long their recovery
// takes.
type Population struct {
	*topic
	// check asks the node for some of the things.
	check func(context.Context) error
	// What AddMegabytes wrote, and between which times.
	written     ackedBatches
	first, last time.Time
}

// NewPopulation makes a topic, which stays.
func NewPopulation(ctx context.Context, client []kgo.Opt) (*Population, error) {
	// The bulk workload's frames all bear one time, so the node has to give them theirs.
	t, err := newTopic(ctx, client, partitions, map[string]string{"message.timestamp.type": "LogAppendTime"})
	return &Population{topic: t, check: func(context.Context) error { return nil }}, err
}

// Close closes the population's client.
func (pop *Population) Close() { pop.client.Close() }

// Await returns as soon as every partition has taken a write, and the node has recovered the population.
func (pop *Population) Await(ctx context.Context) error {
	return retry(ctx, outageLimit, func() error {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		if err := pop.AddConnections(ctx, partitions); err != nil {
			return err
		}
		return pop.check(ctx)
	})
}

// forEachInParallel calls do for each number below count, on a few connections that last as long as the context.
func (pop *Population) forEachInParallel(ctx context.Context, count int, do func(connection *conn, i int) error) error {
	_, err := sumInParallel(min(populationConnections, count), func(first int) (int, error) {
		connection, err := pop.dial(ctx, pop.leaders[0])
		for i := first; i < count && err == nil; i += populationConnections {
			err = do(connection, i)
		}
		return 0, err
	})
	return err
}

// AddConnections opens connections that each write a record, and last as long as the context.
func (pop *Population) AddConnections(ctx context.Context, count int) error {
	_, err := sumInParallel(min(populationConnections, count), func(first int) (int, error) {
		for i := first; i < count; i += populationConnections {
			p, err := pop.newProducer(ctx, smallShape, int32(i%partitions))
			if err == nil {
				err = p.produceOne()
			}
			if err != nil {
				return 0, fmt.Errorf("connection %d: %w", i+1, err)
			}
		}
		return 0, nil
	})
	return err
}

// AddGroups has each of so many groups commit an offset.
func (pop *Population) AddGroups(ctx context.Context, count int) error {
	name := func(i int) string { return fmt.Sprint("group-", i) }
	pop.check = func(ctx context.Context) error {
		return pop.forEachInParallel(ctx, sampled, func(connection *conn, i int) error {
			request := &kmsg.OffsetFetchRequest{Version: 7, Group: name(i * count / sampled)}
			response := &kmsg.OffsetFetchResponse{Version: request.Version}
			err := connection.exchange(formatter.AppendRequest(nil, request, 0), response)
			if err = cmp.Or(err, kerr.ErrorForCode(response.ErrorCode)); err == nil && len(response.Topics) != 1 {
				err = fmt.Errorf("%s has lost its offset", request.Group)
			}
			return err
		})
	}
	if err := pop.admin.FindGroupCoordinators(ctx, name(0))[name(0)].Err; err != nil { // which makes their topic
		return err
	}
	return pop.forEachInParallel(ctx, count, func(connection *conn, i int) error {
		return retry(ctx, requestTimeout, pop.committerOn(connection, name(i)).commit)
	})
}

// AddProducers has each of so many idempotent producers get an id, and write a
// record to the same partition.
func (pop *Population) AddProducers(ctx context.Context, count int) error {
	producers, offsets := make([]ids.Producer, count), make([]ids.Offset, count)
	records := []record.Record{{Timestamp: time.Now().UnixMilli(), Value: randomBytes(smallValue)}}
	write := func(connection *conn, i int) (ids.Offset, error) {
		p := producerOf(connection, pop.name, [][]byte{record.Build(record.Header{Producer: producers[i]}, records).Bytes}, 0)
		if err := p.produceOne(); err != nil {
			return 0, err
		}
		return p.offsets[0], nil
	}
	pop.check = func(ctx context.Context) error {
		return pop.forEachInParallel(ctx, sampled, func(connection *conn, i int) error {
			i = i * count / sampled
			offset, err := write(connection, i)
			if err == nil && offset != offsets[i] {
				err = fmt.Errorf("a retry of producer %d was written again", producers[i])
			}
			return err
		})
	}
	frame := formatter.AppendRequest(nil, &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}, 0)
	return pop.forEachInParallel(ctx, count, func(connection *conn, i int) error {
		response := &kmsg.InitProducerIDResponse{Version: 4}
		err := connection.exchange(frame, response)
		if err = cmp.Or(err, kerr.ErrorForCode(response.ErrorCode)); err != nil {
			return fmt.Errorf("asking for a producer id: %w", err)
		}
		producers[i] = ids.Producer(response.ProducerID)
		offsets[i], err = write(connection, i)
		return err
	})
}

// AddMegabytes writes as the bulk workload does, and reads it all back.
func (pop *Population) AddMegabytes(ctx context.Context, count int) (err error) {
	r := &round{Options: Options{Duration: time.Hour, DiskBytes: int64(count) * megabyte}, topic: pop.topic}
	pop.first = time.Now()
	if pop.written, err = r.produce(ctx, bulkProduce, Megabytes, bulkShape); err == nil {
		pop.last = pop.first.Add(r.results[0].Elapsed)
	}
	return err
}

// LookUp times fetches of one batch, and searches by time, at random places in
// what AddMegabytes wrote.
func (pop *Population) LookUp(ctx context.Context) (byOffset, byTime *Histogram, _ error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	// In a short run, a partition may have had no turn.
	fullest := int32(0)
	for i := range pop.written {
		if len(pop.written[i]) > len(pop.written[fullest]) {
			fullest = i
		}
	}
	entries := pop.written[fullest]
	f, err := newFetcher(ctx, pop.topic, fullest)
	if err != nil {
		return nil, nil, err
	}
	f.request.MaxBytes = 1
	byOffset, byTime = newHistogram(), newHistogram()
	for range sampled {
		due := time.Now()
		if err := pop.findTime(f, pop.first.Add(rand.N(pop.last.Sub(pop.first))).UnixMilli()); err != nil {
			return nil, nil, err
		}
		byTime.since(due)
		due = time.Now()
		if err := f.compare(entries[rand.N(len(entries)):][:1]); err != nil {
			return nil, nil, err
		}
		byOffset.since(due)
	}
	return byOffset, byTime, nil
}

// findTime needs a record from that time or later, such as Await writes.
func (pop *Population) findTime(f *fetcher, at int64) error {
	request := &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: pop.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: f.partition, CurrentLeaderEpoch: -1, Timestamp: at}},
	}}}
	response := &kmsg.ListOffsetsResponse{Version: request.Version}
	if err := f.conn.exchange(formatter.AppendRequest(nil, request, 0), response); err != nil {
		return err
	}
	if topics := response.Topics; len(topics) != 1 || len(topics[0].Partitions) != 1 || topics[0].Partitions[0].Timestamp < at {
		return fmt.Errorf("a search for time %d gave %+v", at, topics)
	}
	return nil
}
