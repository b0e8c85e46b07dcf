package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"quipu/core/record"
	"quipu/invariants"
	"quipu/sim/client"
)

// books is everything that the clients did to partitions.
type books struct {
	partitions map[client.Partition]*book
	counts     map[string]int
}

// book is one partition's. That of a churned topic covers several logs, one for
// each time that the topic was made.
type book struct {
	writes []write
	logs   []*logBook
}

type write struct {
	*invariants.Write
	batch *client.Batch
	// durable says that it asked for acks=all.
	durable bool
}

type logBook struct {
	topic client.TopicID
	reads []invariants.Read
	ends  []invariants.End
	final *invariants.Read
}

func newBooks() books {
	return books{partitions: map[client.Partition]*book{}, counts: map[string]int{}}
}

func (b *books) of(p client.Partition) *book {
	if b.partitions[p] == nil {
		b.partitions[p] = &book{}
	}
	return b.partitions[p]
}

func (b *books) sorted() []client.Partition {
	return slices.SortedFunc(maps.Keys(b.partitions), client.Partition.Compare)
}

// logBook gives the book of the log that a partition had under a topic id.
func (r *Run) logBook(p client.Partition, topic client.TopicID) *logBook {
	if !r.plan.topic(p.Topic).Churned {
		topic = client.TopicID{}
	}
	return r.books.of(p).log(topic)
}

func (b *book) log(topic client.TopicID) *logBook {
	i := slices.IndexFunc(b.logs, func(l *logBook) bool { return l.topic == topic })
	if i < 0 {
		i, b.logs = len(b.logs), append(b.logs, &logBook{topic: topic})
	}
	return b.logs[i]
}

func (b *books) totals() (acked, read int) {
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

func (w write) acked() bool { return w.durable && w.batch.Settled && w.batch.Err == nil }

// histories gives one history for each log.
func (b *books) histories(plan *Plan) (all []*invariants.History) {
	for _, p := range b.sorted() {
		book, topic := b.partitions[p], plan.topic(p.Topic)
		if !topic.Churned {
			book.log(client.TopicID{})
		}
		for _, log := range book.logs {
			h := &invariants.History{
				Name: p.String(), Reads: log.reads, Ends: log.ends, Final: log.final, Trimmed: topic.trimmed(), Compacted: topic.compacted(),
			}
			if topic.Churned {
				h.Name += fmt.Sprintf(" (id %x)", log.topic)
			}
			for _, w := range book.writes {
				h.Writes = append(h.Writes, w.seenFrom(log, topic.Churned))
			}
			all = append(all, h)
		}
	}
	return all
}

// seenFrom gives a write as part of one log's history. Under a churned topic any
// attempt may have gone to any of its logs, and a success counts only in the log
// that it names by id.
func (w write) seenFrom(log *logBook, churned bool) *invariants.Write {
	seen, b := *w.Write, w.batch
	seen.Span = invariants.Span{Call: b.Added, Return: b.Ended}
	seen.Tries, seen.Renumbered, seen.RefusedIn = b.Tries, b.Renumbered, b.RefusedIn
	seen.Acked, seen.Offset = w.acked(), b.Offset
	if churned {
		seen.Acked, seen.RefusedIn = seen.Acked && b.Topic == log.topic, -1
	}
	return &seen
}

// A tombstone has no value to be known by, so it carries one in this header.
const tombstoneHeader = "deletes"

func (a *actor) records(messages []invariants.Message) []record.Record {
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

// enter puts a batch that a producer has taken in the books.
func (a *actor) enter(batch *client.Batch, w invariants.Write, durable bool) {
	book := a.run.books.of(batch.Partition)
	book.writes = append(book.writes, write{Write: &w, batch: batch, durable: durable})
}

// readOf turns what a consumer was given into the checkers' terms.
func (a *actor) readOf(f client.Fetched, committed bool) invariants.Read {
	read := invariants.Read{
		Span: invariants.Span{Call: f.Asked, Return: f.Answered}, Reader: a.Name(), From: f.From, Next: f.Next, Denied: f.Denied, Committed: committed,
		Entries: make([]invariants.Entry, len(f.Records)),
	}
	for i, r := range f.Records {
		e := invariants.Entry{Offset: int64(r.Offset), Epoch: int32(r.Batch.LeaderEpoch), Transactional: r.Batch.Transactional(), Producer: int64(r.Batch.Producer)}
		switch {
		case r.Batch.Control() && r.Batch.Marker.Commit:
			e.Kind = invariants.CommitMarker
		case r.Batch.Control():
			e.Kind = invariants.AbortMarker
		case r.Value == nil && len(r.Headers) == 1 && r.Headers[0].Key == tombstoneHeader:
			e.Message = invariants.Message{Key: string(r.Key), Value: string(r.Headers[0].Value), Tombstone: true}
		default:
			e.Message = invariants.Message{Key: string(r.Key), Value: string(r.Value)}
		}
		if read.Entries[i] = e; r.Aborted {
			read.Hidden = append(read.Hidden, e.Offset)
		}
	}
	return read
}

// noteRead enters what a consumer was given in the books.
func (a *actor) noteRead(f client.Fetched, committed bool) {
	read, log := a.readOf(f, committed), a.run.logBook(f.Partition, f.Topic)
	if a.run.plan.topic(f.Partition.Topic).Churned {
		// The start of a log is asked for by name, so the position may be another log's.
		read.Denied = false
	}
	log.reads = append(log.reads, read)
}

// padded makes a value at least size bytes long.
func padded(value string, size int) string {
	return value + strings.Repeat(".", max(size-len(value), 0))
}
