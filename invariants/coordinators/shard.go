package coordinators

import (
	"math"
	"slices"
	"sort"
	"time"
	"unicode/utf16"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
)

// partitionLog is how far a partition's committed log has been read.
type partitionLog struct {
	id   ids.Partition
	name string
	next ids.Offset
	// lastEpoch is the leader epoch of the last batch.
	lastEpoch ids.LeaderEpoch
	// gap says that the committed log lacks batches, which a fault took before they were seen. Nothing is concluded from it then.
	gap bool
	// shard is nil unless the partition is a coordinator's.
	shard *shard
}

// mayLag reports whether a partition may have committed batches that have not been seen, since its leader failed in the same turn.
func (c *Checker) mayLag(log *partitionLog) bool { return c.logs.UnseenEnd(log.id) > log.next }

// shard is one partition of a coordinator's topic.
type shard struct {
	*partitionLog
	holdsTransactions bool
	groups            map[string]*groupLog
	transactions      map[string]*transactionLog
	// withMembers and ongoing are the groups and transactions that have timeouts running.
	withMembers []*groupLog
	ongoing     []*transactionLog
	// pendingIn lists the groups in which each producer's open transaction has offsets.
	pendingIn map[int64][]*groupLog
	// latest has each node's last leadership.
	latest  map[ids.Node]*leadership
	byEpoch map[ids.LeaderEpoch]*leadership
}

func newShard(log *partitionLog, holdsTransactions bool) *shard {
	log.shard = &shard{
		partitionLog: log, holdsTransactions: holdsTransactions, groups: map[string]*groupLog{}, transactions: map[string]*transactionLog{},
		pendingIn: map[int64][]*groupLog{}, latest: map[ids.Node]*leadership{}, byEpoch: map[ids.LeaderEpoch]*leadership{},
	}
	return log.shard
}

// shardFor is Kafka's choice of a partition for a key: Java's String.hashCode, without its sign.
func shardFor(shards []*shard, key string) *shard {
	if len(shards) == 0 {
		return nil
	}
	var hash int64
	for _, unit := range utf16.Encode([]rune(key)) {
		hash = int64(int32(31*hash + int64(unit)))
	}
	return shards[max(hash, -hash)%(1<<31)%int64(len(shards))]
}

// leadership is the time in which one node believes that it leads a shard in one epoch.
type leadership struct {
	node  *node
	epoch ids.LeaderEpoch
	// It was first seen after turn first, at the time began. It was gone after turn last.
	first, last int
	began       time.Duration
	// beganRanFor and endedRanFor are the node's ranFor at those turns.
	beganRanFor, endedRanFor time.Duration
	// replayed has each high watermark, with the turn after which it was seen. They begin at the epoch's start offset.
	replayed []turnAndOffset
	// loaded is set once the coordinator is known to have read its log, by the turn, time and ranFor given.
	loaded                 bool
	loadedTurn             int
	loadedAt, loadedRanFor time.Duration
	// idleSince is a turn's time since which it has been able to write, and has had nothing uncommitted. Otherwise it is 0.
	idleSince time.Duration
}

type turnAndOffset struct {
	turn   int
	offset ids.Offset
}

func (l *leadership) ended() bool { return l.last != math.MaxInt }

// replayedAfter is the offset below which the coordinator had replayed its log, at the least, after that turn.
func (l *leadership) replayedAfter(turn int) ids.Offset {
	return l.replayed[max(sort.Search(len(l.replayed), func(i int) bool { return l.replayed[i].turn > turn })-1, 0)].offset
}

func (c *Checker) noteLoaded(l *leadership) {
	if !l.loaded {
		l.loaded, l.loadedTurn, l.loadedAt, l.loadedRanFor = true, c.turn, c.now, l.node.ranFor
	}
}

func (s *shard) resign(id ids.Node, turn int) {
	if l := s.latest[id]; l != nil && !l.ended() {
		l.last, l.endedRanFor = turn, l.node.ranFor
	}
}

// followReplicas notes which shards a node leads, and reads what its replicas have newly committed.
func (c *Checker) followReplicas(n *node) {
	// The transaction log comes first, so that a decision is known before its markers are.
	for _, shards := range [][]*shard{c.txnShards, c.groupShards} {
		for _, s := range shards {
			c.followShard(n, s, replicaOf(n.replicas, s.id))
		}
	}
	for i := 0; i < len(n.replicas) && len(c.producers) > 0 && len(c.txnShards) > 0; i++ {
		if log := c.followed[n.replicas[i].Partition]; log != nil && n.replicas[i].HighWatermark > log.next {
			c.readCommitted(log)
		}
	}
	for _, check := range c.deferred {
		check()
	}
	c.deferred = c.deferred[:0]
}

// replicaOf gives nil if the node has no such replica.
func replicaOf(states []replicas.ReplicaState, id ids.Partition) *replicas.ReplicaState {
	for i := range states {
		if states[i].Partition == id {
			return &states[i]
		}
	}
	return nil
}

func (c *Checker) followShard(n *node, s *shard, state *replicas.ReplicaState) {
	l, leads := s.latest[n.id], state != nil && state.Leading
	if !leads || l != nil && l.epoch != state.LeaderEpoch {
		s.resign(n.id, c.turn)
	}
	if leads && (l == nil || l.ended()) {
		l = &leadership{node: n, epoch: state.LeaderEpoch, first: c.turn, last: math.MaxInt, began: c.now, beganRanFor: n.ranFor, replayed: []turnAndOffset{{c.turn, state.EpochStartOffset}}}
		s.latest[n.id], s.byEpoch[l.epoch] = l, l
	}
	if leads && state.HighWatermark > l.replayed[len(l.replayed)-1].offset {
		l.replayed, l.idleSince = append(l.replayed, turnAndOffset{c.turn, state.HighWatermark}), 0
	}
	if state != nil && state.HighWatermark > s.next {
		c.readCommitted(s.partitionLog)
	}
	if leads && len(s.ongoing) > 0 && !s.gap {
		c.checkTransactionTimeouts(s, l, state)
	} else if leads {
		l.idleSince = 0
	}
}

// readCommitted goes through the batches that a partition has committed since the last call.
func (c *Checker) readCommitted(log *partitionLog) {
	for _, b := range disklog.From(c.logs.CommittedLog(log.id), log.next) {
		log.gap, log.next, log.lastEpoch = log.gap || b.BaseOffset > log.next, b.NextOffset, b.LeaderEpoch
		if b.Transactional() {
			c.applyTransactionalBatch(log, b)
		}
		switch s := log.shard; {
		case s == nil || s.gap:
		case s.holdsTransactions:
			c.applyTransactionRecords(s, b)
		default:
			c.applyGroupRecords(s, b)
		}
	}
}

// version is a state of a group or of a transactional id.
type version[S any] struct {
	state *S
	// offset is that of the record which gave it, and turn the one in which that was committed.
	offset ids.Offset
	turn   int
}

// history has every state of a group or of a transactional id, beginning with that of none.
type history[S any] []version[S]

func newHistory[S any]() history[S] { return history[S]{{state: new(S), offset: -1}} }

func (h history[S]) latest() *S { return h[len(h)-1].state }

// during lists, oldest first, the states that a coordinator may have shown to a call that it is answering now. With
// confirmed, it must have made sure that it still leads, and so shows nothing older than any node had committed.
func (h history[S]) during(call *Call, l *leadership, confirmed bool) history[S] {
	from := h.indexBelow(l.replayedAfter(call.turn))
	if confirmed {
		from = max(from, h.indexAfter(call.turn))
	}
	return h[from : max(from, h.indexBelow(l.replayedAfter(math.MaxInt)))+1]
}

// indexBelow finds the state that the records below an offset give.
func (h history[S]) indexBelow(offset ids.Offset) int {
	return sort.Search(len(h), func(i int) bool { return h[i].offset >= offset }) - 1
}

// indexAfter finds the state that was the latest after a turn.
func (h history[S]) indexAfter(turn int) int {
	return sort.Search(len(h), func(i int) bool { return h[i].turn > turn }) - 1
}

// some gives "" if check does for any of the states, and otherwise what it says of the latest.
func (h history[S]) some(check func(*S) string) (contradiction string) {
	for _, v := range slices.Backward(h) {
		said := check(v.state)
		if said == "" {
			return ""
		}
		if contradiction == "" {
			contradiction = said
		}
	}
	return contradiction
}

func (h history[S]) any(test func(*S) bool) bool {
	return slices.ContainsFunc(h, func(v version[S]) bool { return test(v.state) })
}

// listIf keeps an item in a list exactly if it is wanted there.
func listIf[T comparable](list []T, item T, wanted bool) []T {
	switch i := slices.Index(list, item); {
	case wanted && i < 0:
		return append(list, item)
	case !wanted && i >= 0:
		return slices.Delete(list, i, i+1)
	}
	return list
}
