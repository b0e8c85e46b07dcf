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

// An attemptTimer enforces [Config.Timeout] on one attempt. It is nil for an attempt that has no timeout.
type attemptTimer struct {
	timeout time.Duration
	// untimed ends only if the partition is taken away.
	untimed context.Context
	timed   atomic.Pointer[context.Context]
	overdue *time.Timer
}

// callWithTimeout waits for the handler, however late it is: the partition's next record
// would otherwise run beside it. A late success is a success.
func (w *worker) callWithTimeout(ctx context.Context, m *Message) error {
	record, t := m.state.read, &attemptTimer{timeout: w.config.Timeout, untimed: ctx}
	t.overdue = time.AfterFunc(t.timeout+overdueTime, func() {
		select {
		case w.overdue <- record:
		default: // the worker is stopping already
		}
	})
	defer t.overdue.Stop()
	ctx, cancel := t.start(ctx)
	defer cancel()
	m.state.timer = t
	err := w.handler.call(ctx, m)
	switch {
	case err == nil || !errors.Is(context.Cause(*t.timed.Load()), errTimedOut):
		return err
	case err.Error() == errTimedOut.Error() && !is[permanentError](err) && !is[haltError](err):
		return fmt.Errorf("timed out after %v", t.timeout)
	}
	return fmt.Errorf("timed out after %v: %w", t.timeout, err)
}

func (w *worker) overdueError(r *kgo.Record) error {
	return fmt.Errorf("the handler of offset %d in partition %d of topic %q has not returned %v after its timeout of %v: it must return when its context ends",
		r.Offset, r.Partition, r.Topic, overdueTime, w.config.Timeout)
}

// start gives the attempt its whole timeout, from now.
func (t *attemptTimer) start(ctx context.Context) (context.Context, context.CancelFunc) {
	if t == nil {
		return ctx, func() {}
	}
	t.overdue.Reset(t.timeout + overdueTime)
	ctx, cancel := context.WithTimeoutCause(ctx, t.timeout, errTimedOut)
	t.timed.Store(&ctx)
	return ctx, cancel
}

// pause stops the timer until the next start, for a wait that is not the record's fault.
func (t *attemptTimer) pause() {
	if t != nil {
		t.overdue.Stop()
		t.timed.Store(&t.untimed)
	}
}

// withoutTimeout gives a context that ends when the handler's does, but not at the attempt's timeout.
func (t *attemptTimer) withoutTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if t == nil {
		return ctx, func() {}
	}
	free, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhookPartition := context.AfterFunc(t.untimed, cancel)
	unhookHandler := context.AfterFunc(ctx, func() {
		if !errors.Is(context.Cause(ctx), errTimedOut) {
			cancel()
		}
	})
	return free, func() { unhookPartition(); unhookHandler(); cancel() }
}
