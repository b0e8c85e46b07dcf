package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
)

// runOutputBytes is how much a run may emit before it ends, to have that written.
const runOutputBytes = 4 << 20

// workerError is a failure of the worker itself, after a handler has succeeded. Unlike after a [Halt],
// nothing more is committed, since the attempt cannot be undone.
type workerError struct{ cause error }

func (e workerError) Error() string { return e.cause.Error() }

// startRun processes a run, which is consecutive records of one partition, on a goroutine of its own.
func (s *session) startRun(r *run) {
	h, interrupts := s.partitions[r.Partition], s.interrupts.Load()
	h.running = true
	s.runs.Go(func() {
		var outcome result
		err := errExited // unless process returns
		defer func() {
			outcome.Failure = s.failureOf(h.ctx, r, outcome.Done, err)
			s.post(func() { s.handleRunResult(h, r, outcome, err) })
		}()
		err = s.processRun(h.ctx, r, interrupts, &outcome)
	})
}

// processRun attempts a run's records in order, until one fails, the session interrupts it, or it has
// emitted too much.
func (s *session) processRun(ctx context.Context, r *run, interrupts int64, outcome *result) error {
	attempt, emitted, gone := r.Attempt, 0, ctx.Done()
	replays := s.isReplayTopic(r.Partition.Topic)
	for _, record := range r.Records {
		if replays {
			record = s.originalRecord(record)
		}
		outputs, err := s.attempt(ctx, s.newMessage(record, attempt))
		if err != nil {
			return err
		}
		outcome.Done, attempt = outcome.Done+1, 1
		for _, output := range outputs {
			outcome.Outputs, emitted = append(outcome.Outputs, output), emitted+sizeOf(output)
		}
		select {
		case <-gone:
			return nil
		default:
		}
		if s.interrupts.Load() != interrupts || emitted > runOutputBytes {
			break
		}
	}
	return nil
}

// attempt processes one message, through the dedupe store if there is one. It gives the records for the
// next commit to write.
func (s *session) attempt(ctx context.Context, m *Message) ([]*kgo.Record, error) {
	if s.dedupe != nil {
		return s.dedupe.attempt(ctx, m)
	}
	return s.callHandler(ctx, m)
}

// callHandler calls the handler, and gives what it has emitted.
func (s *session) callHandler(ctx context.Context, m *Message) (outputs []*kgo.Record, err error) {
	state := m.state
	if s.config.Timeout > 0 {
		err = s.callWithTimeout(ctx, m)
	} else {
		err = s.handler.call(ctx, m)
	}
	if outputs = state.finish(); err != nil {
		return nil, err
	}
	for _, output := range outputs {
		if s.replayTopics[output.Topic] != "" {
			s.warnOnce("the handler emits to " + output.Topic + ", which the worker reads: it will get those records too, and may never end")
		}
		if err := s.topics.checkOutput(ctx, output); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// failureOf gives the failure of the run's nth record, if the error is that record's fault.
func (s *session) failureOf(ctx context.Context, r *run, n int, err error) *delivery.Failure {
	// An attempt that was cancelled because its partition was taken away does not count.
	if err == nil || ctx.Err() != nil || is[haltError](err) || is[workerError](err) {
		return nil
	}
	record, attempt, reason := s.originalRecord(r.Records[n]), 1, fmt.Sprint(err)
	if n == 0 {
		attempt = r.Attempt
	}
	details := []any{"topic", record.Topic, "partition", record.Partition, "offset", record.Offset, "attempt", attempt, "error", clip(reason)}
	if panicked, ok := errors.AsType[panicError](err); ok {
		details = append(details, "stack", string(panicked.stack))
	}
	s.config.Logger.Warn("an attempt failed", details...)
	return &delivery.Failure{Reason: reason, Permanent: is[permanentError](err)}
}

func (s *session) handleRunResult(h *assignedPartition, r *run, outcome result, err error) {
	s.machine.Finished(r, outcome, s.now())
	if h.running = false; s.partitions[r.Partition] != h {
		return
	}
	s.recordReplayProgress(r.Partition)
	s.applyBackpressure(r.Partition, h)
	if failed, ok := errors.AsType[workerError](err); ok {
		s.abandon(failed.cause)
	} else if is[haltError](err) {
		s.machine.Halt()
		s.stop(err)
	}
}
