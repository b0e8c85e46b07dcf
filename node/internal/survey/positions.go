package survey

import (
	"slices"

	"quipu/core/ids"
	"quipu/core/replica"
	"quipu/core/vitals"
)

// Positions says how far some topics' replicas have got, as far as their nodes have told.
type Positions struct {
	survey  *Survey
	answers Answers
}

// Positions asks the nodes that hold the topics.
func (s *Survey) Positions(topics ...*vitals.Topic) Positions {
	var q vitals.Question
	for _, topic := range topics {
		q.Standings = append(q.Standings, topic.ID)
	}
	holders := map[ids.Node]vitals.Question{}
	for _, topic := range topics {
		for _, partition := range topic.Partitions {
			for _, node := range partition.Replicas {
				holders[node] = q
			}
		}
	}
	return Positions{s, s.askEach(holders)}
}

// Replica is one node's standing in a partition. If that is unknown, it is not Ready.
func (p Positions) Replica(partition ids.Partition, node ids.Node) replica.Standing {
	if answer := p.answers[node]; answer != nil {
		i, found := slices.BinarySearchFunc(answer.Standings, partition, func(s replica.Standing, p ids.Partition) int { return s.Partition.Compare(p) })
		if found {
			return answer.Standings[i]
		}
	}
	return replica.Standing{}
}

// Leader is the standing of a partition's leader. If that is unknown, it is not Ready, and all zero.
func (p Positions) Leader(partition ids.Partition) replica.Standing {
	if standing := p.Replica(partition, p.survey.leader(partition)); standing.Ready {
		return standing
	}
	return replica.Standing{}
}

// partition is nil if there is no such partition.
func (s *Survey) partition(id ids.Partition) *vitals.Partition {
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

// FirstFilled finds the first of a topic's partitions that is known to hold something.
func (p Positions) FirstFilled(topic *vitals.Topic) (_ ids.Partition, found bool) {
	for i := range topic.Partitions {
		if bounds := p.Leader(topic.Partition(i)).Bounds; bounds.Start < bounds.HighWatermark {
			return topic.Partition(i), true
		}
	}
	return topic.Partition(0), false
}
