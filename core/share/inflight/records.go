package inflight

import (
	"container/list"
	"math"
	"sort"
	"time"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/coordinator/share/progress"
)

// A record that is handed out again while its release is being stored, or whose key goes on while its accept
// is, has been relied on before it is safe. A failover then brings the earlier record back behind the later.
var noLockWhileStoring = guard.NewRule(60, "no-lock-while-storing", "apache/kafka#17965")

// A record that waits, for its time or its backoff, is still the first of its key. If it stepped
// out of the way, the key's next record would overtake it.
var skippedBlocksKey = guard.NewRule(61, "skipped-record-blocks-its-key", "apache/pulsar#10762")

// Due times do not rise with offsets. If the timer went by the record that was read first,
// a short delay behind a long one would be kept waiting for the long.
var delaysInAnyOrder = guard.NewRule(62, "delays-in-any-order", "apache/pulsar#15397")

// Time is a moment on both clocks. A producer's due time is a time of day. Locks and backoffs use monotonic time.
type Time struct {
	Wall int64
	Now  time.Duration
}

// on gives the moment in milliseconds, on the clock that records of a waiting state go by.
func (t Time) on(s state) int64 {
	if s == delayed {
		return t.Wall
	}
	return t.Now.Milliseconds()
}

// Record is what delivery needs to know of a record in the log.
type Record struct {
	Offset ids.Offset
	// BatchEnd is the offset after its batch.
	BatchEnd ids.Offset
	// Key is a hash of its key, or 0 if it is kept in order with no other record.
	Key uint64
	// DeliverAt is the time of day before which it is not delivered, or 0.
	DeliverAt int64
}

// Counts are what has happened to records. All of a node's share-partitions add to one.
type Counts struct {
	Delivered, Accepted, Released, Rejected, Renewed int64
	// Expired and Abandoned count the locks that ended by their time, and with their session.
	Expired, Abandoned int64
}

// Records is the unsettled records of a share-partition, as far as its log has been read.
type Records struct {
	// Settings may be replaced at any time. A change of the ordering needs new Records.
	Settings *settings.Share

	guard    *guard.Guard
	progress *progress.Map
	counts   *Counts

	table table
	keys  keyIndex
	ready readyQueue
	// earliest is the least of the pages' own.
	earliest [2]int64
	// storing has the records whose change TakeChanges has yet to give out.
	storing []ref
	letters map[ids.Offset]waitingLetter

	held    map[ids.Offset]holding
	members map[string]*member
	// locks has each *Lock that holds a record, in order of deadline.
	locks list.List
	// acquiredEnd follows the last batch from which a record was acquired.
	acquiredEnd ids.Offset

	// added follows the last record that was added, and logStart is the highest that RemoveBelow was told.
	added, logStart ids.Offset
}

// New makes a machine without records, which keeps its changes in stored.
func New(s *settings.Share, g *guard.Guard, stored *progress.Map, counts *Counts) *Records {
	r := &Records{
		Settings: s, guard: g, progress: stored, counts: counts, earliest: [2]int64{never, never},
		letters: map[ids.Offset]waitingLetter{}, held: map[ids.Offset]holding{}, members: map[string]*member{},
	}
	r.keys.table, r.ready.others.table = &r.table, &r.table
	return r
}

// Add takes the next unsettled record of the log, with its stored state. No time is stored for
// a backoff, so one that a failover interrupts begins again.
func (r *Records) Add(record Record, stored progress.State, now Time) {
	if record.Offset < r.added || stored.Settled {
		assert.Failf("a share-partition has read up to offset %d, and is given %d in state %+v", r.added, record.Offset, stored)
	}
	r.added = record.Offset + 1
	at := r.table.allocate()
	p, i := r.table.at(at)
	p.offsets[i], p.batchRest[i], p.deliveries[i] = record.Offset, uint16(min(record.BatchEnd-record.Offset, math.MaxUint16)), stored.Deliveries
	if skipped := record.DeliverAt > now.Wall || stored.Deliveries > 0; record.Key != 0 && (!skipped || r.guard.Enabled(skippedBlocksKey)) {
		r.appendToKey(at, record.Key)
	}
	switch {
	case stored.Cause != 0:
		r.table.setState(at, letter)
		r.letters[record.Offset] = waitingLetter{at: at, state: stored}
	case stored.Deliveries > 0:
		p.flags[i] |= suspect
		r.backOff(at, now)
	case record.DeliverAt > now.Wall:
		r.wait(at, delayed, record.DeliverAt)
	default:
		r.makeAvailable(at)
	}
}

func (r *Records) appendToKey(at ref, hash uint64) {
	p, i := r.table.at(at)
	if p.links == nil {
		p.links = new([pageSlots]uint64)
	}
	p.links[i], p.flags[i] = hash, p.flags[i]|keyed
	if previous, found := r.keys.put(at); found {
		before, j := r.table.at(previous)
		before.links[j], before.flags[j] = uint64(at), before.flags[j]|followed
		p.flags[i] |= preceded
	}
}

// makeAvailable is for a record that waits for no time.
func (r *Records) makeAvailable(at ref) {
	switch p, i := r.table.at(at); {
	case p.offsets[i] < r.logStart:
		r.remove(at)
	case p.flags[i]&preceded != 0:
		r.table.setState(at, behindKey)
	default:
		r.table.setState(at, ready)
		r.ready.push(at)
	}
}

// lastDeliveryBackoff is the least wait before the last delivery of a record that a closing member has given back.
// Members close together, and fetch ahead of their applications. Without it they pass such a record from one
// to the next, and it becomes a dead letter that nobody has seen.
const lastDeliveryBackoff = time.Second

// backOff has a record wait for longer with each delivery that has failed.
func (r *Records) backOff(at ref, now Time) {
	p, i := r.table.at(at)
	pause := r.Settings.RetryBackoff.Milliseconds() << min(p.deliveries[i]-1, 30)
	pause = min(pause, r.Settings.RetryBackoffMax.Milliseconds())
	if last, _ := r.isLastDelivery(at); last && p.flags[i]&abandoned != 0 {
		pause = max(pause, lastDeliveryBackoff.Milliseconds())
	}
	if pause == 0 || p.offsets[i] < r.logStart {
		r.makeAvailable(at)
		return
	}
	r.wait(at, backingOff, now.on(backingOff)+1+pause) // the present millisecond has begun
}

func (r *Records) wait(at ref, s state, due int64) {
	p, i := r.table.at(at)
	if p.due == nil {
		p.due = new([pageSlots]int64)
	}
	clock := s - delayed
	p.due[i] = min(due, never-1)
	if r.guard.Enabled(delaysInAnyOrder) || p.earliest[clock] == never {
		p.earliest[clock] = min(p.earliest[clock], p.due[i])
	}
	r.earliest[clock] = min(r.earliest[clock], p.earliest[clock])
	r.table.setState(at, s)
}

// Advance ends the locks, delays and backoffs whose time has come.
func (r *Records) Advance(now Time) {
	r.expireLocks(now)
	r.wake(delayed, now.on(delayed))
	r.wake(backingOff, now.on(backingOff))
}

// wake looks only into the pages that have a record due. A heap of records would take 4 bytes
// more for each, and could not lose one from its middle.
func (r *Records) wake(s state, now int64) {
	clock := s - delayed
	if r.earliest[clock] > now {
		return
	}
	r.earliest[clock] = never
	for number, p := range r.table.pages {
		if p == nil {
			continue
		}
		if p.earliest[clock] <= now {
			p.earliest[clock] = never
			for i := range p.states {
				if p.states[i] == s && p.due[i] <= now {
					r.makeAvailable(ref(number*pageSlots + i))
				} else if p.states[i] == s {
					p.earliest[clock] = min(p.earliest[clock], p.due[i])
				}
			}
		}
		r.earliest[clock] = min(r.earliest[clock], p.earliest[clock])
	}
}

// NextAdvance is how long Advance can be put off, up to longest.
func (r *Records) NextAdvance(now Time, longest time.Duration) time.Duration {
	for s := delayed; s <= backingOff; s++ {
		if due := r.earliest[s-delayed]; due < now.on(s)+longest.Milliseconds() {
			longest = time.Duration(due-now.on(s)) * time.Millisecond
		}
	}
	if first := r.locks.Front(); first != nil {
		longest = min(longest, first.Value.(*Lock).deadline-now.Now)
	}
	return max(longest, 0)
}

// beginChange has a record wait until its new state is stored.
func (r *Records) beginChange(at ref, s state) {
	r.table.setState(at, s)
	r.storing = append(r.storing, at)
}

// Changes are the records that wait for one flush of the progress to be stored.
type Changes []ref

// TakeChanges gives the changes since the last call. Call it together with [progress.Map.Flush].
func (r *Records) TakeChanges(now Time) Changes {
	changes := r.storing
	if r.storing = nil; r.guard.DisabledBySimulator(noLockWhileStoring) {
		r.Stored(changes, now)
		return nil
	}
	return changes
}

// Stored lets records go on, once their changes are committed.
func (r *Records) Stored(changes Changes, now Time) {
	for _, at := range changes {
		switch p, i := r.table.at(at); p.states[i] {
		case settling:
			r.forget(at)
		case releasing:
			r.backOff(at, now)
		case rejecting:
			r.table.setState(at, letter)
		default:
			assert.Failf("offset %d of a share-partition was being stored, and is in state %d", p.offsets[i], p.states[i])
		}
	}
}

// forget drops a settled record, and lets the next of its key go on.
func (r *Records) forget(at ref) {
	p, i := r.table.at(at)
	if p.flags[i]&preceded != 0 {
		r.table.setState(at, settledEarly)
		return
	}
	for p.flags[i]&followed != 0 {
		next := ref(p.links[i])
		r.table.free(at)
		at = next
		p, i = r.table.at(at)
		if p.flags[i] &^= preceded; p.states[i] == behindKey {
			r.makeAvailable(at)
		}
		if p.states[i] != settledEarly {
			return
		}
	}
	if p.flags[i]&keyed != 0 {
		r.keys.remove(p.links[i])
	}
	r.table.free(at)
}

// remove settles a record that has left the log.
func (r *Records) remove(at ref) {
	offset := r.table.offset(at)
	r.progress.Remove(offset, offset+1)
	r.beginChange(at, settling)
}

// RemoveBelow settles the records that retention has removed. One that a member holds is
// settled when it comes back, unless the member accepts it.
func (r *Records) RemoveBelow(logStart ids.Offset) {
	r.logStart = logStart
	r.Remove([]progress.Range{{To: logStart}})
}

// Remove settles the records in the ranges, which are in order and have left the log. It reports
// whether that was all: it passes over a record that a member holds, or that is being stored.
func (r *Records) Remove(gone []progress.Range) (all bool) {
	all = true
	r.table.each(func(at ref, s state) {
		offset := r.table.offset(at)
		i := sort.Search(len(gone), func(i int) bool { return gone[i].To > offset })
		switch {
		case i == len(gone) || offset < gone[i].From || s == settling || s == settledEarly:
		case s == acquired || s == releasing || s == rejecting || s == letter && r.letters[offset].writing:
			all = false
		default:
			delete(r.letters, offset)
			r.remove(at)
		}
	})
	r.ready.deleteFunc(func(at ref) bool { p, i := r.table.at(at); return p.states[i] != ready })
	return all
}

// Census counts the records by what they are doing.
type Census struct {
	All, Ready, Acquired, Storing           int
	Delayed, BackingOff, BehindKey, Letters int
}

// Census counts the records.
func (r *Records) Census() Census {
	c := &r.table.counts
	return Census{
		All: r.table.size, Ready: c[ready], Acquired: c[acquired], Storing: c[settling] + c[releasing] + c[rejecting],
		Delayed: c[delayed], BackingOff: c[backingOff], BehindKey: c[behindKey], Letters: c[letter],
	}
}
