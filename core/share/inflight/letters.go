package inflight

import (
	"cmp"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/coordinator/share/progress"
)

// MaxLetters is how many records may wait for their dead letters. Past it no more are delivered.
const MaxLetters = 10_000

// waitingLetter is a record in the state rejecting or letter.
type waitingLetter struct {
	at    ref
	state progress.State
	// writing says that TakeLetters has given it out.
	writing bool
	retryAt time.Duration
}

// Letter is a record whose dead letter is to be written.
type Letter struct {
	Offset ids.Offset
	progress.State
}

// TakeLetters gives, in order, the letters that are due for an attempt. Each is owed one call of
// LetterWritten, LetterGone or RetryLetter.
func (r *Records) TakeLetters(now Time) (due []Letter) {
	for offset, l := range r.letters {
		if p, i := r.table.at(l.at); p.states[i] == letter && !l.writing && l.retryAt <= now.Now {
			l.writing = true
			r.letters[offset], due = l, append(due, Letter{offset, l.state})
		}
	}
	slices.SortFunc(due, func(a, b Letter) int { return cmp.Compare(a.Offset, b.Offset) })
	return due
}

// LetterWritten archives a record whose dead letter is committed.
func (r *Records) LetterWritten(offset ids.Offset) {
	r.progress.Set(offset, offset+1, progress.Settled)
	r.beginChange(r.letters[offset].at, settling)
	delete(r.letters, offset)
}

// LetterGone settles a record that left the log before its dead letter was made.
func (r *Records) LetterGone(offset ids.Offset) {
	r.remove(r.letters[offset].at)
	delete(r.letters, offset)
}

// RetryLetter has a letter wait for its next attempt.
func (r *Records) RetryLetter(offset ids.Offset, at time.Duration) {
	l := r.letters[offset]
	l.writing, l.retryAt = false, at
	r.letters[offset] = l
}
