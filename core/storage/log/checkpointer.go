package log

import (
	"time"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// checkpointDelay is how long a change that nobody waits for stays unsaved.
const checkpointDelay = 5 * time.Second

// sharedJob is a job on the folder of all logs, which many logs may ask for at once.
// One run serves all who asked before it began.
type sharedJob struct {
	manager *Manager
	// prepare runs on the loop, and copies what the job needs.
	prepare func() func(segment.Dir) error
	// succeeded, unless nil, is called after a run that went well, before those who asked for it.
	succeeded func()
	waiting   []func(error)
	active    bool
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
		if err == nil && j.succeeded != nil {
			j.succeeded()
		}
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
	// saving is the write-ahead log's part of that save.
	saving wal.State
	// fileIsGone is that save's finding: the write-ahead log's name no longer leads to the open file.
	fileIsGone bool
	// lostWriteAhead is as in [checkpoint.File].
	lostWriteAhead wal.State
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
	c.saving = c.manager.writeAhead.State()
	file.WriteAhead, file.LostWriteAhead, c.fileIsGone = c.saving, c.lostWriteAhead, false
	for _, e := range c.entries {
		if l := c.manager.logs[e.Partition]; l != nil && l.Ready() {
			l.updateSealedSize()
		}
		// A log that has never held anything needs no entry.
		if _, hasDir := c.manager.dirs[e.Partition]; hasDir || e.Discarded || e.RecoveryPoint > 0 || e.GapsBelow > 0 {
			file.Logs = append(file.Logs, *e)
		}
	}
	return func(root segment.Dir) error {
		if file.WriteAhead.Capacity > 0 {
			header, err := wal.ReadHeader(root)
			c.fileIsGone = err == nil && header.ID != file.WriteAhead.ID
		}
		return file.Write(root)
	}
}

func (c *checkpointer) completeSave() {
	c.manager.writeAhead.Saved(c.saving)
	c.saving = wal.State{}
	if c.fileIsGone {
		c.manager.writeAhead.abandon()
	}
}
