package produce

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/core/storage/record"
)

const (
	// MaxRequestDecompressedBytes is how much is decompressed to validate one request. The largest could
	// otherwise hold terabytes, and keep its memory from other requests for an hour.
	MaxRequestDecompressedBytes = 1 << 30
	// MaxRecompressedBytes is the memory for batches that wait to be written in their topic's
	// codec. One request may go beyond it, with up to MaxRequestBytes.
	MaxRecompressedBytes = 64 << 20
	// jobInflation ends a job, after the batch that reaches it, so that requests take turns.
	jobInflation = 4 << 20
	// abandonedTime is how long a request is worth the large inflater if its client has gone.
	// With acks=0 a client may leave as soon as it has sent.
	abandonedTime = 5 * time.Second
)

var (
	errRequestInflatesTooFar = apierr.New(kerr.MessageTooLarge, "the request's batches inflate to more than %d MiB together; send smaller requests", MaxRequestDecompressedBytes>>20)
	errAbandoned             = apierr.New(kerr.RequestTimedOut, "the client left while its batch waited to be decompressed")
)

// step is work on one write's batch, for a job. The write belongs to the job meanwhile.
type step struct {
	write *write
	run   func(*record.Decompressor) error
}

// ValidateAhead starts to validate the compressed batches of a request that waits behind another,
// so that a connection's requests are not decompressed one after another.
func (h *Handler) ValidateAhead(call *wire.Call) { h.operationOf(call).validateCompressed() }

// validateCompressed starts on the compressed batches that nothing else would refuse, and reports
// whether there are any. So a client that may not write to a topic has nothing decompressed.
func (op *operation) validateCompressed() bool {
	var steps []step
	for i := range op.writes {
		if w := &op.writes[i]; w.unchecked && w.findLeader(true) == nil && checkSize(&w.batch, w.leader.Settings()) == nil {
			steps = append(steps, step{w, w.validateRecords})
		}
	}
	if op.inflating = len(steps) > 0; op.inflating {
		op.call.Retain() // a call that is still waiting may be dropped with its connection
		op.runSteps(steps, func(w *write, err error) { w.unchecked, w.invalid = false, err }, func() {
			op.inflating = false
			if op.call.Release(); op.due {
				op.admitAll()
			}
		})
	}
	return op.inflating
}

func (w *write) validateRecords(in *record.Decompressor) error {
	op, before := w.operation, in.DecompressedBytes()
	if op.inflated >= MaxRequestDecompressedBytes {
		return errRequestInflatesTooFar
	}
	err := in.ValidateRecords(&w.batch)
	op.inflated += in.DecompressedBytes() - before
	return err
}

// recompress has the batch put in the topic's codec.
func (w *write) recompress(codec record.Codec, rules *settings.Topic) {
	op := w.operation
	op.reserved = min(op.reserved+int64(rules.MaxMessageBytes), MaxRequestBytes)
	op.rework = append(op.rework, step{w, func(in *record.Decompressor) error {
		batch, err := in.Recompress(w.batch, codec, rules.CompressionLevel, min(rules.MaxMessageBytes, int(op.reserved-op.recompressed)))
		if err == nil {
			w.batch, w.recompressed = batch, true
			op.recompressed += int64(batch.Size)
		}
		return err
	}})
}

// runRework does the slow work that admission asked for, once there is memory for its results.
func (op *operation) runRework() {
	memory := &op.handler.recompressed
	memory.Capacity = MaxRecompressedBytes
	memory.Acquire(op.reserved, func() {
		op.runSteps(op.rework, func(w *write, err error) { w.refused = cmp.Or(err, w.refused) }, func() {
			memory.Release(op.reserved - op.recompressed)
			op.joinTransaction()
		})
	})
}

func (w *write) releaseRecompressed() {
	if w.recompressed {
		w.operation.handler.recompressed.Release(int64(w.batch.Size))
		w.batch.Bytes = []byte{} // or the write would keep them until it is committed
	}
}

// runSteps runs the steps in order, in as many jobs as it takes, and notes the outcome of each.
func (op *operation) runSteps(steps []step, note func(*write, error), done func()) {
	h := op.handler
	h.Replicas.Logs.Decompressors.ForWrite(func(in *record.Decompressor, end func(error)) {
		if in.Large() && op.call.Abandoned() && h.Env.Clock.Now()-op.began > abandonedTime {
			for _, s := range steps {
				note(s.write, errAbandoned)
			}
			steps = nil
			end(nil)
			return
		}
		var err error
		h.Env.Disk.Run(func(env.FS) { steps, err = runSome(steps, in, note) }, func() { end(err) })
	}, func(error) {
		if len(steps) > 0 {
			op.runSteps(steps, note, done)
		} else {
			done()
		}
	})
}

// runSome is one job. Its only error is [record.ErrNeedsLargeDecompressor], for the first of the steps that are left.
func runSome(steps []step, in *record.Decompressor, note func(*write, error)) (left []step, _ error) {
	for before := in.DecompressedBytes(); len(steps) > 0 && in.DecompressedBytes()-before < jobInflation; steps = steps[1:] {
		err := steps[0].run(in)
		if errors.Is(err, record.ErrNeedsLargeDecompressor) {
			return steps, err
		}
		note(steps[0].write, err)
	}
	return steps, nil
}
