package workload

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/invariants"
	"quipu/sim/client"
)

// drainPatience is how long a member trusts that what it has committed is still there.
const drainPatience = 20 * time.Second

// worker is an application that consumes in a group. Each life has a member and
// a consumer of its own, and remembers nothing of the last.
type worker struct {
	*actor
	book        *groupBook
	options     client.MemberOptions
	commitFirst bool

	member   *client.Member
	consumer *client.Consumer
	// next is how far it has got in each partition that it reads, and saved how far it has committed.
	next, saved map[client.Partition]int64
	// since is the epoch in which each partition was granted.
	since map[client.Partition]int32
	// doomed says that this life must end. See commit.
	doomed bool
	// late sends a delayed commit when its time has come.
	late func()
}

// takePart consumes until the group has drained its topics.
func takePart(a *actor) {
	knobs := a.plan.Knobs
	w := &worker{actor: a, book: a.groupBook(), commitFirst: knobs[knobCommitFirst] != 0}
	w.book.CommitsFirst = w.commitFirst
	session := milliseconds(max(knobs[knobSessionMs], 2000))
	w.options = client.MemberOptions{
		Group: w.book.Name, Topics: a.plan.Topics, Protocol: client.GroupProtocol(knobs[knobProtocol]), ByPattern: knobs[knobPattern] != 0,
		SessionTimeout: session, RebalanceTimeout: session * 3 / 4, Dropping: w.dropping, Granted: w.granted,
	}
	if knobs[knobStatic] != 0 {
		w.options.Instance = a.Name()
	}
	if knobs[knobRange] != 0 {
		w.options.Assignor = "range"
	}

	w.beBorn()
	whim := milliseconds(max(knobs[knobWhimMs], 1))
	for mishapAt := a.Now() + around(a.Rand(), whim); a.working(); a.rest() {
		if w.step(); knobs[knobWhimMs] > 0 && a.Now() >= mishapAt {
			w.mishap()
			mishapAt = a.Now() + around(a.Rand(), whim)
		}
	}
	for !w.book.drained {
		// A late commit may have taken an offset back. One that commits first has
		// none that are late, but a reported loss may have taken its offsets.
		if !w.commitFirst || a.Now() > a.run.finishedAt+drainPatience {
			clear(w.saved)
		}
		w.step()
		err := w.book.lag(a)
		w.book.drained = w.book.drained || err == nil
		a.doing = fmt.Sprintf("draining %s with %v: %v", w.book.Name, w.member.Owned(), err)
	}
	w.member.Leave()
}

func (w *worker) beBorn() {
	if w.member != nil && w.plan.Knobs[knobRolling] != 0 {
		w.options.Protocol = oneOf(w.Rand(), client.GroupProtocol(w.plan.Knobs[knobProtocol]), client.ServerSide)
	}
	w.member = client.NewMember(w.Client, w.options)
	w.consumer = client.NewConsumer(w.Client, client.ConsumerOptions{MaxWait: 200 * time.Millisecond, MinBytes: 1, MaxBytes: 2000})
	w.next, w.saved, w.since, w.doomed = map[client.Partition]int64{}, map[client.Partition]int64{}, map[client.Partition]int32{}, false
}

// mishap has the application stall, stop, or crash, or has one of its commits get stuck.
func (w *worker) mishap() {
	absence := around(w.Rand(), w.options.SessionTimeout)
	switch w.Rand().IntN(4) {
	case 0:
		w.count("members_stalled")
		w.Wait(&w.run.finished, absence)
		w.commit(w.next)
		return
	case 1:
		w.delayCommit()
		return
	case 2:
		w.count("members_left")
		w.member.Leave()
	default:
		w.count("members_crashed")
		w.delayCommit()
	}
	w.Close()
	if w.working() {
		w.Wait(&w.run.finished, absence/time.Duration(oneOf(w.Rand(), 1, 10)))
	}
	w.beBorn()
}

// delayCommit makes a commit that goes out only when the member, or its next
// life, is at work under another name or epoch.
func (w *worker) delayCommit() {
	as, since, offsets := w.member.Membership(), w.promised(), committed(w.next)
	if len(offsets) == 0 || w.commitFirst {
		return
	}
	w.late = func() {
		if now := w.member.Membership(); len(w.next) > 0 && (now.ID != as.ID || now.Epoch != as.Epoch) {
			w.late = nil
			w.book.commit(w.actor, as, since, offsets)
		}
	}
}

// step is one turn of the application's loop.
func (w *worker) step() {
	if w.doomed {
		w.Close()
		w.beBorn()
	}
	w.member.Poll()
	w.resume()
	if w.late != nil {
		w.late()
	}
	fetched := w.consumer.Poll(200 * time.Millisecond)
	for _, f := range fetched {
		w.noteRead(f, false)
	}
	reached := map[client.Partition]int64{}
	for p, next := range w.next {
		position, _ := w.consumer.Position(p)
		reached[p] = max(next, position)
	}
	if w.commitFirst {
		w.commit(reached)
	}
	w.process(fetched, reached)
	if !w.commitFirst && (chance(w.Rand(), 2) || !w.working()) {
		w.commit(w.next)
	}
}

// resume starts each new partition at the group's offset.
func (w *worker) resume() {
	fresh := slices.DeleteFunc(slices.Clone(w.member.Owned()), func(p client.Partition) bool { _, reading := w.next[p]; return reading })
	if len(fresh) == 0 {
		return
	}
	offsets, _ := w.book.fetchFromCoordinator(w.actor, fresh)
	for _, o := range offsets {
		if o.Offset < 0 {
			o.Offset = client.FromEarliest
		}
		w.consumer.Assign(o.Partition, o.Offset)
		w.next[o.Partition], w.saved[o.Partition] = o.Offset, o.Offset
	}
}

// process works on what was fetched. One that commits first must drop what it failed to commit.
func (w *worker) process(fetched []client.Fetched, reached map[client.Partition]int64) {
	cleared := func(p client.Partition) bool {
		_, reading := w.next[p]
		return reading && (!w.commitFirst || w.saved[p] == reached[p])
	}
	for _, f := range fetched {
		for _, r := range f.Records {
			// A consumer that has lost its place goes over old records again.
			if cleared(f.Partition) && int64(r.Offset) >= w.next[f.Partition] {
				w.book.Processed = append(w.book.Processed, invariants.Processing{Place: w.place(f.Partition, int64(r.Offset)), Member: w.Name(), At: w.Now()})
				w.count("records_processed")
			}
		}
	}
	for p, next := range w.next {
		if !cleared(p) {
			w.consumer.Assign(p, next)
			continue
		}
		if topic := w.run.plan.topic(p.Topic); reached[p] > next && (topic.compacted() || topic.trimmed()) {
			w.book.passed = append(w.book.passed, stretch{p, next, reached[p]})
		}
		w.next[p] = reached[p]
	}
}

// commit saves the positions that have moved.
//
// A commit without an answer may land after a later one, and take the offset
// back. That is harmless if records may repeat. If they may not, the member must
// never commit again: the group fences it before the partition has a new owner.
func (w *worker) commit(positions map[client.Partition]int64) {
	offsets := slices.DeleteFunc(committed(positions), func(o client.Committed) bool { return o.Offset == w.saved[o.Partition] })
	if len(offsets) == 0 || w.doomed {
		return
	}
	var failure error
	for i, err := range w.book.commit(w.actor, w.member.Membership(), w.promised(), offsets) {
		if err == nil {
			w.saved[offsets[i].Partition] = offsets[i].Offset
			continue
		}
		failure, w.doomed = err, w.doomed || w.commitFirst && client.MayHaveCommitted(err)
	}
	if failure != nil {
		w.member.Refused(failure)
	}
}

func committed(positions map[client.Partition]int64) (offsets []client.Committed) {
	for _, p := range slices.SortedFunc(maps.Keys(positions), client.Partition.Compare) {
		if positions[p] >= 0 {
			offsets = append(offsets, client.Committed{Partition: p, Offset: positions[p]})
		}
	}
	return offsets
}

// promised gives the partitions for which the protocol promises fencing.
func (w *worker) promised() map[client.Partition]int32 {
	promised := maps.Clone(w.since)
	maps.DeleteFunc(promised, func(_ client.Partition, epoch int32) bool { return epoch < 0 })
	return promised
}

func (w *worker) granted(as client.Membership, partitions []client.Partition) {
	grant := invariants.Grant{Claim: claim(as, as.Epoch), At: w.Now()}
	for _, p := range partitions {
		grant.Partitions = append(grant.Partitions, p.String())
		if slices.Contains(w.member.Owned(), p) {
			continue
		}
		// A heartbeat that is still on its way lacks this partition, and would disown it.
		if w.since[p] = as.Epoch; w.member.Haunted() {
			w.since[p] = -1
		}
	}
	w.book.Grants = append(w.book.Grants, grant)
	w.count("assignments")
}

func (w *worker) dropping(partitions []client.Partition, orderly bool) {
	if orderly && w.plan.Knobs[knobWhimMs] > 0 && w.working() && chance(w.Rand(), 8) {
		w.count("members_slow_to_let_go")
		w.Wait(&w.run.finished, around(w.Rand(), w.options.RebalanceTimeout))
	}
	if orderly {
		w.commit(w.next)
	}
	for _, p := range partitions {
		w.consumer.Unassign(p)
		delete(w.next, p)
		delete(w.saved, p)
		delete(w.since, p)
	}
}
