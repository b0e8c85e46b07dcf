package log

import (
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/datadir"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
	"quipu/disk/simdisk"
)

// setAsideWriteAheadLogs counts the write-ahead logs among what is set aside.
func (f *fixture) setAsideWriteAheadLogs() (n int) {
	disk, aside := f.machine.Disk(), datadir.LogsFolder+"/"+segment.SetAsideFolder
	for _, stamp := range disk.Folders(aside) {
		if slices.ContainsFunc(disk.Files(aside+"/"+stamp), func(file simdisk.FileView) bool { return file.Name == wal.FileName }) {
			n++
		}
	}
	return n
}

// bootAndSee starts the node, and checks the log's records and that no loss is reported.
func (f *fixture) bootAndSee(want string) {
	f.t.Helper()
	f.boot()
	f.must(f.failed)
	f.AdvanceHighWatermark(MaxOffset)
	f.sees(want)
	f.equal("topics that may have lost records", f.evidence.Caching, []ids.Topic(nil))
}

func TestAFrameAfterALostLargeAppendIsNotReplayedOverLaterBatches(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	large := func(key string, bytes int) string { return key + "=" + strings.Repeat("v", bytes) }
	f.put(large("a", 2*shutdownSnapshotBytes))
	f.restart() // which gives the segment an index
	size := int(f.Size())
	f.machine.SyncTime = 5 * time.Millisecond
	f.AppendAsLeader(f.batch(record.PlainHeader(), large("lost", wal.MaxAppendBytes), "lost=2"), 0, nil)
	f.until("the write", func() bool { return f.LogEndOffset() == 3 })
	f.burst(1)
	f.until("the frame's fsync", func() bool { return f.marks["log: a small append waits for the fsync of a large one"] > 0 })
	f.machine.PowerOff()
	disk := f.machine.Disk()
	disk.Truncate(f.segmentPath(0), size)
	disk.Remove(checkpoint.PointsFile)
	f.boot()
	f.put(large("b", 2*wal.MaxAppendBytes))
	want := f.visible()
	f.machine.Crash()
	f.bootAndSee(strings.Join(want, " "))
}

func TestAWriteAheadLogThatIsPutBackMendsTheLogsThatAwaitIt(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"after a clean stop": func(f *fixture) { f.must(f.stop()) },
		"after a crash":      func(f *fixture) { f.machine.Crash() },
	} {
		for _, repair := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				f := newFixture(t, 1, largeRing)
				f.put("a=1", "b=1")
				f.neighbour().put("cut=1")
				f.world.RunFor(2 * pointsSyncInterval)
				f.machine.Crash()
				disk := f.machine.Disk()
				copied := disk.Clone(nil)
				disk.Remove(f.path)
				disk.Remove(wal.Path)
				f.boot()
				_ = f.awaitDamage()
				// The neighbour is whole, and goes on. Its old frame must not come back.
				other := f.neighbour()
				other.until("the neighbour", other.Ready)
				other.failed = nil
				other.TruncateTo(0, Delete)
				other.awaitReady()
				other.put("new=1")
				end(f)
				disk.Copy(wal.Path, copied, wal.Path)
				if repair {
					f.equal("copies that repair has made", f.repair(), []string(nil))
				}
				f.boot()
				f.must(f.failed)
				f.restart()
				f.AdvanceHighWatermark(MaxOffset)
				f.sees("0:a=1 1:b=1")
				other = f.neighbour()
				other.AdvanceHighWatermark(MaxOffset)
				other.sees("0:new=1")
			})
		}
	}
}

func TestAWriteAheadLogIsStartedAnewOnlyIfItHoldsNoRecords(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1")
	inUse := f.machine.Disk().Clone(nil)
	f.restart()
	f.put("b=1")
	f.machine.Crash()
	f.repair()
	f.bootAndSee("0:a=1 1:b=1")
	f.equal("set aside after a clean stop and a repair", f.setAsideWriteAheadLogs(), 0)
	f.must(f.stop())
	f.machine.Disk().Copy(wal.Path, inUse, wal.Path)
	f.bootAndSee("0:a=1 1:b=1")
	f.equal("set aside when the checkpoint does not know it", f.setAsideWriteAheadLogs(), 1)
}

func TestAWriteAheadLogThatIsRemovedWhileTheNodeRunsIsReplaced(t *testing.T) {
	for name, harm := range map[string]func(*simdisk.Disk){
		"removed": func(disk *simdisk.Disk) { disk.Remove(wal.Path) },
		"emptied": func(disk *simdisk.Disk) { disk.Truncate(wal.Path, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, largeRing)
			f.put("a=1")
			harm(f.machine.Disk())
			f.put("b=1")
			f.world.RunFor(checkpointDelay + time.Second)
			f.put("c=1")
			f.equal("live frames", len(f.frames.live()), 1)
			f.machine.PowerOff()
			f.bootAndSee("0:a=1 1:b=1 2:c=1")
		})
	}
}

func TestACleanStopBeforeAnyLogIsOpenedLeavesNoRecordInTheWriteAheadLog(t *testing.T) {
	f := newFixture(t, 1, largeRing)
	f.put("a=1", "b=1")
	f.cutPowerLosingSegments()
	_, err := f.load()
	f.must(err)
	f.must(f.stop())
	f.machine.PowerOff()
	f.machine.Disk().Remove(wal.Path)
	f.bootAndSee("0:a=1 1:b=1")
}
