package tcp

import (
	"context"
	"slices"
	"sync"
	"time"
)

// budget is the memory that one port's frames share. Those that wait are served
// in turn, so a large frame is not passed over for ever.
type budget struct {
	mu      sync.Mutex
	free    int
	holders map[*frame]struct{}
	waiting []*frame
	// overdrawn is the one frame that gets whatever it asks for. Without it,
	// half-read frames could hold everything, each waiting for another to end.
	overdrawn *frame
}

// tryTake gives the frame a share of size bytes, if they are free now.
func (b *budget) tryTake(f *frame, size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) > 0 || size > b.free {
		return false
	}
	f.budget, f.wanted = b, size
	return b.grant(f)
}

// take raises the frame's share to size bytes, and waits if it has to.
func (b *budget) take(ctx context.Context, f *frame, size int) error {
	b.mu.Lock()
	f.budget, f.wanted = b, size-f.share
	if (len(b.waiting) == 0 || b.overdrawn == f) && b.grant(f) {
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

// grant gives the frame what it wants, from the free bytes or as the overdraft.
func (b *budget) grant(f *frame) bool {
	switch {
	case f.wanted <= b.free:
		b.free -= f.wanted
		f.share += f.wanted
	case b.overdrawn == nil || b.overdrawn == f:
		b.overdrawn = f
	default:
		return false
	}
	f.wanted, f.since = 0, time.Now()
	b.holders[f] = struct{}{}
	return true
}

// giveBack forgets the frame, and passes its share on.
func (b *budget) giveBack(f *frame) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free += f.share
	delete(b.holders, f)
	if b.overdrawn == f {
		b.overdrawn = nil
	}
	if f.wanted > 0 {
		b.waiting = slices.DeleteFunc(b.waiting, func(other *frame) bool { return other == f })
	}
	for len(b.waiting) > 0 && b.grant(b.waiting[0]) {
		close(b.waiting[0].granted)
		b.waiting = b.waiting[1:]
	}
}

// hoarders lists the connections with a frame that has sat on its share since
// before the cutoff, if another frame has been waiting since then too.
func (b *budget) hoarders(cutoff time.Time) []*conn {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 || b.waiting[0].since.After(cutoff) {
		return nil
	}
	var conns []*conn
	for f := range b.holders {
		if f.wanted == 0 && f.since.Before(cutoff) {
			conns = append(conns, f.conn)
		}
	}
	return conns
}
