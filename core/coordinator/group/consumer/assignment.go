package consumer

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
)

// partitionEpochs is a set of partitions, each with the member epoch at which it was assigned.
type partitionEpochs map[ids.Partition]int32

func (epochs partitionEpochs) sorted() []ids.Partition {
	return slices.SortedFunc(maps.Keys(epochs), ids.Partition.Compare)
}

// currentAssignment is a member's state of reconciliation, as it is stored.
type currentAssignment struct {
	Epoch         int32             `cbor:"1,keyasint"`
	PreviousEpoch int32             `cbor:"2,keyasint"`
	Assigned      []topicPartitions `cbor:"3,keyasint,omitempty"`
	Revoking      []topicPartitions `cbor:"4,keyasint,omitempty"`
}

type topicPartitions struct {
	Topic   ids.Topic `cbor:"1,keyasint"`
	Indexes []int32   `cbor:"2,keyasint"`
	Epochs  []int32   `cbor:"3,keyasint"`
}

func (m *member) currentAssignment() currentAssignment {
	return currentAssignment{m.epoch, m.previousEpoch, m.assigned.byTopic(), m.pendingRevocation.byTopic()}
}

func (m *member) restoreAssignment(value []byte) error {
	var stored currentAssignment
	if err := codec.Unmarshal(value, &stored); err != nil {
		return err
	}
	m.epoch, m.previousEpoch = stored.Epoch, stored.PreviousEpoch
	m.assigned.add(stored.Assigned)
	m.pendingRevocation.add(stored.Revoking)
	m.target = m.assigned.sorted()
	return nil
}

func (epochs partitionEpochs) byTopic() []topicPartitions {
	topics := byTopic(epochs.sorted())
	for i, topic := range topics {
		for _, index := range topic.Indexes {
			topics[i].Epochs = append(topics[i].Epochs, epochs[ids.Partition{Topic: topic.Topic, Index: index}])
		}
	}
	return topics
}

func (epochs partitionEpochs) add(topics []topicPartitions) {
	for _, topic := range topics {
		for i, index := range topic.Indexes {
			epochs[ids.Partition{Topic: topic.Topic, Index: index}] = topic.Epochs[i]
		}
	}
}

// byTopic groups sorted partitions. It leaves the epochs out.
func byTopic(partitions []ids.Partition) (topics []topicPartitions) {
	for _, p := range partitions {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.Topic {
			topics = append(topics, topicPartitions{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return topics
}

// ownedPartitions is the partitions that a member reports that it owns. Nil means that it did not
// report.
type ownedPartitions []kmsg.ConsumerGroupHeartbeatRequestTopic

func (owned ownedPartitions) anyMatch(match func(ids.Partition) bool) bool {
	for _, topic := range owned {
		for _, index := range topic.Partitions {
			if match(ids.Partition{Topic: topic.TopicID, Index: index}) {
				return true
			}
		}
	}
	return false
}

// excludesAll reports whether the member is known to own none of the partitions.
func (owned ownedPartitions) excludesAll(epochs partitionEpochs) bool {
	return owned != nil && !owned.anyMatch(func(p ids.Partition) bool { _, found := epochs[p]; return found })
}

// subsetOf reports whether the member is known to own only what the coordinator has down for it.
func (owned ownedPartitions) subsetOf(m *member) bool {
	return owned != nil && !owned.anyMatch(func(p ids.Partition) bool { return m.ownedSince(p) == 0 })
}
