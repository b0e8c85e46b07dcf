package processcmd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"quipu/node/worker"
)

// exitTime is how long the command has to exit once its standard input is closed.
const exitTime = 10 * time.Second

var (
	// errNotBlamed is for a record that was unanswered when the command ended, but may not be the cause.
	errNotBlamed = errors.New("the command ended over another record")
	errTakenAway = errors.New("the command was killed, since a record that it had is no longer this worker's")
)

// A stream is the user's command under --stream, as a worker's handler.
type stream struct {
	*program
	// turns has one unit taken for each record that the command has. A record that must be alone takes them all.
	turns  *semaphore.Weighted
	lastID atomic.Int64
	// understood says that the command has given a good answer at some time.
	understood atomic.Bool

	mutex   sync.Mutex
	current *coprocess
	closed  bool
}

func startStream(p *program) (*stream, error) {
	s := &stream{program: p, turns: semaphore.NewWeighted(int64(cap(p.slots)))}
	var err error
	s.current, err = p.startCoprocess()
	return s, err
}

// close ends the command's input, and waits for it to exit.
func (s *stream) close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	c := s.current
	if s.closed = true; c.ctx.Err() == nil {
		close(c.lines)
		defer time.AfterFunc(exitTime, func() {
			c.kill(fmt.Errorf("the command was killed, since it had not exited %v after the end of its input", exitTime))
		}).Stop()
	}
	<-c.ended
	s.logEnd(c)
}

// logEnd tells of an end that no record's failure tells of.
func (s *stream) logEnd(c *coprocess) {
	if _, unanswered := c.progress(); unanswered > 1 && !s.closed {
		_, _ = fmt.Fprintf(s.stderr, "quipu: %d records were unanswered, and are sent again one at a time: %v\n", unanswered, c.err)
	} else if unanswered == 0 && !c.clean {
		_, _ = fmt.Fprintf(s.stderr, "quipu: with no record unanswered, %v\n", c.err)
	}
}

// send gives a record to the command, which it starts again if that has ended.
func (s *stream) send(m *worker.Message) (*coprocess, *request, error) {
	id := s.lastID.Add(1)
	line := requestLine(id, m)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return nil, nil, errors.New("the worker has stopped")
	}
	if last := s.current; last.ctx.Err() != nil {
		<-last.ended
		next, err := s.startCoprocess()
		if err != nil {
			return nil, nil, err
		}
		s.logEnd(last)
		s.current = next
	}
	return s.current, s.current.send(id, line), nil
}

func (s *stream) handle(ctx context.Context, m *worker.Message) error {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// At most once, no record can be sent again, so each is alone from the start.
	a, err := s.exchange(ctx, m, !s.rerunnable)
	for errors.Is(err, errNotBlamed) {
		a, err = s.exchange(ctx, m, true)
	}
	switch {
	case err != nil:
		return err
	case a.output == nil:
		return a.failure
	case s.output == "":
		_, _ = s.stdout.Write(append(a.output.Value, '\n')) // the relay keeps its error
		if lost := s.stdout.failure(); lost != nil && s.rerunnable {
			return worker.Halt(lost)
		}
		return nil
	}
	if a.output.Topic = s.output; !a.hasKey {
		a.output.Key = m.Key
	}
	if !a.hasHeaders {
		a.output.Headers = m.Headers
	}
	m.Emit(a.output)
	return nil
}

// exchange sends a record, and waits for its answer or for the command's end.
func (s *stream) exchange(ctx context.Context, m *worker.Message, alone bool) (answer, error) {
	units := int64(1)
	if alone {
		units = int64(cap(s.slots))
	}
	if err := s.turns.Acquire(ctx, units); err != nil {
		return answer{}, err
	}
	defer s.turns.Release(units)
	c, r, err := s.send(m)
	if err != nil {
		return answer{}, worker.Halt(err)
	}
	select {
	case a := <-r.answer:
		s.understood.Store(true)
		return a, nil
	case <-ctx.Done():
		c.kill(errTakenAway) // or it would go on with the record, beside that record's next owner
	case <-c.ended:
	}
	<-c.ended
	answered, unanswered := c.progress()
	if answered > 0 {
		s.understood.Store(true)
	}
	_, badLine := errors.AsType[badLineError](c.err)
	switch {
	case len(r.answer) > 0:
		return <-r.answer, nil
	case ctx.Err() != nil:
		return answer{}, ctx.Err()
	case badLine && !s.understood.Load(): // it would make a dead letter of every record
		return answer{}, worker.Halt(c.err)
	case s.rerunnable && (unanswered > 1 || c.clean && answered > 0 || errors.Is(c.err, errTakenAway)) && !c.halts:
		return answer{}, errNotBlamed
	}
	return answer{}, c.err
}
