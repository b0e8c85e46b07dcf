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

// producer sends one partition the same few requests in turn, with acks=all.
type producer struct {
	conn      *conn
	partition int32
	// There is a frame, with a batch of its own, for each request in flight.
	frames, batches [][]byte
	response        kmsg.ProduceResponse
	// offsets is where each request was stored, by the broker's word.
	offsets []ids.Offset
}

func (t *topic) newProducer(ctx context.Context, partition int32, s shape) (*producer, error) {
	connection, err := t.dial(ctx, t.leaders[partition])
	if err != nil {
		return nil, err
	}
	batches := make([][]byte, s.inFlight)
	for i := range batches {
		batches[i] = randomBatch(s)
	}
	return producerOf(connection, t.name, partition, batches), nil
}

func producerOf(connection *conn, topic string, partition int32, batches [][]byte) *producer {
	p := &producer{conn: connection, partition: partition, batches: batches, response: kmsg.ProduceResponse{Version: produceVersion}}
	for i, batch := range batches {
		request := &kmsg.ProduceRequest{
			Version: produceVersion, Acks: -1, TimeoutMillis: int32(requestTimeout.Milliseconds()),
			Topics: []kmsg.ProduceRequestTopic{{
				Topic:      topic,
				Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
			}},
		}
		p.frames = append(p.frames, formatter.AppendRequest(nil, request, int32(i)))
	}
	return p
}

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
	due := make([]time.Time, len(p.frames))
	for sent := 0; ; {
		var err error
		switch now, unanswered := time.Now(), sent-len(p.offsets); {
		case unanswered < len(p.frames) && more(now):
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
			return len(p.offsets), fmt.Errorf("producing to partition %d: %w", p.partition, err)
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
