package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/record"
)

// The first versions of transaction version 2, and of what came before it.
const (
	produceThatJoins        = 12
	offsetCommitThatJoins   = 5
	endWithNextEpoch        = 5
	initWithIdentity        = 3
	offsetCommitWithMember  = 3
	offsetCommitByTopicID   = 6
	transactionVersionTwo   = 2
	transactionVersionLabel = "transaction.version"
)

// TransactorOptions is how a transactional producer is set up.
type TransactorOptions struct {
	ID string
	// Timeout is how long the coordinator lets a transaction stay open, and
	// Patience how long the producer retries one step.
	Timeout, Patience time.Duration
	// Modern has it use transaction version 2.
	Modern bool
	// Wary has it take a new epoch whenever a request has gone unanswered, which
	// closes the older protocol's gap at the price of a round trip.
	Wary bool
}

// Transactor is one life of a transactional producer.
type Transactor struct {
	*Producer
	options TransactorOptions
	batches []*Batch
	// added holds the partitions and groups that the coordinator has been told of.
	added  []Partition
	groups []string
	begun  bool
	// broken says that the sequence numbers or the outcome are in doubt, and
	// haunted that a request of this epoch may still be on its way.
	broken, haunted bool
}

// NewTransactor makes a producer that has yet to Init. It settles which
// versions the client speaks.
func NewTransactor(c *Client, options TransactorOptions) *Transactor {
	c.Versions.AtLeast(kmsg.InitProducerID, initWithIdentity)
	c.Versions.AtLeast(kmsg.TxnOffsetCommit, offsetCommitWithMember)
	for key, first := range map[kmsg.Key]int16{kmsg.Produce: produceThatJoins, kmsg.TxnOffsetCommit: offsetCommitThatJoins, kmsg.EndTxn: endWithNextEpoch} {
		if options.Modern {
			c.Versions.AtLeast(key, first)
		} else {
			c.Versions.AtMost(key, first-1)
		}
	}
	return &Transactor{options: options, Producer: NewProducer(c, ProducerOptions{
		Acks: -1, TransactionalID: options.ID, InFlight: MaxInFlight, DeliveryTimeout: options.Patience,
	})}
}

// ErrInDoubt marks a failed step that may have taken effect all the same.
var ErrInDoubt = errors.New("in doubt")

// insist repeats a request to a coordinator until it has a final answer, or
// patience runs out. Outcome picks the error out of an answer.
func (t *Transactor) insist(kind CoordinatorKind, key string, request kmsg.Request, outcome func(kmsg.Response) int16) error {
	c, doubt := t.client, false
	for until := c.Now() + t.options.Patience; ; c.Backoff() {
		answer, err := c.Cluster.AskCoordinator(kind, key, request)
		if err == nil {
			err = kerr.ErrorForCode(outcome(answer))
		} else if !errors.Is(err, ErrNotSent) {
			doubt = true
			t.haunted = t.haunted || request.Key() == kmsg.EndTxn.Int16() || request.Key() == kmsg.TxnOffsetCommit.Int16()
		}
		if OneOf(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable) {
			doubt = true
			c.Cluster.ForgetCoordinator(kind, key)
		}
		again := Retriable(err) || errors.Is(err, kerr.ConcurrentTransactions)
		if !again && !endsTransaction(err) && !FencesMember(err) {
			c.Complain("%s for %q failed: %w", kmsg.NameForKey(request.Key()), key, err)
		}
		switch {
		case err == nil:
			c.Succeeded()
			return nil
		case again && c.Now() < until:
		case doubt:
			return fmt.Errorf("%w: %w", ErrInDoubt, err)
		default:
			return err
		}
	}
}

// FencesMember reports whether offsets were refused because the membership is out of date.
func FencesMember(err error) bool {
	return OneOf(err, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.FencedInstanceID, kerr.GroupIDNotFound, kerr.StaleMemberEpoch, kerr.RebalanceInProgress)
}

func (t *Transactor) ask(request kmsg.Request, outcome func(kmsg.Response) int16) error {
	return t.insist(TransactionCoordinator, t.options.ID, request, outcome)
}

func (t *Transactor) become(identity Identity) {
	if identity != t.identity {
		t.SetIdentity(identity)
		t.broken, t.haunted = false, false
	}
}

// Init takes over the transactional id or, from the second call, takes a new epoch.
func (t *Transactor) Init() error {
	request := &kmsg.InitProducerIDRequest{
		TransactionalID: &t.options.ID, TransactionTimeoutMillis: int32(t.options.Timeout.Milliseconds()), ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch,
	}
	err := t.ask(request, func(answer kmsg.Response) int16 {
		response := answer.(*kmsg.InitProducerIDResponse)
		if response.ErrorCode == 0 {
			t.become(Identity{response.ProducerID, response.ProducerEpoch})
			t.forget()
		}
		return response.ErrorCode
	})
	if err == nil && t.options.Modern && t.client.Versions.Feature(transactionVersionLabel) != transactionVersionTwo {
		t.client.Complain("the cluster does not offer transaction version %d", transactionVersionTwo)
	}
	return err
}

func (t *Transactor) forget() { t.batches, t.added, t.groups, t.begun = nil, nil, nil, false }

// Haunted reports whether a request from an earlier transaction may yet be taken
// for one of the next. Under transaction version 2 none may.
func (t *Transactor) Haunted() bool { return t.haunted && !t.options.Modern }

// Enlist must come before a partition's first Add in a transaction.
func (t *Transactor) Enlist(partitions ...Partition) error {
	t.begun = true
	request := &kmsg.AddPartitionsToTxnRequest{TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch}
	for _, p := range partitions {
		if !slices.Contains(t.added, p) {
			t.added = append(t.added, p)
			request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: p.Topic, Partitions: []int32{p.Index}})
		}
	}
	if t.options.Modern || len(request.Topics) == 0 {
		return nil
	}
	return t.ask(request, func(answer kmsg.Response) (code int16) {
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
func (t *Transactor) Add(p Partition, records []record.Record) *Batch {
	t.batches = append(t.batches, t.Producer.Add(p, records))
	return t.batches[len(t.batches)-1]
}

// SendOffsets makes a group's offsets part of the transaction.
func (t *Transactor) SendOffsets(group string, as Membership, offsets []Committed) error {
	t.begun = true
	if !t.options.Modern && !slices.Contains(t.groups, group) {
		request := &kmsg.AddOffsetsToTxnRequest{TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch, Group: group}
		if err := t.ask(request, func(answer kmsg.Response) int16 { return answer.(*kmsg.AddOffsetsToTxnResponse).ErrorCode }); err != nil {
			return err
		}
		t.groups = append(t.groups, group)
	}
	if t.client.Versions.Version(kmsg.Metadata) < MetadataWithIDs {
		t.client.Versions.AtMost(kmsg.TxnOffsetCommit, offsetCommitByTopicID-1)
	}
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch,
		Group: group, Generation: as.Epoch, MemberID: as.ID, InstanceID: as.Instance,
	}
	for _, o := range offsets {
		request.Topics = append(request.Topics, kmsg.TxnOffsetCommitRequestTopic{
			Topic: o.Partition.Topic, TopicID: t.client.Cluster.TopicID(o.Partition.Topic),
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: o.Partition.Index, Offset: o.Offset, LeaderEpoch: -1, Metadata: &o.Metadata}},
		})
	}
	return t.insist(GroupCoordinator, group, request, func(answer kmsg.Response) (code int16) {
		for _, topic := range answer.(*kmsg.TxnOffsetCommitResponse).Topics {
			for _, p := range topic.Partitions {
				code = cmp.Or(code, p.ErrorCode)
			}
		}
		return code
	})
}

// Written waits for every batch, and gives the first failure.
func (t *Transactor) Written() error {
	t.Flush()
	for _, b := range t.batches {
		if b.Err != nil {
			return b.Err
		}
	}
	return nil
}

// Commit follows a Written that succeeded. Whatever its result, Reset comes next.
func (t *Transactor) Commit() error {
	err := t.end(true)
	if errors.Is(err, ErrInDoubt) {
		t.forget() // An abort could not say which way it went, but a new epoch settles it.
		t.broken = true
	}
	return err
}

func (t *Transactor) end(commit bool) error {
	request := &kmsg.EndTxnRequest{TransactionalID: t.options.ID, ProducerID: t.identity.ID, ProducerEpoch: t.identity.Epoch, Commit: commit}
	return t.ask(request, func(answer kmsg.Response) int16 {
		response := answer.(*kmsg.EndTxnResponse)
		if response.ErrorCode == 0 {
			if t.forget(); t.options.Modern {
				t.become(Identity{response.ProducerID, response.ProducerEpoch})
			}
		}
		return response.ErrorCode
	})
}

// Reset aborts whatever is open, without waiting for writes in flight, and gets
// ready for the next transaction. After an error it can be called again, unless
// the producer is fenced.
func (t *Transactor) Reset() error {
	for _, s := range t.streams {
		if len(s.queue) > 0 {
			s.giveUp(s.queue[0], ErrGivenUp)
		}
	}
	t.broken = t.broken || slices.ContainsFunc(t.batches, func(b *Batch) bool { return b.Err != nil })
	if t.begun && t.end(false) != nil {
		t.forget()
		t.broken = true
	}
	if t.broken || t.haunted && t.options.Wary && !t.options.Modern || t.identity == NoIdentity {
		return t.Init()
	}
	return nil
}
