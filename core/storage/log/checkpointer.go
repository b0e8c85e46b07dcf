package log

import (
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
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

const (
	// checkpointDelay is how long a change that nobody waits for stays unsaved.
	checkpointDelay = 5 * time.Second
	// pointsSyncInterval is the least time between two fsyncs of the recovery points. Nobody
	// waits for them: a point survives a crash at once, and a power cut after about this long.
	pointsSyncInterval = 100 * time.Millisecond
)

// sharedJob is a job on the folder of all logs, which many logs may ask for at once.
// One run serves all who asked before it began.
type sharedJob struct {
	manager *Manager
	// prepare runs on the loop, and copies what the job needs.
	prepare func() func(segment.Dir) error
	waiting []func(error)
	active  bool
}

func (j *sharedJob) request(done func(error)) {
	j.waiting = append(j.waiting, done)
	j.schedule()
}

func (j *sharedJob) schedule() {
	if !j.active && len(j.waiting) > 0 {
		j.active = true
		j.manager.env.Clock.Soon(j.start)
	}
}

func (j *sharedJob) start() {
	served := j.waiting
	j.waiting = nil
	j.manager.runJob(j.prepare(), func(err error) {
		for _, done := range served {
			done(err)
		}
		j.active = false
		j.schedule()
	})
}

// checkpointer holds every log's checkpoint entry, and saves them together.
type checkpointer struct {
	sharedJob
	entries map[ids.Partition]*checkpoint.Entry
	timer   env.Timer
	// sequence is that of the last save begun.
	sequence uint64
	// runs and epoch are as in [Evidence]. runs ends with this run.
	runs  []uint64
	epoch ids.BrokerEpoch
}

func (c *checkpointer) newEntry(p ids.Partition, topic string) checkpoint.Entry {
	return checkpoint.Entry{Partition: p, Topic: topic, LastScrub: c.manager.env.Clock.Wall(), PointsFrom: c.sequence}
}

// saveLater has the checkpoint saved within checkpointDelay.
func (c *checkpointer) saveLater() {
	if c.timer == nil && !c.manager.closing {
		c.timer = c.manager.env.Clock.After(checkpointDelay, func() {
			c.request(func(err error) {
				if err != nil {
					c.manager.env.Log.Warn("could not save the logs' checkpoint, and will try again", "error", err)
					c.saveLater()
				}
			})
		})
	}
}

func (c *checkpointer) prepareSave() func(segment.Dir) error {
	stopTimer(&c.timer)
	c.sequence++
	file := checkpoint.File{Logs: make([]checkpoint.Entry, 0, len(c.entries)), Sequence: c.sequence, Runs: c.runs, Epoch: c.epoch, Caching: c.manager.caching.pruneAndList()}
	for _, e := range c.entries {
		if l := c.manager.logs[e.Partition]; l != nil && l.serving {
			l.updateSealedSize()
		}
		// A log that has never held anything needs no entry.
		if _, hasDir := c.manager.dirs[e.Partition]; hasDir || e.Discarded || e.RecoveryPoint > 0 || e.GapsBelow > 0 {
			file.Logs = append(file.Logs, *e)
		}
	}
	return file.Write
}

// recoveryPoints hands out the slots of the recovery-points file, and fsyncs it in the background.
// A run begins again at the first slot, since its first checkpoint holds all that the slots said.
type recoveryPoints struct {
	sharedJob
	file env.File
	// usedSlots counts the slots that were ever handed out, and freeSlots has those given back.
	usedSlots int
	freeSlots []int
	// dirty says that a slot was written since the last fsync began. throttled holds from
	// then until pointsSyncInterval after its end.
	dirty, throttled bool
}

// newWriter prepares a log's next recovery point. The job fills in how far it has synced.
func (p *recoveryPoints) newWriter(l *Log) checkpoint.PointWriter {
	if p.file == nil || p.manager.guard.DisabledBySimulator(recordEachSync) {
		return checkpoint.PointWriter{}
	}
	if n := len(p.freeSlots); l.pointSlot == nil && n > 0 {
		l.pointSlot, p.freeSlots = new(p.freeSlots[n-1]), p.freeSlots[:n-1]
	} else if l.pointSlot == nil {
		l.pointSlot, p.usedSlots = new(p.usedSlots), p.usedSlots+1
	}
	return checkpoint.NewPointWriter(p.file, *l.pointSlot, checkpoint.Point{Partition: l.partition, Sequence: p.manager.checkpointer.sequence, HighWatermark: l.HighWatermark()})
}

func (p *recoveryPoints) freeSlot(l *Log) {
	if l.pointSlot != nil {
		p.freeSlots, l.pointSlot = append(p.freeSlots, *l.pointSlot), nil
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
	file := p.file
	return func(segment.Dir) error {
		if file == nil {
			return nil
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
