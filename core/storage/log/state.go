package log

import (
	"slices"
	"sort"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

// EpochEntry is where a leader epoch's first batch begins.
type EpochEntry struct {
	Epoch       ids.LeaderEpoch `cbor:"1,keyasint"`
	StartOffset ids.Offset      `cbor:"2,keyasint"`
}

// state is what a log's batches add up to, those that are deleted included.
type state struct {
	// assigned follows the last batch.
	assigned  ids.Offset
	epochs    []EpochEntry
	producers *producerstate.State
}

func (s *state) apply(b *record.Batch, now int64) {
	if b.LeaderEpoch > s.LatestEpoch() {
		s.epochs = append(s.epochs, EpochEntry{b.LeaderEpoch, b.BaseOffset})
	}
	s.producers.Apply(b, now)
	s.assigned = b.NextOffset()
}

// NextOffset is the offset that the next record will get.
func (s *state) NextOffset() ids.Offset { return s.assigned }

// ProducerState is the state of producers and transactions, up to Assigned.
func (s *state) ProducerState() *producerstate.State { return s.producers }

// LatestEpoch is the leader epoch of the last batch, or NoEpoch.
func (s *state) LatestEpoch() ids.LeaderEpoch {
	if len(s.epochs) == 0 {
		return ids.NoEpoch
	}
	return s.epochs[len(s.epochs)-1].Epoch
}

// EndOffsetForEpoch returns the largest epoch at or below the given one that has a batch
// here, or NoEpoch, and the offset at which the next epoch or the log's end is.
func (s *state) EndOffsetForEpoch(epoch ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	next := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].Epoch > epoch })
	found, end := ids.NoEpoch, s.assigned
	if next > 0 {
		found = s.epochs[next-1].Epoch
	}
	if next < len(s.epochs) {
		end = s.epochs[next].StartOffset
	}
	return found, end
}

// EpochForOffset is the epoch of the last batch that begins at or before the offset,
// or NoEpoch.
func (s *state) EpochForOffset(offset ids.Offset) ids.LeaderEpoch {
	next := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].StartOffset > offset })
	if next == 0 {
		return ids.NoEpoch
	}
	return s.epochs[next-1].Epoch
}

// snapshot is a state as plain data, which never changes.
type snapshot struct {
	Offset    ids.Offset             `cbor:"1,keyasint"`
	Epochs    []EpochEntry           `cbor:"2,keyasint"`
	Producers producerstate.Snapshot `cbor:"3,keyasint"`
}

func emptySnapshot(offset ids.Offset) *snapshot {
	return &snapshot{Offset: offset, Producers: producerstate.New().Snapshot()}
}

func (s *state) snapshot() *snapshot {
	return &snapshot{s.assigned, slices.Clip(s.epochs), s.producers.Snapshot()}
}

func (s *snapshot) restore() state {
	return state{s.Offset, slices.Clip(s.Epochs), producerstate.Restore(s.Producers)}
}

func (f folder) writeSnapshot(s *snapshot) error {
	return codec.WriteFile(f.fs, f.guard, f.file(s.Offset, snapshotSuffix), s)
}

// readSnapshot reads the state at a segment's start. That at 0 needs no file.
func (f folder) readSnapshot(base ids.Offset) (*snapshot, error) {
	if base == 0 {
		return emptySnapshot(0), nil
	}
	s, name := new(snapshot), f.file(base, snapshotSuffix)
	err := codec.ReadFile(f.fs, name, s)
	if unusable(err) || err == nil && s.Offset != base {
		return nil, &Damage{File: name, Offset: base, Cause: "the snapshot is missing, or its checksum does not match"}
	}
	return s, err
}
