package recovery

import (
	"fmt"
	"slices"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/segment"
)

// DamageIsNotATail is the rule that bad bytes in synced data take a log out of
// service. Otherwise recovery truncates there as it would at a torn tail, and one
// flipped bit makes a short log that looks healthy, and may lead.
var DamageIsNotATail = guard.NewRule(25, "damage-is-not-a-tail", "Jepsen on NATS 2.12.1")

// observed is what replaying the log has shown.
type observed struct {
	// badBatch: replay stopped at bytes that are not the next batch, or at a segment
	// that does not begin where the one before it ends.
	badBatch bool
	// endsEarly: replay stopped below the recovery point.
	endsEarly bool
	// truncating: the log was asked to truncate. No crash came first, so nothing can be torn.
	truncating bool
	// wrongEpoch: the batch before the recovery point has another leader epoch than was synced there.
	wrongEpoch bool
}

// decision is what recovery does about it. The three failures change no segment, and
// keep the log out of service until it is fetched again or repaired.
type decision uint8

const (
	keepReplayed   decision = iota // open the log with all that was replayed
	cutTornTail                    // the same, after truncating the rest; at startup that is first set aside
	failBadBatch                   // report the bad batch as damage
	failShortLog                   // report the missing end as damage
	failWrongEpoch                 // report the folder as damage
)

// match is a cell of the table.
type match uint8

const (
	either match = iota
	yes
	no
)

func (m match) accepts(value bool) bool { return m == either || value == (m == yes) }

// cases has exactly one row for each thing that can be observed.
//
// Damage that shows in the files' names and sizes alone is found by checkListing and
// checkSealedSegments. A bad index or a bad snapshot is no case here: recovery starts
// from an earlier snapshot (findStart).
var cases = [...]struct {
	badBatch, endsEarly, truncating, wrongEpoch match
	decision                                    decision
}{
	// badBatch, endsEarly, truncating, wrongEpoch

	// The log is whole.
	{no, no, no, no, keepReplayed},
	// A torn tail: a crash interrupted a write that was not known to be synced.
	{yes, no, no, no, cutTornTail},
	// A batch that was synced, and perhaps acknowledged, has gone bad.
	{yes, yes, no, either, failBadBatch},
	// Synced batches are missing: a file was cut short or removed, or is an older copy.
	{no, yes, no, either, failShortLog},
	// The folder was restored from an old copy: it reaches the recovery point, but with batches of another leader epoch.
	{either, no, no, yes, failWrongEpoch},
	// A truncation. It stops short if its offset lies inside a batch or a gap.
	{no, either, yes, either, keepReplayed},
	// A truncation met a bad batch among those that it was to keep.
	{yes, either, yes, either, failBadBatch},
}

func decide(o observed) decision {
	for _, c := range cases {
		if c.badBatch.accepts(o.badBatch) && c.endsEarly.accepts(o.endsEarly) && c.truncating.accepts(o.truncating) && c.wrongEpoch.accepts(o.wrongEpoch) {
			return c.decision
		}
	}
	assert.Failf("recovery has no case for %+v", o)
	return failBadBatch
}

// judgeReplay looks up the table, and gives the damage if the decision is to fail.
func (r *recovery) judgeReplay() error {
	last, saved := r.lastSegment(), &r.in.Checkpoint
	name, end := r.dir.File(last.Base(), segment.LogSuffix), last.End()
	switch decide(observed{
		badBatch:   r.BadBatch != nil,
		endsEarly:  end.Offset < r.RecoveryPoint,
		truncating: r.in.TruncateTo != segment.MaxOffset,
		wrongEpoch: saved.SyncedEpochPlusOne > 0 && saved.RecoveryPoint >= r.newestSnapshot && r.State.EpochForOffset(saved.RecoveryPoint-1) != saved.SyncedEpochPlusOne-1,
	}) {
	case failBadBatch:
		return r.BadBatch
	case failShortLog:
		return &segment.Damage{File: name, Offset: end.Offset, Position: end.Position, Cause: fmt.Sprintf("the log ends here, but was synced up to offset %d", r.RecoveryPoint)}
	case failWrongEpoch:
		return &segment.Damage{File: r.dir.Path, Offset: saved.RecoveryPoint - 1, Cause: fmt.Sprintf("a batch of leader epoch %d was synced here", saved.SyncedEpochPlusOne-1)}
	default:
		return nil // dropUnreplayed truncates whatever follows the last replayed batch
	}
}

// checkListing finds segments that are missing, by the files' names and sizes alone.
func (r *recovery) checkListing() error {
	saved := &r.in.Checkpoint
	if oldest := r.files[0].Base; oldest > saved.LogStartOffset && saved.RecoveryPoint > 0 {
		return &segment.Damage{File: r.dir.Path, Offset: saved.LogStartOffset, Cause: fmt.Sprintf("the segments before offset %d are missing", oldest)}
	}
	for _, s := range r.files {
		if s.Base < r.newestSnapshot && s.Size == 0 {
			return &segment.Damage{File: r.dir.File(s.Base, segment.LogSuffix), Offset: s.Base, Cause: "the file is missing or empty"}
		}
	}
	return nil
}

// checkSealedSegments looks for a segment that was cut short or removed, among those that
// replay does not read. Their sizes alone usually show that there is none.
func (r *recovery) checkSealedSegments() error {
	if r.in.WasOpen {
		return nil
	}
	saved := &r.in.Checkpoint
	checked := slices.IndexFunc(r.Segments, func(s *segment.Segment) bool { return !s.Sealed() || s.Base() >= saved.SealedEnd })
	if r.Segments[checked].Base() != saved.SealedEnd || segment.TotalSize(r.Segments[:checked]) != saved.SealedBytes {
		checked = 0
	}
	for _, s := range r.Segments[checked:] {
		if !s.Sealed() {
			break
		}
		err := r.dir.WithSegment(s.Base(), func(file env.File) error {
			_, _, err := r.dir.LoadIndex(file, s.Base(), s.End(), saved.GapsBelow, r.in.IndexInterval, r.in.Now)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
