package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Handler processes one record. An error or a panic is a failed attempt. It is
// called for several partitions at once, and for one record of each at a time. It
// must not change the record. Its context ends if the partition is taken away.
//
// A dead letter that is replayed comes with its first topic, partition and offset.
type Handler func(ctx context.Context, m *Message) error

// Message is one attempt at a record.
type Message struct {
	*kgo.Record
	// Attempt counts from 1.
	Attempt int

	outputs []*kgo.Record
	// These are nil in a message that the caller has made.
	worker *worker
	clock  *clock
}

// Emit adds a copy of a record to the message's output. It is written only if the handler
// succeeds, and before the message's offset is committed or, in ExactlyOnce, with
// it. It must name its topic, which is made if it is missing. Its partition counts
// only under a partitioner that reads it, such as [kgo.ManualPartitioner].
func (m *Message) Emit(r *kgo.Record) {
	output := &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Timestamp: r.Timestamp}
	if r.Context != nil { // for hooks; the record is written after the attempt has ended
		output.Context = context.WithoutCancel(r.Context)
	}
	for _, h := range r.Headers {
		output.Headers = append(output.Headers, kgo.RecordHeader{Key: h.Key, Value: bytes.Clone(h.Value)})
	}
	m.outputs = append(m.outputs, output)
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks a handler's error as one that no retry can mend, so the record
// becomes a dead letter at once. It gives nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type haltError struct{ error }

func (e haltError) Unwrap() error { return e.error }

// Halt marks a handler's error as the worker's own fault, and not the record's.
// [Run] stops in order and returns the error. The attempt does not count, even in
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
