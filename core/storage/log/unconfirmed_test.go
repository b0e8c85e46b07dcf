package log

import (
	"testing"

	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
)

func TestAFailedSyncThatNobodyHeardOfIsMendedBeforeTheNext(t *testing.T) {
	// Each begins while the log is being opened, and ends with all of it synced.
	for name, c := range map[string]struct {
		flushMessages string
		sync          func(*fixture)
	}{
		"in recovery": {"1", (*fixture).awaitReady},
		"at a later write": {"1000", func(f *fixture) {
			f.awaitReady()
			f.set("flush.messages", "1")
			f.put("e=1")
		}},
		"at a stop": {"1000", func(f *fixture) { f.must(f.stop()) }},
		"at a truncation": {"1000", func(f *fixture) {
			f.TruncateTo(3, Delete)
			f.awaitReady()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			kept := false
			for seed := range uint64(16) {
				f := newCaching(t, seed)
				f.set("flush.messages", "1")
				f.put("a=1", "b=1")
				f.machine.Disk().Fail(simdisk.Sync, 1)
				f.burst(2)
				f.rest()
				f.machine.Crash()
				f.must(f.offline().FS.Remove(f.offline().Join(segment.UnsettledFile))) // as if it had died before creating the file

				_, err := f.load()
				f.must(err)
				f.topic["flush.messages"], f.topic["write.caching"] = c.flushMessages, "true"
				f.Log = f.manager.Open(partition, "orders", f.node.Topic(nil, f.topic), f)
				c.sync(f)
				f.rest()
				end := f.LogEndOffset()
				kept = kept || f.segments[0].End().Offset > 2

				f.machine.PowerOff()
				f.boot()
				f.must(f.failed)
				f.equal("batches that can be read", len(f.all()), int(end))
			}
			if !kept {
				t.Error("no seed left the records readable")
			}
		})
	}
}

func TestOnlyWhatAnEarlierProcessLeftUnsyncedIsWrittenAgain(t *testing.T) {
	f := newCaching(t, 1)
	unconfirmed := func(restart func()) []recovery.Unconfirmed {
		restart()
		defer f.rest()
		return f.syncer.unconfirmed
	}
	f.put("a=1")
	f.equal("unconfirmed runs after a clean stop", len(unconfirmed(f.restart)), 0)
	f.put("b=1")
	f.equal("unconfirmed runs after a crash", len(unconfirmed(func() { f.machine.Crash(); f.boot() })), 1)
	f.equal("unconfirmed runs once it is at rest", len(f.syncer.unconfirmed), 0)
}
