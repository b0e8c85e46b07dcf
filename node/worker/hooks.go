package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Hooks hear how each attempt ends, for metrics and tracing. Any of them may be nil.
//
// One is called after each attempt, on its goroutine, so several may run at once, and a slow one holds up
// its record. None is called for an attempt that does not count: one that ends in a [Halt], or fails because its
// partition or lock was taken away. They come before the commit, so after a crash a record may be reported
// again. The context has the values of [Run]'s. A panic in a hook is logged, and changes nothing.
type Hooks struct {
	// Done is called when the handler has succeeded, or [Dedupe] has skipped the record.
	Done func(context.Context, Outcome)
	// Retried is called when an attempt has failed, and another is to follow.
	Retried func(context.Context, Outcome)
	// Dead is called when the worker gives a record up as a dead letter. In a queue, the broker gives up a record that
	// kills every worker, and no hook hears of that.
	Dead func(context.Context, Outcome)
}

// Outcome is how one attempt ended.
type Outcome struct {
	// Record is as the handler got it, and must not be changed.
	Record *kgo.Record
	// Attempt counts from 1.
	Attempt int
	// Began and Duration are the attempt's. Both are zero for a record that is given up because it killed workers.
	Began    time.Time
	Duration time.Duration
	// Err is the failure. It is nil for Done.
	Err error
	// Duplicate says that Dedupe skipped the record, so the handler was not called.
	Duplicate bool
}

// attemptInProgress is what a hook is told of an attempt. The handler may change its message, so the number is kept here.
type attemptInProgress struct {
	state  *attemptState
	number int
	began  time.Time
}

// beginAttempt reads the clock only if a hook wants it, since that costs as much as an empty handler.
func (w *worker) beginAttempt(r *kgo.Record, number int) attemptInProgress {
	a := attemptInProgress{state: w.newMessage(r, number).state, number: number}
	if h := &w.config.Hooks; h.Done != nil || h.Retried != nil || h.Dead != nil {
		a.began = time.Now()
	}
	return a
}

// report calls the hook for an attempt that counts.
func (w *worker) report(ctx context.Context, a attemptInProgress, err error) {
	hook := w.config.Hooks.Done
	if err != nil && w.policy.GivesUp(a.number, is[permanentError](err)) {
		hook = w.config.Hooks.Dead
	} else if err != nil {
		hook = w.config.Hooks.Retried
	}
	if hook != nil {
		w.callHook(ctx, hook, Outcome{Record: a.state.read, Attempt: a.number, Began: a.began, Duration: time.Since(a.began), Err: err, Duplicate: a.state.duplicate})
	}
}

func (w *worker) callHook(ctx context.Context, hook func(context.Context, Outcome), outcome Outcome) {
	defer func() {
		if value := recover(); value != nil {
			w.config.Logger.Error("a hook panicked", "topic", outcome.Record.Topic, "partition", outcome.Record.Partition, "offset", outcome.Record.Offset, "panic", fmt.Sprint(value))
		}
	}()
	outcome.Record = new(*outcome.Record) // as for the handler: producing it would overwrite its offset
	hook(ctx, outcome)
}
