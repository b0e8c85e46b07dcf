package txn

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/coordinator/runtime"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
)

// Version is the level of the feature transaction.version. Clients that find 2
// there let their writes add partitions, and take a new epoch at each end.
const Version = 2

// maxIDBytes is the longest transactional id. Frameworks make them of a name, a
// UUID and a number or two.
const maxIDBytes = 4096

// The versions that brought a change of behaviour.
const (
	firstInitWithProducerFenced = 4
	firstWithProducerFenced     = 2
	firstEndTxnWithEpochBump    = 5
)

// Config is what a node's part in transactions is made from.
type Config struct {
	Replicas *replica.Manager
	// NewProducerID gives an unused producer id, now or later.
	NewProducerID func(done func(ids.Producer, error))
	// EnsureTopic makes an internal topic, unless it exists.
	EnsureTopic func(name string, done func(error))
}

// Coordinator serves the transactional ids whose part of the journal this node leads.
type Coordinator struct {
	Config
	shards       *runtime.Runtime[*shard]
	courier      *courier
	markerSender *markerSender
	// listSlot lets one ListTransactions at a time hold a copy of the ids.
	listSlot limit.Semaphore
}

// New makes both of a node's parts. Call it before the replicas start.
func New(config Config) (*Coordinator, *Participant) {
	replicas := config.Replicas
	e := replicas.Env
	post := &courier{clock: e.Clock, self: replicas.Self, hub: replicas.Hub, routes: map[ids.Node]*route{}, heard: map[ids.Node]*peer.Link{}}
	c := &Coordinator{Config: config, courier: post, markerSender: &markerSender{clock: e.Clock, guard: replicas.Guard, image: replicas.Cluster.Image, courier: post}}
	c.listSlot.Capacity = 1
	p := &Participant{replicas: replicas, courier: post}
	around := &shardConfig{
		env: e, guard: replicas.Guard, expiration: replicas.Settings.TransactionalIDExpiration,
		memory:        limit.NewBudget(e, "transaction.coordinator.max.bytes", replicas.Settings.TransactionCoordinatorBytes),
		newProducerID: config.NewProducerID, sendMarkers: c.markerSender.sendMarkers,
	}
	c.shards = runtime.New(replicas, meta.TransactionsTopic, func(log runtime.Log) *shard { return newShard(around, log) })
	post.serve = func(q *peerRequest, done func(*peerResponse)) {
		switch {
		case q.Verify != nil:
			c.handleVerify(q.Verify, done)
		case q.Markers != nil:
			p.writeMarkers(q.Markers, done)
		default: // a later release's
			done(&peerResponse{})
		}
	}
	return c, p
}

// Accept takes a link on the [peer.Transactions] channel.
func (c *Coordinator) Accept(link *peer.Link) peer.Receiver { return c.courier.accept(link) }

// ApplyMetadata hears of a change to the metadata, after the replicas have.
func (c *Coordinator) ApplyMetadata(change meta.Delta) {
	if change.All || len(change.Partitions) > 0 || len(change.Deleted) > 0 {
		c.markerSender.resendToNewLeaders()
	}
	if change.All || change.Nodes {
		c.courier.giveUpOnFenced(c.Replicas.Cluster.Image())
	}
}

// Stop closes the links. Call it after the replicas have stopped.
func (c *Coordinator) Stop() { c.courier.close() }

func (c *Coordinator) shardFor(id string) (*shard, error) {
	if id == "" || len(id) > maxIDBytes {
		return nil, apierr.New(kerr.InvalidRequest, "a transactional id has from 1 to %d bytes, not %d", maxIDBytes, len(id))
	}
	return c.shards.ShardFor(id)
}

func (c *Coordinator) submit(id string, decide func(*transition) error, answer func(producerEpoch, error)) {
	if s, err := c.shardFor(id); err != nil {
		answer(noProducer, err)
	} else {
		s.submit(id, operation{apply: decide, respond: answer})
	}
}

func producerOf(producer int64, epoch int16) producerEpoch {
	return producerEpoch{Producer: ids.Producer(producer), Epoch: ids.ProducerEpoch(epoch)}
}

// errorCodeFor gives a client that is too old for PRODUCER_FENCED the code that it knows.
func errorCodeFor(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return apierr.Code(err)
}

// InitProducerID gives a transactional id to a producer, and fences the one before.
// The request must name an id.
func (c *Coordinator) InitProducerID(call *wire.Call, request *kmsg.InitProducerIDRequest) {
	answer := func(who producerEpoch, err error) {
		if err != nil {
			who = noProducer
		}
		call.Reply(&kmsg.InitProducerIDResponse{
			ErrorCode: errorCodeFor(err, request.Version >= firstInitWithProducerFenced), ProducerID: int64(who.Producer), ProducerEpoch: int16(who.Epoch),
		})
	}
	who, timeoutMs := producerOf(request.ProducerID, request.ProducerEpoch), request.TransactionTimeoutMillis
	if *request.TransactionalID != "" && (timeoutMs <= 0 || int64(timeoutMs) > c.Replicas.Settings.TransactionMaxTimeout.Milliseconds()) {
		answer(noProducer, kerr.InvalidTransactionTimeout)
		return
	}
	c.submit(*request.TransactionalID, func(d *transition) error { return d.initProducerID(who, timeoutMs) }, answer)
}

// AddPartitionsToTxn adds all of the partitions, or none.
func (c *Coordinator) AddPartitionsToTxn(call *wire.Call, request *kmsg.AddPartitionsToTxnRequest) {
	response := &kmsg.AddPartitionsToTxnResponse{Topics: make([]kmsg.AddPartitionsToTxnResponseTopic, len(request.Topics))}
	var partitions []ids.Partition
	var codes []*int16
	allKnown := true
	for i, t := range request.Topics {
		results := make([]kmsg.AddPartitionsToTxnResponseTopicPartition, len(t.Partitions))
		response.Topics[i] = kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: results}
		for j, index := range t.Partitions {
			p, err := lookUpPartition(c.Replicas, t.Topic, index)
			if results[j].Partition, results[j].ErrorCode = index, apierr.Code(err); err != nil {
				allKnown = false
			} else {
				partitions, codes = append(partitions, p), append(codes, &results[j].ErrorCode)
			}
		}
	}
	answer := func(_ producerEpoch, err error) {
		for _, code := range codes {
			*code = errorCodeFor(err, request.Version >= firstWithProducerFenced)
		}
		call.Reply(response)
	}
	if !allKnown || len(partitions) == 0 {
		answer(noProducer, kerr.OperationNotAttempted)
		return
	}
	who := producerOf(request.ProducerID, request.ProducerEpoch)
	c.submitAddPartitions(request.TransactionalID, who, partitions, answer)
}

func (c *Coordinator) submitAddPartitions(id string, who producerEpoch, partitions []ids.Partition, answer func(producerEpoch, error)) {
	if s, err := c.shardFor(id); err != nil {
		answer(noProducer, err)
	} else {
		s.submit(id, operation{apply: func(d *transition) error { return d.addPartitions(who, partitions) }, respond: answer, newPartitions: len(partitions)})
	}
}

func lookUpPartition(replicas *replica.Manager, name string, index int32) (ids.Partition, error) {
	topic := replicas.Cluster.Image().Topic(name)
	if topic == nil || index < 0 || int(index) >= len(topic.Partitions) {
		return ids.Partition{}, kerr.UnknownTopicOrPartition
	}
	return ids.Partition{Topic: topic.ID, Index: index}, nil
}

// AddOffsetsToTxn adds the partition that holds a group's offsets.
func (c *Coordinator) AddOffsetsToTxn(call *wire.Call, request *kmsg.AddOffsetsToTxnRequest) {
	answer := func(_ producerEpoch, err error) {
		call.Reply(&kmsg.AddOffsetsToTxnResponse{ErrorCode: errorCodeFor(err, request.Version >= firstWithProducerFenced)})
	}
	c.EnsureTopic(meta.OffsetsTopic, func(error) {
		topic := c.Replicas.Cluster.Image().Topic(meta.OffsetsTopic)
		if topic == nil {
			answer(noProducer, kerr.CoordinatorNotAvailable)
			return
		}
		who, p := producerOf(request.ProducerID, request.ProducerEpoch), ids.Partition{Topic: topic.ID, Index: runtime.PartitionFor(request.Group, topic)}
		c.submit(request.TransactionalID, func(d *transition) error { return d.addPartitions(who, []ids.Partition{p}) }, answer)
	})
}

// EndTxn answers once the decision is committed. The markers follow.
func (c *Coordinator) EndTxn(call *wire.Call, request *kmsg.EndTxnRequest) {
	who := producerOf(request.ProducerID, request.ProducerEpoch)
	c.submit(request.TransactionalID, func(d *transition) error {
		if request.Version >= firstEndTxnWithEpochBump {
			return d.endTxnV2(who, request.Commit)
		}
		return d.endTxn(who, request.Commit)
	}, func(next producerEpoch, err error) {
		if err != nil {
			next = noProducer
		}
		call.Reply(&kmsg.EndTxnResponse{
			ErrorCode: errorCodeFor(err, request.Version >= firstWithProducerFenced), ProducerID: int64(next.Producer), ProducerEpoch: int16(next.Epoch),
		})
	})
}

// handleVerify answers the leader of some partitions, which has a write for them.
func (c *Coordinator) handleVerify(asked *verifyRequest, done func(*peerResponse)) {
	answer := &peerResponse{}
	finish := func(_ producerEpoch, err error) {
		if errors.Is(err, kerr.InvalidRequest) {
			err = kerr.InvalidProducerIDMapping // nobody has such an id
		}
		answer.Codes = slices.Repeat([]int16{apierr.Code(err)}, len(asked.Partitions))
		done(answer)
	}
	s, err := c.shardFor(asked.TransactionalID)
	if err != nil {
		finish(noProducer, err)
		return
	}
	// A partition that this node has not heard of yet would pass for a deleted
	// one, and get no marker.
	if image := c.Replicas.Cluster.Image(); slices.ContainsFunc(asked.Partitions, func(p ids.Partition) bool { return image.Partition(p) == nil }) {
		finish(noProducer, kerr.UnknownTopicOrPartition)
		return
	}
	answer.CoordinatorEpoch = s.log.Epoch()
	added := 0
	if asked.AddPartitions {
		added = len(asked.Partitions)
	}
	s.submit(asked.TransactionalID, operation{checksCoordinatorEpoch: true, newPartitions: added, respond: finish, apply: func(d *transition) error {
		if asked.AddPartitions {
			return d.addPartitions(asked.Producer, asked.Partitions)
		}
		return d.verifyPartitions(asked.Producer, asked.Partitions)
	}})
}
