package elections

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
	"quipu/invariants/terms"
)

// The promises that the metadata is held to.
const (
	PromiseSettings  = "a cluster goes by the settings that it was given, and by the documented defaults"
	PromiseLeader    = "a partition is led by the first of its ISR, or else by the first eligible replica that runs"
	PromiseISR       = "an ISR has only available nodes, and changes only for a cause"
	PromiseEligible  = "replicas are eligible while, and only while, the ISR is under its minimum"
	PromiseStale     = "a replica is stale after replica.stale.time.ms or when it returns to a node, and is then not electable"
	PromiseFencing   = "a node is fenced, and registered, only in the broker epoch that the record names"
	PromiseEpochs    = "a change of a partition's replicas, or of which are stale, begins a new leader epoch"
	PromisePlacement = "a new topic's replicas and leaders are spread evenly over the available nodes"
	PromiseMove      = "a reassignment keeps the old replicas until the new ones are in the ISR"
)

// Checker checks the metadata of one cluster.
type Checker struct {
	terms *terms.Terms
	// outOfISRSince has an entry for each node that has had a replica of a partition. It is inISR while that is in the ISR.
	outOfISRSince map[replica]time.Duration
}

type replica struct {
	partition ids.Partition
	node      ids.Node
}

const inISR time.Duration = -1

// NewChecker returns a checker for a cluster under those terms.
func NewChecker(t *terms.Terms) *Checker {
	return &Checker{terms: t, outOfISRSince: map[replica]time.Duration{}}
}

// Check checks the newest metadata, at the time at which the first node applied it. The record
// is the one that led there from before, or nil if several did.
func (c *Checker) Check(now time.Duration, before, after *replicas.Metadata, record *Record) (v *invariants.Violation) {
	registers := false
	if record != nil {
		old, _ := before.Node(record.Node)
		next, _ := after.Node(record.Node)
		registers = record.Kind == RegisterBroker && next.Epoch != old.Epoch
		v = checkNodes(before, after, record)
		if len(after.Partitions) > len(before.Partitions) {
			v = cmp.Or(v, c.checkNewTopic(after, record))
		}
	}
	for _, n := range after.Nodes {
		if n.Cordoned && !c.terms.MayBeCordoned() {
			v = cmp.Or(v, invariants.Broken(PromiseSettings, "nobody has set cordoned.log.dirs, but node %d is cordoned", n.ID))
		}
	}
	earlier := make(map[ids.Partition]*replicas.PartitionState, len(before.Partitions))
	for i := range before.Partitions {
		earlier[before.Partitions[i].ID] = &before.Partitions[i]
	}
	for i := range after.Partitions {
		p := &after.Partitions[i]
		v = cmp.Or(v, checkState(p, after))
		old := earlier[p.ID]
		if old != nil && record != nil {
			v = cmp.Or(v, change{c, now, old, p, after, record, registers}.check())
		}
		if old == nil || old.PartitionEpoch != p.PartitionEpoch {
			c.noteISR(now, p)
		}
	}
	return v
}

func (c *Checker) noteISR(now time.Duration, p *replicas.PartitionState) {
	for _, node := range p.Replicas {
		key := replica{p.ID, node}
		if since, known := c.outOfISRSince[key]; slices.Contains(p.ISR, node) {
			c.outOfISRSince[key] = inISR
		} else if !known || since == inISR {
			c.outOfISRSince[key] = now
		}
	}
}

func checkState(p *replicas.PartitionState, m *replicas.Metadata) *invariants.Violation {
	broken := func(promise, format string, args ...any) *invariants.Violation {
		return invariants.Broken(promise, "%s at Raft index %d: %s (%s)", p.Name, m.Applied, fmt.Sprintf(format, args...), describe(p))
	}
	if p.MinISR == p.GreatestMinISR && p.AppliedMinISR != p.MinISR {
		return broken(PromiseSettings, "its settings make min.insync.replicas %d, but the metadata has %d", p.MinISR, p.AppliedMinISR)
	}
	if p.AppliedMinISR < p.MinISR || p.AppliedMinISR > p.GreatestMinISR {
		return broken(PromiseSettings, "its settings make min.insync.replicas at least %d and at most %d, but the metadata has %d", p.MinISR, p.GreatestMinISR, p.AppliedMinISR)
	}
	if len(p.ISR) >= p.AppliedMinISR && len(p.Eligible)+len(p.LastKnown) > 0 {
		return broken(PromiseEligible, "the ISR has reached its minimum of %d, so records are committed without the others, but some are still listed", p.AppliedMinISR)
	}
	for _, node := range p.Replicas {
		switch {
		case slices.Contains(p.ISR, node) && !m.IsAvailable(node):
			return broken(PromiseISR, "node %d is fenced, stopping or unknown, but is in the ISR", node)
		case slices.Contains(p.Stale, node) && p.Electable(node):
			return broken(PromiseStale, "node %d is stale, but could be elected", node)
		case p.Leader == ids.NoNode && (slices.Contains(p.ISR, node) || mayLeadAtOnce(p, m, node)):
			return broken(PromiseLeader, "node %d is available and could lead, but nobody does", node)
		}
	}
	return nil
}

// mayLeadAtOnce reports whether a node is an available eligible replica whose log need not be compared.
func mayLeadAtOnce(p *replicas.PartitionState, m *replicas.Metadata, node ids.Node) bool {
	return slices.Contains(p.Eligible, node) && !slices.Contains(p.Restarted, node) && m.IsAvailable(node)
}

func describe(p *replicas.PartitionState) string {
	return fmt.Sprintf("leader %d in epoch %d, ISR %v of %v, eligible %v, last known %v, stale %v", p.Leader, p.LeaderEpoch, p.ISR, p.Replicas, p.Eligible, p.LastKnown, p.Stale)
}

// checkNewTopic checks the replication factor and the placement of a topic that the record has created.
func (c *Checker) checkNewTopic(m *replicas.Metadata, record *Record) *invariants.Violation {
	if record.Kind != CreateTopic {
		return nil
	}
	held, led, factor := map[ids.Node]int{}, map[ids.Node]int{}, 0
	for _, p := range m.Partitions {
		if p.ID.Topic == record.TopicID {
			factor = len(p.Replicas)
			led[p.Replicas[0]]++
			for _, node := range p.Replicas {
				held[node]++
			}
		}
	}
	if factors := c.terms.ReplicationFactors(record.Topic); factor > 0 && len(factors) > 0 && !slices.Contains(factors, factor) {
		return invariants.Broken(PromiseSettings, "%s was to have one of the replication factors %v, but has %d", record.Topic, slices.Compact(factors), factor)
	}
	if record.Assigned || factor == 0 || len(m.AvailableRacks) > 0 {
		return nil
	}
	return checkSpread(record.Topic, m, factor, held, led)
}

// checkSpread is given how many of a new topic's replicas each node holds and leads.
func checkSpread(topic string, m *replicas.Metadata, factor int, held, led map[ids.Node]int) *invariants.Violation {
	var replicaCounts, leaderCounts []int
	elsewhere := len(held)
	for _, n := range m.Nodes {
		if m.IsAvailable(n.ID) && !n.Cordoned {
			replicaCounts, leaderCounts = append(replicaCounts, held[n.ID]), append(leaderCounts, led[n.ID])
			elsewhere -= min(held[n.ID], 1)
		}
	}
	uneven := func(counts []int) bool { return slices.Max(counts)-slices.Min(counts) > 1 }
	if len(replicaCounts) >= factor && (elsewhere > 0 || uneven(replicaCounts) || uneven(leaderCounts)) {
		return invariants.Broken(PromisePlacement, "the nodes are %+v, but %s has so many replicas on each: %v, and so many leaders: %v", m.Nodes, topic, held, led)
	}
	return nil
}
