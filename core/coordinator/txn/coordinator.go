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
	"quipu/core/cluster/rpc"
	"quipu/core/coordinator/runtime"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
)

// Version is the level of the feature transaction.version (KIP-890). At 2, a client's writes add
// their partitions to the transaction, and every EndTxn bumps its producer epoch.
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

// Config is what the coordinator needs of its node.
type Config struct {
	Replicas *replica.Manager
	// NewProducerID gives an unused producer id, now or later.
	NewProducerID func(done func(ids.Producer, error))
	// EnsureTopic makes an internal topic, unless it exists.
	EnsureTopic func(name string, done func(error))
}

// Coordinator serves the transactional ids whose partition of the transaction log this node leads.
type Coordinator struct {
	Config
	shards       *runtime.Runtime[*shard]
	peers        *endpoint
	participant  *Participant
	markerSender *markerSender
	// listSlot lets one ListTransactions at a time hold a copy of the ids.
	listSlot limit.Semaphore
}

// New makes a node's two roles in transactions. Call it before the replicas start.
func New(config Config) (*Coordinator, *Participant) {
	replicas := config.Replicas
	e := replicas.Env
	c := &Coordinator{Config: config, participant: &Participant{replicas: replicas}}
	c.peers = rpc.New(rpc.Config[peerRequest, peerResponse]{
		Clock: e.Clock, Hub: replicas.Hub, Self: replicas.Self, Channel: peer.Transactions, Mode: rpc.Ordered, Serve: c.handlePeerRequest,
	})
	c.participant.peers = c.peers
	c.markerSender = &markerSender{clock: e.Clock, guard: replicas.Guard, image: replicas.Cluster.Image, peers: c.peers}
	c.listSlot.Capacity = 1
	shared := &shardConfig{
		env: e, guard: replicas.Guard, expiration: replicas.Settings.TransactionalIDExpiration,
		memory:        limit.NewBudget(e, "transaction.coordinator.max.bytes", replicas.Settings.TransactionCoordinatorBytes),
		newProducerID: config.NewProducerID, sendMarkers: c.markerSender.sendMarkers, firstProducerID: replicas.Cluster.Image().FirstProducerID,
	}
	c.shards = runtime.New(replicas, meta.TransactionsTopic, func(log runtime.Log) *shard { return newShard(shared, log) })
	return c, c.participant
}

func (c *Coordinator) handlePeerRequest(request *peerRequest, done func(*peerResponse)) {
	switch {
	case request.Verify != nil:
		c.handleVerify(request.Verify, done)
	case request.Markers != nil:
		c.participant.writeMarkers(request.Markers, done)
	default: // a kind of request that a later release has added
		done(&peerResponse{})
	}
}

// Accept takes a link on the [peer.Transactions] channel.
func (c *Coordinator) Accept(link *peer.Link) peer.Receiver { return c.peers.Accept(link) }

// ApplyMetadata reacts to new leaders and fenced nodes. Call it after the replicas have had the change.
func (c *Coordinator) ApplyMetadata(change meta.Delta) {
	if change.All || len(change.Partitions) > 0 || len(change.Deleted) > 0 {
		c.markerSender.resendToNewLeaders()
	}
	if change.All || change.Nodes {
		// A fenced coordinator has been replaced, so writes need not wait for its answer.
		image := c.Replicas.Cluster.Image()
		c.peers.FailCalls(func(id ids.Node) bool {
			node := image.Node(id)
			return node == nil || node.Fenced
		})
	}
}

// Stop closes the links. Call it after the replicas have stopped.
func (c *Coordinator) Stop() { c.peers.Close() }

func (c *Coordinator) shardFor(id string) (*shard, error) {
	if id == "" || len(id) > maxIDBytes {
		return nil, apierr.New(kerr.InvalidRequest, "a transactional id has from 1 to %d bytes, not %d", maxIDBytes, len(id))
	}
	return c.shards.ShardFor(id)
}

func (c *Coordinator) submit(id string, apply func(*transition) error, respond func(producerEpoch, error)) {
	if s, err := c.shardFor(id); err != nil {
		respond(noProducer, err)
	} else {
		s.submit(id, operation{apply: apply, respond: respond})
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
	respond := func(producer producerEpoch, err error) {
		if err != nil {
			producer = noProducer
		}
		call.Reply(&kmsg.InitProducerIDResponse{
			ErrorCode: errorCodeFor(err, request.Version >= firstInitWithProducerFenced), ProducerID: int64(producer.Producer), ProducerEpoch: int16(producer.Epoch),
		})
	}
	producer, timeoutMs := producerOf(request.ProducerID, request.ProducerEpoch), request.TransactionTimeoutMillis
	if *request.TransactionalID != "" && (timeoutMs <= 0 || int64(timeoutMs) > c.Replicas.Settings.TransactionMaxTimeout.Milliseconds()) {
		respond(noProducer, kerr.InvalidTransactionTimeout)
		return
	}
	c.submit(*request.TransactionalID, func(next *transition) error { return next.initProducerID(producer, timeoutMs) }, respond)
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
	respond := func(_ producerEpoch, err error) {
		for _, code := range codes {
			*code = errorCodeFor(err, request.Version >= firstWithProducerFenced)
		}
		call.Reply(response)
	}
	if !allKnown || len(partitions) == 0 {
		respond(noProducer, kerr.OperationNotAttempted)
		return
	}
	producer := producerOf(request.ProducerID, request.ProducerEpoch)
	c.submitAddPartitions(request.TransactionalID, producer, partitions, respond)
}

func (c *Coordinator) submitAddPartitions(id string, producer producerEpoch, partitions []ids.Partition, respond func(producerEpoch, error)) {
	if s, err := c.shardFor(id); err != nil {
		respond(noProducer, err)
	} else {
		s.submit(id, operation{apply: func(next *transition) error { return next.addPartitions(producer, partitions) }, respond: respond, newPartitions: len(partitions)})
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
	respond := func(_ producerEpoch, err error) {
		call.Reply(&kmsg.AddOffsetsToTxnResponse{ErrorCode: errorCodeFor(err, request.Version >= firstWithProducerFenced)})
	}
	c.EnsureTopic(meta.OffsetsTopic, func(error) {
		topic := c.Replicas.Cluster.Image().Topic(meta.OffsetsTopic)
		if topic == nil {
			respond(noProducer, kerr.CoordinatorNotAvailable)
			return
		}
		producer, p := producerOf(request.ProducerID, request.ProducerEpoch), ids.Partition{Topic: topic.ID, Index: runtime.PartitionFor(request.Group, topic)}
		c.submit(request.TransactionalID, func(next *transition) error { return next.addPartitions(producer, []ids.Partition{p}) }, respond)
	})
}

// EndTxn answers once PrepareCommit or PrepareAbort is replicated in the transaction log. The markers follow.
func (c *Coordinator) EndTxn(call *wire.Call, request *kmsg.EndTxnRequest) {
	producer := producerOf(request.ProducerID, request.ProducerEpoch)
	c.submit(request.TransactionalID, func(next *transition) error {
		if request.Version >= firstEndTxnWithEpochBump {
			return next.endTxnV2(producer, request.Commit)
		}
		return next.endTxn(producer, request.Commit)
	}, func(after producerEpoch, err error) {
		if err != nil {
			after = noProducer
		}
		call.Reply(&kmsg.EndTxnResponse{
			ErrorCode: errorCodeFor(err, request.Version >= firstWithProducerFenced), ProducerID: int64(after.Producer), ProducerEpoch: int16(after.Epoch),
		})
	})
}

// handleVerify answers a leader that has a transactional write: see [Participant.VerifyWrites].
func (c *Coordinator) handleVerify(request *verifyRequest, done func(*peerResponse)) {
	response := &peerResponse{}
	finish := func(_ producerEpoch, err error) {
		if errors.Is(err, kerr.InvalidRequest) {
			err = kerr.InvalidProducerIDMapping // no producer can have an id of that length
		}
		response.Codes = slices.Repeat([]int16{apierr.Code(err)}, len(request.Partitions))
		done(response)
	}
	s, err := c.shardFor(request.TransactionalID)
	if err != nil {
		finish(noProducer, err)
		return
	}
	// A partition that this node has not heard of yet would pass for a deleted
	// one, and get no marker.
	if image := c.Replicas.Cluster.Image(); slices.ContainsFunc(request.Partitions, func(p ids.Partition) bool { return image.Partition(p) == nil }) {
		finish(noProducer, kerr.UnknownTopicOrPartition)
		return
	}
	response.CoordinatorEpoch = s.log.Epoch()
	added := 0
	if request.AddPartitions {
		added = len(request.Partitions)
	}
	s.submit(request.TransactionalID, operation{checksCoordinatorEpoch: true, newPartitions: added, respond: finish, apply: func(next *transition) error {
		if request.AddPartitions {
			return next.addPartitions(request.Producer, request.Partitions)
		}
		return next.verifyPartitions(request.Producer, request.Partitions)
	}})
}
