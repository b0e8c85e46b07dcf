package log

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
)

// model is what a log ought to hold: every batch that it was given and has not lost.
type model struct {
	*fixture
	batches []record.Batch
	// durable is the offset below which no power cut may take anything.
	durable   ids.Offset
	unwritten int
}

func (m *model) next() ids.Offset {
	if len(m.batches) == 0 {
		return 0
	}
	return m.batches[len(m.batches)-1].NextOffset()
}

func (m *model) cut(offset ids.Offset) {
	m.batches = slices.DeleteFunc(m.batches, func(b record.Batch) bool { return b.NextOffset() > offset })
	m.durable = min(m.durable, m.next())
}

func (m *model) draw(t *rapid.T) record.Batch {
	producer := ids.Producer(rapid.IntRange(-1, 2).Draw(t, "producer"))
	h := record.PlainHeader()
	if producer >= 0 {
		if rapid.IntRange(0, 2).Draw(t, "marker") == 0 {
			return *m.marker(producer, rapid.Bool().Draw(t, "commit"))
		}
		h = transactional(producer, int32(len(m.batches)))
	}
	records := make([]record.Record, rapid.IntRange(1, 3).Draw(t, "records"))
	for i := range records {
		records[i].Timestamp = rapid.Int64Range(0, 40).Draw(t, "timestamp")
		records[i].Value = bytes.Repeat([]byte{byte(m.epoch + 1)}, rapid.IntRange(0, 300).Draw(t, "size"))
	}
	return record.Build(h, records)
}

func (m *model) append(t *rapid.T) {
	for range rapid.IntRange(1, 6).Draw(t, "batches") {
		b := m.draw(t)
		m.unwritten++
		written := func() { m.unwritten-- }
		if gap := rapid.IntRange(-8, 2).Draw(t, "gap"); gap < 0 {
			m.AppendAsLeader(&b, m.epoch, written)
		} else {
			b.Assign(m.next()+ids.Offset(gap), m.epoch)
			m.must(m.AppendAsFollower([]record.Batch{b}, written))
		}
		m.batches = append(m.batches, b)
	}
}

// recovered checks a log that has just come back, and which had to keep so much.
func (m *model) recovered(kept ids.Offset) {
	m.must(m.failed)
	if m.LogEndOffset() < kept || m.LogEndOffset() > m.next() {
		m.t.Fatalf("the log came back to offset %d, not between %d and %d", m.LogEndOffset(), kept, m.next())
	}
	m.cut(m.LogEndOffset())
	m.unwritten = 0
	m.epoch++
	m.checkAll()
}

// crash ends the process, and perhaps the next one too while it recovers.
func (m *model) crash(t *rapid.T, kept ids.Offset) {
	for again := true; again; again = !m.machine.Up() {
		if rapid.Bool().Draw(t, "power") {
			m.machine.PowerOff()
			kept = min(kept, m.durable)
		}
		m.machine.Crash()
		armed := true
		m.machine.Disk().AtOperation(rapid.IntRange(1, 200).Draw(t, "operation"), func() {
			if armed {
				m.machine.Crash()
			}
		})
		m.boot()
		armed = false
	}
	m.recovered(kept)
}

func (m *model) truncate(t *rapid.T) {
	offset := ids.Offset(rapid.Int64Range(int64(m.LogStartOffset()), int64(m.next())+1).Draw(t, "offset"))
	kept, before := m.LogEndOffset(), slices.Clone(m.batches)
	m.TruncateTo(offset, Delete)
	m.cut(offset)
	if kept = min(kept, m.next()); rapid.IntRange(0, 3).Draw(t, "interrupted") == 0 {
		m.world.RunFor(time.Duration(rapid.IntRange(0, 8000).Draw(t, "microseconds")) * time.Microsecond)
		m.batches = before
		m.crash(t, kept)
		return
	}
	m.awaitReady()
	m.rest()
	if len(m.batches) < len(before) {
		m.durable = m.next()
	}
	m.recovered(m.next())
}

func (m *model) failOperation(t *rapid.T) {
	kept := m.LogEndOffset()
	m.machine.Disk().Fail(rapid.SampledFrom([]simdisk.Operation{simdisk.Write, simdisk.Sync, simdisk.Name}).Draw(t, "kind"), 1)
	m.append(t)
	m.rest()
	m.machine.Disk().Fail(0, 0)
	m.equal("buffers not given back", m.unwritten, 0)
	if m.failed == nil {
		return
	}
	if errors.Is(m.failed, segment.ErrSyncFailed) {
		kept = m.durable
	}
	if rapid.Bool().Draw(t, "restart") {
		m.crash(t, kept)
		return
	}
	m.failed = nil
	m.Reopen()
	m.awaitReady()
	m.recovered(kept)
}

func (m *model) read(t *rapid.T) {
	offsets := rapid.Int64Range(int64(m.LogStartOffset()), int64(m.LogEndOffset()))
	from, limit := ids.Offset(offsets.Draw(t, "from")), ids.Offset(offsets.Draw(t, "limit"))
	maxBytes, atLeastOne := rapid.IntRange(0, 3000).Draw(t, "maxBytes"), rapid.Bool().Draw(t, "atLeastOne")
	slice, got, err := m.fetch(from, limit, maxBytes, atLeastOne)
	m.must(err)
	want := slices.DeleteFunc(slices.Clone(m.batches), func(b record.Batch) bool { return b.NextOffset() <= from || b.NextOffset() > limit })
	if len(got) == 0 {
		m.equal("a batch fits", len(want) > 0 && (atLeastOne || int(want[0].Size) <= maxBytes), false)
		return
	}
	m.sameBatches(got, want[:min(len(got), len(want))])
	m.equal("next offset", slice.NextOffset, got[len(got)-1].NextOffset())
	m.equal("within the limit", slice.Section.Length <= maxBytes || atLeastOne && len(got) == 1, true)
}

func (m *model) findTime(t *rapid.T) {
	ms := rapid.Int64Range(0, 41).Draw(t, "time")
	limit := ids.Offset(rapid.Int64Range(0, int64(m.LogEndOffset())).Draw(t, "limit"))
	first, latest := notFound, notFound
	for _, b := range m.batches {
		for r, err := range b.Records() {
			m.must(err)
			here := TimestampAndOffset{Offset: r.Offset, Timestamp: r.Timestamp, LeaderEpoch: b.LeaderEpoch}
			if r.Offset < m.LogStartOffset() || r.Offset >= limit {
				continue
			}
			if first == notFound && r.Timestamp >= ms {
				first = here
			}
			if r.Timestamp > latest.Timestamp {
				latest = here
			}
		}
	}
	expect := func(want TimestampAndOffset, done func(error)) func(TimestampAndOffset, error) {
		return func(got TimestampAndOffset, err error) {
			if err == nil && got != want {
				err = fmt.Errorf("found %v, not %v", got, want)
			}
			done(err)
		}
	}
	m.must(m.call("OffsetForTimestamp", func(done func(error)) { m.OffsetForTimestamp(ms, limit, expect(first, done)) }))
	m.must(m.call("OffsetOfMaxTimestamp", func(done func(error)) { m.OffsetOfMaxTimestamp(limit, expect(latest, done)) }))
}

func (m *model) deleteBefore(t *rapid.T) {
	m.AdvanceHighWatermark(m.LogEndOffset())
	offset := m.LogStartOffset()
	if i := rapid.IntRange(0, len(m.batches)).Draw(t, "batch"); i > 0 && m.batches[i-1].NextOffset() <= m.LogEndOffset() {
		offset = max(offset, m.batches[i-1].NextOffset())
	}
	m.must(m.call("the deletion", func(done func(error)) { m.AdvanceLogStartOffset(offset, done) }))
	m.rest()
	m.durable = max(m.durable, offset)
	m.equal("start", m.LogStartOffset(), offset)
}

func (f *fixture) sameBatches(got, want []record.Batch) {
	f.t.Helper()
	describe := func(batches []record.Batch) string {
		var text strings.Builder
		for _, b := range batches {
			fmt.Fprintf(&text, "%d-%d epoch %d crc %x\n", b.BaseOffset, b.LastOffset(), b.LeaderEpoch, b.CRC)
		}
		return text.String()
	}
	f.equal("batches", describe(got), describe(want))
}

// checkAll compares the log's batches, and all that it derives from them, with the model.
func (m *model) checkAll() {
	m.rest()
	m.equal("assigned", m.NextOffset(), m.next())
	m.sameBatches(m.all(), slices.DeleteFunc(slices.Clone(m.batches), func(b record.Batch) bool { return b.NextOffset() <= m.OldestBaseOffset() }))
	want := producerstate.New()
	for i, b := range m.batches {
		want.Apply(&b, 0)
		m.equal("epoch at an offset", m.EpochForOffset(b.LastOffset()), b.LeaderEpoch)
		if i > 0 && m.batches[i-1].LeaderEpoch < b.LeaderEpoch {
			epoch, end := m.EndOffsetForEpoch(b.LeaderEpoch - 1)
			m.equal("an epoch's end", []any{epoch, end}, []any{m.batches[i-1].LeaderEpoch, b.BaseOffset})
		}
	}
	m.equal("aborted", m.ProducerState().AbortedTxns(m.LogStartOffset(), MaxOffset), want.AbortedTxns(m.LogStartOffset(), MaxOffset))
	for id := range ids.Producer(3) {
		got, _ := m.ProducerState().Lookup(id)
		expected, _ := want.Lookup(id)
		got.LastSeen = 0
		m.equal("producer", got, expected)
	}
	m.equal("committed is within the log", m.LogStartOffset() <= m.HighWatermark() && m.HighWatermark() <= m.LogEndOffset(), true)
}

func TestLogHoldsWhatItWasGivenThroughCrashesAndPowerCuts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		flush := rapid.SampledFrom([]string{"1", "5", "1000000"}).Draw(t, "flush")
		caching := rapid.Bool().Draw(t, "caching")
		ring := rapid.SampledFrom([]string{"retention.ms=-1", smallRing, smallRing, largeRing}).Draw(t, "write-ahead log")
		m := &model{fixture: newFixture(t, rapid.Uint64().Draw(t, "seed"), ring, "retention.ms=-1", "flush.messages="+flush,
			fmt.Sprint("write.caching=", caching),
			"segment.bytes="+rapid.SampledFrom([]string{"1", "1500", "1000000"}).Draw(t, "segment"),
			"index.interval.bytes="+rapid.SampledFrom([]string{"0", "500", "4096"}).Draw(t, "interval"))}
		t.Repeat(map[string]func(*rapid.T){
			"append": m.append, "append more": m.append, "read": m.read, "find": m.findTime,
			"truncate": m.truncate, "fail": m.failOperation, "delete": m.deleteBefore,
			"elect":  func(*rapid.T) { m.epoch++ },
			"commit": func(*rapid.T) { m.AdvanceHighWatermark(m.LogEndOffset()) },
			"crash":  func(t *rapid.T) { m.crash(t, m.LogEndOffset()) },
			"wait": func(t *rapid.T) {
				m.world.RunFor(rapid.SampledFrom([]time.Duration{50 * time.Microsecond, time.Millisecond, 70 * time.Second}).Draw(t, "time"))
			},
			"restart": func(*rapid.T) {
				if m.stop() == nil {
					m.durable = m.next()
				}
				m.machine.PowerOff()
				m.boot()
				m.recovered(m.durable)
			},
			"": func(*rapid.T) {
				if m.must(m.failed); flush == "1" || !caching {
					m.durable = max(m.durable, m.DurableEndOffset())
				}
			},
		})
		m.checkAll()
	})
}
