package produce

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/importer"
	"quipu/core/base/apierr"
	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/coordinator/runtime"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

// pipelinedFetches is how far requests with acks=all may run ahead of the followers, in units of
// replica.fetch.max.bytes. Past it each connection has one request at a time, as in Kafka. A client
// that pipelines without limit would otherwise write faster than they copy, until they all left the ISR.
const pipelinedFetches = 8

var markBackpressure = guard.NewMark("produce: a request holds up its connection until it is committed")

// Produce appends each of the request's batches to its partition. The steps follow
// in the order of this file, and a step that has to wait calls the next when it is done.
func (h *Handler) Produce(call *wire.Call, _ *kmsg.ProduceRequest) {
	if op, isImport := call.Prepared.(*importer.Operation); isImport {
		h.Importer.Import(call, op)
		return
	}
	op := h.operationOf(call)
	if op.started = true; !op.validating { // else the job that ValidateAhead started goes on from here
		op.checkBatches()
	}
}

// checkBatches decides which batches may be appended. It runs again from the top after
// a wait for decompression, since ACLs and leaders may change meanwhile.
func (op *operation) checkBatches() {
	if op.startValidatingCompressed() {
		return
	}
	for i := range op.writes {
		op.writes[i].err = op.writes[i].checkBatch()
	}
	if len(op.slowTasks) > 0 {
		op.runSlowTasks(op.verifyTransaction)
		return
	}
	op.verifyTransaction()
}

// checkBatch finds the write's leader, and checks the batch against the topic's
// settings. It may add a slow task, which the appends then wait for.
func (w *write) checkBatch() error {
	w.leader = nil
	if err := cmp.Or(w.findLeader(logDenials), w.batchErr); err != nil {
		return err
	}
	topic, now := w.leader.Settings(), w.operation.handler.Env.Clock.Wall()
	if err := checkSizes(&w.batch, topic); err != nil {
		return err
	}
	if w.unvalidated {
		assert.Failf("a compressed batch for %s is about to be appended, and its records were not validated", w.leader.Topic())
	}
	if err := w.checkRecords(topic, now); err != nil {
		w.addRecordErrorsTask(topic, now)
		return err
	}
	if w.batch.Transactional() && w.operation.request.TransactionID == nil {
		return apierr.New(kerr.TransactionalIDAuthorizationFailed, "the batch is transactional, and the request has no transactional id")
	}
	if codec, fixed := record.CodecNamed(topic.Compression); fixed && codec != w.batch.Codec() {
		w.addRecompressTask(codec, topic)
	}
	return nil
}

// verifyTransaction makes sure that the transactional batches belong to an open transaction
// (KIP-890). It is the last step before the appends, since a transaction marker may come
// during any wait, and a batch that followed it would be outside its transaction.
func (op *operation) verifyTransaction() {
	var transaction runtime.Transaction
	var writes []*write
	var leaders []*replica.Leader
	for i := range op.writes {
		w := &op.writes[i]
		if w.err != nil || !w.batch.Transactional() {
			continue
		}
		own := runtime.Transaction{
			ID: *op.request.TransactionID, Producer: w.batch.Producer, Epoch: w.batch.ProducerEpoch, AddsPartition: op.request.Version >= firstTransactionV2Version,
		}
		if len(writes) > 0 && own != transaction {
			w.err = apierr.New(kerr.InvalidProducerIDMapping, "the transactional batches of one request must have one producer id and epoch")
			continue
		}
		transaction, writes, leaders = own, append(writes, w), append(leaders, w.leader)
	}
	if len(writes) == 0 {
		op.appendBatches()
		return
	}
	op.handler.Transactions.VerifyWrites(transaction, leaders, func(errs []error) {
		for i, err := range errs {
			if errors.Is(err, kerr.InvalidTxnState) && op.request.Version >= firstAbortableVersion {
				err = apierr.New(kerr.TransactionAbortable, "%v", err)
			}
			writes[i].err = err
		}
		op.appendBatches()
	})
}

// appendBatches hands the batches to their leaders, and lets the connection go on to its next request.
func (op *operation) appendBatches() {
	h := op.handler
	acks, deadline := replica.AcksLeader, replica.NoDeadline
	if op.request.Acks == -1 { // as in Kafka, the request's timeout bounds only the wait for followers
		acks, deadline = replica.AcksAll, h.Env.Clock.Now()+time.Duration(op.request.TimeoutMillis)*time.Millisecond
	}
	op.pending.Add(len(op.writes))
	releaseBuffer := op.call.Release
	for i := range op.writes {
		op.writes[i].appendBatch(acks, deadline, releaseBuffer)
	}
	// The request's buffer now belongs to the logs, and is free as soon as they have
	// written it, however long the followers take.
	op.call.DoneReading()
	switch {
	case op.recordErrors > 0: // such responses are large, so a connection holds one at a time
	case op.unreplicatedBytes > 0 && h.unreplicatedBytes > pipelinedFetches*h.Settings.ReplicaFetchMaxBytes:
		h.Guard.Cover(markBackpressure)
	default:
		op.call.LetNextStart()
	}
	op.maybeRespond()
}

// appendBatch appends one batch, and sees that Complete is called: at once, or by the leader
// when the batch is as safe as acks asks. That wait is Kafka's delayed produce.
func (w *write) appendBatch(acks replica.Acks, deadline time.Duration, releaseBuffer func()) {
	op := w.operation
	if w.err != nil {
		w.releaseRecompressed()
		w.Complete(w.err)
		return
	}
	op.call.Retain()
	written := releaseBuffer
	if w.recompressed {
		written = func() {
			w.releaseRecompressed()
			op.call.Release()
		}
	}
	info, err := w.leader.Append(&w.batch, acks, written)
	if err != nil {
		w.Complete(err)
		return
	}
	w.result.BaseOffset, w.result.LogAppendTime = int64(info.BaseOffset), info.LogAppendTime
	if acks == replica.AcksAll {
		op.unreplicatedBytes += int(w.batch.Size)
		op.handler.unreplicatedBytes += int(w.batch.Size)
	}
	if op.request.Acks == 0 {
		w.Complete(nil)
		return
	}
	w.leader.Await(info.NextOffset, acks, deadline, w)
}

// Complete puts the write's outcome in the response.
func (w *write) Complete(err error) {
	if w.leader != nil && !w.leader.Resigned() {
		w.result.LogStartOffset = int64(w.leader.Log().LogStartOffset())
	}
	if err != nil {
		w.setError(err)
	}
	w.operation.maybeRespond()
}

// maybeRespond is called once for each write, and once by appendBatches. The last call responds.
func (op *operation) maybeRespond() {
	if !op.pending.Done() {
		return
	}
	op.handler.unreplicatedBytes -= op.unreplicatedBytes
	switch {
	case op.request.Acks != 0:
		op.call.Reply(&op.response)
	case op.failed:
		op.call.CloseConnection() // the only way to tell a client that reads no responses
	default:
		op.call.NoReply()
	}
}
