package log

import (
	"errors"
	"strings"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
)

// manyBatches is far more than a segment keeps an index entry for each of.
const manyBatches = 5120

// operations counts the file operations that an action causes.
func (f *fixture) operations(action func()) int {
	before := f.machine.Disk().Operations()
	action()
	f.rest()
	return f.machine.Disk().Operations() - before
}

func (f *fixture) burst(n int) {
	for _, pair := range numbered(n) {
		f.AppendAsLeader(f.batch(record.PlainHeader(), pair), f.epoch, nil)
	}
}

func TestAppendsOfOneTurnShareAWriteAndASync(t *testing.T) {
	f := newCaching(t, 1)
	f.put("first=1")
	f.equal("operations under write.caching", f.operations(func() { f.burst(100) }), 1)
	f.set("write.caching", "false")
	f.rest()
	f.world.RunFor(pointsSyncInterval / 2) // so that the recovery points are not synced meanwhile
	f.equal("a write, a sync and a recovery point", f.operations(func() { f.burst(100) }), 3)
	f.equal("end", f.DurableEndOffset(), ids.Offset(201))
}

func TestFlushSettingsBoundWhatAPowerCutTakes(t *testing.T) {
	for _, option := range []string{"flush.ms=500", "flush.messages=5"} {
		f := newCaching(t, 1, option)
		f.put(numbered(4)...)
		f.world.RunFor(400 * time.Millisecond)
		f.equal("synced early", f.entry.RecoveryPoint, ids.Offset(0))
		f.put("a=1")
		f.world.RunFor(200 * time.Millisecond)
		f.equal("synced", f.entry.RecoveryPoint, ids.Offset(5))
		f.machine.PowerOff()
		f.boot()
		f.spans(0, 5)
	}
}

func TestReadNearTheEndNeedsNoJob(t *testing.T) {
	f := newFixture(t, 1)
	f.burst(manyBatches)
	f.rest()
	var got Slice
	f.Read(f.LogEndOffset()-7, f.LogEndOffset()-2, 1<<20, true, func(slice Slice, err error) {
		f.must(err)
		got = slice
	})
	f.equal("next offset", got.NextOffset, f.LogEndOffset()-2)
}

func TestReaderFarBehindSoonNeedsNoJob(t *testing.T) {
	f := newFixture(t, 1)
	f.burst(manyBatches)
	f.rest()
	slice, _, err := f.fetch(5, f.LogEndOffset(), 20_000, true)
	f.must(err)
	from := slice.NextOffset
	f.Read(from, f.LogEndOffset(), 20_000, true, func(next Slice, _ error) { slice = next })
	f.equal("the second read was answered at once", slice.NextOffset > from, true)
}

func TestLogAppendTimeIsCoveredByTheCRC(t *testing.T) {
	f := newFixture(t, 1)
	b := f.batch(record.PlainHeader(), "a=1")
	b.SetAppendTime(42)
	f.write(b)
	f.equal("time", f.all()[0].MaxTimestamp, int64(42))
}

func TestAppendAsFollowerRefusesToGoBack(t *testing.T) {
	f := newFixture(t, 1)
	f.epoch = 2
	f.put("a=1", "b=1")
	for _, place := range []struct {
		offset ids.Offset
		epoch  ids.LeaderEpoch
	}{{2, 2}, {3, 1}} {
		good, bad, written := f.batch(record.PlainHeader(), "c=1"), f.batch(record.PlainHeader(), "d=1"), false
		good.Assign(2, 2)
		bad.Assign(place.offset, place.epoch)
		if err := f.AppendAsFollower([]record.Batch{*good, *bad}, func() { written = true }); err == nil {
			t.Errorf("a batch at %v was taken", place)
		}
		f.until("the buffers to come back", func() bool { return written })
		f.equal("assigned", f.NextOffset(), ids.Offset(2))
	}
}

func TestTruncationNeverWritesAFilePositionTwice(t *testing.T) {
	for _, offset := range []ids.Offset{0, 2} {
		f := newFixture(t, 1)
		f.put(numbered(4)...)
		var sent env.Section
		f.Read(offset, 4, 1000, true, func(slice Slice, _ error) { sent = slice.Section })
		f.TruncateTo(offset, Delete)
		f.awaitReady()
		f.put("new=1", "new=2", "new=3")
		raw := make([]byte, sent.Length)
		f.must(f.call("the late read", func(done func(error)) {
			f.env.Disk.Run(func(env.FS) { _, _ = sent.File.ReadAt(raw, sent.Position) }, func() { done(nil) })
		}))
		f.equal("an old section shows new records", strings.Contains(string(raw), "new"), false)
	}
}

func TestReadOvertakenByATruncationIsStale(t *testing.T) {
	f := newFixture(t, 1)
	fillAndRestart(f)
	err := f.call("the read", func(done func(error)) {
		f.Read(5, 10, 1000, true, func(_ Slice, err error) { done(err) })
		f.TruncateTo(2, Delete)
	})
	f.equal("stale", errors.Is(err, ErrChanged), true)
}

func TestLargeSegmentIsNotReadAgainFromItsStart(t *testing.T) {
	f := newFixture(t, 1)
	value := "a=" + strings.Repeat("x", 1<<20)
	for f.Size() < midSnapshotBytes+2<<20 {
		f.write(f.batch(transactional(7, int32(f.LogEndOffset())), value))
	}
	const few = 60 // of which a checkpoint takes twelve
	f.must(f.stop())
	if n := f.operations(f.boot); n > few*2/3 {
		t.Errorf("a start after a clean stop took %d operations", n)
	}
	end := f.LogEndOffset()
	f.put(value, value)
	if n := f.operations(func() { f.TruncateTo(end+1, Delete) }); n > few {
		t.Errorf("a truncation took %d operations", n)
	}
	f.machine.PowerOff()
	f.boot()
	f.equal("batches, last stable offset", []int{len(f.all()), int(f.LastStableOffset())}, []int{int(end) + 1, 0})
}

func TestAStartAfterACrashReadsOnlyRecentWrites(t *testing.T) {
	for name, options := range map[string][]string{"cached": {"write.caching=true"}, "synced": nil} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, options...)
			value := "a=" + strings.Repeat("x", saveSnapshotBytes/2)
			fill := func() {
				for range 8 {
					f.write(f.batch(transactional(7, int32(f.LogEndOffset())), value))
				}
			}
			fill()
			f.machine.Crash() // the next run takes over the duty
			f.boot()
			for range 2 {
				f.world.RunFor(saveSnapshotDelay + time.Second)
				end := f.LogEndOffset()
				f.machine.PowerOff()
				f.boot()
				f.equal("end, mid-segment snapshot", []ids.Offset{f.LogEndOffset(), f.syncer.savedSnapshot.End.Offset}, []ids.Offset{end, end})
				f.equal("batches, last stable offset", []int{len(f.all()), int(f.LastStableOffset())}, []int{int(end), 0})
				fill()
			}
			f.world.RunFor(2 * saveSnapshotDelay)
			f.equal("operations of a log at rest", f.operations(func() { f.world.RunFor(2 * saveSnapshotDelay) }), 0)
		})
	}
}

func TestManyLogsKeepFewFilesOpenAndIdleOnesNone(t *testing.T) {
	f := newFixture(t, 1)
	var logs []*Log
	f.equal("operations to open new logs", f.operations(func() {
		for i := range int32(segment.MaxOpenFiles + 100) {
			logs = append(logs, f.manager.Open(ids.Partition{Index: i}, "many", f.config, f))
		}
	}), 0)
	for _, l := range logs {
		l.AppendAsLeader(f.batch(record.PlainHeader(), "a=1"), 0, nil)
	}
	f.world.RunFor(time.Second)
	f.equal("open files", f.machine.Disk().OpenFiles(), segment.MaxOpenFiles+1) // and the recovery points
	f.world.RunFor(2 * segment.IdleTime)
	f.equal("open files when idle", f.machine.Disk().OpenFiles(), 1)
	f.equal("operations when idle", f.operations(func() { f.world.RunFor(10 * time.Second) }), 0)
	f.machine.Crash()
	found, err := f.load()
	f.must(err)
	f.equal("logs found", len(found), len(logs))
}

func TestCleanStopSyncsWhatAnEarlierRunLeft(t *testing.T) {
	for seed := range uint64(10) {
		f := newCaching(t, seed, threeToASegment...)
		f.put(numbered(8)...)
		f.machine.Crash()
		_, err := f.load()
		f.must(errors.Join(err, f.stop()))
		f.machine.PowerOff()
		f.boot()
		f.spans(0, 8)
	}
}

func TestHighWatermarkIsSavedLateAndNeverAboveWhatSurvived(t *testing.T) {
	lost := false
	for seed := range uint64(10) {
		f := newCaching(t, seed)
		f.put(numbered(8)...)
		f.must(f.call("the checkpoint", f.manager.checkpointer.request))
		f.machine.PowerOff()
		f.boot()
		survived := f.LogEndOffset()
		lost = lost || survived < 8
		f.burst(8)
		f.rest()
		f.machine.Crash()
		f.boot()
		f.equal("committed", f.HighWatermark(), survived)
	}
	if !lost {
		t.Error("no seed lost a record")
	}
}

func TestRemovedLogComesBackEmptyAndFreesItsSpace(t *testing.T) {
	f := newFixture(t, 1, threeToASegment...)
	fillAndRestart(f)
	f.burst(5)
	f.manager.Remove(partition, Delete)
	f.open()
	f.equal("folders", f.machine.Disk().Folders(datadir.LogsFolder), []string(nil))
	f.put("new=1")
	f.restart()
	f.sees("0:new=1")
}

func TestRemovalThatFailsIsFinishedAtTheNextStart(t *testing.T) {
	f := newFixture(t, 1)
	fillAndRestart(f)
	f.manager.Remove(partition, Delete)
	f.until("the note", func() bool { return f.entry.Discarded && !f.manager.checkpointer.active })
	f.machine.Disk().Fail(simdisk.Name, 1)
	f.rest()
	f.equal("files after the failure", f.files(), []string{"00.log"})
	f.machine.Crash()
	found, err := f.load()
	f.must(err)
	f.world.RunFor(time.Second)
	f.equal("logs and folders", len(found)+len(f.machine.Disk().Folders(datadir.LogsFolder)), 0)
}
