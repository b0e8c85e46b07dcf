package delivery

import (
	"fmt"
	"strconv"
)

// LetterState is what has become of a dead letter.
type LetterState string

// The fates.
const (
	Waiting   LetterState = ""
	Replayed  LetterState = "replayed"
	Discarded LetterState = "discarded"
)

// Decision gives the record at an offset its fate.
type Decision struct {
	Offset int64
	State  LetterState
}

// ProgressRecord is a record of the compacted topic that stores a [Progress]. It must be written
// in one transaction with the replays that it tells of. An empty value is a tombstone.
type ProgressRecord struct{ Key, Value string }

// The keys of notes. Any other is the offset of one letter.
const (
	settledKey = "settled"
	// inOrderKey is from when letters could only be replayed, in order. It is read, and never written.
	inOrderKey = ""
)

// Progress knows the fate of each letter in one partition of a dead-letter topic.
//
// Letters are usually settled in order, and then one number says it all. A letter that is
// settled while an older one waits has a note of its own, until that one is settled too.
type Progress struct {
	// SettledBelow is the offset below which nothing waits, so the log can be deleted up to it.
	SettledBelow int64
	// Replayed counts the letters below Before that were replayed.
	Replayed int64

	states map[int64]LetterState
	// replayedBelow is the value of inOrderKey.
	replayedBelow int64
}

// Apply takes in committed notes, in the order of their log.
func (p *Progress) Apply(notes ...ProgressRecord) {
	for _, note := range notes {
		offset, notOffset := strconv.ParseInt(note.Key, 10, 64)
		switch {
		case note.Key == settledKey:
			p.SettledBelow, p.Replayed = 0, 0
			_, _ = fmt.Sscan(note.Value, &p.SettledBelow, &p.Replayed) // a tombstone starts it afresh
		case note.Key == inOrderKey:
			p.replayedBelow, _ = strconv.ParseInt(note.Value, 10, 64) // likewise
		case notOffset != nil:
		case note.Value == "":
			delete(p.states, offset)
		case p.states == nil:
			p.states = map[int64]LetterState{offset: LetterState(note.Value)}
		default:
			p.states[offset] = LetterState(note.Value)
		}
	}
}

// StateOf is that of a letter at or past Before.
func (p *Progress) StateOf(offset int64) LetterState {
	fate, noted := p.states[offset]
	if !noted && offset < p.replayedBelow {
		return Replayed
	}
	return fate
}

// OutOfOrder counts the letters that were settled while an older one waits.
func (p *Progress) OutOfOrder() int { return len(p.states) }

// Settle gives the notes that store verdicts. Those are on all the records from offset
// from to before next, in order, and include the fates that are stored already.
func (p *Progress) Settle(from, next int64, verdicts []Decision) (notes []ProgressRecord) {
	before, replayed, inOrder := p.SettledBelow, p.Replayed, from <= p.SettledBelow
	for _, v := range verdicts {
		_, noted := p.states[v.Offset]
		switch {
		case v.State == Waiting && inOrder:
			if inOrder = false; before > 0 { // a topic in which nothing was ever settled is left alone
				before = v.Offset
			}
		case inOrder:
			if before = v.Offset + 1; v.State == Replayed {
				replayed++
			}
			if noted {
				notes = append(notes, stateRecord(v.Offset, Waiting))
			}
		case v.State != Waiting && v.State != p.StateOf(v.Offset):
			notes = append(notes, stateRecord(v.Offset, v.State))
		}
	}
	if inOrder {
		before = next
	}
	if before > p.SettledBelow {
		notes = append(notes, settledRecord(before, replayed))
	}
	return notes
}

// DiscardReplayed gives the notes for letters that were replayed, and discarded before a worker took them.
func (p *Progress) DiscardReplayed(offsets ...int64) (notes []ProgressRecord) {
	replayed := p.Replayed
	for _, offset := range offsets {
		if offset < p.SettledBelow {
			replayed--
		} else {
			notes = append(notes, stateRecord(offset, Discarded))
		}
	}
	return append(notes, settledRecord(p.SettledBelow, replayed))
}

func stateRecord(offset int64, fate LetterState) ProgressRecord {
	return ProgressRecord{strconv.FormatInt(offset, 10), string(fate)}
}

func settledRecord(before, replayed int64) ProgressRecord {
	return ProgressRecord{settledKey, fmt.Sprint(before, replayed)}
}
