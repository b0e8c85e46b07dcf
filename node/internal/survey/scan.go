package survey

import (
	"errors"
	"slices"
	"time"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

const (
	// MaxInflated is the largest batch that is decompressed.
	MaxInflated = 16 << 20
	// recordOverhead is what a budget is charged for each record and each header, besides their bytes.
	recordOverhead = 16
)

// ReadPage reads some batches from a partition's leader.
func (s *Survey) ReadPage(from monitor.Position) (monitor.Page, error) {
	leader := s.leader(from.Partition)
	if leader == ids.NoNode {
		return monitor.Page{}, errors.New("the partition has no leader")
	}
	answer := s.Ask(leader, monitor.Query{Page: &from})
	if answer.Failure != "" {
		return monitor.Page{}, errors.New(answer.Failure)
	}
	return answer.Page, nil
}

// IsAborted reports whether a batch belongs to one of the aborted transactions.
func IsAborted(batch record.Batch, transactions []producerstate.AbortedTxn) bool {
	return batch.Transactional() && slices.ContainsFunc(transactions, func(t producerstate.AbortedTxn) bool {
		return t.Producer == batch.Producer && t.FirstOffset <= batch.BaseOffset && batch.BaseOffset < t.MarkerOffset
	})
}

// Budget limits the reading that one page may cause. A scan can exceed it by one read.
type Budget struct {
	// Reads counts questions to leaders, and Bytes the records once they are decompressed.
	Reads, Bytes int
	Deadline     time.Time
}

// Spent reports that no more may be read.
func (b *Budget) Spent() bool { return b.Reads <= 0 || b.Bytes <= 0 || time.Now().After(b.Deadline) }

// Scan visits a partition's records from one offset to before another, less transaction markers and
// aborted records. It gives the number of offsets that it had to leave unread: for lack of budget, for a
// batch's size, or because the leader did not answer. With from.Peek it stops at the first record.
func (s *Survey) Scan(from monitor.Position, to ids.Offset, budget *Budget, visit func(*record.Record)) (unread int64) {
	scan := scan{next: from.Offset, to: to, peek: from.Peek, budget: budget, visit: visit}
	for scan.next < scan.to && !budget.Spent() {
		budget.Reads--
		from.Offset = scan.next
		page, err := s.ReadPage(from)
		if err != nil || page.Next <= from.Offset || !scan.scanPage(page) {
			break
		}
	}
	return scan.skipped + int64(max(scan.to-scan.next, 0))
}

type scan struct {
	next, to ids.Offset
	peek     bool
	budget   *Budget
	visit    func(*record.Record)
	// skipped counts the offsets before next that could not be read.
	skipped int64
}

// scanPage reports whether it got to the page's end.
func (s *scan) scanPage(page monitor.Page) bool {
	if page.Skipped > 0 {
		s.skipTo(page.Next)
	}
	for rest := page.Batches; len(rest) > 0 && s.next < s.to; {
		batch, err := record.Parse(rest)
		if err != nil || s.budget.Bytes <= 0 {
			return false
		}
		if s.budget.Bytes -= record.HeaderSize; batch.Control() || IsAborted(batch, page.Aborted) {
			s.budget.Bytes -= int(batch.Size)
		} else {
			s.scanBatch(batch)
		}
		s.next, rest = max(s.next, batch.NextOffset()), rest[batch.Size:]
	}
	s.next = max(s.next, page.Next)
	return true
}

func (s *scan) scanBatch(batch record.Batch) {
	for r, err := range batch.RecordsWithin(MaxInflated) {
		if err != nil {
			s.budget.Bytes -= MaxInflated // finding that out may have taken as much
			s.skipTo(batch.NextOffset())
			return
		}
		s.budget.Bytes -= recordOverhead + len(r.Key) + len(r.Value)
		for _, header := range r.Headers {
			s.budget.Bytes -= recordOverhead + len(header.Key) + len(header.Value)
		}
		if r.Offset >= s.next && r.Offset < s.to {
			if s.visit(&r); s.peek {
				s.to = r.Offset + 1
			}
			s.next = r.Offset + 1
		}
	}
}

func (s *scan) skipTo(offset ids.Offset) {
	s.skipped += int64(max(min(offset, s.to)-s.next, 0))
	s.next = max(s.next, offset)
}
