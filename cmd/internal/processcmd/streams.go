package processcmd

import (
	"fmt"
	"io"
	"strings"
	"sync"

	"quipu/node/worker"
)

const (
	// maxOutputBytes bounds the memory of one attempt. The output topic's
	// max.message.bytes is usually the lower limit.
	maxOutputBytes = 64 << 20
	// reasonBytes is how much of the end of standard error a failure keeps.
	reasonBytes = 2048
)

var errOverflow = worker.Permanent(fmt.Errorf("the output is over %d MiB", maxOutputBytes>>20))

// capture keeps standard output for a record.
type capture struct {
	bytes      []byte
	overflowed func(error)
}

func (c *capture) Write(data []byte) (int, error) {
	if len(c.bytes)+len(data) > maxOutputBytes {
		c.overflowed(errOverflow)
		return 0, errOverflow
	}
	c.bytes = append(c.bytes, data...)
	return len(data), nil
}

// tail passes standard error on, and keeps its end.
type tail struct {
	echo  io.Writer
	bytes []byte
}

func (t *tail) Write(data []byte) (int, error) {
	_, _ = t.echo.Write(data) // a log that is gone must not fail a record
	t.bytes = append(t.bytes, data...)
	t.bytes = t.bytes[max(len(t.bytes)-reasonBytes, 0):]
	return len(data), nil
}

func (t *tail) String() string { return strings.TrimSpace(string(t.bytes)) }

// relay passes every attempt's standard output on to the worker's. If they wrote
// there themselves, a closed pipe would fail them all and make the topic dead letters.
type relay struct {
	to     io.Writer
	broken func()

	mutex sync.Mutex
	err   error
}

func (r *relay) Write(data []byte) (int, error) {
	if _, err := r.to.Write(data); err != nil {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.err = fmt.Errorf("printing the command's output: %w", err)
		r.broken()
	}
	return len(data), nil
}

func (r *relay) failure() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.err
}
