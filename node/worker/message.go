package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Handler processes one record. An error or a panic is a failed attempt. It is
// called for several partitions at once, and for one record of each at a time. Its
// context ends if the partition is taken away. In a queue it is called for up to
// [Config.Concurrency] records at once, one of each key, and its context ends if the record's lock is lost.
//
// Each attempt has its own copy of the record's fields. The bytes of the key, the value
// and the headers are shared with retries and the dead letter, and must not be changed.
//
// A dead letter that is replayed comes with its first topic, partition and offset.
type Handler func(ctx context.Context, m *Message) error

// Message is one attempt at a record.
type Message struct {
	*kgo.Record
	// Attempt counts from 1.
	Attempt int

	// state is nil in a message that the caller has made.
	state *attemptState
}

// attemptState is what the worker keeps of an attempt. A copy of its message shares it.
type attemptState struct {
	worker *worker
	// read is the record as it was fetched. The handler gets own instead, since a
	// kgo.Client that is given a record to produce overwrites its offset and partition.
	read    *kgo.Record
	own     kgo.Record
	message Message
	timer   *attemptTimer
	// duplicate says that the dedupe store has skipped the record.
	duplicate bool

	mutex   sync.Mutex
	outputs []*kgo.Record
	effects []sqlEffect
	// returned says that the handler has, so outputs is complete.
	returned bool
}

func (w *worker) newMessage(r *kgo.Record, attempt int) *Message {
	state := &attemptState{worker: w, read: r, own: *r}
	state.own.Headers = slices.Clone(r.Headers)
	state.message = Message{Record: &state.own, Attempt: attempt, state: state}
	return &state.message
}

// finish gives all that the handler has emitted. Any later Emit is dropped.
func (a *attemptState) finish() []*kgo.Record {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.returned = true
	return a.outputs
}

// Emit adds a copy of a record to the message's output. It is written only if the handler
// succeeds, and before the message's offset is committed or, in ExactlyOnce, with
// it. It must name its topic, which is made if it is missing. Its partition counts
// only under a partitioner that reads it, such as [kgo.ManualPartitioner].
//
// Several goroutines may emit at once, until the handler returns. A record that comes
// later is not written, and is logged as an error. A Message that the caller has made,
// as in a test, has no output: to pass on another record, change a copy of the worker's.
func (m *Message) Emit(r *kgo.Record) {
	state := m.state
	if state == nil {
		return
	}
	output := &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Timestamp: r.Timestamp}
	if r.Context != nil { // for hooks; the record is written after the attempt has ended
		output.Context = context.WithoutCancel(r.Context)
	}
	for _, h := range r.Headers {
		output.Headers = append(output.Headers, kgo.RecordHeader{Key: h.Key, Value: bytes.Clone(h.Value)})
	}
	state.mutex.Lock()
	defer state.mutex.Unlock()
	if state.returned {
		state.worker.config.Logger.Error("dropping a record that was emitted after its handler had returned: the handler must wait for its goroutines",
			"topic", state.read.Topic, "partition", state.read.Partition, "offset", state.read.Offset, "output_topic", output.Topic)
		return
	}
	state.outputs = append(state.outputs, output)
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent wraps a handler's error as one that no retry can mend, so the record
// becomes a dead letter at once. It gives nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type haltError struct{ error }

func (e haltError) Unwrap() error { return e.error }

// Halt wraps a handler's error as the worker's own fault, and not the record's.
// [Run] stops gracefully and returns the error. The attempt does not count, even in
// AtMostOnce, so the next worker gets the record. It gives nil for nil.
func Halt(err error) error {
	if err == nil {
		return nil
	}
	return haltError{err}
}

func is[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}

// panicError is a handler's panic.
type panicError struct {
	value any
	stack []byte
}

func (e panicError) Error() string { return fmt.Sprint("panic: ", e.value) }

// errExited is the failure of a handler that neither returned nor panicked.
var errExited = errors.New("the handler called runtime.Goexit")

// call runs the handler, and turns a panic into an error.
func (h Handler) call(ctx context.Context, m *Message) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicError{value: value, stack: debug.Stack()}
		}
	}()
	return h(ctx, m)
}
