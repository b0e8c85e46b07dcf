package inflight

import (
	"math"

	"quipu/core/base/ids"
)

// state is where a record is in the diagram of the package's description.
type state uint8

const (
	unused state = iota
	// delayed waits for a time of day, and backingOff for a monotonic time.
	delayed
	backingOff
	behindKey
	ready
	acquired
	settling
	releasing
	rejecting
	letter
	// settledEarly was removed from the middle of its key's list, and keeps its place there until it is first.
	settledEarly
	stateCount
)

type flags uint8

const (
	keyed flags = 1 << iota
	// preceded and followed say that the record's key has an earlier unsettled record, and a later one.
	preceded
	followed
	// suspect says that the record's last delivery may have ended in the death of its member.
	suspect
	// abandoned says that some delivery of the record has ended with a closed session.
	abandoned
)

const pageSlots = 256

// never is a due time that does not come.
const never = math.MaxInt64

// ref is a record's place in the table, for as long as it is there.
type ref int32

// page holds records field by field, so that it has no padding, and lacks the fields that none of them needs.
type page struct {
	// due is in milliseconds, on the clock of the record's state.
	due *[pageSlots]int64
	// links has a keyed record's successor or, if it has none, the hash of its key.
	links *[pageSlots]uint64
	// earliest is at or before the first due time of the delayed records, and of those that back off.
	earliest [2]int64
	used     int
	// firstFree is the head of a list of the unused slots, which are linked through their offsets.
	firstFree uint8

	offsets [pageSlots]ids.Offset
	// batchRest counts the offsets from the record to the end of its batch, or is the largest uint16.
	batchRest  [pageSlots]uint16
	deliveries [pageSlots]uint8
	states     [pageSlots]state
	flags      [pageSlots]flags
}

// table holds the records that have been read and are not settled, in no order.
type table struct {
	// pages has nil for a page without records. withRoom lists the pages that are not full.
	pages    []*page
	withRoom []int32
	size     int
	counts   [stateCount]int
}

func (t *table) at(r ref) (*page, uint8) { return t.pages[r/pageSlots], uint8(r % pageSlots) }

func (t *table) offset(r ref) ids.Offset { return t.pages[r/pageSlots].offsets[r%pageSlots] }

func (t *table) link(r ref) *uint64 { return &t.pages[r/pageSlots].links[r%pageSlots] }

func (t *table) setState(r ref, s state) {
	p, i := t.at(r)
	t.counts[p.states[i]]--
	t.counts[s]++
	p.states[i] = s
}

// allocate gives a slot, which is unused until it gets a state.
func (t *table) allocate() ref {
	if len(t.withRoom) == 0 {
		t.withRoom, t.pages = append(t.withRoom, int32(len(t.pages))), append(t.pages, nil)
	}
	number := t.withRoom[len(t.withRoom)-1]
	p := t.pages[number]
	if p == nil {
		p = &page{earliest: [2]int64{never, never}}
		for i := range p.offsets {
			p.offsets[i] = ids.Offset(i + 1)
		}
		t.pages[number] = p
	}
	i := p.firstFree
	p.firstFree, p.flags[i] = uint8(p.offsets[i]), 0
	if p.used++; p.used == pageSlots {
		t.withRoom = t.withRoom[:len(t.withRoom)-1]
	}
	t.size++
	return ref(number)*pageSlots + ref(i)
}

func (t *table) free(r ref) {
	t.setState(r, unused)
	p, i := t.at(r)
	if p.used == pageSlots {
		t.withRoom = append(t.withRoom, int32(r/pageSlots))
	}
	p.offsets[i], p.firstFree = ids.Offset(p.firstFree), i
	if p.used--; p.used == 0 {
		t.pages[r/pageSlots] = nil
	}
	if t.size--; t.size == 0 {
		t.pages, t.withRoom = nil, nil
	}
}

// each visits every record. The visit must not free any.
func (t *table) each(visit func(ref, state)) {
	for number, p := range t.pages {
		for i := 0; p != nil && i < pageSlots; i++ {
			if p.states[i] != unused {
				visit(ref(number*pageSlots+i), p.states[i])
			}
		}
	}
}
