package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"quipu/core/storage/record"
	"quipu/invariants/history"
	"quipu/sim/client"
)

// recorder is everything that the clients did to partitions.
type recorder struct {
	partitions map[client.Partition]*partitionHistory
	counts     map[string]int
}

// partitionHistory is one partition's. That of a churned topic covers several logs, one for
// each time that the topic was made.
type partitionHistory struct {
	writes []recordedWrite
	logs   []*logHistory
}

type recordedWrite struct {
	*history.Write
	batch *client.Batch
	// acksAll says that it asked for acks=all.
	acksAll bool
}

type logHistory struct {
	topicID       client.TopicID
	reads         []history.Read
	latestOffsets []history.LatestOffset
	final         *history.Read
}

func newRecorder() recorder {
	return recorder{partitions: map[client.Partition]*partitionHistory{}, counts: map[string]int{}}
}

func (b *recorder) partition(p client.Partition) *partitionHistory {
	if b.partitions[p] == nil {
		b.partitions[p] = &partitionHistory{}
	}
	return b.partitions[p]
}

func (b *recorder) sortedPartitions() []client.Partition {
	return slices.SortedFunc(maps.Keys(b.partitions), client.Partition.Compare)
}

// logHistory gives the book of the log that a partition had under a topic id.
func (r *Run) logHistory(p client.Partition, topic client.TopicID) *logHistory {
	if !r.plan.topic(p.Topic).Recreated {
		topic = client.TopicID{}
	}
	return r.history.partition(p).log(topic)
}

func (b *partitionHistory) log(topic client.TopicID) *logHistory {
	i := slices.IndexFunc(b.logs, func(l *logHistory) bool { return l.topicID == topic })
	if i < 0 {
		i, b.logs = len(b.logs), append(b.logs, &logHistory{topicID: topic})
	}
	return b.logs[i]
}

func (b *recorder) totals() (acked, read int) {
	for _, book := range b.partitions {
		for _, w := range book.writes {
			if w.acked() {
				acked += len(w.Messages)
			}
		}
		for _, log := range book.logs {
			for _, r := range log.reads {
				read += len(r.Entries)
			}
			if log.final != nil {
				read += len(log.final.Entries)
			}
		}
	}
	return acked, read
}

func (w recordedWrite) acked() bool { return w.acksAll && w.batch.Completed && w.batch.Err == nil }

// histories gives one history for each log.
func (b *recorder) histories(plan *Plan) (all []*history.Partition) {
	for _, p := range b.sortedPartitions() {
		book, topic := b.partitions[p], plan.topic(p.Topic)
		if !topic.Recreated {
			book.log(client.TopicID{})
		}
		for _, log := range book.logs {
			h := &history.Partition{
				Name: p.String(), Reads: log.reads, LatestOffsets: log.latestOffsets, Final: log.final, HasRetention: topic.hasRetention(), Compacted: topic.compacted(),
			}
			if topic.Recreated {
				h.Name += fmt.Sprintf(" (id %x)", log.topicID)
			}
			for _, w := range book.writes {
				h.Writes = append(h.Writes, w.inHistoryOf(log, topic.Recreated))
			}
			all = append(all, h)
		}
	}
	return all
}

// inHistoryOf gives a write as part of one log's history. Under a churned topic any
// attempt may have gone to any of its logs, and a success counts only in the log
// that it names by id.
func (w recordedWrite) inHistoryOf(log *logHistory, churned bool) *history.Write {
	seen, b := *w.Write, w.batch
	seen.Span = history.Span{Call: b.Added, Return: b.Ended}
	seen.PossibleAppends, seen.Resequenced, seen.RejectedInEpoch = b.PossibleAppends, b.Resequenced, b.RejectedInEpoch
	seen.Acked, seen.Offset = w.acked(), b.Offset
	if churned {
		seen.Acked, seen.RejectedInEpoch = seen.Acked && b.TopicID == log.topicID, -1
	}
	return &seen
}

// A tombstone has no value to be known by, so it carries one in this header.
const tombstoneHeader = "deletes"

func (a *process) toRecords(messages []history.Message) []record.Record {
	records := make([]record.Record, len(messages))
	for i, m := range messages {
		records[i] = record.Record{Timestamp: a.Wall() - int64(a.plan.Knobs[knobAgeMs]), Value: []byte(m.Value)}
		if m.Key != "" {
			records[i].Key = []byte(m.Key)
		}
		if m.Tombstone {
			records[i].Value, records[i].Headers = nil, []record.RecordHeader{{Key: tombstoneHeader, Value: []byte(m.Value)}}
		}
	}
	return records
}

// recordWrite puts a batch that a producer has taken in the books.
func (a *process) recordWrite(batch *client.Batch, w history.Write, durable bool) {
	book := a.run.history.partition(batch.Partition)
	book.writes = append(book.writes, recordedWrite{Write: &w, batch: batch, acksAll: durable})
}

// toRead turns what a consumer was given into the checkers' terms.
func (a *process) toRead(f client.FetchResult, committed bool) history.Read {
	read := history.Read{
		Span: history.Span{Call: f.Sent, Return: f.Received}, Reader: a.Name(), From: f.From, Next: f.Next, Diverged: f.Diverged, ReadCommitted: committed,
		Entries: make([]history.Entry, len(f.Records)),
	}
	for i, r := range f.Records {
		e := history.Entry{Offset: int64(r.Offset), LeaderEpoch: int32(r.Batch.LeaderEpoch), Transactional: r.Batch.Transactional(), ProducerID: int64(r.Batch.Producer)}
		switch {
		case r.Batch.Control() && r.Batch.Marker.Commit:
			e.Kind = history.CommitMarker
		case r.Batch.Control():
			e.Kind = history.AbortMarker
		case r.Value == nil && len(r.Headers) == 1 && r.Headers[0].Key == tombstoneHeader:
			e.Message = history.Message{Key: string(r.Key), Value: string(r.Headers[0].Value), Tombstone: true}
		default:
			e.Message = history.Message{Key: string(r.Key), Value: string(r.Value)}
		}
		if read.Entries[i] = e; r.Aborted {
			read.Aborted = append(read.Aborted, e.Offset)
		}
	}
	return read
}

// recordRead enters what a consumer was given in the books.
func (a *process) recordRead(f client.FetchResult, committed bool) {
	read, log := a.toRead(f, committed), a.run.logHistory(f.Partition, f.TopicID)
	if a.run.plan.topic(f.Partition.Topic).Recreated {
		// The start of a log is asked for by name, so the position may be another log's.
		read.Diverged = false
	}
	log.reads = append(log.reads, read)
}

// padded makes a value at least size bytes long.
func padded(value string, size int) string {
	return value + strings.Repeat(".", max(size-len(value), 0))
}
