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
	// maxJobBytes ends a job, after the batch that reaches it, so that requests take turns.
	maxJobBytes = 4 << 20
	// maxAbandonedWait is how long a request is worth the large decompressor if its client has gone.
	// With acks=0 a client may leave as soon as it has sent.
	maxAbandonedWait = 5 * time.Second
)

var (
	errRequestTooLargeDecompressed = apierr.New(kerr.MessageTooLarge, "the request's batches inflate to more than %d MiB together; send smaller requests", MaxRequestDecompressedBytes>>20)
	errAbandoned                   = apierr.New(kerr.RequestTimedOut, "the client left while its batch waited to be decompressed")
)

// task is work on one write's batch, for a job. The write belongs to the job meanwhile.
type task struct {
	write *write
	run   func(*record.Decompressor) error
}

// ValidateAhead starts to validate the compressed batches of a request that waits behind another,
// so that a connection's requests are not decompressed one after another.
func (h *Handler) ValidateAhead(call *wire.Call) {
	if _, isProduce := call.Prepared.(*operation); isProduce { // and not an import
		h.operationOf(call).startValidatingCompressed()
	}
}

// startValidatingCompressed reports whether there are compressed batches to validate, and if so starts
// a job that leads back to checkBatches. It skips those that would be rejected anyway, so a client that
// may not write to a topic has nothing decompressed.
func (op *operation) startValidatingCompressed() bool {
	var tasks []task
	for i := range op.writes {
		if w := &op.writes[i]; w.unvalidated && w.findLeader(quietDenials) == nil && checkBatchSize(&w.batch, w.leader.Settings()) == nil {
			tasks = append(tasks, task{w, w.validateRecords})
		}
	}
	if op.validating = len(tasks) > 0; op.validating {
		op.call.Retain() // a call that is still waiting may be dropped with its connection
		op.runTasks(tasks, func(w *write, err error) { w.unvalidated, w.batchErr = false, err }, func() {
			op.validating = false
			if op.call.Release(); op.started {
				op.checkBatches()
			}
		})
	}
	return op.validating
}

func (w *write) validateRecords(d *record.Decompressor) error {
	op, before := w.operation, d.DecompressedBytes()
	if op.decompressedBytes >= MaxRequestDecompressedBytes {
		return errRequestTooLargeDecompressed
	}
	err := d.ValidateRecords(&w.batch)
	op.decompressedBytes += d.DecompressedBytes() - before
	return err
}

// addRecompressTask has a job put the batch in the codec of the topic's compression.type.
func (w *write) addRecompressTask(codec record.Codec, topic *settings.Topic) {
	op := w.operation
	op.reservedBytes = min(op.reservedBytes+int64(topic.MaxMessageBytes), MaxRequestBytes)
	op.slowTasks = append(op.slowTasks, task{w, func(d *record.Decompressor) error {
		batch, err := d.Recompress(w.batch, codec, topic.CompressionLevel, min(topic.MaxMessageBytes, int(op.reservedBytes-op.recompressedBytes)))
		if err == nil {
			w.batch, w.recompressed = batch, true
			op.recompressedBytes += int64(batch.Size)
		}
		return err
	}})
}

// runSlowTasks runs the tasks that checkBatch added, once there is memory for their results, and then calls next.
func (op *operation) runSlowTasks(next func()) {
	memory := &op.handler.recompressionMemory
	memory.Capacity = MaxRecompressedBytes
	memory.Acquire(op.reservedBytes, func() {
		op.runTasks(op.slowTasks, func(w *write, err error) { w.err = cmp.Or(err, w.err) }, func() {
			memory.Release(op.reservedBytes - op.recompressedBytes)
			next()
		})
	})
}

func (w *write) releaseRecompressed() {
	if w.recompressed {
		w.operation.handler.recompressionMemory.Release(int64(w.batch.Size))
		w.batch.Bytes = []byte{} // or the write would keep them until the followers have it
	}
}

// runTasks runs the tasks in order, in as many jobs as it takes, and reports the outcome of each.
func (op *operation) runTasks(tasks []task, report func(*write, error), done func()) {
	h := op.handler
	h.Decompressors.ForWrite(func(d *record.Decompressor, end func(error)) {
		if d.Large() && op.call.Abandoned() && h.Env.Clock.Now()-op.firstSeen > maxAbandonedWait {
			for _, t := range tasks {
				report(t.write, errAbandoned)
			}
			tasks = nil
			end(nil)
			return
		}
		var err error
		h.Env.Disk.Run(func(env.FS) { tasks, err = runJob(tasks, d, report) }, func() { end(err) })
	}, func(error) {
		if len(tasks) > 0 {
			op.runTasks(tasks, report, done)
		} else {
			done()
		}
	})
}

// runJob runs tasks up to maxJobBytes. Its only error is [record.ErrNeedsLargeDecompressor], for the first of the tasks that are left.
func runJob(tasks []task, d *record.Decompressor, report func(*write, error)) (left []task, _ error) {
	for before := d.DecompressedBytes(); len(tasks) > 0 && d.DecompressedBytes()-before < maxJobBytes; tasks = tasks[1:] {
		err := tasks[0].run(d)
		if errors.Is(err, record.ErrNeedsLargeDecompressor) {
			return tasks, err
		}
		report(tasks[0].write, err)
	}
	return tasks, nil
}
