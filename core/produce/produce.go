package produce

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta"
	"quipu/core/record"
	"quipu/core/refusal"
	"quipu/core/replica"
	"quipu/core/wire"
)

// Handler serves Produce.
type Handler struct {
	Env          env.Env
	Cluster      *meta.Member
	Replicas     *replica.Set
	Transactions Transactions

	refusals      map[int16]int64
	refusedFirsts refusedFirsts
	// uncommitted is the bytes of the requests that wait to be committed.
	uncommitted int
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
	// delays counts what the appends wait for, and unsettled what the reply does.
	delays, unsettled int
	failed            bool
	// listed counts the invalid records that the reply names, and listings are the searches for more.
	listed   int
	listings []func()
	// uncommitted is its share of the handler's.
	uncommitted int
}

// write is one batch for one partition.
type write struct {
	operation *operation
	topic     *kmsg.ProduceRequestTopic
	result    *kmsg.ProduceResponseTopicPartition
	batch     record.Batch
	invalid   error // what is wrong with the batch itself
	refused   error // why it will not be appended
	partition ids.Partition
	leader    *replica.Leader
}

// Produce appends each of the request's batches to its partition.
func (h *Handler) Produce(call *wire.Call, _ *kmsg.ProduceRequest) {
	op := call.Prepared.(*operation)
	op.handler, op.call, op.delays = h, call, 1
	for i := range op.writes {
		if err := op.writes[i].admit(); err != nil {
			op.writes[i].refused = err
		}
	}
	op.resume()
}

// delay holds back the request's appends until the function returned is called.
// An error there refuses this write.
func (w *write) delay() func(error) {
	w.operation.delays++
	return func(err error) {
		if w.refused == nil {
			w.refused = err
		}
		w.operation.resume()
	}
}

func (op *operation) resume() {
	if op.delays--; op.delays == 0 {
		op.joinTransaction()
	}
}

func (op *operation) appendAll() {
	op.unsettled = len(op.writes) + 1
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
		op.call.Pass()
	default:
		h.Replicas.Guard.Reach(markPushesBack)
	}
	op.settle()
}

func (w *write) append(deadline time.Duration, release func()) {
	if w.refused != nil {
		w.Settled(w.refused)
		return
	}
	op, acks := w.operation, replica.AcksAll
	if op.request.Acks != -1 {
		// As in Kafka, the request's timeout bounds only the wait for followers.
		acks, deadline = replica.AcksLeader, replica.NoDeadline
	}
	op.call.Retain()
	at, err := w.leader.Append(&w.batch, acks, release)
	if err != nil {
		w.Settled(err)
		return
	}
	w.result.BaseOffset, w.result.LogAppendTime = int64(at.Base), at.AppendTime
	if acks == replica.AcksAll {
		op.uncommitted += len(w.batch.Bytes)
		op.handler.uncommitted += len(w.batch.Bytes)
	}
	if op.request.Acks == 0 {
		w.Settled(nil)
	} else {
		w.leader.Await(at.Next, acks, deadline, w)
	}
}

// Settled records the write's outcome.
func (w *write) Settled(err error) {
	if w.leader != nil && !w.leader.Resigned() {
		w.result.LogStartOffset = int64(w.leader.Log().Start())
	}
	if err != nil {
		err = forVersion(w.operation.handler.refusedFirsts.explain(w, err), w.operation.request.Version)
		w.operation.failed = true
		w.result.ErrorCode, w.result.ErrorMessage = refusal.Code(err), refusal.Message(err)
		w.operation.handler.countRefusal(w.result.ErrorCode)
		w.result.BaseOffset, w.result.LogAppendTime = -1, record.NoTimestamp
		if replica.Moved(err) && w.operation.request.Version >= firstHintVersion {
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
	if op.unsettled--; op.unsettled > 0 {
		return
	}
	op.handler.uncommitted -= op.uncommitted
	switch {
	case op.request.Acks != 0:
		op.call.Reply(&op.response)
	case op.failed:
		op.call.HangUp() // the only way to tell a client that reads no replies
	default:
		op.call.NoReply()
	}
}
