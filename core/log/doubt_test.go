package log

import (
	"testing"

	"quipu/disk/simdisk"
)

func TestAFailedSyncThatNobodyHeardOfIsMendedByTheNext(t *testing.T) {
	for name, c := range map[string]struct {
		flushMessages string
		sync          func(*fixture)
	}{
		"in recovery":      {"1", func(*fixture) {}},
		"by a later write": {"1000", func(f *fixture) { f.set("flush.messages", "1"); f.put("e=1") }},
		"at a stop":        {"1000", func(f *fixture) { f.must(f.stop()) }},
		"in a truncation":  {"1000", func(f *fixture) { f.Truncate(3); f.awaitReady() }},
	} {
		t.Run(name, func(t *testing.T) {
			readable := false
			for seed := range uint64(16) {
				f := newFixture(t, seed, "flush.messages=1")
				f.put("a=1", "b=1")
				f.rest()
				f.machine.Disk().Fail(simdisk.Sync, 1)
				f.burst(2)
				f.rest()
				f.set("flush.messages", c.flushMessages)
				f.machine.Crash()
				f.must(f.offline().fs.Remove(f.offline().join(unsettledFile))) // as if it had died before making the mark
				f.boot()
				readable = readable || f.End() == 4

				c.sync(f)
				f.rest()
				end := f.End()
				f.machine.PowerOff()
				f.boot()
				f.must(f.failed)
				f.spans(0, end)
				f.equal("batches that can be read", len(f.all()), int(end))
			}
			if !readable {
				t.Error("no seed left the records readable")
			}
		})
	}
}

func TestOnlyWhatAnEarlierProcessLeftUnsyncedIsDoubted(t *testing.T) {
	f := newFixture(t, 1)
	f.put("a=1")
	f.equal("doubt of its own write", f.active().isDoubtful(), false)
	f.restart()
	f.equal("doubt after a clean stop", f.active().isDoubtful(), false)
	f.put("b=1")
	f.machine.Crash()
	f.boot()
	f.equal("doubt after a crash", f.active().isDoubtful(), true)
}
