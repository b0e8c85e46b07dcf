package limit

import (
	"errors"
	"time"

	"quipu/core/env"
	"quipu/core/storage/record"
)

const (
	// OrdinaryDecompressors is how many batches are decompressed at once for writers, and again for readers.
	OrdinaryDecompressors = 8
	// largeIdleTime is how long the large inflater keeps its memory, at least, after its last use.
	largeIdleTime = 10 * time.Second
)

// Decompressors bounds the memory in which a node decompresses batches for its clients. Work is
// tried with an ordinary inflater first. What is too much for that waits for the one large
// inflater, so it delays no ordinary batch.
type Decompressors struct {
	clock env.Clock
	// A reader keeps its inflater while it waits for the disk, so writers have their own.
	writers, readers, largeUsers Semaphore

	large     *record.Decompressor
	largeIdle env.Timer
}

// Work uses an inflater, mostly in a job, and then calls end on the loop. If its error is
// [record.ErrNeedsLargeDecompressor], it is called once more with the large inflater.
type Work func(in *record.Decompressor, end func(error))

// NewDecompressors makes a node's inflaters. They take no memory until they are used.
func NewDecompressors(clock env.Clock) *Decompressors {
	f := &Decompressors{clock: clock}
	f.writers.Capacity, f.readers.Capacity, f.largeUsers.Capacity = OrdinaryDecompressors, OrdinaryDecompressors, 1
	return f
}

// ForWrite does work on batches that are in memory, now or later.
func (f *Decompressors) ForWrite(work Work, done func(error)) { f.runOrdinary(&f.writers, work, done) }

// ForRead does work on batches that are in a log, now or later.
func (f *Decompressors) ForRead(work Work, done func(error)) { f.runOrdinary(&f.readers, work, done) }

func (f *Decompressors) runOrdinary(users *Semaphore, work Work, done func(error)) {
	users.Acquire(1, func() {
		in := record.GetDecompressor()
		work(in, func(err error) {
			in.Release()
			if users.Release(1); errors.Is(err, record.ErrNeedsLargeDecompressor) {
				f.runLarge(work, done)
			} else {
				done(err)
			}
		})
	})
}

func (f *Decompressors) runLarge(work Work, done func(error)) {
	f.largeUsers.Acquire(1, func() {
		if f.large == nil {
			f.large = record.NewLargeDecompressor()
		} else {
			f.largeIdle.Stop()
		}
		work(f.large, func(err error) {
			f.large.Release()
			f.largeIdle = f.clock.After(largeIdleTime, func() { f.large = nil })
			f.largeUsers.Release(1)
			done(err)
		})
	})
}
