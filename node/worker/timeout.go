package worker

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// overdueTime is how long a handler may run on after its context has ended. Nothing can
// end it from outside, and its partition waits meanwhile. It is a variable for the tests.
var overdueTime = 5 * time.Minute

// errTimedOut tells [Config.Timeout] from a deadline that a handler has set itself.
var errTimedOut = fmt.Errorf("%w", context.DeadlineExceeded)

// A clock times one attempt. A nil one belongs to an attempt that has no timeout.
type attemptTimer struct {
	timeout time.Duration
	// untimed ends only if the partition is taken away.
	untimed context.Context
	timed   atomic.Pointer[context.Context]
	overdue *time.Timer
}

// callWithTimeout waits for the handler, however late it is: the partition's next record
// would otherwise run beside it. A late success is a success.
func (s *session) callWithTimeout(ctx context.Context, m *Message) error {
	record, c := m.state.read, &attemptTimer{timeout: s.config.Timeout, untimed: ctx}
	c.overdue = time.AfterFunc(c.timeout+overdueTime, func() {
		select {
		case s.overdue <- record:
		default: // the worker is stopping already
		}
	})
	defer c.overdue.Stop()
	ctx, cancel := c.start(ctx)
	defer cancel()
	m.state.timer = c
	err := s.handler.call(ctx, m)
	switch {
	case err == nil || !errors.Is(context.Cause(*c.timed.Load()), errTimedOut):
		return err
	case err.Error() == errTimedOut.Error() && !is[permanentError](err) && !is[haltError](err):
		return fmt.Errorf("timed out after %v", c.timeout)
	}
	return fmt.Errorf("timed out after %v: %w", c.timeout, err)
}

func (w *worker) overdueError(r *kgo.Record) error {
	return fmt.Errorf("the handler of offset %d in partition %d of topic %q has not returned %v after its timeout of %v: it must return when its context ends",
		r.Offset, r.Partition, r.Topic, overdueTime, w.config.Timeout)
}

// start gives the attempt its whole timeout, from now.
func (c *attemptTimer) start(ctx context.Context) (context.Context, context.CancelFunc) {
	if c == nil {
		return ctx, func() {}
	}
	c.overdue.Reset(c.timeout + overdueTime)
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, errTimedOut)
	c.timed.Store(&ctx)
	return ctx, cancel
}

// pause stops the clock until the next start, for a wait that is not the record's doing.
func (c *attemptTimer) pause() {
	if c != nil {
		c.overdue.Stop()
		c.timed.Store(&c.untimed)
	}
}

// withoutTimeout gives a context that ends when the handler's does, but not at the attempt's timeout.
func (c *attemptTimer) withoutTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if c == nil {
		return ctx, func() {}
	}
	free, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhookPartition := context.AfterFunc(c.untimed, cancel)
	unhookHandler := context.AfterFunc(ctx, func() {
		if !errors.Is(context.Cause(ctx), errTimedOut) {
			cancel()
		}
	})
	return free, func() { unhookPartition(); unhookHandler(); cancel() }
}
