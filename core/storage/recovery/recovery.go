package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/logstate"
	"quipu/core/storage/segment"
)

var markOlderState = guard.NewMark("log: recovery fell back on an older snapshot")

// Input is what is known of a log before its folder is read.
type Input struct {
	Checkpoint checkpoint.Entry
	// TruncateTo is the offset at which to truncate, or segment.MaxOffset.
	TruncateTo ids.Offset
	// SetAsideTail asks for a copy of whatever is truncated.
	SetAsideTail bool
	// SyncAll asks for all that is kept to be durable, and MustSync for the segments themselves to be synced.
	SyncAll, MustSync bool
	// ReplayedFrom is where the batches begin that only the write-ahead log holds durably, or segment.MaxOffset.
	ReplayedFrom ids.Offset
	// WasOpen says that this process has served the log before, and so may have
	// handed bytes to a socket that are no longer in the log.
	WasOpen bool
	// SyncMayHaveFailed says that an fsync of what follows the recovery point may have
	// failed, and SyncFailed that one is known to have. See [Unconfirmed].
	SyncMayHaveFailed, SyncFailed bool
	// MidSnapshots are in memory, oldest first, and may save reading a segment from its start.
	MidSnapshots [2]*segment.MidSnapshot
	// Point is written if the recovery point rises.
	Point         checkpoint.PointWriter
	IndexInterval int
	Now           int64
}

// Result is the log as recovery leaves it.
type Result struct {
	State logstate.State
	// Segments is never empty. The last is the active one.
	Segments []*segment.Segment
	// Unsealed are the closed segments that still need their index and snapshot.
	Unsealed []segment.Closed
	// RecoveryPoint is how far the log is known to be synced, and SyncedEpochPlusOne as in [checkpoint.Entry].
	RecoveryPoint      ids.Offset
	SyncedEpochPlusOne ids.LeaderEpoch
	// Synced says that the segments themselves were synced to the log's end, so that no frame is needed any more.
	Synced bool
	// Unconfirmed must be written again before the log's next fsync.
	Unconfirmed []Unconfirmed
	// StartedFrom is the mid-segment snapshot on disk at which replay began, if any.
	StartedFrom *segment.MidSnapshot
	// BadBatch is what stopped the replay. If Run succeeds, it began a torn tail.
	BadBatch *segment.Damage
	// SetAsideIn is the folder with a copy of the truncated tail. It may be set even if Run fails.
	SetAsideIn string
}

// Empty is the result for a log that has no folder.
func Empty() *Result {
	return &Result{State: logstate.EmptySnapshot(0).Restore(), Segments: []*segment.Segment{segment.New(0)}}
}

// recovery is one call of Run.
type recovery struct {
	in Input
	Result
	dir segment.Dir
	// files[i] is what the folder holds of Segments[i]. Replay may stop before the last.
	files []segment.Files
	// newestSnapshot is the base offset of the last segment that has a snapshot.
	newestSnapshot ids.Offset
}

// Run recovers the log in a folder. It belongs in a job that has the folder to itself.
// Its error is a [segment.Damage] if synced data is bad or missing. The result is never nil.
func Run(dir segment.Dir, in Input) (*Result, error) {
	r := &recovery{in: in, dir: dir}
	err := r.run()
	return &r.Result, err
}

func (r *recovery) run() error {
	detectDamage := r.dir.Guard.Enabled(DamageIsNotATail)

	// 1. Finish what a crash interrupted, and see which files there are.
	if err := r.listSegments(); err != nil {
		return err
	}
	if detectDamage {
		if err := r.checkListing(); err != nil {
			return err
		}
	}

	// 2. Replay from the newest snapshot, up to the truncation or the first bad batch.
	first, from, err := r.findStart()
	if err != nil {
		return err
	}
	if err := r.replay(first, from); err != nil {
		return err
	}

	// 3. Tell damage from a torn tail, by the table in cases.go.
	if detectDamage {
		if err := cmp.Or(r.judgeReplay(), r.checkSealedSegments()); err != nil {
			return err
		}
	}

	// 4. Make the folder hold just what was replayed, and record how much of that is synced.
	r.RecoveryPoint = min(r.RecoveryPoint, r.lastSegment().End().Offset)
	if r.in.SyncMayHaveFailed || r.in.SyncFailed {
		r.Unconfirmed = unconfirmedFrom(r.RecoveryPoint, r.Segments)
	}
	if err := r.dropUnreplayed(); err != nil {
		return err
	}
	return r.writeRecoveryPoint()
}

func (r *recovery) lastSegment() *segment.Segment { return r.Segments[len(r.Segments)-1] }

// listSegments lists the folder, and works out how far the log must reach. A snapshot
// is written only after the batches before it are synced, so it is a recovery point too.
func (r *recovery) listSegments() error {
	found, err := r.dir.FinishInterruptedWork(min(r.in.Checkpoint.LogStartOffset, r.in.TruncateTo))
	if err != nil {
		return err
	}
	r.files = found.Segments
	r.in.SyncFailed = r.in.SyncFailed || found.Unsettled
	for _, s := range r.files {
		if s.HasSnapshot {
			r.newestSnapshot = s.Base
		}
	}
	if r.newestSnapshot == 0 && (len(r.files) == 0 || r.files[0].Base > 0) {
		// Nothing says that the log ever began anywhere but at 0.
		r.files = slices.Insert(r.files, 0, segment.Files{})
	}
	r.RecoveryPoint = min(max(r.in.Checkpoint.RecoveryPoint, r.newestSnapshot), r.in.TruncateTo)
	return nil
}

// findStart finds the last place before the truncation at which the log's state is
// known: which of the files it is in, and where.
func (r *recovery) findStart() (int, *segment.MidSnapshot, error) {
	var damage error
	for i, s := range slices.Backward(r.files) {
		if s.Base > r.in.TruncateTo || !s.HasSnapshot && i > 0 {
			continue
		}
		if mid, err := r.findMidSnapshot(s); mid != nil || err != nil {
			return i, mid, err
		}
		state, err := r.dir.ReadSnapshot(s.Base)
		if !segment.IsDamage(err) {
			return i, &segment.MidSnapshot{Index: segment.NewIndex(s.Base), State: state}, err
		}
		r.dir.Guard.Cover(markOlderState)
		damage = err
	}
	if damage == nil {
		damage = &segment.Damage{File: r.dir.Path, Offset: r.in.TruncateTo, Cause: "no segment holds this offset"}
	}
	return 0, nil, damage
}

func (r *recovery) findMidSnapshot(s segment.Files) (*segment.MidSnapshot, error) {
	usable := func(mid *segment.MidSnapshot) bool {
		return mid != nil && mid.State != nil && mid.Base() == s.Base && mid.End.Offset <= r.in.TruncateTo && mid.End.Position <= s.Size
	}
	for _, mid := range slices.Backward(r.in.MidSnapshots[:]) {
		if usable(mid) {
			return mid, nil
		}
	}
	if !s.HasIndex {
		return nil, nil
	}
	mid, err := r.dir.ReadIndex(s.Base)
	if !usable(mid) {
		return nil, err
	}
	// Like any snapshot, it was written only after what it covers was synced.
	r.StartedFrom, r.RecoveryPoint = mid, max(r.RecoveryPoint, mid.End.Offset)
	return mid, nil
}

// replay reads on from the start, up to the truncation or the first bad batch.
func (r *recovery) replay(first int, from *segment.MidSnapshot) error {
	for i, s := range r.files[:first] {
		r.Segments = append(r.Segments, segment.FromListing(s, r.files[i+1].Base))
	}
	r.State = from.State.Restore()
	index := from.Index
	for i := first; ; i++ {
		s := r.files[i]
		var err error
		if index.End.Position < s.Size {
			err = r.dir.WithSegment(s.Base, func(file env.File) error { return r.replaySegment(file, s, &index) })
		}
		if errors.As(err, &r.BadBatch) {
			err = nil
		}
		r.Segments = append(r.Segments, segment.FromIndex(index))
		if err != nil || r.BadBatch != nil || index.End.Position < s.Size || i == len(r.files)-1 {
			return err
		}
		if next := r.files[i+1].Base; next != index.End.Offset {
			r.BadBatch = &segment.Damage{
				File: r.dir.File(s.Base, segment.LogSuffix), Offset: index.End.Offset, Position: index.End.Position,
				Cause: fmt.Sprintf("the next segment begins at offset %d", next),
			}
			return nil
		}
		r.Unsealed = append(r.Unsealed, segment.Closed{Segment: r.Segments[i], State: r.State.Snapshot()})
		index = segment.NewIndex(index.End.Offset)
	}
}

func (r *recovery) replaySegment(file env.File, s segment.Files, index *segment.Index) error {
	saved := &r.in.Checkpoint
	scanner := r.dir.NewScanner(file, s.Base, index.End, s.Size, saved.GapsBelow)
	scanner.MinEpoch = r.State.LatestEpoch()
	// The checkpoint's header hash is out of date once its segment is sealed, since compaction may have changed it.
	hashKnown := saved.RecoveryPoint > r.newestSnapshot && saved.HeaderHash != 0
	for b, err := range scanner.Batches() {
		if index.End.Offset >= r.in.TruncateTo || err == nil && b.NextOffset() > r.in.TruncateTo {
			return nil
		}
		if err != nil {
			return err
		}
		if hashKnown && b.NextOffset() == saved.RecoveryPoint && saved.HeaderHash != segment.NextHeaderHash(index.HeaderHash, &b.Header) {
			return segment.HeaderHashMismatch(scanner.Name, s.Base)
		}
		r.State.Replay(b, r.in.Now)
		r.State.Producers().OnHighWatermarkAdvanced(saved.HighWatermark)
		index.AddStored(&b.Header, r.in.IndexInterval, r.in.Now)
	}
	return nil
}

// writeRecoveryPoint records the recovery point, if more has turned out to be synced than was known.
func (r *recovery) writeRecoveryPoint() error {
	r.SyncedEpochPlusOne = r.State.EpochForOffset(r.RecoveryPoint-1) + 1
	if r.RecoveryPoint <= r.in.Checkpoint.RecoveryPoint {
		return nil
	}
	// A snapshot may be all that holds an empty log's offset, and its name may not be synced.
	if err := r.dir.Sync(); err != nil {
		return err
	}
	// If the log now starts later than the checkpoint says, a recovery point alone would make
	// the next recovery miss segments. The log then saves a whole checkpoint instead.
	if point := &r.in.Point; r.Segments[0].Base() <= r.in.Checkpoint.LogStartOffset {
		point.RecoveryPoint, point.SyncedEpochPlusOne, point.HighWatermark = r.RecoveryPoint, r.SyncedEpochPlusOne, min(point.HighWatermark, r.RecoveryPoint)
		point.Write()
	}
	return nil
}
