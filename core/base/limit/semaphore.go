package limit

import "quipu/core/base/assert"

// Semaphore lets work start, in order of arrival, while the work under way weighs less than
// its capacity. So the last to start may go beyond it, and no work is too heavy to start.
//
// Invariant: no more is released than was acquired.
type Semaphore struct {
	Capacity int64

	held     int64
	waiting  []waiter
	starting bool // keeps work that ends at once from recursing
}

type waiter struct {
	weight int64
	start  func()
}

// Acquire calls start, now or later. The caller then owes a Release of the same weight.
func (s *Semaphore) Acquire(weight int64, start func()) {
	s.waiting = append(s.waiting, waiter{weight, start})
	s.startWaiting()
}

// TryAcquire takes the weight if that needs no wait.
func (s *Semaphore) TryAcquire(weight int64) bool {
	free := len(s.waiting) == 0 && s.held < s.Capacity
	if free {
		s.held += weight
	}
	return free
}

// Add makes work that is under way heavier, whatever the capacity.
func (s *Semaphore) Add(weight int64) { s.held += weight }

// Release ends work of that weight.
func (s *Semaphore) Release(weight int64) {
	if s.held -= weight; s.held < 0 {
		assert.Failf("a semaphore has released more than was acquired")
	}
	s.startWaiting()
}

func (s *Semaphore) startWaiting() {
	if s.starting {
		return
	}
	s.starting = true
	for len(s.waiting) > 0 && s.held < s.Capacity {
		next := s.waiting[0]
		s.waiting[0], s.waiting = waiter{}, s.waiting[1:]
		s.held += next.weight
		next.start()
	}
	s.starting = false
}
