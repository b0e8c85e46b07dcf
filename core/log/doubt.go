package log

import (
	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
)

var markRewritten = guard.NewMark("log: a doubtful tail was written again")

// doubtful is a run of a segment's bytes that may be in memory only, though the
// operating system takes them for written. That is what a failed sync leaves, and
// the kernel tells of the failure once, to a process that may die the next instant.
// So all that recovery finds past the synced point is doubtful. Only a new write
// gets it to the disk, and that comes just before its next sync.
type doubtful struct{ from, to int64 }

// doubtFrom doubts all that the segments hold from an offset on.
func doubtFrom(offset ids.Offset, segments []*segment) {
	for _, s := range segments {
		if !s.sealed && s.End.Offset > offset {
			s.doubtful = doubtful{s.floor(offset).Position, s.End.Position}
		}
	}
}

func (s *segment) isDoubtful() bool { return s.doubtful.from < s.doubtful.to }

// takeDoubtful is for the job that will sync the segment. If that fails, so does
// the log, and its recovery doubts the bytes anew.
func (s *segment) takeDoubtful() (d doubtful) {
	d, s.doubtful = s.doubtful, doubtful{}
	return d
}

// writeAgain copies the bytes onto themselves.
func (d doubtful) writeAgain(g *guard.Guard, file env.File) error {
	if d.from == d.to {
		return nil
	}
	g.Reach(markRewritten)
	return copyRange(file, d.from, file, d.from, d.to-d.from)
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
