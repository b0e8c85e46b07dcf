package worker

import (
	"context"
	"errors"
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
		var current attemptInProgress
		err := errExited // unless process returns
		defer func() {
			if err != nil && counts(h.ctx, err) {
				outcome.Failure = s.logFailure(current.state.read, current.number, err)
				s.report(h.ctx, current, err)
			}
			s.post(func() { s.handleRunResult(h, r, outcome, err) })
		}()
		err = s.processRun(h.ctx, r, interrupts, &outcome, &current)
	})
}

// processRun attempts a run's records in order, until one fails, the session interrupts it, or it has
// emitted too much.
func (s *session) processRun(ctx context.Context, r *run, interrupts int64, outcome *result, current *attemptInProgress) error {
	attempt, emitted, gone := r.Attempt, 0, ctx.Done()
	replays := s.isReplayTopic(r.Partition.Topic)
	for _, record := range r.Records {
		if replays {
			record = s.originalRecord(record)
		}
		*current = s.beginAttempt(record, attempt)
		outputs, err := s.attempt(ctx, &current.state.message)
		if err != nil {
			return err
		}
		s.report(ctx, *current, nil)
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
