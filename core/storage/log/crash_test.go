package log

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
)

// crashEverywhere runs an action again and again, and stops the machine before
// its first file operation, its second, and so on to its last. Each time it tries
// a crash, some power cuts, and a power cut that follows recovery from a crash.
// prepare returns the action, and the check for the log that comes back.
func crashEverywhere(t *testing.T, options []string, prepare func(*fixture) (action, check func())) {
	t.Parallel()
	crashEverywhereWith(t, options, 3, prepare)
	t.Run("write-ahead", func(t *testing.T) { crashEverywhereWith(t, append([]string{smallRing}, options...), 2, prepare) })
}

func crashEverywhereWith(t *testing.T, options []string, seeds uint64, prepare func(*fixture) (action, check func())) {
	for operation, reached := 1, true; reached; operation++ {
		for seed := range seeds {
			t.Run(fmt.Sprintf("operation %d, seed %d", operation, seed), func(t *testing.T) {
				f := newFixture(t, uint64(operation)<<8|seed, options...)
				action, check := prepare(f)
				stop, armed := f.machine.PowerOff, true
				if seed == 0 {
					stop = f.machine.Crash
				}
				f.machine.Disk().AtOperation(operation, func() {
					if armed {
						stop()
					}
				})
				action()
				f.rest()
				armed, reached = false, !f.machine.Up()
				if !reached && operation < 5 {
					t.Fatalf("the action ended after %d file operations", operation)
				}
				for range 2 {
					stop()
					f.boot()
					f.must(f.failed)
					check()
					stop = f.machine.PowerOff
				}
				f.put("after=all")
				seen := f.visible()
				f.equal("the last record", seen[len(seen)-1], fmt.Sprint(f.LogEndOffset()-1, ":after=all"))
				f.equal("findings", f.verify(), []offline.Finding(nil))
			})
			if t.Failed() {
				return
			}
		}
	}
}

// fillAndRestart writes ten records in segments of three, and makes them durable.
// With a write-ahead log they are so already, and it leaves the last one's frame live.
func fillAndRestart(f *fixture) []string {
	if f.put(numbered(10)...); f.writeAhead {
		f.world.RunFor(pointsSyncInterval / 2)
	} else {
		f.restart()
	}
	return f.visible()
}

var threeToASegment = []string{"segment.bytes=220"}

// between checks that the log holds the records from its start to its end, and
// that those are within bounds.
func (f *fixture) between(all []string, starts []ids.Offset, leastEnd ids.Offset) {
	f.t.Helper()
	if !slices.Contains(starts, f.LogStartOffset()) || f.LogEndOffset() < leastEnd {
		f.t.Fatalf("the log runs from %d to %d; want a start among %v and an end of at least %d", f.LogStartOffset(), f.LogEndOffset(), starts, leastEnd)
	}
	f.AdvanceHighWatermark(f.LogEndOffset())
	f.equal("records", f.visible(), all[f.LogStartOffset():f.LogEndOffset()])
}

func TestRollSurvivesACrashAtEveryOperation(t *testing.T) {
	crashEverywhere(t, append([]string{"flush.messages=1"}, threeToASegment...), func(f *fixture) (action, check func()) {
		var all []string
		var acknowledged ids.Offset
		return func() {
				for i, pair := range numbered(7) {
					if f.machine.Up() {
						all = append(all, fmt.Sprint(i, ":", pair))
						f.put(pair)
						acknowledged = f.LogEndOffset()
					}
				}
			}, func() {
				f.between(all, []ids.Offset{0}, acknowledged)
			}
	})
}

func TestTruncationSurvivesACrashAtEveryOperation(t *testing.T) {
	crashEverywhere(t, threeToASegment, func(f *fixture) (action, check func()) {
		all, finished := fillAndRestart(f), false
		return func() {
				f.TruncateTo(4, Delete)
				f.awaitReady()
				finished = f.machine.Up()
			}, func() {
				if f.between(all, []ids.Offset{0}, 4); finished {
					f.equal("end", f.LogEndOffset(), ids.Offset(4))
				}
			}
	})
}

func TestDeletionSurvivesACrashAtEveryOperation(t *testing.T) {
	for _, start := range []ids.Offset{7, 10} {
		t.Run(fmt.Sprint("before ", start), func(t *testing.T) {
			crashEverywhere(t, threeToASegment, func(f *fixture) (action, check func()) {
				all, starts := fillAndRestart(f), []ids.Offset{0, start}
				if f.writeAhead { // the start is saved as far as the segments are synced, so it may rise in steps
					starts = []ids.Offset{0, 3, 6, min(9, start), start}
				}
				return func() {
						f.AdvanceLogStartOffset(start, func(err error) {
							if err == nil && f.machine.Up() {
								starts = []ids.Offset{start}
							}
						})
					}, func() {
						f.between(all, starts, 10)
					}
			})
		})
	}
}

func TestStartingOverSurvivesACrashAtEveryOperation(t *testing.T) {
	crashEverywhere(t, threeToASegment, func(f *fixture) (action, check func()) {
		all := fillAndRestart(f)
		return func() { f.must(f.TruncateFullyAndStartAt(50, nil, Delete)) }, func() {
			if f.LogStartOffset() != f.LogEndOffset() {
				f.between(all, []ids.Offset{0}, 10)
			} else if f.LogEndOffset() != 0 {
				f.equal("end", f.LogEndOffset(), ids.Offset(50))
			}
		}
	})
}

func TestRemovalSurvivesACrashAtEveryOperation(t *testing.T) {
	crashEverywhere(t, threeToASegment, func(f *fixture) (action, check func()) {
		all := fillAndRestart(f)
		return func() { f.manager.Remove(partition, Delete) }, func() {
			if f.LogEndOffset() == 0 {
				f.equal("files", f.files(), []string(nil))
			} else {
				f.between(all, []ids.Offset{0}, 10)
			}
		}
	})
}

func TestCompactionSurvivesACrashAtEveryOperation(t *testing.T) {
	crashEverywhere(t, append([]string{"delete.retention.ms=0"}, compacting...), func(f *fixture) (action, check func()) {
		f.set("cleanup.policy", "delete")
		f.put("a=1", "b=1", "c=1")
		f.write(f.batch(transactional(7, 0), "a=aborted"), f.marker(7, false))
		f.write(f.batch(transactional(7, 1), "c=2"), f.marker(7, true))
		f.write(f.batch(record.PlainHeader(), "b=", "d=1"))
		f.put("d=2", "e=1")
		f.restart()
		return func() {
				f.set("cleanup.policy", "compact")
				f.set("segment.bytes", "230")
				f.SetMinFirstDirtyOffset(MaxOffset)
				f.world.RunFor(2500 * time.Millisecond)
				if f.machine.Up() {
					f.equal("tombstones removed", f.marks["log: a tombstone was removed"], 1)
				}
			}, func() {
				f.equal("values", latest(f.visible()), map[string]string{"a": "0:a=1", "c": "5:c=2", "d": "9:d=2", "e": "10:e=1"})
			}
	})
}
