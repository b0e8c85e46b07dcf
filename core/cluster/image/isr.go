package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// FencedStayOut is the rule that keeps fenced and stopping nodes out of every ISR.
// A node that is cut off from the controller alone still fetches, so without it
// the leader adds that node straight back. It can then be elected, and never
// hears of it.
var FencedStayOut = guard.NewRule(7, "fenced-stay-out", "KIP-841")

// brokerEpochs: a follower catches up, and its leader proposes to add it. While
// the proposal is on its way, the follower loses its disk and registers again.
// Known by its node id alone, it would join the ISR with an empty log.
var brokerEpochs = guard.NewRule(8, "broker-epoch", "KIP-903")

var (
	markStaleProposal          = guard.NewMark("meta: an ISR proposal is overtaken by another change")
	markFencedProposed         = guard.NewMark("meta: an ISR proposal names a fenced or stopping node")
	markOldBrokerEpochProposed = guard.NewMark("meta: an ISR proposal names an earlier run of a node")
)

// ISRProposal is a leader's wish for a new ISR.
type ISRProposal struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// The proposal counts only while the partition has these epochs.
	LeaderEpoch    ids.LeaderEpoch    `cbor:"2,keyasint"`
	PartitionEpoch ids.PartitionEpoch `cbor:"3,keyasint"`
	ISR            []ISRMember        `cbor:"4,keyasint"`
	// Successor, unless nil, is to lead in the sender's place, if it can be elected.
	Successor *ids.Node `cbor:"5,keyasint,omitempty"`
	// HighWatermark is the sender's. A successor that has restarted must have reported as much.
	HighWatermark ids.Offset `cbor:"6,keyasint,omitempty"`
}

// ISRMember is a run of a node. Its epoch matters only if it is new to the ISR:
// a member that restarts is taken out, and that raises the partition's epoch.
type ISRMember struct {
	Node        ids.Node        `cbor:"1,keyasint"`
	BrokerEpoch ids.BrokerEpoch `cbor:"2,keyasint"`
}

// AlterPartition is one leader's proposals, each judged by itself.
type AlterPartition struct {
	Proposals []ISRProposal `cbor:"1,keyasint"`
}

func (r *AlterPartition) apply(t *transition) error {
	for _, proposal := range r.Proposals {
		isr, err := proposal.validate(t)
		t.result.Codes = append(t.result.Codes, apierr.Code(err))
		if err == nil {
			t.changePartition(proposal.Partition, func(d *partitionChange) {
				d.setISR(isr)
				d.bumpPartitionEpoch = true // so that no earlier proposal can still be accepted
				if proposal.Successor != nil {
					d.transferLeadership(*proposal.Successor, proposal.HighWatermark)
				}
			})
		}
	}
	return nil
}

func (d *partitionChange) transferLeadership(to ids.Node, highWatermark ids.Offset) {
	if r := d.logInfo(to); slices.Contains(d.RestartedELR, to) && (r == nil || r.State != LogSound || r.LogEndOffset < highWatermark) {
		return
	}
	if to != d.Leader && slices.Contains(d.isrAndELR(), to) && d.image.Node(to).Available() {
		d.removeFromISR(d.Leader)
		d.setLeader(to)
	}
}

func (r *ISRProposal) validate(t *transition) ([]ids.Node, error) {
	p := t.image.Partition(r.Partition)
	if p == nil {
		return nil, kerr.UnknownTopicID
	}
	if p.Leader != t.sender || p.LeaderEpoch != r.LeaderEpoch || p.PartitionEpoch != r.PartitionEpoch {
		t.guard.Reach(markStaleProposal)
		return nil, kerr.InvalidUpdateVersion
	}
	var isr []ids.Node
	for _, member := range r.ISR {
		if !slices.Contains(p.Replicas, member.Node) || slices.Contains(isr, member.Node) {
			return nil, kerr.InvalidRequest
		}
		if !slices.Contains(p.ISR, member.Node) && !member.mayJoinISR(t) {
			return nil, kerr.IneligibleReplica
		}
		isr = append(isr, member.Node)
	}
	if !slices.Contains(isr, p.Leader) {
		return nil, kerr.InvalidRequest
	}
	return isr, nil
}

func (m ISRMember) mayJoinISR(t *transition) bool {
	if t.guard.Holds(FencedStayOut) && !t.image.Node(m.Node).Available() {
		t.guard.Reach(markFencedProposed)
		return false
	}
	if t.guard.Holds(brokerEpochs) && t.image.BrokerEpoch(m.Node) != m.BrokerEpoch {
		t.guard.Reach(markOldBrokerEpochProposed)
		return false
	}
	return true
}

// ReportReplicaFailures says that the sender's replicas have failed, and may have lost records.
type ReportReplicaFailures struct {
	Failures []ReplicaFailure `cbor:"1,keyasint"`
}

// ReplicaFailure is one failed replica.
type ReplicaFailure struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Damaged says that synced data is wrong, so opening the log again will not help.
	Damaged bool `cbor:"2,keyasint,omitempty"`
	// Synced says that the replica had synced all that it acknowledged. Short of damage, it has then lost none of that.
	Synced bool `cbor:"3,keyasint,omitempty"`
}

func (r *ReportReplicaFailures) apply(t *transition) error {
	for _, failure := range r.Failures {
		if p := t.image.Partition(failure.Partition); p == nil || !slices.Contains(p.Replicas, t.sender) {
			continue
		}
		t.changePartition(failure.Partition, func(d *partitionChange) {
			d.removeFromISR(t.sender)
			// The node's broker epoch stays as it is. A new leader epoch makes
			// the leader forget how far this replica had come.
			d.bumpLeaderEpoch = true
			d.handleReplicaFailure(t.sender, failure)
		})
	}
	return nil
}

func (d *partitionChange) handleReplicaFailure(node ids.Node, failure ReplicaFailure) {
	initial := d.image.Level() < feature.Durability
	if failure.Synced && !failure.Damaged && !initial {
		d.requireLogComparison(node)
		return
	}
	d.removeFromELR(node)
	if failure.Damaged && initial {
		d.setStaleAtInitialLevel(node)
	} else if failure.Damaged {
		d.setStale(node)
	}
}

func (d *partitionChange) setStale(node ids.Node) {
	if !slices.Contains(d.ISR, node) && !slices.Contains(d.Stale, node) {
		// With a new leader epoch, a replica cannot fetch before it knows that it is stale.
		d.Stale, d.bumpLeaderEpoch = d.inReplicaOrder(d.Stale, node), true
	}
}

func (d *partitionChange) addUnaccounted(nodes ...ids.Node) {
	if d.image.Level() >= feature.Durability {
		d.Unaccounted = append(without(d.Unaccounted, nodes...), nodes...)
	}
}

// MarkStale says that replicas have been out of their ISRs for too long.
type MarkStale struct {
	Partitions []StaleReplicas `cbor:"1,keyasint"`
}

// StaleReplicas names the replicas of one partition. It counts only at that epoch.
type StaleReplicas struct {
	Partition      ids.Partition      `cbor:"1,keyasint"`
	PartitionEpoch ids.PartitionEpoch `cbor:"2,keyasint"`
	Nodes          []ids.Node         `cbor:"3,keyasint"`
}

// StaleCandidates lists the replicas that could be marked stale. While the ISR is under
// its minimum there are none: no copy can then be spared. A move's newcomer
// is not absent while its node runs, however long the copy takes.
func (im *Image) StaleCandidates(id ids.Partition) []ids.Node {
	p := im.Partition(id)
	if p == nil || p.Leader == ids.NoNode || len(p.ISR) < im.MinISR(id) {
		return nil
	}
	copying := filter(p.AddingReplicas(), func(n ids.Node) bool { return im.Node(n).Available() })
	return without(p.Replicas, slices.Concat(p.ISR, p.Stale, copying)...)
}

func (r *MarkStale) apply(t *transition) error {
	for _, absence := range r.Partitions {
		nodes := filter(t.image.StaleCandidates(absence.Partition), func(n ids.Node) bool { return slices.Contains(absence.Nodes, n) })
		if len(nodes) == 0 || t.image.Partition(absence.Partition).PartitionEpoch != absence.PartitionEpoch {
			continue
		}
		t.changePartition(absence.Partition, func(d *partitionChange) {
			for _, node := range nodes {
				d.setStale(node)
			}
		})
	}
	return nil
}

// ElectLeaders is a call for elections, by an operator or by the controller.
type ElectLeaders struct {
	Partitions []ids.Partition `cbor:"1,keyasint"`
	// Unclean gives a partition with no leader the best that is there now,
	// without waiting for a better. Otherwise its first replica takes over.
	Unclean bool `cbor:"2,keyasint,omitempty"`
}

func (r *ElectLeaders) apply(t *transition) error {
	elect := (*partitionChange).electPreferred
	if r.Unclean {
		elect = (*partitionChange).forceUncleanElection
	}
	for _, id := range r.Partitions {
		var err error = kerr.UnknownTopicOrPartition
		if t.image.Partition(id) != nil {
			t.changePartition(id, func(d *partitionChange) { err = elect(d) })
		}
		t.result.Codes = append(t.result.Codes, apierr.Code(err))
	}
	return nil
}

func (d *partitionChange) electPreferred() error {
	preferred := d.Replicas[0]
	if d.Leader == preferred {
		return kerr.ElectionNotNeeded
	}
	if !slices.Contains(d.ISR, preferred) || !d.image.Node(preferred).Available() {
		return kerr.PreferredLeaderNotAvailable
	}
	d.setLeader(preferred)
	return nil
}

func (d *partitionChange) forceUncleanElection() error {
	if d.Leader != ids.NoNode {
		return kerr.ElectionNotNeeded
	}
	if d.image.Level() < feature.Durability {
		d.electUncleanlyAtInitialLevel(slices.Concat(d.LastKnownELR, d.replicasAddingLast()))
	} else {
		d.electUncleanly()
	}
	if d.Leader == ids.NoNode {
		return kerr.EligibleLeadersNotAvailable
	}
	return nil
}
