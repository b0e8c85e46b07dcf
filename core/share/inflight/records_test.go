package inflight

import (
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/base/keyhash"
	"quipu/core/base/settings"
	"quipu/core/coordinator/share/progress"
)

func newRecords(overrides map[string]string) *Records {
	stored, _ := progress.Restore(progress.Update{})
	return New(&settings.Default().Group(overrides).Share, nil, stored, &Counts{})
}

func acquire(r *Records, member string, most int, now Time) (offsets []ids.Offset) {
	if lock := r.Acquire(Request{Member: member, MaxRecords: most, Exact: true}, now); lock != nil {
		ranges, _ := r.Deliver(lock, math.MaxInt64, now)
		for _, run := range ranges {
			for offset := run.First; offset <= run.Last; offset++ {
				offsets = append(offsets, offset)
			}
		}
	}
	return offsets
}

// modelRecord is a record in a model that looks at every record for every question.
type modelRecord struct {
	key                 uint64
	dueAt, lockedUntil  int64
	holder              string
	deliveries          int
	storing, done, dead bool
}

type model struct {
	*Records
	all []*modelRecord
	ms  int64
}

const modelLimit, modelLockMs, modelBackoffMs = 3, 1000, 100

func (m *model) now() Time { return Time{Wall: m.ms, Now: time.Duration(m.ms) * time.Millisecond} }

func (m *model) fail(r *modelRecord, rejected bool) {
	r.holder, r.storing, r.dead = "", true, rejected || r.deliveries == modelLimit
}

func (m *model) ready() (offsets []ids.Offset) {
	taken := map[uint64]bool{}
	for offset, r := range m.all {
		if !r.done && !r.dead && !r.storing && r.holder == "" && r.dueAt <= m.ms && !taken[r.key] {
			offsets = append(offsets, ids.Offset(offset))
		}
		taken[r.key] = r.key != 0 && (taken[r.key] || !r.done || r.storing)
	}
	return offsets
}

func (m *model) fetch(t *rapid.T) {
	member, most := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "member"), rapid.IntRange(1, 5).Draw(t, "most")
	want := m.ready()
	want = want[:min(len(want), most)]
	if last := slices.IndexFunc(want, func(offset ids.Offset) bool { return m.all[offset].deliveries == modelLimit-1 }); last >= 0 {
		want = want[:max(last, 1)]
	}
	if got := acquire(m.Records, member, most, m.now()); !slices.Equal(got, want) {
		t.Fatalf("acquired %v, want %v", got, want)
	}
	for _, offset := range want {
		r := m.all[offset]
		r.holder, r.lockedUntil, r.deliveries = member, m.ms+modelLockMs, r.deliveries+1
	}
}

func (m *model) acknowledge(t *rapid.T) {
	member, kind := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "member"), rapid.Int8Range(Accept, Renew).Draw(t, "type")
	offset := slices.IndexFunc(m.all, func(r *modelRecord) bool { return r.holder != "" })
	if offset < 0 || rapid.Bool().Draw(t, "any") {
		offset = rapid.IntRange(0, len(m.all)-1).Draw(t, "offset")
	}
	r := m.all[offset]
	if err := m.Acknowledge(member, []Acknowledgement{{ids.Offset(offset), ids.Offset(offset), []int8{kind}}}, false, m.now()); (err == nil) != (r.holder == member) {
		t.Fatalf("%s acknowledges %+v: %v", member, r, err)
	} else if err != nil {
		return
	}
	switch kind {
	case Accept:
		r.holder, r.storing, r.done = "", true, true
	case Renew:
		r.lockedUntil = m.ms + modelLockMs
	default:
		m.fail(r, kind == Reject)
	}
}

func (m *model) store(*rapid.T) {
	m.Stored(m.TakeChanges(m.now()), m.now())
	for _, r := range m.all {
		if r.storing && r.deliveries > 0 {
			r.dueAt = m.ms + 1 + modelBackoffMs<<(r.deliveries-1)
		}
		r.storing = false
	}
}

func (m *model) remove(t *rapid.T) {
	offset := rapid.IntRange(0, len(m.all)-1).Draw(t, "offset")
	m.Remove([]progress.Range{{From: ids.Offset(offset), To: ids.Offset(offset + 1)}})
	if r := m.all[offset]; !r.done && !r.storing && r.holder == "" {
		r.done, r.storing = true, true
	}
}

func TestRecordsAgreeWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{Records: newRecords(map[string]string{"share.delivery.count.limit": "3", "share.record.lock.duration.ms": "1000", "share.retry.backoff.ms": "100"})}
		add := func(t *rapid.T) {
			offset, r := ids.Offset(len(m.all)), &modelRecord{key: rapid.Uint64Range(0, 40).Draw(t, "key") % 20 << 59, dueAt: m.ms + rapid.SampledFrom([]int64{0, 0, 300, 900}).Draw(t, "delay")}
			m.Add(Record{Offset: offset, BatchEnd: offset + 1, Key: r.key, DeliverAt: r.dueAt}, progress.State{}, m.now())
			m.all = append(m.all, r)
		}
		for range rapid.IntRange(1, 40).Draw(t, "first") {
			add(t)
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "fetch": m.fetch, "acknowledge": m.acknowledge, "acknowledge too": m.acknowledge, "store": m.store, "remove": m.remove,
			"wait": func(t *rapid.T) {
				m.ms += rapid.Int64Range(1, 700).Draw(t, "ms")
				m.Advance(m.now())
				for _, r := range m.all {
					if r.holder != "" && r.lockedUntil <= m.ms {
						m.fail(r, false)
					}
				}
			},
			"write letters": func(t *rapid.T) {
				for _, l := range m.TakeLetters(m.now()) {
					if r := m.all[l.Offset]; !r.dead || r.storing || r.done || int(l.Deliveries) != r.deliveries {
						t.Fatalf("%+v has the letter %+v", r, l)
					}
					m.LetterWritten(l.Offset)
					m.all[l.Offset].done, m.all[l.Offset].storing = true, true
				}
			},
			"": func(t *rapid.T) {
				if got, want := m.Census().Ready, m.ready(); got != len(want) {
					t.Fatalf("%d are ready, want %v", got, want)
				}
			},
		})
	})
}

func TestAMillionDelayedRecordsWithAKeyEachTakeUnder40MBAndHoldUpNoOther(t *testing.T) {
	const count = 1_000_000
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	before, r := heap(), newRecords(nil)
	for i := range ids.Offset(count + 1) {
		record := Record{Offset: i, BatchEnd: i + 1, Key: keyhash.Sum(uint64(i), nil) | 1, DeliverAt: 1 + int64(i)*7919%count}
		if i == count {
			record.DeliverAt = 0
		}
		r.Add(record, progress.State{}, Time{})
	}
	if used := heap() - before; used > 40e6 {
		t.Errorf("they take %d bytes", used)
	}
	if got := acquire(r, "a", 10, Time{}); !slices.Equal(got, []ids.Offset{count}) {
		t.Errorf("acquired %v", got)
	}
	if r.Advance(Time{Wall: count / 2}); r.Census().Ready != count/2 {
		t.Errorf("half-way through there are %+v", r.Census())
	}
	r.RemoveBelow(count)
	if r.Stored(r.TakeChanges(Time{}), Time{}); r.Census().All != 1 || r.keys.size != 1 {
		t.Errorf("after retention there are %+v, and %d keys", r.Census(), r.keys.size)
	}
}

func TestAfterAClosedSessionARecordsLastDeliveryIsAllThatItsMemberHolds(t *testing.T) {
	for _, releases := range []bool{false, true} {
		r := newRecords(map[string]string{"share.delivery.count.limit": "2"})
		for i := range ids.Offset(2) {
			r.Add(Record{Offset: i, BatchEnd: 2}, progress.State{}, Time{})
		}
		acquire(r, "a", 2, Time{})
		if releases {
			if err := r.Acknowledge("a", []Acknowledgement{{0, 1, []int8{Release}}}, true, Time{}); err != nil {
				t.Fatal(err)
			}
		}
		r.ReleaseAll("a")
		r.Stored(r.TakeChanges(Time{}), Time{})
		if r.Advance(Time{Now: lastDeliveryBackoff}); r.Acquirable() != 0 {
			t.Errorf("released first: %v. The last delivery does not wait", releases)
		}
		r.Advance(Time{Now: lastDeliveryBackoff + time.Millisecond})
		if lock := r.Acquire(Request{Member: "b", MaxRecords: 2, HoldsOthers: true}, Time{}); lock != nil {
			t.Errorf("released first: %v. A member that holds others got %v", releases, lock.offsets)
		}
		if got := acquire(r, "c", 2, Time{}); len(got) != 1 || !r.Holding("c").Isolated {
			t.Errorf("released first: %v. A member got %v, and holds %+v", releases, got, r.Holding("c"))
		}
	}
}
