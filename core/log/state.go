package log

import (
	"slices"
	"sort"

	"quipu/core/codec"
	"quipu/core/ids"
	"quipu/core/producers"
	"quipu/core/record"
)

// EpochStart is where a leader epoch's first batch begins.
type EpochStart struct {
	Epoch  ids.LeaderEpoch `cbor:"1,keyasint"`
	Offset ids.Offset      `cbor:"2,keyasint"`
}

// state is what a log's batches add up to, those that are deleted included.
type state struct {
	// assigned follows the last batch.
	assigned  ids.Offset
	epochs    []EpochStart
	producers *producers.State
}

func (s *state) apply(b *record.Batch, now int64) {
	if b.LeaderEpoch > s.LastEpoch() {
		s.epochs = append(s.epochs, EpochStart{b.LeaderEpoch, b.BaseOffset})
	}
	s.producers.Apply(b, now)
	s.assigned = b.NextOffset()
}

// Assigned is the offset that the next record will get.
func (s *state) Assigned() ids.Offset { return s.assigned }

// Producers is the state of producers and transactions, up to Assigned.
func (s *state) Producers() *producers.State { return s.producers }

// LastEpoch is the leader epoch of the last batch, or NoEpoch.
func (s *state) LastEpoch() ids.LeaderEpoch {
	if len(s.epochs) == 0 {
		return ids.NoEpoch
	}
	return s.epochs[len(s.epochs)-1].Epoch
}

// EpochEnd returns the largest epoch at or below the given one that has a batch
// here, or NoEpoch, and the offset at which the next epoch or the log's end is.
func (s *state) EpochEnd(epoch ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	next := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].Epoch > epoch })
	found, end := ids.NoEpoch, s.assigned
	if next > 0 {
		found = s.epochs[next-1].Epoch
	}
	if next < len(s.epochs) {
		end = s.epochs[next].Offset
	}
	return found, end
}

// EpochAt is the epoch of the last batch that begins at or before the offset,
// or NoEpoch.
func (s *state) EpochAt(offset ids.Offset) ids.LeaderEpoch {
	next := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].Offset > offset })
	if next == 0 {
		return ids.NoEpoch
	}
	return s.epochs[next-1].Epoch
}

// snapshot is a state as plain data, which never changes.
type snapshot struct {
	Offset    ids.Offset         `cbor:"1,keyasint"`
	Epochs    []EpochStart       `cbor:"2,keyasint"`
	Producers producers.Snapshot `cbor:"3,keyasint"`
}

func emptySnapshot(offset ids.Offset) *snapshot {
	return &snapshot{Offset: offset, Producers: producers.New().Snapshot()}
}

func (s *state) snapshot() *snapshot {
	return &snapshot{s.assigned, slices.Clip(s.epochs), s.producers.Snapshot()}
}

func (s *snapshot) restore() state {
	return state{s.Offset, slices.Clip(s.Epochs), producers.Restore(s.Producers)}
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
