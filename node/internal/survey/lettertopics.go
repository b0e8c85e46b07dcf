package survey

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/api/monitor"
	"quipu/core/storage/record"
	"quipu/net/deadletter"
)

const (
	// oldestIsLetterTTL is how long it is remembered whether a partition's oldest record is a dead letter.
	oldestIsLetterTTL = 10 * time.Minute
	// peeksPerPartition keeps a log that starts with many aborted batches from taking the whole budget.
	peeksPerPartition = 8
)

// AsConsumed gives a record in the form that package deadletter reads. It shares the record's bytes.
func AsConsumed(r *record.Record) *kgo.Record {
	consumed := &kgo.Record{Key: r.Key, Value: r.Value, Offset: int64(r.Offset), Timestamp: time.UnixMilli(r.Timestamp)}
	consumed.Headers = make([]kgo.RecordHeader, len(r.Headers))
	for i, header := range r.Headers {
		consumed.Headers[i] = kgo.RecordHeader(header)
	}
	return consumed
}

// IsLetter reports whether a record is a dead letter. A letter's copy in a replay topic is none.
func IsLetter(r *record.Record) bool {
	return deadletter.FailureUnlessReplay(AsConsumed(r)) != nil
}

// StartsWithLetter looks at the oldest record of the topic's first partition that has one, as `quipu dlq list`
// does. What it finds is remembered, so the next survey's budget goes to topics that this one did not get to.
func (p ReplicaStates) StartsWithLetter(topic *monitor.Topic, budget *Budget) (starts, known bool) {
	s := p.survey
	known = true
	for i := range topic.Partitions {
		leader := p.Leader(topic.Partition(i))
		oldest, found := monitor.Position{Partition: topic.Partition(i), Offset: leader.Bounds.LogStartOffset, Peek: true}, false
		if starts, cached := s.surveyor.oldestIsLetter.get(s.Began, oldest); cached && leader.Ready {
			return starts, true
		}
		reserved := max(budget.Reads-peeksPerPartition, 0)
		budget.Reads -= reserved
		unread := s.Scan(oldest, leader.Bounds.LastStableOffset, budget, func(r *record.Record) { starts, found = IsLetter(r), true })
		budget.Reads += reserved
		if found {
			s.surveyor.oldestIsLetter.put(s.Began, oldest, starts)
			return starts, true
		}
		known = known && leader.Ready && unread == 0
	}
	return false, known
}
