package replicas

import (
	"fmt"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
)

// PromiseConvergence is broken if [Checker.WhyNotConverged] still has a reason long after the faults have ended.
const PromiseConvergence = "after healing, every partition has a leader, a full ISR and equal replicas"

// Checker checks all replicas of a cluster. Its two main inputs are [Checker.MetadataApplied]
// and [Checker.ObserveReplicas]. Each call does work only for what has changed since the last.
type Checker struct {
	disks map[ids.Node]disklog.Storage
	// latest is the newest metadata that any node has applied. No node can have acted on anything newer.
	latest Metadata
	// digests has a digest of the metadata at each Raft index.
	digests    map[uint64]string
	partitions map[ids.Partition]*partition
	// stops counts each node's ended processes.
	stops map[ids.Node]int
	// outages counts the times that a replica has gone out of service.
	outages int
	// wallMs is the furthest that any node's clock has been. No clock has been more than skewMs behind that.
	wallMs, skewMs int64
	losses         []Loss
	// wiped are the nodes that have lost their logs, and have yet to register.
	wiped map[ids.Node]bool
	// hadInitialLevel says that the cluster is, or once was, at the first feature level.
	hadInitialLevel bool
}

// partition is all that the checker knows of one partition.
type partition struct {
	PartitionState
	committed committedLog
	// replicas also keeps those that a reassignment has removed.
	replicas map[ids.Node]*replica
	leaders  map[ids.LeaderEpoch]process
	contents disklog.ContentsCache
	// unseenEnd is the furthest that a leader may have advanced the high watermark in the turn in which it failed.
	unseenEnd ids.Offset
	// logStartOffset is the highest that any replica has had, and that retention was found to allow.
	logStartOffset ids.Offset
	// deleteRecordsOffset is the highest offset that a client has given to DeleteRecords.
	deleteRecordsOffset ids.Offset
	// noCompleteCopy is set from when faults have left no complete copy, until all replicas are in the ISR.
	noCompleteCopy bool
	// undetectableLoss is set after a loss that no broker could see. The logs are not checked from then on.
	undetectableLoss bool
	// compactedLate says that cleanup.policy came to include compact during the run. The earlier records' keys are not known.
	compactedLate bool
	// allowedLossEpoch is the epoch of the last election that was allowed to lose records, or ids.NoEpoch.
	allowedLossEpoch ids.LeaderEpoch
}

// process is one run of a node, from a start to a stop.
type process struct {
	node ids.Node
	run  int
}

// replica is all that the checker knows of one node's copy of a partition.
type replica struct {
	node ids.Node
	// state is what the node last believed, and log what its files hold.
	state ReplicaState
	log   replicaLog
	damageState
	// checkedWith is what, besides state, the last check depended on.
	checkedWith checkInputs
	// lastOutage is the checker's count of outages as of this replica's last.
	lastOutage int

	// mustKeep are the committed batches that the replica had when an election gave them up.
	// Retention may still take those below maxLogStartOffset, the highest that it has had.
	mustKeep          []disklog.Batch
	maxLogStartOffset ids.Offset
	// outOfISRSinceLoss is set from that election until the replica is in the ISR again, or proposed for it.
	outOfISRSinceLoss bool
	// lastElectableEpoch is the last leader epoch in which it was in the ISR or eligible.
	lastElectableEpoch ids.LeaderEpoch
}

type checkInputs struct {
	raftIndex, diskChanges uint64
	damage                 damageState
}

// NewChecker returns a checker for the nodes that have these disks.
func NewChecker(disks map[ids.Node]disklog.Storage) *Checker {
	return &Checker{
		disks: disks, digests: map[uint64]string{}, partitions: map[ids.Partition]*partition{}, stops: map[ids.Node]int{}, wiped: map[ids.Node]bool{},
	}
}

func newPartition(state PartitionState) *partition {
	return &partition{
		PartitionState: state, replicas: map[ids.Node]*replica{}, leaders: map[ids.LeaderEpoch]process{},
		contents: disklog.ContentsCache{}, allowedLossEpoch: ids.NoEpoch,
	}
}

// broken returns a violation by the replica on a node, with the partition's state added.
func (p *partition) broken(promise string, node ids.Node, format string, args ...any) *invariants.Violation {
	return invariants.Broken(promise, "%s on node %d: %s (leader %d in epoch %d, ISR %v, eligible %v)",
		p.Name, node, fmt.Sprintf(format, args...), p.Leader, p.LeaderEpoch, p.ISR, p.Eligible)
}

// readDisk brings r.log up to date with the replica's files.
func (c *Checker) readDisk(p *partition, r *replica) {
	if r.log.Refresh(c.disks[r.node], disklog.Partition{ID: p.ID, LogStartOffset: p.logStartOffset, Compacted: p.Compacted, Imported: p.Imported, Cache: p.contents}) {
		r.log.matched, r.log.compactionUnchecked = 0, false
	}
}

// eachReplicaOn visits the replicas that a node has or once had.
func (c *Checker) eachReplicaOn(node ids.Node, visit func(*partition, *replica)) {
	for _, state := range c.latest.Partitions {
		if p := c.partitions[state.ID]; p.replicas[node] != nil {
			visit(p, p.replicas[node])
		}
	}
}

// NodeStopped records that a node's process has ended, for whatever reason.
func (c *Checker) NodeStopped(node ids.Node) {
	c.stops[node]++
	c.eachReplicaOn(node, func(_ *partition, r *replica) {
		c.countOutage(r)
		r.state = ReplicaState{}
		r.onProcessEnded()
	})
}

// ObserveClock records a time of day that a node's clock has shown, and that its retention may have acted on.
func (c *Checker) ObserveClock(wallMs int64) {
	c.wallMs = max(c.wallMs, wallMs)
	c.skewMs = max(c.skewMs, c.wallMs-wallMs)
}

// WhyNotConverged names a partition that lacks a leader, a full ISR or equal replicas. It returns "" if there is none.
func (c *Checker) WhyNotConverged() string {
	for _, state := range c.latest.Partitions {
		p := c.partitions[state.ID]
		if p.Leader == ids.NoNode || len(p.ISR) < len(p.Replicas) {
			return fmt.Sprintf("%s has leader %d, ISR %v of %v, eligible %v, last known %v", p.Name, p.Leader, p.ISR, p.Replicas, p.Eligible, p.LastKnown)
		}
		end := p.committed.end
		if p.undetectableLoss {
			end = p.replicas[p.Leader].state.LogEndOffset
		}
		for _, node := range p.Replicas {
			r := p.replicas[node]
			if c.hasBitFlip(p, r) {
				return fmt.Sprintf("%s still has a damaged batch on node %d", p.Name, node)
			}
			s := r.state
			if !s.Ready || s.LeaderEpoch != p.LeaderEpoch || s.Leading != (node == p.Leader) || s.LogEndOffset != end || s.HighWatermark != end {
				return fmt.Sprintf("each replica of %s should be ready in epoch %d under leader %d, with its high watermark and its log's end at %d, but node %d has %+v",
					p.Name, p.LeaderEpoch, p.Leader, end, node, s)
			}
		}
	}
	return ""
}

// LatestMetadata returns the newest metadata that any node has applied.
func (c *Checker) LatestMetadata() *Metadata { return &c.latest }

// HighWatermark returns the highest high watermark of any replica of a partition.
func (c *Checker) HighWatermark(id ids.Partition) ids.Offset { return c.partitions[id].committed.end }

// CommittedLog returns every batch that has been below a partition's high watermark, or nil if the partition is deleted.
func (c *Checker) CommittedLog(id ids.Partition) []disklog.Batch {
	if p := c.partitions[id]; p != nil {
		return p.committed.batches
	}
	return nil
}

// LeaderLogEndOffset returns the log end offset of a partition's leader, or 0 if that is not known.
func (c *Checker) LeaderLogEndOffset(id ids.Partition) ids.Offset {
	if p := c.partitions[id]; p.replicas[p.Leader] != nil {
		return p.replicas[p.Leader].state.LogEndOffset
	}
	return 0
}

// CommittedBatches counts the batches in the committed logs of all partitions.
func (c *Checker) CommittedBatches() (count int) {
	for _, p := range c.partitions {
		count += len(p.committed.batches)
	}
	return count
}
