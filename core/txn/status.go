package txn

import (
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/guard"
	"quipu/core/ids"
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

// lastEpoch is the highest that a producer is given. One more is left for the
// marker that fences it.
const lastEpoch = math.MaxInt16 - 1

// phase is where an id is in the diagram of the package's doc. The numbers are stored.
type phase uint8

const (
	absent phase = iota
	empty
	ongoing
	prepareCommit
	prepareAbort
	completeCommit
	completeAbort
)

// phaseNames are Kafka's.
var phaseNames = []string{"Dead", "Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"}

func (p phase) String() string { return phaseNames[p] }

func (p phase) ending() bool { return p == prepareCommit || p == prepareAbort }

// decided reports whether the latest transaction has ended that way, or will.
func (p phase) decided(commit bool) bool {
	if commit {
		return p == prepareCommit || p == completeCommit
	}
	return p == prepareAbort || p == completeAbort
}

// identity is who may speak for a transactional id.
type identity struct {
	Producer ids.Producer      `cbor:"1,keyasint"`
	Epoch    ids.ProducerEpoch `cbor:"2,keyasint"`
}

var nobody = identity{Producer: ids.NoProducer, Epoch: -1}

// status is all that is known of one transactional id. Times are wall times.
type status struct {
	Phase   phase    `cbor:"1,keyasint"`
	Current identity `cbor:"2,keyasint"`
	// Previous is what the same producer was before, for as long as it may not
	// have heard of Current. It is nobody once another producer has taken over.
	Previous identity `cbor:"3,keyasint"`
	// Marker is what the markers carry while the transaction is ending.
	Marker    identity `cbor:"4,keyasint"`
	TimeoutMs int32    `cbor:"5,keyasint"`
	// Began is -1 before a producer's first transaction.
	Began   int64 `cbor:"6,keyasint"`
	Updated int64 `cbor:"7,keyasint"`

	partitions partitionList
}

// partitionList only grows, so a draft can share it with the status that it was
// copied from, and be thrown away without undoing anything.
type partitionList struct {
	all []ids.Partition
	// places says where in all to look. It may name places that a draft filled.
	places map[ids.Partition]int
}

func (l partitionList) has(p ids.Partition) bool {
	i, ok := l.places[p]
	return ok && i < len(l.all) && l.all[i] == p
}

func (l *partitionList) add(p ids.Partition) {
	if l.places == nil {
		l.places = map[ids.Partition]int{}
	}
	l.places[p], l.all = len(l.all), append(l.all, p)
}

// errLater says that a request can be decided only after something else has happened.
var errLater = errors.New("not yet")

// draft is a status that requests are changing, and that is not yet written.
// Its methods are the whole protocol. Their errors are refusals, or errLater.
type draft struct {
	status
	guard   *guard.Guard
	now     int64
	changed bool
	// spare is an unused producer id, or NoProducer. wantsSpare asks for one.
	spare      ids.Producer
	wantsSpare bool
}

func (d *draft) enter(p phase) { d.Phase, d.Updated, d.changed = p, d.now, true }

// raise moves to the next epoch, or to a new producer id when those have run out.
// If previous is not nobody, it may ask to be told the new one.
func (d *draft) raise(previous identity) error {
	switch {
	case d.Phase != absent && d.Current.Epoch < lastEpoch:
		d.Current.Epoch++
	case d.spare != ids.NoProducer:
		d.Current, d.spare = identity{Producer: d.spare}, ids.NoProducer
	default:
		d.wantsSpare = true
		return errLater
	}
	d.Previous = previous
	return nil
}

// decide fixes the outcome of the open transaction.
func (d *draft) decide(commit bool) {
	d.guard.Reach(markDecided)
	d.Marker = d.Current
	if commit {
		d.enter(prepareCommit)
	} else {
		d.enter(prepareAbort)
	}
}

// decideAndFence also has the markers shut the transaction's epoch out of its partitions.
func (d *draft) decideAndFence(commit bool, previous identity) error {
	fence := identity{Producer: d.Current.Producer, Epoch: d.Current.Epoch + 1}
	if err := d.raise(previous); err != nil {
		return err
	}
	d.decide(commit)
	d.Marker = fence
	return nil
}

// complete follows the last marker.
func (d *draft) complete() {
	d.partitions, d.Marker = partitionList{}, identity{}
	if d.Phase == prepareCommit {
		d.enter(completeCommit)
	} else {
		d.enter(completeAbort)
	}
}

// timeOut aborts a transaction that has been open too long. Its producer may
// come back, since nobody has taken its place.
func (d *draft) timeOut() {
	if d.decideAndFence(false, d.Current) == nil {
		d.guard.Reach(markTimedOut)
	}
}

func (d *draft) isPrevious(who identity) bool {
	return d.Phase != absent && who != nobody && who == d.Previous
}

func (d *draft) authorize(who identity) error {
	switch {
	case d.Phase != absent && who == d.Current:
		return nil
	case d.Phase != absent && who.Producer == d.Current.Producer, d.isPrevious(who):
		return kerr.ProducerFenced
	}
	return kerr.InvalidProducerIDMapping
}

// initialize gives the id to a new producer, which comes as nobody, or a new
// epoch to the one that has it. Whatever was open is aborted first.
func (d *draft) initialize(who identity, timeoutMs int32) error {
	missed := d.isPrevious(who)
	switch {
	case d.Phase != absent && who != nobody && who != d.Current && !missed:
		return kerr.ProducerFenced
	case d.Phase.ending():
		return errLater
	case d.Phase == ongoing:
		if d.decideAndFence(false, who) == nil && who == nobody {
			d.guard.Reach(markFenced)
		}
		return errLater
	case missed:
		d.guard.Reach(markRecovered)
	default:
		if err := d.raise(who); err != nil {
			return err
		}
	}
	d.TimeoutMs, d.Began = timeoutMs, -1
	d.enter(empty)
	return nil
}

// add puts partitions in the transaction, which begins with the first.
func (d *draft) add(who identity, partitions []ids.Partition) error {
	if err := d.authorize(who); err != nil {
		return err
	}
	if d.Phase.ending() {
		return errLater
	}
	if d.Phase != ongoing {
		d.Began, d.Previous = d.now, nobody
		d.enter(ongoing)
	}
	for _, p := range partitions {
		if !d.partitions.has(p) {
			d.partitions.add(p)
			d.enter(ongoing)
		}
	}
	return nil
}

// verify holds that a marker is still to come in each of the partitions.
func (d *draft) verify(who identity, partitions []ids.Partition) error {
	if err := d.authorize(who); err != nil {
		return err
	}
	if d.Phase != ongoing || slices.ContainsFunc(partitions, func(p ids.Partition) bool { return !d.partitions.has(p) }) {
		return kerr.InvalidTxnState
	}
	return nil
}

// end decides the transaction under the older protocol, which keeps the epoch.
func (d *draft) end(who identity, commit bool) error {
	switch err := d.authorize(who); {
	case err != nil:
		return err
	case d.Phase == ongoing:
		d.decide(commit)
	case d.Phase.decided(commit):
		d.guard.Reach(markRepeated)
	default:
		return kerr.InvalidTxnState
	}
	return nil
}

// endWithEpoch decides the transaction under transaction version 2. Its producer
// cannot know whether a write that failed has begun one, so it may abort nothing.
func (d *draft) endWithEpoch(who identity, commit bool) error {
	if d.isPrevious(who) && d.Phase.decided(commit) {
		d.guard.Reach(markRepeated)
		return nil
	}
	if d.isPrevious(who) && d.Phase.decided(true) {
		return kerr.InvalidTxnState
	}
	switch err := d.authorize(who); {
	case err != nil:
		return err
	case !d.guard.Holds(epochPerTxn) && (commit || d.Phase == ongoing):
		return d.end(who, commit)
	case d.Phase == ongoing:
		return d.decideAndFence(commit, who)
	case commit:
		return kerr.InvalidTxnState
	case d.Phase.ending():
		return errLater
	}
	if err := d.raise(who); err != nil {
		return err
	}
	d.enter(completeAbort)
	return nil
}
