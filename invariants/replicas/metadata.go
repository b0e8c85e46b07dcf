package replicas

import (
	"cmp"
	"slices"
	"strconv"

	"quipu/core/base/ids"
	"quipu/invariants"
)

// The promises that each change of the metadata is held to.
const (
	PromiseSameMetadata            = "nodes apply the same metadata"
	PromiseFencedStayOut           = "no fenced or stopping node joins an ISR"
	PromiseReassignmentKeepsCopies = "a move drops a good replica only when enough others are in sync"
	PromiseRacks                   = "a new partition uses as many racks as it can"
)

// MetadataApplied checks a node's metadata. Call it each time that has changed.
func (c *Checker) MetadataApplied(node ids.Node, m Metadata) *invariants.Violation {
	digest := digestOf(m)
	if first, ok := c.digests[m.Applied]; ok && first != digest {
		return invariants.Broken(PromiseSameMetadata, "node %d differs from another at Raft index %d: it has %+v", node, m.Applied, m)
	}
	c.digests[m.Applied] = digest
	if m.Applied <= c.latest.Applied {
		return nil
	}

	c.hadInitialLevel = c.hadInitialLevel || m.InitialFeatureLevel
	before, partitions := c.latest, map[ids.Partition]*partition{}
	for _, next := range m.Partitions {
		p := c.partitions[next.ID]
		if p == nil {
			if v := checkRacks(next, &before, &m); v != nil {
				return v
			}
			p = newPartition(next)
		}
		if v := cmp.Or(p.checkISRExpansion(next, before.Nodes, m.Nodes), p.checkRemovedReplicas(next, &before, &m), c.checkElection(p, next, &m)); v != nil {
			return v
		}
		c.setPartitionState(p, next)
		for _, r := range p.replicas {
			if p.Electable(r.node) {
				r.lastElectableEpoch = p.LeaderEpoch
			}
			// The replica will discard its log when it finds the flipped bit, even if it has rejoined the ISR since.
			r.damaged = r.damaged || c.hasBitFlip(p, r)
		}
		c.forgetRepairedDamage(p)
		partitions[next.ID] = p
	}
	c.latest, c.partitions = m, partitions

	// The change may have made a replica electable that lacks committed records.
	for _, state := range m.Partitions {
		if v := c.checkAllElectable(partitions[state.ID]); v != nil {
			return v
		}
	}
	return nil
}

// digestOf returns a short form of the metadata, to compare it between nodes.
func digestOf(m Metadata) string {
	var digest []byte
	add := func(n int64) { digest = append(digest, byte(n), byte(n>>8), byte(n>>16), byte(n>>24)) }
	for _, n := range m.Nodes {
		add(int64(n.ID))
		add(int64(n.Epoch))
		digest = strconv.AppendBool(strconv.AppendBool(digest, n.Fenced), n.Stopping)
	}
	for _, p := range m.Partitions {
		digest = append(append(digest, p.ID.Topic[:]...), p.Name...)
		for _, n := range []int64{int64(p.Leader), int64(p.LeaderEpoch), int64(p.LossEpoch), int64(p.PartitionEpoch), int64(p.AppliedMinISR)} {
			add(n)
		}
		for _, list := range [][]ids.Node{p.Replicas, p.ISR, p.Eligible, p.LastKnown, p.Restarted, p.Stale, p.From, p.To} {
			add(int64(len(list)))
			for _, node := range list {
				add(int64(node))
			}
		}
	}
	return string(digest)
}

// checkISRExpansion looks for a node that joined the ISR while it was fenced or stopping (KIP-841).
// Several records may lie between the two states, so the node must be the same in both.
func (p *partition) checkISRExpansion(next PartitionState, before, after []NodeState) *invariants.Violation {
	for _, n := range after {
		if (n.Fenced || n.Stopping) && slices.Contains(before, n) && slices.Contains(next.ISR, n.ID) && !slices.Contains(p.ISR, n.ID) {
			return p.broken(PromiseFencedStayOut, n.ID, "it is %+v, but joins the ISR, which becomes %v", n, next.ISR)
		}
	}
	return nil
}

// checkRemovedReplicas looks for a reassignment that removed an undamaged, electable replica and left
// the ISR under its minimum. It checks only a change made by one record: after several, the ISR may
// have shrunk for other reasons.
func (p *partition) checkRemovedReplicas(next PartitionState, before, after *Metadata) *invariants.Violation {
	if after.Applied != before.Applied+1 || len(next.ISR) >= next.MinISR || next.LossEpoch != p.LossEpoch {
		return nil
	}
	for _, node := range p.Replicas {
		if !slices.Contains(next.Replicas, node) && p.Electable(node) && !p.replicas[node].damagedSinceWhole {
			return p.broken(PromiseReassignmentKeepsCopies, node, "it is dropped, which leaves %v in sync of %v, and the minimum is %d", next.ISR, next.Replicas, next.MinISR)
		}
	}
	return nil
}

// checkRacks checks the placement of a new partition (KIP-36). It checks only a change made by
// one record: after several, other racks may have been available when the partition was placed.
func checkRacks(p PartitionState, before, after *Metadata) *invariants.Violation {
	if after.Applied != before.Applied+1 {
		return nil
	}
	all, used := map[string]bool{}, map[string]bool{}
	for _, rack := range after.AvailableRacks {
		all[rack] = true
	}
	for _, node := range p.Replicas {
		if rack, available := after.AvailableRacks[node]; available {
			used[rack] = true
		}
	}
	if len(used) < min(len(all), len(p.Replicas)) {
		return invariants.Broken(PromiseRacks, "%s could use %d racks, but is put on %v, which use %d: the racks are %v",
			p.Name, min(len(all), len(p.Replicas)), p.Replicas, len(used), after.AvailableRacks)
	}
	return nil
}

// setPartitionState takes over a partition's next state, and ends whatever lasted until the metadata said so.
func (c *Checker) setPartitionState(p *partition, next PartitionState) {
	replicaDiscarded := slices.ContainsFunc(p.Replicas, func(node ids.Node) bool {
		return !slices.Contains(next.Replicas, node) || slices.Contains(next.Stale, node) && !slices.Contains(p.Stale, node)
	})
	for _, node := range p.Replicas {
		r := p.replicas[node]
		if r == nil {
			continue
		}
		r.outOfISRSinceLoss = r.outOfISRSinceLoss && !slices.Contains(next.ISR, node)
		if !r.outOfISRSinceLoss && !slices.Contains(next.Replicas, node) {
			r.mustKeep = nil // A finished reassignment is a decision to delete a log that had caught up with the leader.
		}
	}
	p.compactedLate = p.compactedLate || next.Compacted && !p.Compacted
	p.PartitionState = next
	for _, node := range next.Replicas {
		r := p.replicas[node]
		if r == nil {
			r = &replica{node: node}
			r.damagedSinceWhole = c.wiped[node] // The cluster cannot know that the node had nothing of this partition yet.
			p.replicas[node] = r
		}
		if p.allowedLossEpoch == next.LeaderEpoch {
			r.log.matched = 0 // The committed log has started again.
		}
		r.onMetadata(node, &next)
	}
	p.noCompleteCopy = p.noCompleteCopy && (p.anyDamaged() || len(p.ISR) < len(p.Replicas))
	if replicaDiscarded {
		c.updateNoCompleteCopy(p)
	}
}
