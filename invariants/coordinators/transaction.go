package coordinators

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file is the protocol of KIP-98, KIP-360 and KIP-890 as steps on a transactional id's state.

// lastEpoch is the highest that a producer is given. After it comes a new producer id.
const lastEpoch = math.MaxInt16 - 1

// endTxnBumpsEpoch is the first version of EndTxn under transaction version 2.
const endTxnBumpsEpoch = 5

// newProducer stands for a producer id that the coordinator is to choose.
var newProducer = producerEpoch{ID: math.MinInt64}

// transaction is the state of a transactional id. Steps work on copies.
type transaction struct {
	storedTransaction
	partitions []partition
}

func (t transaction) isPrepared() bool { return t.State == prepareCommit || t.State == prepareAbort }

func (t transaction) isOpen() bool { return t.State == ongoing || t.isPrepared() }

func (t transaction) endedWith(commit bool) bool {
	if commit {
		return t.State == prepareCommit || t.State == completeCommit
	}
	return t.State == prepareAbort || t.State == completeAbort
}

// missedAnswer reports whether a producer has only missed the answer that gave it the present epoch.
func (t transaction) missedAnswer(p producerEpoch) bool {
	return t.State != dead && p != noProducer && p == t.Previous
}

func (t transaction) fencing(p producerEpoch) *kerr.Error {
	switch {
	case t.State == dead:
		return kerr.InvalidProducerIDMapping
	case p == t.Current:
		return nil
	case p.ID == t.Current.ID || t.missedAnswer(p):
		return kerr.ProducerFenced
	}
	return kerr.InvalidProducerIDMapping
}

func (t transaction) bumped(previous producerEpoch) transaction {
	if t.Previous = previous; t.State == dead || t.Current.Epoch >= lastEpoch {
		t.Current = newProducer
	} else {
		t.Current.Epoch++
	}
	return t
}

// decided is an ongoing transaction with its outcome fixed, in the same epoch.
func (t transaction) decided(commit bool) transaction {
	if t.State, t.Marker = prepareAbort, t.Current; commit {
		t.State = prepareCommit
	}
	return t
}

// decidedAndBumped has markers of the next epoch, which fence the transaction's late writes.
func (t transaction) decidedAndBumped(commit bool, previous producerEpoch) transaction {
	next := t.bumped(previous).decided(commit)
	next.Marker = producerEpoch{t.Current.ID, t.Current.Epoch + 1}
	return next
}

// completed is a prepared transaction once its markers are written.
func (t transaction) completed() transaction {
	t.State, t.partitions = t.State+completeCommit-prepareCommit, nil
	return t
}

// begun is a transaction with more partitions, which begins with the first.
func (t transaction) begun(partitions ...partition) transaction {
	if t.State != ongoing {
		t.State, t.Previous = ongoing, noProducer
	}
	t.partitions = distinct(slices.Concat(t.partitions, partitions))
	return t
}

// step is what a request does to a state: the next one, and the error. CONCURRENT_TRANSACTIONS says that it must wait.
type step func(transaction) (transaction, *kerr.Error)

func initStep(r *kmsg.InitProducerIDRequest) step {
	p := producerEpoch{r.ProducerID, r.ProducerEpoch}
	return func(t transaction) (transaction, *kerr.Error) {
		switch {
		case t.State != dead && p != noProducer && p != t.Current && !t.missedAnswer(p):
			return t, kerr.ProducerFenced
		case t.isPrepared():
			return t, kerr.ConcurrentTransactions
		case t.State == ongoing:
			return t.decidedAndBumped(false, p), kerr.ConcurrentTransactions
		case !t.missedAnswer(p):
			t = t.bumped(p)
		}
		t.State, t.TimeoutMs = empty, r.TransactionTimeoutMillis
		return t, nil
	}
}

func addStep(p producerEpoch, partitions []partition) step {
	return func(t transaction) (transaction, *kerr.Error) {
		switch err := t.fencing(p); {
		case err != nil:
			return t, err
		case t.isPrepared():
			return t, kerr.ConcurrentTransactions
		}
		return t.begun(partitions...), nil
	}
}

func endStep(r *kmsg.EndTxnRequest) step {
	p, bumps := producerEpoch{r.ProducerID, r.ProducerEpoch}, r.Version >= endTxnBumpsEpoch
	return func(t transaction) (transaction, *kerr.Error) {
		switch err := t.fencing(p); {
		case bumps && t.missedAnswer(p) && t.endedWith(r.Commit):
			return t, nil
		case bumps && t.missedAnswer(p) && t.endedWith(true):
			return t, kerr.InvalidTxnState
		case err != nil:
			return t, err
		case t.State == ongoing && bumps:
			return t.decidedAndBumped(r.Commit, p), nil
		case t.State == ongoing:
			return t.decided(r.Commit), nil
		case !bumps && t.endedWith(r.Commit):
			return t, nil
		case !bumps || r.Commit:
			return t, kerr.InvalidTxnState
		case t.isPrepared():
			return t, kerr.ConcurrentTransactions
		}
		// A producer cannot know whether a write that failed has begun a transaction, so it may abort with none open.
		t = t.bumped(p)
		t.State = completeAbort
		return t, nil
	}
}

// stepOf gives the step of a call, with the topics that its node had. For a request that is invalid in any state, it gives the error.
func (c *Checker) stepOf(call *Call) (step, *kerr.Error) {
	const maxTransactionalIDBytes = 4096
	var s step
	switch r := call.Request.(type) {
	case *kmsg.InitProducerIDRequest:
		if (r.ProducerID == -1) != (r.ProducerEpoch == -1) || *r.TransactionalID == "" {
			return nil, kerr.InvalidRequest
		}
		if timeout := milliseconds(r.TransactionTimeoutMillis); timeout <= 0 || timeout > c.terms.Duration("transaction.max.timeout.ms") {
			return nil, kerr.InvalidTransactionTimeout
		}
		s = initStep(r)
	case *kmsg.AddPartitionsToTxnRequest:
		var partitions []partition
		for _, t := range r.Topics {
			existing := call.topics.existing(t.Topic, t.Partitions)
			if partitions = append(partitions, existing...); len(existing) < len(t.Partitions) && call.topics == call.node.topics {
				return nil, kerr.OperationNotAttempted
			}
		}
		s = addStep(producerEpoch{r.ProducerID, r.ProducerEpoch}, partitions)
	case *kmsg.AddOffsetsToTxnRequest:
		var partitions []partition
		if offsets := shardFor(c.groupShards, r.Group); offsets != nil {
			partitions = []partition{offsets.id}
		}
		s = addStep(producerEpoch{r.ProducerID, r.ProducerEpoch}, partitions)
	case *kmsg.EndTxnRequest:
		s = endStep(r)
	}
	if id := *transactionChangedBy(call.Request); id == "" || len(id) > maxTransactionalIDBytes {
		return nil, kerr.InvalidRequest
	}
	return s, nil
}

// matches reports whether a stored state is one that steps have led to. It may have more
// partitions, since under transaction version 2 a write adds its own through its leader.
func (t transaction) matches(stored *transaction) bool {
	if t.State == dead || stored.State == dead {
		return t.State == stored.State
	}
	sameProducer := t.Current == stored.Current || t.Current == newProducer && stored.Current.Epoch == 0
	return t.State == stored.State && sameProducer && t.Previous == stored.Previous && t.TimeoutMs == stored.TimeoutMs &&
		(!t.isPrepared() || t.Marker == stored.Marker) && (t.isOpen() || len(stored.partitions) == 0) &&
		!slices.ContainsFunc(t.partitions, func(p partition) bool { return !slices.Contains(stored.partitions, p) })
}
