package log

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/datadir"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
	"quipu/disk/simdisk"
)

const smallRing, largeRing = "log.write.ahead.bytes=4096", "log.write.ahead.bytes=1000000"

// neighbour opens another log on the same node.
func (f *fixture) neighbour() *fixture {
	other := *f
	other.Log = f.manager.Open(ids.Partition{Topic: ids.Topic{2}}, "quiet", f.node.Topic(nil, nil), &other)
	other.awaitReady()
	return &other
}

// cutPowerLosingSegments leaves the log's records in the write-ahead log alone.
func (f *fixture) cutPowerLosingSegments() {
	f.machine.PowerOff()
	f.machine.Disk().Remove(f.path)
}

func TestReuseSurvivesACrashAtEveryOperation(t *testing.T) {
	t.Parallel()
	crashEverywhereWith(t, []string{smallRing}, 3, func(f *fixture) (action, check func()) {
		f.neighbour().put("only=once")
		var all []string
		var acknowledged ids.Offset
		return func() {
				for i := 0; f.marks["log: the write-ahead log begins another lap"] == 0 && f.machine.Up(); i++ {
					if i == 100 {
						f.t.Fatalf("the ring is not reused")
					}
					pair := fmt.Sprint("k=", strings.Repeat("v", 400))
					all = append(all, fmt.Sprint(i, ":", pair))
					f.put(pair)
					acknowledged = f.DurableEndOffset()
				}
			}, func() {
				f.between(all, []ids.Offset{0}, acknowledged)
				quiet := f.neighbour()
				quiet.AdvanceHighWatermark(MaxOffset)
				quiet.sees("0:only=once")
			}
	})
}

func TestReplaySurvivesACrashAtEveryOperation(t *testing.T) {
	t.Parallel()
	crashEverywhereWith(t, []string{largeRing}, 3, func(f *fixture) (action, check func()) {
		f.put(numbered(5)...)
		all := f.visible()
		f.cutPowerLosingSegments()
		return func() {
			if f.boot(); f.machine.Up() {
				_ = f.call("the manager to close", f.manager.Close) // the power may fail in it
			}
		}, func() { f.between(all, []ids.Offset{0}, 5) }
	})
}

func TestAFailedBlockCostsNoRecordAndTheRingIsUsedAgain(t *testing.T) {
	for seed := range uint64(12) {
		f := newFixture(t, seed, largeRing)
		f.put("a=1")
		f.machine.Disk().MayFail = func(_ simdisk.Operation, path string) bool { return path == wal.Path }
		f.machine.Disk().Fail([]simdisk.Operation{simdisk.Sync, simdisk.Write}[seed%2], 1)
		f.put("b=1", "c=1")
		f.must(f.failed)
		f.equal("failed blocks", f.marks["log: a block of the write-ahead log failed"], 1)
		f.world.RunFor(time.Duration(seed/2%2) * 2 * flushRetryDelay)
		f.put("d=1")
		if seed/2%2 == 1 {
			f.equal("live frames after the rest", len(f.frames.live()), 1)
		}
		f.machine.PowerOff()
		f.boot()
		f.AdvanceHighWatermark(MaxOffset)
		f.sees("0:a=1 1:b=1 2:c=1 3:d=1")
		f.equal("topics that may have lost records", f.evidence.Caching, []ids.Topic(nil))
	}
}

func TestAFailedSyncOfASegmentIsMendedFromTheFrames(t *testing.T) {
	for seed := range uint64(8) {
		f := newFixture(t, seed, largeRing)
		f.put("a=1", "b=1")
		f.machine.Disk().MayFail = func(_ simdisk.Operation, path string) bool { return strings.HasSuffix(path, segment.LogSuffix) }
		f.machine.Disk().Fail(simdisk.Sync, 1)
		f.world.RunFor(flushInterval + time.Second)
		f.equal("the log has failed", f.failed != nil, true)
		f.failed = nil
		f.Reopen()
		f.awaitReady()
		f.equal("live frames", len(f.frames.live()), 0)
		f.must(f.call("a checkpoint", f.manager.checkpointer.request))
		f.machine.PowerOff()
		f.boot()
		f.AdvanceHighWatermark(MaxOffset)
		f.sees("0:a=1 1:b=1")
	}
}

func TestASmallAppendIsNotDurableBeforeALargeOneAheadOfIt(t *testing.T) {
	f := newFixture(t, 1, smallRing)
	f.machine.SyncTime = 5 * time.Millisecond
	f.AppendAsLeader(f.batch(record.PlainHeader(), "large="+strings.Repeat("v", 1000)), 0, nil)
	f.until("the write", func() bool { return f.LogEndOffset() == 1 })
	f.burst(1)
	f.until("the frame's fsync", func() bool { return f.marks["log: a small append waits for the fsync of a large one"] > 0 })
	f.equal("durable", f.DurableEndOffset(), ids.Offset(0))
	f.until("both", func() bool { return f.DurableEndOffset() == 2 })
}

func TestASyncDoesNotVouchForWhatCameAfterATruncation(t *testing.T) {
	for seed := range uint64(8) {
		f := newFixture(t, seed, largeRing)
		f.put("a=1")
		f.machine.SyncTime = 5 * time.Millisecond
		f.AppendAsLeader(f.batch(record.PlainHeader(), "b=cut", "c=cut"), 0, nil)
		f.until("the write", func() bool { return f.LogEndOffset() == 3 })
		f.TruncateTo(1, Delete)
		f.awaitReady()
		f.epoch = 1
		f.AppendAsLeader(f.batch(record.PlainHeader(), "b=kept"), 1, nil)
		f.equal("durable before its own fsync", f.DurableEndOffset(), ids.Offset(1))
		f.write()
		f.machine.PowerOff()
		f.boot()
		f.AdvanceHighWatermark(MaxOffset)
		f.sees("0:a=1 1:b=kept")
	}
}

func TestANeighboursOldFrameBringsNothingBack(t *testing.T) {
	for name, c := range map[string]struct {
		remove func(*fixture)
		want   string
	}{
		"a removal": {func(f *fixture) {
			f.manager.Remove(partition, Delete)
			f.open()
			f.put("new=1")
		}, "0:new=1"},
		"retention": {func(f *fixture) {
			f.must(f.call("the deletion", func(done func(error)) { f.AdvanceLogStartOffset(3, done) }))
		}, "3:a=4"},
		"compaction": {func(f *fixture) {
			f.set("cleanup.policy", "compact")
			f.until("a compaction", func() bool { return f.FirstDirtyOffset() == 3 })
		}, "2:a=3 3:a=4"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, append([]string{largeRing}, threeToASegment...)...)
			f.neighbour().put("old=1")
			f.put("a=1", "a=2", "a=3", "a=4")
			c.remove(f)
			f.rest()
			files := f.files()
			f.machine.Crash()
			f.boot()
			f.must(f.failed)
			f.AdvanceHighWatermark(MaxOffset)
			f.sees(c.want)
			f.equal("files", f.files(), files)
		})
	}
}

func TestEveryLossOfTheWriteAheadLogIsReportedUntilTheNodeRegisters(t *testing.T) {
	for name, harm := range map[string]func(disk, older *simdisk.Disk){
		"removed":          func(disk, _ *simdisk.Disk) { disk.Remove(wal.Path) },
		"emptied":          func(disk, _ *simdisk.Disk) { disk.Truncate(wal.Path, 0) },
		"cut short":        func(disk, _ *simdisk.Disk) { disk.Truncate(wal.Path, 300) },
		"an older copy":    func(disk, older *simdisk.Disk) { disk.Copy(wal.Path, older, wal.Path) },
		"a bit in a block": func(disk, _ *simdisk.Disk) { _ = disk.FlipBit(wal.Path, 100) },
		"a bit in a header, with no recovery points": func(disk, _ *simdisk.Disk) {
			_ = disk.FlipBit(wal.Path, 20)
			disk.Remove(checkpoint.PointsFile)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, largeRing)
			f.put("a=1")
			older := f.machine.Disk().Clone(nil)
			f.put("b=1", "c=1")
			f.machine.Crash()
			harm(f.machine.Disk(), older)
			f.equal("verify objects", f.inspect().WriteAheadErr != nil, true)
			for range 2 {
				_, err := f.load()
				f.must(err)
				f.equal("topics that may have lost records", f.evidence.Caching, []ids.Topic{ids.AllTopics})
				f.machine.PowerOff()
			}
			f.boot()
			f.AdvanceHighWatermark(MaxOffset)
			f.sees("0:a=1 1:b=1 2:c=1") // from the page cache, which the first start has synced
			f.restart()
			f.equal("topics after a registration", f.evidence.Caching, []ids.Topic(nil))
		})
	}
}

func TestALogThatLostRecordsWithTheWriteAheadLogIsDamaged(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1", "b=1")
	f.world.RunFor(2 * pointsSyncInterval)
	f.cutPowerLosingSegments()
	f.machine.Disk().Remove(wal.Path)
	if f.boot(); !segment.IsDamage(f.failed) {
		t.Fatalf("the log opens with %v", f.failed)
	}
}

func TestAfterACleanStopTheFolderIsWholeWithoutTheWriteAheadLog(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1")
	f.must(f.stop())
	f.machine.PowerOff()
	f.machine.Disk().Remove(wal.Path)
	f.boot()
	f.sees("0:a=1")
	f.equal("topics that may have lost records", f.evidence.Caching, []ids.Topic(nil))
}

func TestABadLastBlockWithoutAWitnessIsSetAside(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1")
	f.cutPowerLosingSegments()
	disk := f.machine.Disk()
	disk.Remove(checkpoint.PointsFile)
	f.must(disk.FlipBit(wal.Path, 60))
	f.boot()
	f.must(f.failed)
	aside := datadir.LogsFolder + "/" + segment.SetAsideFolder
	kept := disk.Files(aside + "/" + disk.Folders(aside)[0])[0]
	f.equal("what was kept, and reported", []any{kept.Name, strings.Contains(string(kept.Bytes), "orders"), len(f.evidence.Caching)}, []any{wal.FileName + ".torn", true, 0})
}

func TestTheToolsSeeRecordsThatAreOnlyInTheWriteAheadLog(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1", "b=1")
	f.cutPowerLosingSegments()
	keys := func() (keys []string) {
		log := f.inspect().Logs[0]
		findings, err := log.Walk(func(b *record.Batch, _ string, _ int64) error {
			for r := range b.Records() {
				keys = append(keys, log.Topic+":"+string(r.Key))
			}
			return nil
		})
		f.must(err)
		f.equal("findings", findings, []offline.Finding(nil))
		return keys
	}
	f.equal("keys, and the files afterwards", [][]string{keys(), f.files()}, [][]string{{"orders:a", "orders:b"}, nil})
	f.equal("copies that repair has made", f.repair(), []string(nil))
	f.machine.PowerOff()
	f.machine.Disk().Remove(wal.Path)
	f.equal("keys after a repair", keys(), []string{"orders:a", "orders:b"})
}

func TestARepairKeepsTheFramesThatFollowALostPartOfTheSegment(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1")
	f.restart()
	f.put("b=1")
	f.cutPowerLosingSegments()
	f.boot()
	_ = f.awaitDamage()
	f.must(f.stop())
	f.repair()
	f.boot()
	f.must(f.failed)
	f.AdvanceHighWatermark(MaxOffset)
	f.sees("1:b=1")
}

func TestWhatIsSetAsideIncludesTheFrames(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1", "b=1")
	f.cutPowerLosingSegments()
	_, err := f.load()
	f.must(err)
	f.manager.Remove(partition, SetAside)
	f.world.RunFor(time.Second)
	f.machine.PowerOff()
	f.equal("keys", f.asideRecords(), []string{"a", "b"})
}

func TestADamagedLogDoesNotKeepTheRingFromBeingReused(t *testing.T) {
	f := newFixture(t, 1, smallRing, "log.scrub.interval.ms=1000")
	f.put("a=1")
	f.flip(0, 65)
	_ = f.awaitDamage()
	busy := f.neighbour()
	busy.failed = nil
	busy.put(numbered(100)...)
	f.equal("laps, and live frames of the damaged log", []any{f.marks["log: the write-ahead log begins another lap"] > 1, len(f.frames.live())}, []any{true, 0})
}

func TestTheRingTakesASmallShareOfASmallDisk(t *testing.T) {
	const diskBytes = 1 << 20
	f := newFixture(t, 1, "log.write.ahead.bytes=67108864")
	f.must(f.stop())
	f.machine.Disk().SetCapacity(diskBytes)
	f.boot()
	f.put(numbered(400)...)
	files := f.machine.Disk().Files(datadir.LogsFolder)
	size := len(files[slices.IndexFunc(files, func(file simdisk.FileView) bool { return file.Name == wal.FileName })].Bytes)
	f.equal("the file's size, less its header", size-16, diskBytes/32)
}
