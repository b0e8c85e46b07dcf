package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/compact"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// The checkpoint's copies, in the order in which they are written. Nothing else holds
// what they do, so one bad sector must not lose it.
const (
	// MainFile and CopyFile are in the folder of all logs. A save counts once both are written.
	MainFile = "checkpoint"
	CopyFile = "checkpoint.copy"
	// OuterFile is beside that folder, where it outlives the folder's being removed or replaced.
	OuterFile = "logs-checkpoint"
)

// Entry is one log's part of the checkpoint.
type Entry struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Topic is the topic's name, which the folder's name may cut short.
	Topic string `cbor:"2,keyasint,omitempty"`
	// Discarded says that the log's folder is to be deleted.
	Discarded bool `cbor:"3,keyasint,omitempty"`
	// LogStartOffset is raised only over synced batches.
	LogStartOffset ids.Offset `cbor:"4,keyasint,omitempty"`
	HighWatermark  ids.Offset `cbor:"5,keyasint,omitempty"`
	// RecoveryPoint follows the last batch that is known to be synced, in its segment or in the
	// write-ahead log. HeaderHash is that of the batch's segment up to there, or 0 if it is not known.
	RecoveryPoint ids.Offset `cbor:"6,keyasint,omitempty"`
	HeaderHash    uint64     `cbor:"7,keyasint,omitempty"`
	// GapsBelow is the offset past which no batch follows a gap. It is saved before a
	// gap is written, or recovery would take the gap for a damaged base offset.
	GapsBelow ids.Offset `cbor:"8,keyasint,omitempty"`
	// FirstDirtyOffset is where the part that has not been compacted begins.
	FirstDirtyOffset ids.Offset      `cbor:"9,keyasint,omitempty"`
	Pending          compact.Pending `cbor:"10,keyasint,omitzero"`
	// LastScrub is the wall time of the last scrub, or of the log's creation.
	LastScrub int64 `cbor:"11,keyasint,omitempty"`
	// Damage keeps the log out of service until it starts over or is repaired.
	Damage segment.Damage `cbor:"12,keyasint,omitzero"`
	// Recheck says that recovery at startup found the damage, and so would find it again.
	// Each startup then looks anew: the operator may have put the missing files back.
	Recheck bool `cbor:"13,keyasint,omitempty"`
	// Repaired says that quipu log repair gave up records, which another replica may still have.
	Repaired bool `cbor:"14,keyasint,omitempty"`
	// SyncedEpochPlusOne is the leader epoch of the batch before RecoveryPoint, plus one so that 0 can mean unknown.
	SyncedEpochPlusOne ids.LeaderEpoch `cbor:"15,keyasint,omitempty"`
	// PointsFrom is the sequence number of the checkpoint that last lowered RecoveryPoint
	// or HighWatermark. A [Point] from before it is about batches that are gone.
	PointsFrom uint64 `cbor:"16,keyasint,omitempty"`
	// SealedBytes is the size of the segments below SealedEnd. While their files add up
	// to that, recovery need not look into them to know that none was cut short.
	SealedEnd   ids.Offset `cbor:"17,keyasint,omitempty"`
	SealedBytes int64      `cbor:"18,keyasint,omitempty"`
	// AwaitsFrames says that the log has not been opened or repaired since a write-ahead log was lost. Its
	// segments are then as that file's frames expect them, so those can be replayed if the file is put back.
	AwaitsFrames bool `cbor:"19,keyasint,omitempty"`
}

// Damaged reports whether damage to the log is on record.
func (e *Entry) Damaged() bool { return e.Damage != segment.Damage{} }

// ResetRecoveryPoint sets the recovery point to an offset whose hash and epoch are not known.
func (e *Entry) ResetRecoveryPoint(offset ids.Offset) {
	e.RecoveryPoint, e.HeaderHash, e.SyncedEpochPlusOne = offset, 0, 0
}

// RaiseRecoveryPoint takes over what an fsync has made durable.
func (e *Entry) RaiseRecoveryPoint(p *Point) {
	e.RecoveryPoint, e.HeaderHash, e.SyncedEpochPlusOne = p.RecoveryPoint, p.HeaderHash, p.SyncedEpochPlusOne
}

// File is the content of each copy.
type File struct {
	Logs []Entry `cbor:"1,keyasint"`
	// Sequence counts the saves. The first release leaves it 0, and the fields after it empty.
	Sequence uint64 `cbor:"2,keyasint,omitempty"`
	// These are as in [Evidence].
	Epoch   ids.BrokerEpoch `cbor:"5,keyasint,omitempty"`
	Runs    []uint64        `cbor:"3,keyasint,omitempty"`
	Caching []ids.Topic     `cbor:"4,keyasint,omitempty"`
	// WriteAhead says which frames of the write-ahead log are to be replayed.
	WriteAhead wal.State `cbor:"6,keyasint,omitzero"`
	// LostWriteAhead is the same for the last one that was lost. It is saved while any log awaits its frames.
	LostWriteAhead wal.State `cbor:"7,keyasint,omitzero"`
}

// copyReader reads the checkpoint's copies. Most often they are equal, and are then decoded only once.
type copyReader struct {
	content []byte
	decoded *File
}

func (r *copyReader) read(d segment.Dir, name string) (*File, error) {
	content, err := codec.ReadAll(d.FS, d.Join(name))
	if err == nil && (r.decoded == nil || !bytes.Equal(content, r.content)) {
		decoded := new(File)
		if err = codec.DecodeWithCRC(content, decoded); err == nil {
			r.content, r.decoded = content, decoded
		}
	}
	return r.decoded, segment.WrapError("reading", d.Join(name), err)
}

// readFirstSound gives the first sound copy among the files, or nil. With nil, its
// error is codec.ErrDamaged if there is a copy at all.
func (r *copyReader) readFirstSound(d segment.Dir, names ...string) (*File, error) {
	var damage error
	for _, name := range names {
		switch stored, err := r.read(d, name); {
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

// Write durably saves all three copies. root is the folder of all logs.
func (f File) Write(root segment.Dir) error {
	slices.SortFunc(f.Logs, func(a, b Entry) int { return a.Partition.Compare(b.Partition) })
	if !slices.ContainsFunc(f.Logs, func(e Entry) bool { return e.AwaitsFrames }) {
		f.LostWriteAhead = wal.State{}
	}
	encoded := codec.EncodeWithCRC(f)
	write := func(name string) error { return codec.WriteEncoded(root.FS, root.Guard, name, encoded) }
	first, second, outer := root.Join(MainFile), root.Join(CopyFile), root.Parent().Join(OuterFile)
	// Retention cannot free a byte before the checkpoint is saved. So on a disk that
	// something else has filled, the other copies are deleted to make room for the first.
	err := write(first)
	for _, other := range []string{second, outer} {
		if errors.Is(err, env.ErrNoSpace) {
			if err = root.RemoveDurably([]string{other}); err == nil {
				err = write(first)
			}
		}
	}
	if err != nil {
		return err
	}
	if err = write(second); errors.Is(err, env.ErrNoSpace) {
		return root.RemoveDurably([]string{second}) // an out-of-date copy must not be fallen back on
	} else if err != nil {
		return err
	}
	if err = write(outer); errors.Is(err, env.ErrNoSpace) {
		return nil // an out-of-date outer copy is ignored in favor of the others
	}
	return err
}
