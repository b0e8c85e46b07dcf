package client

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// ErrAbandoned completes a batch whose delivery timeout has passed, or that cannot keep its
// sequence number because an earlier batch failed. The batch may still have been appended.
var ErrAbandoned = errors.New("given up")

// Batch is some records that a producer has been given for a partition, and what became of them.
type Batch struct {
	Partition Partition
	// Added and Ended are when the producer took the batch, and when it completed it.
	Added, Ended time.Duration
	Completed    bool
	// Err is nil after a success, which was at Offset of the topic with TopicID.
	// With acks=0 the offset is -1, and with old versions the id is zero.
	Err     error
	Offset  int64
	TopicID TopicID
	// PossibleAppends counts the attempts that may have been appended.
	PossibleAppends int
	// LastError is the error of the latest attempt that failed.
	LastError error
	// Resequenced says that an attempt which may have been appended had another sequence
	// number, which a leader of epoch RejectedInEpoch or later then rejected.
	Resequenced     bool
	RejectedInEpoch int32

	records  []record.Record
	bytes    []byte // nil until the batch has its sequence number
	sequence int32
	inFlight bool
}

// partitionQueue is a producer's batches for one partition, oldest first. A completed batch
// stays in it until those before it are completed too, since it still counts among the
// MaxInFlight that the partition remembers.
type partitionQueue struct {
	producer            *Producer
	partition           Partition
	batches             []*Batch
	identity            Identity
	nextSequence        int32
	failures            int
	retryAt             time.Duration
	firstBatchRejection rejectedAttempt
}

// rejectedAttempt says when and where a batch with sequence number 0 was last rejected.
type rejectedAttempt struct {
	sentAs  Identity
	address string
	at      time.Duration
}

// attempt is one sending of a batch.
type attempt struct {
	*partitionQueue
	batch  *Batch
	leader Leader
	sentAs Identity
	sentAt time.Duration
	// oldest says that all batches before this one had been completed when it was sent.
	oldest bool
}

func (q *partitionQueue) hasSequences() bool { return q.identity != NoIdentity }

// nextToSend returns the batch to send now, or nil. As in the Java client, a batch with a sequence
// number is retried only once it is the oldest, and nothing is sent past it meanwhile.
func (q *partitionQueue) nextToSend() *Batch {
	if q.producer.client.Now() < q.retryAt {
		return nil
	}
	for i, b := range q.batches[:min(len(q.batches), q.producer.options.InFlight)] {
		if b.Completed || b.inFlight {
			continue
		}
		if i > 0 && b.bytes != nil && q.hasSequences() {
			return nil
		}
		return b
	}
	return nil
}

func (q *partitionQueue) startAttempt(b *Batch, leader Leader) attempt {
	if b.bytes == nil {
		h := record.PlainHeader()
		h.Attributes = record.Attributes(q.producer.options.Codec)
		if q.producer.options.TransactionalID != "" {
			h.Attributes |= record.Transactional
		}
		if q.hasSequences() {
			h.Producer, h.ProducerEpoch, h.BaseSequence = ids.Producer(q.identity.ID), ids.ProducerEpoch(q.identity.Epoch), q.nextSequence
			b.sequence = q.nextSequence
			q.nextSequence += int32(len(b.records))
		}
		b.bytes = record.Build(h, b.records).Bytes
	}
	b.inFlight = true
	b.PossibleAppends++
	return attempt{partitionQueue: q, batch: b, leader: leader, sentAs: q.identity, sentAt: q.producer.client.Now(), oldest: b == q.batches[0]}
}

// rejectedBeforeAppend reports whether an attempt that failed with err was definitely not appended.
// NOT_LEADER_OR_FOLLOWER does not say that: it also ends a delayed produce.
func rejectedBeforeAppend(err error) bool {
	return OneOf(err, ErrNotSent, kerr.NotEnoughReplicas, kerr.MessageTooLarge, kerr.OutOfOrderSequenceNumber,
		kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.ConcurrentTransactions)
}

// handleResult completes the batch, or decides how to retry it.
func (a attempt) handleResult(offset int64, err error) {
	b, c := a.batch, a.producer.client
	if rejectedBeforeAppend(err) {
		b.PossibleAppends--
	}
	if b.Completed || a.sentAs != a.identity {
		return
	}
	if b.inFlight = false; err != nil {
		b.LastError = err
	}
	transactional := a.producer.options.TransactionalID != ""
	a.checkUnknownProducerID(err)
	outOfSequence := OneOf(err, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
	switch {
	case err == nil:
		if c.Versions.Version(kmsg.Produce) >= ByTopicID {
			b.TopicID = a.leader.TopicID
		}
		b.Offset, a.failures = offset, 0
		a.completeBatch(b, nil)
	case outOfSequence && !a.oldest:
		// The gap is an earlier batch, whose retry will close it.
	case outOfSequence && !transactional:
		a.bumpEpochAndResequence(a.leader.Epoch)
		a.retryLater(a.leader)
	case c.sticky && OneOf(err, kerr.RequestTimedOut, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend):
		a.retryLater(Leader{})
	case Retriable(err):
		a.retryLater(a.leader)
	default:
		if !errors.Is(err, kerr.MessageTooLarge) && (!transactional || !endsTransaction(err)) {
			c.ReportBadResponse("a write to %v failed: %w", a.partition, err)
		}
		a.abandonBatch(b, err)
	}
}

// checkUnknownProducerID reports UNKNOWN_PRODUCER_ID for a batch that was in flight behind a rejected
// first batch. These clients would recover from it, but librdkafka may not.
func (a attempt) checkUnknownProducerID(err error) {
	c := a.producer.client
	if _, answered := errors.AsType[*kerr.Error](err); answered && a.batch.sequence == 0 {
		a.firstBatchRejection = rejectedAttempt{a.sentAs, a.leader.Address, c.Now()}
	}
	if r := a.firstBatchRejection; errors.Is(err, kerr.UnknownProducerID) && r.sentAs == a.sentAs && r.address == a.leader.Address && a.sentAt < r.at {
		c.ReportBadResponse("a write to %v behind a refused first batch got %w", a.partition, err)
	}
}

// endsTransaction reports whether a transactional producer must abort, or is fenced, after err.
func endsTransaction(err error) bool {
	return OneOf(err, kerr.InvalidProducerEpoch, kerr.ProducerFenced, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping,
		kerr.TransactionAbortable, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
}

func (q *partitionQueue) retryLater(failed Leader) {
	c := q.producer.client
	c.Metadata.invalidateLeader(q.partition, failed)
	if q.retryAt <= c.Now() {
		q.failures++
		q.retryAt = c.Now() + c.backoffDuration(q.failures)
	}
}

func (q *partitionQueue) completeBatch(b *Batch, err error) {
	b.Completed, b.Err, b.Ended = true, err, q.producer.client.Now()
	b.records, b.bytes = nil, nil
	for len(q.batches) > 0 && q.batches[0].Completed {
		q.batches = q.batches[1:]
	}
}

// bumpEpochAndResequence starts the sequence numbers again in a new producer epoch, which an idempotent
// producer may take by itself (KIP-360). That is the only way on when a leader has no state for the
// earlier batches, as after the topic was deleted and created again.
func (q *partitionQueue) bumpEpochAndResequence(rejectedInEpoch int32) {
	q.identity.Epoch++
	q.nextSequence = 0
	for _, b := range q.batches {
		if b.PossibleAppends > 0 && !b.Completed && (!b.Resequenced || rejectedInEpoch < b.RejectedInEpoch) {
			b.Resequenced, b.RejectedInEpoch = true, rejectedInEpoch
		}
		b.bytes, b.inFlight = nil, false
	}
}

func (q *partitionQueue) expireOldestBatch() {
	if len(q.batches) > 0 && q.producer.client.Now()-q.batches[0].Added > q.producer.options.DeliveryTimeout {
		q.abandonBatch(q.batches[0], ErrAbandoned)
	}
}

// abandonBatch fails a batch, which leaves a gap in the sequence numbers. Later batches can have new
// numbers only if they were definitely not appended under the old, so the rest are abandoned too.
// A transactional producer may not bump its own epoch: it has to abort.
func (q *partitionQueue) abandonBatch(failed *Batch, err error) {
	q.completeBatch(failed, err)
	if !q.hasSequences() {
		return
	}
	transactional := q.producer.options.TransactionalID != ""
	for _, b := range q.batches {
		if !b.Completed && (b.PossibleAppends > 0 || transactional) {
			q.completeBatch(b, ErrAbandoned)
		}
	}
	if !transactional {
		q.bumpEpochAndResequence(-1)
	}
}
