package survey

import (
	"quipu/core/api/monitor"
	"quipu/core/storage/record"
	"quipu/net/deadletter"
)

// LetterProgress reads the topic in which `quipu dlq` records its progress, and reports whether the
// budget covered all of it.
func (s *Survey) LetterProgress(budget *Budget) (_ deadletter.AllProgress, whole bool) {
	all, topic := deadletter.AllProgress{}, s.Topic(deadletter.ProgressTopic)
	if topic == nil {
		return all, true
	}
	states := s.ReplicaStates(topic)
	for i := range topic.Partitions {
		leader := states.Leader(topic.Partition(i))
		from := monitor.Position{Partition: topic.Partition(i), Offset: leader.Bounds.LogStartOffset}
		if !leader.Ready || s.Scan(from, leader.Bounds.LastStableOffset, budget, func(r *record.Record) { all.Apply(r.Key, r.Value) }) > 0 {
			return nil, false
		}
	}
	return all, true
}
