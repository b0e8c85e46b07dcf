package workload

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/invariants/groups"
	"quipu/sim/client"
)

// recommitAfter is how long a member trusts that what it has committed is still there.
const recommitAfter = 20 * time.Second

// groupConsumer is an application that consumes in a group. Each life has a member and
// a consumer of its own, and remembers nothing of the last.
type groupConsumer struct {
	*process
	group       *groupChecker
	options     client.MemberOptions
	commitFirst bool

	member   *client.Member
	consumer *client.Consumer
	// next is how far it has got in each partition that it reads, and saved how far it has committed.
	next, committed map[client.Partition]int64
	// assignedInEpoch is the epoch in which each partition was granted.
	assignedInEpoch map[client.Partition]int32
	// mustRestart says that this life must end. See commit.
	mustRestart bool
	// sendDelayedCommit sends a delayed commit when its time has come.
	sendDelayedCommit func()
}

// runGroupConsumer consumes until the group has drained its topics.
func runGroupConsumer(a *process) {
	knobs := a.plan.Knobs
	w := &groupConsumer{process: a, group: a.groupChecker(), commitFirst: knobs[knobCommitFirst] != 0}
	w.group.CommitsBeforeProcessing = w.commitFirst
	session := milliseconds(max(knobs[knobSessionMs], 2000))
	w.options = client.MemberOptions{
		Group: w.group.Name, Topics: a.plan.Topics, Protocol: client.GroupProtocol(knobs[knobProtocol]), ByPattern: knobs[knobPattern] != 0,
		SessionTimeout: session, RebalanceTimeout: session * 3 / 4, OnRevoked: w.onRevoked, OnAssigned: w.onAssigned,
	}
	if knobs[knobStatic] != 0 {
		w.options.InstanceID = a.Name()
	}
	if knobs[knobRange] != 0 {
		w.options.Assignor = "range"
	}

	w.restart()
	whim := milliseconds(max(knobs[knobFaultMs], 1))
	for mishapAt := a.Now() + randomDuration(a.Rand(), whim); a.working(); a.pause() {
		if w.pollOnce(); knobs[knobFaultMs] > 0 && a.Now() >= mishapAt {
			w.injectFault()
			mishapAt = a.Now() + randomDuration(a.Rand(), whim)
		}
	}
	for !w.group.drained {
		// A late commit may have taken an offset back. One that commits first has
		// none that are late, but a reported loss may have taken its offsets.
		if !w.commitFirst || a.Now() > a.run.finishedAt+recommitAfter {
			clear(w.committed)
		}
		w.pollOnce()
		err := w.group.checkDrained(a)
		w.group.drained = w.group.drained || err == nil
		a.activity = fmt.Sprintf("draining %s with %v: %v", w.group.Name, w.member.Owned(), err)
	}
	w.member.Leave()
}

func (w *groupConsumer) restart() {
	if w.member != nil && w.plan.Knobs[knobRolling] != 0 {
		w.options.Protocol = oneOf(w.Rand(), client.GroupProtocol(w.plan.Knobs[knobProtocol]), client.ConsumerProtocol)
	}
	w.member = client.NewMember(w.Client, w.options)
	w.consumer = client.NewConsumer(w.Client, client.ConsumerOptions{MaxWait: 200 * time.Millisecond, MinBytes: 1, MaxBytes: 2000})
	w.next, w.committed, w.assignedInEpoch, w.mustRestart = map[client.Partition]int64{}, map[client.Partition]int64{}, map[client.Partition]int32{}, false
}

// injectFault has the application stall, stop, or crash, or has one of its commits get stuck.
func (w *groupConsumer) injectFault() {
	absence := randomDuration(w.Rand(), w.options.SessionTimeout)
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
	w.restart()
}

// delayCommit makes a commit that goes out only when the member, or its next
// life, is at work under another name or epoch.
func (w *groupConsumer) delayCommit() {
	as, since, offsets := w.member.Membership(), w.fencedPartitions(), toOffsets(w.next)
	if len(offsets) == 0 || w.commitFirst {
		return
	}
	w.sendDelayedCommit = func() {
		if now := w.member.Membership(); len(w.next) > 0 && (now.ID != as.ID || now.Epoch != as.Epoch) {
			w.sendDelayedCommit = nil
			w.group.commit(w.process, as, since, offsets)
		}
	}
}

// pollOnce is one turn of the application's loop.
func (w *groupConsumer) pollOnce() {
	if w.mustRestart {
		w.Close()
		w.restart()
	}
	w.member.Poll()
	w.startNewPartitions()
	if w.sendDelayedCommit != nil {
		w.sendDelayedCommit()
	}
	fetched := w.consumer.Poll(200 * time.Millisecond)
	for _, f := range fetched {
		w.recordRead(f, false)
	}
	reached := map[client.Partition]int64{}
	for p, next := range w.next {
		position, _ := w.consumer.Position(p)
		reached[p] = max(next, position)
	}
	if w.commitFirst {
		w.commit(reached)
	}
	w.processRecords(fetched, reached)
	if !w.commitFirst && (chance(w.Rand(), 2) || !w.working()) {
		w.commit(w.next)
	}
}

// startNewPartitions starts each new partition at the group's offset.
func (w *groupConsumer) startNewPartitions() {
	fresh := slices.DeleteFunc(slices.Clone(w.member.Owned()), func(p client.Partition) bool { _, reading := w.next[p]; return reading })
	if len(fresh) == 0 {
		return
	}
	offsets, _ := w.group.fetchFromCoordinator(w.process, fresh)
	for _, o := range offsets {
		if o.Offset < 0 {
			o.Offset = client.FromEarliest
		}
		w.consumer.Assign(o.Partition, o.Offset)
		w.next[o.Partition], w.committed[o.Partition] = o.Offset, o.Offset
	}
}

// processRecords works on what was fetched. One that commits first must drop what it failed to commit.
func (w *groupConsumer) processRecords(fetched []client.FetchResult, reached map[client.Partition]int64) {
	cleared := func(p client.Partition) bool {
		_, reading := w.next[p]
		return reading && (!w.commitFirst || w.committed[p] == reached[p])
	}
	for _, f := range fetched {
		for _, r := range f.Records {
			// A consumer that has lost its place goes over old records again.
			if cleared(f.Partition) && int64(r.Offset) >= w.next[f.Partition] {
				w.group.Processed = append(w.group.Processed, groups.Processing{Position: w.position(f.Partition, int64(r.Offset)), Member: w.Name(), At: w.Now()})
				w.count("records_processed")
			}
		}
	}
	for p, next := range w.next {
		if !cleared(p) {
			w.consumer.Assign(p, next)
			continue
		}
		if topic := w.run.plan.topic(p.Topic); reached[p] > next && (topic.compacted() || topic.hasRetention()) {
			w.group.consumedRanges = append(w.group.consumedRanges, offsetRange{p, next, reached[p]})
		}
		w.next[p] = reached[p]
	}
}

// commit saves the positions that have moved.
//
// A commit without an answer may land after a later one, and take the offset
// back. That is harmless if records may repeat. If they may not, the member must
// never commit again: the group fences it before the partition has a new owner.
func (w *groupConsumer) commit(positions map[client.Partition]int64) {
	offsets := slices.DeleteFunc(toOffsets(positions), func(o client.CommittedOffset) bool { return o.Offset == w.committed[o.Partition] })
	if len(offsets) == 0 || w.mustRestart {
		return
	}
	var failure error
	for i, err := range w.group.commit(w.process, w.member.Membership(), w.fencedPartitions(), offsets) {
		if err == nil {
			w.committed[offsets[i].Partition] = offsets[i].Offset
			continue
		}
		failure, w.mustRestart = err, w.mustRestart || w.commitFirst && client.MayHaveCommitted(err)
	}
	if failure != nil {
		w.member.HandleError(failure)
	}
}

func toOffsets(positions map[client.Partition]int64) (offsets []client.CommittedOffset) {
	for _, p := range slices.SortedFunc(maps.Keys(positions), client.Partition.Compare) {
		if positions[p] >= 0 {
			offsets = append(offsets, client.CommittedOffset{Partition: p, Offset: positions[p]})
		}
	}
	return offsets
}

// fencedPartitions gives the partitions for which the protocol promises fencing.
func (w *groupConsumer) fencedPartitions() map[client.Partition]int32 {
	promised := maps.Clone(w.assignedInEpoch)
	maps.DeleteFunc(promised, func(_ client.Partition, epoch int32) bool { return epoch < 0 })
	return promised
}

func (w *groupConsumer) onAssigned(as client.Membership, partitions []client.Partition) {
	grant := groups.Assignment{Membership: toMembership(as, as.Epoch), At: w.Now()}
	for _, p := range partitions {
		grant.Partitions = append(grant.Partitions, p.String())
		if slices.Contains(w.member.Owned(), p) {
			continue
		}
		// A heartbeat that is still on its way lacks this partition, and would disown it.
		if w.assignedInEpoch[p] = as.Epoch; w.member.LateHeartbeatPossible() {
			w.assignedInEpoch[p] = -1
		}
	}
	w.group.Assignments = append(w.group.Assignments, grant)
	w.count("assignments")
}

func (w *groupConsumer) onRevoked(partitions []client.Partition, orderly bool) {
	if orderly && w.plan.Knobs[knobFaultMs] > 0 && w.working() && chance(w.Rand(), 8) {
		w.count("members_slow_to_let_go")
		w.Wait(&w.run.finished, randomDuration(w.Rand(), w.options.RebalanceTimeout))
	}
	if orderly {
		w.commit(w.next)
	}
	for _, p := range partitions {
		w.consumer.Unassign(p)
		delete(w.next, p)
		delete(w.committed, p)
		delete(w.assignedInEpoch, p)
	}
}
