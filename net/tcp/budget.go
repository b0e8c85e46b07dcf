package tcp

import (
	"context"
	"slices"
	"sync"
	"time"

	"quipu/core/base/assert"
)

// memoryBudget is the memory that one port's frames share. Waiting frames are served first come, first
// served, so small frames cannot starve a large one.
//
// Invariant: free ≥ 0, and free plus the holders' grantedBytes equals capacity.
type memoryBudget struct {
	capacity int

	mu      sync.Mutex
	free    int
	holders map[*frame]struct{}
	waiting []*frame
	// overdrawn is the one frame that may exceed the budget. Without it, half-read frames could hold all
	// the memory, and deadlock while each waits for more.
	overdrawn *frame
}

func (b *memoryBudget) init(capacity int) {
	b.capacity, b.free, b.holders = capacity, capacity, map[*frame]struct{}{}
}

// tryAcquire gives the frame size bytes, if they are free now and no other frame is waiting.
func (b *memoryBudget) tryAcquire(f *frame, size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 || size > b.free {
		return false
	}
	f.budget, f.wantedBytes = b, size
	return b.tryGrant(f)
}

// acquire raises the frame's memory to size bytes, and waits until those are free or ctx ends.
func (b *memoryBudget) acquire(ctx context.Context, f *frame, size int) error {
	b.mu.Lock()
	f.budget, f.wantedBytes = b, size-f.grantedBytes
	if (len(b.waiting) == 0 || b.overdrawn == f) && b.tryGrant(f) {
		b.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	f.since, f.granted = time.Now(), granted
	b.waiting = append(b.waiting, f)
	b.mu.Unlock()
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		return ctx.Err() // releasing the frame takes it out of the queue
	}
}

// tryGrant gives the frame the bytes that it wants, from the free ones or by overdrawing. The caller holds mu.
func (b *memoryBudget) tryGrant(f *frame) bool {
	switch {
	case f.wantedBytes <= b.free:
		b.free -= f.wantedBytes
		f.grantedBytes += f.wantedBytes
	case b.overdrawn == nil || b.overdrawn == f:
		b.overdrawn = f
	default:
		return false
	}
	f.wantedBytes, f.since = 0, time.Now()
	b.holders[f] = struct{}{}
	return true
}

// release takes back the frame's memory, and grants it to the frames that wait.
func (b *memoryBudget) release(f *frame) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.free += f.grantedBytes; b.free > b.capacity {
		assert.Failf("a memory budget of %d bytes has %d free", b.capacity, b.free)
	}
	delete(b.holders, f)
	if b.overdrawn == f {
		b.overdrawn = nil
	}
	if f.wantedBytes > 0 {
		b.waiting = slices.DeleteFunc(b.waiting, func(other *frame) bool { return other == f })
	}
	for len(b.waiting) > 0 && b.tryGrant(b.waiting[0]) {
		close(b.waiting[0].granted)
		b.waiting = b.waiting[1:]
	}
}

// longHolders lists the connections that have held memory since before the cutoff, if another frame has
// been waiting for memory since before it too.
func (b *memoryBudget) longHolders(cutoff time.Time) []*conn {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 || b.waiting[0].since.After(cutoff) {
		return nil
	}
	var conns []*conn
	for f := range b.holders {
		if f.wantedBytes == 0 && f.since.Before(cutoff) {
			conns = append(conns, f.conn)
		}
	}
	return conns
}
