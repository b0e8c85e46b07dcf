package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
)

// A runner makes attempts, for a session of a consumer group or for a queue.
type runner struct {
	*worker
	// ctx ends with the membership. That is after the caller's context, so that the last commit can be made.
	ctx    context.Context
	writer *writer
	dedupe *dedupeStore // nil without deduplication
	// tasks are the membership's own goroutines, which end with ctx.
	tasks sync.WaitGroup
	// readFailed hears of errors in reading the dedupe topic.
	readFailed func(topic string, partition int32, err error)
}

func (r *runner) openStores(caller context.Context) (err error) {
	if r.writer, err = newWriter(r.worker); err == nil && r.config.Dedupe != nil {
		r.dedupe, err = r.openDedupeStore(caller)
	}
	return err
}

// attempt processes one message, through the dedupe store if there is one. It gives the records for the
// next commit to write.
func (r *runner) attempt(ctx context.Context, m *Message) ([]*kgo.Record, error) {
	if r.dedupe != nil {
		return r.dedupe.attempt(ctx, m)
	}
	return r.callHandler(ctx, m)
}

// callHandler calls the handler, and gives what it has emitted.
func (r *runner) callHandler(ctx context.Context, m *Message) (outputs []*kgo.Record, err error) {
	state := m.state
	if r.config.Timeout > 0 {
		err = r.callWithTimeout(ctx, m)
	} else {
		err = r.handler.call(ctx, m)
	}
	if outputs = state.finish(); err != nil {
		return nil, err
	}
	for _, output := range outputs {
		if r.replayTopics[output.Topic] != "" {
			r.warnOnce("the handler emits to " + output.Topic + ", which the worker reads: it will get those records too, and may never end")
		}
		if err := r.topics.checkOutput(ctx, output); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// counts reports whether an attempt's error is its record's fault. One that was cancelled because its partition was taken away is not.
func counts(ctx context.Context, err error) bool {
	return ctx.Err() == nil && !is[haltError](err) && !is[workerError](err)
}

func (w *worker) logFailure(record *kgo.Record, attempt int, err error) *delivery.Failure {
	reason := fmt.Sprint(err)
	details := []any{"topic", record.Topic, "partition", record.Partition, "offset", record.Offset, "attempt", attempt, "error", clip(reason)}
	if panicked, ok := errors.AsType[panicError](err); ok {
		details = append(details, "stack", string(panicked.stack))
	}
	w.config.Logger.Warn("an attempt failed", details...)
	return &delivery.Failure{Reason: reason, Permanent: is[permanentError](err)}
}
