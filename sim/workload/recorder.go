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

// recorder holds every operation of the clients on partitions.
type recorder struct {
	partitions map[client.Partition]*partitionHistory
	counts     map[string]int
}

// partitionHistory is the operations on the partition of one name. Under a recreated topic
// that name stands for several logs, one for each time that the topic was created.
type partitionHistory struct {
	writes []recordedWrite
	logs   []*logHistory
}

// recordedWrite is a write whose result is read from its batch when the history is checked.
type recordedWrite struct {
	*history.Write
	batch   *client.Batch
	acksAll bool
}

// logHistory is the reads of one log.
type logHistory struct {
	topicID       client.TopicID
	reads         []history.Read
	latestOffsets []history.LatestOffset
	final         *history.Read
}

func newRecorder() recorder {
	return recorder{partitions: map[client.Partition]*partitionHistory{}, counts: map[string]int{}}
}

func (rec *recorder) partition(p client.Partition) *partitionHistory {
	if rec.partitions[p] == nil {
		rec.partitions[p] = &partitionHistory{}
	}
	return rec.partitions[p]
}

func (rec *recorder) sortedPartitions() []client.Partition {
	return slices.SortedFunc(maps.Keys(rec.partitions), client.Partition.Compare)
}

// logHistory returns the history of the log that a partition had under a topic id.
func (r *Run) logHistory(p client.Partition, topic client.TopicID) *logHistory {
	if !r.plan.topic(p.Topic).Recreated {
		topic = client.TopicID{}
	}
	return r.history.partition(p).log(topic)
}

func (h *partitionHistory) log(topic client.TopicID) *logHistory {
	i := slices.IndexFunc(h.logs, func(l *logHistory) bool { return l.topicID == topic })
	if i < 0 {
		i, h.logs = len(h.logs), append(h.logs, &logHistory{topicID: topic})
	}
	return h.logs[i]
}

func (rec *recorder) totals() (acked, read int) {
	for _, partition := range rec.partitions {
		for _, w := range partition.writes {
			if w.acked() {
				acked += len(w.Messages)
			}
		}
		for _, log := range partition.logs {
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

// histories returns the checker's input: one history for each log.
func (rec *recorder) histories(plan *Plan) (all []*history.Partition) {
	for _, p := range rec.sortedPartitions() {
		partition, topic := rec.partitions[p], plan.topic(p.Topic)
		if !topic.Recreated {
			partition.log(client.TopicID{})
		}
		for _, log := range partition.logs {
			h := &history.Partition{
				Name: p.String(), Reads: log.reads, LatestOffsets: log.latestOffsets, Final: log.final, HasRetention: topic.hasRetention(), Compacted: topic.compacted(),
			}
			if topic.Recreated {
				h.Name += fmt.Sprintf(" (id %x)", log.topicID)
			}
			for _, w := range partition.writes {
				h.Writes = append(h.Writes, w.inHistoryOf(log, topic.Recreated))
			}
			all = append(all, h)
		}
	}
	return all
}

// inHistoryOf returns the write as an operation on one log. Under a recreated topic any attempt may
// have gone to any of the logs, and a success counts only in the log that it names by topic id.
func (w recordedWrite) inHistoryOf(log *logHistory, recreated bool) *history.Write {
	seen, b := *w.Write, w.batch
	seen.Span = history.Span{Call: b.Added, Return: b.Ended}
	seen.PossibleAppends, seen.Resequenced, seen.RejectedInEpoch = b.PossibleAppends, b.Resequenced, b.RejectedInEpoch
	seen.Acked, seen.Offset = w.acked(), b.Offset
	if recreated {
		seen.Acked, seen.RejectedInEpoch = seen.Acked && b.TopicID == log.topicID, -1
	}
	return &seen
}

// tombstoneHeader holds what makes a tombstone unique, since it has no value.
const tombstoneHeader = "deletes"

func (proc *process) toRecords(messages []history.Message) []record.Record {
	records := make([]record.Record, len(messages))
	for i, m := range messages {
		records[i] = record.Record{Timestamp: proc.Wall() - int64(proc.plan.Knobs[knobAgeMs]), Value: []byte(m.Value)}
		if m.Key != "" {
			records[i].Key = []byte(m.Key)
		}
		if m.Tombstone {
			records[i].Value, records[i].Headers = nil, []record.RecordHeader{{Key: tombstoneHeader, Value: []byte(m.Value)}}
		}
	}
	return records
}

// recordWrite adds a batch that a producer has taken to the history.
func (proc *process) recordWrite(batch *client.Batch, w history.Write, acksAll bool) {
	partition := proc.run.history.partition(batch.Partition)
	partition.writes = append(partition.writes, recordedWrite{Write: &w, batch: batch, acksAll: acksAll})
}

// toRead turns a consumer's result into an operation of the history.
func (proc *process) toRead(f client.FetchResult, readCommitted bool) history.Read {
	read := history.Read{
		Span: history.Span{Call: f.Sent, Return: f.Received}, Reader: proc.Name(), From: f.From, Next: f.Next, Diverged: f.Diverged, ReadCommitted: readCommitted,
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

// recordRead adds a consumer's result to the history.
func (proc *process) recordRead(f client.FetchResult, readCommitted bool) {
	read, log := proc.toRead(f, readCommitted), proc.run.logHistory(f.Partition, f.TopicID)
	if proc.run.plan.topic(f.Partition.Topic).Recreated {
		// ListOffsets names no topic id, so the consumer's position may have come from another log.
		read.Diverged = false
	}
	log.reads = append(log.reads, read)
}

// padded makes a value at least size bytes long.
func padded(value string, size int) string {
	return value + strings.Repeat(".", max(size-len(value), 0))
}
