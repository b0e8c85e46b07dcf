package txn

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/coordinator/runtime"
	"quipu/core/env"
	"quipu/core/storage/record"
)

const (
	// maxIDs is how many transactional ids one partition of the transaction log holds, at
	// about 400 bytes each. There are 50 such partitions by default.
	maxIDs = 200_000
	// idBytes and partitionBytes are the memory of an id besides its name, and of a partition in its transaction.
	idBytes, partitionBytes = 400, 80
	// Expired ids are looked for four times in transactional.id.expiration.ms, within these bounds.
	minExpirationInterval, maxExpirationInterval = 100 * time.Millisecond, 10 * time.Minute
)

var markResumed = guard.NewMark("txn: a new coordinator finishes a decided transaction")

// shardConfig is what a shard needs of its node.
type shardConfig struct {
	env        env.Env
	guard      *guard.Guard
	expiration time.Duration
	// memory is shared by all of the node's shards.
	memory *limit.Budget
	// newProducerID gives an unused producer id, now or later.
	newProducerID func(done func(ids.Producer, error))
	// firstProducerID is the first since the cluster was last recovered, or 0.
	firstProducerID ids.Producer
	// sendMarkers has a marker replicated in every partition, and then calls done,
	// never before it has returned. After cancel it does neither.
	sendMarkers func(m marker, partitions []ids.Partition, done func()) (cancel func())
}

// shard coordinates the ids of one partition of the transaction log, for one leader epoch.
// That epoch is the coordinator epoch.
type shard struct {
	*shardConfig
	log             runtime.Log
	loading         loadedRecords // nil once loaded
	entries         map[string]*entry
	expirationTimer env.Timer
	resigned        bool
}

func newShard(config *shardConfig, log runtime.Log) *shard {
	return &shard{shardConfig: config, log: log, loading: loadedRecords{}, entries: map[string]*entry{}}
}

// Replay loads what earlier coordinators wrote. It skips the shard's own records: an entry
// adopts its transition when the append completes.
func (s *shard) Replay(batch record.Batch) {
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

// OnLoaded resumes the timeouts and the markers that the last coordinator left.
func (s *shard) OnLoaded() {
	loaded := s.loading.metadataByID()
	s.loading = nil
	for _, id := range slices.Sorted(maps.Keys(loaded)) {
		if loaded[id].State.isPrepared() {
			s.guard.Cover(markResumed)
		}
		s.getOrCreate(id).completeTransition(loaded[id])
	}
}

// OnUnloaded stops all timers and markers, and fails what is queued with NOT_COORDINATOR.
func (s *shard) OnUnloaded() {
	s.resigned = true
	stopTimer(&s.expirationTimer)
	for _, id := range s.sortedIDs() {
		s.entries[id].close()
	}
}

func (s *shard) sortedIDs() []string { return slices.Sorted(maps.Keys(s.entries)) }

func (s *shard) getOrCreate(id string) *entry {
	if s.entries[id] == nil {
		s.entries[id] = &entry{shard: s, id: id, spareID: ids.NoProducer}
	}
	if s.expirationTimer == nil {
		s.expirationTimer = s.env.Clock.After(min(max(s.expiration/4, minExpirationInterval), maxExpirationInterval), s.expireIDs)
	}
	return s.entries[id]
}

// submit queues an operation on its id, if the limits on ids and memory allow it.
func (s *shard) submit(id string, op operation) {
	if s.entries[id] == nil && len(s.entries) >= maxIDs {
		op.respond(noProducer, apierr.New(kerr.PolicyViolation, "the coordinator has %d transactional ids, which is the limit", maxIDs))
		return
	}
	bytes, exists := int64(op.newPartitions)*partitionBytes, s.entries[id] != nil
	if !exists {
		bytes += idBytes + int64(len(id))
	}
	if !s.memory.Admits(bytes, exists) {
		op.respond(noProducer, apierr.New(kerr.PolicyViolation, "the coordinator has no memory for this, by transaction.coordinator.max.bytes"))
		return
	}
	s.getOrCreate(id).submit(op)
}

func (s *shard) isExpired(st *txnMetadata) bool {
	return st.State != dead && st.State != ongoing && !st.State.isPrepared() && s.env.Clock.Wall()-st.UpdateTimestamp >= s.expiration.Milliseconds()
}

// expireIDs forgets the ids that have been idle for too long.
func (s *shard) expireIDs() {
	s.expirationTimer = nil
	for _, id := range s.sortedIDs() {
		if e := s.getOrCreate(id); s.isExpired(&e.committed) {
			e.processQueue()
		}
	}
}

func stopTimer(timer *env.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}
