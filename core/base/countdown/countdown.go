package countdown

import "quipu/core/base/assert"

// Counter counts outstanding answers. It can be a field, so a hot path allocates
// nothing for it. The zero value waits for one Done: that of the code that starts the parts.
//
// Invariant: nothing is added or done after the last Done.
type Counter struct {
	// parts is the Adds less the Dones, and -1 after the last Done.
	parts int
}

// Add makes the counter wait for n more answers.
func (c *Counter) Add(n int) {
	if c.parts < 0 {
		assert.Failf("countdown: %d parts were added after the last answer", n)
	}
	c.parts += n
}

// Done counts one answer, and reports whether it was the last.
func (c *Counter) Done() (last bool) {
	if c.parts < 0 {
		assert.Failf("countdown: there are more answers than parts")
	}
	c.parts--
	return c.parts < 0
}

// Latch is a [Counter] that calls a function at the last answer.
type Latch struct {
	counter Counter
	then    func()
}

// NewLatch makes a latch that waits for its maker's own Done, and for what is added.
func NewLatch(then func()) *Latch { return &Latch{then: then} }

// Add makes the latch wait for n more answers.
func (l *Latch) Add(n int) { l.counter.Add(n) }

// Done counts one answer. The last one calls the latch's function.
func (l *Latch) Done() {
	if l.counter.Done() {
		l.then()
	}
}

// Each starts n parts in order, and calls then when each has called done, which may be
// before Each returns.
func Each(n int, start func(i int, done func()), then func()) {
	latch := NewLatch(then)
	latch.Add(n)
	done := latch.Done
	for i := range n {
		start(i, done)
	}
	done()
}
