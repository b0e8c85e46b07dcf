package image

import (
	"slices"

	"quipu/core/base/assert"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// The checks of the invariants that are written on State and Partition. Each looks only at what a record
// changed. They hold at every feature level, and whichever safeguard is switched off: a record is validated
// before it changes anything, so only a mistake in this package can break one.

// assertValid checks a partition's state before it is stored in the image.
func (p *Partition) assertValid(id ids.Partition) {
	if p.Leader != ids.NoNode && !slices.Contains(p.ISR, p.Leader) {
		assert.Failf("partition %v: leader %d is not in the ISR %v", id, p.Leader, p.ISR)
	}
	lists := [...][]ids.Node{p.ISR, p.ELR, p.LastKnownELR}
	for i, list := range lists {
		for _, node := range list {
			if !slices.Contains(p.Replicas, node) {
				assert.Failf("partition %v: node %d is not among the replicas %v, but is in ISR %v, ELR %v or last known ELR %v",
					id, node, p.Replicas, p.ISR, p.ELR, p.LastKnownELR)
			}
			for _, earlier := range lists[:i] {
				if slices.Contains(earlier, node) {
					assert.Failf("partition %v: ISR %v, ELR %v and last known ELR %v are not disjoint", id, p.ISR, p.ELR, p.LastKnownELR)
				}
			}
		}
	}
}

// assertFollows checks a partition's epochs against the state that it replaces. Two leaders in one leader
// epoch would write different records that followers could not tell apart. Two ISRs in one partition epoch
// would let a proposal that was made for the first be applied to the second.
func (p *Partition) assertFollows(id ids.Partition, old *Partition) {
	if p.LeaderEpoch < old.LeaderEpoch || p.LeaderEpoch == old.LeaderEpoch && p.Leader != old.Leader {
		assert.Failf("partition %v: leader %d in leader epoch %d follows leader %d in leader epoch %d",
			id, p.Leader, p.LeaderEpoch, old.Leader, old.LeaderEpoch)
	}
	changed := p.LeaderEpoch != old.LeaderEpoch || !slices.Equal(p.ISR, old.ISR) || !slices.Equal(p.ELR, old.ELR)
	if p.PartitionEpoch < old.PartitionEpoch || p.PartitionEpoch == old.PartitionEpoch && changed {
		assert.Failf("partition %v: the partition epoch does not rise from %+v to %+v", id, *old, *p)
	}
}

// assertBrokerEpoch checks a registration before it is stored in the image.
func (im *Image) assertBrokerEpoch(node *Node) {
	if previous := im.BrokerEpoch(node.ID); node.Epoch < previous || node.Epoch > im.LastBrokerEpoch {
		assert.Failf("node %d: broker epoch %d is not between its previous one, %d, and the last one assigned, %d",
			node.ID, node.Epoch, previous, im.LastBrokerEpoch)
	}
}

func assertLevelRises(before, after feature.Level) {
	if after < before {
		assert.Failf("the feature level falls from %d to %d", before, after)
	}
}
