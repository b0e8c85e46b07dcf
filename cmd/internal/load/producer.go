package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// produceVersion is the first flexible one, which every broker since Kafka 2.8 serves.
const produceVersion = 9

// producer sends the same few requests in turn. Those that are timed have acks=all.
type producer struct {
	conn *conn
	// partitions have one leader, and take turns.
	partitions []int32
	inFlight   int
	// There is a frame, with a batch of its own, for each partition and each request in flight.
	frames, batches [][]byte
	response        kmsg.ProduceResponse
	// offsets is where each request was stored, by the broker's word.
	offsets []ids.Offset
}

func (t *topic) newProducer(ctx context.Context, s shape, partitions ...int32) (*producer, error) {
	connection, err := t.dial(ctx, t.leaders[partitions[0]])
	if err != nil {
		return nil, err
	}
	batches := make([][]byte, s.inFlight*len(partitions))
	for i := range batches {
		batches[i] = randomBatch(s)
	}
	return producerOf(connection, t.name, batches, partitions...), nil
}

func producerOf(connection *conn, topic string, batches [][]byte, partitions ...int32) *producer {
	return producerWithAcks(connection, topic, -1, batches, partitions...)
}

func producerWithAcks(connection *conn, topic string, acks int16, batches [][]byte, partitions ...int32) *producer {
	p := &producer{conn: connection, partitions: partitions, inFlight: len(batches) / len(partitions), batches: batches, response: kmsg.ProduceResponse{Version: produceVersion}}
	for i, batch := range batches {
		request := &kmsg.ProduceRequest{
			Version: produceVersion, Acks: acks, TimeoutMillis: int32(requestTimeout.Milliseconds()),
			Topics: []kmsg.ProduceRequestTopic{{
				Topic:      topic,
				Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.partitionOf(i), Records: batch}},
			}},
		}
		p.frames = append(p.frames, formatter.AppendRequest(nil, request, int32(i)))
	}
	return p
}

// partitionOf tells where the nth request goes.
func (p *producer) partitionOf(request int) int32 { return p.partitions[request%len(p.partitions)] }

func randomBatch(s shape) []byte {
	records := make([]record.Record, s.records)
	now := time.Now().UnixMilli()
	for i := range records {
		records[i] = record.Record{Offset: ids.Offset(i), Timestamp: now, Value: randomBytes(s.valueBytes)}
	}
	return record.Build(record.PlainHeader(), records).Bytes
}

// produceOne sends one request, and waits for its reply.
func (p *producer) produceOne() error {
	if err := p.conn.send(p.frames[0]); err != nil {
		return err
	}
	return p.awaitAcknowledgement()
}

// run sends a request whenever there is room and more allows it, and then waits
// for the last replies. It gives the number acknowledged.
func (p *producer) run(took *Histogram, more func(now time.Time) bool) (int, error) {
	due := make([]time.Time, p.inFlight)
	for sent := 0; ; {
		var err error
		switch now, unanswered := time.Now(), sent-len(p.offsets); {
		case unanswered < p.inFlight && more(now):
			due[sent%len(due)] = now
			err = p.conn.send(p.frames[sent%len(p.frames)])
			sent++
		case unanswered > 0:
			err = p.awaitAcknowledgement()
			took.since(due[(sent-unanswered)%len(due)])
		default:
			return sent, nil
		}
		if err != nil {
			return len(p.offsets), fmt.Errorf("producing to partition %d: %w", p.partitionOf(len(p.offsets)), err)
		}
	}
}

func (p *producer) awaitAcknowledgement() error {
	if err := p.conn.receive(&p.response); err != nil {
		return err
	}
	if len(p.response.Topics) != 1 || len(p.response.Topics[0].Partitions) != 1 {
		return errNotOnePartition
	}
	answer := &p.response.Topics[0].Partitions[0]
	if answer.ErrorCode != 0 {
		return kerr.ErrorForCode(answer.ErrorCode)
	}
	p.offsets = append(p.offsets, ids.Offset(answer.BaseOffset))
	return nil
}

var errNotOnePartition = errors.New("the reply is not about exactly one partition")
