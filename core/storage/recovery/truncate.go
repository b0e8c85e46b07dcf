package recovery

import (
	"errors"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/segment"
)

var (
	markTornTail  = guard.NewMark("log: recovery cut a torn tail")
	markCutAcross = guard.NewMark("log: a cut took whole segments")
)

// dropUnreplayed makes the folder hold just what was replayed, durably if need be.
func (r *recovery) dropUnreplayed() error {
	n := len(r.Segments) - 1
	last, onDisk := r.Segments[n], r.files[n]
	end := last.End()
	shortened := end.Position < onDisk.Size || onDisk.HasLog && end.Position == 0
	hasTail := shortened || n+1 < len(r.files)
	if hasTail {
		if err := r.truncateFiles(r.files[n:], end); err != nil {
			return err
		}
	}
	// A socket may still hold pages of this file that sendfile handed to it, and would
	// send whatever is written to them now. So what follows a cut goes to a new segment.
	if (shortened || r.in.WasOpen) && end.Position > 0 {
		r.Unsealed = append(r.Unsealed, segment.Closed{Segment: last, State: r.State.Snapshot()})
		r.Segments = append(r.Segments, segment.New(end.Offset))
	}
	if !hasTail && !r.in.SyncFailed && !r.in.MustSync && (!r.in.SyncAll || r.RecoveryPoint == end.Offset) {
		return nil
	}
	if err := r.syncAll(); err != nil {
		return err
	}
	return r.dir.Remove(r.dir.Join(segment.UnsettledFile))
}

// truncateFiles cuts the first of the segments at end, and deletes the others. Snapshots
// and indexes go first: one that outlived its batches would claim that they were synced.
func (r *recovery) truncateFiles(segments []segment.Files, end segment.IndexEntry) error {
	d, kept, torn := r.dir, segments[0], r.BadBatch != nil
	if torn {
		d.Guard.Cover(markTornTail)
	}
	if r.in.SetAsideTail {
		var err error
		r.SetAsideIn, err = d.CopyTailAside(segments, end, r.State.Snapshot(), r.in.Now)
		// A torn tail is most likely of no worth, so its copy must not keep a full disk from being freed.
		if err != nil && (!torn || !errors.Is(err, env.ErrNoSpace)) {
			return err
		}
	}
	// The unsettled file tells the next recovery that a truncation was under way, and that the folder
	// must be synced. On a full disk it is left out, since truncating is what frees space.
	if err := d.CreateUnsettledFile(); err != nil && !errors.Is(err, env.ErrNoSpace) {
		return err
	}
	var indexes, logs []string
	for _, s := range slices.Backward(segments[1:]) {
		d.Guard.Cover(markCutAcross)
		// Newest first, one at a time: after a crash, a snapshot left beyond a removed one would look like damage.
		if s.HasSnapshot {
			if err := d.RemoveDurably([]string{d.File(s.Base, segment.SnapshotSuffix)}); err != nil {
				return err
			}
		}
		indexes = append(indexes, d.File(s.Base, segment.IndexSuffix))
		logs = append(logs, d.File(s.Base, segment.LogSuffix))
	}
	if kept.HasIndex {
		indexes, r.StartedFrom = append(indexes, d.File(kept.Base, segment.IndexSuffix)), nil
	}
	if end.Position == 0 {
		logs = append(logs, d.File(kept.Base, segment.LogSuffix))
	}
	if err := d.RemoveDurably(indexes); err != nil {
		return err
	}
	if err := d.RemoveDurably(logs); err != nil || end.Position == 0 {
		return err
	}
	return d.WithSegment(kept.Base, func(file env.File) error {
		return segment.WrapError("cutting", d.File(kept.Base, segment.LogSuffix), file.Truncate(end.Position))
	})
}

// syncAll makes the log durable to its end, with its files' lengths and names.
func (r *recovery) syncAll() error {
	if err := Rewrite(r.dir, r.Unconfirmed, r.in.SyncFailed); err != nil {
		return err
	}
	r.Unconfirmed = nil
	for _, s := range r.Segments {
		if s.Sealed() && s.End().Offset <= r.in.ReplayedFrom || s.End().Position == 0 {
			continue
		}
		if err := r.dir.SyncSegment(s.Base(), nil); err != nil {
			return err
		}
	}
	if err := r.dir.Sync(); err != nil && !errors.Is(err, env.ErrNotExist) {
		return err
	}
	r.RecoveryPoint, r.Synced = r.State.NextOffset(), true
	return r.dir.Parent().Sync()
}
