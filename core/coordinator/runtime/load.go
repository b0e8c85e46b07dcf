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
	// loadChunkBytes is how much of the log is applied in one turn of the loop.
	loadChunkBytes = 512 << 10
	loadRetryDelay = time.Second
)

var markLoads = guard.NewMark("journal: a coordinator loads the records of an earlier one")

// loadFrom applies the log from an offset up to the epoch's start, a chunk at a time.
func (j *coordinatorContext) loadFrom(from ids.Offset) {
	if j.leader.Resigned() {
		return
	}
	from = max(from, j.leader.Bounds().LogStartOffset)
	if from >= j.leader.EpochStartOffset() {
		j.loaded = true
		j.shard.OnLoaded()
		j.replayCommitted()
		return
	}
	j.guard.Reach(markLoads)
	j.leader.Read(from, j.leader.EpochStartOffset(), loadChunkBytes, true, func(slice log.Slice, err error) {
		switch {
		case err != nil:
			j.handleLoadError(from, err)
		case slice.Section.Length == 0: // compaction has left nothing more
			j.loadFrom(j.leader.EpochStartOffset())
		default:
			j.loadSlice(from, slice)
		}
	})
}

func (j *coordinatorContext) loadSlice(from ids.Offset, slice log.Slice) {
	var batches []record.Batch
	var err error
	j.env.Disk.Run(func(env.FS) { batches, err = readBatches(slice.Section) }, func() {
		if err != nil || j.leader.Resigned() {
			j.handleLoadError(from, err)
			return
		}
		for _, batch := range batches {
			j.shard.Replay(batch)
		}
		j.loadFrom(slice.NextOffset)
	})
}

// handleLoadError has the log checked. If it is damaged the leader resigns, and
// otherwise the load goes on.
func (j *coordinatorContext) handleLoadError(from ids.Offset, err error) {
	if j.leader.Resigned() {
		return
	}
	j.env.Log.Warn("a coordinator could not read its state", "topic", j.leader.Topic(), "partition", j.leader.Partition().Index, "offset", from, "cause", err)
	j.leader.Log().ScrubSegmentAt(from)
	j.env.Clock.After(loadRetryDelay, func() { j.loadFrom(from) })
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
