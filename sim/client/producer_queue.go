package client

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// ErrAbandoned ends a batch that ran out of time, or whose sequence number is in
// doubt because an earlier one failed.
var ErrAbandoned = errors.New("given up")

// Batch is some records on their way to a partition.
type Batch struct {
	Partition Partition
	// Added and Ended are when the producer took it, and when it was settled.
	Added, Ended time.Duration
	Completed    bool
	// Err is nil after a success, which was at Offset of the topic with that id.
	// With acks=0 the offset is -1, and with old versions the id is zero.
	Err     error
	Offset  int64
	TopicID TopicID
	// PossibleAppends counts the attempts that may have been appended.
	PossibleAppends int
	// LastError is why the latest attempt that failed did so.
	LastError error
	// Resequenced says that one of those had another sequence number, which a
	// leader of epoch RejectedInEpoch or later then refused.
	Resequenced     bool
	RejectedInEpoch int32

	records  []record.Record
	bytes    []byte // nil until it is numbered
	sequence int32
	inFlight bool
}

// partitionQueue is a producer's batches for one partition, oldest first. A settled batch
// stays in the queue until those before it are, since it still takes one of the
// places that the partition remembers.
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

// rejectedAttempt says when and where a batch at sequence 0 was last refused.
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
	// oldest says that all batches before it had been acknowledged.
	oldest bool
}

func (s *partitionQueue) hasSequences() bool { return s.identity != NoIdentity }

// nextToSend is the batch to send now, if any. As in the Java client, a numbered batch
// is only retried once it is the oldest, and nothing is sent past it meanwhile.
func (s *partitionQueue) nextToSend() *Batch {
	if s.producer.client.Now() < s.retryAt {
		return nil
	}
	for i, b := range s.batches[:min(len(s.batches), s.producer.options.InFlight)] {
		if b.Completed || b.inFlight {
			continue
		}
		if i > 0 && b.bytes != nil && s.hasSequences() {
			return nil
		}
		return b
	}
	return nil
}

func (s *partitionQueue) startAttempt(b *Batch, leader Leader) attempt {
	if b.bytes == nil {
		h := record.PlainHeader()
		h.Attributes = record.Attributes(s.producer.options.Codec)
		if s.producer.options.TransactionalID != "" {
			h.Attributes |= record.Transactional
		}
		if s.hasSequences() {
			h.Producer, h.ProducerEpoch, h.BaseSequence = ids.Producer(s.identity.ID), ids.ProducerEpoch(s.identity.Epoch), s.nextSequence
			b.sequence = s.nextSequence
			s.nextSequence += int32(len(b.records))
		}
		b.bytes = record.Build(h, b.records).Bytes
	}
	b.inFlight = true
	b.PossibleAppends++
	return attempt{partitionQueue: s, batch: b, leader: leader, sentAs: s.identity, sentAt: s.producer.client.Now(), oldest: b == s.batches[0]}
}

// rejectedBeforeAppend reports whether an attempt that ended so surely left no
// trace. NOT_LEADER_OR_FOLLOWER does not say that: it also ends a wait for followers.
func rejectedBeforeAppend(err error) bool {
	return OneOf(err, ErrNotSent, kerr.NotEnoughReplicas, kerr.MessageTooLarge, kerr.OutOfOrderSequenceNumber,
		kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.ConcurrentTransactions)
}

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
	outOfStep := OneOf(err, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
	switch {
	case err == nil:
		if c.Versions.Version(kmsg.Produce) >= ByTopicID {
			b.TopicID = a.leader.TopicID
		}
		b.Offset, a.failures = offset, 0
		a.completeBatch(b, nil)
	case outOfStep && !a.oldest:
		// The gap is an earlier batch, whose retry will close it.
	case outOfStep && !transactional:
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

// checkUnknownProducerID complains of UNKNOWN_PRODUCER_ID for a batch that was on its way behind a refused
// first one. These clients would get over it, but librdkafka may not.
func (a attempt) checkUnknownProducerID(err error) {
	c := a.producer.client
	if _, answered := errors.AsType[*kerr.Error](err); answered && a.batch.sequence == 0 {
		a.firstBatchRejection = rejectedAttempt{a.sentAs, a.leader.Address, c.Now()}
	}
	if r := a.firstBatchRejection; errors.Is(err, kerr.UnknownProducerID) && r.sentAs == a.sentAs && r.address == a.leader.Address && a.sentAt < r.at {
		c.ReportBadResponse("a write to %v behind a refused first batch got %w", a.partition, err)
	}
}

func endsTransaction(err error) bool {
	return OneOf(err, kerr.InvalidProducerEpoch, kerr.ProducerFenced, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping,
		kerr.TransactionAbortable, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
}

func (s *partitionQueue) retryLater(failed Leader) {
	c := s.producer.client
	c.Metadata.invalidateLeader(s.partition, failed)
	if s.retryAt <= c.Now() {
		s.failures++
		s.retryAt = c.Now() + c.backoffDuration(s.failures)
	}
}

func (s *partitionQueue) completeBatch(b *Batch, err error) {
	b.Completed, b.Err, b.Ended = true, err, s.producer.client.Now()
	b.records, b.bytes = nil, nil
	for len(s.batches) > 0 && s.batches[0].Completed {
		s.batches = s.batches[1:]
	}
}

// bumpEpochAndResequence starts the sequence over in a new epoch, which an idempotent producer
// may take by itself. It is the way on when a leader has no memory of the batches
// before, as after the topic was deleted and made again.
func (s *partitionQueue) bumpEpochAndResequence(refusedIn int32) {
	s.identity.Epoch++
	s.nextSequence = 0
	for _, b := range s.batches {
		if b.PossibleAppends > 0 && !b.Completed && (!b.Resequenced || refusedIn < b.RejectedInEpoch) {
			b.Resequenced, b.RejectedInEpoch = true, refusedIn
		}
		b.bytes, b.inFlight = nil, false
	}
}

func (s *partitionQueue) expireOldestBatch() {
	if len(s.batches) > 0 && s.producer.client.Now()-s.batches[0].Added > s.producer.options.DeliveryTimeout {
		s.abandonBatch(s.batches[0], ErrAbandoned)
	}
}

// abandonBatch ends a batch, and so leaves a hole in the sequence. Those after it can
// have new numbers only if they surely have not been appended under the old.
// A transactional producer's epoch is not its own to raise: it has to abort.
func (s *partitionQueue) abandonBatch(failed *Batch, err error) {
	s.completeBatch(failed, err)
	if !s.hasSequences() {
		return
	}
	transactional := s.producer.options.TransactionalID != ""
	for _, b := range s.batches {
		if !b.Completed && (b.PossibleAppends > 0 || transactional) {
			s.completeBatch(b, ErrAbandoned)
		}
	}
	if !transactional {
		s.bumpEpochAndResequence(-1)
	}
}
