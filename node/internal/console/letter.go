package console

import (
	"fmt"
	"slices"
	"strings"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/net/deadletter"
	"quipu/node/internal/survey"
)

// letter is what a dead letter's headers say of its failure. Any producer can write those headers, so
// they are not trusted.
type letter struct {
	// Place is where the record that failed was. Timestamp is that record's, or -1.
	deadletter.Place
	Timestamp int64
	Group     string
	Attempts  int64
	Reason    text
	// CopyOf names the letter, if this is its copy in a replay topic.
	CopyOf string

	// Linked says that Place can be followed, and Remark what has become of the record there.
	Linked bool
	Remark badge
}

func isLetterHeader(h record.RecordHeader) bool { return deadletter.IsHeader(h.Key) }

func clip(name string) string { return strings.Clone(name[:min(len(name), nameBytes+1)]) }

// nameLetter gives a letter's topic, and the PARTITION/OFFSET that `quipu dlq` takes.
func nameLetter(topic string, partition int32, offset int64) string {
	return fmt.Sprintf("%s %d/%d", clip(topic), partition, offset)
}

// newLetter gives nil for a record that is neither a dead letter nor the copy of one.
func newLetter(r *record.Record, reasonBytes int) *letter {
	consumed := survey.AsConsumed(r)
	failure := deadletter.FailureOf(consumed)
	if failure == nil {
		return nil
	}
	l := &letter{
		Place: failure.Place, Timestamp: deadletter.FirstTimestamp(consumed), Group: clip(failure.Group), Attempts: failure.Attempts,
		Reason: newText([]byte(failure.Message), reasonBytes),
	}
	l.Topic = clip(l.Topic)
	if original, _ := deadletter.FromReplay(consumed); original != nil {
		l.CopyOf = nameLetter(original.Topic, original.Partition, original.Offset)
	}
	return l
}

func recordGone(format string, args ...any) badge {
	return badge{"idle", "the record is gone: " + fmt.Sprintf(format, args...)}
}

// checkLetterSources finds out whether the records that failed are still there, and links only to those that may be.
// It says nothing of a topic that the caller may not describe.
func (req *pageRequest) checkLetterSources(rows []recordRow) {
	var sources []*monitor.Topic
	var traced []recordRow
	for _, row := range rows {
		if l := row.Letter; l != nil && l.Offset >= 0 && req.mayDescribeTopic(l.Topic) {
			switch topic := req.Topic(l.Topic); {
			case topic == nil:
				l.Remark = recordGone("there is no such topic now")
			case int(l.Partition) >= len(topic.Partitions):
				l.Remark = recordGone("the topic has no such partition now")
			default:
				if traced = append(traced, row); !slices.Contains(sources, topic) {
					sources = append(sources, topic)
				}
			}
		}
	}
	places := make([]monitor.Position, len(traced))
	for i, row := range traced {
		places[i] = monitor.Position{Partition: req.Topic(row.Letter.Topic).Partition(int(row.Letter.Partition)), Offset: ids.Offset(row.Letter.Offset)}
	}
	states, firsts := req.ReplicaStates(sources...), req.FirstRecords(places)
	for i, row := range traced {
		l, offset, leader, first := row.Letter, places[i].Offset, states.Leader(places[i].Partition), firsts[places[i]]
		switch found := first.Outcome == monitor.Found; {
		case !leader.Ready:
			l.Remark = badge{"warn", "the record cannot be read: its partition has no leader that answers"}
		case offset < leader.Bounds.LogStartOffset:
			l.Remark = recordGone("the partition now starts at offset %s", count(int64(leader.Bounds.LogStartOffset)))
		case offset >= leader.Bounds.LogEndOffset:
			l.Remark = recordGone("the partition now ends before that offset")
		case found && first.Offset != offset || first.Outcome == monitor.NoRecord && offset < first.Offset:
			l.Remark = recordGone("there is none at that offset now")
		case found && l.Timestamp >= 0 && first.Timestamp != l.Timestamp:
			l.Remark = recordGone("the one at that offset now has another timestamp")
		case found && l.Timestamp < 0 && first.Timestamp > row.Timestamp && l.CopyOf == "":
			l.Linked, l.Remark = req.mayReadTopic(l.Topic), badge{"warn", "the record there is newer than this letter, so it may be another"}
		default:
			l.Linked = req.mayReadTopic(l.Topic)
		}
	}
}
