package produce

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/importer"
	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/runtime"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/storage/decompress"
	"quipu/core/storage/record"
)

// Replicas is what Produce needs of the [replica.Manager].
type Replicas interface {
	Leader(ids.Partition, ids.LeaderEpoch) (*replica.Leader, error)
	LeaderHint(ids.Partition) (*meta.Node, ids.LeaderEpoch)
}

// Transactions decides whether transactional batches may be appended.
type Transactions interface {
	// VerifyWrites gives an error or nil for each leader, which holds only during the call of done.
	VerifyWrites(t runtime.Transaction, leaders []*replica.Leader, done func([]error))
}

// Handler serves Produce.
type Handler struct {
	Env           env.Env
	Guard         *guard.Guard
	Settings      *settings.Node
	Cluster       *meta.Manager
	Replicas      Replicas
	Transactions  Transactions
	Decompressors *decompress.Pool
	Importer      *importer.Handler

	errorCounts          map[int16]int64
	rejectedFirstBatches rejectedFirstBatches
	// unreplicatedBytes is the size of the batches whose requests wait for the high watermark.
	unreplicatedBytes int
	// recompressionMemory is held by recompressed batches, until the logs have written them.
	recompressionMemory limit.Semaphore
}

// operation is one request in progress.
type operation struct {
	handler  *Handler
	call     *wire.Call
	request  *kmsg.ProduceRequest
	response kmsg.ProduceResponse
	writes   []write
	// firstSeen is when the request first reached the handler.
	firstSeen time.Duration

	// started says that the request's turn on its connection has come.
	started bool
	// validating says that a job has the compressed batches, and decompressedBytes how much they have come to.
	validating        bool
	decompressedBytes int64

	// slowTasks is the work that the appends wait for. reservedBytes bounds the
	// batches that it makes, and recompressedBytes counts them.
	slowTasks                        []task
	reservedBytes, recompressedBytes int64
	// recordErrors counts the invalid records that the response names.
	recordErrors int

	// pending counts the writes that the response waits for.
	pending countdown.Counter
	failed  bool
	// unreplicatedBytes is the request's share of the handler's.
	unreplicatedBytes int
}

// write is one batch for one partition.
//
// Invariant: a batch is appended only after all of its records have been validated.
type write struct {
	operation *operation
	topic     *kmsg.ProduceRequestTopic
	result    *kmsg.ProduceResponseTopicPartition
	batch     record.Batch
	partition ids.Partition
	leader    *replica.Leader

	unvalidated  bool  // the batch is compressed, and its records have yet to be validated
	recompressed bool  // the batch is no longer in the request's buffer
	batchErr     error // what is wrong with the batch itself
	err          error // why it will not be appended
}

// operationOf gives the operation that [Prepare] made for a call.
func (h *Handler) operationOf(call *wire.Call) *operation {
	op := call.Prepared.(*operation)
	if op.call == nil {
		op.handler, op.call, op.firstSeen = h, call, h.Env.Clock.Now()
	}
	return op
}
