package tcp

import (
	"context"
	"slices"
	"sync"
	"time"
)

// memoryBudget is the memory that one port's frames share. Those that wait are served
// in turn, so a large frame is not passed over for ever.
type memoryBudget struct {
	mu      sync.Mutex
	free    int
	holders map[*frame]struct{}
	waiting []*frame
	// overdrawn is the one frame that gets whatever it asks for. Without it,
	// half-read frames could hold everything, each waiting for another to end.
	overdrawn *frame
}

// tryAcquire gives the frame a share of size bytes, if they are free now.
func (b *memoryBudget) tryAcquire(f *frame, size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 || size > b.free {
		return false
	}
	f.budget, f.wantedBytes = b, size
	return b.tryGrant(f)
}

// acquire raises the frame's share to size bytes, and waits if it has to.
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

// tryGrant gives the frame what it wants, from the free bytes or as the overdraft.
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

// release forgets the frame, and passes its share on.
func (b *memoryBudget) release(f *frame) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += f.grantedBytes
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

// longHolders lists the connections with a frame that has sat on its share since
// before the cutoff, if another frame has been waiting since then too.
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
