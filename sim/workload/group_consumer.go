package workload

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/invariants/groups"
	"quipu/sim/client"
)

// recommitAfter is how long after [Run.Finish] a member trusts that the offsets which it committed are still there.
const recommitAfter = 20 * time.Second

// groupConsumer is an application that consumes in a group. At each restart it gets a new
// member and a new consumer, and forgets its positions.
type groupConsumer struct {
	*process
	group       *groupChecker
	options     client.MemberOptions
	commitFirst bool

	member   *client.Member
	consumer *client.Consumer
	// next is the next offset to process in each partition that is being read, and committed the last offset committed.
	next, committed map[client.Partition]int64
	// assignedInEpoch is the epoch in which each partition was assigned, or -1 where no fencing is promised.
	assignedInEpoch map[client.Partition]int32
	// mustRestart says that this member may never commit again. See commit.
	mustRestart bool
	// sendDelayedCommit, unless nil, sends the commit from delayCommit if its time has come.
	sendDelayedCommit func()
}

// runGroupConsumer consumes until the group has drained its topics.
func runGroupConsumer(proc *process) {
	knobs := proc.plan.Knobs
	g := &groupConsumer{process: proc, group: proc.groupChecker(), commitFirst: knobs[knobCommitFirst] != 0}
	g.group.CommitsBeforeProcessing = g.commitFirst
	session := milliseconds(max(knobs[knobSessionMs], 2000))
	g.options = client.MemberOptions{
		Group: g.group.Name, Topics: proc.plan.Topics, Protocol: client.GroupProtocol(knobs[knobProtocol]), ByPattern: knobs[knobPattern] != 0,
		SessionTimeout: session, RebalanceTimeout: session * 3 / 4, OnRevoked: g.onRevoked, OnAssigned: g.onAssigned,
	}
	if knobs[knobStatic] != 0 {
		g.options.InstanceID = proc.Name()
	}
	if knobs[knobRange] != 0 {
		g.options.Assignor = "range"
	}

	g.restart()
	meanInterval := milliseconds(max(knobs[knobFaultMs], 1))
	for faultAt := proc.Now() + randomDuration(proc.Rand(), meanInterval); proc.working(); proc.pause() {
		if g.pollOnce(); knobs[knobFaultMs] > 0 && proc.Now() >= faultAt {
			g.injectFault()
			faultAt = proc.Now() + randomDuration(proc.Rand(), meanInterval)
		}
	}
	for !g.group.drained {
		// Commit again, since a delayed commit may have moved an offset back. A member that commits
		// before processing has no delayed commits, but a reported loss may have taken its offsets.
		if !g.commitFirst || proc.Now() > proc.run.finishedAt+recommitAfter {
			clear(g.committed)
		}
		g.pollOnce()
		err := g.group.checkDrained(proc)
		g.group.drained = g.group.drained || err == nil
		proc.activity = fmt.Sprintf("draining %s with %v: %v", g.group.Name, g.member.Owned(), err)
	}
	g.member.Leave()
}

func (g *groupConsumer) restart() {
	if g.member != nil && g.plan.Knobs[knobRolling] != 0 {
		g.options.Protocol = oneOf(g.Rand(), client.GroupProtocol(g.plan.Knobs[knobProtocol]), client.ConsumerProtocol)
	}
	g.member = client.NewMember(g.Client, g.options)
	g.consumer = client.NewConsumer(g.Client, client.ConsumerOptions{MaxWait: 200 * time.Millisecond, MinBytes: 1, MaxBytes: 2000})
	g.next, g.committed, g.assignedInEpoch, g.mustRestart = map[client.Partition]int64{}, map[client.Partition]int64{}, map[client.Partition]int32{}, false
}

// injectFault has the application stall, leave or crash, or delays one of its commits.
func (g *groupConsumer) injectFault() {
	absence := randomDuration(g.Rand(), g.options.SessionTimeout)
	switch g.Rand().IntN(4) {
	case 0:
		g.count("members_stalled")
		g.Wait(&g.run.finished, absence)
		g.commit(g.next)
		return
	case 1:
		g.delayCommit()
		return
	case 2:
		g.count("members_left")
		g.member.Leave()
	default:
		g.count("members_crashed")
		g.delayCommit()
	}
	g.Close()
	if g.working() {
		g.Wait(&g.run.finished, absence/time.Duration(oneOf(g.Rand(), 1, 10)))
	}
	g.restart()
}

// delayCommit prepares a zombie's commit. It is sent only once the application is consuming
// under another member id or epoch, so the coordinator must fence it.
func (g *groupConsumer) delayCommit() {
	as, assignedInEpoch, offsets := g.member.Membership(), g.fencedPartitions(), toOffsets(g.next)
	if len(offsets) == 0 || g.commitFirst {
		return
	}
	g.sendDelayedCommit = func() {
		if now := g.member.Membership(); len(g.next) > 0 && (now.ID != as.ID || now.Epoch != as.Epoch) {
			g.sendDelayedCommit = nil
			g.group.commit(g.process, as, assignedInEpoch, offsets)
		}
	}
}

// pollOnce is one turn of the application's loop: poll, process and commit.
func (g *groupConsumer) pollOnce() {
	if g.mustRestart {
		g.Close()
		g.restart()
	}
	g.member.Poll()
	g.startNewPartitions()
	if g.sendDelayedCommit != nil {
		g.sendDelayedCommit()
	}
	fetched := g.consumer.Poll(200 * time.Millisecond)
	for _, f := range fetched {
		g.recordRead(f, false)
	}
	reached := map[client.Partition]int64{}
	for p, next := range g.next {
		position, _ := g.consumer.Position(p)
		reached[p] = max(next, position)
	}
	if g.commitFirst {
		g.commit(reached)
	}
	g.processRecords(fetched, reached)
	if !g.commitFirst && (chance(g.Rand(), 2) || !g.working()) {
		g.commit(g.next)
	}
}

// startNewPartitions starts each newly assigned partition at its committed offset.
func (g *groupConsumer) startNewPartitions() {
	fresh := slices.DeleteFunc(slices.Clone(g.member.Owned()), func(p client.Partition) bool { _, reading := g.next[p]; return reading })
	if len(fresh) == 0 {
		return
	}
	offsets, _ := g.group.fetchFromCoordinator(g.process, fresh)
	for _, o := range offsets {
		if o.Offset < 0 {
			o.Offset = client.FromEarliest
		}
		g.consumer.Assign(o.Partition, o.Offset)
		g.next[o.Partition], g.committed[o.Partition] = o.Offset, o.Offset
	}
}

// processRecords adds the fetched records to the history as processed. A member that commits before
// processing skips the partitions whose commit failed, and seeks back in them.
func (g *groupConsumer) processRecords(fetched []client.FetchResult, reached map[client.Partition]int64) {
	mayProcess := func(p client.Partition) bool {
		_, reading := g.next[p]
		return reading && (!g.commitFirst || g.committed[p] == reached[p])
	}
	for _, f := range fetched {
		for _, r := range f.Records {
			// A consumer whose position was reset fetches old records again.
			if mayProcess(f.Partition) && int64(r.Offset) >= g.next[f.Partition] {
				g.group.Processed = append(g.group.Processed, groups.Processing{Position: g.position(f.Partition, int64(r.Offset)), Member: g.Name(), At: g.Now()})
				g.count("records_processed")
			}
		}
	}
	for p, next := range g.next {
		if !mayProcess(p) {
			g.consumer.Assign(p, next)
			continue
		}
		if topic := g.run.plan.topic(p.Topic); reached[p] > next && (topic.compacted() || topic.hasRetention()) {
			g.group.consumedRanges = append(g.group.consumedRanges, offsetRange{p, next, reached[p]})
		}
		g.next[p] = reached[p]
	}
}

// commit commits the positions that have moved.
//
// A commit with an unknown outcome may take effect after a later one, and move the offset
// back. That is harmless if records may repeat. If they may not, the member must never
// commit again: the group fences it before the partition has a new owner.
func (g *groupConsumer) commit(positions map[client.Partition]int64) {
	offsets := slices.DeleteFunc(toOffsets(positions), func(o client.CommittedOffset) bool { return o.Offset == g.committed[o.Partition] })
	if len(offsets) == 0 || g.mustRestart {
		return
	}
	var failure error
	for i, err := range g.group.commit(g.process, g.member.Membership(), g.fencedPartitions(), offsets) {
		if err == nil {
			g.committed[offsets[i].Partition] = offsets[i].Offset
			continue
		}
		failure, g.mustRestart = err, g.mustRestart || g.commitFirst && client.MayHaveCommitted(err)
	}
	if failure != nil {
		g.member.HandleError(failure)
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

// fencedPartitions returns the epochs of the partitions for which the protocol promises fencing.
func (g *groupConsumer) fencedPartitions() map[client.Partition]int32 {
	promised := maps.Clone(g.assignedInEpoch)
	maps.DeleteFunc(promised, func(_ client.Partition, epoch int32) bool { return epoch < 0 })
	return promised
}

func (g *groupConsumer) onAssigned(as client.Membership, partitions []client.Partition) {
	assignment := groups.Assignment{Membership: toMembership(as, as.Epoch), At: g.Now()}
	for _, p := range partitions {
		assignment.Partitions = append(assignment.Partitions, p.String())
		if slices.Contains(g.member.Owned(), p) {
			continue
		}
		// A heartbeat that is still in flight lacks this partition, and would give it up behind the member's back.
		if g.assignedInEpoch[p] = as.Epoch; g.member.LateHeartbeatPossible() {
			g.assignedInEpoch[p] = -1
		}
	}
	g.group.Assignments = append(g.group.Assignments, assignment)
	g.count("assignments")
}

func (g *groupConsumer) onRevoked(partitions []client.Partition, orderly bool) {
	if orderly && g.plan.Knobs[knobFaultMs] > 0 && g.working() && chance(g.Rand(), 8) {
		g.count("members_slow_to_let_go")
		g.Wait(&g.run.finished, randomDuration(g.Rand(), g.options.RebalanceTimeout))
	}
	if orderly {
		g.commit(g.next)
	}
	for _, p := range partitions {
		g.consumer.Unassign(p)
		delete(g.next, p)
		delete(g.committed, p)
		delete(g.assignedInEpoch, p)
	}
}
