package delivery

import (
	"fmt"
	"strconv"
)

// LetterState is what has become of a dead letter.
type LetterState string

// The states of a letter. They are stored.
const (
	Waiting   LetterState = ""
	Replayed  LetterState = "replayed"
	Discarded LetterState = "discarded"
)

// Decision gives the letter at an offset its state.
type Decision struct {
	Offset int64
	State  LetterState
}

// ProgressRecord is a record of the compacted topic that stores a [Progress]. It must be written in
// one transaction with the replays that it tells of. An empty value is a tombstone.
type ProgressRecord struct{ Key, Value string }

// The special keys of progress records. Any other key is the offset of one letter.
const (
	settledKey = "settled"
	// inOrderKey holds the offset below which letters were replayed by a version that could only
	// replay in order. It is read, and never written.
	inOrderKey = ""
)

// Progress knows the state of each letter in one partition of a dead-letter topic. A letter is
// settled once it is replayed or discarded.
//
// Letters are usually settled in order, and then one offset says it all. A letter that is settled
// while an older one waits has a record of its own, until that one is settled too.
type Progress struct {
	// SettledBelow is the offset below which nothing waits, so the log can be deleted up to it.
	SettledBelow int64
	// Replayed counts the letters below SettledBelow that were replayed.
	Replayed int64

	states map[int64]LetterState
	// replayedBelow is the value of inOrderKey.
	replayedBelow int64
}

// Apply applies the records of committed transactions, in the order of their log.
func (p *Progress) Apply(records ...ProgressRecord) {
	for _, record := range records {
		offset, notOffset := strconv.ParseInt(record.Key, 10, 64)
		switch {
		case record.Key == settledKey:
			p.SettledBelow, p.Replayed = 0, 0
			_, _ = fmt.Sscan(record.Value, &p.SettledBelow, &p.Replayed) // a tombstone starts it afresh
		case record.Key == inOrderKey:
			p.replayedBelow, _ = strconv.ParseInt(record.Value, 10, 64) // likewise
		case notOffset != nil:
		case record.Value == "":
			delete(p.states, offset)
		case p.states == nil:
			p.states = map[int64]LetterState{offset: LetterState(record.Value)}
		default:
			p.states[offset] = LetterState(record.Value)
		}
	}
}

// StateOf gives the state of a letter at or past SettledBelow.
func (p *Progress) StateOf(offset int64) LetterState {
	state, stored := p.states[offset]
	if !stored && offset < p.replayedBelow {
		return Replayed
	}
	return state
}

// OutOfOrder counts the letters that were settled while an older one waits.
func (p *Progress) OutOfOrder() int { return len(p.states) }

// Settle gives the records that store decisions. There must be a decision for every letter in the
// offsets [from, next), in order, also for those that are settled already.
func (p *Progress) Settle(from, next int64, decisions []Decision) (records []ProgressRecord) {
	below, replayed, inOrder := p.SettledBelow, p.Replayed, from <= p.SettledBelow
	for _, d := range decisions {
		_, stored := p.states[d.Offset]
		switch {
		case d.State == Waiting && inOrder:
			if inOrder = false; below > 0 { // a topic in which nothing was ever settled is left alone
				below = d.Offset
			}
		case inOrder:
			if below = d.Offset + 1; d.State == Replayed {
				replayed++
			}
			if stored {
				records = append(records, stateRecord(d.Offset, Waiting))
			}
		case d.State != Waiting && d.State != p.StateOf(d.Offset):
			records = append(records, stateRecord(d.Offset, d.State))
		}
	}
	if inOrder {
		below = next
	}
	if below > p.SettledBelow {
		records = append(records, settledRecord(below, replayed))
	}
	return records
}

// DiscardReplayed gives the records for letters that were replayed, and then discarded before a
// worker took them.
func (p *Progress) DiscardReplayed(offsets ...int64) (records []ProgressRecord) {
	replayed := p.Replayed
	for _, offset := range offsets {
		if offset < p.SettledBelow {
			replayed--
		} else {
			records = append(records, stateRecord(offset, Discarded))
		}
	}
	return append(records, settledRecord(p.SettledBelow, replayed))
}

func stateRecord(offset int64, state LetterState) ProgressRecord {
	return ProgressRecord{strconv.FormatInt(offset, 10), string(state)}
}

func settledRecord(below, replayed int64) ProgressRecord {
	return ProgressRecord{settledKey, fmt.Sprint(below, replayed)}
}
