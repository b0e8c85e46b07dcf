package runtime

import (
	"math"
	"unicode/utf16"

	"quipu/core/cluster/meta"
)

// FindCoordinator is the node that leads a key's partition of an internal topic, or nil.
func FindCoordinator(image *meta.Image, topicName, key string) *meta.Node {
	topic := image.Topic(topicName)
	if topic == nil {
		return nil
	}
	return image.Node(topic.Partitions[PartitionFor(key, topic)].Leader)
}

// PartitionFor is the partition of an internal topic that holds a key. It uses
// Java's string hash, so that a group lands where it would in Kafka.
func PartitionFor(key string, topic *meta.Topic) int32 {
	return PartitionForCount(key, len(topic.Partitions))
}

// PartitionForCount is PartitionFor for a topic of that many partitions.
func PartitionForCount(key string, partitions int) int32 {
	var hash int32
	var units [2]uint16
	for _, r := range key {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			hash = 31*hash + int32(unit)
		}
	}
	if hash == math.MinInt32 {
		hash = 0
	}
	return max(hash, -hash) % int32(partitions)
}
