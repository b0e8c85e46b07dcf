package log

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quipu/core/codec"
	"quipu/core/env"
	"quipu/core/ids"
)

// checkpointDelay is how long a change that nobody waits for stays unsaved.
const checkpointDelay = 5 * time.Second

// checkpointFiles are two copies, since nothing else holds what they do. They are
// written in order, and a save counts once both are, so either may be used.
var checkpointFiles = []string{"checkpoint", "checkpoint.copy"}

// progress is what has to be known of a log, and does not follow from its files.
type progress struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Topic is the topic's name, which the folder's may cut short.
	Topic string `cbor:"2,keyasint,omitempty"`
	// Discarded says that the folder is to be deleted.
	Discarded bool `cbor:"3,keyasint,omitempty"`
	// Start is the log's start. It is raised only over synced batches.
	Start     ids.Offset `cbor:"4,keyasint,omitempty"`
	Committed ids.Offset `cbor:"5,keyasint,omitempty"`
	// Synced follows the last batch that is known to be durable. Chain is that
	// batch's segment's, up to there, or 0 if it is not known.
	Synced ids.Offset `cbor:"6,keyasint,omitempty"`
	Chain  uint64     `cbor:"7,keyasint,omitempty"`
	// GapsBelow is raised before a gap is written.
	GapsBelow ids.Offset `cbor:"8,keyasint,omitempty"`
	// Cleaned is where the part that has not been compacted begins.
	Cleaned ids.Offset `cbor:"9,keyasint,omitempty"`
	Pending pending    `cbor:"10,keyasint,omitzero"`
	// Scrubbed is the wall time of the last scrub, or of the log's making.
	Scrubbed int64 `cbor:"11,keyasint,omitempty"`
	// Damage keeps the log out of service until it starts over or is repaired.
	Damage Damage `cbor:"12,keyasint,omitzero"`
}

func newProgress(p ids.Partition, topic string, now int64) progress {
	return progress{Partition: p, Topic: topic, Scrubbed: now}
}

type checkpointFile struct {
	Logs []progress `cbor:"1,keyasint"`
}

// readCheckpoint reads the checkpoint in the folder of all logs. sound says that
// both copies are there and agree.
func (f folder) readCheckpoint() (logs []progress, sound bool, err error) {
	var copies [][]progress
	var damage error
	for _, name := range checkpointFiles {
		var stored checkpointFile
		switch err := codec.ReadFile(f.fs, f.join(name), &stored); {
		case err == nil:
			copies = append(copies, stored.Logs)
		case errors.Is(err, codec.ErrDamaged):
			damage = fmt.Errorf("%w, and there is no sound copy; `quipu log repair` makes a new one", err)
		case !errors.Is(err, env.ErrNotExist):
			return nil, false, err
		}
	}
	if len(copies) == 0 {
		return nil, damage == nil, damage
	}
	return copies[0], len(copies) == 2 && slices.Equal(copies[0], copies[1]), nil
}

func (f folder) writeCheckpoint(logs []progress) error {
	slices.SortFunc(logs, func(a, b progress) int { return a.Partition.Compare(b.Partition) })
	write := func(name string) error { return codec.WriteFile(f.fs, f.guard, f.join(name), checkpointFile{logs}) }
	err := write(checkpointFiles[0])
	if errors.Is(err, env.ErrNoSpace) {
		// Retention cannot free a byte before this is saved. So on a disk that
		// something else has filled to the brim, the copy lends its room.
		if err = f.removeDurably([]string{f.join(checkpointFiles[1])}); err == nil {
			err = write(checkpointFiles[0])
		}
	}
	if err != nil {
		return err
	}
	if err = write(checkpointFiles[1]); errors.Is(err, env.ErrNoSpace) {
		return f.removeDurably([]string{f.join(checkpointFiles[1])})
	}
	return err
}

// checkpoint holds the progress of all a store's logs. They share one file so
// that ten thousand of them cost one sync, not ten thousand.
type checkpoint struct {
	sharedJob
	logs  map[ids.Partition]*progress
	timer env.Timer
}

// touch has the checkpoint saved before long.
func (c *checkpoint) touch() {
	if c.timer == nil && !c.store.closing {
		c.timer = c.store.env.Clock.After(checkpointDelay, func() {
			c.request(func(err error) {
				if err != nil {
					c.store.env.Log.Warn("could not save the logs' checkpoint, and will try again", "error", err)
					c.touch()
				}
			})
		})
	}
}

func (c *checkpoint) copyForJob() func(folder) error {
	stop(&c.timer)
	logs := make([]progress, 0, len(c.logs))
	for _, p := range c.logs {
		// A log that has never held anything needs no entry.
		if _, hasFolder := c.store.folders[p.Partition]; hasFolder || p.Discarded || p.Synced > 0 || p.GapsBelow > 0 {
			logs = append(logs, *p)
		}
	}
	return func(f folder) error { return f.writeCheckpoint(logs) }
}

// sharedJob is a job on the folder of all logs, which many may ask for at once.
// One run serves all who asked before it began.
type sharedJob struct {
	store   *Store
	prepare func() func(folder) error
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
		j.store.env.Clock.Soon(j.start)
	}
}

func (j *sharedJob) start() {
	served := j.waiting
	j.waiting = nil
	j.store.run(j.prepare(), func(err error) {
		for _, done := range served {
			done(err)
		}
		j.active = false
		j.schedule()
	})
}
