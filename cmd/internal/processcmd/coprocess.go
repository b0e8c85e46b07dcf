package processcmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"time"
)

const (
	// silenceWarning is how long a new process may leave its first record unanswered before the user gets a hint.
	silenceWarning = 5 * time.Second
	// shownLineBytes is how much of a bad line an error quotes.
	shownLineBytes = 200
)

// badLineError is a line that answers no record.
type badLineError struct{ error }

// A coprocess is one run of the command under --stream.
type coprocess struct {
	*program
	// kill ends the process, for a cause.
	kill context.CancelCauseFunc
	ctx  context.Context
	// lines go to standard input, which is closed when they are.
	lines chan []byte
	// partial is the start of a line of standard output.
	partial []byte

	mutex sync.Mutex
	// pending has the requests that are not answered, oldest first.
	pending  []*request
	answered int
	// clock times the oldest request. A command that takes one line at a time has not begun the others.
	clock *time.Timer

	// ended is closed when the process is gone. err then says why, clean that it exited by itself with status 0,
	// and halts that err stops the worker.
	ended        chan struct{}
	err          error
	clean, halts bool
}

type request struct {
	id     int64
	answer chan answer
}

func (p *program) startCoprocess() (*coprocess, error) {
	c := &coprocess{program: p, lines: make(chan []byte, cap(p.slots)), ended: make(chan struct{})}
	c.ctx, c.kill = context.WithCancelCause(context.Background())
	reason := &tail{echo: p.stderr}
	cmd := exec.CommandContext(c.ctx, p.words[0], p.words[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = p.environment, c, reason
	cmd.SysProcAttr, cmd.WaitDelay = ownGroup(), pipeGrace
	cmd.Cancel = func() error { return killGroup(cmd.Process.Pid) }
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, cannotStart(p.words[0], err)
	}
	unwatch := p.sweeper.watch(cmd.Process.Pid)
	go func() {
		defer func() { _ = stdin.Close() }()
		for {
			select {
			case line, open := <-c.lines:
				if !open {
					return
				}
				_, _ = stdin.Write(line) // a command that does not read will exit or time out
			case <-c.ended:
				return
			}
		}
	}()
	go func() {
		_ = cmd.Wait()                 // the state says how it ended
		_ = killGroup(cmd.Process.Pid) // a child must not go on with a record that is sent again
		unwatch()
		cause := context.Cause(c.ctx)
		if c.clean = cause == nil && cmd.ProcessState.Success(); cause == nil {
			cause = fmt.Errorf("the command ended (%v)", cmd.ProcessState)
		}
		c.kill(cause)
		c.halts, c.err = p.failure(cause, reason, cmd.ProcessState)
		close(c.ended)
	}()
	return c, nil
}

// send writes a request. The program's slots keep it from blocking.
func (c *coprocess) send(id int64, line []byte) *request {
	r := &request{id: id, answer: make(chan answer, 1)}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.pending = append(c.pending, r); len(c.pending) == 1 {
		c.restartClock()
	}
	select {
	case c.lines <- line:
	case <-c.ctx.Done():
	}
	return r
}

func (c *coprocess) restartClock() {
	if c.clock != nil {
		c.clock.Stop()
	}
	const hint = "it must print a line for each record, and flush its output"
	switch {
	case len(c.pending) == 0:
	case c.timeout > 0 && c.answered == 0:
		c.clock = time.AfterFunc(c.timeout, func() { c.kill(fmt.Errorf("timed out after %v with no answer from the command: %s", c.timeout, hint)) })
	case c.timeout > 0:
		c.clock = time.AfterFunc(c.timeout, func() { c.kill(fmt.Errorf("timed out after %v", c.timeout)) })
	default:
		wait := time.Minute
		if c.answered == 0 {
			wait = silenceWarning
		}
		c.clock = time.AfterFunc(wait, func() {
			if c.ctx.Err() == nil {
				_, _ = fmt.Fprintf(c.stderr, "quipu: the command has left a record unanswered for %v: %s; --timeout would end the wait\n", wait, hint)
			}
		})
	}
}

// Write takes the command's standard output.
func (c *coprocess) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		if c.ctx.Err() != nil {
			break // what follows a bad line cannot be trusted
		}
		if c.partial = append(c.partial, piece...); len(c.partial) > maxOutputBytes {
			c.kill(fmt.Errorf("the command printed a line of over %d MiB", maxOutputBytes>>20))
		} else if piece[len(piece)-1] == '\n' {
			line := bytes.TrimSpace(c.partial)
			if err := c.takeLine(line); err != nil {
				c.kill(badLineError{fmt.Errorf("the command printed a bad line, %q: %w (standard output is only for answers: print the rest to standard error)",
					line[:min(len(line), shownLineBytes)], err)})
			}
			c.partial = nil
		}
	}
	return len(data), nil
}

func (c *coprocess) takeLine(line []byte) error {
	if len(line) == 0 {
		return nil
	}
	a, err := parseAnswer(line)
	if err != nil {
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	i := slices.IndexFunc(c.pending, func(r *request) bool { return r.id == a.id })
	if i < 0 {
		return errors.New("no record with that id waits for an answer")
	}
	c.pending[i].answer <- a
	c.pending, c.answered = slices.Delete(c.pending, i, i+1), c.answered+1
	if i == 0 {
		c.restartClock()
	}
	return nil
}

// progress counts the requests that are answered, and those that are not.
func (c *coprocess) progress() (answered, unanswered int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.answered, len(c.pending)
}
