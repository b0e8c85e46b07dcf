package survey

import (
	"cmp"
	"errors"
	"slices"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
	"quipu/net/filter"
)

// SearchWidth is how many partitions a search reads side by side. It bounds a [Cursor], and the matches that are held.
const SearchWidth = 100

// Cursor is where a search goes on. The zero value is the start of every partition.
type Cursor struct {
	// Begun are the partitions that have been begun and not finished, each with the first offset still to be searched.
	Begun []Place
	// Next is the first partition that has not been begun.
	Next int
}

// Place is an offset in one of the searched topic's partitions.
type Place struct {
	Partition int
	Offset    ids.Offset
}

// Search looks through a topic for the records that a filter takes, and makes a Row of each. Like [Survey.Scan],
// it leaves out aborted records.
//
// It always reads on in the partition that is furthest back in time, and gives out a match once no other partition
// is behind it. So matches come oldest first, as far as each log's timestamps rise and the budget lasts.
type Search[Row any] struct {
	Topic *monitor.Topic
	// Last is the last partition to search.
	Last   int
	Filter *filter.Filter
	// Limit is how many matches end a run.
	Limit  int
	Budget *Budget
	// Leader and ReadPage are those of [ReplicaStates] and [Survey].
	Leader   func(ids.Partition) replica.Status
	ReadPage func(monitor.Position) (monitor.Page, error)
	// NewRow must keep none of the record's memory.
	NewRow func(partition int, r *record.Record) Row
}

// Findings is the outcome of one run of a search.
type Findings[Row any] struct {
	Rows []Row
	// Examined counts the records that were put to the filter, and Left the offsets that are known to remain.
	Examined, Left int64
	// Rest is where to go on, or nil if there is nothing left.
	Rest *Cursor
	// Failed has the partitions that could not be read. They are in Rest.
	Failed []Failure
	// Skipped has where batches were passed over for their size or their damage, once for each partition.
	Skipped []Place
	// PastUntil says that every partition has been searched up to records that are too late for the filter.
	PastUntil bool
}

// Failure is why a partition could not be read.
type Failure struct {
	Partition int
	Err       error
}

// partitionSearch is a search's state in one partition.
type partitionSearch[Row any] struct {
	Place
	end ids.Offset
	// reached is the timestamp of the last record examined, or 0 before the first.
	reached int64
	// matches have been found before Offset, and not yet given out.
	matches       []match[Row]
	read, skipped bool
	err           error
}

type match[Row any] struct {
	offset    ids.Offset
	timestamp int64
	row       Row
}

// time is how far back the partition's next match may be.
func (p *partitionSearch[Row]) time() int64 {
	if len(p.matches) > 0 {
		return p.matches[0].timestamp
	}
	return p.reached
}

func (p *partitionSearch[Row]) finished() bool {
	return p.err == nil && len(p.matches) == 0 && p.Offset >= p.end
}

// Run searches from a cursor until it has Limit matches, the budget is spent or nothing is left that can be read.
func (s *Search[Row]) Run(from Cursor) (found Findings[Row]) {
	var open []*partitionSearch[Row]
	for _, place := range from.Begun {
		open = append(open, s.begin(place))
	}
	next := from.Next
	for {
		open = slices.DeleteFunc(open, (*partitionSearch[Row]).finished)
		for ; next <= s.Last && len(open) < SearchWidth; next++ {
			if p := s.begin(Place{Partition: next}); !p.finished() {
				open = append(open, p)
			}
		}
		p := earliest(open, !s.Budget.Spent())
		if p == nil || len(found.Rows) == s.Limit {
			s.conclude(&found, open, next)
			return found
		}
		if len(p.matches) > 0 {
			found.Rows, p.matches = append(found.Rows, p.matches[0].row), p.matches[1:]
		} else {
			s.readOn(p, &found)
		}
	}
}

var errNoLeader = errors.New("it has no leader that answers")

func (s *Search[Row]) begin(at Place) *partitionSearch[Row] {
	leader := s.Leader(s.Topic.Partition(at.Partition))
	if !leader.Ready {
		return &partitionSearch[Row]{Place: at, err: errNoLeader}
	}
	at.Offset = max(at.Offset, leader.Bounds.LogStartOffset)
	return &partitionSearch[Row]{Place: at, end: leader.Bounds.HighWatermark}
}

// earliest picks the partition that is furthest back, among those that have a match or can be read.
func earliest[Row any](open []*partitionSearch[Row], mayRead bool) (first *partitionSearch[Row]) {
	for _, p := range open {
		if (len(p.matches) > 0 || mayRead && p.err == nil) && (first == nil || p.time() < first.time()) {
			first = p
		}
	}
	return first
}

// readOn examines a partition's next page, as far as the last match that this run could give out.
func (s *Search[Row]) readOn(p *partitionSearch[Row], found *Findings[Row]) {
	at := monitor.Position{Partition: s.Topic.Partition(p.Partition), Offset: p.Offset}
	if !p.read && !s.Filter.From.IsZero() {
		at.NotBefore = max(s.Filter.From.UnixMilli(), 0)
	}
	s.Budget.Reads--
	page, err := s.ReadPage(at)
	if err == nil && page.Next <= p.Offset {
		err = errors.New("its leader gives no records yet")
	}
	if p.read, p.err = true, err; err != nil {
		return
	}
	scan := &scan{next: p.Offset, to: p.end, budget: s.Budget}
	scan.visit = func(r *record.Record) {
		if found.Examined, p.reached = found.Examined+1, r.Timestamp; filter.Match(s.Filter, r.Timestamp, r.Key, r.Value, r.Headers) {
			if p.matches = append(p.matches, match[Row]{r.Offset, r.Timestamp, s.NewRow(p.Partition, r)}); len(found.Rows)+len(p.matches) == s.Limit {
				scan.to = r.Offset + 1
			}
		}
	}
	if !scan.scanPage(page) && s.Budget.Bytes > 0 {
		p.err = errors.New("its leader gives a damaged batch")
	}
	if scan.skipped > 0 && !p.skipped {
		p.skipped, found.Skipped = true, append(found.Skipped, p.Place)
	}
	p.Offset = min(scan.next, scan.to)
}

// conclude says what is left. A match that has not been given out is found again by the next run.
func (s *Search[Row]) conclude(found *Findings[Row], open []*partitionSearch[Row], next int) {
	if len(open) == 0 {
		return
	}
	found.Rest, found.PastUntil = &Cursor{Next: next}, !s.Filter.Until.IsZero() && next > s.Last
	for _, p := range open {
		if len(p.matches) > 0 {
			p.Offset = p.matches[0].offset
		}
		if p.err != nil {
			found.Failed = append(found.Failed, Failure{p.Partition, p.err})
		}
		found.Rest.Begun, found.Left = append(found.Rest.Begun, p.Place), found.Left+int64(max(p.end-p.Offset, 0))
		found.PastUntil = found.PastUntil && p.time() >= s.Filter.Until.UnixMilli()
	}
	for ; next <= s.Last; next++ {
		bounds := s.Leader(s.Topic.Partition(next)).Bounds
		found.Left += int64(bounds.HighWatermark - bounds.LogStartOffset)
	}
	slices.SortFunc(found.Failed, func(a, b Failure) int { return cmp.Compare(a.Partition, b.Partition) })
}
