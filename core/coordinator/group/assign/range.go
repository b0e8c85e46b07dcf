package assign

import "quipu/core/base/ids"

// Range cuts each topic into runs of partitions, one for each subscriber in the
// order given. Topics of one size with the same subscribers are cut alike, so
// that a member can join them by key.
func Range(members []Member) [][]ids.Partition {
	shares := make([][]ids.Partition, len(members))
	for _, p := range pools(members) {
		for _, topic := range p.topics {
			takers := min(int32(len(p.members)), topic.Partitions)
			next := int32(0)
			for i, member := range p.members[:takers] {
				count := topic.Partitions / takers
				if int32(i) < topic.Partitions%takers {
					count++
				}
				for range count {
					shares[member] = append(shares[member], ids.Partition{Topic: topic.ID, Index: next})
					next++
				}
			}
		}
	}
	return sortEach(shares)
}
