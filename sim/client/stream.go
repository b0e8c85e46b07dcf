package client

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/ids"
	"quipu/core/record"
)

// ErrGivenUp ends a batch that ran out of time, or whose sequence number is in
// doubt because an earlier one failed.
var ErrGivenUp = errors.New("given up")

// Batch is some records on their way to a partition.
type Batch struct {
	Partition Partition
	// Added and Ended are when the producer took it, and when it was settled.
	Added, Ended time.Duration
	Settled      bool
	// Err is nil after a success, which was at Offset of the topic with that id.
	// With acks=0 the offset is -1, and with old versions the id is zero.
	Err    error
	Offset int64
	Topic  TopicID
	// Tries counts the attempts that may have been appended.
	Tries int
	// Setback is why the latest attempt that failed did so.
	Setback error
	// Renumbered says that one of those had another sequence number, which a
	// leader of epoch RefusedIn or later then refused.
	Renumbered bool
	RefusedIn  int32

	records  []record.Record
	bytes    []byte // nil until it is numbered
	sequence int32
	inFlight bool
}

// stream is a producer's batches for one partition, oldest first. A settled batch
// stays in the queue until those before it are, since it still takes one of the
// places that the partition remembers.
type stream struct {
	producer     *Producer
	partition    Partition
	queue        []*Batch
	identity     Identity
	nextSequence int32
	failures     int
	retryAt      time.Duration
	firstRefused refusedAttempt
}

// refusedAttempt says when and where a batch at sequence 0 was last refused.
type refusedAttempt struct {
	sentAs  Identity
	address string
	at      time.Duration
}

// attempt is one sending of a batch.
type attempt struct {
	*stream
	batch  *Batch
	leader Leader
	sentAs Identity
	sentAt time.Duration
	// first says that all batches before it had been acknowledged.
	first bool
}

func (s *stream) numbered() bool { return s.identity != NoIdentity }

// next is the batch to send now, if any. As in the Java client, a numbered batch
// is only retried once it is the oldest, and nothing is sent past it meanwhile.
func (s *stream) next() *Batch {
	if s.producer.client.Now() < s.retryAt {
		return nil
	}
	for i, b := range s.queue[:min(len(s.queue), s.producer.options.InFlight)] {
		if b.Settled || b.inFlight {
			continue
		}
		if i > 0 && b.bytes != nil && s.numbered() {
			return nil
		}
		return b
	}
	return nil
}

func (s *stream) attempt(b *Batch, leader Leader) attempt {
	if b.bytes == nil {
		h := record.Plain()
		h.Attributes = record.Attributes(s.producer.options.Codec)
		if s.producer.options.TransactionalID != "" {
			h.Attributes |= record.Transactional
		}
		if s.numbered() {
			h.Producer, h.ProducerEpoch, h.BaseSequence = ids.Producer(s.identity.ID), ids.ProducerEpoch(s.identity.Epoch), s.nextSequence
			b.sequence = s.nextSequence
			s.nextSequence += int32(len(b.records))
		}
		b.bytes = record.Build(h, b.records).Bytes
	}
	b.inFlight = true
	b.Tries++
	return attempt{stream: s, batch: b, leader: leader, sentAs: s.identity, sentAt: s.producer.client.Now(), first: b == s.queue[0]}
}

// refusedBeforeAppend reports whether an attempt that ended so surely left no
// trace. NOT_LEADER_OR_FOLLOWER does not say that: it also ends a wait for followers.
func refusedBeforeAppend(err error) bool {
	return OneOf(err, ErrNotSent, kerr.NotEnoughReplicas, kerr.MessageTooLarge, kerr.OutOfOrderSequenceNumber,
		kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.InvalidTxnState, kerr.ConcurrentTransactions)
}

func (a attempt) end(offset int64, err error) {
	b, c := a.batch, a.producer.client
	if refusedBeforeAppend(err) {
		b.Tries--
	}
	if b.Settled || a.sentAs != a.identity {
		return
	}
	if b.inFlight = false; err != nil {
		b.Setback = err
	}
	transactional := a.producer.options.TransactionalID != ""
	a.checkOrder(err)
	outOfStep := OneOf(err, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
	switch {
	case err == nil:
		if c.Versions.Version(kmsg.Produce) >= ByTopicID {
			b.Topic = a.leader.Topic
		}
		b.Offset, a.failures = offset, 0
		a.settle(b, nil)
	case outOfStep && !a.first:
		// The gap is an earlier batch, whose retry will close it.
	case outOfStep && !transactional:
		a.renumber(a.leader.Epoch)
		a.retryLater(a.leader)
	case c.clings && OneOf(err, kerr.RequestTimedOut, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend):
		a.retryLater(Leader{})
	case Retriable(err):
		a.retryLater(a.leader)
	default:
		if !errors.Is(err, kerr.MessageTooLarge) && (!transactional || !endsTransaction(err)) {
			c.Complain("a write to %v failed: %w", a.partition, err)
		}
		a.giveUp(b, err)
	}
}

// checkOrder complains of UNKNOWN_PRODUCER_ID for a batch that was on its way behind a refused
// first one. These clients would get over it, but librdkafka may not.
func (a attempt) checkOrder(err error) {
	c := a.producer.client
	if _, answered := errors.AsType[*kerr.Error](err); answered && a.batch.sequence == 0 {
		a.firstRefused = refusedAttempt{a.sentAs, a.leader.Address, c.Now()}
	}
	if r := a.firstRefused; errors.Is(err, kerr.UnknownProducerID) && r.sentAs == a.sentAs && r.address == a.leader.Address && a.sentAt < r.at {
		c.Complain("a write to %v behind a refused first batch got %w", a.partition, err)
	}
}

func endsTransaction(err error) bool {
	return OneOf(err, kerr.InvalidProducerEpoch, kerr.ProducerFenced, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping,
		kerr.TransactionAbortable, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID)
}

func (s *stream) retryLater(failed Leader) {
	c := s.producer.client
	c.Cluster.doubt(s.partition, failed)
	if s.retryAt <= c.Now() {
		s.failures++
		s.retryAt = c.Now() + c.pause(s.failures)
	}
}

func (s *stream) settle(b *Batch, err error) {
	b.Settled, b.Err, b.Ended = true, err, s.producer.client.Now()
	b.records, b.bytes = nil, nil
	for len(s.queue) > 0 && s.queue[0].Settled {
		s.queue = s.queue[1:]
	}
}

// renumber starts the sequence over in a new epoch, which an idempotent producer
// may take by itself. It is the way on when a leader has no memory of the batches
// before, as after the topic was deleted and made again.
func (s *stream) renumber(refusedIn int32) {
	s.identity.Epoch++
	s.nextSequence = 0
	for _, b := range s.queue {
		if b.Tries > 0 && !b.Settled && (!b.Renumbered || refusedIn < b.RefusedIn) {
			b.Renumbered, b.RefusedIn = true, refusedIn
		}
		b.bytes, b.inFlight = nil, false
	}
}

func (s *stream) expire() {
	if len(s.queue) > 0 && s.producer.client.Now()-s.queue[0].Added > s.producer.options.DeliveryTimeout {
		s.giveUp(s.queue[0], ErrGivenUp)
	}
}

// giveUp ends a batch, and so leaves a hole in the sequence. Those after it can
// have new numbers only if they surely have not been appended under the old.
// A transactional producer's epoch is not its own to raise: it has to abort.
func (s *stream) giveUp(failed *Batch, err error) {
	s.settle(failed, err)
	if !s.numbered() {
		return
	}
	transactional := s.producer.options.TransactionalID != ""
	for _, b := range s.queue {
		if !b.Settled && (b.Tries > 0 || transactional) {
			s.settle(b, ErrGivenUp)
		}
	}
	if !transactional {
		s.renumber(-1)
	}
}
