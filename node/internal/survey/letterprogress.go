package survey

import (
	"quipu/core/api/monitor"
	"quipu/core/storage/record"
	"quipu/net/deadletter"
)

// LetterProgress reads what `quipu dlq` has noted of all dead letters, and reports whether that is all of it.
func (s *Survey) LetterProgress(budget *Budget) (_ deadletter.AllProgress, whole bool) {
	all, topic := deadletter.AllProgress{}, s.Topic(deadletter.ProgressTopic)
	if topic == nil {
		return all, true
	}
	positions := s.ReplicaStates(topic)
	for i := range topic.Partitions {
		leader := positions.Leader(topic.Partition(i))
		from := monitor.Position{Partition: topic.Partition(i), Offset: leader.Bounds.LogStartOffset}
		if !leader.Ready || s.Scan(from, leader.Bounds.LastStableOffset, budget, func(r *record.Record) { all.Apply(r.Key, r.Value) }) > 0 {
			return nil, false
		}
	}
	return all, true
}
