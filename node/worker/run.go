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

// troubleError is the worker's own failure, after a handler has succeeded. Unlike
// a Halt it commits nothing more, since that attempt cannot be taken back.
type troubleError struct{ cause error }

func (e troubleError) Error() string { return e.cause.Error() }

// start processes a run on a goroutine of its own.
func (s *session) start(r *run) {
	h, turn := s.holdings[r.Partition], s.turn.Load()
	h.running = true
	s.runs.Go(func() {
		var outcome result
		err := errExited // unless process returns
		defer func() {
			outcome.Failure = s.judge(h.ctx, r, outcome.Done, err)
			s.post(func() { s.finished(h, r, outcome, err) })
		}()
		err = s.process(h.ctx, r, turn, &outcome)
	})
}

// process takes a run's records in order, until one fails or the turn has changed.
func (s *session) process(ctx context.Context, r *run, turn int64, outcome *result) error {
	attempt, emitted, gone := r.Attempt, 0, ctx.Done()
	replays := s.isReplays(r.Partition.Topic)
	for _, record := range r.Records {
		if replays {
			record = s.asFirstRead(record)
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
		if s.turn.Load() != turn || emitted > runOutputBytes {
			break
		}
	}
	return nil
}

// attempt gives the records that a message's next commit must write.
func (s *session) attempt(ctx context.Context, m *Message) ([]*kgo.Record, error) {
	if s.seen != nil {
		return s.seen.attempt(ctx, m)
	}
	return s.handle(ctx, m)
}

// handle calls the handler, and gives what it has emitted.
func (s *session) handle(ctx context.Context, m *Message) (outputs []*kgo.Record, err error) {
	state := m.state
	if s.config.Timeout > 0 {
		err = s.callWithin(ctx, m)
	} else {
		err = s.handler.call(ctx, m)
	}
	if outputs = state.finish(); err != nil {
		return nil, err
	}
	for _, output := range outputs {
		if s.replayTopics[output.Topic] != "" {
			s.remark("the handler emits to " + output.Topic + ", which the worker reads: it will get those records too, and may never end")
		}
		if err := s.topics.check(ctx, output); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// judge gives the failure of the run's nth record, if the error is that record's fault.
func (s *session) judge(ctx context.Context, r *run, n int, err error) *delivery.Failure {
	// If the partition has gone, the error is nobody's.
	if err == nil || ctx.Err() != nil || is[haltError](err) || is[troubleError](err) {
		return nil
	}
	record, attempt, reason := s.asFirstRead(r.Records[n]), 1, fmt.Sprint(err)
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

func (s *session) finished(h *holding, r *run, outcome result, err error) {
	s.machine.Finished(r, outcome, s.now())
	if h.running = false; s.holdings[r.Partition] != h {
		return
	}
	s.noteTaken(r.Partition)
	s.regulate(r.Partition, h)
	if trouble, ok := errors.AsType[troubleError](err); ok {
		s.abandon(trouble.cause)
	} else if is[haltError](err) {
		s.machine.Halt()
		s.stop(err)
	}
}
