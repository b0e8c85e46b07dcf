package elections

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
)

// Kind is a kind of metadata record, by its name in KRaft where that has one.
type Kind string

// The kinds that the rules tell apart.
const (
	RegisterBroker     Kind = "RegisterBroker"
	FenceBroker        Kind = "FenceBroker"
	UnfenceBroker      Kind = "UnfenceBroker"
	ControlledShutdown Kind = "ControlledShutdown"
	ReplicaFailures    Kind = "ReportReplicaFailures"
	AlterPartition     Kind = "AlterPartition"
	ElectLeaders       Kind = "ElectLeaders"
	Reassign           Kind = "ReassignPartition"
	MarkStale          Kind = "MarkStale"
	CreateTopic        Kind = "CreateTopic"
	Other              Kind = "a record of another kind"
)

// Record is what the rules need to know of a committed Raft entry.
type Record struct {
	Kind Kind
	// Node is the one that is registered or fenced, or else the one that made the request, or ids.NoNode.
	Node ids.Node
	// Epoch is the broker epoch that the record takes that node to have.
	Epoch     ids.BrokerEpoch
	Proposals []Proposal
	// Topic and TopicID are of a new topic. Assigned says that its replicas were given.
	Topic    string
	TopicID  ids.Topic
	Assigned bool
}

// Proposal is a leader's request for another ISR.
type Proposal struct {
	Partition      ids.Partition
	LeaderEpoch    ids.LeaderEpoch
	PartitionEpoch ids.PartitionEpoch
	// ISR has each member's broker epoch.
	ISR       map[ids.Node]ids.BrokerEpoch
	Successor ids.Node
}

// checkNodes requires that a record changes only the node that it names, and only in that broker epoch.
func checkNodes(before, after *replicas.Metadata, record *Record) *invariants.Violation {
	for _, old := range before.Nodes {
		now, registered := after.Node(old.ID)
		named := record.Node == old.ID && record.Epoch == old.Epoch
		want := old
		want.Cordoned = now.Cordoned
		switch {
		case !registered:
			continue
		case !named:
		case record.Kind == FenceBroker:
			want.Fenced = true
		case now == want: // A request that is repeated, or a registration that is refused, does nothing.
		case record.Kind == UnfenceBroker:
			want.Fenced = false
		case record.Kind == ControlledShutdown:
			want.Stopping = true
		case record.Kind == RegisterBroker:
			want.Epoch, want.Fenced, want.Stopping = max(now.Epoch, old.Epoch+1), false, false
		}
		if now != want {
			return invariants.Broken(PromiseFencing, "Raft entry %d is %s, for node %d in broker epoch %d. After it node %d should be %+v, but is %+v",
				after.Applied, record.Kind, record.Node, record.Epoch, old.ID, want, now)
		}
	}
	return nil
}

// change is what one record has done to one partition.
type change struct {
	*Checker
	now       time.Duration
	old, next *replicas.PartitionState
	metadata  *replicas.Metadata
	record    *Record
	// registers says that the record has given a node a new broker epoch.
	registers bool
}

func (c change) broken(promise, format string, args ...any) *invariants.Violation {
	return invariants.Broken(promise, "%s: %s. Raft entry %d, which is %s, changes it from (%s) to (%s)",
		c.old.Name, fmt.Sprintf(format, args...), c.metadata.Applied, c.record.Kind, describe(c.old), describe(c.next))
}

func (c change) check() *invariants.Violation {
	if c.old.PartitionEpoch == c.next.PartitionEpoch && c.old.Leader == c.next.Leader && slices.Equal(c.old.Replicas, c.next.Replicas) &&
		slices.Equal(c.old.Stale, c.next.Stale) && len(c.old.ISR) == len(c.next.ISR) && !c.registers {
		return nil
	}
	proposal := c.currentProposal()
	return cmp.Or(c.checkISR(proposal), c.checkLeader(proposal), c.checkEligible(), c.checkStale(), c.checkReassignment())
}

// currentProposal gives the record's proposal for the partition, if it is from its leader and names its
// epochs. A leader may put a handover and a change of the ISR in one record, and then one of them is accepted.
func (c change) currentProposal() (current *Proposal) {
	for i := range c.record.Proposals {
		p := &c.record.Proposals[i]
		if p.Partition == c.old.ID && c.record.Node == c.old.Leader && p.LeaderEpoch == c.old.LeaderEpoch && p.PartitionEpoch == c.old.PartitionEpoch &&
			(current == nil || c.checkISR(current) != nil || c.checkLeader(current) != nil) {
			current = p
		}
	}
	return current
}

// failed reports whether the record says that a node's replica can take no part for now.
func (c change) failed(node ids.Node) bool {
	return c.record.Node == node && slices.Contains([]Kind{RegisterBroker, FenceBroker, ControlledShutdown, ReplicaFailures}, c.record.Kind)
}

// handedOver reports whether the leader has named a successor, and no longer leads.
func (c change) handedOver(proposal *Proposal) bool {
	return proposal != nil && proposal.Successor != ids.NoNode && c.next.Leader != c.old.Leader
}

func (c change) checkISR(proposal *Proposal) *invariants.Violation {
	for _, node := range c.next.Replicas {
		was, is := slices.Contains(c.old.ISR, node), slices.Contains(c.next.ISR, node)
		state, _ := c.metadata.Node(node)
		epoch, proposed := ids.NoBrokerEpoch, was
		if proposal != nil {
			epoch, proposed = proposal.ISR[node]
		}
		restarted := c.registers && c.record.Node == node
		switch {
		case was && is && restarted && c.next.LeaderEpoch == c.old.LeaderEpoch:
			return c.broken(PromiseISR, "node %d has restarted, but stays in the ISR", node)
		case was && !is && proposed && !c.failed(node) && !c.handedOver(proposal):
			return c.broken(PromiseISR, "node %d leaves the ISR, though it has not failed and its leader has not asked for that in this partition epoch", node)
		case was || !is || node == c.next.Leader && node != c.old.Leader:
		case !proposed || epoch != state.Epoch:
			return c.broken(PromiseISR, "node %d joins the ISR, though its leader has not asked for that in this partition epoch and in broker epoch %d", node, state.Epoch)
		}
	}
	return nil
}

func (c change) checkLeader(proposal *Proposal) *invariants.Violation {
	old, leader := c.old.Leader, c.next.Leader
	switch {
	case leader == old:
		return nil
	case c.handedOver(proposal) && (leader == proposal.Successor || !slices.Contains(c.next.Replicas, proposal.Successor)):
		return nil
	case c.record.Kind == ElectLeaders && leader == c.next.Replicas[0]:
	case old != ids.NoNode && !c.failed(old) && slices.Contains(c.next.Replicas, old):
		return c.broken(PromiseLeader, "node %d has neither failed nor handed over, but loses the leadership", old)
	}
	for _, node := range c.next.Replicas[:max(slices.Index(c.next.Replicas, leader), 0)] {
		if slices.Contains(c.next.ISR, node) || !slices.Contains(c.old.ISR, leader) && mayLeadAtOnce(c.next, c.metadata, node) {
			return c.broken(PromiseLeader, "node %d comes first and could lead, but node %d is elected", node, leader)
		}
	}
	return nil
}

// checkEligible requires that a replica which leaves an ISR under its minimum is remembered. It has every
// committed record, and the partition may have no other leader to wait for.
func (c change) checkEligible() *invariants.Violation {
	if len(c.next.ISR) >= c.next.AppliedMinISR || c.next.LossEpoch != c.old.LossEpoch || c.next.AppliedMinISR != c.old.AppliedMinISR {
		return nil
	}
	for _, node := range c.next.Replicas {
		mayHaveLostData := c.record.Node == node && (c.record.Kind == RegisterBroker || c.record.Kind == ReplicaFailures)
		comparedAndFoundShort := slices.Contains(c.next.LastKnown, node) && (len(c.next.ISR) == 0 || !slices.Contains(c.old.ISR, c.next.Leader))
		if c.old.Electable(node) && !c.next.Electable(node) && !mayHaveLostData && !comparedAndFoundShort {
			return c.broken(PromiseEligible, "node %d has every committed record and the ISR is under its minimum of %d, but it is no longer electable", node, c.next.AppliedMinISR)
		}
	}
	return nil
}

func (c change) checkStale() *invariants.Violation {
	for _, node := range c.next.Replicas {
		since, hadReplica := c.outOfISRSince[replica{c.old.ID, node}]
		added, was, is := !slices.Contains(c.old.Replicas, node), slices.Contains(c.old.Stale, node), slices.Contains(c.next.Stale, node)
		switch {
		case (added || is && !was) && c.next.LeaderEpoch == c.old.LeaderEpoch:
			return c.broken(PromiseEpochs, "node %d is added or becomes stale, but the leader epoch stays", node)
		case (was || added && hadReplica) && !is && !slices.Contains(c.next.ISR, node):
			return c.broken(PromiseStale, "node %d may have an old log and has not rejoined the ISR, but is not stale", node)
		case !is || was || c.record.Kind != MarkStale:
		case len(c.old.ISR) < c.old.AppliedMinISR:
			return c.broken(PromiseStale, "the ISR is under its minimum, so no copy can be spared, but node %d becomes stale", node)
		default:
			if limit := c.terms.Duration("replica.stale.time.ms"); c.now-since < limit {
				return c.broken(PromiseStale, "replica.stale.time.ms is %v, but node %d becomes stale after %v out of the ISR", limit, node, c.now-since)
			}
		}
	}
	return nil
}

// checkReassignment looks at a partition whose replicas have changed. Its replication factor, and so its
// default minimum ISR, is that of the replicas that it had before, until the reassignment ends.
func (c change) checkReassignment() *invariants.Violation {
	from := c.old.Replicas
	if c.old.From != nil {
		from = c.old.From
	}
	if c.next.From != nil && (!slices.Equal(c.next.From, from) || slices.ContainsFunc(from, func(n ids.Node) bool { return !slices.Contains(c.next.Replicas, n) })) {
		return c.broken(PromiseMove, "its reassignment began on %v and has not ended, but the metadata has it begin on %v", from, c.next.From)
	}
	for _, node := range c.next.Replicas {
		if c.next.From == nil && !slices.Contains(from, node) && !slices.Contains(c.next.ISR, node) {
			return c.broken(PromiseMove, "node %d is new and not in the ISR, but the reassignment ends", node)
		}
	}
	return nil
}
