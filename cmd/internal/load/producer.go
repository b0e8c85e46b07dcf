package load

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/ids"
	"quipu/core/record"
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

func newProducer(ctx context.Context, t *topic, partition int32, s shape) (*producer, error) {
	c, err := dial(ctx, t.leaders[partition])
	if err != nil {
		return nil, err
	}
	p := &producer{conn: c, partition: partition, response: kmsg.ProduceResponse{Version: produceVersion}}
	for i := range s.inFlight {
		batch := randomBatch(s)
		request := &kmsg.ProduceRequest{
			Version: produceVersion, Acks: -1, TimeoutMillis: int32(requestTimeout.Milliseconds()),
			Topics: []kmsg.ProduceRequestTopic{{
				Topic:      t.name,
				Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
			}},
		}
		p.frames, p.batches = append(p.frames, formatter.AppendRequest(nil, request, int32(i))), append(p.batches, batch)
	}
	return p, nil
}

func randomBatch(s shape) []byte {
	records := make([]record.Record, s.records)
	now := time.Now().UnixMilli()
	for i := range records {
		records[i] = record.Record{Offset: ids.Offset(i), Timestamp: now, Value: make([]byte, s.valueBytes)}
		_, _ = rand.Read(records[i].Value) // documented never to fail
	}
	return record.Build(record.Plain(), records).Bytes
}

// run sends a request whenever there is room and more allows it, and then waits
// for the last replies. It gives the number acknowledged.
func (p *producer) run(more func() bool) (int, error) {
	for sent := 0; ; {
		var err error
		switch unanswered := sent - len(p.offsets); {
		case unanswered < len(p.frames) && more():
			err = p.conn.send(p.frames[sent%len(p.frames)])
			sent++
		case unanswered > 0:
			err = p.awaitAcknowledgement()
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
