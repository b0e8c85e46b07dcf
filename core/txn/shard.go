package txn

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/journal"
	"quipu/core/limit"
	"quipu/core/record"
	"quipu/core/refusal"
)

const (
	// maxIDs is how many transactional ids one partition of the journal holds, at
	// about 400 bytes each. There are 50 such partitions by default.
	maxIDs = 200_000
	// idBytes and partitionBytes are the memory of an id besides its name, and of a partition in its transaction.
	idBytes, partitionBytes = 400, 80
	// Idle ids are looked for a few times within their lifetime, but between these.
	minSweepInterval, maxSweepInterval = 100 * time.Millisecond, 10 * time.Minute
)

var markResumes = guard.NewMark("txn: a new coordinator finishes a decided transaction")

// surroundings is what a shard needs of its node.
type surroundings struct {
	env        env.Env
	guard      *guard.Guard
	expiration time.Duration
	// memory is shared by all of the node's shards.
	memory *limit.Budget
	// newProducer gives an unused producer id, now or later.
	newProducer func(done func(ids.Producer, error))
	// deliver has a marker committed in every partition, and then calls done,
	// never before it has returned. After stop it does neither.
	deliver func(m marker, partitions []ids.Partition, done func()) (stop func())
}

// shard coordinates the ids of one partition of the journal, for one leader epoch.
type shard struct {
	*surroundings
	log      journal.Log
	loading  stored // nil once loaded
	entries  map[string]*entry
	sweeper  env.Timer
	resigned bool
}

func newShard(around *surroundings, log journal.Log) *shard {
	return &shard{surroundings: around, log: log, loading: stored{}, entries: map[string]*entry{}}
}

// Apply reads what earlier coordinators wrote. The shard's own records need no
// reading: an entry takes on its draft when the journal says that they are applied.
func (s *shard) Apply(batch record.Batch) {
	if s.loading == nil || batch.Control() {
		return
	}
	for r, err := range batch.Records() {
		if err == nil {
			err = s.loading.apply(r)
		}
		if err != nil {
			s.env.Log.Error("skipping a record of the transactions topic that cannot be read", "offset", r.Offset, "cause", err)
		}
	}
}

// Loaded takes up the timeouts and the markers where the last coordinator left them.
func (s *shard) Loaded() {
	statuses := s.loading.statuses()
	s.loading = nil
	for _, id := range slices.Sorted(maps.Keys(statuses)) {
		if statuses[id].Phase.ending() {
			s.guard.Reach(markResumes)
		}
		s.open(id).become(statuses[id])
	}
}

// Resigned sends all who wait to the next coordinator.
func (s *shard) Resigned() {
	s.resigned = true
	stop(&s.sweeper)
	for _, id := range s.sorted() {
		s.entries[id].close()
	}
}

func (s *shard) sorted() []string { return slices.Sorted(maps.Keys(s.entries)) }

func (s *shard) open(id string) *entry {
	if s.entries[id] == nil {
		s.entries[id] = &entry{shard: s, id: id, spare: ids.NoProducer}
	}
	if s.sweeper == nil {
		s.sweeper = s.env.Clock.After(min(max(s.expiration/4, minSweepInterval), maxSweepInterval), s.sweep)
	}
	return s.entries[id]
}

// submit has a request decided, and answered once the decision is safe.
func (s *shard) submit(id string, r request) {
	if s.entries[id] == nil && len(s.entries) >= maxIDs {
		r.answer(nobody, refusal.New(kerr.PolicyViolation, "the coordinator has %d transactional ids, which is the limit", maxIDs))
		return
	}
	bytes, exists := int64(r.partitions)*partitionBytes, s.entries[id] != nil
	if !exists {
		bytes += idBytes + int64(len(id))
	}
	if !s.memory.Admits(bytes, exists) {
		r.answer(nobody, refusal.New(kerr.PolicyViolation, "the coordinator has no memory for this, by transaction.coordinator.max.bytes"))
		return
	}
	s.open(id).submit(r)
}

func (s *shard) idle(st *status) bool {
	return st.Phase != absent && st.Phase != ongoing && !st.Phase.ending() && s.env.Clock.Wall()-st.Updated >= s.expiration.Milliseconds()
}

// sweep forgets the ids that have been idle for too long.
func (s *shard) sweep() {
	s.sweeper = nil
	for _, id := range s.sorted() {
		if e := s.open(id); s.idle(&e.status) {
			e.work()
		}
	}
}

func stop(timer *env.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}
