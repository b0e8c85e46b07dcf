package log

import (
	"time"

	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/segment"
)

// recordEachSync: a log's recovery point is written down after every fsync, before
// anyone is told of it. The checkpoint alone is seconds late. Damage to what was
// acknowledged in those seconds would look like a torn tail, and be truncated by a
// replica that is still trusted to hold it.
var recordEachSync = guard.NewRule(28, "record-each-sync", "Protocol-Aware Recovery (FAST 2018)")

var markPointWaits = guard.NewMark("log: a recovery point waits for its sync")

// pointsSyncInterval is the least time between two fsyncs of the recovery points. Nobody
// waits for them: a point survives a crash at once, and a power cut after about this long.
const pointsSyncInterval = 100 * time.Millisecond

// recoveryPoints hands out the slots of the recovery-points file, and fsyncs it in the background.
// A run begins again at the first slot, since its first checkpoint holds all that the slots said.
//
// Slot 0 is the write-ahead log's, and is written after each block. A log has two, so that neither writer can
// undo the other's work. The first is written after each fsync of its segments. The second says how far
// its frames are synced, and is written in the background: it only tells which logs are short if those are lost.
type recoveryPoints struct {
	sharedJob
	file env.File
	// writeAhead belongs to the job that writes a block.
	writeAhead checkpoint.PointWriter
	// due are the logs whose second slots are to be written before the next fsync.
	due []*Log
	// usedSlots counts the logs' slots that were ever handed out, and freeSlots has the pairs given back.
	usedSlots int
	freeSlots []int
	// dirty says that a slot was written since the last fsync began. throttled holds from
	// then until pointsSyncInterval after its end.
	dirty, throttled bool
}

func (p *recoveryPoints) open(file env.File) {
	if p.file = file; p.manager.guard.Enabled(recordEachSync) {
		p.writeAhead = checkpoint.NewPointWriter(file, 0, checkpoint.Point{})
	}
}

// newWriter prepares a log's next recovery point. The job fills in how far it has synced.
func (p *recoveryPoints) newWriter(l *Log) checkpoint.PointWriter { return p.writerFor(l, 0) }

func (p *recoveryPoints) writerFor(l *Log, which int) checkpoint.PointWriter {
	if p.file == nil || p.manager.guard.DisabledBySimulator(recordEachSync) {
		return checkpoint.PointWriter{}
	}
	if n := len(p.freeSlots); l.pointSlot == 0 && n > 0 {
		l.pointSlot, p.freeSlots = p.freeSlots[n-1], p.freeSlots[:n-1]
	} else if l.pointSlot == 0 {
		l.pointSlot, p.usedSlots = p.usedSlots+1, p.usedSlots+2
	}
	return checkpoint.NewPointWriter(p.file, l.pointSlot+which, checkpoint.Point{Partition: l.partition, Sequence: p.manager.checkpointer.sequence, HighWatermark: l.HighWatermark()})
}

func (p *recoveryPoints) freeSlot(l *Log) {
	if l.pointSlot != 0 {
		p.freeSlots, l.pointSlot = append(p.freeSlots, l.pointSlot), 0
	}
}

// writeLater has a log's recovery point written before the next fsync.
func (p *recoveryPoints) writeLater(l *Log) {
	if !l.pointDue {
		l.pointDue, p.due = true, append(p.due, l)
	}
}

// syncLater has the file synced within about pointsSyncInterval.
func (p *recoveryPoints) syncLater() {
	if p.dirty = true; p.throttled || p.manager.closing {
		p.manager.guard.Cover(markPointWaits)
		return
	}
	p.dirty, p.throttled = false, true
	p.request(func(error) {
		p.manager.env.Clock.After(pointsSyncInterval, func() {
			if p.throttled = false; p.dirty {
				p.syncLater()
			}
		})
	})
}

func (p *recoveryPoints) prepareSync() func(segment.Dir) error {
	file, writers := p.file, make([]checkpoint.PointWriter, 0, len(p.due))
	for _, l := range p.due {
		// A log that is starting over has a recovery point which is true only together with its next checkpoint.
		if l.pointDue = false; l.Ready() {
			w := p.writerFor(l, 1)
			w.RecoveryPoint, w.HeaderHash, w.SyncedEpochPlusOne = l.entry.RecoveryPoint, l.entry.HeaderHash, l.entry.SyncedEpochPlusOne
			writers = append(writers, w)
		}
	}
	p.due = emptied(p.due)
	return func(segment.Dir) error {
		if file == nil {
			return nil
		}
		for i := range writers {
			writers[i].Write()
		}
		return file.Sync()
	}
}

// close calls done when no job uses the file any more.
func (p *recoveryPoints) close(done func()) {
	p.request(func(error) {
		if p.file != nil {
			p.file.Release()
			p.file = nil
		}
		done()
	})
}
