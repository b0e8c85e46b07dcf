package survey

import (
	"slices"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/replication/replica"
)

// ReplicaStates has the offsets and sizes of some topics' replicas, from the nodes that answered.
type ReplicaStates struct {
	survey  *Survey
	answers Answers
}

// ReplicaStates asks every node that has a replica of one of the topics.
func (s *Survey) ReplicaStates(topics ...*monitor.Topic) ReplicaStates {
	var q monitor.Query
	for _, topic := range topics {
		q.ReplicasOf = append(q.ReplicasOf, topic.ID)
	}
	holders := map[ids.Node]monitor.Query{}
	for _, topic := range topics {
		for _, partition := range topic.Partitions {
			for _, node := range partition.Replicas {
				holders[node] = q
			}
		}
	}
	return ReplicaStates{s, s.askEach(holders)}
}

// Replica gives the status of one node's replica. If that is unknown, it is not Ready.
func (p ReplicaStates) Replica(partition ids.Partition, node ids.Node) replica.Status {
	if answer := p.answers[node]; answer != nil {
		i, found := slices.BinarySearchFunc(answer.Replicas, partition, func(s replica.Status, p ids.Partition) int { return s.Partition.Compare(p) })
		if found {
			return answer.Replicas[i]
		}
	}
	return replica.Status{}
}

// Leader gives the status of a partition's leader. If that is unknown, it is the zero value, which is not Ready.
func (p ReplicaStates) Leader(partition ids.Partition) replica.Status {
	if status := p.Replica(partition, p.survey.leader(partition)); status.Ready {
		return status
	}
	return replica.Status{}
}

// partition is nil if there is no such partition.
func (s *Survey) partition(id ids.Partition) *monitor.Partition {
	topic := s.byID[id.Topic]
	if topic == nil || id.Index < 0 || int(id.Index) >= len(topic.Partitions) {
		return nil
	}
	return &topic.Partitions[id.Index]
}

func (s *Survey) leader(id ids.Partition) ids.Node {
	if partition := s.partition(id); partition != nil {
		return partition.Leader
	}
	return ids.NoNode
}

// FirstNonEmpty finds the topic's first partition that is known to have records below its high watermark.
func (p ReplicaStates) FirstNonEmpty(topic *monitor.Topic) (_ ids.Partition, found bool) {
	for i := range topic.Partitions {
		if bounds := p.Leader(topic.Partition(i)).Bounds; bounds.LogStartOffset < bounds.HighWatermark {
			return topic.Partition(i), true
		}
	}
	return topic.Partition(0), false
}
