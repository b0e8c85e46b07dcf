package log

import (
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
	"quipu/disk/simdisk"
)

func (f *fixture) segmentPath(base ids.Offset) string {
	return f.offline().File(base, segment.LogSuffix)
}

// asideRecords gives the keys in all that was set aside, as the tools read them.
func (f *fixture) asideRecords() (keys []string) {
	f.t.Helper()
	disk := f.machine.Disk()
	for _, stamp := range disk.Folders(datadir.LogsFolder + "/" + segment.SetAsideFolder) {
		if len(disk.Folders(datadir.LogsFolder+"/"+segment.SetAsideFolder+"/"+stamp)) == 0 {
			continue
		}
		inventory, err := offline.Inspect(disk.Mount(nil), datadir.LogsFolder+"/"+segment.SetAsideFolder+"/"+stamp)
		f.must(err)
		for _, folder := range inventory.Logs {
			_, err := folder.Walk(func(b *record.Batch, _ string, _ int64) error {
				for r := range b.Records() {
					keys = append(keys, string(r.Key))
				}
				return nil
			})
			f.must(err)
		}
	}
	return keys
}

func TestEveryLossOfFilesIsDamageFromTheMomentOfTheSync(t *testing.T) {
	harms := map[string]func(f *fixture, disk, older *simdisk.Disk){
		"a byte cut off":       func(f *fixture, disk, _ *simdisk.Disk) { disk.Truncate(f.segmentPath(9), batchBytes-1) },
		"a bit flipped":        func(f *fixture, _, _ *simdisk.Disk) { f.flip(9, 65) },
		"an old segment cut":   func(f *fixture, disk, _ *simdisk.Disk) { disk.Truncate(f.segmentPath(3), 2*batchBytes) },
		"the last segment":     func(f *fixture, disk, _ *simdisk.Disk) { disk.Remove(f.segmentPath(9)) },
		"the partition":        func(f *fixture, disk, _ *simdisk.Disk) { disk.Remove(f.path) },
		"all logs":             func(_ *fixture, disk, _ *simdisk.Disk) { disk.Remove(datadir.LogsFolder) },
		"an older partition":   func(f *fixture, disk, older *simdisk.Disk) { disk.Copy(f.path, older, f.path) },
		"an older copy of all": func(_ *fixture, disk, older *simdisk.Disk) { disk.Copy(datadir.LogsFolder, older, datadir.LogsFolder) },
		"all files of a segment": func(f *fixture, disk, _ *simdisk.Disk) {
			for _, name := range f.offline().FilesOf(3) {
				disk.Remove(name)
			}
		},
	}
	ends := map[string]func(*fixture){
		"a crash":      func(f *fixture) { f.machine.Crash() },
		"a clean stop": func(f *fixture) { f.must(f.stop()) },
		"a power cut": func(f *fixture) {
			f.world.RunFor(2 * pointsSyncInterval)
			f.machine.PowerOff()
		},
	}
	for harmName, harm := range harms {
		for endName, end := range ends {
			t.Run(harmName+" after "+endName, func(t *testing.T) {
				f := newFixture(t, 1, threeToASegment...)
				f.put(numbered(10)[:5]...)
				older := f.machine.Disk().Clone(nil)
				f.put(numbered(10)[5:]...)
				all := f.visible()
				end(f)
				whole := f.machine.Disk().Clone(nil)
				harm(f, f.machine.Disk(), older)
				for range 2 {
					if f.boot(); !segment.IsDamage(f.failed) {
						t.Fatalf("the log opens with %v, and ends at %d", f.failed, f.LogEndOffset())
					}
					f.must(f.stop())
				}

				f.machine.Disk().Copy(f.path, whole, f.path)
				f.boot()
				f.must(f.failed)
				f.AdvanceHighWatermark(f.LogEndOffset())
				f.equal("records once the files are back", f.visible(), all)
			})
		}
	}
}

func TestAnOlderCopyWithATailThatWasReplacedIsDamage(t *testing.T) {
	f := newFixture(t, 1)
	f.put("a=1")
	f.write(f.batch(record.PlainHeader(), "b=lost", "c=lost", "d=lost"))
	older := f.machine.Disk().Clone(nil)
	f.TruncateTo(1, Delete)
	f.awaitReady()
	f.epoch = 1
	f.put("b=kept")
	f.machine.Crash()
	f.machine.Disk().Copy(f.path, older, f.path)
	if f.boot(); !segment.IsDamage(f.failed) {
		t.Fatalf("the log opens with %v", f.failed)
	}
}

func TestAFolderRemembersItsRunsUnlessItsLogsWereReplaced(t *testing.T) {
	f := newFixture(t, 1)
	f.put("a=1")
	f.must(f.stop())
	older := f.machine.Disk().Clone(nil)
	for range 2 { // these never register
		_, err := f.load()
		f.must(err)
		f.machine.PowerOff()
	}
	f.boot()
	f.equal("evidence", f.evidence, Evidence{Runs: []uint64{1, 2, 3}, Epoch: 1, HasLogs: true})
	f.restart()
	f.equal("evidence after a registration", f.evidence, Evidence{Runs: []uint64{4}, Epoch: 4, HasLogs: true})

	f.must(f.stop())
	f.machine.Disk().Copy(datadir.LogsFolder, older, datadir.LogsFolder)
	f.boot()
	f.equal("evidence of an older copy", f.evidence, Evidence{Missing: true, HasLogs: true})
	f.sees("0:a=1")
}

func TestATopicIsNotedAsCachingUntilAllThatItAcknowledgedIsSynced(t *testing.T) {
	noted := func(f *fixture) bool {
		s, err := checkpoint.Load(segment.Dir{FS: f.machine.Disk().Mount(nil), Path: datadir.LogsFolder})
		f.must(err)
		return slices.Contains(s.Caching, partition.Topic)
	}
	f := newFixture(t, 1)
	f.machine.AfterTurn = func() {
		if f.Ready() && f.DurableEndOffset() > f.entry.RecoveryPoint && !noted(f) {
			t.Fatalf("offsets up to %d count as held, and only %d are synced", f.DurableEndOffset(), f.entry.RecoveryPoint)
		}
	}
	cached := false
	for i := range 40 {
		f.set("write.caching", []string{"true", "false"}[i/5%2])
		f.burst(1)
		f.manager.checkpointer.request(func(error) {})
		f.world.RunFor(time.Duration(i%4) * 10 * time.Millisecond)
		cached = cached || f.DurableEndOffset() > f.entry.RecoveryPoint
	}
	f.world.RunFor(2 * checkpointDelay)
	f.equal("it has cached, and is still noted", []bool{cached, noted(f)}, []bool{true, false})
}

func TestACachingLogIsSyncedWithinSeconds(t *testing.T) {
	f := newCaching(t, 1)
	f.put("a=1")
	f.equal("synced at once", f.entry.RecoveryPoint, ids.Offset(0))
	f.world.RunFor(maxCachingTime + 100*time.Millisecond)
	f.machine.PowerOff()
	f.boot()
	f.spans(0, 1)
}

func TestWhatIsKeptSurvivesACrashAtEveryOperation(t *testing.T) {
	for name, giveUp := range map[string]func(*fixture){
		"a tail":    func(f *fixture) { f.TruncateTo(4, SetAside) },
		"the whole": func(f *fixture) { f.must(f.TruncateFullyAndStartAt(0, nil, SetAside)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for operation, reached := 1, true; reached; operation++ {
				f, armed := newFixture(t, uint64(operation), threeToASegment...), true
				fillAndRestart(f)
				f.machine.Disk().AtOperation(operation, func() {
					if armed {
						f.machine.PowerOff()
					}
				})
				giveUp(f)
				f.rest()
				armed, reached = false, !f.machine.Up()
				f.machine.PowerOff()
				keys := f.asideRecords()
				if f.boot(); f.failed == nil {
					for _, b := range f.all() {
						for r := range b.Records() {
							keys = append(keys, string(r.Key))
						}
					}
				}
				slices.Sort(keys)
				f.equal("keys in the log or aside", strings.Join(slices.Compact(keys), ""), "k0k1k2k3k4k5k6k7k8k9")
			}
		})
	}
}

func TestATornTailIsSetAside(t *testing.T) {
	f := newCaching(t, 1)
	f.put("a=1", "b=1", "c=1")
	f.machine.Crash()
	f.flip(0, f.Size()/2)
	f.boot()
	f.must(f.failed)
	f.spans(0, 1)
	stamps := f.machine.Disk().Folders(datadir.LogsFolder + "/" + segment.SetAsideFolder)
	f.equal("times that something was set aside", len(stamps), 1)
	kept := f.machine.Disk().Files(strings.Replace(f.path, datadir.LogsFolder, datadir.LogsFolder+"/"+segment.SetAsideFolder+"/"+stamps[0], 1))[0]
	f.equal("the file that was kept", []any{kept.Name, int64(len(kept.Bytes))}, []any{segment.FileName(1, segment.LogSuffix), 2 * f.Size()})
}

func TestARepairedLogSaysSoUntilItIsAccepted(t *testing.T) {
	f := newFixture(t, 1, threeToASegment...)
	fillAndRestart(f)
	f.must(f.stop())
	f.machine.Disk().Remove(datadir.LogsFolder)
	f.repair()
	for _, want := range []bool{true, false} {
		f.boot()
		f.must(f.failed)
		f.spans(10, 10) // the offsets are not used again
		f.equal("repaired", f.Repaired(), want)
		f.AcceptRepair()
		f.must(f.stop())
	}
}
