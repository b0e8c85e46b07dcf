package inflight

import (
	"container/list"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/share/progress"
)

// A record that kills its member would come back without end if a closed session did not count as a
// delivery. And it would take the rest of its batch to the dead letters, unless its last delivery is alone.
var poisonGoesAlone = guard.NewRule(63, "poison-goes-alone", "apache/kafka#21092")

var (
	markExpired = guard.NewMark("share: an acquisition lock expired")
	markAlone   = guard.NewMark("share: a record's last delivery is alone")
)

const (
	// An acquisition ends at maxSpans, since each is a read of the log and a piece of the reply.
	maxSpans = 64
	// Batches that are at most spanGap offsets apart share a span.
	spanGap = 16
	// An acquisition ends once its spans cover this many offsets for each record that was asked for,
	// and at least minCovered. A member has to decode all of them to find its own.
	coveredPerRecord, minCovered = 8, 4096
)

// member is one that holds records.
type member struct {
	id    string
	holds int
	// acquiredAt is when it last got any.
	acquiredAt time.Duration
	// isolated says that it holds a suspect record on its last delivery, the one at isolatedAt.
	isolated   bool
	isolatedAt ids.Offset
}

// Lock is the acquisition lock on the records of one delivery, or of one renewal.
type Lock struct {
	// Spans are ranges of the log, in order, that hold the records. Each ends with a batch.
	Spans []progress.Range
	// Alone says that its one record must come in a reply without others.
	Alone bool

	member   *member
	holder   progress.Holder
	deadline time.Duration
	// offsets are in order. holds counts those of them that are still under this lock.
	offsets []ids.Offset
	holds   int
	element *list.Element
}

// holding is an acquired record.
type holding struct {
	at   ref
	lock *Lock
}

// Request is a member's wish for records.
type Request struct {
	Member     string
	Holder     progress.Holder
	MaxRecords int
	// Exact forbids going past MaxRecords to the end of a batch (KIP-1206).
	Exact bool
	// ReplyHasRecords and HoldsOthers are about all of the member's partitions. The second leaves out records
	// that it has lived with for a whole lock's time.
	ReplyHasRecords, HoldsOthers bool
}

// Range is a run of acquired records with one delivery count.
type Range struct {
	First, Last ids.Offset
	Deliveries  int16
}

// Acquirable is how many records could be acquired now.
func (r *Records) Acquirable() int {
	if len(r.letters) >= MaxLetters {
		return 0
	}
	return max(min(r.table.counts[ready], r.Settings.MaxRecordLocks-len(r.held)), 0)
}

// Holding is what a member holds.
type Holding struct {
	Records int
	// Since is when it last acquired any.
	Since time.Duration
	// Isolated says that it must be given nothing more, in any partition.
	Isolated bool
}

// Holding tells what a member holds.
func (r *Records) Holding(id string) Holding {
	if m := r.members[id]; m != nil {
		return Holding{m.holds, m.acquiredAt, m.isolated}
	}
	return Holding{}
}

func (r *Records) isLastDelivery(at ref) (last, isolated bool) {
	p, i := r.table.at(at)
	last = int(p.deliveries[i])+1 >= r.Settings.DeliveryCountLimit && r.guard.Enabled(poisonGoesAlone)
	return last, last && p.flags[i]&suspect != 0
}

// NextIsIsolated reports that the next record to be acquired goes only to a member that holds no others.
func (r *Records) NextIsIsolated() (isolated bool) {
	if r.Acquirable() > 0 {
		_, isolated = r.isLastDelivery(r.ready.first())
	}
	return isolated
}

// Acquire locks the lowest ready records for a member, or gives nil. [Records.Deliver] must follow.
//
// A record's last delivery comes in a reply of its own. If the one before may have killed its member, it goes only
// to a member that holds nothing, and that gets nothing more meanwhile: clients fetch ahead of their application.
func (r *Records) Acquire(request Request, now Time) (lock *Lock) {
	var covered, batchEnd ids.Offset
	room := r.Acquirable()
	for taken := 0; taken < room; taken++ {
		at := r.ready.first()
		p, i := r.table.at(at)
		offset := p.offsets[i]
		alone, isolated := r.isLastDelivery(at)
		if alone && (taken > 0 || request.ReplyHasRecords) || isolated && request.HoldsOthers || taken >= request.MaxRecords && (request.Exact || offset >= batchEnd) {
			break
		}
		if lock == nil {
			lock = r.newLock(request.Member, request.Holder, min(room, request.MaxRecords), now)
		}
		if offset >= batchEnd {
			if len(lock.Spans) == maxSpans || covered >= max(coveredPerRecord*ids.Offset(request.MaxRecords), minCovered) {
				break
			}
			batchEnd = offset + ids.Offset(p.batchRest[i])
			covered += lock.cover(offset, batchEnd)
		}
		r.ready.pop()
		r.table.setState(at, acquired)
		p.deliveries[i]++
		r.hold(at, offset, lock)
		lock.member.acquiredAt, r.acquiredEnd = now.Now, max(r.acquiredEnd, batchEnd)
		if alone {
			r.guard.Cover(markAlone)
			lock.Alone, lock.member.isolated, lock.member.isolatedAt = true, isolated, offset
			break
		}
	}
	return lock
}

// cover adds the rest of a batch to the spans, and tells by how many offsets they have grown.
func (l *Lock) cover(from, to ids.Offset) ids.Offset {
	if n := len(l.Spans); n > 0 && from <= l.Spans[n-1].To+spanGap {
		from, l.Spans[n-1].To = l.Spans[n-1].To, to
	} else {
		l.Spans = append(l.Spans, progress.Range{From: from, To: to})
	}
	return to - from
}

func (r *Records) newLock(id string, holder progress.Holder, size int, now Time) *Lock {
	m := r.members[id]
	if m == nil {
		m = &member{id: id}
		r.members[id] = m
	}
	lock := &Lock{member: m, holder: holder, offsets: make([]ids.Offset, 0, size)}
	r.startLock(lock, now)
	return lock
}

// startLock sets a lock's deadline, and puts it in its place among the others. That is last, unless the duration has been shortened.
func (r *Records) startLock(lock *Lock, now Time) {
	lock.deadline = now.Now + r.Settings.RecordLockDuration
	for before := r.locks.Back(); before != nil; before = before.Prev() {
		if before.Value.(*Lock).deadline <= lock.deadline {
			lock.element = r.locks.InsertAfter(lock, before)
			return
		}
	}
	lock.element = r.locks.PushFront(lock)
}

func (r *Records) hold(at ref, offset ids.Offset, lock *Lock) {
	r.held[offset], lock.offsets = holding{at, lock}, append(lock.offsets, offset)
	lock.holds++
	lock.member.holds++
}

// loosen counts one record less under a lock.
func (r *Records) loosen(lock *Lock) {
	if lock.holds--; lock.holds == 0 {
		r.locks.Remove(lock.element)
	}
	if lock.member.holds--; lock.member.holds == 0 {
		delete(r.members, lock.member.id)
	}
}

func (r *Records) unlock(offset ids.Offset, lock *Lock) {
	if delete(r.held, offset); offset == lock.member.isolatedAt {
		lock.member.isolated = false
	}
	r.loosen(lock)
}

// Deliver says that a lock's spans have been read below an offset. It gives the records there, and starts their
// time anew. The others are ready again, as if they had never been acquired.
func (r *Records) Deliver(lock *Lock, below ids.Offset, now Time) (ranges []Range, count int) {
	for _, offset := range lock.offsets {
		h := r.held[offset]
		if h.lock != lock { // it expired during the read
			continue
		}
		p, i := r.table.at(h.at)
		if offset >= below {
			p.deliveries[i]--
			r.unlock(offset, lock)
			r.makeAvailable(h.at)
			continue
		}
		count++
		if n := len(ranges); n > 0 && ranges[n-1].Last+1 == offset && ranges[n-1].Deliveries == int16(p.deliveries[i]) {
			ranges[n-1].Last = offset
		} else {
			ranges = append(ranges, Range{offset, offset, int16(p.deliveries[i])})
		}
	}
	if r.counts.Delivered += int64(count); lock.holds > 0 {
		r.locks.Remove(lock.element)
		r.startLock(lock, now)
	}
	return ranges, count
}

// Vanished settles those of a lock's records in [from, to) that a read has found to be gone.
func (r *Records) Vanished(lock *Lock, from, to ids.Offset) {
	for _, offset := range lock.offsets {
		if h := r.held[offset]; h.lock == lock && from <= offset && offset < to {
			r.unlock(offset, lock)
			r.remove(h.at)
		}
	}
}

func (r *Records) expireLocks(now Time) {
	for first := r.locks.Front(); first != nil && first.Value.(*Lock).deadline <= now.Now; first = r.locks.Front() {
		r.guard.Cover(markExpired)
		r.counts.Expired += r.endLock(first.Value.(*Lock), progress.Expired)
	}
}

// ReleaseAll ends the deliveries of all that a member holds, because its session has closed.
func (r *Records) ReleaseAll(id string) {
	for element := r.locks.Front(); element != nil && r.members[id] != nil; {
		lock := element.Value.(*Lock)
		if element = element.Next(); lock.member.id == id {
			r.counts.Abandoned += r.endLock(lock, progress.Closed)
		}
	}
}

func (r *Records) endLock(lock *Lock, cause progress.Cause) (ended int64) {
	for _, offset := range lock.offsets {
		if h := r.held[offset]; h.lock == lock {
			r.fail(offset, h, cause)
			ended++
		}
	}
	return ended
}

func (r *Records) markSuspect(at ref) {
	p, i := r.table.at(at)
	p.flags[i] |= suspect | abandoned
}

// fail ends a delivery without success. The record is delivered again, unless that was its last time or it is rejected.
func (r *Records) fail(offset ids.Offset, h holding, cause progress.Cause) {
	r.unlock(offset, h.lock)
	p, i := r.table.at(h.at)
	if p.flags[i] &^= suspect; cause == progress.Closed {
		r.markSuspect(h.at)
	}
	stored := progress.State{Deliveries: p.deliveries[i]}
	if cause != progress.Rejected && int(stored.Deliveries) < r.Settings.DeliveryCountLimit {
		r.beginChange(h.at, releasing)
	} else {
		stored.Cause, stored.Holder = cause, h.lock.holder
		r.letters[offset] = waitingLetter{at: h.at, state: stored}
		r.beginChange(h.at, rejecting)
	}
	r.progress.Set(offset, offset+1, stored)
}
