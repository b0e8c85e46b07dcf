package log

import (
	"errors"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

// maxRewriting is how many logs write their doubts again at a time. It bounds
// their buffers, and leaves the disk to appends.
const maxRewriting = 4

var markRewritten = guard.NewMark("log: a doubtful tail was written again")

// doubt is a run of a segment's bytes that may be in memory only, though the
// operating system takes them for written. That is what a failed sync leaves, and
// the kernel tells of the failure once, to a process that may die the next instant.
// So all that a start finds past the synced point is in doubt. Only a new write
// gets it to the disk, and no sync may vouch for it before then.
type doubt struct {
	base     ids.Offset
	from, to int64
}

// doubtsFrom covers all that the segments hold from an offset on.
func doubtsFrom(offset ids.Offset, segments []*segment) (doubts []doubt) {
	for _, s := range segments {
		if s.End.Offset > max(offset, s.base) {
			doubts = append(doubts, doubt{s.base, s.floor(offset).Position, s.End.Position})
		}
	}
	return doubts
}

// dispelDoubts writes the doubts again, ahead of any sync and while the log
// serves: a start need not wait for gigabytes to be copied.
func (y *syncer) dispelDoubts() {
	l, doubts := y.log, y.doubts
	y.running = true
	l.busy++
	l.store.rewriting.Acquire(1, func() {
		l.run(func(f folder) error { return f.writeAgain(doubts, false) }, func(err error) {
			l.store.rewriting.Release(1)
			y.running = false
			l.orFail(func() { y.doubts = nil })(err)
		})
		l.finished()
	})
}

// writeAgain copies bytes onto themselves. Some file systems need room for that.
// Where there is none, a mere doubt must not keep the log from freeing some.
func (f folder) writeAgain(doubts []doubt, syncFailed bool) error {
	for _, d := range doubts {
		f.guard.Reach(markRewritten)
		err := f.with(d.base, func(file env.File) error {
			return describe("rewriting", f.file(d.base, logSuffix), copyRange(file, d.from, file, d.from, d.to-d.from))
		})
		if err != nil && (syncFailed || !errors.Is(err, env.ErrNoSpace)) {
			return err
		}
	}
	return nil
}

func copyRange(to env.File, toPosition int64, from env.File, fromPosition, length int64) error {
	buffer := make([]byte, min(length, longRead))
	for done := int64(0); done < length; done += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), length-done)]
		if _, err := from.ReadAt(buffer, fromPosition+done); err != nil {
			return err
		}
		if err := to.WriteAt(toPosition+done, buffer); err != nil {
			return err
		}
	}
	return nil
}
