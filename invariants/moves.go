package invariants

import "slices"

// PromiseReassignmentKeepsCopies is broken by a move that gives up a good replica too soon.
const PromiseReassignmentKeepsCopies = "a move drops a good replica only when enough others are in sync"

// checkDrops judges a change of replicas, if one record made it. After more, the
// ISR may since have shrunk for other reasons.
func (p *watchedPartition) checkDrops(state PartitionState, before, after *Metadata) *Violation {
	if after.Applied != before.Applied+1 || len(state.ISR) >= state.MinISR || state.LossEpoch != p.LossEpoch {
		return nil
	}
	for _, node := range p.Replicas {
		if !slices.Contains(state.Replicas, node) && p.electable(node) && !p.copies[node].everHit {
			return p.broken(PromiseReassignmentKeepsCopies, node, "it is dropped, which leaves %v in sync of %v, and the minimum is %d", state.ISR, state.Replicas, state.MinISR)
		}
	}
	return nil
}

// PromiseRacks is broken by a placement that one rack's failure hurts more than it must.
const PromiseRacks = "a new partition uses as many racks as it can"

// checkRacks judges a new partition, if it was made by the one record between two
// states of the metadata. After more, the nodes may be other than it found them.
func checkRacks(p PartitionState, before, after *Metadata) *Violation {
	if after.Applied != before.Applied+1 {
		return nil
	}
	all, used := map[string]bool{}, map[string]bool{}
	for _, rack := range after.AvailableRacks {
		all[rack] = true
	}
	for _, node := range p.Replicas {
		if rack, open := after.AvailableRacks[node]; open {
			used[rack] = true
		}
	}
	if len(used) < min(len(all), len(p.Replicas)) {
		return Broken(PromiseRacks, "%s is put on %v, and the racks are %v", p.Name, p.Replicas, after.AvailableRacks)
	}
	return nil
}
