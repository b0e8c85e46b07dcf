package decompress

import (
	"errors"
	"time"

	"quipu/core/base/limit"
	"quipu/core/env"
	"quipu/core/storage/record"
)

const (
	// Concurrency is how many ordinary batches are decompressed at once for writers, and again for readers.
	Concurrency = 8
	// largeIdleTime is how long the large decompressor keeps its memory, at least, after its last use.
	largeIdleTime = 10 * time.Second
)

// Pool lends out a node's decompressors. It belongs on the loop.
type Pool struct {
	clock env.Clock
	// A reader keeps its decompressor while it waits for the disk, so writers have their own.
	writers, readers, largeUsers limit.Semaphore

	large     *record.Decompressor
	largeIdle env.Timer
}

// Work uses a decompressor, mostly in a job, and then calls end on the loop. If its error is
// [record.ErrNeedsLargeDecompressor], it is called once more with the large one.
type Work func(d *record.Decompressor, end func(error))

// NewPool makes a pool, which takes no memory until it is used.
func NewPool(clock env.Clock) *Pool {
	p := &Pool{clock: clock}
	p.writers.Capacity, p.readers.Capacity, p.largeUsers.Capacity = Concurrency, Concurrency, 1
	return p
}

// ForWrite does work on batches that are in memory, now or later.
func (p *Pool) ForWrite(work Work, done func(error)) { p.runOrdinary(&p.writers, work, done) }

// ForRead does work on batches that are in a log, now or later.
func (p *Pool) ForRead(work Work, done func(error)) { p.runOrdinary(&p.readers, work, done) }

func (p *Pool) runOrdinary(users *limit.Semaphore, work Work, done func(error)) {
	users.Acquire(1, func() {
		d := record.GetDecompressor()
		work(d, func(err error) {
			d.Release()
			if users.Release(1); errors.Is(err, record.ErrNeedsLargeDecompressor) {
				p.runLarge(work, done)
			} else {
				done(err)
			}
		})
	})
}

func (p *Pool) runLarge(work Work, done func(error)) {
	p.largeUsers.Acquire(1, func() {
		if p.large == nil {
			p.large = record.NewLargeDecompressor()
		} else {
			p.largeIdle.Stop()
		}
		work(p.large, func(err error) {
			p.large.Release()
			p.largeIdle = p.clock.After(largeIdleTime, func() { p.large = nil })
			p.largeUsers.Release(1)
			done(err)
		})
	})
}
