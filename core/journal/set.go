package journal

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/replica"
)

// Set is the machines for the partitions of one topic that this node leads.
type Set[M Machine] struct {
	// Verify checks transactional appends. It must be set before the first.
	Verify Verifier

	replicas   *replica.Set
	topic      string
	newMachine func(Log) M
	journals   map[int32]*journal
}

// NewSet makes a machine whenever this node starts to lead a partition of the
// topic. Call it before the replicas start.
func NewSet[M Machine](replicas *replica.Set, topic string, newMachine func(Log) M) *Set[M] {
	s := &Set[M]{replicas: replicas, topic: topic, newMachine: newMachine, journals: map[int32]*journal{}}
	replicas.UseReserve(topic)
	replicas.OnLead(s.lead)
	return s
}

// watcher is a journal as its leader sees it.
type watcher struct {
	*journal
	forget func()
}

func (w watcher) Moved() {
	if !w.leader.Resigned() {
		w.advance()
		return
	}
	w.forget()
	w.resign()
}

func (s *Set[M]) lead(leader *replica.Leader) {
	if leader.Topic() != s.topic {
		return
	}
	index := leader.Partition().Index
	j := &journal{env: s.replicas.Env, guard: s.replicas.Guard, verify: s.Verify, leader: leader}
	j.machine, s.journals[index] = s.newMachine(j), j
	leader.Tap(j.appended)
	leader.Watch(watcher{journal: j, forget: func() { delete(s.journals, index) }})
	j.advance()
}

// For gives the machine that coordinates a key. The error is a refusal.
func (s *Set[M]) For(key string) (M, error) {
	var none M
	topic := s.replicas.Cluster.Image().Topic(s.topic)
	if topic == nil {
		return none, kerr.NotCoordinator
	}
	switch j := s.journals[PartitionFor(key, topic)]; {
	case j == nil:
		return none, kerr.NotCoordinator
	case !j.loaded:
		j.leader.NeedsItsTail()
		return none, kerr.CoordinatorLoadInProgress
	default:
		return j.machine.(M), nil
	}
}

// All gives the machines that have loaded, in order of partition, and a refusal
// too if some have not.
func (s *Set[M]) All() (machines []M, err error) {
	for _, index := range slices.Sorted(maps.Keys(s.journals)) {
		if j := s.journals[index]; j.loaded {
			machines = append(machines, j.machine.(M))
		} else {
			err = kerr.CoordinatorLoadInProgress
		}
	}
	return machines, err
}
