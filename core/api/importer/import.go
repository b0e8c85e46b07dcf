package importer

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/core/replication/imports"
	"quipu/core/replication/replica"
	"quipu/core/storage/decompress"
	"quipu/core/storage/record"
)

var (
	// A gap in a chunk means that the source has no records there. A gap before it may mean that the chunk before was
	// lost with a leader, and nobody would ever miss those records. So a chunk counts only where the log ends.
	importAtTheEnd = guard.NewRule(85, "import-at-the-end", "strimzi/strimzi-kafka-operator#3375")
	// The cluster will one day give a new producer the id that an imported batch has. Its first
	// batches would then be taken for retries, and be acknowledged without being written.
	noForeignProducerIDs = guard.NewRule(86, "no-foreign-producer-ids", "redpanda-data/redpanda#31659")

	markElsewhere  = guard.NewMark("import: a chunk does not begin where the log ends")
	markGap        = guard.NewMark("import: a chunk has a gap")
	markEpochInGap = guard.NewMark("import: a leader epoch begins in a gap")
	markStartMoved = guard.NewMark("import: the log's start follows the source's")
)

// Replicas is what an import needs of the [replica.Manager].
type Replicas interface {
	Leader(ids.Partition, ids.LeaderEpoch) (*replica.Leader, error)
}

// Handler serves imports.
type Handler struct {
	Env           env.Env
	Guard         *guard.Guard
	Cluster       *meta.Manager
	Replicas      Replicas
	Decompressors *decompress.Pool
}

// Operation is one import in progress.
type Operation struct {
	handler  *Handler
	call     *wire.Call
	request  *kmsg.ProduceRequest
	response kmsg.ProduceResponse
	parts    []part
	deadline time.Duration
	pending  *countdown.Latch
}

// part is one partition's chunk.
type part struct {
	operation *Operation
	partition ids.Partition
	result    *kmsg.ProduceResponseTopicPartition
	from, to  imports.Position
	logStart  ids.Offset
	batches   []record.Batch
	err       error

	leader *replica.Leader
	// end is where the log ended once the chunk was dealt with.
	end imports.Position
}

// Import serves a request that [Prepare] has taken.
func (h *Handler) Import(call *wire.Call, op *Operation) {
	op.handler, op.call = h, call
	validated := countdown.NewLatch(op.appendChunks)
	for i := range op.parts {
		p := &op.parts[i]
		if p.err = cmp.Or(p.findLeader(), p.err); p.err == nil {
			h.validateCompressed(p, validated)
		}
	}
	validated.Done()
}

// findLeader sets the leader, if the caller may import and the topic takes imports. An import passes the
// topic's limits and deletes records, so it needs the rights with which a client could do that anyway.
func (p *part) findLeader() (err error) {
	h := p.operation.handler
	topic := h.Cluster.Image().TopicByID(p.partition.Topic)
	if topic == nil {
		return kerr.UnknownTopicID
	}
	if caller := p.operation.call.Caller; caller != nil {
		for _, operation := range []auth.Operation{auth.Write, auth.Delete, auth.AlterConfigs} {
			if caller.Require(operation, auth.Topic(topic.Name)) != nil {
				return apierr.New(kerr.TopicAuthorizationFailed, "an import needs WRITE, DELETE and ALTER_CONFIGS on the topic")
			}
		}
	}
	if meta.IsInternal(topic.Name) {
		return apierr.New(kerr.InvalidTopicException, "only the broker writes to %s", topic.Name)
	}
	if p.leader, err = h.Replicas.Leader(p.partition, ids.NoEpoch); err == nil && !p.leader.Settings().Importing() {
		return apierr.New(kerr.FencedStateEpoch, "topic %s is open for writes, and takes no imports", topic.Name)
	}
	return err
}

// appendChunks looks for the leaders again, since they and the ACLs may have changed while jobs ran.
func (op *Operation) appendChunks() {
	op.deadline = op.handler.Env.Clock.Now() + time.Duration(op.request.TimeoutMillis)*time.Millisecond
	op.pending = countdown.NewLatch(func() { op.call.Reply(&op.response) })
	op.pending.Add(len(op.parts))
	for i := range op.parts {
		p := &op.parts[i]
		if p.err == nil {
			p.err = p.findLeader()
		}
		if p.err == nil {
			p.err = p.append()
		}
		if p.batches = nil; p.err != nil {
			p.respond(p.err)
		} else {
			p.leader.Await(p.end.Offset, replica.AcksAll, op.deadline, waiter(p.raiseLogStart))
		}
	}
	op.call.DoneReading()
	op.call.LetNextStart()
	op.pending.Done()
}

// append adds the chunk to the log if it begins at its end, and notes where that then is.
func (p *part) append() (err error) {
	g, call := p.operation.handler.Guard, p.operation.call
	if p.end, err = p.leader.ImportPosition(); err != nil {
		return err
	}
	if g.Enabled(noForeignProducerIDs) && slices.ContainsFunc(p.batches, func(b record.Batch) bool { return b.Producer != ids.NoProducer }) {
		return apierr.New(kerr.InvalidRecord, "an imported batch cannot have a producer id")
	}
	if p.to.Offset == p.from.Offset {
		return nil
	}
	if p.from != p.end && (g.Enabled(importAtTheEnd) || p.from.Offset < p.end.Offset) {
		g.Cover(markElsewhere)
		return nil
	}
	call.Retain()
	if err := p.leader.AppendImported(p.withEmptyBatches(), call.Release); err != nil {
		return err
	}
	p.end, err = p.leader.ImportPosition()
	return err
}

// withEmptyBatches gives the chunk's batches, with an empty one in the two places where a log cannot have a gap.
//
// One is its end, since a log ends where its last batch does. The other is the start of a leader epoch. Replicas
// take the epoch before to end there (KIP-101), so a follower that had an uncommitted batch inside
// the gap would seem to agree with its leader, and keep it.
func (p *part) withEmptyBatches() []record.Batch {
	g, batches := p.operation.handler.Guard, p.batches
	if len(batches) == 0 || batches[len(batches)-1].NextOffset() < p.to.Offset {
		batches = append(batches, record.BuildEmpty(p.to.Offset-1, p.to.Epoch))
	}
	if first := &batches[0]; first.BaseOffset > p.end.Offset {
		if g.Cover(markGap); p.end.Offset == p.leader.EpochStartOffset() {
			g.Cover(markEpochInGap)
			epoch, _ := first.SourceEpoch()
			batches = slices.Insert(batches, 0, record.BuildEmpty(p.end.Offset, epoch))
		}
	}
	return batches
}

// raiseLogStart runs when the log is committed to its end. It asks even if the start is there already, as
// an earlier attempt may have moved it on the leader alone.
func (p *part) raiseLogStart(err error) {
	start := min(p.logStart, p.end.Offset)
	if err != nil || start <= 0 {
		p.respond(err)
		return
	}
	h := p.operation.handler
	h.Env.Clock.Soon(func() { // the leader is in the middle of advancing its high watermark
		if p.leader.Resigned() {
			p.respond(kerr.NotLeaderForPartition)
			return
		}
		if start > p.leader.Log().LogStartOffset() {
			h.Guard.Cover(markStartMoved)
		}
		p.leader.DeleteRecords(start, p.operation.deadline, waiter(p.respond))
	})
}

func (p *part) respond(err error) {
	if p.result.ErrorCode, p.result.ErrorMessage = apierr.Code(err), apierr.Message(err); err == nil {
		p.result.BaseOffset = int64(p.end.Offset)
		imports.SetPosition(p.result, p.end)
	}
	p.operation.pending.Done()
}

// waiter is a function as a [replica.Waiter].
type waiter func(error)

func (w waiter) Complete(err error) { w(err) }
