package monitor

import (
	"errors"
	"time"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/log"
	"quipu/core/storage/record"
)

const (
	// MaxLookups is how many reads of a log a node makes for the FirstRecords of one query.
	MaxLookups = 1000
	// It also stops once it has read lookupBytes, or has taken lookupTime.
	lookupBytes, lookupTime = 64 << 20, QueryTimeout / 6
	// lookaheadBytes is how much is read at once. It passes some 200 transaction markers.
	lookaheadBytes = 16 << 10
)

// LookupOutcome is how the search for a [FirstRecord] ended.
type LookupOutcome uint8

// The outcomes.
const (
	// Unknown: the node does not lead the partition, or could not read it.
	Unknown LookupOutcome = iota
	// Found: there is a record.
	Found
	// NoRecord: there are only transaction markers and gaps, up to the high watermark.
	NoRecord
	// TooLarge: the record is inside a batch that is too large to open for it.
	TooLarge
)

// FirstRecord is the first record that a consumer would get from some offset on.
type FirstRecord struct {
	Outcome LookupOutcome `cbor:"1,keyasint,omitempty"`
	// Offset is the record's. With NoRecord, it is the high watermark.
	Offset    ids.Offset `cbor:"2,keyasint,omitempty"`
	Timestamp int64      `cbor:"3,keyasint,omitempty"`
}

// firstRecordSearch finds the first records of one query. It runs one job at a time, so
// that a query never takes more than one of the disk's workers.
type firstRecordSearch struct {
	monitor   *Monitor
	positions []Position
	found     []FirstRecord
	done      func([]FirstRecord)

	reads, bytes int
	deadline     time.Duration
}

func (m *Monitor) findFirstRecords(positions []Position, done func([]FirstRecord)) {
	s := &firstRecordSearch{monitor: m, positions: positions[:min(len(positions), MaxLookups)], done: done, deadline: m.Replicas.Env.Clock.Now() + lookupTime}
	s.searchNextPosition()
}

func (s *firstRecordSearch) searchNextPosition() {
	if len(s.found) == len(s.positions) {
		s.done(s.found)
		return
	}
	position := s.positions[len(s.found)]
	s.search(position.Partition, position.Offset)
}

func (s *firstRecordSearch) finishPosition(first FirstRecord) {
	s.found = append(s.found, first)
	s.searchNextPosition()
}

func (s *firstRecordSearch) search(partition ids.Partition, from ids.Offset) {
	replicas := s.monitor.Replicas
	if s.reads == MaxLookups || s.bytes >= lookupBytes || replicas.Env.Clock.Now() >= s.deadline {
		s.done(s.found)
		return
	}
	leader, err := replicas.Reader(partition, ids.NoEpoch)
	if err != nil {
		s.finishPosition(FirstRecord{})
		return
	}
	bounds := leader.Bounds()
	if from = max(from, bounds.LogStartOffset); from >= bounds.HighWatermark {
		s.finishPosition(FirstRecord{Outcome: NoRecord, Offset: bounds.HighWatermark})
		return
	}
	s.reads++
	leader.Read(from, bounds.HighWatermark, lookaheadBytes, true, func(slice log.Slice, err error) {
		if err != nil || slice.NextOffset <= from {
			slice.Discard()
			s.finishPosition(FirstRecord{})
			return
		}
		var first FirstRecord
		var bytes int
		replicas.Logs.Decompressors.ForRead(func(in *record.Decompressor, end func(error)) {
			replicas.Env.Disk.Run(func(env.FS) { first, bytes = firstRecordIn(slice.Section, from, in) }, func() { end(nil) })
		}, func(error) {
			slice.Discard()
			if s.bytes += bytes; first.Outcome == NoRecord {
				s.search(partition, slice.NextOffset)
			} else {
				s.finishPosition(first)
			}
		})
	})
}

// firstRecordIn searches a run of batches, and also says how many bytes it has read.
// The run is either within lookaheadBytes or one batch, whose header is often enough.
func firstRecordIn(section env.Section, from ids.Offset, in *record.Decompressor) (_ FirstRecord, bytes int) {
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
		first, known := firstRecordByHeader(h, from)
		switch {
		case known:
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
func firstRecordByHeader(h record.Header, from ids.Offset) (_ FirstRecord, known bool) {
	_, hasHorizon := h.DeleteHorizon()
	_, imported := h.SourceEpoch() // Its FirstTimestamp may be the delete horizon that it had in its source.
	switch {
	case h.Control() || h.Count == 0 || h.NextOffset() <= from:
		return FirstRecord{Outcome: NoRecord}, true
	case h.Count != h.LastOffsetDelta+1: // compaction has taken some
	case h.LogAppendTime() || h.Count == 1:
		return FirstRecord{Found, max(from, h.BaseOffset), h.MaxTimestamp}, true
	case from <= h.BaseOffset && !hasHorizon && !imported:
		return FirstRecord{Found, h.BaseOffset, h.FirstTimestamp}, true
	}
	return FirstRecord{}, false
}

// firstRecordOfBatch gives up on a batch that needs the large inflater: a query cannot wait for that.
func firstRecordOfBatch(data []byte, from ids.Offset, in *record.Decompressor) FirstRecord {
	batch, err := record.Parse(data)
	if err != nil {
		return FirstRecord{}
	}
	first := FirstRecord{Outcome: NoRecord}
	err = in.ScanRecords(&batch, func(r *record.Record) bool {
		if r.Offset >= from {
			first = FirstRecord{Found, r.Offset, r.Timestamp}
		}
		return r.Offset < from
	})
	switch {
	case errors.Is(err, record.ErrNeedsLargeDecompressor):
		return FirstRecord{Outcome: TooLarge}
	case err != nil:
		return FirstRecord{}
	}
	return first
}
