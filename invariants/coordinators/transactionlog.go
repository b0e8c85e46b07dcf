package coordinators

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
)

// transactionLog is all that is known of one transactional id.
type transactionLog struct {
	subject
	states history[transaction]
	// pages has the partitions of a large transaction, by page number.
	pages map[int][]partition
	// began is when the open transaction's first record was committed, in the leadership beganBy.
	began   time.Duration
	beganBy *leadership
	// overdueRanFor is the ranFor of the leader overdueIn since which it has owed an abort, and been able to write one.
	overdueIn     *leadership
	overdueRanFor time.Duration
	// markersBefore counts the producer's markers in each partition, as the open transaction was decided.
	markersBefore map[partition]int
}

func (s *shard) transaction(id string) *transactionLog {
	if s.transactions[id] == nil {
		s.transactions[id] = &transactionLog{subject: subject{name: id, shard: s}, states: newHistory[transaction](), pages: map[int][]partition{}}
	}
	return s.transactions[id]
}

func (c *Checker) applyTransactionRecords(s *shard, b disklog.Batch) {
	for _, r := range b.Contents.Records {
		var key transactionKey
		var value transactionValue
		if b.Control() {
			return
		}
		if !decode(r.Key, &key) || !r.Tombstone && !decode(r.Value, &value) || value.Status.State > completeAbort {
			c.broken(PromiseTxnRecords, "the record at offset %d of %s cannot be decoded: %x, %x", r.Offset, s.name, r.Key, r.Value)
			return
		}
		log := s.transaction(key.ID)
		if key.Page != 0 {
			log.pages[key.Page] = value.Partitions
			continue
		}
		before, after, by := log.states.latest(), &transaction{storedTransaction: value.Status}, s.byEpoch[b.LeaderEpoch]
		for page := range value.Pages {
			after.partitions = append(after.partitions, log.pages[page+1]...)
		}
		after.partitions = append(after.partitions, value.Partitions...)
		log.states = append(log.states, version[transaction]{after, r.Offset, c.turn})
		if by != nil {
			c.noteLoaded(by)
			if promise, contradiction := c.checkTransactionRecord(log, by, b, before, after); contradiction != "" {
				c.broken(promise, "transactional id %q, at offset %d of %s, which node %d wrote: it goes from %v to %v; %s", log.name, r.Offset, s.name, by.node.id, before, after, contradiction)
			}
		}
		c.followTransaction(log, by, before, after)
	}
}

func (t *transaction) String() string {
	return fmt.Sprintf("%v (producer and epoch %v, before that %v, markers %v, timeout %d ms, partitions %v)", t.State, t.Current, t.Previous, t.Marker, t.TimeoutMs, t.partitions)
}

// followTransaction notes what a record means for timeouts, markers and producer ids.
func (c *Checker) followTransaction(log *transactionLog, by *leadership, before, after *transaction) {
	log.shard.ongoing = listIf(log.shard.ongoing, log, after.State == ongoing)
	if after.State == ongoing && before.State != ongoing {
		log.began, log.beganBy, log.overdueIn = c.now, by, nil
	}
	if after.State != dead && (before.State == dead || after.Current.ID != before.Current.ID) {
		c.claimProducerID(after.Current.ID, fmt.Sprintf("transactional id %q", log.name), log)
	}
	// A decision that was seen late may have had its markers before they were counted.
	if before.isPrepared() && by != nil && log.states[len(log.states)-2].offset >= c.logs.UnseenEnd(log.shard.id) {
		counts := log.markersBefore
		c.deferred = append(c.deferred, func() { c.checkMarkersWritten(log, before, counts) })
	}
	if after.isPrepared() {
		p := c.producer(after.Marker.ID)
		p.decisions, log.markersBefore = append(p.decisions, after), map[partition]int{}
		for _, written := range after.partitions {
			log.markersBefore[written] = p.in(written).markers
		}
	}
}

// checkTransactionRecord requires that requests which are open, and steps which need none, lead from one stored state to the next.
func (c *Checker) checkTransactionRecord(log *transactionLog, by *leadership, b disklog.Batch, before, after *transaction) (promise, contradiction string) {
	starts := []transaction{*before}
	switch {
	case before.isPrepared():
		starts = []transaction{before.completed()}
	case before.State == ongoing && (c.clockJumped || after.Updated-before.Started >= int64(before.TimeoutMs)):
		starts = append(starts, before.decidedAndBumped(false, before.Current))
	case !before.isOpen() && (c.clockJumped || milliseconds(b.MaxTimestamp-before.Updated) >= c.terms.Duration("transactional.id.expiration.ms")):
		starts = append(starts, transaction{})
	}
	var steps []step
	for call := range requestsTo[kmsg.Request](&log.subject, by) {
		if s, invalid := c.stepOf(call); invalid == nil {
			steps = append(steps, s)
		}
	}
	if !leadsTo(starts, steps, after) {
		if timedOut := before.decidedAndBumped(false, before.Current); before.State == ongoing && timedOut.matches(after) {
			return PromiseTimeouts, fmt.Sprintf("nobody asked for that, and it has been open for %d ms", after.Updated-before.Started)
		}
		return PromiseTxnRecords, fmt.Sprintf("none of the %d requests that may be under way leads there", len(steps))
	}
	started := after.Started == before.Started || after.Started == after.Updated || after.Started == -1
	switch {
	case after.State == empty:
		started = after.Started == -1
	case before.State == ongoing:
		started = after.Started == before.Started
	case after.isOpen():
		started = after.Started == after.Updated
	}
	return PromiseTxnRecords, cmp.Or(
		unless(after.State == dead || c.clockJumped || after.Updated == b.MaxTimestamp, "it is stored with the time %d, in a batch of %d", after.Updated, b.MaxTimestamp),
		unless(after.State == dead || started, "its start time goes from %d to %d", before.Started, after.Started),
	)
}

// leadsTo searches for an order of some of the steps that ends in a stored state. One record can hold the work of several requests.
func leadsTo(states []transaction, steps []step, stored *transaction) bool {
	// A request that is repeated is a step for each copy, and no more than that many can have had an effect.
	for round := 0; round <= len(steps)+1; round++ {
		var next []transaction
		for _, t := range states {
			if t.matches(stored) {
				return true
			}
			if t.Current == newProducer {
				t.Current = producerEpoch{ID: stored.Current.ID}
			}
			successors := make([]transaction, 0, len(steps)+1)
			if t.State != dead && !t.isOpen() {
				successors = append(successors, t.begun())
			}
			for _, s := range steps {
				after, _ := s(t)
				successors = append(successors, after)
			}
			for _, s := range successors {
				if !slices.ContainsFunc(next, func(known transaction) bool {
					return known.storedTransaction == s.storedTransaction && len(known.partitions) <= len(s.partitions)
				}) {
					next = append(next, s)
				}
			}
		}
		states = next
	}
	return false
}

// appendRetryTime covers a coordinator's wait before it tries a failed append again.
const appendRetryTime = 300 * time.Millisecond

// checkTransactionTimeouts looks, after each turn of a leader, for a transaction that it should have aborted.
// The leader must have been running and able to write for a while, and not have done so.
func (c *Checker) checkTransactionTimeouts(s *shard, l *leadership, state *replicas.ReplicaState) {
	latest := c.logs.LatestMetadata()
	p := partitionState(latest, s.id)
	if !l.loaded || c.filledDisks[l.node.id] || !state.Ready || state.NextOffset != s.next || state.HighWatermark != s.next ||
		l.node.metadata.Applied != latest.Applied || p.LeaderEpoch != l.epoch || len(p.ISR) < len(p.Replicas) {
		l.idleSince = 0
		return
	}
	if l.idleSince == 0 {
		l.idleSince = c.now
	}
	for _, log := range s.ongoing {
		t := log.states.latest()
		deadline := max(log.began+milliseconds(t.TimeoutMs), l.loadedAt)
		if c.clockJumped && log.beganBy != l {
			deadline = max(log.began, l.loadedAt) + milliseconds(t.TimeoutMs)
		}
		if c.now <= deadline || l.idleSince == c.now || log.overdueIn != l {
			log.overdueIn, log.overdueRanFor = l, l.node.ranFor
		}
		// After the last epoch the abort must wait for a new producer id.
		if l.node.ranFor > log.overdueRanFor+appendRetryTime && t.Current.Epoch < lastEpoch {
			c.broken(PromiseTimeouts, "transactional id %q has had a transaction open since %v, with a timeout of %d ms. At %v node %d, which has been able to write to %s since %v, has not aborted it",
				log.name, log.began, t.TimeoutMs, c.now, l.node.id, s.name, l.idleSince)
		}
	}
}
