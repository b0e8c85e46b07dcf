package sharepartition

import (
	"container/list"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/share/inflight"
	"quipu/core/storage/log"
)

// Delivery is the records that a member has acquired in one partition.
type Delivery struct {
	Ranges  []inflight.Range
	Records int
	// Sections are whole batches, in order, which may hold other records too.
	Sections []env.Section
	Bytes    int
	// Alone says that the reply must have no other records.
	Alone bool
}

// Discard lets go of a delivery that will not be sent.
func (d *Delivery) Discard() {
	for _, section := range d.Sections {
		section.File.Release()
	}
	*d = Delivery{}
}

// Deliver acquires records for the watcher's member, in batches of up to maxBytes together. The reply's first batch
// may be larger (KIP-74). It calls done, now or later, with what may be an empty delivery, or with an API error.
func (p *Partition) Deliver(watch *list.Element, request inflight.Request, maxBytes int, done func(Delivery, error)) {
	p.refreshSettings()
	if records, _ := p.Acquirable(); records == 0 {
		done(Delivery{}, nil)
		return
	}
	lock := p.records.Acquire(request, p.now())
	if lock == nil {
		done(Delivery{}, nil)
		return
	}
	p.watchers.MoveToBack(watch) // the next records go to the member that has waited longest
	r := &deliveryReader{Partition: p, records: p.records, lock: lock, room: maxBytes, mayExceed: !request.ReplyHasRecords, done: done}
	r.readNext()
}

// deliveryReader finds the batches of a lock's spans, one read after another.
type deliveryReader struct {
	*Partition
	records *inflight.Records
	lock    *inflight.Lock
	// span indexes the one being read. All below next has been found.
	span      int
	next      ids.Offset
	room      int
	mayExceed bool
	delivery  Delivery
	done      func(Delivery, error)
}

func (r *deliveryReader) readNext() {
	for r.span < len(r.lock.Spans) && r.lock.Spans[r.span].To <= r.next {
		r.span++
	}
	if r.span == len(r.lock.Spans) || r.room <= 0 && !r.mayExceed {
		r.finish(nil)
		return
	}
	span := r.lock.Spans[r.span]
	r.next = max(r.next, span.From)
	if logStart := r.leader.Bounds().LogStartOffset; r.next < logStart {
		r.skipTo(logStart)
		return
	}
	r.leader.Read(r.next, span.To, max(r.room, 0), r.mayExceed, func(slice log.Slice, err error) {
		if err != nil || slice.Section.Length > 0 || r.Err() != nil {
			r.add(slice, err)
			return
		}
		// The next batch does not fit, or goes past the span: it is very long, or compaction has removed those before it.
		highWatermark := r.leader.HighWatermark()
		r.leader.Read(r.next, highWatermark, 1, true, func(slice log.Slice, err error) {
			if err == nil && slice.Section.Length == 0 && r.Err() == nil {
				r.skipTo(highWatermark)
			} else {
				r.add(slice, err)
			}
		})
	})
}

// skipTo settles the acquired records below an offset that have not been found.
func (r *deliveryReader) skipTo(offset ids.Offset) {
	r.records.Vanished(r.lock, r.next, offset)
	r.next = offset
	r.readNext()
}

func (r *deliveryReader) add(slice log.Slice, err error) {
	switch length := slice.Section.Length; {
	case r.Err() != nil || length > r.room && !r.mayExceed:
		slice.Discard()
		r.finish(nil)
	case err != nil && r.next < r.leader.Bounds().LogStartOffset:
		r.readNext()
	case err != nil:
		r.finish(err)
	default:
		r.delivery.Sections, r.delivery.Bytes = append(r.delivery.Sections, slice.Section), r.delivery.Bytes+length
		r.next, r.room, r.mayExceed = slice.NextOffset, r.room-length, false
		r.readNext()
	}
}

// finish gives the member what has been found. The rest is ready again.
func (r *deliveryReader) finish(err error) {
	d := &r.delivery
	if r.Err() != nil {
		d.Discard()
		r.done(*d, nil) // its watchers hear that it has ended
		return
	}
	r.schedule()
	if d.Ranges, d.Records = r.records.Deliver(r.lock, r.next, r.now()); d.Records == 0 {
		d.Discard()
		r.done(*d, err)
		return
	}
	d.Alone = r.lock.Alone
	r.leader.CountBytesOut(d.Bytes)
	r.done(*d, nil)
}
