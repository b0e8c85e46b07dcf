package produce

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

// Handler serves Produce.
type Handler struct {
	Env          env.Env
	Cluster      *meta.Member
	Replicas     *replica.Manager
	Transactions Transactions

	refusals      map[int16]int64
	refusedFirsts refusedFirsts
	// uncommitted is the bytes of the requests that wait to be committed.
	uncommitted int
	// recompressed is the memory of batches in another codec, until the logs have written them.
	recompressed limit.Semaphore
}

// pipelinedFetches is how far requests with acks=all may run ahead of the followers, in followers'
// fetches. Past it each connection has one request at a time, as in Kafka. A client that pipelines
// without limit would otherwise write faster than they copy, until they all left the ISR.
const pipelinedFetches = 8

var markPushesBack = guard.NewMark("produce: a request holds up its connection until it is committed")

// operation is one request in progress.
type operation struct {
	handler  *Handler
	call     *wire.Call
	request  *kmsg.ProduceRequest
	response kmsg.ProduceResponse
	writes   []write
	// due says that the request's turn has come, and inflating that a job is validating its batches.
	due, inflating bool
	// began is when it was first seen, and inflated how much it has had decompressed since.
	began    time.Duration
	inflated int64
	// rework is the slow work that its appends wait for. Reserved bounds the bytes of the
	// batches that this makes, and recompressed counts them.
	rework                 []step
	reserved, recompressed int64
	// unsettled counts what the reply waits for.
	unsettled countdown.Counter
	failed    bool
	// listed counts the invalid records that the reply names.
	listed int
	// uncommitted is its share of the handler's.
	uncommitted int
}

// write is one batch for one partition.
type write struct {
	operation    *operation
	topic        *kmsg.ProduceRequestTopic
	result       *kmsg.ProduceResponseTopicPartition
	batch        record.Batch
	unchecked    bool  // the batch is compressed, and its records have yet to be validated
	recompressed bool  // the batch is no longer in the request's buffer
	invalid      error // what is wrong with the batch itself
	refused      error // why it will not be appended
	partition    ids.Partition
	leader       *replica.Leader
}

// Produce appends each of the request's batches to its partition.
func (h *Handler) Produce(call *wire.Call, _ *kmsg.ProduceRequest) {
	op := h.operationOf(call)
	if op.due = true; !op.inflating {
		op.admitAll()
	}
}

func (h *Handler) operationOf(call *wire.Call) *operation {
	op := call.Prepared.(*operation)
	if op.call == nil {
		op.handler, op.call, op.began = h, call, h.Env.Clock.Now()
	}
	return op
}

// admitAll runs again after any wait for decompression, since ACLs and leaders may change meanwhile.
func (op *operation) admitAll() {
	if op.validateCompressed() {
		return
	}
	for i := range op.writes {
		op.writes[i].refused = op.writes[i].admit()
	}
	if len(op.rework) == 0 {
		op.joinTransaction()
	} else {
		op.runRework()
	}
}

func (op *operation) appendAll() {
	op.unsettled.Add(len(op.writes))
	deadline := op.handler.Env.Clock.Now() + time.Duration(op.request.TimeoutMillis)*time.Millisecond
	release := op.call.Release
	for i := range op.writes {
		op.writes[i].append(deadline, release)
	}
	// The buffer now belongs to the logs, and is free as soon as they have
	// written it, however long the followers take.
	op.call.DoneReading()
	switch h := op.handler; {
	case op.listed > 0: // such replies are large, so a connection holds one at a time
	case op.uncommitted == 0 || h.uncommitted <= pipelinedFetches*h.Replicas.Settings.ReplicaFetchMaxBytes:
		op.call.LetNextStart()
	default:
		h.Replicas.Guard.Reach(markPushesBack)
	}
	op.settle()
}

func (w *write) append(deadline time.Duration, release func()) {
	if w.refused != nil {
		w.releaseRecompressed()
		w.Complete(w.refused)
		return
	}
	op, acks := w.operation, replica.AcksAll
	if op.request.Acks != -1 {
		// As in Kafka, the request's timeout bounds only the wait for followers.
		acks, deadline = replica.AcksLeader, replica.NoDeadline
	}
	if op.call.Retain(); w.recompressed {
		release = func() {
			w.releaseRecompressed()
			op.call.Release()
		}
	}
	at, err := w.leader.Append(&w.batch, acks, release)
	if err != nil {
		w.Complete(err)
		return
	}
	w.result.BaseOffset, w.result.LogAppendTime = int64(at.BaseOffset), at.LogAppendTime
	if acks == replica.AcksAll {
		op.uncommitted += int(w.batch.Size)
		op.handler.uncommitted += int(w.batch.Size)
	}
	if op.request.Acks == 0 {
		w.Complete(nil)
	} else {
		w.leader.Await(at.NextOffset, acks, deadline, w)
	}
}

// Complete records the write's outcome.
func (w *write) Complete(err error) {
	if w.leader != nil && !w.leader.Resigned() {
		w.result.LogStartOffset = int64(w.leader.Log().LogStartOffset())
	}
	if err != nil {
		err = forVersion(w.operation.handler.refusedFirsts.explain(w, err), w.operation.request.Version)
		w.operation.failed = true
		w.result.ErrorCode, w.result.ErrorMessage = apierr.Code(err), apierr.Message(err)
		w.operation.handler.countRefusal(w.result.ErrorCode)
		w.result.BaseOffset, w.result.LogAppendTime = -1, record.NoTimestamp
		if replica.IsLeaderChange(err) && w.operation.request.Version >= firstHintVersion {
			w.hint()
		}
	}
	w.operation.settle()
}

// hint names the partition's leader, which saves the client a look-up.
func (w *write) hint() {
	op := w.operation
	image := op.handler.Cluster.Image()
	state := image.Partition(w.partition)
	if state == nil || state.Leader == ids.NoNode || op.handler.Replicas.SteppedDown(w.partition) {
		return
	}
	w.result.CurrentLeader.LeaderID, w.result.CurrentLeader.LeaderEpoch = int32(state.Leader), int32(state.LeaderEpoch)
	if !slices.ContainsFunc(op.response.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == int32(state.Leader) }) {
		host, port := op.call.Endpoint(image.Node(state.Leader).ClientAddress)
		op.response.Brokers = append(op.response.Brokers, kmsg.ProduceResponseBroker{NodeID: int32(state.Leader), Host: host, Port: port})
	}
}

func (op *operation) settle() {
	if !op.unsettled.Done() {
		return
	}
	op.handler.uncommitted -= op.uncommitted
	switch {
	case op.request.Acks != 0:
		op.call.Reply(&op.response)
	case op.failed:
		op.call.CloseConnection() // the only way to tell a client that reads no replies
	default:
		op.call.NoReply()
	}
}
