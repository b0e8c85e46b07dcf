package runtime

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/replication/replica"
	"quipu/core/storage/record"
)

const (
	// MaxAppendBytes bounds the keys and values of one append.
	MaxAppendBytes = 16 << 20
	// fullBatchBytes is the size at which a batch takes no further appends.
	fullBatchBytes = 256 << 10
	// maxUncommittedBytes bounds the batches that wait for the high watermark. Past it, appends fail.
	maxUncommittedBytes = 64 << 20
)

var markLostWrites = guard.NewMark("coordinator: a coordinator resigns with writes in flight")

// coordinatorContext connects one shard to its partition's leader. It implements [Log].
type coordinatorContext struct {
	env    env.Env
	guard  *guard.Guard
	verify Verifier
	leader *replica.Leader
	shard  Shard

	// loading is set when the load starts, and loaded when it has ended.
	loading, loaded bool
	// The appends of this turn of the event loop. They share one batch, and so one fsync.
	records   []record.Record
	callbacks []func(error)
	bytes     int
	// uncommitted holds the batches of this epoch that have not been replayed, in order.
	uncommitted      []uncommittedBatch
	uncommittedBytes int

	// lastWrittenOffset is the offset after the last batch appended in this epoch, and
	// lastCommittedOffset the one after the last such batch replayed. Both start at the epoch's start
	// offset.
	//
	// Invariant: lastCommittedOffset <= lastWrittenOffset, and neither falls.
	lastWrittenOffset, lastCommittedOffset ids.Offset
}

type uncommittedBatch struct {
	batch     record.Batch
	callbacks []func(error)
}

func (c *coordinatorContext) Epoch() ids.LeaderEpoch { return c.leader.Epoch() }

func (c *coordinatorContext) ConfirmLeadership(done func(error)) {
	c.leader.ConfirmLeadership(func(err error) { done(toCoordinatorError(err)) })
}

func (c *coordinatorContext) Append(records []record.Record, done func(error)) {
	size, err := appendSize(records)
	if err != nil {
		c.failAppends(err, done)
		return
	}
	if c.bytes+size > fullBatchBytes {
		c.flushBatch()
	}
	if len(c.callbacks) == 0 {
		c.env.Clock.Soon(c.flushBatch)
	}
	c.records, c.callbacks, c.bytes = append(c.records, records...), append(c.callbacks, done), c.bytes+size
}

func (c *coordinatorContext) AppendTransactional(t Transaction, records []record.Record, done func(error)) {
	if _, err := appendSize(records); err != nil || c.leader.Resigned() {
		c.failAppends(err, done)
		return
	}
	c.verify(c.leader, t, func(err error) {
		if err != nil {
			c.failAppends(err, done)
			return
		}
		c.flushBatch()
		header := record.PlainHeader()
		header.Attributes, header.Producer, header.ProducerEpoch = record.Transactional, t.Producer, t.Epoch
		c.appendBatch(header, slices.Clone(records), done)
	})
}

func appendSize(records []record.Record) (size int, err error) {
	if len(records) == 0 {
		assert.Failf("a coordinator appends no records")
	}
	for _, r := range records {
		size += len(r.Key) + len(r.Value)
	}
	if size > MaxAppendBytes {
		return 0, apierr.New(kerr.MessageTooLarge, "the change takes %d bytes, and the limit is %d", size, MaxAppendBytes)
	}
	return size, nil
}

// flushBatch appends the records that have gathered in this turn of the loop.
func (c *coordinatorContext) flushBatch() {
	if records, callbacks := c.records, c.callbacks; len(callbacks) > 0 {
		c.records, c.callbacks, c.bytes = nil, nil, 0
		c.appendBatch(record.PlainHeader(), records, callbacks...)
	}
}

func (c *coordinatorContext) appendBatch(header record.Header, records []record.Record, callbacks ...func(error)) {
	if c.uncommittedBytes > maxUncommittedBytes {
		c.failAppends(kerr.CoordinatorNotAvailable, callbacks...)
		return
	}
	now := c.env.Clock.Wall()
	for i := range records {
		records[i].Offset, records[i].Timestamp = ids.Offset(i), now
	}
	batch := record.Build(header, records)
	if _, err := c.leader.Append(&batch, replica.AcksAll, nil); err != nil {
		c.failAppends(err, callbacks...)
		return
	}
	c.uncommitted[len(c.uncommitted)-1].callbacks = callbacks // leader.Append has called onAppend
}

// failAppends answers appends that wrote nothing. It does so later, so that no callback runs inside
// its own Append.
func (c *coordinatorContext) failAppends(err error, callbacks ...func(error)) {
	c.env.Clock.Soon(func() {
		if c.leader.Resigned() {
			err = kerr.NotCoordinator
		}
		for _, done := range callbacks {
			done(toCoordinatorError(err))
		}
	})
}

// toCoordinatorError turns a partition's API error into one that a coordinator's clients know to
// retry.
func toCoordinatorError(err error) error {
	switch {
	case replica.IsLeaderChange(err):
		return kerr.NotCoordinator
	case errors.Is(err, kerr.NotEnoughReplicas), errors.Is(err, kerr.KafkaStorageError):
		return kerr.CoordinatorNotAvailable
	}
	return err
}

// onAppend queues every batch that the leader appends in this epoch: the shard's own, and
// transaction markers.
func (c *coordinatorContext) onAppend(batch record.Batch) {
	if batch.BaseOffset < c.lastWrittenOffset {
		assert.Failf("a coordinator's batch at offset %d is below its last written offset %d", batch.BaseOffset, c.lastWrittenOffset)
	}
	c.lastWrittenOffset = batch.NextOffset()
	c.uncommitted = append(c.uncommitted, uncommittedBatch{batch: batch})
	c.uncommittedBytes += len(batch.Bytes)
}

// replayCommitted starts the load once that is safe, and after it replays the batches that the high
// watermark has passed.
func (c *coordinatorContext) replayCommitted() {
	// A new leader's high watermark may lag. Until it reaches the epoch's start offset, the log may
	// hold records above it that an earlier coordinator has acknowledged, and a load would miss them.
	if !c.loading && c.leader.HighWatermark() >= c.leader.EpochStartOffset() {
		c.loading = true
		c.env.Clock.Soon(func() { c.loadFrom(0) })
	}
	for c.loaded && len(c.uncommitted) > 0 && c.uncommitted[0].batch.NextOffset() <= c.leader.HighWatermark() {
		head := c.uncommitted[0]
		c.uncommitted[0] = uncommittedBatch{}
		c.uncommitted, c.uncommittedBytes = c.uncommitted[1:], c.uncommittedBytes-len(head.batch.Bytes)
		c.advanceCommittedOffset(head.batch.NextOffset())
		c.shard.Replay(head.batch)
		for _, done := range head.callbacks {
			done(nil)
		}
	}
}

func (c *coordinatorContext) advanceCommittedOffset(offset ids.Offset) {
	if offset < c.lastCommittedOffset || offset > c.lastWrittenOffset {
		assert.Failf("a coordinator's last committed offset goes from %d to %d, and its last written offset is %d", c.lastCommittedOffset, offset, c.lastWrittenOffset)
	}
	c.lastCommittedOffset = offset
}

// unload fails the appends that are under way with NOT_COORDINATOR, and ends the shard.
func (c *coordinatorContext) unload() {
	var callbacks []func(error)
	for _, head := range c.uncommitted {
		callbacks = append(callbacks, head.callbacks...)
	}
	if len(callbacks) > 0 {
		c.guard.Cover(markLostWrites)
	}
	callbacks = append(callbacks, c.callbacks...)
	c.uncommitted, c.records, c.callbacks = nil, nil, nil
	for _, done := range callbacks {
		done(kerr.NotCoordinator)
	}
	c.shard.OnUnloaded()
}
