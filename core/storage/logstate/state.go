package logstate

import (
	"slices"
	"sort"

	"quipu/core/base/assert"
	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

// EpochEntry says where a leader epoch's first batch begins.
type EpochEntry struct {
	Epoch       ids.LeaderEpoch `cbor:"1,keyasint"`
	StartOffset ids.Offset      `cbor:"2,keyasint"`
}

// State is what a log's batches add up to, deleted ones included.
//
// Invariant: offsets and leader epochs only rise from one batch to the next.
// The look-ups by epoch are binary searches, and replicas find where their logs
// diverge by them.
type State struct {
	nextOffset ids.Offset
	epochs     []EpochEntry
	producers  *producerstate.State
	// importedSequence is the last batch's base sequence if it was imported, and otherwise 0.
	importedSequence int32
}

// Append takes note of a batch that is about to be written to a live log.
func (s *State) Append(b *record.Batch, now int64) {
	if b.LeaderEpoch < s.LatestEpoch() {
		assert.Failf("a batch of leader epoch %d follows one of epoch %d", b.LeaderEpoch, s.LatestEpoch())
	}
	if b.BaseOffset < s.nextOffset {
		assert.Failf("a batch begins at offset %d, below the log's next offset %d", b.BaseOffset, s.nextOffset)
	}
	s.Replay(b, now)
}

// Replay takes note of a batch that was read from disk. It asserts nothing: a
// file is input, and its reader reports a batch that is out of order as damage.
func (s *State) Replay(b *record.Batch, now int64) {
	if b.LeaderEpoch > s.LatestEpoch() {
		s.epochs = append(s.epochs, EpochEntry{b.LeaderEpoch, b.BaseOffset})
	}
	s.producers.Apply(b, now)
	s.nextOffset, s.importedSequence = b.NextOffset(), 0
	if _, imported := b.SourceEpoch(); imported {
		s.importedSequence = b.BaseSequence
	}
}

// SourceEpoch is [record.Header.SourceEpoch] of the last batch.
func (s *State) SourceEpoch() (_ ids.LeaderEpoch, imported bool) {
	return record.Header{BaseSequence: s.importedSequence}.SourceEpoch()
}

// NextOffset is the offset that follows the last batch.
func (s *State) NextOffset() ids.Offset { return s.nextOffset }

// Producers is the state of producers and transactions, up to NextOffset.
func (s *State) Producers() *producerstate.State { return s.producers }

// LatestEpoch is the leader epoch of the last batch, or NoEpoch.
func (s *State) LatestEpoch() ids.LeaderEpoch {
	if len(s.epochs) == 0 {
		return ids.NoEpoch
	}
	return s.epochs[len(s.epochs)-1].Epoch
}

// EndOffsetForEpoch returns the largest epoch at or below the given one that has a
// batch here, or NoEpoch, and the offset at which the next epoch begins or the log ends.
func (s *State) EndOffsetForEpoch(epoch ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	next := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].Epoch > epoch })
	found, end := ids.NoEpoch, s.nextOffset
	if next > 0 {
		found = s.epochs[next-1].Epoch
	}
	if next < len(s.epochs) {
		end = s.epochs[next].StartOffset
	}
	return found, end
}

// EpochForOffset is the epoch of the last batch that begins at or before the offset, or NoEpoch.
func (s *State) EpochForOffset(offset ids.Offset) ids.LeaderEpoch {
	next := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].StartOffset > offset })
	if next == 0 {
		return ids.NoEpoch
	}
	return s.epochs[next-1].Epoch
}

// EpochsFrom lists the epochs from that of the last batch below the offset on.
func (s *State) EpochsFrom(offset ids.Offset) []EpochEntry {
	first := len(s.epochs)
	for first > 0 && (first == len(s.epochs) || s.epochs[first].StartOffset >= offset) {
		first--
	}
	return s.epochs[first:]
}

// Snapshot is a State as plain data. It never changes, so a job may hold it.
type Snapshot struct {
	Offset    ids.Offset             `cbor:"1,keyasint"`
	Epochs    []EpochEntry           `cbor:"2,keyasint"`
	Producers producerstate.Snapshot `cbor:"3,keyasint"`
	// ImportedSequence is as in [State].
	ImportedSequence int32 `cbor:"4,keyasint,omitempty"`
}

// EmptySnapshot is the state of a log that begins at the offset, with no history.
func EmptySnapshot(offset ids.Offset) *Snapshot {
	return &Snapshot{Offset: offset, Producers: producerstate.New().Snapshot()}
}

// Snapshot returns the state as it is now.
func (s *State) Snapshot() *Snapshot {
	return &Snapshot{s.nextOffset, slices.Clip(s.epochs), s.producers.Snapshot(), s.importedSequence}
}

// Restore returns the state of which the snapshot was taken.
func (s *Snapshot) Restore() State {
	return State{s.Offset, slices.Clip(s.Epochs), producerstate.Restore(s.Producers), s.ImportedSequence}
}
