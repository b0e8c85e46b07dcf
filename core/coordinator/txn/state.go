package txn

import (
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// epochPerTxn: under transaction version 2 each transaction ends with a new
// epoch. Otherwise one looks just like the next, and a late copy of EndTxn commits
// whatever half of the next one has been written.
var epochPerTxn = guard.NewRule(15, "epoch-per-txn", "KAFKA-17754")

var (
	markDecided   = guard.NewMark("txn: a transaction is decided")
	markFenced    = guard.NewMark("txn: a new producer aborts its predecessor's transaction")
	markTimedOut  = guard.NewMark("txn: a transaction times out")
	markRepeated  = guard.NewMark("txn: an end that was already decided is asked for again")
	markRecovered = guard.NewMark("txn: a producer is told the epoch that it had missed")
)

// maxProducerEpoch is the highest epoch that a producer is given. One more is left for the
// marker that fences it.
const maxProducerEpoch = math.MaxInt16 - 1

// txnState is Kafka's TransactionState: see the diagram in doc.go. The numbers are stored.
// An id that is dead has never been used, or has expired.
type txnState uint8

const (
	dead txnState = iota
	empty
	ongoing
	prepareCommit
	prepareAbort
	completeCommit
	completeAbort
)

// validNextStates is the state machine. No path leads from one outcome of a transaction
// to the other, or out of a Prepare state except by completing it.
var validNextStates = [...][]txnState{
	dead:           {empty},
	empty:          {empty, ongoing, completeAbort, dead},
	ongoing:        {ongoing, prepareCommit, prepareAbort},
	prepareCommit:  {completeCommit},
	prepareAbort:   {completeAbort},
	completeCommit: {empty, ongoing, completeAbort, dead},
	completeAbort:  {empty, ongoing, completeAbort, dead},
}

// stateNames are Kafka's.
var stateNames = []string{"Dead", "Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"}

func (s txnState) String() string { return stateNames[s] }

// isPrepared reports whether the outcome is decided, and markers are still to be written.
func (s txnState) isPrepared() bool { return s == prepareCommit || s == prepareAbort }

// hasOutcome reports whether the latest transaction was decided that way, whether or not its markers are in.
func (s txnState) hasOutcome(commit bool) bool {
	if commit {
		return s == prepareCommit || s == completeCommit
	}
	return s == prepareAbort || s == completeAbort
}

// producerEpoch is a producer id with an epoch. One such pair at a time may use a transactional id.
type producerEpoch struct {
	Producer ids.Producer      `cbor:"1,keyasint"`
	Epoch    ids.ProducerEpoch `cbor:"2,keyasint"`
}

var noProducer = producerEpoch{Producer: ids.NoProducer, Epoch: -1}

// txnMetadata is all that is stored of one transactional id. Timestamps are Unix milliseconds.
//
// Invariants, which [transition] checks before anything is written:
//   - State changes only as validNextStates allows.
//   - Under one producer id the epoch never falls, and never rises past maxProducerEpoch.
//   - The producer id changes only to a spare one, which has never been used.
//   - A prepared transaction's markers carry Current, unless the producer id has just changed.
//     So they fence every earlier epoch in their partitions.
type txnMetadata struct {
	State   txnState      `cbor:"1,keyasint"`
	Current producerEpoch `cbor:"2,keyasint"`
	// Previous is the same producer's last epoch, kept in case the response that bumped it was
	// lost and the request is retried (KIP-360). It is noProducer once another producer has taken over.
	Previous producerEpoch `cbor:"3,keyasint"`
	// MarkerProducer is what the markers carry, in PrepareCommit and PrepareAbort.
	MarkerProducer producerEpoch `cbor:"4,keyasint"`
	TimeoutMs      int32         `cbor:"5,keyasint"`
	// StartTimestamp is -1 before a producer's first transaction.
	StartTimestamp  int64 `cbor:"6,keyasint"`
	UpdateTimestamp int64 `cbor:"7,keyasint"`

	partitions partitionList
}

// partitionList is a transaction's partitions. It only grows, so a transition can share it with
// the metadata that it was copied from, and be thrown away without undoing anything.
type partitionList struct {
	all []ids.Partition
	// indexOf says where in all to look. A discarded transition may have left entries, so has checks the place.
	indexOf map[ids.Partition]int
}

func (l partitionList) has(p ids.Partition) bool {
	i, ok := l.indexOf[p]
	return ok && i < len(l.all) && l.all[i] == p
}

func (l *partitionList) add(p ids.Partition) {
	if l.indexOf == nil {
		l.indexOf = map[ids.Partition]int{}
	}
	l.indexOf[p], l.all = len(l.all), append(l.all, p)
}

// errNotYet keeps an operation queued until the markers are written, or a spare producer id has come.
var errNotYet = errors.New("not yet")

// transition is the next metadata of an id, while operations change it and before it is written.
// Its methods are the whole protocol, and do no I/O. They return API errors, or errNotYet.
type transition struct {
	txnMetadata
	guard   *guard.Guard
	now     int64
	changed bool
	// spareID is an unused producer id, or NoProducer. needsSpareID asks for one.
	spareID      ids.Producer
	needsSpareID bool
	// firstProducerID is the first since the cluster was last recovered, or 0.
	firstProducerID ids.Producer
	// newProducerID says that the spare id was taken, so the epochs have started again.
	newProducerID bool
}

// transitionTo is the one place where the state changes.
func (t *transition) transitionTo(next txnState) {
	if !slices.Contains(validNextStates[t.State], next) {
		assert.Failf("a transaction cannot go from %v to %v", t.State, next)
	}
	t.State, t.UpdateTimestamp, t.changed = next, t.now, true
}

// checkEpochs asserts the invariants on producer epochs, before the transition is written.
func (t *transition) checkEpochs(before *txnMetadata) {
	if t.State == dead || t.newProducerID {
		return
	}
	was, now := before.Current, t.Current
	if now.Producer != was.Producer || now.Epoch < was.Epoch || now.Epoch > max(was.Epoch, maxProducerEpoch) {
		assert.Failf("a transactional id cannot go from producer and epoch %v to %v", was, now)
	}
	if t.State.isPrepared() && t.MarkerProducer != now {
		assert.Failf("the markers of producer and epoch %v would carry %v", now, t.MarkerProducer)
	}
}

// expire forgets an id that has been idle for transactional.id.expiration.ms.
func (t *transition) expire() {
	t.transitionTo(dead)
	t.txnMetadata = txnMetadata{}
}

// bumpEpoch moves to the next epoch, or to a new producer id when the epochs have run out.
// So it does after a recovery, which may have lost the record of later epochs of the old one.
// A retry from previous is told the new epoch. With noProducer, every older epoch is fenced.
func (t *transition) bumpEpoch(previous producerEpoch) error {
	switch {
	case t.State != dead && t.Current.Epoch < maxProducerEpoch && t.Current.Producer >= t.firstProducerID:
		t.Current.Epoch++
	case t.spareID != ids.NoProducer:
		t.Current, t.spareID, t.newProducerID = producerEpoch{Producer: t.spareID}, ids.NoProducer, true
	default:
		t.needsSpareID = true
		return errNotYet
	}
	t.Previous = previous
	return nil
}

// prepare fixes the outcome of the open transaction.
func (t *transition) prepare(commit bool) {
	t.guard.Cover(markDecided)
	t.MarkerProducer = t.Current
	if commit {
		t.transitionTo(prepareCommit)
	} else {
		t.transitionTo(prepareAbort)
	}
}

// prepareAndBumpEpoch is prepare with markers of the next epoch, so that the partitions refuse
// any late write of this transaction. If the producer id changes, the markers keep the old one.
func (t *transition) prepareAndBumpEpoch(commit bool, previous producerEpoch) error {
	fence := producerEpoch{Producer: t.Current.Producer, Epoch: t.Current.Epoch + 1}
	if err := t.bumpEpoch(previous); err != nil {
		return err
	}
	t.prepare(commit)
	t.MarkerProducer = fence
	return nil
}

// complete ends a prepared transaction whose markers are all written.
func (t *transition) complete() {
	t.partitions, t.MarkerProducer = partitionList{}, producerEpoch{}
	if t.State == prepareCommit {
		t.transitionTo(completeCommit)
	} else {
		t.transitionTo(completeAbort)
	}
}

// abortOnTimeout aborts a transaction that has outlasted transaction.timeout.ms. Its producer
// may take the new epoch with InitProducerId, since no other has replaced it.
func (t *transition) abortOnTimeout() {
	if t.prepareAndBumpEpoch(false, t.Current) == nil {
		t.guard.Cover(markTimedOut)
	}
}

func (t *transition) isPrevious(producer producerEpoch) bool {
	return t.State != dead && producer != noProducer && producer == t.Previous
}

// checkProducer refuses all but the id's current producer and epoch.
func (t *transition) checkProducer(producer producerEpoch) error {
	switch {
	case t.State != dead && producer == t.Current:
		return nil
	case t.State != dead && producer.Producer == t.Current.Producer, t.isPrevious(producer):
		return kerr.ProducerFenced
	}
	return kerr.InvalidProducerIDMapping
}

// initProducerID gives the id to a new producer, which comes as noProducer, or a new epoch to
// the one that has it. An open transaction is aborted first, and the request waits for its markers.
func (t *transition) initProducerID(producer producerEpoch, timeoutMs int32) error {
	missed := t.isPrevious(producer)
	switch {
	case t.State != dead && producer != noProducer && producer != t.Current && !missed:
		return kerr.ProducerFenced
	case t.State.isPrepared():
		return errNotYet
	case t.State == ongoing:
		if t.prepareAndBumpEpoch(false, producer) == nil && producer == noProducer {
			t.guard.Cover(markFenced)
		}
		return errNotYet
	case missed:
		t.guard.Cover(markRecovered)
	default:
		if err := t.bumpEpoch(producer); err != nil {
			return err
		}
	}
	t.TimeoutMs, t.StartTimestamp = timeoutMs, -1
	t.transitionTo(empty)
	return nil
}

// addPartitions puts partitions in the transaction, which begins with the first.
func (t *transition) addPartitions(producer producerEpoch, partitions []ids.Partition) error {
	if err := t.checkProducer(producer); err != nil {
		return err
	}
	if t.State.isPrepared() {
		return errNotYet
	}
	if t.State != ongoing {
		t.StartTimestamp, t.Previous = t.now, noProducer
		t.transitionTo(ongoing)
	}
	for _, p := range partitions {
		if !t.partitions.has(p) {
			t.partitions.add(p)
			t.transitionTo(ongoing)
		}
	}
	return nil
}

// verifyPartitions checks that the partitions are in the open transaction, and so will each get a marker.
func (t *transition) verifyPartitions(producer producerEpoch, partitions []ids.Partition) error {
	if err := t.checkProducer(producer); err != nil {
		return err
	}
	if t.State != ongoing || slices.ContainsFunc(partitions, func(p ids.Partition) bool { return !t.partitions.has(p) }) {
		return kerr.InvalidTxnState
	}
	return nil
}

// endTxn decides the transaction under the older protocol, which keeps the epoch.
func (t *transition) endTxn(producer producerEpoch, commit bool) error {
	switch err := t.checkProducer(producer); {
	case err != nil:
		return err
	case t.State == ongoing:
		t.prepare(commit)
	case t.State.hasOutcome(commit):
		t.guard.Cover(markRepeated)
	default:
		return kerr.InvalidTxnState
	}
	return nil
}

// endTxnV2 decides the transaction under transaction version 2, and bumps the epoch. A producer
// cannot know whether a write that failed has begun a transaction, so an abort is valid with none open.
func (t *transition) endTxnV2(producer producerEpoch, commit bool) error {
	if t.isPrevious(producer) && t.State.hasOutcome(commit) {
		t.guard.Cover(markRepeated)
		return nil
	}
	if t.isPrevious(producer) && t.State.hasOutcome(true) {
		return kerr.InvalidTxnState
	}
	switch err := t.checkProducer(producer); {
	case err != nil:
		return err
	case t.guard.DisabledBySimulator(epochPerTxn) && (commit || t.State == ongoing):
		return t.endTxn(producer, commit)
	case t.State == ongoing:
		return t.prepareAndBumpEpoch(commit, producer)
	case commit:
		return kerr.InvalidTxnState
	case t.State.isPrepared():
		return errNotYet
	}
	if err := t.bumpEpoch(producer); err != nil {
		return err
	}
	t.transitionTo(completeAbort)
	return nil
}
