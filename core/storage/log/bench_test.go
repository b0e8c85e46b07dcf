package log

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
	"quipu/disk/osdisk"
)

// bench is a log manager on real files, under a loop that has no timers and runs its
// jobs itself. What it measures is the log and the kernel.
type bench struct {
	testing.TB
	fs      env.FS
	queue   []work
	manager *Manager
	// afterJob, unless nil, is called after each job.
	afterJob func()
}

type work struct {
	job  func(env.FS)
	done func()
}

func (b *bench) Now() time.Duration                    { return 0 }
func (b *bench) Wall() int64                           { return 1 }
func (b *bench) After(time.Duration, func()) env.Timer { return b }
func (b *bench) Stop()                                 {}
func (b *bench) Soon(f func())                         { b.Run(nil, f) }
func (b *bench) Run(job func(env.FS), done func())     { b.queue = append(b.queue, work{job, done}) }
func (b *bench) Changed()                              {}

func (b *bench) check(err error) {
	if err != nil {
		b.Fatal(err)
	}
}

// watcher keeps Failed apart from the method of that name in testing.TB.
type watcher struct{ *bench }

func (w watcher) Failed(err error) { w.check(err) }

func newBench(t testing.TB) *bench {
	b, finished := &bench{TB: t}, make(chan func())
	disk, err := osdisk.Open(t.TempDir(), func(done func()) { finished <- done })
	b.check(err)
	t.Cleanup(func() { b.check(disk.Close()) })
	disk.Run(func(fs env.FS) { b.fs = fs }, b.load)
	(<-finished)()
	return b
}

func (b *bench) load() {
	b.manager = NewManager(env.Env{Clock: b, Disk: b, Log: slog.New(slog.DiscardHandler)}, nil, settings.Default())
	b.manager.Load(1, func(_ []StoredLog, _ Evidence, err error) { b.check(err) })
	b.drain()
}

func (b *bench) drain() {
	for i := 0; i < len(b.queue); i++ {
		w := b.queue[i]
		if w.job != nil {
			w.job(b.fs)
		}
		if w.done(); b.afterJob != nil {
			b.afterJob()
		}
	}
	b.queue = emptied(b.queue)
}

func (b *bench) open(index int, config *settings.Topic) *Log {
	return b.manager.Open(ids.Partition{Index: int32(index)}, "bench", config, watcher{b})
}

var defaults = settings.Default().Topic(nil, nil)

func smallBatch() record.Batch {
	return record.Build(record.Header{Producer: 1}, []record.Record{{Value: make([]byte, 100)}})
}

// turn returns one turn's work: ten small appends, and a follower's read of them.
func (b *bench) turn() func() {
	l, batch := b.open(0, defaults), smallBatch()
	written, read := func() {}, func(slice Slice, _ error) { slice.Section.File.Release() }
	return func() {
		from := l.LogEndOffset()
		for range 10 {
			l.AppendAsLeader(&batch, 0, written)
		}
		b.drain()
		l.Read(from, l.LogEndOffset(), 1<<20, true, read)
		l.AdvanceHighWatermark(l.LogEndOffset())
	}
}

func TestAppendAndTailReadAllocateNextToNothing(t *testing.T) {
	if allocations := testing.AllocsPerRun(1000, newBench(t).turn()); allocations > 1 {
		t.Errorf("a turn of ten appends and a read makes %v allocations", allocations)
	}
}

func BenchmarkTenAppendsAndARead(b *testing.B) {
	turn := newBench(b).turn()
	b.ReportAllocs()
	for b.Loop() {
		turn()
	}
}

func BenchmarkTenThousandLogs(b *testing.B) {
	for b.Loop() {
		bench, batch := newBench(b), smallBatch()
		timed := func(unit string, f func()) {
			began := time.Now()
			f()
			bench.drain()
			b.ReportMetric(time.Since(began).Seconds(), unit)
		}
		timed("s-make", func() {
			for i := range 10_000 {
				bench.open(i, defaults).AppendAsLeader(&batch, 0, nil)
				bench.drain()
			}
		})
		timed("s-stop", func() { bench.manager.Close(bench.check) })
		timed("s-reopen", func() {
			bench.load()
			for i := range 10_000 {
				bench.open(i, defaults)
			}
		})
	}
}

// memoryHeld is what the Go runtime has taken from the system and not given back.
func memoryHeld() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}

// BenchmarkCompactTenMillionKeys writes ten million keys, the first million of
// them twice, and fails if compacting them takes over 256 MB.
func BenchmarkCompactTenMillionKeys(b *testing.B) {
	const keys, repeated, perBatch, limit = 10_000_000, 1_000_000, 1000, 256e6
	for b.Loop() {
		b.StopTimer()
		bench := newBench(b)
		l := bench.open(0, settings.Default().Topic(nil, map[string]string{"cleanup.policy": "compact", "segment.bytes": "67108864"}))
		records := make([]record.Record, perBatch)
		for n := range keys + repeated {
			r := &records[n%perBatch]
			if r.Key, r.Value = fmt.Appendf(r.Key[:0], "customer-%011d", n%keys), []byte("value"); n%perBatch == perBatch-1 {
				batch := record.Build(record.PlainHeader(), records)
				l.AppendAsLeader(&batch, 0, nil)
				bench.drain()
			}
		}
		l.writer.roll()
		l.syncer.maybeSync()
		l.AdvanceHighWatermark(l.LogEndOffset())
		bench.drain()

		debug.FreeOSMemory()
		before := memoryHeld()
		peak := before
		bench.afterJob = func() { peak = max(peak, memoryHeld()) }
		b.StartTimer()
		bench.manager.tasks.compactLogs([]*Log{l}, false)
		bench.drain()

		inventory, err := offline.Inspect(bench.fs, ".")
		bench.check(err)
		left := 0
		_, err = inventory.Logs[0].Walk(func(batch *record.Batch, _ string, _ int64) error {
			left += int(batch.Count)
			return nil
		})
		bench.check(err)
		if b.ReportMetric(float64(peak-before)/1e6, "MB-extra"); left != keys || peak-before > limit {
			b.Fatalf("%d records are left, and compaction took %d MB", left, (peak-before)/1e6)
		}
	}
}
