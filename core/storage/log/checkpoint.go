package log

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/env"
)

// checkpointDelay is how long a change that nobody waits for stays unsaved.
const checkpointDelay = 5 * time.Second

// checkpointFiles are two copies, since nothing else holds what they do. They are
// written in order, and a save counts once both are, so either may be used.
var checkpointFiles = []string{"checkpoint", "checkpoint.copy"}

// OuterCheckpoint is a third copy, which is written last. It is beside the folder of
// all logs, where it outlives that folder's being removed or replaced.
const OuterCheckpoint = "logs-checkpoint"

// progress is what has to be known of a log, and does not follow from its files.
type progress struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Topic is the topic's name, which the folder's may cut short.
	Topic string `cbor:"2,keyasint,omitempty"`
	// Discarded says that the folder is to be deleted.
	Discarded bool `cbor:"3,keyasint,omitempty"`
	// LogStartOffset is the log's start. It is raised only over synced batches.
	LogStartOffset ids.Offset `cbor:"4,keyasint,omitempty"`
	HighWatermark  ids.Offset `cbor:"5,keyasint,omitempty"`
	// RecoveryPoint follows the last batch that is known to be durable. Chain is that
	// batch's segment's, up to there, or 0 if it is not known.
	RecoveryPoint ids.Offset `cbor:"6,keyasint,omitempty"`
	Chain         uint64     `cbor:"7,keyasint,omitempty"`
	// GapsBelow is raised before a gap is written.
	GapsBelow ids.Offset `cbor:"8,keyasint,omitempty"`
	// FirstDirtyOffset is where the part that has not been compacted begins.
	FirstDirtyOffset ids.Offset `cbor:"9,keyasint,omitempty"`
	Pending          pending    `cbor:"10,keyasint,omitzero"`
	// Scrubbed is the wall time of the last scrub, or of the log's making.
	Scrubbed int64 `cbor:"11,keyasint,omitempty"`
	// Damage keeps the log out of service until it starts over or is repaired.
	Damage Damage `cbor:"12,keyasint,omitzero"`
	// Recheck says that a start found the damage, and so would find it again. Each start
	// then looks anew: the operator may have put the missing files back.
	Recheck bool `cbor:"13,keyasint,omitempty"`
	// Repaired says that Repair gave up records, which another replica may still have.
	Repaired bool `cbor:"14,keyasint,omitempty"`
	// NextEpoch is one above the leader epoch of the batch before Synced, or 0 if that is not known.
	NextEpoch ids.LeaderEpoch `cbor:"15,keyasint,omitempty"`
	// PointsFrom is the checkpoint that last lowered Synced or Committed. A recovery
	// point from before it is about batches that are gone.
	PointsFrom uint64 `cbor:"16,keyasint,omitempty"`
	// SealedBytes is what the files of the segments below SealedEnd add up to. While
	// that holds, a start need not look into them to know that none was cut short.
	SealedEnd   ids.Offset `cbor:"17,keyasint,omitempty"`
	SealedBytes int64      `cbor:"18,keyasint,omitempty"`
}

// forgetSynced lowers Synced to an offset of which nothing more is known.
func (p *progress) forgetSynced(offset ids.Offset) {
	p.RecoveryPoint, p.Chain, p.NextEpoch = offset, 0, 0
}

func (c *checkpoint) newProgress(p ids.Partition, topic string) progress {
	return progress{Partition: p, Topic: topic, Scrubbed: c.store.env.Clock.Wall(), PointsFrom: c.sequence}
}

type checkpointFile struct {
	Logs []progress `cbor:"1,keyasint"`
	// Sequence counts the saves. The first release leaves it 0, and the rest empty.
	Sequence uint64 `cbor:"2,keyasint,omitempty"`
	// These are as in [Evidence].
	Epoch   ids.BrokerEpoch `cbor:"5,keyasint,omitempty"`
	Runs    []uint64        `cbor:"3,keyasint,omitempty"`
	Caching []ids.Topic     `cbor:"4,keyasint,omitempty"`
}

// readCheckpoint gives the first sound copy among the files, or nil. With nil, its
// error is ErrDamaged if there is a copy at all.
func (f folder) readCheckpoint(names ...string) (*checkpointFile, error) {
	var damage error
	for _, name := range names {
		stored := new(checkpointFile)
		switch err := codec.ReadFile(f.fs, f.join(name), stored); {
		case err == nil:
			return stored, nil
		case errors.Is(err, codec.ErrDamaged):
			damage = fmt.Errorf("%w, and there is no sound copy; `quipu log repair` makes a new one", err)
		case !errors.Is(err, env.ErrNotExist):
			return nil, err
		}
	}
	return nil, damage
}

func (f folder) writeCheckpoint(c checkpointFile) error {
	slices.SortFunc(c.Logs, func(a, b progress) int { return a.Partition.Compare(b.Partition) })
	sealed := codec.Seal(c)
	write := func(name string) error { return codec.WriteSealed(f.fs, f.guard, name, sealed) }
	first, spare, outer := f.join(checkpointFiles[0]), f.join(checkpointFiles[1]), f.parent().join(OuterCheckpoint)
	// Retention cannot free a byte before this is saved. So on a disk that something
	// else has filled to the brim, the other copies lend their room.
	err := write(first)
	for _, lender := range []string{spare, outer} {
		if errors.Is(err, env.ErrNoSpace) {
			if err = f.removeDurably([]string{lender}); err == nil {
				err = write(first)
			}
		}
	}
	if err != nil {
		return err
	}
	if err = write(spare); errors.Is(err, env.ErrNoSpace) {
		return f.removeDurably([]string{spare}) // an old one must not be fallen back on
	} else if err != nil {
		return err
	}
	if err = write(outer); errors.Is(err, env.ErrNoSpace) {
		return nil // an old one only knows less
	}
	return err
}

// checkpoint holds the progress of all a store's logs. They share one file so
// that ten thousand of them cost one sync, not ten thousand.
type checkpoint struct {
	sharedJob
	logs  map[ids.Partition]*progress
	timer env.Timer
	// sequence is that of the last save begun.
	sequence uint64
	// runs ends with this one.
	runs  []uint64
	epoch ids.BrokerEpoch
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
	c.sequence++
	file := checkpointFile{Logs: make([]progress, 0, len(c.logs)), Sequence: c.sequence, Runs: c.runs, Epoch: c.epoch, Caching: c.store.caching.list()}
	for _, p := range c.logs {
		if l := c.store.logs[p.Partition]; l != nil && l.serving {
			l.measureSealed()
		}
		// A log that has never held anything needs no entry.
		if _, hasFolder := c.store.folders[p.Partition]; hasFolder || p.Discarded || p.RecoveryPoint > 0 || p.GapsBelow > 0 {
			file.Logs = append(file.Logs, *p)
		}
	}
	return func(f folder) error { return f.writeCheckpoint(file) }
}

// sharedJob is a job on the folder of all logs, which many may ask for at once.
// One run serves all who asked before it began.
type sharedJob struct {
	store   *Manager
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
