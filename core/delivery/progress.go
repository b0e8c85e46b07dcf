package delivery

import (
	"fmt"
	"strconv"
)

// Fate is what has become of a dead letter.
type Fate string

// The fates.
const (
	Waiting   Fate = ""
	Replayed  Fate = "replayed"
	Discarded Fate = "discarded"
)

// Verdict gives the record at an offset its fate.
type Verdict struct {
	Offset int64
	Fate   Fate
}

// Note is a record of the compacted topic that stores a [Progress]. It must be written
// in one transaction with the replays that it tells of. An empty value is a tombstone.
type Note struct{ Key, Value string }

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
	// Before is the offset below which nothing waits, so the log can be deleted up to it.
	Before int64
	// Replayed counts the letters below Before that were replayed.
	Replayed int64

	fates map[int64]Fate
	// replayedBefore is the value of inOrderKey.
	replayedBefore int64
}

// Learn takes in committed notes, in the order of their log.
func (p *Progress) Learn(notes ...Note) {
	for _, note := range notes {
		offset, notOffset := strconv.ParseInt(note.Key, 10, 64)
		switch {
		case note.Key == settledKey:
			p.Before, p.Replayed = 0, 0
			_, _ = fmt.Sscan(note.Value, &p.Before, &p.Replayed) // a tombstone starts it afresh
		case note.Key == inOrderKey:
			p.replayedBefore, _ = strconv.ParseInt(note.Value, 10, 64) // likewise
		case notOffset != nil:
		case note.Value == "":
			delete(p.fates, offset)
		case p.fates == nil:
			p.fates = map[int64]Fate{offset: Fate(note.Value)}
		default:
			p.fates[offset] = Fate(note.Value)
		}
	}
}

// Fate is that of a letter at or past Before.
func (p *Progress) Fate(offset int64) Fate {
	fate, noted := p.fates[offset]
	if !noted && offset < p.replayedBefore {
		return Replayed
	}
	return fate
}

// OutOfOrder counts the letters that were settled while an older one waits.
func (p *Progress) OutOfOrder() int { return len(p.fates) }

// Settle gives the notes that store verdicts. Those are on all the records from offset
// from to before next, in order, and include the fates that are stored already.
func (p *Progress) Settle(from, next int64, verdicts []Verdict) (notes []Note) {
	before, replayed, inOrder := p.Before, p.Replayed, from <= p.Before
	for _, v := range verdicts {
		_, noted := p.fates[v.Offset]
		switch {
		case v.Fate == Waiting && inOrder:
			if inOrder = false; before > 0 { // a topic in which nothing was ever settled is left alone
				before = v.Offset
			}
		case inOrder:
			if before = v.Offset + 1; v.Fate == Replayed {
				replayed++
			}
			if noted {
				notes = append(notes, fateNote(v.Offset, Waiting))
			}
		case v.Fate != Waiting && v.Fate != p.Fate(v.Offset):
			notes = append(notes, fateNote(v.Offset, v.Fate))
		}
	}
	if inOrder {
		before = next
	}
	if before > p.Before {
		notes = append(notes, settledNote(before, replayed))
	}
	return notes
}

// Withdraw gives the notes for letters that were replayed, and discarded before a worker took them.
func (p *Progress) Withdraw(offsets ...int64) (notes []Note) {
	replayed := p.Replayed
	for _, offset := range offsets {
		if offset < p.Before {
			replayed--
		} else {
			notes = append(notes, fateNote(offset, Discarded))
		}
	}
	return append(notes, settledNote(p.Before, replayed))
}

func fateNote(offset int64, fate Fate) Note { return Note{strconv.FormatInt(offset, 10), string(fate)} }

func settledNote(before, replayed int64) Note { return Note{settledKey, fmt.Sprint(before, replayed)} }
