package log

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/datadir"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
)

func (f *fixture) inspect() *offline.Inventory {
	f.t.Helper()
	inventory, err := offline.Inspect(f.offline().FS, ".")
	f.must(err)
	return inventory
}

// verify stops the node, and walks its log as the tool does.
func (f *fixture) verify() []offline.Finding {
	f.t.Helper()
	if f.machine.Up() {
		f.must(f.stop())
	}
	findings, err := f.inspect().Logs[0].Walk(func(*record.Batch, string, int64) error { return nil })
	f.must(err)
	return findings
}

func (f *fixture) repair() (aside []string) {
	f.t.Helper()
	inventory := f.inspect()
	_, aside, err := inventory.Repair(inventory.Logs[0], f.machine.Wall())
	f.must(errors.Join(err, inventory.Save()))
	return aside
}

func (f *fixture) awaitDamage() *Damage {
	f.t.Helper()
	f.until("damage to be found", func() bool { return f.failed != nil })
	damage, is := errors.AsType[*Damage](f.failed)
	if !is {
		f.t.Fatalf("the log failed with %v, which is not damage", f.failed)
	}
	return damage
}

// batchBytes is the size of a batch of one of the first ten numbered records.
const batchBytes = 72

func TestEveryFlippedByteIsFoundAndCostsAtMostOneBatch(t *testing.T) {
	t.Parallel()
	for _, base := range []ids.Offset{3, 6} { // a closed segment, and the active one
		for position := range int64(3 * batchBytes) {
			t.Run(fmt.Sprint("segment ", base, ", byte ", position), func(t *testing.T) {
				f := newFixture(t, uint64(position), "segment.bytes=220", "log.scrub.interval.ms=2000")
				f.epoch = 5
				f.put(numbered(9)...)
				all := f.visible()
				f.must(f.stop())
				f.flip(base, position)
				f.equal("verify finds it", len(f.verify()), 1)
				f.boot()
				f.equal("file", f.awaitDamage().File, f.path+"/"+segment.FileName(base, segment.LogSuffix))
				f.must(f.stop())

				f.equal("kept aside", f.repair(), []string{f.path + "/" + segment.FileName(base, ".log.damaged.1")})
				f.equal("findings after repair", f.verify(), []offline.Finding(nil))
				f.boot()
				f.world.RunFor(5 * time.Second)
				f.must(f.failed)
				f.equal("end", f.LogEndOffset(), ids.Offset(9))
				if seen, hit := f.visible(), int(base)+int(position/batchBytes); len(seen) < len(all) {
					f.equal("records", seen, slices.Delete(all, hit, hit+1))
				} else {
					f.equal("records", seen, all)
				}
			})
		}
	}
}

func TestDamageToSyncedDataIsNotCutLikeATail(t *testing.T) {
	underRule(t, "damage-is-not-a-tail", nil, func(f *fixture) bool {
		fillAndRestart(f)
		f.machine.Crash()
		f.flip(0, 4*batchBytes+65)
		if f.boot(); f.failed == nil {
			return f.LogEndOffset() == 10
		}
		damage := f.awaitDamage()
		f.equal("where", []any{damage.Offset, damage.Position}, []any{ids.Offset(4), int64(4 * batchBytes)})
		f.equal("bytes left", len(f.machine.Disk().Files(f.path)[0].Bytes), 10*batchBytes)
		return true
	})
}

func TestDamageIsRememberedUntilTheLogStartsOver(t *testing.T) {
	f := newFixture(t, 1, threeToASegment...)
	fillAndRestart(f)
	f.flip(3, 65)
	f.ScrubSegmentAt(1)
	f.rest()
	f.must(f.failed)
	f.ScrubSegmentAt(4)
	want := f.awaitDamage()
	f.rest()
	f.machine.PowerOff()
	f.boot()
	f.equal("damage", f.awaitDamage(), want)

	f.failed = nil
	f.must(f.TruncateFullyAndStartAt(0, nil, Delete))
	f.awaitReady()
	f.put("a=1")
	f.restart()
	f.sees("0:a=1")
}

func TestAStopMakesTheSoundPartsOfADamagedLogDurable(t *testing.T) {
	for seed := range uint64(10) {
		f := newFixture(t, seed)
		fillAndRestart(f)
		f.put("a=1", "b=2")
		f.flip(0, 4*batchBytes+65)
		f.ScrubSegmentAt(4)
		_ = f.awaitDamage()
		f.must(f.stop())
		f.machine.PowerOff()
		f.repair()
		f.boot()
		f.equal("records left, and end", []int{len(f.visible()), int(f.LogEndOffset())}, []int{11, 12})
	}
}

func TestMissingFilesAreDamageThatRepairGetsPast(t *testing.T) {
	for name, c := range map[string]struct {
		remove func(segment.Dir) error
		left   int
	}{
		"a segment in the middle":  {func(f segment.Dir) error { return f.Remove(f.File(3, segment.LogSuffix)) }, 7},
		"all of a segment's files": {func(f segment.Dir) error { return f.Remove(f.FilesOf(3)...) }, 7},
		"the first segment":        {func(f segment.Dir) error { return f.Remove(f.FilesOf(0)...) }, 7},
		"the last segment":         {func(f segment.Dir) error { return f.Remove(f.File(9, segment.LogSuffix)) }, 9},
		"the folder":               {segment.Dir.Destroy, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, "segment.bytes=220", "log.scrub.interval.ms=2000")
			fillAndRestart(f)
			f.must(f.stop())
			f.must(c.remove(f.offline()))
			f.boot()
			_ = f.awaitDamage()
			f.equal("verify finds it", len(f.verify()) > 0, true)
			f.repair()
			f.boot()
			f.world.RunFor(5 * time.Second)
			f.must(f.failed)
			f.equal("records left, and end", []int{len(f.visible()), int(f.LogEndOffset())}, []int{c.left, 10})
		})
	}
}

func TestDamageToWhatCanBeMadeAgainCostsNothing(t *testing.T) {
	for _, name := range []string{segment.FileName(3, segment.IndexSuffix), segment.FileName(9, segment.SnapshotSuffix), "../checkpoint", "../checkpoint.copy"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, threeToASegment...)
			all := fillAndRestart(f)
			f.must(f.stop())
			if file, isShared := strings.CutPrefix(name, ".."); isShared {
				f.must(f.machine.Disk().FlipBit(datadir.LogsFolder+file, 9))
			} else {
				f.must(f.machine.Disk().FlipBit(f.path+"/"+name, 9))
			}
			for range 2 {
				f.boot()
				f.equal("records", f.visible(), all)
				f.must(f.stop())
			}
			f.equal("mended once and for all", f.marks["log: an index was rebuilt"]+f.marks["log: recovery fell back on an older snapshot"] <= 1, true)
			for _, name := range []string{checkpoint.MainFile, checkpoint.CopyFile} {
				err := codec.ReadFile(f.offline().FS, f.offline().Parent().Join(name), new(checkpoint.File))
				f.equal(name+" is sound", err == nil, true)
			}
		})
	}
}

func TestLostCheckpointIsRefusedUntilRepaired(t *testing.T) {
	f := newCompacted(t)
	f.put("a=1", "b=1", "b=2", "z=1")
	f.clean()
	f.must(f.stop())
	for _, name := range []string{checkpoint.MainFile, checkpoint.CopyFile} {
		f.must(f.machine.Disk().FlipBit(datadir.LogsFolder+"/"+name, 9))
	}
	f.must(f.machine.Disk().FlipBit(checkpoint.OuterFile, 9))
	if _, err := f.load(); err == nil || !strings.Contains(err.Error(), "quipu log repair") {
		t.Fatalf("Load gave %v", err)
	}
	f.machine.Crash()
	f.repair()
	f.boot()
	f.AdvanceHighWatermark(f.LogEndOffset())
	f.sees("0:a=1 2:b=2 3:z=1")
}

func TestScrubKeepsToItsRate(t *testing.T) {
	f := newFixture(t, 1, "segment.bytes=220", "log.scrub.interval.ms=4000", "log.scrub.max.bytes.per.second=20")
	fillAndRestart(f)
	f.flip(9, 65)
	_ = f.awaitDamage()
	if least := 9 * batchBytes / 20 * time.Second; f.world.Now() < least {
		t.Errorf("the last segment was reached after %v of simulated time, not %v", f.world.Now(), least)
	}
}

func TestAcknowledgedSegmentDoesNotVanishWithThePower(t *testing.T) {
	underRule(t, "sync-folder", []string{"flush.messages=1", "segment.bytes=1"}, func(f *fixture) bool {
		for range 10 {
			f.put("a=1")
			end := f.LogEndOffset()
			f.machine.PowerOff()
			if _, err := f.load(); err != nil {
				return false
			}
			if f.open(); f.failed != nil || f.LogEndOffset() < end {
				return false
			}
		}
		return true
	})
}

func TestFailedSyncIsNotTriedAgain(t *testing.T) {
	underRule(t, "fsync-error-is-final", []string{"flush.messages=1"}, func(f *fixture) bool {
		f.put("a=1")
		f.machine.Disk().Fail(simdisk.Sync, 1)
		f.put("b=1")
		return f.LogEndOffset() == 1 && f.failed != nil && f.stop() != nil
	})
}

func TestWhatIsReadableAfterAFailedSyncIsWrittenAgain(t *testing.T) {
	kept := 0
	for seed := range uint64(16) {
		f := newFixture(t, seed, "flush.messages=1")
		f.put("a=1")
		f.machine.Disk().Fail(simdisk.Sync, 1)
		f.put("b=1")
		if seed%2 == 0 {
			f.machine.Crash()
			f.boot()
		} else {
			f.failed = nil
			f.Reopen()
			f.awaitReady()
		}
		end := f.LogEndOffset()
		kept += int(end - 1)
		f.rest()
		f.machine.PowerOff()
		f.boot()
		f.must(f.failed)
		f.equal("end", f.LogEndOffset(), end)
	}
	if kept == 0 {
		t.Error("no seed left the record readable")
	}
}
