package runtime

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

// Shard is the coordinator's state machine for one partition, in one leader epoch.
type Shard interface {
	// Replay applies the next batch that is below the high watermark. Its bytes last only for the
	// call.
	Replay(record.Batch)
	// OnLoaded says that all batches of earlier leader epochs have been replayed.
	OnLoaded()
	// OnUnloaded says that this node no longer leads the partition. Only the errors of appends that
	// wrote nothing can come after it.
	OnUnloaded()
}

// Log is a shard's access to its partition.
type Log interface {
	// Append writes records atomically. It calls done later: with nil once they are committed and
	// replayed, or with an API error. There is no timeout. After NOT_COORDINATOR the outcome is
	// unknown, since the next coordinator may find the records. After any other error nothing was
	// written.
	Append(records []record.Record, done func(error))
	// AppendTransactional is Append within a producer's transaction, after the [Verifier] has agreed.
	AppendTransactional(t Transaction, records []record.Record, done func(error))
	// ConfirmLeadership calls done with nil if this node still led the partition at some moment after
	// the call. Without that, a deposed coordinator could serve stale state.
	ConfirmLeadership(done func(error))
	// Epoch is the partition's leader epoch, which Kafka calls the coordinator epoch.
	Epoch() ids.LeaderEpoch
}

// Transaction names the transaction that a write belongs to.
type Transaction struct {
	ID       string
	Producer ids.Producer
	Epoch    ids.ProducerEpoch
	// AddsPartition says that the write itself adds the partition to the transaction, as under
	// transaction version 2 (KIP-890).
	AddsPartition bool
}

// Verifier asks a transaction's coordinator whether a write may go to a partition.
type Verifier func(leader *replica.Leader, t Transaction, done func(error))

// Runtime holds a shard for each partition of one internal topic that this node leads.
type Runtime[S Shard] struct {
	// Verify checks transactional appends. It must be set before the first.
	Verify Verifier

	replicas *replica.Manager
	topic    string
	newShard func(Log) S
	contexts map[int32]*coordinatorContext
}

// New makes a runtime, which calls newShard whenever this node is elected to lead a partition of
// the topic. Call it before the replicas start, or it misses those elections.
func New[S Shard](replicas *replica.Manager, topic string, newShard func(Log) S) *Runtime[S] {
	r := &Runtime[S]{replicas: replicas, topic: topic, newShard: newShard, contexts: map[int32]*coordinatorContext{}}
	replicas.AllowDiskReserve(topic)
	replicas.OnBecomeLeader(r.onElection)
	return r
}

// leaderWatcher tells a shard's context when the high watermark has advanced, or the leader has
// resigned.
type leaderWatcher struct {
	*coordinatorContext
	forget func()
}

func (w leaderWatcher) PartitionChanged() {
	if !w.leader.Resigned() {
		w.replayCommitted()
		return
	}
	w.forget()
	w.unload()
}

// onElection makes the shard for a partition that this node now leads, and starts to load it.
func (r *Runtime[S]) onElection(leader *replica.Leader) {
	if leader.Topic() != r.topic {
		return
	}
	index := leader.Partition().Index
	c := &coordinatorContext{env: r.replicas.Env, guard: r.replicas.Guard, verify: r.Verify, leader: leader}
	c.lastWrittenOffset, c.lastCommittedOffset = leader.EpochStartOffset(), leader.EpochStartOffset()
	c.shard, r.contexts[index] = r.newShard(c), c
	leader.OnAppend(c.onAppend)
	leader.Watch(leaderWatcher{coordinatorContext: c, forget: func() { delete(r.contexts, index) }})
	c.replayCommitted()
}

// ShardFor gives the shard that coordinates a key, or else NOT_COORDINATOR or
// COORDINATOR_LOAD_IN_PROGRESS.
func (r *Runtime[S]) ShardFor(key string) (S, error) {
	var none S
	topic := r.replicas.Cluster.Image().Topic(r.topic)
	if topic == nil {
		return none, kerr.NotCoordinator
	}
	switch c := r.contexts[PartitionFor(key, topic)]; {
	case c == nil:
		return none, kerr.NotCoordinator
	case !c.loaded:
		c.leader.NoteBlockedOnEpochStart()
		return none, kerr.CoordinatorLoadInProgress
	default:
		return c.shard.(S), nil
	}
}

// LoadedShards gives the shards that are loaded, in order of partition. If others are still
// loading, it gives COORDINATOR_LOAD_IN_PROGRESS too.
func (r *Runtime[S]) LoadedShards() (shards []S, err error) {
	for _, index := range slices.Sorted(maps.Keys(r.contexts)) {
		if c := r.contexts[index]; c.loaded {
			shards = append(shards, c.shard.(S))
		} else {
			err = kerr.CoordinatorLoadInProgress
		}
	}
	return shards, err
}
