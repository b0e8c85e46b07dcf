package log

import (
	"errors"
	"fmt"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/record"
)

// asideSuffix and a number end the name of a damaged file that Repair has kept.
const asideSuffix = ".damaged."

// Repair makes a damaged log fit to open, with every batch that can be trusted
// at its old offset. Lost offsets become gaps, and are not used again. Each file
// that it changes is copied first. It returns what it found, and those copies.
//
// No node may be running. If it is interrupted it can be run again.
func (v *Inventory) Repair(f *Folder, now int64) (findings []Finding, aside []string, err error) {
	if _, err := f.folder.resume(f.progress.LogStartOffset); err != nil {
		return nil, nil, err
	}
	r := &repair{folder: f.folder, now: now}
	var end ids.Offset
	findings, err = f.Walk(func(b *record.Batch, _ string, _ int64) error {
		end = b.NextOffset()
		return nil
	})
	damaged := slices.ContainsFunc(findings, func(found Finding) bool { return !found.TornTail })
	if err != nil || !damaged && v.CheckpointErr == nil && f.RecordedDamage() == nil {
		return findings, nil, err
	}
	w, err := f.newWalk()
	if err != nil {
		return findings, nil, err
	}
	// As for the cleaner, the checkpoint allows the gaps before there are any.
	saved := f.progress
	saved.forgetSynced(saved.RecoveryPoint)
	saved.GapsBelow, saved.LogStartOffset = max(end, w.synced), saved.RecoveryPoint
	saved.Repaired = saved.Repaired || slices.ContainsFunc(findings, func(found Finding) bool { return found.NextOffset > found.Offset })
	if len(w.pieces) > 0 {
		saved.LogStartOffset = max(f.progress.LogStartOffset, w.pieces[0].base)
	}
	switch err = v.note(saved); {
	case err != nil:
	case len(w.pieces) > 0:
		err = r.rewrite(w, findings)
	case saved.LogStartOffset > 0:
		err = f.folder.begin(emptySnapshot(saved.LogStartOffset))
	}
	if err == nil {
		saved.Damage, saved.Recheck = Damage{}, false
		err = v.note(saved)
	}
	return findings, r.aside, err
}

func (v *Inventory) note(p progress) error {
	if v.saved.logs[p.Partition] = &p; v.CheckpointErr != nil {
		return nil
	}
	return v.Save()
}

// Save writes the checkpoint. One that was lost is made anew from the logs that
// Repair has seen, so call it after the last.
func (v *Inventory) Save() error {
	if err := v.root.make(); err != nil {
		return err
	}
	return v.saved.write(v.root, v.saved.Runs)
}

type repair struct {
	folder folder
	now    int64
	// state follows the batches that are kept, for snapshots that are not.
	state state
	aside []string
}

func (r *repair) rewrite(w *walk, findings []Finding) error {
	r.state = emptySnapshot(w.pieces[0].base).restore()
	for _, p := range w.pieces {
		if w.torn {
			break
		}
		if p.base <= w.sealed {
			if err := r.mendSnapshot(p); err != nil {
				return err
			}
		}
		var out *output
		if slices.ContainsFunc(findings, func(found Finding) bool { return found.segment == p.base }) {
			out = &output{base: p.base, index: newIndex(p.base)}
		}
		if err := r.segment(w, p, out); err != nil {
			return err
		}
	}
	return nil
}

func (r *repair) mendSnapshot(p piece) error {
	s, err := r.folder.readSnapshot(p.base)
	if err == nil {
		r.state = s.restore()
	}
	if !isDamage(err) {
		return err
	}
	if err := r.keepAside(r.folder.file(p.base, snapshotSuffix)); err != nil {
		return err
	}
	return r.folder.writeSnapshot(r.state.snapshot())
}

// segment replays a segment, and replaces it with out unless that is nil.
func (r *repair) segment(w *walk, p piece, out *output) error {
	interval := settings.Default().Topic(nil, nil).IndexIntervalBytes
	keep := func(b *record.Batch, _ string, _ int64) error {
		if r.state.apply(b, r.now); out == nil {
			return nil
		}
		return out.append(r.folder, b, interval, r.now)
	}
	if out == nil {
		return w.segment(p, keep)
	}
	if err := errors.Join(r.keepAside(p.name), out.create(r.folder, nil)); err != nil {
		return err
	}
	if err := w.segment(p, keep); err != nil {
		return err
	}
	// If the last batches are lost, an empty one shows where the segment ends.
	if end := min(p.end, w.synced); out.End.Offset < end {
		h := record.PlainHeader()
		h.BaseOffset, h.LeaderEpoch = end-1, max(w.epoch, w.history.EpochForOffset(end-1), 0)
		filler, err := record.Build(h, []record.Record{{Timestamp: r.now}}).Filter(func(record.Record) bool { return false }, record.NoTimestamp)
		if err = errors.Join(err, keep(&filler, "", 0)); err != nil {
			return err
		}
	}
	if err := out.flush(r.folder, true); err != nil {
		return err
	}
	return out.install(r.folder)
}

// keepAside copies a file, if it exists, to the first name that is free.
func (r *repair) keepAside(name string) error {
	from, err := r.folder.fs.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		return nil
	} else if err != nil {
		return describe("opening", name, err)
	}
	defer from.Release()
	size, err := from.Size()
	for n := 1; err == nil; n++ {
		aside := fmt.Sprint(name, asideSuffix, n)
		var to env.File
		if to, err = r.folder.fs.Create(aside); errors.Is(err, env.ErrExist) {
			err = nil
		} else if err == nil {
			defer to.Release()
			r.aside = append(r.aside, aside)
			return describe("copying", name, errors.Join(copyRange(to, 0, from, 0, size), to.Sync(), r.folder.sync()))
		}
	}
	return describe("copying", name, err)
}
