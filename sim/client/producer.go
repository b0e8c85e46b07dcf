package client

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
)

// MaxInFlight is how many of a producer's batches a partition's producer state remembers.
// With more in flight, a retry could not be told from a new batch.
const MaxInFlight = 5

// ProducerOptions is how a producer is set up.
type ProducerOptions struct {
	// Acks is 0, 1 or -1 for all.
	Acks       int16
	Idempotent bool
	// TransactionalID makes a producer whose identity is given by SetIdentity.
	TransactionalID string
	// InFlight is how many batches of a partition may be in flight.
	InFlight int
	Codec    record.Codec
	// DeliveryTimeout is how long a batch is retried.
	DeliveryTimeout time.Duration
}

// Identity is a producer id and epoch, which sequence numbers belong to.
type Identity struct {
	ID    int64
	Epoch int16
}

// NoIdentity is a producer's identity before InitProducerId.
var NoIdentity = Identity{-1, -1}

// Producer sends batches, and retries each until it succeeds or is abandoned. It works
// only while its task is in Run or Flush.
type Producer struct {
	client   *Client
	options  ProducerOptions
	identity Identity
	// queues are in the order of their first use. A map's order would differ between runs of a seed.
	queues []*partitionQueue
}

// NewProducer returns a producer that uses the client's connections.
func NewProducer(c *Client, options ProducerOptions) *Producer {
	if options.Codec == record.Zstd {
		c.Versions.AtLeast(kmsg.Produce, produceWithZstd)
	}
	return &Producer{client: c, options: options, identity: NoIdentity}
}

// SetIdentity sets the identity of the batches from here on. If it is new, sequence numbers start again at 0.
func (p *Producer) SetIdentity(identity Identity) {
	if identity != p.identity {
		p.identity = identity
		for _, q := range p.queues {
			q.identity, q.nextSequence = identity, 0
		}
	}
}

// Add queues a batch. The producer updates the result's fields until it is Completed.
func (p *Producer) Add(partition Partition, records []record.Record) *Batch {
	i := slices.IndexFunc(p.queues, func(q *partitionQueue) bool { return q.partition == partition })
	if i < 0 {
		i = len(p.queues)
		p.queues = append(p.queues, &partitionQueue{producer: p, partition: partition, identity: p.identity})
	}
	b := &Batch{Partition: partition, Added: p.client.Now(), records: records}
	p.queues[i].batches = append(p.queues[i].batches, b)
	return b
}

// Queued counts the batches that the producer still holds for a partition.
func (p *Producer) Queued(partition Partition) int {
	for _, q := range p.queues {
		if q.partition == partition {
			return len(q.batches)
		}
	}
	return 0
}

// Run sends and retries for at least d.
func (p *Producer) Run(d time.Duration) {
	until := p.client.Now() + d
	for p.sendAndWait(until); p.client.Now() < until; {
		p.sendAndWait(until)
	}
}

// Flush runs until every batch is completed.
func (p *Producer) Flush() {
	for len(p.pendingPartitions()) > 0 {
		p.sendAndWait(p.client.Now() + p.client.Timeout())
	}
}

func (p *Producer) pendingPartitions() (partitions []Partition) {
	for _, q := range p.queues {
		if len(q.batches) > 0 {
			partitions = append(partitions, q.partition)
		}
	}
	return partitions
}

// sendAndWait sends what can be sent, and waits for a response, a retry's time or until.
func (p *Producer) sendAndWait(until time.Duration) {
	c := p.client
	busy := len(p.pendingPartitions()) > 0
	for _, q := range p.queues {
		q.expireOldestBatch()
	}
	if p.options.Idempotent && p.identity == NoIdentity && !p.initProducerID() {
		c.Backoff()
		return
	}
	c.Metadata.refreshMissingLeaders(p.pendingPartitions())
	for p.sendRequest() {
	}
	if busy && len(p.pendingPartitions()) == 0 {
		return
	}
	for _, q := range p.queues {
		switch {
		case len(q.batches) == 0:
		case c.Metadata.Leader(q.partition).Address == "":
			return
		case q.retryAt > c.Now():
			until = min(until, q.retryAt)
		}
	}
	if until > c.Now() {
		c.Wait(&c.requestEnded, until-c.Now())
	}
}

func (p *Producer) initProducerID() bool {
	request := kmsg.NewPtrInitProducerIDRequest()
	answer, err := p.client.RequestAny(request)
	if err != nil {
		return false
	}
	response := answer.(*kmsg.InitProducerIDResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		if !Retriable(err) {
			p.client.ReportBadResponse("InitProducerId failed: %w", err)
		}
		return false
	}
	p.SetIdentity(Identity{response.ProducerID, response.ProducerEpoch})
	return true
}

// sendRequest sends one leader the next batch of each of its partitions.
func (p *Producer) sendRequest() (sent bool) {
	request := &kmsg.ProduceRequest{Acks: p.options.Acks, TimeoutMillis: p.client.Admin.brokerTimeout()}
	if p.options.TransactionalID != "" {
		request.TransactionID = &p.options.TransactionalID
	}
	var attempts []attempt
	for _, q := range p.queues {
		b, leader := q.nextToSend(), p.client.Metadata.Leader(q.partition)
		if b == nil || leader.Address == "" || len(attempts) > 0 && leader.Address != attempts[0].leader.Address {
			continue
		}
		attempts = append(attempts, q.startAttempt(b, leader))
		i := slices.IndexFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == q.partition.Topic })
		if i < 0 {
			i = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: q.partition.Topic, TopicID: leader.TopicID})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, kmsg.ProduceRequestTopicPartition{Partition: q.partition.Index, Records: b.bytes})
	}
	if len(attempts) == 0 {
		return false
	}
	p.client.Send(attempts[0].leader.Address, request, 0, func(answer kmsg.Response, err error) {
		for _, a := range attempts {
			if answer == nil {
				a.handleResult(-1, err)
			} else {
				a.handleResult(p.resultOf(a, answer.(*kmsg.ProduceResponse)))
			}
		}
	})
	return true
}

func (p *Producer) resultOf(a attempt, response *kmsg.ProduceResponse) (offset int64, err error) {
	for _, t := range response.Topics {
		if !sameTopic(response.Version, t.Topic, t.TopicID, a.batch.Partition, a.leader.TopicID) {
			continue
		}
		for _, result := range t.Partitions {
			if result.Partition == a.batch.Partition.Index {
				return result.BaseOffset, errorOf(result.ErrorCode, result.ErrorMessage)
			}
		}
	}
	return -1, errorOf(kerr.UnknownServerError.Code, new("the answer leaves the partition out"))
}

// sameTopic matches a topic in a response to Produce or Fetch.
func sameTopic(version int16, name string, id TopicID, wanted Partition, wantedID TopicID) bool {
	if version >= ByTopicID {
		return id == wantedID
	}
	return name == wanted.Topic
}
