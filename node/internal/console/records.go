package console

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/auth"
	"quipu/core/ids"
	"quipu/core/producers"
	"quipu/core/record"
	"quipu/core/replica"
	"quipu/core/vitals"
)

const (
	// A page has up to pageRecords, from up to maxReads of a log.
	pageRecords, maxReads = 50, 16
	// maxInflated is the largest batch that is decompressed to be shown.
	maxInflated = 16 << 20
)

// detail is how much of each record is shown.
type detail struct{ records, valueBytes, otherBytes, headers int }

var (
	listed = detail{records: pageRecords, valueBytes: 1 << 10, otherBytes: 256, headers: 16}
	alone  = detail{records: 1, valueBytes: 256 << 10, otherBytes: 4 << 10, headers: 100}
)

// recordRow is a record, or else a Note on what is in its place. It keeps none of its batch's memory.
type recordRow struct {
	Topic      string
	Partition  int32
	Offset     ids.Offset
	Timestamp  int64
	Key, Value text
	Headers    []headerCell
	// MoreHeaders counts those that are left out.
	MoreHeaders int
	// Fate is that of the record's transaction, if it is not committed.
	Fate verdict
	// Letter is nil unless the record is a dead letter.
	Letter *letter
	Note   string
}

type headerCell struct{ Key, Value text }

// reading takes records from one partition.
type reading struct {
	detail
	topic  *vitals.Topic
	index  int
	bounds replica.Bounds
	// next is the first offset that has not been looked at.
	next ids.Offset
	rows []recordRow
}

func (r *reading) full() bool { return len(r.rows) >= r.records }

func (v *visit) read(r *reading) error {
	for reads := 0; reads < maxReads && !r.full() && r.next < r.bounds.HighWatermark; reads++ {
		page, err := v.Survey.Page(vitals.Place{Partition: partitionOf(r.topic, r.index), Offset: r.next, Peek: r.records == 1})
		if err != nil {
			return err
		}
		if page.Skipped > 0 {
			r.note(r.next, "a batch of %s, which is too large to show here", size(float64(page.Skipped)))
		}
		for rest := page.Batches; len(rest) > 0 && !r.full(); {
			batch, err := record.Parse(rest)
			if err != nil {
				return fmt.Errorf("reading from offset %d: %w", r.next, err)
			}
			r.take(batch, page.Aborted)
			rest = rest[batch.Size:]
		}
		if !r.full() {
			r.next = max(r.next, page.Next)
		}
	}
	return nil
}

func (r *reading) note(offset ids.Offset, format string, args ...any) {
	r.rows = append(r.rows, recordRow{Offset: offset, Note: fmt.Sprintf(format, args...)})
}

func (r *reading) take(batch record.Batch, aborted []producers.Aborted) {
	var fate verdict
	switch {
	case !batch.Transactional():
	case slices.ContainsFunc(aborted, func(t producers.Aborted) bool {
		return t.Producer == batch.Producer && t.First <= batch.BaseOffset && batch.BaseOffset < t.Marker
	}):
		fate = verdict{"bad", "aborted"}
	case batch.BaseOffset >= r.bounds.LastStable:
		fate = verdict{"warn", "not yet stable"}
	}
	for one, err := range batch.RecordsWithin(maxInflated) {
		switch {
		case r.full():
			return
		case errors.Is(err, kerr.MessageTooLarge):
			r.note(batch.BaseOffset, "a batch that inflates to more than %s, which is too large to show here", size(maxInflated))
		case err != nil:
			r.note(batch.BaseOffset, "a batch that cannot be read: %v", err)
		case one.Offset < r.next:
		case batch.Control() && batch.Marker.Commit:
			r.note(one.Offset, "producer %d commits its transaction", batch.Producer)
		case batch.Control():
			r.note(one.Offset, "producer %d aborts its transaction", batch.Producer)
		default:
			r.rows, r.next = append(r.rows, r.row(&one, fate)), one.Offset+1
		}
	}
	r.next = max(r.next, batch.NextOffset())
}

func (r *reading) row(one *record.Record, fate verdict) recordRow {
	row := recordRow{
		Topic: r.topic.Name, Partition: int32(r.index), Offset: one.Offset, Timestamp: one.Timestamp, Fate: fate,
		Key: newText(one.Key, r.otherBytes), Value: newText(one.Value, r.valueBytes),
	}
	headers := one.Headers
	if row.Letter = newLetter(headers, r.valueBytes); row.Letter != nil && r.records > 1 {
		headers = slices.DeleteFunc(headers, isLetterHeader)
	}
	row.MoreHeaders = max(len(headers)-r.headers, 0)
	for _, header := range headers[:len(headers)-row.MoreHeaders] {
		row.Headers = append(row.Headers, headerCell{newText([]byte(header.Key), r.otherBytes), newText(header.Value, r.otherBytes)})
	}
	return row
}

type recordsPage struct {
	Topic     *vitals.Topic
	Partition int64
	Bounds    replica.Bounds
	Rows      []recordRow
	// Alone says that one record is shown, at length.
	Alone bool
	// From is where this page starts, and the others where its neighbours do.
	From, Older, Newer ids.Offset
}

// records shows a partition, or else the first that holds something. It starts at an
// offset, or else follows the end.
func (v *visit) records(name string) error {
	topic, err := v.findTopic(name, auth.Read)
	if err != nil {
		return err
	}
	positions, first := v.Positions(topic), 0
	if filled := logsOf(topic, positions, 1); len(filled) > 0 {
		first = filled[0].index
	}
	index, indexErr := v.number("partition", int64(first))
	offset, offsetErr := v.number("offset", -1)
	if err := errors.Join(indexErr, offsetErr); err != nil {
		return err
	} else if index >= int64(len(topic.Partitions)) {
		return notFound("%s has %s, numbered from 0", name, plural(len(topic.Partitions), "partition"))
	}
	leader := positions.Leader(partitionOf(topic, int(index)))
	if !leader.Ready {
		return fmt.Errorf("partition %d of %s has no leader that answers", index, name)
	}
	bounds := leader.Bounds
	page := &recordsPage{Topic: topic, Partition: index, Bounds: bounds, Alone: v.query.Has("alone"), From: bounds.HighWatermark - pageRecords}
	if offset >= 0 {
		page.From, v.Refresh = min(ids.Offset(offset), bounds.HighWatermark), 0
	}
	page.From = max(page.From, bounds.Start)
	r := &reading{detail: listed, topic: topic, index: int(index), bounds: bounds, next: page.From}
	if page.Alone {
		r.detail = alone
	}
	err = v.read(r)
	page.Rows, page.Newer, page.Older = r.rows, r.next, max(page.From-ids.Offset(r.records), bounds.Start)
	v.Page = page
	return err
}
