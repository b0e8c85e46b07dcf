package sharepartition

import (
	"errors"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/base/keyhash"
	"quipu/core/env"
	"quipu/core/share/inflight"
	"quipu/core/storage/log"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

const (
	// scanBytes is how much of the log one job reads, unless its first batch is larger.
	scanBytes = 256 << 10
	// maxScanned bounds the records that one job gives to the loop. A small compressed batch can hold millions.
	maxScanned = 16 << 10
)

// scanBuffer is the memory of one job, which is used again by later ones.
type scanBuffer struct {
	bytes []byte
	// found is in order of offset. An entry whose Key is notDelivered stands for the rest of its batch.
	found []inflight.Record
}

// notDelivered marks the batches that no member gets: transaction markers, and under read_committed aborted records.
// No key has this hash, since theirs are odd.
const notDelivered = 2

// visitBatches reads the batches from an offset on, and shows them to visit in a job, until it returns false. Then
// it calls done with the buffer, which is good only for that call, and with the offset after the batches.
func (p *Partition) visitBatches(from, limit ids.Offset, visit batchVisitor, done func(buffer *scanBuffer, next ids.Offset, err error)) {
	p.leader.Read(from, limit, scanBytes, true, func(slice log.Slice, err error) {
		if err != nil || slice.Section.Length == 0 { // compaction has left nothing
			done(&scanBuffer{}, limit, err)
			return
		}
		m := p.manager
		var buffer *scanBuffer
		m.replicas.Logs.Decompressors.ForRead(func(d *record.Decompressor, end func(error)) {
			if buffer == nil {
				buffer = m.takeBuffer()
			}
			var err error
			m.env.Disk.Run(func(env.FS) { err = buffer.visit(slice, d, visit) }, func() { end(err) })
		}, func(err error) {
			slice.Discard()
			if (errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrTruncated)) && p.Err() == nil {
				p.leader.Log().ScrubSegmentAt(from) // if it is damaged, the leader resigns
			}
			if done(buffer, slice.NextOffset, err); cap(buffer.bytes) <= 8*scanBytes {
				m.buffers = append(m.buffers, buffer)
			}
		})
	})
}

// batchVisitor looks at one batch in a job. A job that needs the large decompressor begins again, with first set.
type batchVisitor func(buffer *scanBuffer, d *record.Decompressor, batch *record.Batch, aborted, first bool) (more bool, err error)

func (m *Manager) takeBuffer() *scanBuffer {
	if len(m.buffers) == 0 {
		return &scanBuffer{}
	}
	buffer := m.buffers[len(m.buffers)-1]
	m.buffers = m.buffers[:len(m.buffers)-1]
	return buffer
}

func (b *scanBuffer) visit(slice log.Slice, d *record.Decompressor, visit batchVisitor) error {
	b.bytes, b.found = slices.Grow(b.bytes[:0], slice.Section.Length)[:slice.Section.Length], b.found[:0]
	if _, err := slice.Section.File.ReadAt(b.bytes, slice.Section.Position); err != nil {
		return err
	}
	for rest := b.bytes; len(rest) > 0; {
		batch, err := record.Parse(rest)
		if err != nil {
			return err
		}
		aborted := batch.Transactional() && slices.ContainsFunc(slice.AbortedTxns, func(t producerstate.AbortedTxn) bool {
			return t.Producer == batch.Producer && t.FirstOffset <= batch.BaseOffset && batch.BaseOffset < t.MarkerOffset
		})
		if more, err := visit(b, d, &batch, aborted, len(rest) == len(b.bytes)); err != nil || !more {
			return err
		}
		rest = rest[batch.Size:]
	}
	return nil
}

// findRecords reads what delivery needs to know of the records from an offset on. It calls done with
// them, which are good only for that call, and with the offset up to which they are all that there is.
func (s *scanner) findRecords(from, limit ids.Offset, done func(found []inflight.Record, next ids.Offset, err error)) {
	ordered, readCommitted, seed := s.readWith.OrderByKey, s.readWith.ReadCommitted, s.seed
	s.visitBatches(from, limit, func(buffer *scanBuffer, d *record.Decompressor, batch *record.Batch, aborted, _ bool) (bool, error) {
		end := batch.NextOffset()
		if batch.Control() || aborted && readCommitted {
			buffer.found = append(buffer.found, inflight.Record{Offset: max(batch.BaseOffset, from), BatchEnd: end, Key: notDelivered})
			return len(buffer.found) < maxScanned, nil
		}
		err := d.ScanDeliveries(batch, ordered, func(r *record.Record, deliverAt int64) bool {
			if r.Offset >= from {
				found := inflight.Record{Offset: r.Offset, BatchEnd: end, DeliverAt: deliverAt}
				if ordered && r.Key != nil {
					found.Key = keyhash.Sum(seed, r.Key) | 1
				}
				buffer.found = append(buffer.found, found)
			}
			return len(buffer.found) < maxScanned
		})
		return len(buffer.found) < maxScanned, err
	}, func(buffer *scanBuffer, next ids.Offset, err error) {
		if n := len(buffer.found); n == maxScanned {
			next = endOf(buffer.found[n-1])
		} else if n > 0 {
			s.recordBytes = len(buffer.bytes) / n
		}
		done(buffer.found, next, err)
	})
}

// endOf is the offset after what an entry of a scan stands for.
func endOf(found inflight.Record) ids.Offset {
	if found.Key == notDelivered {
		return found.BatchEnd
	}
	return found.Offset + 1
}
