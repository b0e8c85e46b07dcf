package survey

import (
	"slices"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/replication/replica"
)

// ReplicaStates says how far some topics' replicas have got, as far as their nodes have told.
type ReplicaStates struct {
	survey  *Survey
	answers Answers
}

// ReplicaStates asks the nodes that hold the topics.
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

// Replica is one node's standing in a partition. If that is unknown, it is not Ready.
func (p ReplicaStates) Replica(partition ids.Partition, node ids.Node) replica.Status {
	if answer := p.answers[node]; answer != nil {
		i, found := slices.BinarySearchFunc(answer.Replicas, partition, func(s replica.Status, p ids.Partition) int { return s.Partition.Compare(p) })
		if found {
			return answer.Replicas[i]
		}
	}
	return replica.Status{}
}

// Leader is the standing of a partition's leader. If that is unknown, it is not Ready, and all zero.
func (p ReplicaStates) Leader(partition ids.Partition) replica.Status {
	if standing := p.Replica(partition, p.survey.leader(partition)); standing.Ready {
		return standing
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

// FirstNonEmpty finds the first of a topic's partitions that is known to hold something.
func (p ReplicaStates) FirstNonEmpty(topic *monitor.Topic) (_ ids.Partition, found bool) {
	for i := range topic.Partitions {
		if bounds := p.Leader(topic.Partition(i)).Bounds; bounds.LogStartOffset < bounds.HighWatermark {
			return topic.Partition(i), true
		}
	}
	return topic.Partition(0), false
}
