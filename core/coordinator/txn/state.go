package txn

import (
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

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

// maxProducerEpoch is the highest that a producer is given. One more is left for the
// marker that fences it.
const maxProducerEpoch = math.MaxInt16 - 1

// txnState is where an id is in the diagram of the package's doc. The numbers are stored.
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

// stateNames are Kafka's.
var stateNames = []string{"Dead", "Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"}

func (p txnState) String() string { return stateNames[p] }

func (p txnState) isPrepared() bool { return p == prepareCommit || p == prepareAbort }

// hasOutcome reports whether the latest transaction has ended that way, or will.
func (p txnState) hasOutcome(commit bool) bool {
	if commit {
		return p == prepareCommit || p == completeCommit
	}
	return p == prepareAbort || p == completeAbort
}

// producerEpoch is who may speak for a transactional id.
type producerEpoch struct {
	Producer ids.Producer      `cbor:"1,keyasint"`
	Epoch    ids.ProducerEpoch `cbor:"2,keyasint"`
}

var noProducer = producerEpoch{Producer: ids.NoProducer, Epoch: -1}

// txnMetadata is all that is known of one transactional id. Times are wall times.
type txnMetadata struct {
	State   txnState      `cbor:"1,keyasint"`
	Current producerEpoch `cbor:"2,keyasint"`
	// Previous is what the same producer was before, for as long as it may not
	// have heard of Current. It is nobody once another producer has taken over.
	Previous producerEpoch `cbor:"3,keyasint"`
	// MarkerProducer is what the markers carry while the transaction is ending.
	MarkerProducer producerEpoch `cbor:"4,keyasint"`
	TimeoutMs      int32         `cbor:"5,keyasint"`
	// StartTimestamp is -1 before a producer's first transaction.
	StartTimestamp  int64 `cbor:"6,keyasint"`
	UpdateTimestamp int64 `cbor:"7,keyasint"`

	partitions partitionList
}

// partitionList only grows, so a draft can share it with the status that it was
// copied from, and be thrown away without undoing anything.
type partitionList struct {
	all []ids.Partition
	// indexOf says where in all to look. It may name places that a draft filled.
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

// errNotYet says that a request can be decided only after something else has happened.
var errNotYet = errors.New("not yet")

// transition is a status that requests are changing, and that is not yet written.
// Its methods are the whole protocol. Their errors are refusals, or errNotYet.
type transition struct {
	txnMetadata
	guard   *guard.Guard
	now     int64
	changed bool
	// spareID is an unused producer id, or NoProducer. needsSpareID asks for one.
	spareID      ids.Producer
	needsSpareID bool
}

func (d *transition) transitionTo(p txnState) { d.State, d.UpdateTimestamp, d.changed = p, d.now, true }

// bumpEpoch moves to the next epoch, or to a new producer id when those have run out.
// If previous is not nobody, it may ask to be told the new one.
func (d *transition) bumpEpoch(previous producerEpoch) error {
	switch {
	case d.State != dead && d.Current.Epoch < maxProducerEpoch:
		d.Current.Epoch++
	case d.spareID != ids.NoProducer:
		d.Current, d.spareID = producerEpoch{Producer: d.spareID}, ids.NoProducer
	default:
		d.needsSpareID = true
		return errNotYet
	}
	d.Previous = previous
	return nil
}

// prepare fixes the outcome of the open transaction.
func (d *transition) prepare(commit bool) {
	d.guard.Reach(markDecided)
	d.MarkerProducer = d.Current
	if commit {
		d.transitionTo(prepareCommit)
	} else {
		d.transitionTo(prepareAbort)
	}
}

// prepareAndBumpEpoch also has the markers shut the transaction's epoch out of its partitions.
func (d *transition) prepareAndBumpEpoch(commit bool, previous producerEpoch) error {
	fence := producerEpoch{Producer: d.Current.Producer, Epoch: d.Current.Epoch + 1}
	if err := d.bumpEpoch(previous); err != nil {
		return err
	}
	d.prepare(commit)
	d.MarkerProducer = fence
	return nil
}

// complete follows the last marker.
func (d *transition) complete() {
	d.partitions, d.MarkerProducer = partitionList{}, producerEpoch{}
	if d.State == prepareCommit {
		d.transitionTo(completeCommit)
	} else {
		d.transitionTo(completeAbort)
	}
}

// abortOnTimeout aborts a transaction that has been open too long. Its producer may
// come back, since nobody has taken its place.
func (d *transition) abortOnTimeout() {
	if d.prepareAndBumpEpoch(false, d.Current) == nil {
		d.guard.Reach(markTimedOut)
	}
}

func (d *transition) isPrevious(who producerEpoch) bool {
	return d.State != dead && who != noProducer && who == d.Previous
}

func (d *transition) checkProducer(who producerEpoch) error {
	switch {
	case d.State != dead && who == d.Current:
		return nil
	case d.State != dead && who.Producer == d.Current.Producer, d.isPrevious(who):
		return kerr.ProducerFenced
	}
	return kerr.InvalidProducerIDMapping
}

// initProducerID gives the id to a new producer, which comes as nobody, or a new
// epoch to the one that has it. Whatever was open is aborted first.
func (d *transition) initProducerID(who producerEpoch, timeoutMs int32) error {
	missed := d.isPrevious(who)
	switch {
	case d.State != dead && who != noProducer && who != d.Current && !missed:
		return kerr.ProducerFenced
	case d.State.isPrepared():
		return errNotYet
	case d.State == ongoing:
		if d.prepareAndBumpEpoch(false, who) == nil && who == noProducer {
			d.guard.Reach(markFenced)
		}
		return errNotYet
	case missed:
		d.guard.Reach(markRecovered)
	default:
		if err := d.bumpEpoch(who); err != nil {
			return err
		}
	}
	d.TimeoutMs, d.StartTimestamp = timeoutMs, -1
	d.transitionTo(empty)
	return nil
}

// addPartitions puts partitions in the transaction, which begins with the first.
func (d *transition) addPartitions(who producerEpoch, partitions []ids.Partition) error {
	if err := d.checkProducer(who); err != nil {
		return err
	}
	if d.State.isPrepared() {
		return errNotYet
	}
	if d.State != ongoing {
		d.StartTimestamp, d.Previous = d.now, noProducer
		d.transitionTo(ongoing)
	}
	for _, p := range partitions {
		if !d.partitions.has(p) {
			d.partitions.add(p)
			d.transitionTo(ongoing)
		}
	}
	return nil
}

// verifyPartitions holds that a marker is still to come in each of the partitions.
func (d *transition) verifyPartitions(who producerEpoch, partitions []ids.Partition) error {
	if err := d.checkProducer(who); err != nil {
		return err
	}
	if d.State != ongoing || slices.ContainsFunc(partitions, func(p ids.Partition) bool { return !d.partitions.has(p) }) {
		return kerr.InvalidTxnState
	}
	return nil
}

// endTxn decides the transaction under the older protocol, which keeps the epoch.
func (d *transition) endTxn(who producerEpoch, commit bool) error {
	switch err := d.checkProducer(who); {
	case err != nil:
		return err
	case d.State == ongoing:
		d.prepare(commit)
	case d.State.hasOutcome(commit):
		d.guard.Reach(markRepeated)
	default:
		return kerr.InvalidTxnState
	}
	return nil
}

// endTxnV2 decides the transaction under transaction version 2. Its producer
// cannot know whether a write that failed has begun one, so it may abort nothing.
func (d *transition) endTxnV2(who producerEpoch, commit bool) error {
	if d.isPrevious(who) && d.State.hasOutcome(commit) {
		d.guard.Reach(markRepeated)
		return nil
	}
	if d.isPrevious(who) && d.State.hasOutcome(true) {
		return kerr.InvalidTxnState
	}
	switch err := d.checkProducer(who); {
	case err != nil:
		return err
	case !d.guard.Holds(epochPerTxn) && (commit || d.State == ongoing):
		return d.endTxn(who, commit)
	case d.State == ongoing:
		return d.prepareAndBumpEpoch(commit, who)
	case commit:
		return kerr.InvalidTxnState
	case d.State.isPrepared():
		return errNotYet
	}
	if err := d.bumpEpoch(who); err != nil {
		return err
	}
	d.transitionTo(completeAbort)
	return nil
}
