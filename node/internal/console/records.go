package console

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
	"quipu/core/replication/replica"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
	"quipu/node/internal/survey"
)

const (
	// A page has up to pageRecords, from up to maxReads of a log.
	pageRecords, maxReads = 50, 16
)

// detailLevel is how much of each record is shown.
type detailLevel struct{ records, valueBytes, otherBytes, headers int }

var (
	listDetail         = detailLevel{records: pageRecords, valueBytes: 1 << 10, otherBytes: 256, headers: 16}
	singleRecordDetail = detailLevel{records: 1, valueBytes: 256 << 10, otherBytes: 4 << 10, headers: 100}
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
	// TxnBadge is set if the record's transaction is aborted, or is not yet below the last stable offset.
	TxnBadge badge
	// Letter is nil unless the record is a dead letter.
	Letter *letter
	// State is what has become of the letter, if that is known.
	State badge
	// Name stands in place of the offset, in a list of several partitions' records.
	Name string
	// Searched gives the partition a cell of its own.
	Searched bool
	Note     string
}

type headerCell struct{ Key, Value text }

// partitionReader collects the rows of a page of records from one partition.
type partitionReader struct {
	detailLevel
	topic  *monitor.Topic
	index  int
	bounds replica.Bounds
	// next is the first offset that has not been looked at.
	next ids.Offset
	rows []recordRow
}

func (r *partitionReader) full() bool { return len(r.rows) >= r.records }

func (req *pageRequest) readRecords(r *partitionReader) error {
	for reads := 0; reads < maxReads && !r.full() && r.next < r.bounds.HighWatermark; reads++ {
		page, err := req.ReadPage(monitor.Position{Partition: r.topic.Partition(r.index), Offset: r.next, Peek: r.records == 1})
		if err != nil {
			return err
		}
		if page.Skipped > 0 {
			r.addNote(r.next, "a batch of %s, which is too large to show here", size(float64(page.Skipped)))
		}
		for rest := page.Batches; len(rest) > 0 && !r.full(); {
			batch, err := record.Parse(rest)
			if err != nil {
				return fmt.Errorf("reading from offset %d: %w", r.next, err)
			}
			r.addBatch(batch, page.Aborted)
			rest = rest[batch.Size:]
		}
		if !r.full() {
			r.next = max(r.next, page.Next)
		}
	}
	return nil
}

func (r *partitionReader) addNote(offset ids.Offset, format string, args ...any) {
	r.rows = append(r.rows, recordRow{Offset: offset, Note: fmt.Sprintf(format, args...)})
}

// addBatch adds a row for each record and transaction marker of the batch, until the page is full.
func (r *partitionReader) addBatch(batch record.Batch, aborted []producerstate.AbortedTxn) {
	var txnBadge badge
	switch {
	case !batch.Transactional():
	case survey.IsAborted(batch, aborted):
		txnBadge = badge{"bad", "aborted"}
	case batch.BaseOffset >= r.bounds.LastStableOffset:
		txnBadge = badge{"warn", "not yet stable"}
	}
	for one, err := range batch.RecordsWithin(survey.MaxInflated) {
		switch {
		case r.full():
			return
		case errors.Is(err, kerr.MessageTooLarge):
			r.addNote(batch.BaseOffset, "a batch that inflates to more than %s, which is too large to show here", size(survey.MaxInflated))
		case err != nil:
			r.addNote(batch.BaseOffset, "a batch that cannot be read: %v", err)
		case one.Offset < r.next:
		case batch.Control() && batch.Marker.Commit:
			r.addNote(one.Offset, "producer %d commits its transaction", batch.Producer)
		case batch.Control():
			r.addNote(one.Offset, "producer %d aborts its transaction", batch.Producer)
		default:
			row := r.newRow(r.topic, r.index, &one)
			row.TxnBadge = txnBadge
			r.rows, r.next = append(r.rows, row), one.Offset+1
		}
	}
	r.next = max(r.next, batch.NextOffset())
}

func (d detailLevel) newRow(topic *monitor.Topic, index int, one *record.Record) recordRow {
	row := recordRow{
		Topic: topic.Name, Partition: int32(index), Offset: one.Offset, Timestamp: one.Timestamp,
		Key: newText(one.Key, d.otherBytes), Value: newText(one.Value, d.valueBytes),
	}
	headers := one.Headers
	if row.Letter = newLetter(one, d.valueBytes); row.Letter != nil && d.records > 1 {
		headers = slices.DeleteFunc(headers, isLetterHeader)
	}
	row.MoreHeaders = max(len(headers)-d.headers, 0)
	for _, header := range headers[:len(headers)-row.MoreHeaders] {
		row.Headers = append(row.Headers, headerCell{newText([]byte(header.Key), d.otherBytes), newText(header.Value, d.otherBytes)})
	}
	return row
}

type recordsPage struct {
	Topic     *monitor.Topic
	Partition int64
	Bounds    replica.Bounds
	Head      []heading
	Rows      []recordRow
	// Alone says that one record is shown, at length.
	Alone bool
	// From is where this page starts, and the others where its neighbours do.
	From, Older, Newer ids.Offset
	// Absent says why the record that was asked for is not the first in Rows.
	Absent string
}

// buildRecordsPage shows a partition, or else the first that holds something. It starts at an
// offset, or else follows the end.
func (req *pageRequest) buildRecordsPage(name string) error {
	topic, err := req.findTopic(name, auth.Read)
	if err != nil {
		return err
	}
	states := req.ReplicaStates(topic)
	first, _ := states.FirstNonEmpty(topic)
	index, indexErr := req.numberParameter("partition", int64(first.Index))
	offset, offsetErr := req.numberParameter("offset", -1)
	timestamp, timestampErr := req.numberParameter("timestamp", -1)
	if err := errors.Join(indexErr, offsetErr, timestampErr); err != nil {
		return err
	} else if index >= int64(len(topic.Partitions)) {
		return notFound("%s has %s, numbered from 0", name, plural(len(topic.Partitions), "partition"))
	}
	leader := states.Leader(topic.Partition(int(index)))
	if !leader.Ready {
		return fmt.Errorf("partition %d of %s has no leader that answers", index, name)
	}
	bounds := leader.Bounds
	page := &recordsPage{Topic: topic, Partition: index, Bounds: bounds, Alone: req.query.Has("alone"), From: bounds.HighWatermark - pageRecords}
	if offset >= 0 {
		page.From = min(ids.Offset(offset), bounds.HighWatermark)
	}
	page.From = max(page.From, bounds.LogStartOffset)
	r := &partitionReader{detailLevel: listDetail, topic: topic, index: int(index), bounds: bounds, next: page.From}
	if page.Alone {
		r.detailLevel = singleRecordDetail
	}
	if err := req.readRecords(r); err != nil {
		return err
	}
	page.Rows, page.Newer, page.Older = r.rows, r.next, max(page.From-ids.Offset(r.records), bounds.LogStartOffset)
	if offset >= 0 {
		req.Refresh, page.Absent = 0, page.whyAbsent(ids.Offset(offset), timestamp)
	}
	if page.Alone && page.Absent != "" && len(page.Rows) > 0 { // whoever asked for one record would take the next for it
		page.Rows, page.Newer = nil, page.Rows[0].Offset
	}
	if req.checkLetterSources(page.Rows); req.labelLetters(topic, page.Rows) {
		req.Refresh *= letterRefreshFactor
	}
	req.Page = page
	page.Head, err = sortRows(req, "sort", page.Rows, recordColumns(false))
	return err
}

// Form is the search form, still empty.
func (p *recordsPage) Form() searchForm { return searchForm{Topic: p.Topic.Name} }

// whyAbsent is empty if the rows start with the record at the offset, which has the timestamp unless that is -1.
func (p *recordsPage) whyAbsent(offset ids.Offset, timestamp int64) string {
	at := count(int64(offset))
	switch {
	case offset < p.Bounds.LogStartOffset:
		return fmt.Sprintf("The record at offset %s is gone: retention or a deletion has removed all before offset %s.", at, count(int64(p.Bounds.LogStartOffset)))
	case offset > p.Bounds.HighWatermark || offset == p.Bounds.HighWatermark && p.Alone:
		return fmt.Sprintf("There is no record at offset %s: the partition ends before it.", at)
	case offset == p.Bounds.HighWatermark:
	case len(p.Rows) == 0 || p.Rows[0].Offset > offset:
		return fmt.Sprintf("The record at offset %s is gone: compaction has removed it.", at)
	case timestamp >= 0 && p.Rows[0].Note == "" && p.Rows[0].Timestamp != timestamp:
		return fmt.Sprintf("The record of %s is gone: the one at offset %s now has another timestamp.", moment(timestamp), at)
	}
	return ""
}
