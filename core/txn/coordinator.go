package txn

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/ids"
	"quipu/core/journal"
	"quipu/core/limit"
	"quipu/core/meta"
	"quipu/core/peer"
	"quipu/core/refusal"
	"quipu/core/replica"
	"quipu/core/wire"
)

// Version is the level of the feature transaction.version. Clients that find 2
// there let their writes add partitions, and take a new epoch at each end.
const Version = 2

// maxIDBytes is the longest transactional id. Frameworks make them of a name, a
// UUID and a number or two.
const maxIDBytes = 4096

// The versions that brought a change of behaviour.
const (
	initKnowsFenced   = 4
	othersKnowFenced  = 2
	endGivesNextEpoch = 5
)

// Config is what a node's part in transactions is made from.
type Config struct {
	Replicas *replica.Set
	// NewProducer gives an unused producer id, now or later.
	NewProducer func(done func(ids.Producer, error))
	// EnsureTopic makes an internal topic, unless it exists.
	EnsureTopic func(name string, done func(error))
}

// Coordinator serves the transactional ids whose part of the journal this node leads.
type Coordinator struct {
	Config
	shards  *journal.Set[*shard]
	courier *courier
	postman *postman
	// listing lets one ListTransactions at a time hold a copy of the ids.
	listing limit.Semaphore
}

// New makes both of a node's parts. Call it before the replicas start.
func New(config Config) (*Coordinator, *Participant) {
	replicas := config.Replicas
	e := replicas.Env
	post := &courier{clock: e.Clock, self: replicas.Self, hub: replicas.Hub, routes: map[ids.Node]*route{}, heard: map[ids.Node]*peer.Link{}}
	c := &Coordinator{Config: config, courier: post, postman: &postman{clock: e.Clock, guard: replicas.Guard, image: replicas.Cluster.Image, courier: post}}
	c.listing.Capacity = 1
	p := &Participant{replicas: replicas, courier: post}
	around := &surroundings{
		env: e, guard: replicas.Guard, expiration: replicas.Settings.TransactionalIDExpiration,
		memory:      limit.NewBudget(e, "transaction.coordinator.max.bytes", replicas.Settings.TransactionCoordinatorBytes),
		newProducer: config.NewProducer, deliver: c.postman.deliver,
	}
	c.shards = journal.NewSet(replicas, meta.TransactionsTopic, func(log journal.Log) *shard { return newShard(around, log) })
	post.serve = func(q *question, done func(*reply)) {
		switch {
		case q.Check != nil:
			c.check(q.Check, done)
		case q.Markers != nil:
			p.writeMarkers(q.Markers, done)
		default: // a later release's
			done(&reply{})
		}
	}
	return c, p
}

// Accept takes a link on the [peer.Transactions] channel.
func (c *Coordinator) Accept(link *peer.Link) peer.Receiver { return c.courier.accept(link) }

// Follow hears of a change to the metadata, after the replicas have.
func (c *Coordinator) Follow(change meta.Change) {
	if change.All || len(change.Partitions) > 0 || len(change.Deleted) > 0 {
		c.postman.follow()
	}
	if change.All || change.Nodes {
		c.courier.giveUpOnFenced(c.Replicas.Cluster.Image())
	}
}

// Stop closes the links. Call it after the replicas have stopped.
func (c *Coordinator) Stop() { c.courier.close() }

func (c *Coordinator) shardOf(id string) (*shard, error) {
	if id == "" || len(id) > maxIDBytes {
		return nil, refusal.New(kerr.InvalidRequest, "a transactional id has from 1 to %d bytes, not %d", maxIDBytes, len(id))
	}
	return c.shards.For(id)
}

func (c *Coordinator) submit(id string, decide func(*draft) error, answer func(identity, error)) {
	if s, err := c.shardOf(id); err != nil {
		answer(nobody, err)
	} else {
		s.submit(id, request{decide: decide, answer: answer})
	}
}

func identityOf(producer int64, epoch int16) identity {
	return identity{Producer: ids.Producer(producer), Epoch: ids.ProducerEpoch(epoch)}
}

// codeFor gives a client that is too old for PRODUCER_FENCED the code that it knows.
func codeFor(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return refusal.Code(err)
}

// InitProducerID gives a transactional id to a producer, and fences the one before.
// The request must name an id.
func (c *Coordinator) InitProducerID(call *wire.Call, request *kmsg.InitProducerIDRequest) {
	answer := func(who identity, err error) {
		if err != nil {
			who = nobody
		}
		call.Reply(&kmsg.InitProducerIDResponse{
			ErrorCode: codeFor(err, request.Version >= initKnowsFenced), ProducerID: int64(who.Producer), ProducerEpoch: int16(who.Epoch),
		})
	}
	who, timeoutMs := identityOf(request.ProducerID, request.ProducerEpoch), request.TransactionTimeoutMillis
	if *request.TransactionalID != "" && (timeoutMs <= 0 || int64(timeoutMs) > c.Replicas.Settings.TransactionMaxTimeout.Milliseconds()) {
		answer(nobody, kerr.InvalidTransactionTimeout)
		return
	}
	c.submit(*request.TransactionalID, func(d *draft) error { return d.initialize(who, timeoutMs) }, answer)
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
			p, err := partitionNamed(c.Replicas, t.Topic, index)
			if results[j].Partition, results[j].ErrorCode = index, refusal.Code(err); err != nil {
				allKnown = false
			} else {
				partitions, codes = append(partitions, p), append(codes, &results[j].ErrorCode)
			}
		}
	}
	answer := func(_ identity, err error) {
		for _, code := range codes {
			*code = codeFor(err, request.Version >= othersKnowFenced)
		}
		call.Reply(response)
	}
	if !allKnown || len(partitions) == 0 {
		answer(nobody, kerr.OperationNotAttempted)
		return
	}
	who := identityOf(request.ProducerID, request.ProducerEpoch)
	c.submitAddition(request.TransactionalID, who, partitions, answer)
}

func (c *Coordinator) submitAddition(id string, who identity, partitions []ids.Partition, answer func(identity, error)) {
	if s, err := c.shardOf(id); err != nil {
		answer(nobody, err)
	} else {
		s.submit(id, request{decide: func(d *draft) error { return d.add(who, partitions) }, answer: answer, partitions: len(partitions)})
	}
}

func partitionNamed(replicas *replica.Set, name string, index int32) (ids.Partition, error) {
	topic := replicas.Cluster.Image().Topic(name)
	if topic == nil || index < 0 || int(index) >= len(topic.Partitions) {
		return ids.Partition{}, kerr.UnknownTopicOrPartition
	}
	return ids.Partition{Topic: topic.ID, Index: index}, nil
}

// AddOffsetsToTxn adds the partition that holds a group's offsets.
func (c *Coordinator) AddOffsetsToTxn(call *wire.Call, request *kmsg.AddOffsetsToTxnRequest) {
	answer := func(_ identity, err error) {
		call.Reply(&kmsg.AddOffsetsToTxnResponse{ErrorCode: codeFor(err, request.Version >= othersKnowFenced)})
	}
	c.EnsureTopic(meta.OffsetsTopic, func(error) {
		topic := c.Replicas.Cluster.Image().Topic(meta.OffsetsTopic)
		if topic == nil {
			answer(nobody, kerr.CoordinatorNotAvailable)
			return
		}
		who, p := identityOf(request.ProducerID, request.ProducerEpoch), ids.Partition{Topic: topic.ID, Index: journal.PartitionFor(request.Group, topic)}
		c.submit(request.TransactionalID, func(d *draft) error { return d.add(who, []ids.Partition{p}) }, answer)
	})
}

// EndTxn answers once the decision is committed. The markers follow.
func (c *Coordinator) EndTxn(call *wire.Call, request *kmsg.EndTxnRequest) {
	who := identityOf(request.ProducerID, request.ProducerEpoch)
	c.submit(request.TransactionalID, func(d *draft) error {
		if request.Version >= endGivesNextEpoch {
			return d.endWithEpoch(who, request.Commit)
		}
		return d.end(who, request.Commit)
	}, func(next identity, err error) {
		if err != nil {
			next = nobody
		}
		call.Reply(&kmsg.EndTxnResponse{
			ErrorCode: codeFor(err, request.Version >= othersKnowFenced), ProducerID: int64(next.Producer), ProducerEpoch: int16(next.Epoch),
		})
	})
}

// check answers the leader of some partitions, which has a write for them.
func (c *Coordinator) check(asked *check, done func(*reply)) {
	answer := &reply{}
	finish := func(_ identity, err error) {
		if errors.Is(err, kerr.InvalidRequest) {
			err = kerr.InvalidProducerIDMapping // nobody has such an id
		}
		answer.Codes = slices.Repeat([]int16{refusal.Code(err)}, len(asked.Partitions))
		done(answer)
	}
	s, err := c.shardOf(asked.ID)
	if err != nil {
		finish(nobody, err)
		return
	}
	// A partition that this node has not heard of yet would pass for a deleted
	// one, and get no marker.
	if image := c.Replicas.Cluster.Image(); slices.ContainsFunc(asked.Partitions, func(p ids.Partition) bool { return image.Partition(p) == nil }) {
		finish(nobody, kerr.UnknownTopicOrPartition)
		return
	}
	answer.CoordinatorEpoch = s.log.Epoch()
	added := 0
	if asked.Joins {
		added = len(asked.Partitions)
	}
	s.submit(asked.ID, request{selfChecking: true, partitions: added, answer: finish, decide: func(d *draft) error {
		if asked.Joins {
			return d.add(asked.Who, asked.Partitions)
		}
		return d.verify(asked.Who, asked.Partitions)
	}})
}
