package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
)

// The versions at which the transactional APIs gained what this producer needs. Under transaction
// version 2 (KIP-890) a write adds its partition implicitly, and every EndTxn bumps the epoch.
const (
	produceWithImplicitAdd         = 12
	txnOffsetCommitWithImplicitAdd = 5
	endTxnWithNextEpoch            = 5
	initWithIdentity               = 3
	txnOffsetCommitWithMember      = 3
	txnOffsetCommitByTopicID       = 6
	transactionVersionTwo          = 2
	transactionVersionFeature      = "transaction.version"
)

// TxnProducerOptions is how a transactional producer is set up.
type TxnProducerOptions struct {
	ID string
	// Timeout is how long the coordinator lets a transaction stay open, and
	// RetryTimeout how long the producer retries one request.
	Timeout, RetryTimeout time.Duration
	// Version2 has the producer use transaction version 2.
	Version2 bool
	// BumpEpochIfUnanswered has the producer take a new epoch after a request without a response. That
	// costs a round trip, and keeps a late request from ending the next transaction under version 1.
	BumpEpochIfUnanswered bool
}

// TxnProducer is a transactional producer, from its start until it stops or is fenced. A transaction
// is AddPartitions, Add and SendOffsets in any number, then AwaitWrites and Commit, and always Reset.
type TxnProducer struct {
	*Producer
	options TxnProducerOptions
	batches []*Batch
	// addedPartitions and addedGroups are those that the coordinator has been told of.
	addedPartitions []Partition
	addedGroups     []string
	inTransaction   bool
	// needsNewEpoch says that the next sequence numbers or the last outcome are unknown. requestUnanswered
	// says that an EndTxn or a TxnOffsetCommit of this epoch may still be in flight.
	needsNewEpoch, requestUnanswered bool
}

// NewTxnProducer returns a producer on which Init or Reset must be called first. It limits
// the versions that the client speaks to those of one transaction version.
func NewTxnProducer(c *Client, options TxnProducerOptions) *TxnProducer {
	c.Versions.AtLeast(kmsg.InitProducerID, initWithIdentity)
	c.Versions.AtLeast(kmsg.TxnOffsetCommit, txnOffsetCommitWithMember)
	for key, first := range map[kmsg.Key]int16{kmsg.Produce: produceWithImplicitAdd, kmsg.TxnOffsetCommit: txnOffsetCommitWithImplicitAdd, kmsg.EndTxn: endTxnWithNextEpoch} {
		if options.Version2 {
			c.Versions.AtLeast(key, first)
		} else {
			c.Versions.AtMost(key, first-1)
		}
	}
	return &TxnProducer{options: options, Producer: NewProducer(c, ProducerOptions{
		Acks: -1, TransactionalID: options.ID, InFlight: MaxInFlight, DeliveryTimeout: options.RetryTimeout,
	})}
}

// ErrUnknownOutcome is wrapped in the failure of a request that may have taken effect all the same.
var ErrUnknownOutcome = errors.New("unknown outcome")

// requestWithRetries repeats a request to a coordinator until it succeeds, fails for good, or
// RetryTimeout has passed. errorCode picks the error out of a response.
func (t *TxnProducer) requestWithRetries(kind CoordinatorKind, key string, request kmsg.Request, errorCode func(kmsg.Response) int16) error {
	c, mayHaveSucceeded := t.client, false
	for until := c.Now() + t.options.RetryTimeout; ; c.Backoff() {
		answer, err := c.Metadata.RequestCoordinator(kind, key, request)
		if err == nil {
			err = kerr.ErrorForCode(errorCode(answer))
		} else if !errors.Is(err, ErrNotSent) {
			mayHaveSucceeded = true
			t.requestUnanswered = t.requestUnanswered || request.Key() == kmsg.EndTxn.Int16() || request.Key() == kmsg.TxnOffsetCommit.Int16()
		}
		if OneOf(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable) {
			mayHaveSucceeded = true
			c.Metadata.ForgetCoordinator(kind, key)
		}
		again := Retriable(err) || errors.Is(err, kerr.ConcurrentTransactions)
		if !again && !endsTransaction(err) && !FencesMember(err) {
			c.ReportBadResponse("%s for %q failed: %w", kmsg.NameForKey(request.Key()), key, err)
		}
		switch {
		case err == nil:
			c.ResetBackoff()
			return nil
		case again && c.Now() < until:
		case mayHaveSucceeded:
			return fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
		default:
			return err
		}
	}
}

// FencesMember reports whether an offset commit failed because the membership is out of date.
func FencesMember(err error) bool {
	return OneOf(err, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.FencedInstanceID, kerr.GroupIDNotFound, kerr.StaleMemberEpoch, kerr.RebalanceInProgress)
}

func (t *TxnProducer) requestTxnCoordinator(request kmsg.Request, errorCode func(kmsg.Response) int16) error {
	return t.requestWithRetries(TransactionCoordinator, t.options.ID, request, errorCode)
}

func (t *TxnProducer) adoptIdentity(identity Identity) {
	if identity != t.identity {
		t.SetIdentity(identity)
		t.needsNewEpoch, t.requestUnanswered = false, false
	}
}

// Init sends InitProducerId. The first call fences earlier producers with the transactional id, and later ones bump the epoch.
func (t *TxnProducer) Init() error {
	request := &kmsg.InitProducerIDRequest{
		TransactionalID: &t.options.ID, TransactionTimeoutMillis: int32(t.options.Timeout.Milliseconds()), ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch,
	}
	err := t.requestTxnCoordinator(request, func(answer kmsg.Response) int16 {
		response := answer.(*kmsg.InitProducerIDResponse)
		if response.ErrorCode == 0 {
			t.adoptIdentity(Identity{response.ProducerID, response.ProducerEpoch})
			t.clearTransaction()
		}
		return response.ErrorCode
	})
	if err == nil && t.options.Version2 && t.client.Versions.Feature(transactionVersionFeature) != transactionVersionTwo {
		t.client.ReportBadResponse("the cluster does not offer transaction version %d", transactionVersionTwo)
	}
	return err
}

func (t *TxnProducer) clearTransaction() {
	t.batches, t.addedPartitions, t.addedGroups, t.inTransaction = nil, nil, nil, false
}

// LateEndTxnPossible reports whether a request from an earlier transaction may yet be taken
// for one of the next. Under transaction version 2 none may.
func (t *TxnProducer) LateEndTxnPossible() bool { return t.requestUnanswered && !t.options.Version2 }

// AddPartitions must come before a partition's first Add in a transaction.
func (t *TxnProducer) AddPartitions(partitions ...Partition) error {
	t.inTransaction = true
	request := &kmsg.AddPartitionsToTxnRequest{TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch}
	for _, p := range partitions {
		if !slices.Contains(t.addedPartitions, p) {
			t.addedPartitions = append(t.addedPartitions, p)
			request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: p.Topic, Partitions: []int32{p.Index}})
		}
	}
	if t.options.Version2 || len(request.Topics) == 0 {
		return nil
	}
	return t.requestTxnCoordinator(request, func(answer kmsg.Response) (code int16) {
		for _, topic := range answer.(*kmsg.AddPartitionsToTxnResponse).Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode != 0 && (code == 0 || code == kerr.OperationNotAttempted.Code) {
					code = p.ErrorCode
				}
			}
		}
		return code
	})
}

// Add queues a batch of the transaction.
func (t *TxnProducer) Add(p Partition, records []record.Record) *Batch {
	t.batches = append(t.batches, t.Producer.Add(p, records))
	return t.batches[len(t.batches)-1]
}

// SendOffsets makes a group's offsets part of the transaction.
func (t *TxnProducer) SendOffsets(group string, as Membership, offsets []CommittedOffset) error {
	t.inTransaction = true
	if !t.options.Version2 && !slices.Contains(t.addedGroups, group) {
		request := &kmsg.AddOffsetsToTxnRequest{TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch, Group: group}
		if err := t.requestTxnCoordinator(request, func(answer kmsg.Response) int16 { return answer.(*kmsg.AddOffsetsToTxnResponse).ErrorCode }); err != nil {
			return err
		}
		t.addedGroups = append(t.addedGroups, group)
	}
	if t.client.Versions.Version(kmsg.Metadata) < MetadataWithIDs {
		t.client.Versions.AtMost(kmsg.TxnOffsetCommit, txnOffsetCommitByTopicID-1)
	}
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch,
		Group: group, Generation: as.Epoch, MemberID: as.ID, InstanceID: as.InstanceID,
	}
	for _, o := range offsets {
		request.Topics = append(request.Topics, kmsg.TxnOffsetCommitRequestTopic{
			Topic: o.Partition.Topic, TopicID: t.client.Metadata.TopicID(o.Partition.Topic),
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: o.Partition.Index, Offset: o.Offset, LeaderEpoch: -1, Metadata: &o.Metadata}},
		})
	}
	return t.requestWithRetries(GroupCoordinator, group, request, func(answer kmsg.Response) (code int16) {
		for _, topic := range answer.(*kmsg.TxnOffsetCommitResponse).Topics {
			for _, p := range topic.Partitions {
				code = cmp.Or(code, p.ErrorCode)
			}
		}
		return code
	})
}

// AwaitWrites waits until every batch of the transaction is completed, and returns the first failure.
func (t *TxnProducer) AwaitWrites() error {
	t.Flush()
	for _, b := range t.batches {
		if b.Err != nil {
			return b.Err
		}
	}
	return nil
}

// Commit commits the transaction. AwaitWrites must have succeeded. Whatever the result, Reset comes next.
func (t *TxnProducer) Commit() error {
	err := t.endTxn(true)
	if errors.Is(err, ErrUnknownOutcome) {
		t.clearTransaction() // Do not abort what may be committed. A new epoch ends the transaction either way.
		t.needsNewEpoch = true
	}
	return err
}

func (t *TxnProducer) endTxn(commit bool) error {
	request := &kmsg.EndTxnRequest{TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch, Commit: commit}
	return t.requestTxnCoordinator(request, func(answer kmsg.Response) int16 {
		response := answer.(*kmsg.EndTxnResponse)
		if response.ErrorCode == 0 {
			if t.clearTransaction(); t.options.Version2 {
				t.adoptIdentity(Identity{response.ProducerID, response.ProducerEpoch})
			}
		}
		return response.ErrorCode
	})
}

// Reset aborts whatever is open, without waiting for writes in flight, and gets
// ready for the next transaction. After an error it can be called again, unless
// the producer is fenced.
func (t *TxnProducer) Reset() error {
	for _, q := range t.queues {
		if len(q.batches) > 0 {
			q.abandonBatch(q.batches[0], ErrAbandoned)
		}
	}
	t.needsNewEpoch = t.needsNewEpoch || slices.ContainsFunc(t.batches, func(b *Batch) bool { return b.Err != nil })
	if t.inTransaction && t.endTxn(false) != nil {
		t.clearTransaction()
		t.needsNewEpoch = true
	}
	if t.needsNewEpoch || t.requestUnanswered && t.options.BumpEpochIfUnanswered && !t.options.Version2 || t.identity == NoIdentity {
		return t.Init()
	}
	return nil
}
