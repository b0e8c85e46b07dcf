package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// FencedStayOut is the rule that keeps nodes that are fenced or in controlled shutdown out of every ISR. A node
// that is cut off only from the controller still fetches, so its leader would otherwise add it straight back.
// It could then be elected, and never learn of that.
var FencedStayOut = guard.NewRule(7, "fenced-stay-out", "KIP-841")

// brokerEpochs: a replica joins the ISR only under the broker epoch in which it caught up. Otherwise it could
// lose its disk and register again while the leader's proposal is in flight, and join the ISR with an empty
// log.
var brokerEpochs = guard.NewRule(8, "broker-epoch", "KIP-903")

var (
	markStaleProposal          = guard.NewMark("meta: an ISR proposal is overtaken by another change")
	markFencedProposed         = guard.NewMark("meta: an ISR proposal names a fenced or stopping node")
	markOldBrokerEpochProposed = guard.NewMark("meta: an ISR proposal names an earlier run of a node")
)

// ISRProposal is a leader's request to shrink or expand the ISR of one partition.
type ISRProposal struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// The proposal is rejected unless the partition still has these epochs.
	LeaderEpoch    ids.LeaderEpoch    `cbor:"2,keyasint"`
	PartitionEpoch ids.PartitionEpoch `cbor:"3,keyasint"`
	ISR            []ISRMember        `cbor:"4,keyasint"`
	// Successor, unless nil, is to take over as leader, if it can be elected.
	Successor *ids.Node `cbor:"5,keyasint,omitempty"`
	// HighWatermark is the leader's. A successor that has restarted must have reported a log that reaches it.
	HighWatermark ids.Offset `cbor:"6,keyasint,omitempty"`
}

// ISRMember is a replica in a proposed ISR (KIP-903). BrokerEpoch is checked only if it is joining: a member
// that restarts is removed from the ISR, which raises the partition epoch and so rejects the proposal.
type ISRMember struct {
	Node        ids.Node        `cbor:"1,keyasint"`
	BrokerEpoch ids.BrokerEpoch `cbor:"2,keyasint"`
}

// AlterPartition carries one node's ISR proposals (KIP-497). Each is accepted or rejected by itself.
type AlterPartition struct {
	Proposals []ISRProposal `cbor:"1,keyasint"`
}

func (r *AlterPartition) apply(t *transition) error {
	for _, proposal := range r.Proposals {
		isr, err := proposal.validate(t)
		t.result.Codes = append(t.result.Codes, apierr.Code(err))
		if err == nil {
			t.changePartition(proposal.Partition, func(pc *partitionChange) {
				pc.setISR(isr)
				pc.bumpPartitionEpoch = true // so that no earlier proposal can still be accepted
				if proposal.Successor != nil {
					pc.transferLeadership(*proposal.Successor, proposal.HighWatermark)
				}
			})
		}
	}
	return nil
}

// transferLeadership makes another replica the leader, and takes the old leader out of the ISR. It does nothing
// unless that replica is available and has every record below the high watermark.
func (pc *partitionChange) transferLeadership(to ids.Node, highWatermark ids.Offset) {
	if r := pc.logInfo(to); slices.Contains(pc.RestartedELR, to) && (r == nil || r.State != LogSound || r.LogEndOffset < highWatermark) {
		return
	}
	if to != pc.Leader && slices.Contains(pc.isrAndELR(), to) && pc.image.Node(to).Available() {
		pc.removeFromISR(pc.Leader)
		pc.setLeader(to)
	}
}

// validate gives the proposed ISR, or the error code with which Kafka's controller would reject it.
func (r *ISRProposal) validate(t *transition) ([]ids.Node, error) {
	p := t.image.Partition(r.Partition)
	if p == nil {
		return nil, kerr.UnknownTopicID
	}
	if p.Leader != t.sender || p.LeaderEpoch != r.LeaderEpoch || p.PartitionEpoch != r.PartitionEpoch {
		t.guard.Cover(markStaleProposal)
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
	if t.guard.Enabled(FencedStayOut) && !t.image.Node(m.Node).Available() {
		t.guard.Cover(markFencedProposed)
		return false
	}
	if t.guard.Enabled(brokerEpochs) && t.image.BrokerEpoch(m.Node) != m.BrokerEpoch {
		t.guard.Cover(markOldBrokerEpochProposed)
		return false
	}
	return true
}
