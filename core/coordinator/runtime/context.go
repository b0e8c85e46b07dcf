package runtime

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

const (
	// MaxAppendBytes is the most keys and values in one append.
	MaxAppendBytes = 16 << 20
	// fullBatchBytes is the size at which a batch takes no further appends.
	fullBatchBytes = 256 << 10
	// maxUncommittedBytes is how much may wait for followers before appends are refused.
	maxUncommittedBytes = 64 << 20
)

var markLostWrites = guard.NewMark("journal: a coordinator resigns with writes in flight")

// Shard is the coordinator of one partition, for one leader epoch.
type Shard interface {
	// Replay takes the next committed batch, whose bytes last only for the call.
	Replay(record.Batch)
	// OnLoaded says that everything from earlier epochs has been applied.
	OnLoaded()
	// OnUnloaded is the last call, but for refusals of appends that wrote nothing.
	OnUnloaded()
}

// Log is a machine's way to its partition.
type Log interface {
	// Append writes records, all or none. Done is called later: with nil once they
	// have been applied, or with a refusal. There is no timeout. After
	// NOT_COORDINATOR the next coordinator may still find them; after any other
	// refusal nobody will.
	Append(records []record.Record, done func(error))
	// AppendTransactional writes records as part of a producer's transaction.
	AppendTransactional(t Transaction, records []record.Record, done func(error))
	// ConfirmLeadership calls done with nil if the machine's state is current: see
	// [replica.Leader.Confirm].
	ConfirmLeadership(done func(error))
	// Epoch is the partition's leader epoch, which is the coordinator's epoch too.
	Epoch() ids.LeaderEpoch
}

// Transaction names the transaction that a write belongs to.
type Transaction struct {
	ID       string
	Producer ids.Producer
	Epoch    ids.ProducerEpoch
	// AddsPartition says that the write itself adds the partition to the transaction.
	AddsPartition bool
}

// Verifier asks a transaction's coordinator whether a write may go to a partition.
type Verifier func(leader *replica.Leader, t Transaction, done func(error))

// coordinatorContext joins one machine to one leader.
type coordinatorContext struct {
	env    env.Env
	guard  *guard.Guard
	verify Verifier
	leader *replica.Leader
	shard  Shard

	loading, loaded bool
	// The appends of this turn of the loop, which will share a batch.
	records []record.Record
	dones   []func(error)
	bytes   int
	// uncommitted are the batches of this epoch that have not been applied.
	uncommitted      []uncommittedBatch
	uncommittedBytes int
}

type uncommittedBatch struct {
	batch record.Batch
	dones []func(error)
}

func (j *coordinatorContext) Epoch() ids.LeaderEpoch { return j.leader.Epoch() }

func (j *coordinatorContext) ConfirmLeadership(done func(error)) {
	j.leader.ConfirmLeadership(func(err error) { done(toCoordinatorError(err)) })
}

func (j *coordinatorContext) Append(records []record.Record, done func(error)) {
	size, err := appendSize(records)
	if err != nil {
		j.failAppends(err, done)
		return
	}
	if j.bytes+size > fullBatchBytes {
		j.flushBatch()
	}
	if len(j.dones) == 0 {
		j.env.Clock.Soon(j.flushBatch)
	}
	j.records, j.dones, j.bytes = append(j.records, records...), append(j.dones, done), j.bytes+size
}

func (j *coordinatorContext) AppendTransactional(t Transaction, records []record.Record, done func(error)) {
	if _, err := appendSize(records); err != nil || j.leader.Resigned() {
		j.failAppends(err, done)
		return
	}
	j.verify(j.leader, t, func(err error) {
		if err != nil {
			j.failAppends(err, done)
			return
		}
		j.flushBatch()
		header := record.PlainHeader()
		header.Attributes, header.Producer, header.ProducerEpoch = record.Transactional, t.Producer, t.Epoch
		j.appendBatch(header, slices.Clone(records), done)
	})
}

func appendSize(records []record.Record) (size int, err error) {
	if len(records) == 0 {
		panic("journal: an append has no records")
	}
	for _, r := range records {
		size += len(r.Key) + len(r.Value)
	}
	if size > MaxAppendBytes {
		return 0, apierr.New(kerr.MessageTooLarge, "the change takes %d bytes, and the limit is %d", size, MaxAppendBytes)
	}
	return size, nil
}

func (j *coordinatorContext) flushBatch() {
	if records, dones := j.records, j.dones; len(dones) > 0 {
		j.records, j.dones, j.bytes = nil, nil, 0
		j.appendBatch(record.PlainHeader(), records, dones...)
	}
}

func (j *coordinatorContext) appendBatch(header record.Header, records []record.Record, dones ...func(error)) {
	if j.uncommittedBytes > maxUncommittedBytes {
		j.failAppends(kerr.CoordinatorNotAvailable, dones...)
		return
	}
	now := j.env.Clock.Wall()
	for i := range records {
		records[i].Offset, records[i].Timestamp = ids.Offset(i), now
	}
	batch := record.Build(header, records)
	if _, err := j.leader.Append(&batch, replica.AcksAll, nil); err != nil {
		j.failAppends(err, dones...)
		return
	}
	j.uncommitted[len(j.uncommitted)-1].dones = dones // appended has just seen the batch
}

// failAppends answers appends that wrote nothing, once their callers have returned.
func (j *coordinatorContext) failAppends(err error, dones ...func(error)) {
	j.env.Clock.Soon(func() {
		if j.leader.Resigned() {
			err = kerr.NotCoordinator
		}
		for _, done := range dones {
			done(toCoordinatorError(err))
		}
	})
}

// toCoordinatorError puts a partition's refusal in the words that a coordinator's clients know.
func toCoordinatorError(err error) error {
	switch {
	case replica.IsLeaderChange(err):
		return kerr.NotCoordinator
	case errors.Is(err, kerr.NotEnoughReplicas), errors.Is(err, kerr.KafkaStorageError):
		return kerr.CoordinatorNotAvailable
	}
	return err
}

// onAppend sees every batch of the epoch: the machine's own, and markers.
func (j *coordinatorContext) onAppend(batch record.Batch) {
	j.uncommitted = append(j.uncommitted, uncommittedBatch{batch: batch})
	j.uncommittedBytes += len(batch.Bytes)
}

// replayCommitted applies what has been committed.
func (j *coordinatorContext) replayCommitted() {
	// Until the watermark reaches the epoch's start, the log may hold committed
	// records that are above it, which an earlier coordinator has acted on.
	if !j.loading && j.leader.HighWatermark() >= j.leader.EpochStartOffset() {
		j.loading = true
		j.env.Clock.Soon(func() { j.loadFrom(0) })
	}
	for j.loaded && len(j.uncommitted) > 0 && j.uncommitted[0].batch.NextOffset() <= j.leader.HighWatermark() {
		e := j.uncommitted[0]
		j.uncommitted[0] = uncommittedBatch{}
		j.uncommitted, j.uncommittedBytes = j.uncommitted[1:], j.uncommittedBytes-len(e.batch.Bytes)
		j.shard.Replay(e.batch)
		for _, done := range e.dones {
			done(nil)
		}
	}
}

func (j *coordinatorContext) unload() {
	var dones []func(error)
	for _, e := range j.uncommitted {
		dones = append(dones, e.dones...)
	}
	if len(dones) > 0 {
		j.guard.Reach(markLostWrites)
	}
	dones = append(dones, j.dones...)
	j.uncommitted, j.records, j.dones = nil, nil, nil
	for _, done := range dones {
		done(kerr.NotCoordinator)
	}
	j.shard.OnUnloaded()
}
