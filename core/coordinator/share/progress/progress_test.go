package progress

import (
	"maps"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

// stored is a coordinator's copy.
type stored struct {
	head  Head
	pages map[int64][]byte
}

func (s *stored) apply(u Update) {
	s.head = u.Head
	for _, p := range u.Pages {
		if s.pages[p.Number] = p.Bytes; p.Bytes == nil {
			delete(s.pages, p.Number)
		}
	}
}

func (s *stored) load(t interface{ Fatal(...any) }) *Map {
	all := Update{Head: s.head}
	for _, number := range slices.Sorted(maps.Keys(s.pages)) {
		all.Pages = append(all.Pages, Page{number, s.pages[number]})
	}
	m, err := Restore(all)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func statesOf(m *Map, size int) []State {
	states := slices.Repeat([]State{Settled}, size)
	for part, state := range m.Unsettled(0, ids.Offset(size)) {
		for offset := part.From; offset < part.To; offset++ {
			states[offset] = state
		}
	}
	return states
}

func TestAMapAgreesWithAnArrayThroughFlushesAndLoads(t *testing.T) {
	const size = 3 * pageOffsets
	places := rapid.Map(rapid.IntRange(0, 30), func(n int) int { return min(max(n/10*pageOffsets+n%10-4, 0), size) })
	states := rapid.SampledFrom([]State{Settled, Settled, {}, {Deliveries: 1}, {Deliveries: 2}, {Deliveries: 2, Cause: Rejected, Holder: Holder{Principal: "User:a"}}})
	rapid.Check(t, func(t *rapid.T) {
		copied, model := &stored{pages: map[int64][]byte{}}, make([]State, size)
		m := copied.load(t)
		for range rapid.IntRange(1, 25).Draw(t, "steps") {
			from, to := places.Draw(t, "from"), places.Draw(t, "to")
			switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
			case step == 0:
				m.Truncate(ids.Offset(from))
				clear(model[from:])
			case step <= 2:
				for _, u := range m.Flush() {
					copied.apply(u)
				}
				m = copied.load(t)
			case from < to:
				state := states.Draw(t, "state")
				m.Set(ids.Offset(from), ids.Offset(to), state)
				copy(model[from:to], slices.Repeat([]State{state}, to-from))
			}
		}
		head, want := m.Head(), Head{Start: size}
		for offset, state := range slices.Backward(model) {
			if !state.Settled {
				want.Start, want.Unsettled = ids.Offset(offset), want.Unsettled+1
			}
			if state.Cause != 0 {
				want.Letters++
			}
		}
		if !slices.Equal(statesOf(m, size), model) || head.Start != want.Start || head.Backlog(size) != want.Unsettled || head.Letters != want.Letters {
			t.Fatalf("the map has %+v, and the array %+v, or their states differ", head, want)
		}
	})
}

func TestNoPartOfALargeFlushSettlesARecordThatWaits(t *testing.T) {
	const last = 3 * maxUpdatePages * pageOffsets
	copied := &stored{pages: map[int64][]byte{}}
	m := copied.load(t)
	m.Set(last, last+1, Settled)
	updates := m.Flush()
	if len(updates) != 3 {
		t.Fatalf("there are %d updates", len(updates))
	}
	for i, u := range updates {
		copied.apply(u)
		if backlog := copied.load(t).Head().Backlog(last); backlog != last {
			t.Errorf("after update %d the backlog is %d of %d", i, backlog, last)
		}
	}
}

func TestSettledOffsetsTakeNoPages(t *testing.T) {
	m := (&stored{}).load(t)
	m.Remove(1, math.MaxInt64/2)
	if updates := m.Flush(); len(updates[0].Pages) != 1 || m.Next(1) != math.MaxInt64/2 || updates[0].Head.Removed != math.MaxInt64/2-1 {
		t.Errorf("got %+v", updates)
	}
}

func FuzzRestore(f *testing.F) {
	r := allSettled()
	r.set(5, 9, State{Deliveries: 3}, func(*State, int64) {})
	f.Add(r.encode(), int64(0), int64(7))
	f.Fuzz(func(t *testing.T, page []byte, number, end int64) {
		if m, err := Restore(Update{Head: Head{End: ids.Offset(max(end, 0))}, Pages: []Page{{number, page}}}); err == nil {
			if head := m.Flush()[0].Head; head.Start > head.End || head.Unsettled < 0 || head.Unsettled > pageOffsets {
				t.Errorf("got %+v", head)
			}
		}
	})
}
