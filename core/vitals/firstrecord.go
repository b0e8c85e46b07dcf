package vitals

import (
	"errors"
	"time"

	"quipu/core/env"
	"quipu/core/ids"
	"quipu/core/log"
	"quipu/core/record"
)

const (
	// MaxLookups is how many reads of a log a node makes for the FirstRecords of one question.
	MaxLookups = 1000
	// It also stops once it has read lookupBytes, or has taken lookupTime.
	lookupBytes, lookupTime = 64 << 20, Patience / 6
	// lookaheadBytes is how much is read at once. It passes some 200 transaction markers.
	lookaheadBytes = 16 << 10
)

// Outcome is how the search for a [FirstRecord] ended.
type Outcome uint8

// The outcomes.
const (
	// Unknown: the node does not lead the partition, or could not read it.
	Unknown Outcome = iota
	// Found: there is a record.
	Found
	// NoRecord: there are only transaction markers and gaps, up to the high watermark.
	NoRecord
	// TooLarge: the record is inside a batch that is too large to open for it.
	TooLarge
)

// FirstRecord is the first record that a consumer would get from some offset on.
type FirstRecord struct {
	Outcome Outcome `cbor:"1,keyasint,omitempty"`
	// Offset is the record's. With NoRecord, it is the high watermark.
	Offset    ids.Offset `cbor:"2,keyasint,omitempty"`
	Timestamp int64      `cbor:"3,keyasint,omitempty"`
}

// lookups finds the first records of one question. It runs one job at a time, so
// that a question never takes more than one of the disk's workers.
type lookups struct {
	vitals *Vitals
	places []Place
	found  []FirstRecord
	done   func([]FirstRecord)

	reads, bytes int
	deadline     time.Duration
}

func (v *Vitals) findFirstRecords(places []Place, done func([]FirstRecord)) {
	l := &lookups{vitals: v, places: places[:min(len(places), MaxLookups)], done: done, deadline: v.Replicas.Env.Clock.Now() + lookupTime}
	l.searchNextPlace()
}

func (l *lookups) searchNextPlace() {
	if len(l.found) == len(l.places) {
		l.done(l.found)
		return
	}
	place := l.places[len(l.found)]
	l.search(place.Partition, place.Offset)
}

func (l *lookups) finishPlace(first FirstRecord) {
	l.found = append(l.found, first)
	l.searchNextPlace()
}

func (l *lookups) search(partition ids.Partition, from ids.Offset) {
	replicas := l.vitals.Replicas
	if l.reads == MaxLookups || l.bytes >= lookupBytes || replicas.Env.Clock.Now() >= l.deadline {
		l.done(l.found)
		return
	}
	leader, err := replicas.Leader(partition, ids.NoEpoch)
	if err != nil {
		l.finishPlace(FirstRecord{})
		return
	}
	bounds := leader.Bounds()
	if from = max(from, bounds.Start); from >= bounds.HighWatermark {
		l.finishPlace(FirstRecord{Outcome: NoRecord, Offset: bounds.HighWatermark})
		return
	}
	l.reads++
	leader.Read(from, bounds.HighWatermark, lookaheadBytes, true, func(slice log.Slice, err error) {
		if err != nil || slice.Next <= from {
			slice.Discard()
			l.finishPlace(FirstRecord{})
			return
		}
		var first FirstRecord
		var bytes int
		replicas.Store.Inflaters.ForRead(func(in *record.Inflater, end func(error)) {
			replicas.Env.Disk.Run(func(env.FS) { first, bytes = firstRecordIn(slice.Section, from, in) }, func() { end(nil) })
		}, func(error) {
			slice.Discard()
			if l.bytes += bytes; first.Outcome == NoRecord {
				l.search(partition, slice.Next)
			} else {
				l.finishPlace(first)
			}
		})
	})
}

// firstRecordIn searches a run of batches, and also says how many bytes it has read.
// The run is either within lookaheadBytes or one batch, whose header is often enough.
func firstRecordIn(section env.Section, from ids.Offset, in *record.Inflater) (_ FirstRecord, bytes int) {
	read := func(length int) []byte {
		data := make([]byte, length)
		if _, err := section.File.ReadAt(data, section.Position); err != nil {
			return nil
		}
		bytes += length
		return data
	}
	rest := read(min(section.Length, lookaheadBytes))
	for {
		h, err := record.ParseHeader(rest)
		if err != nil {
			return FirstRecord{}, bytes
		}
		first, told := firstRecordByHeader(h, from)
		switch {
		case told:
		case h.Size > maxBatchBytes:
			first.Outcome = TooLarge
		case int(h.Size) > len(rest):
			first = firstRecordOfBatch(read(section.Length), from, in)
		default:
			first = firstRecordOfBatch(rest, from, in)
		}
		if first.Outcome != NoRecord || int(h.Size) >= len(rest) {
			return first, bytes
		}
		rest = rest[h.Size:]
	}
}

// firstRecordByHeader spares the decompression where a batch's header tells the answer.
func firstRecordByHeader(h record.Header, from ids.Offset) (_ FirstRecord, told bool) {
	_, hasHorizon := h.DeleteHorizon()
	switch {
	case h.Control() || h.Count == 0 || h.NextOffset() <= from:
		return FirstRecord{Outcome: NoRecord}, true
	case h.Count != h.LastOffsetDelta+1: // compaction has taken some
	case h.LogAppendTime() || h.Count == 1:
		return FirstRecord{Found, max(from, h.BaseOffset), h.MaxTimestamp}, true
	case from <= h.BaseOffset && !hasHorizon:
		return FirstRecord{Found, h.BaseOffset, h.FirstTimestamp}, true
	}
	return FirstRecord{}, false
}

// firstRecordOfBatch gives up on a batch that needs the large inflater: a question cannot wait for that.
func firstRecordOfBatch(data []byte, from ids.Offset, in *record.Inflater) FirstRecord {
	batch, err := record.Parse(data)
	if err != nil {
		return FirstRecord{}
	}
	first := FirstRecord{Outcome: NoRecord}
	err = in.Skim(&batch, func(r *record.Record) bool {
		if r.Offset >= from {
			first = FirstRecord{Found, r.Offset, r.Timestamp}
		}
		return r.Offset < from
	})
	switch {
	case errors.Is(err, record.ErrLarge):
		return FirstRecord{Outcome: TooLarge}
	case err != nil:
		return FirstRecord{}
	}
	return first
}
