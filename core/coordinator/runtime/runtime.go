package runtime

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/replication/replica"
)

// Runtime is the machines for the partitions of one topic that this node leads.
type Runtime[M Shard] struct {
	// Verify checks transactional appends. It must be set before the first.
	Verify Verifier

	replicas *replica.Manager
	topic    string
	newShard func(Log) M
	contexts map[int32]*coordinatorContext
}

// New makes a machine whenever this node starts to lead a partition of the
// topic. Call it before the replicas start.
func New[M Shard](replicas *replica.Manager, topic string, newMachine func(Log) M) *Runtime[M] {
	s := &Runtime[M]{replicas: replicas, topic: topic, newShard: newMachine, contexts: map[int32]*coordinatorContext{}}
	replicas.AllowDiskReserve(topic)
	replicas.OnBecomeLeader(s.onElection)
	return s
}

// leaderWatcher is a journal as its leader sees it.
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

func (s *Runtime[M]) onElection(leader *replica.Leader) {
	if leader.Topic() != s.topic {
		return
	}
	index := leader.Partition().Index
	j := &coordinatorContext{env: s.replicas.Env, guard: s.replicas.Guard, verify: s.Verify, leader: leader}
	j.shard, s.contexts[index] = s.newShard(j), j
	leader.OnAppend(j.onAppend)
	leader.Watch(leaderWatcher{coordinatorContext: j, forget: func() { delete(s.contexts, index) }})
	j.replayCommitted()
}

// ShardFor gives the machine that coordinates a key. The error is a refusal.
func (s *Runtime[M]) ShardFor(key string) (M, error) {
	var none M
	topic := s.replicas.Cluster.Image().Topic(s.topic)
	if topic == nil {
		return none, kerr.NotCoordinator
	}
	switch j := s.contexts[PartitionFor(key, topic)]; {
	case j == nil:
		return none, kerr.NotCoordinator
	case !j.loaded:
		j.leader.NoteBlockedOnEpochStart()
		return none, kerr.CoordinatorLoadInProgress
	default:
		return j.shard.(M), nil
	}
}

// LoadedShards gives the machines that have loaded, in order of partition, and a refusal
// too if some have not.
func (s *Runtime[M]) LoadedShards() (machines []M, err error) {
	for _, index := range slices.Sorted(maps.Keys(s.contexts)) {
		if j := s.contexts[index]; j.loaded {
			machines = append(machines, j.shard.(M))
		} else {
			err = kerr.CoordinatorLoadInProgress
		}
	}
	return machines, err
}
