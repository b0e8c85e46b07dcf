package invariants

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"quipu/core/base/ids"
)

// The promises that [Replicas] holds a cluster to.
const (
	PromiseElectable     = "every replica that could be elected holds every committed record"
	PromiseAgreement     = "replicas agree below their high watermarks"
	PromiseOneLeader     = "an epoch has one leader"
	PromiseLeaderWaits   = "a leader waits for every replica that could be elected"
	PromiseEnoughCopies  = "a committed record is on min.insync.replicas replicas"
	PromiseSameMetadata  = "nodes apply the same metadata"
	PromiseFencedStayOut = "no fenced or stopping node joins an ISR"
	PromiseValuesSurvive = "compaction keeps the committed value of each key"
	PromiseRetention     = "retention takes nothing early"
	PromiseConvergence   = "after healing, every partition has a leader, a full ISR and equal replicas"
)

// Replicas checks a cluster from the inside, all through a run. It is told what
// each node believes, and compares that with the bytes on the disks, which it
// parses itself. Each call does work only for what has changed since the last.
type Replicas struct {
	storage map[ids.Node]Storage
	// latest is the newest metadata that any node has applied. No node can have
	// acted on anything newer.
	latest     Metadata
	digests    map[uint64]string
	partitions map[ids.Partition]*watchedPartition
	// runs counts each node's ended processes.
	runs map[ids.Node]int
	// wall is the furthest that any node's clock has been.
	// No clock has been more than skew behind that.
	wall, skew   int64
	lossReported bool
	// wiped are the nodes that have lost their logs, and have yet to register.
	wiped map[ids.Node]bool
	// beganInitial says that the cluster has had the first feature level.
	beganInitial bool
}

// watchedPartition is all that is known of one partition.
type watchedPartition struct {
	PartitionState
	ledger ledger
	// start is the highest log start offset that retention was found to allow.
	// Below deleted, a client has asked for the records to go.
	start, deleted ids.Offset
	leaders        map[ids.LeaderEpoch]leaderRun
	copies         map[ids.Node]*watchedCopy
	decoded        map[storedBatch]*contents
	// overdrawn is set from when faults have left no whole copy, until all replicas are in sync.
	overdrawn bool
	// unjudged is set after a loss that no broker could see.
	unjudged bool
	// lostAt is the epoch of the last election that was allowed to lose records, or ids.NoEpoch.
	lostAt ids.LeaderEpoch
}

type leaderRun struct {
	node ids.Node
	run  int
}

type watchedCopy struct {
	node  ids.Node
	state ReplicaState
	log   diskLog
	damage
	// owed are committed batches that it had when an election gave them up. Below trimmed,
	// the highest start that it has shown, retention may have taken them.
	owed    []storedBatch
	trimmed ids.Offset
	// passedOver is set from that election until the replica is in the ISR again.
	passedOver bool
	// judged is what the state was last judged against.
	judged circumstances
}

type circumstances struct {
	applied, changes uint64
	damage
}

// NewReplicas makes a checker for the nodes that have these disks.
func NewReplicas(storage map[ids.Node]Storage) *Replicas {
	return &Replicas{
		storage: storage, digests: map[uint64]string{}, partitions: map[ids.Partition]*watchedPartition{}, runs: map[ids.Node]int{},
		wiped: map[ids.Node]bool{},
	}
}

// LatestMetadata is the newest metadata that any node has applied.
func (c *Replicas) LatestMetadata() *Metadata { return &c.latest }

func (p *watchedPartition) broken(promise string, node ids.Node, format string, args ...any) *Violation {
	return &Violation{Promise: promise, Detail: fmt.Sprintf("%s on node %d: %s (leader %d in epoch %d, ISR %v, eligible %v)",
		p.Name, node, fmt.Sprintf(format, args...), p.Leader, p.LeaderEpoch, p.ISR, p.Eligible)}
}

// MetadataApplied takes a node's metadata, each time that it has changed.
func (c *Replicas) MetadataApplied(node ids.Node, m Metadata) *Violation {
	digest := digestOf(m)
	if first, ok := c.digests[m.Applied]; ok && first != digest {
		return &Violation{Promise: PromiseSameMetadata, Detail: fmt.Sprintf("node %d differs from another at Raft index %d: it has %+v", node, m.Applied, m)}
	}
	c.digests[m.Applied] = digest
	if m.Applied <= c.latest.Applied {
		return nil
	}
	c.beganInitial = c.beganInitial || m.InitialFeatureLevel
	earlier, partitions := c.latest, map[ids.Partition]*watchedPartition{}
	for _, state := range m.Partitions {
		p := c.partitions[state.ID]
		if p == nil {
			if v := checkRacks(state, &earlier, &m); v != nil {
				return v
			}
			p = &watchedPartition{
				PartitionState: state, leaders: map[ids.LeaderEpoch]leaderRun{}, copies: map[ids.Node]*watchedCopy{}, lostAt: ids.NoEpoch,
			}
		}
		if v := cmp.Or(p.checkJoins(state, earlier.Nodes, m.Nodes), p.checkDrops(state, &earlier, &m), c.followElection(p, state, &m)); v != nil {
			return v
		}
		c.update(p, state)
		for _, held := range p.copies {
			// It will discard its log when it finds the damage, whatever it has joined since.
			held.lost = held.lost || c.isFlipped(p, held)
		}
		partitions[state.ID] = p
	}
	c.latest, c.partitions = m, partitions
	for _, state := range m.Partitions {
		if v := c.checkElectable(partitions[state.ID]); v != nil {
			return v
		}
	}
	return nil
}

// digestOf is a short form of the metadata that differs whenever that does.
func digestOf(m Metadata) string {
	var numbers []byte
	add := func(n int64) { numbers = append(numbers, byte(n), byte(n>>8), byte(n>>16), byte(n>>24)) }
	for _, n := range m.Nodes {
		add(int64(n.ID))
		add(int64(n.Epoch))
		numbers = strconv.AppendBool(strconv.AppendBool(numbers, n.Fenced), n.Stopping)
	}
	for _, p := range m.Partitions {
		numbers = append(append(numbers, p.ID.Topic[:]...), p.Name...)
		for _, n := range []int64{int64(p.Leader), int64(p.LeaderEpoch), int64(p.LossEpoch), int64(p.MinISR)} {
			add(n)
		}
		for _, list := range [][]ids.Node{p.Replicas, p.ISR, p.Eligible, p.LastKnown, p.Restarted, p.Stale} {
			add(int64(len(list)))
			for _, node := range list {
				add(int64(node))
			}
		}
	}
	return string(numbers)
}

// checkJoins looks for a node that has joined the ISR while it was unavailable,
// in one run, both before and after.
func (p *watchedPartition) checkJoins(state PartitionState, before, after []NodeState) *Violation {
	for _, n := range after {
		if (n.Fenced || n.Stopping) && slices.Contains(before, n) && slices.Contains(state.ISR, n.ID) && !slices.Contains(p.ISR, n.ID) {
			return p.broken(PromiseFencedStayOut, n.ID, "it is %+v, and the ISR becomes %v", n, state.ISR)
		}
	}
	return nil
}

func (c *Replicas) update(p *watchedPartition, state PartitionState) {
	givenUp := slices.ContainsFunc(p.Replicas, func(node ids.Node) bool {
		return !slices.Contains(state.Replicas, node) || slices.Contains(state.Stale, node) && !slices.Contains(p.Stale, node)
	})
	for _, node := range p.Replicas {
		held := p.copies[node]
		if held == nil {
			continue
		}
		if held.passedOver = held.passedOver && !slices.Contains(state.ISR, node); !held.passedOver && !slices.Contains(state.Replicas, node) {
			held.owed = nil // a finished move is a decision to delete a log that has caught up with the leader
		}
	}
	p.PartitionState = state
	for _, node := range state.Replicas {
		if p.copies[node] == nil {
			p.copies[node] = &watchedCopy{node: node}
			p.copies[node].everHit = c.wiped[node] // the cluster cannot know that it had nothing of this yet
		}
		if p.lostAt == state.LeaderEpoch {
			p.copies[node].log.compared = 0
		}
		p.copies[node].listed(&state)
	}
	if p.overdrawn = p.overdrawn && (p.anyHarmed() || len(p.ISR) < len(p.Replicas)); givenUp {
		c.lookForWholeCopy(p)
	}
}

// NodeStopped says that a node's process has ended, for whatever reason.
func (c *Replicas) NodeStopped(node ids.Node) {
	c.runs[node]++
	c.eachCopy(node, func(_ *watchedPartition, held *watchedCopy) {
		held.state = ReplicaState{}
		held.processEnded()
	})
}

func (c *Replicas) eachCopy(node ids.Node, visit func(*watchedPartition, *watchedCopy)) {
	for _, state := range c.latest.Partitions {
		if p := c.partitions[state.ID]; p.copies[node] != nil {
			visit(p, p.copies[node])
		}
	}
}

// ObserveClock takes a time of day that a node's clock has shown, and that it may have acted on.
func (c *Replicas) ObserveClock(wall int64) {
	c.wall = max(c.wall, wall)
	c.skew = max(c.skew, c.wall-wall)
}

// ObserveReplicas takes the state of a node's replicas, and its time of day. Call it
// after Applied, whenever the node is at rest and before others hear from it.
func (c *Replicas) ObserveReplicas(node ids.Node, wall int64, replicas []ReplicaState) *Violation {
	c.ObserveClock(wall)
	storage := c.storage[node]
	for i := range replicas {
		state := &replicas[i]
		p := c.partitions[state.Partition]
		if p == nil || p.copies[node] == nil {
			continue // The topic has been deleted, and this node has yet to hear.
		}
		held := p.copies[node]
		held.observed(state)
		held.trimmed = max(held.trimmed, state.LogStartOffset)
		now := circumstances{c.latest.Applied, storage.Changes(p.ID), held.damage}
		if now == held.judged && state.equal(&held.state) {
			continue
		}
		// A replica may commit and expire records in the very turn in which it is closed.
		// After that turn, its offsets say nothing of its files.
		known := state.Ready || state.Closed && !held.state.Closed && !held.unreadable()
		waitsFor := append(held.state.WaitsFor[:0], state.WaitsFor...)
		held.state, held.judged = *state, now
		held.state.WaitsFor = waitsFor
		if v := c.checkLeader(p, held); v != nil {
			return v
		}
		// A spoiled log that nobody trusts may be from any time, and have gaps.
		if p.unjudged || held.spoiled && !p.electable(node) {
			continue
		}
		if v := c.checkWatermark(p, held, known); v != nil {
			return v
		}
		if v := cmp.Or(c.checkHolds(p, held), p.checkStable(held)); v != nil {
			return v
		}
	}
	return nil
}

func (c *Replicas) checkLeader(p *watchedPartition, held *watchedCopy) *Violation {
	state := &held.state
	if !state.Leading {
		return nil
	}
	self := leaderRun{held.node, c.runs[held.node]}
	if first, ok := p.leaders[state.LeaderEpoch]; !ok {
		p.leaders[state.LeaderEpoch] = self
	} else if first != self {
		return p.broken(PromiseOneLeader, held.node, "it leads epoch %d, which a process on node %d has led", state.LeaderEpoch, first.node)
	}
	for _, member := range p.ISR {
		if state.LeaderEpoch == p.LeaderEpoch && member != held.node && !slices.Contains(state.WaitsFor, member) {
			return p.broken(PromiseLeaderWaits, held.node, "it waits only for %v", state.WaitsFor)
		}
	}
	return nil
}

// checkWatermark compares what a replica takes for committed with the ledger,
// and enters what is new, if its offsets are known.
func (c *Replicas) checkWatermark(p *watchedPartition, held *watchedCopy, known bool) *Violation {
	state := &held.state
	// After a loss, the watermarks of others are from a history that has ended.
	current := p.lostAt == ids.NoEpoch || state.Leading && state.LeaderEpoch >= p.lostAt
	follows := state.LeaderEpoch >= p.lostAt && p.electable(held.node) && p.ledger.inherited != ids.NoOffset
	// One that could be elected has cut that history off. It is ahead of the ledger
	// if it committed in the turn in which it ceased to lead.
	current = current || follows && state.HighWatermark > max(p.ledger.end, p.ledger.inherited)
	if !known || !current && !follows {
		return nil
	}
	held.log.refresh(c.storage[held.node], p)
	if !current {
		return c.checkStart(p, held)
	}
	if p.ledger.inherited == ids.NoOffset {
		p.ledger.end, p.ledger.inherited = held.log.start, max(state.LogEndOffset, state.EpochStartOffset)
		p.start = state.LogStartOffset
	}
	grew := state.HighWatermark > p.ledger.end
	if grew {
		entered := slices.Concat(c.enterTrimmed(p, held), p.ledger.extend(c.readableLog(p, held), state.HighWatermark, c.wall))
		p.ledger.endInheritance(entered, p.lostAt)
		if v := p.checkSequences(held.node, entered); v != nil {
			return v
		}
	}
	if !held.unreadable() {
		// A log that has started over may have no file yet.
		if limit := state.HighWatermark; limit > state.LogStartOffset {
			if difference := p.ledger.compare(&held.log, limit, p.Compacted); difference != "" {
				return p.broken(PromiseAgreement, held.node, "its watermark is %d, but %s", limit, difference)
			}
		}
	}
	if v := c.checkStart(p, held); v != nil || !grew {
		return v
	}
	if v := c.checkElectable(p); v != nil {
		return v
	}
	return c.checkCopies(p, held.node)
}

// checkStart judges a start that is ahead of all others. Each replica runs retention by itself.
func (c *Replicas) checkStart(p *watchedPartition, held *watchedCopy) *Violation {
	if start := held.state.LogStartOffset; start > p.start {
		if early := p.checkRetention(start, held, c.wall); early != "" {
			return p.broken(PromiseRetention, held.node, "%s", early)
		}
		p.start = start
	}
	return nil
}

// enterTrimmed enters, from another electable copy, what a replica committed and deleted
// before it was next seen.
func (c *Replicas) enterTrimmed(p *watchedPartition, held *watchedCopy) []storedBatch {
	gone := min(held.log.start, held.state.HighWatermark)
	if gone <= p.ledger.end {
		return nil
	}
	for _, node := range p.Replicas {
		other := p.copies[node]
		if !p.electable(node) || other.excused() {
			continue
		}
		other.log.refresh(c.storage[node], p)
		if other.log.start <= p.ledger.end && other.log.end >= gone {
			return p.ledger.extend(&other.log, gone, c.wall)
		}
	}
	return nil
}

// readableLog is the leader's log or, if a failed sync has left holes in that,
// the log of a follower that it waited for.
func (c *Replicas) readableLog(p *watchedPartition, leader *watchedCopy) *diskLog {
	for _, node := range leader.state.WaitsFor {
		if other := p.copies[node]; leader.unreadable() && !other.excused() {
			other.log.refresh(c.storage[node], p)
			return &other.log
		}
	}
	return &leader.log
}

func (c *Replicas) checkElectable(p *watchedPartition) *Violation {
	for _, node := range p.Replicas {
		if v := c.checkHolds(p, p.copies[node]); v != nil {
			return v
		}
	}
	return nil
}

// checkHolds checks a copy against the whole ledger, if it could be elected.
func (c *Replicas) checkHolds(p *watchedPartition, held *watchedCopy) *Violation {
	if !p.electable(held.node) || held.excused() || p.unjudged || p.ledger.end <= p.start {
		return nil
	}
	log := &held.log
	log.refresh(c.storage[held.node], p)
	if difference := p.ledger.compare(log, p.ledger.end, p.Compacted); difference != "" {
		return p.broken(PromiseElectable, held.node, "%s", difference)
	}
	if log.start > p.start {
		if early := p.checkRetention(log.start, held, c.wall); early != "" {
			return p.broken(PromiseElectable, held.node, "%s", early)
		}
	}
	return c.checkCompaction(p, held)
}

// checkCopies counts the replicas that hold what has just been committed.
func (c *Replicas) checkCopies(p *watchedPartition, leader ids.Node) *Violation {
	if p.ledger.end <= p.ledger.inherited {
		return nil
	}
	holders := 0
	for _, node := range p.Replicas {
		held := p.copies[node]
		held.log.refresh(c.storage[node], p)
		// One that was hit may have said that it had the records just before.
		if held.everHit || held.log.end >= p.ledger.end {
			holders++
		}
	}
	if holders < p.MinISR {
		return p.broken(PromiseEnoughCopies, leader, "it commits offset %d with %d copies, and the minimum is %d", p.ledger.end-1, holders, p.MinISR)
	}
	return nil
}

// WhyNotConverged says why the cluster has not converged, or gives "" if it has.
func (c *Replicas) WhyNotConverged() string {
	for _, state := range c.latest.Partitions {
		p := c.partitions[state.ID]
		if p.Leader == ids.NoNode || len(p.ISR) < len(p.Replicas) {
			return fmt.Sprintf("%s has leader %d, ISR %v of %v, eligible %v, last known %v", p.Name, p.Leader, p.ISR, p.Replicas, p.Eligible, p.LastKnown)
		}
		end := p.ledger.end
		if p.unjudged {
			end = p.copies[p.Leader].state.LogEndOffset
		}
		for _, node := range p.Replicas {
			held := p.copies[node]
			if c.isFlipped(p, held) {
				return fmt.Sprintf("%s still has a damaged batch on node %d", p.Name, node)
			}
			s := held.state
			if !s.Ready || s.LeaderEpoch != p.LeaderEpoch || s.Leading != (node == p.Leader) || s.LogEndOffset != end || s.HighWatermark != s.LogEndOffset {
				return fmt.Sprintf("%s is committed up to %d in epoch %d under leader %d, and node %d has %+v", p.Name, p.ledger.end, p.LeaderEpoch, p.Leader, node, s)
			}
		}
	}
	return ""
}

// HighWatermark is the offset after all that a partition has committed.
func (c *Replicas) HighWatermark(id ids.Partition) ids.Offset { return c.partitions[id].ledger.end }

// LeaderLogEndOffset is the end of the log of a partition's leader, or 0 if that is not known.
func (c *Replicas) LeaderLogEndOffset(id ids.Partition) ids.Offset {
	if p := c.partitions[id]; p.copies[p.Leader] != nil {
		return p.copies[p.Leader].state.LogEndOffset
	}
	return 0
}

// CommittedBatches counts the batches that have been committed in all partitions.
func (c *Replicas) CommittedBatches() (batches int) {
	for _, p := range c.partitions {
		batches += len(p.ledger.batches)
	}
	return batches
}
