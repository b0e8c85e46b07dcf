package aging

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/sim/client"
)

// producer is an idempotent or transactional producer that writes to one partition.
type producer struct {
	client.Identity
	// transactionalID is nil for an idempotent producer.
	transactionalID *string
	sequence        int32
}

func (s *session) newProducer() *producer {
	w := &producer{}
	s.retry("InitProducerId", func() error {
		answer, err := s.RequestAny(kmsg.NewPtrInitProducerIDRequest())
		if err != nil {
			return err
		}
		response := answer.(*kmsg.InitProducerIDResponse)
		w.Identity = client.Identity{ID: response.ProducerID, Epoch: response.ProducerEpoch}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	return w
}

// keyed makes a record. With no value it is a tombstone.
func keyed(key, value string) record.Record {
	if value == "" {
		return record.Record{Key: []byte(key)}
	}
	return record.Record{Key: []byte(key), Value: []byte(value)}
}

// produceRequest makes the request for a producer's next batch.
func (s *session) produceRequest(w *producer, p client.Partition, records ...record.Record) *kmsg.ProduceRequest {
	header := record.Header{Producer: ids.Producer(w.ID), ProducerEpoch: ids.ProducerEpoch(w.Epoch), BaseSequence: w.sequence}
	if w.transactionalID != nil {
		header.Attributes = record.Transactional
	}
	for i := range records {
		records[i].Timestamp = s.Wall() + s.clockAheadMs
	}
	w.sequence = int32((int64(w.sequence) + int64(len(records))) % (1 << 31))
	return &kmsg.ProduceRequest{TransactionID: w.transactionalID, Acks: -1, TimeoutMillis: 5000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: p.Topic, TopicID: s.Metadata.TopicID(p.Topic),
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.Index, Records: record.Build(header, records).Bytes}},
	}}}
}

// send repeats a produce request until it succeeds or gets an error that is accepted.
func (s *session) send(p client.Partition, request *kmsg.ProduceRequest, accepted ...error) (offset int64, err error) {
	code := func(r *kmsg.ProduceResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }
	response := askLeader(s, p, request, code, accepted...)
	return response.Topics[0].Partitions[0].BaseOffset, kerr.ErrorForCode(code(response))
}

// write has one batch acknowledged, and gives its offset.
func (s *session) write(w *producer, p client.Partition, records ...record.Record) int64 {
	offset, _ := s.send(p, s.produceRequest(w, p, records...))
	return offset
}

func (s *session) listOffset(p client.Partition, spec client.OffsetSpec) (offset int64) {
	s.retry("ListOffsets for "+p.String(), func() (err error) {
		offset, err = s.Offsets.List(p, spec)
		return err
	})
	return offset
}

// read gives what a consumer gets from one offset up to another, with markers and aborted records.
func (s *session) read(p client.Partition, from, to int64, readCommitted bool) (records []client.Record) {
	consumer := client.NewConsumer(s.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1 << 12, ReadCommitted: readCommitted})
	consumer.Assign(p, from)
	for until := s.Now() + patience; from < to; {
		s.require(s.Now() < until, "%v has records up to offset %d, and a consumer at %d gets none in %v", p, to-1, from, patience)
		for _, fetched := range consumer.Poll(time.Second) {
			s.require(fetched.From == from, "a consumer of %v is sent from offset %d to %d", p, from, fetched.From)
			records, from = append(records, fetched.Records...), fetched.Next
		}
	}
	return records
}

// requireCommitted compares the values that a read_committed consumer gets with those that it should.
func (s *session) requireCommitted(p client.Partition, from int64, want []string) {
	var got []string
	for _, r := range s.read(p, from, s.listOffset(p, client.Latest), true) {
		if !r.Aborted && !r.Batch.Control() {
			got = append(got, string(r.Value))
		}
	}
	s.require(slices.Equal(got, want), "%v shows %q from offset %d on, and %q were committed", p, got, from, want)
}

// describeProducer gives what a partition's leader knows of a producer, or nil.
func (s *session) describeProducer(p client.Partition, id int64) *kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}}
	response := askLeader(s, p, request, func(r *kmsg.DescribeProducersResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	for _, active := range response.Topics[0].Partitions[0].ActiveProducers {
		if active.ProducerID == id {
			return &active
		}
	}
	return nil
}

func (s *stage) deleteTopic(name string) {
	s.retry("deleting "+name, func() error { return ignoring(s.Admin.DeleteTopic(name), kerr.UnknownTopicOrPartition) })
	s.settle()
}
