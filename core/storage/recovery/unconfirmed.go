package recovery

import (
	"errors"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/segment"
)

var markRewritten = guard.NewMark("log: a failed sync's tail was written again")

// Unconfirmed is a run of a segment's bytes that may be in the page cache only, though
// the kernel takes them for written. That is what a failed fsync leaves, and the kernel
// reports the failure once, to a process that may die the next instant. So all that
// startup finds past the recovery point is unconfirmed. Only a new write gets it to the
// disk, and an fsync before then would succeed without making it durable.
type Unconfirmed struct {
	base     ids.Offset
	from, to int64
}

// unconfirmedFrom covers all that the segments hold from an offset on.
func unconfirmedFrom(offset ids.Offset, segments []*segment.Segment) (runs []Unconfirmed) {
	for _, s := range segments {
		if s.End().Offset > max(offset, s.Base()) {
			runs = append(runs, Unconfirmed{s.Base(), s.Floor(offset).Position, s.End().Position})
		}
	}
	return runs
}

// Rewrite copies the bytes onto themselves, so that the next fsync covers them. A
// copy-on-write file system needs room for that. Where there is none it is skipped, so
// that the log can still free some, unless an fsync is known to have failed.
func Rewrite(d segment.Dir, runs []Unconfirmed, syncFailed bool) error {
	for _, u := range runs {
		d.Guard.Cover(markRewritten)
		err := d.WithSegment(u.base, func(file env.File) error {
			return segment.WrapError("rewriting", d.File(u.base, segment.LogSuffix), segment.CopyRange(file, u.from, file, u.from, u.to-u.from))
		})
		if err != nil && (syncFailed || !errors.Is(err, env.ErrNoSpace)) {
			return err
		}
	}
	return nil
}
