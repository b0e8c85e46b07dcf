package offline

import (
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/logstate"
	"quipu/core/storage/record"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// damagedSuffix and a number end the name of Repair's copy of a damaged file.
const damagedSuffix = ".damaged."

// Repair makes a damaged log fit to open, with every batch that can be trusted
// at its old offset. Lost offsets become gaps, and are not used again. Each file
// that it changes is copied first. It returns what it found, and those copies.
//
// No node may be running. If it is interrupted it can be run again.
func (v *Inventory) Repair(l *Log, now int64) (findings []Finding, copies []string, err error) {
	if err := v.ReplayWriteAheadLog(now); err != nil {
		return nil, nil, err
	}
	l.dir.FS = v.root.FS
	if _, err := l.dir.FinishInterruptedWork(l.saved.LogStartOffset); err != nil {
		return nil, nil, err
	}
	var end ids.Offset
	findings, err = l.Walk(func(b *record.Batch, _ string, _ int64) error {
		end = b.NextOffset()
		return nil
	})
	damaged := slices.ContainsFunc(findings, func(f Finding) bool { return !f.TornTail })
	if err != nil || !damaged && v.CheckpointErr == nil && l.RecordedDamage() == nil {
		return findings, nil, err
	}
	w, err := l.newWalker()
	if err != nil {
		return findings, nil, err
	}
	// The checkpoint must allow the gaps before there are any, or they would count as damage.
	saved := l.saved
	saved.AwaitsFrames = false
	saved.ResetRecoveryPoint(saved.RecoveryPoint)
	saved.GapsBelow, saved.LogStartOffset = max(end, w.recoveryPoint), saved.RecoveryPoint
	saved.Repaired = saved.Repaired || slices.ContainsFunc(findings, func(f Finding) bool { return f.NextOffset > f.Offset })
	if len(w.segments) > 0 {
		saved.LogStartOffset = max(l.saved.LogStartOffset, w.segments[0].Base)
	}
	r := &repairer{walker: w, now: now}
	switch err = v.updateCheckpoint(saved); {
	case err != nil:
	case len(w.segments) > 0:
		err = r.repairSegments(findings)
	case saved.LogStartOffset > 0:
		err = l.dir.MakeWithSnapshot(logstate.EmptySnapshot(saved.LogStartOffset))
	}
	if err == nil {
		saved.Damage, saved.Recheck = segment.Damage{}, false
		err = v.updateCheckpoint(saved)
	}
	return findings, r.copies, err
}

// ReplayWriteAheadLog moves all records from the write-ahead log to their segments, and takes it out of use.
// Repair does so first, since it moves batches, and a frame names a position. One that has lost data is set aside.
func (v *Inventory) ReplayWriteAheadLog(now int64) error {
	if v.replayed || v.loaded.WriteAhead.Capacity == 0 && v.loaded.LostWriteAhead.Capacity == 0 && v.CheckpointErr == nil {
		return nil
	}
	w, err := recovery.ReadWriteAhead(v.root, &v.loaded, v.paths, nil)
	if err != nil {
		return err
	}
	defer func() { w.Close() }()
	err = w.Settle(now)
	for _, p := range w.Partitions() {
		if err == nil {
			err = w.ReplayAndSync(segment.Dir{FS: v.root.FS, Path: v.paths[p]}, w.Refs(p))
		}
	}
	if v.replayed = err == nil; err != nil || v.CheckpointErr != nil {
		return err
	}
	w.MarkIdle()
	v.loaded.WriteAhead = wal.State{}
	return v.Save()
}

func (v *Inventory) updateCheckpoint(e checkpoint.Entry) error {
	if v.loaded.Logs[e.Partition] = &e; v.CheckpointErr != nil {
		return nil
	}
	return v.Save()
}

// Save writes the checkpoint. One that was lost is made anew from the logs that
// Repair has seen, so call it after the last.
func (v *Inventory) Save() error {
	if err := v.root.Make(); err != nil {
		return err
	}
	return v.loaded.Save(v.root, v.loaded.Runs)
}

// repairer walks a log a second time, and rewrites what the first walk found damaged.
type repairer struct {
	*walker
	now int64
	// state follows the batches that are kept, to replace damaged snapshots.
	state  logstate.State
	copies []string
}

func (r *repairer) repairSegments(findings []Finding) error {
	r.state = logstate.EmptySnapshot(r.segments[0].Base).Restore()
	for _, s := range r.segments {
		if r.torn {
			break
		}
		if s.Base <= r.newestSnapshot {
			if err := r.repairSnapshot(s.Base); err != nil {
				return err
			}
		}
		var err error
		if slices.ContainsFunc(findings, func(f Finding) bool { return f.rewrite == s.Base }) {
			err = r.rewriteSegment(s)
		} else {
			err = r.walkSegment(s, func(b *record.Batch, _ string, _ int64) error {
				r.state.Replay(b, r.now)
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *repairer) repairSnapshot(base ids.Offset) error {
	state, err := r.dir.ReadSnapshot(base)
	if err == nil {
		r.state = state.Restore()
	}
	if !segment.IsDamage(err) {
		return err
	}
	if err := r.copyDamagedFile(r.dir.File(base, segment.SnapshotSuffix)); err != nil {
		return err
	}
	return r.dir.WriteSnapshot(r.state.Snapshot())
}

// rewriteSegment replaces a segment with its sound batches.
func (r *repairer) rewriteSegment(s segmentFile) error {
	out, interval := segment.NewReplacement(s.Base), settings.Default().Topic(nil, nil).IndexIntervalBytes
	keep := func(b *record.Batch, _ string, _ int64) error {
		r.state.Replay(b, r.now)
		return out.Append(r.dir, b, interval, r.now)
	}
	if err := errors.Join(r.copyDamagedFile(s.name), out.Create(r.dir, nil)); err != nil {
		return err
	}
	if err := r.walkSegment(s, keep); err != nil {
		return err
	}
	// If the last batches are lost, an empty one shows where the segment ends.
	if end := min(s.end, r.recoveryPoint); out.EndOffset() < end {
		h := record.PlainHeader()
		h.BaseOffset, h.LeaderEpoch = end-1, max(r.epoch, r.history.EpochForOffset(end-1), 0)
		empty, err := record.Build(h, []record.Record{{Timestamp: r.now}}).Filter(func(record.Record) bool { return false }, record.NoTimestamp)
		if err = errors.Join(err, keep(&empty, "", 0)); err != nil {
			return err
		}
	}
	if err := out.Finish(r.dir); err != nil {
		return err
	}
	return out.Install(r.dir)
}

// copyDamagedFile copies a file, if it exists, to the first NAME.damaged.N that is free.
func (r *repairer) copyDamagedFile(name string) error {
	from, err := r.dir.FS.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		return nil
	} else if err != nil {
		return segment.WrapError("opening", name, err)
	}
	defer from.Release()
	size, err := from.Size()
	for n := 1; err == nil; n++ {
		target := fmt.Sprint(name, damagedSuffix, n)
		var to env.File
		if to, err = r.dir.FS.Create(target); errors.Is(err, env.ErrExist) {
			err = nil
		} else if err == nil {
			defer to.Release()
			r.copies = append(r.copies, target)
			return segment.WrapError("copying", name, errors.Join(segment.CopyRange(to, 0, from, 0, size), to.Sync(), r.dir.Sync()))
		}
	}
	return segment.WrapError("copying", name, err)
}
