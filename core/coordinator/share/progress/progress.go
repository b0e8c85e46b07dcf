package progress

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"quipu/core/base/assert"
	"quipu/core/base/ids"
)

// An update ends at either of these, so that it fits one write to the coordinator's log.
const maxUpdatePages, maxUpdateBytes = 256, 1 << 20

// Head is the part of a map that is not in its pages, and its totals.
type Head struct {
	// Start is the first offset that is not settled: Kafka's share-partition start offset.
	Start ids.Offset `cbor:"1,keyasint"`
	// End is the offset from which nothing has a stored state.
	End ids.Offset `cbor:"2,keyasint"`
	// Unsettled counts the offsets below End that are not settled, and Letters those of them that are becoming dead letters.
	Unsettled int64 `cbor:"3,keyasint,omitempty"`
	Letters   int64 `cbor:"4,keyasint,omitempty"`
	// Removed counts the offsets that retention or compaction has removed before they were settled.
	Removed int64 `cbor:"5,keyasint,omitempty"`
}

// StartingAt is the head of a map in which all below an offset is settled, and nothing else is known.
func StartingAt(offset ids.Offset) Head { return Head{Start: offset, End: offset} }

// Backlog counts the offsets below a high watermark that are not settled.
func (h Head) Backlog(highWatermark ids.Offset) int64 {
	return h.Unsettled + int64(max(highWatermark-h.End, 0))
}

// Page is a page as it is stored. In an update, one without bytes is deleted.
type Page struct {
	Number int64  `cbor:"1,keyasint"`
	Bytes  []byte `cbor:"2,keyasint,omitempty"`
}

// Update is a head and some pages, to be stored atomically.
type Update struct {
	Head  Head   `cbor:"1,keyasint"`
	Pages []Page `cbor:"2,keyasint,omitempty"`
}

// Range is the offsets [From, To).
type Range struct{ From, To ids.Offset }

// Map gives each offset of a share-partition a [State].
//
// Invariant: no page has an unsettled offset at or past the end offset.
type Map struct {
	head Head
	// storedEnd is the end offset of the last update.
	storedEnd ids.Offset
	// pages is in order, and changed has those of them that differ from the last update.
	pages, changed []*page
	dirty          bool
	// pending is a change that has yet to be applied. Neighbouring offsets mostly change alike.
	pending      Range
	pendingState State
}

// Restore makes a map from all that is stored. The pages must be in order.
func Restore(stored Update) (*Map, error) {
	m := &Map{head: Head{End: stored.Head.End, Removed: stored.Head.Removed}, storedEnd: stored.Head.End}
	for i, p := range stored.Pages {
		decoded, err := decode(p.Bytes)
		if err != nil {
			return nil, err
		}
		if p.Number < 0 || p.Number >= math.MaxInt64/pageOffsets || i > 0 && p.Number <= stored.Pages[i-1].Number {
			return nil, errMalformed
		}
		for j, piece := range decoded.list {
			m.count(&decoded.states[piece.state], int64(piece.end-decoded.startOf(j)))
		}
		m.pages = append(m.pages, &page{number: p.Number, encoded: p.Bytes})
	}
	m.setBelowEnd(m.head.End, math.MaxInt64, Settled) // a truncation may have been stored in part
	return m, nil
}

// Set gives the offsets [from, to) a state. Those that it passes over, from the end offset
// up to from, each take a place in a page from then on.
func (m *Map) Set(from, to ids.Offset, state State) {
	if m.dirty = true; from != m.pending.To || state != m.pendingState {
		m.applyPending()
		m.pending.From, m.pendingState = from, state
	}
	m.pending.To = to
}

// Remove settles unsettled offsets whose records have left the log, and counts them.
func (m *Map) Remove(from, to ids.Offset) {
	m.Set(from, to, Settled)
	m.head.Removed += int64(to - from)
}

// Truncate forgets all that is known from an offset on, because other records will be there.
func (m *Map) Truncate(end ids.Offset) {
	if m.applyPending(); end < m.head.End {
		m.setBelowEnd(end, m.head.End, Settled)
		m.head.End, m.dirty = end, true
	}
}

func (m *Map) applyPending() {
	from, to := m.pending.From, m.pending.To
	if m.pending.From = to; from >= to {
		return
	}
	if end := m.head.End; to > end {
		m.head.End = to
		m.setBelowEnd(end, from, State{})
	}
	m.setBelowEnd(from, to, m.pendingState)
}

// setBelowEnd changes the pages. To settle a range it visits only those that exist, so the range may be vast.
func (m *Map) setBelowEnd(from, to ids.Offset, state State) {
	for i := m.find(from); from < to; i++ {
		number := int64(from / pageOffsets)
		if missing := i == len(m.pages) || m.pages[i].number != number; missing && !state.Settled {
			m.pages = slices.Insert(m.pages, i, &page{number: number})
		} else if i == len(m.pages) || m.pages[i].base() >= to {
			return
		}
		p := m.pages[i]
		if p.decoded == nil {
			p.decoded, m.changed = p.read(), append(m.changed, p)
		}
		first, end := int32(max(from-p.base(), 0)), int32(min(to-p.base(), pageOffsets))
		p.decoded.set(first, end, state, func(old *State, length int64) { m.count(old, -length) })
		m.count(&state, int64(end-first))
		from = p.base() + ids.Offset(end)
	}
}

func (m *Map) count(state *State, length int64) {
	if !state.Settled {
		m.head.Unsettled += length
	}
	if state.Cause != 0 {
		m.head.Letters += length
	}
}

// find gives the index of the first page that ends after an offset.
func (m *Map) find(offset ids.Offset) int {
	i, _ := slices.BinarySearchFunc(m.pages, int64(offset/pageOffsets), func(p *page, number int64) int { return cmp.Compare(p.number, number) })
	return i
}

func (p *page) read() *runs {
	switch {
	case p.decoded != nil:
		return p.decoded
	case p.encoded == nil:
		return allSettled()
	}
	decoded, err := decode(p.encoded)
	if err != nil {
		assert.Failf("page %d of a share-partition could once be decoded, and now: %v", p.number, err)
	}
	return decoded
}

// Unsettled yields, in order, the runs of [from, to) that are not settled. The map must not change meanwhile.
func (m *Map) Unsettled(from, to ids.Offset) iter.Seq2[Range, State] {
	return func(yield func(Range, State) bool) {
		m.applyPending()
		for _, p := range m.pages[m.find(from):] {
			if p.base() >= to {
				break
			}
			r := p.read()
			for i := r.find(int32(max(from-p.base(), 0))); i < len(r.list); i++ {
				part := Range{max(p.base()+ids.Offset(r.startOf(i)), from), min(p.base()+ids.Offset(r.list[i].end), to)}
				if state := r.states[r.list[i].state]; !state.Settled && part.From < part.To && !yield(part, state) {
					return
				}
			}
		}
		if from = max(from, m.head.End); from < to {
			yield(Range{from, to}, State{})
		}
	}
}

// Next is the first unsettled offset at or after from.
func (m *Map) Next(from ids.Offset) ids.Offset {
	for part := range m.Unsettled(from, math.MaxInt64) {
		return part.From
	}
	return math.MaxInt64
}

// Head gives the map's head as it is now.
func (m *Map) Head() Head {
	m.head.Start = m.Next(0)
	return m.head
}

// End is the offset from which nothing has a state.
func (m *Map) End() ids.Offset { return max(m.head.End, m.pendingEnd()) }

func (m *Map) pendingEnd() ids.Offset {
	if m.pending.From == m.pending.To {
		return 0
	}
	return m.pending.To
}

// Pages counts the pages, each of which is a stored record.
func (m *Map) Pages() int { return len(m.pages) }

// Dirty reports whether there are changes that Flush has not given out.
func (m *Map) Dirty() bool { return m.dirty }

// Flush gives the changes since the last call, as at least one update. They must be stored in order.
// Any first few of them leave each offset with its old state or its new: the end offset passes no
// page before that is stored, since a missing page reads as settled.
func (m *Map) Flush() []Update {
	head := m.Head()
	slices.SortFunc(m.changed, func(a, b *page) int { return cmp.Compare(a.number, b.number) })
	updates, bytes, emptied := []Update{{Head: head}}, 0, false
	for _, p := range m.changed {
		if last := &updates[len(updates)-1]; len(last.Pages) == maxUpdatePages || bytes >= maxUpdateBytes {
			last.Head.End = min(head.End, max(m.storedEnd, p.base()))
			last.Head.Start = min(head.Start, last.Head.End)
			updates, bytes = append(updates, Update{Head: head}), 0
		}
		wasStored := p.encoded != nil
		if p.encoded = nil; !p.decoded.isAllSettled() {
			p.encoded = p.decoded.encode()
		}
		if p.decoded, emptied = nil, emptied || p.encoded == nil; wasStored || p.encoded != nil {
			last := &updates[len(updates)-1]
			last.Pages, bytes = append(last.Pages, Page{p.number, p.encoded}), bytes+len(p.encoded)
		}
	}
	if emptied {
		m.pages = slices.DeleteFunc(m.pages, func(p *page) bool { return p.encoded == nil })
	}
	m.changed, m.dirty, m.storedEnd = nil, false, head.End
	return updates
}
