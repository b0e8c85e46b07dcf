package assign

import "quipu/core/base/ids"

// Range is Kafka's range assignor. It cuts each topic into consecutive partitions, one range for
// each subscriber in the order given. Topics of one size with the same subscribers are cut alike,
// so that a member can join them by key (co-partitioning).
func Range(members []Member) [][]ids.Partition {
	targets := make([][]ids.Partition, len(members))
	for _, p := range pools(members) {
		for _, topic := range p.topics {
			subscribers := min(int32(len(p.members)), topic.Partitions)
			next := int32(0)
			for i, member := range p.members[:subscribers] {
				count := topic.Partitions / subscribers
				if int32(i) < topic.Partitions%subscribers {
					count++
				}
				for range count {
					targets[member] = append(targets[member], ids.Partition{Topic: topic.ID, Index: next})
					next++
				}
			}
		}
	}
	return sortEach(targets)
}
