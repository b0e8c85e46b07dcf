package survey

import (
	"quipu/core/record"
	"quipu/core/vitals"
	"quipu/net/deadletter"
)

// LetterProgress reads what `quipu dlq` has noted of all dead letters, and reports whether that is all of it.
func (s *Survey) LetterProgress(budget *Budget) (_ deadletter.AllProgress, whole bool) {
	all, topic := deadletter.AllProgress{}, s.Topic(deadletter.ProgressTopic)
	if topic == nil {
		return all, true
	}
	positions := s.Positions(topic)
	for i := range topic.Partitions {
		leader := positions.Leader(topic.Partition(i))
		from := vitals.Place{Partition: topic.Partition(i), Offset: leader.Bounds.Start}
		if !leader.Ready || s.Scan(from, leader.Bounds.LastStable, budget, func(r *record.Record) { all.Learn(r.Key, r.Value) }) > 0 {
			return nil, false
		}
	}
	return all, true
}
