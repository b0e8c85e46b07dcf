package runtime

import (
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/log"
	"quipu/core/storage/record"
)

const (
	// loadChunkBytes bounds how much of the log is replayed in one turn of the event loop.
	loadChunkBytes = 512 << 10
	loadRetryDelay = time.Second
)

var markLoads = guard.NewMark("coordinator: a coordinator loads the records of an earlier one")

// loadFrom replays the log from an offset up to the epoch's start offset, a chunk at a time.
func (c *coordinatorContext) loadFrom(from ids.Offset) {
	if c.leader.Resigned() {
		return
	}
	from = max(from, c.leader.Bounds().LogStartOffset)
	if from >= c.leader.EpochStartOffset() {
		c.loaded = true
		c.shard.OnLoaded()
		c.replayCommitted()
		return
	}
	c.guard.Cover(markLoads)
	c.leader.Read(from, c.leader.EpochStartOffset(), loadChunkBytes, true, func(slice log.Slice, err error) {
		switch {
		case err != nil:
			c.handleLoadError(from, err)
		case slice.Section.Length == 0: // compaction has left nothing more
			c.loadFrom(c.leader.EpochStartOffset())
		default:
			c.loadSlice(from, slice)
		}
	})
}

// loadSlice reads one chunk in a job, replays it, and goes on with the next.
func (c *coordinatorContext) loadSlice(from ids.Offset, slice log.Slice) {
	var batches []record.Batch
	var err error
	c.env.Disk.Run(func(env.FS) { batches, err = readBatches(slice.Section) }, func() {
		if err != nil || c.leader.Resigned() {
			c.handleLoadError(from, err)
			return
		}
		for _, batch := range batches {
			c.shard.Replay(batch)
		}
		c.loadFrom(slice.NextOffset)
	})
}

// handleLoadError has the segment checked for damage, and retries the load. If it is damaged, the
// leader resigns.
func (c *coordinatorContext) handleLoadError(from ids.Offset, err error) {
	if c.leader.Resigned() {
		return
	}
	c.env.Log.Warn("a coordinator could not read its state", "topic", c.leader.Topic(), "partition", c.leader.Partition().Index, "offset", from, "cause", err)
	c.leader.Log().ScrubSegmentAt(from)
	c.env.Clock.After(loadRetryDelay, func() { c.loadFrom(from) })
}

func readBatches(section env.Section) ([]record.Batch, error) {
	defer section.File.Release()
	rest := make([]byte, section.Length)
	if _, err := section.File.ReadAt(rest, section.Position); err != nil {
		return nil, err
	}
	var batches []record.Batch
	for len(rest) > 0 {
		batch, err := record.Parse(rest)
		if err != nil {
			return nil, err
		}
		batches, rest = append(batches, batch), rest[batch.Size:]
	}
	return batches, nil
}
