package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/storage/record"
)

const (
	// topicWidth is the most partitions that a probe puts in one topic. Kafka makes
	// no more than 10,000 changes to its metadata for one request.
	topicWidth = 1000
	// outageLimit is how long a probe waits for brokers that are starting.
	outageLimit = 3 * time.Minute
)

// A Probe writes to some partitions while its caller stops and starts the
// brokers, to see how long they take no writes.
type Probe struct {
	*cluster
	widths   map[string]int // of each topic
	producer *kgo.Client
	written  ackedRecords
}

// NewProbe makes so many partitions, and writes a record to each.
func NewProbe(ctx context.Context, client []kgo.Opt, partitions int) (*Probe, error) {
	c, err := connect(ctx, client)
	if err != nil {
		return nil, err
	}
	p := &Probe{cluster: c, widths: map[string]int{}}
	// Asking about a thousand partitions every 20 ms would be a load of its own.
	if p.producer, err = c.newClient(kgo.MetadataMinAge(retryPause * time.Duration(1+partitions/topicWidth))); err != nil {
		c.client.Close()
		return nil, err
	}
	for ; partitions > 0 && err == nil; partitions -= topicWidth {
		var name string
		name, err = c.createTopic(ctx, min(partitions, topicWidth), nil)
		p.widths[name] = min(partitions, topicWidth)
	}
	if err == nil {
		err = p.WriteEach(ctx)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// WriteEach returns when every partition has acknowledged one more record.
func (p *Probe) WriteEach(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, outageLimit)
	defer cancel()
	for topic, width := range p.widths {
		for i := range int32(width) {
			p.producer.Produce(ctx, &kgo.Record{Topic: topic, Partition: i, Value: randomBytes(smallValue)}, p.written.add)
		}
	}
	return p.written.flush(ctx, p.producer)
}

// WriteOne returns as soon as a lone node has acknowledged a record. It uses no
// client library, whose pauses would be longer than a quick start.
func (p *Probe) WriteOne(ctx context.Context, node string) error {
	sent := &kgo.Record{Value: randomBytes(smallValue)}
	for sent.Topic = range p.widths {
		break
	}
	batch := record.Build(record.PlainHeader(), []record.Record{{Timestamp: time.Now().UnixMilli(), Value: sent.Value}}).Bytes
	return retry(ctx, outageLimit, func() error {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		connection, err := p.dial(ctx, node)
		if err != nil {
			return err
		}
		bare := producerOf(connection, sent.Topic, [][]byte{batch}, 0)
		if err := bare.produceOne(); err != nil {
			return err
		}
		sent.Offset = int64(bare.offsets[0])
		p.written.add(sent, nil)
		return nil
	})
}

// AwaitInSync returns when every replica of the probe's partitions is in sync.
func (p *Probe) AwaitInSync(ctx context.Context) error {
	return retry(ctx, outageLimit, func() error {
		for topic := range p.widths {
			metadata, err := p.admin.Metadata(ctx, topic)
			if err = errors.Join(err, metadata.Topics.Error()); err != nil {
				return err
			}
			for _, partition := range metadata.Topics[topic].Partitions {
				if len(partition.ISR) < p.copies {
					return fmt.Errorf("partition %d of %s has only %v in sync", partition.Partition, topic, partition.ISR)
				}
			}
		}
		return nil
	})
}

// ReadBack checks that all that was acknowledged can be read.
func (p *Probe) ReadBack(ctx context.Context) error { return p.written.readBack(ctx, p.cluster) }

// Close ends the probe's connections. Its topics stay.
func (p *Probe) Close() {
	p.producer.Close()
	p.client.Close()
}
