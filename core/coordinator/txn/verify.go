package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/runtime"
	"quipu/core/replication/replica"
)

const (
	// verifyTimeout is how long a write waits for the coordinator. The client's
	// later writes on the connection wait behind it.
	verifyTimeout = 3 * time.Second
	// maxVerifications is how often one write is checked. Each after the first takes a
	// marker that came meanwhile.
	maxVerifications = 3
)

// verifyTxnWrite: a write that would open a transaction in a partition is checked
// with the coordinator, and again at the append. Otherwise one that was delayed
// lands after the abort marker. It then joins the producer's next transaction, or
// opens one that no marker will ever end, and read_committed stops there for good.
var verifyTxnWrite = guard.NewRule(14, "verify-txn-write", "KIP-890")

var (
	markVerificationOvertaken = guard.NewMark("txn: a marker overtakes a write that is being checked")
	markWriteRefused          = guard.NewMark("txn: a write outside its transaction is refused")
	markStaleVerification     = guard.NewMark("txn: a deposed coordinator's yes is not believed")
)

// Participant is a node's part in transactions as the leader of partitions.
type Participant struct {
	replicas *replica.Manager
	courier  *courier
}

// verifyRequest asks a coordinator whether partitions are in a transaction or, if Joins,
// to put them in.
type verifyRequest struct {
	TransactionalID string          `cbor:"1,keyasint"`
	Producer        producerEpoch   `cbor:"2,keyasint"`
	AddPartitions   bool            `cbor:"3,keyasint"`
	Partitions      []ids.Partition `cbor:"4,keyasint"`
}

// verification is one request's writes on their way into a transaction.
type verification struct {
	*Participant
	transaction runtime.Transaction
	partitions  []partitionVerification
	attempts    int
	done        func([]error)
}

// partitionVerification is what is known about one partition.
type partitionVerification struct {
	leader *replica.Leader
	err    error
	// verified is the coordinator's yes. It holds as long as the producer's last
	// marker here is still the one from before the question.
	verified   bool
	lastMarker ids.Offset
}

// VerifyWrites says for each leader whether a transaction's write may be appended. The
// answers hold only during the call of done, which may come before Admit returns.
// A refusal that a retry may mend is NOT_ENOUGH_REPLICAS, which every client retries.
func (p *Participant) VerifyWrites(t runtime.Transaction, leaders []*replica.Leader, done func([]error)) {
	a := &verification{Participant: p, transaction: t, partitions: make([]partitionVerification, len(leaders)), done: done}
	for i, leader := range leaders {
		a.partitions[i].leader = leader
	}
	a.verifyOrFinish()
}

// VerifyWrite is Admit for one partition, as a [journal.Verifier].
func (p *Participant) VerifyWrite(leader *replica.Leader, t runtime.Transaction, done func(error)) {
	p.VerifyWrites(t, []*replica.Leader{leader}, func(errs []error) { done(errs[0]) })
}

func (a *verification) verifyOrFinish() {
	var doubtful []*partitionVerification
	for i := range a.partitions {
		if t := &a.partitions[i]; t.err == nil && a.needsCoordinator(t) {
			doubtful = append(doubtful, t)
		}
	}
	if len(doubtful) > 0 {
		a.askCoordinator(doubtful)
		return
	}
	errs := make([]error, len(a.partitions))
	for i, t := range a.partitions {
		errs[i] = t.err
	}
	a.done(errs)
}

// needsCoordinator looks at what the partition knows by itself, and may refuse the write.
func (a *verification) needsCoordinator(t *partitionVerification) bool {
	if t.leader.Resigned() {
		t.err = kerr.NotLeaderForPartition
		return false
	}
	g := a.replicas.Guard
	known, ok := t.leader.Log().ProducerState().Lookup(a.transaction.Producer)
	if !ok {
		known.LastMarkerOffset = ids.NoOffset
	}
	switch {
	case ok && a.transaction.Epoch < known.Epoch:
		return false // the log will refuse it
	case ok && a.transaction.Epoch == known.Epoch && known.TxnFirstOffset != ids.NoOffset:
		return false // whatever ends that transaction ends this write too
	case !g.Holds(verifyTxnWrite) && (t.verified || !a.transaction.AddsPartition):
		return false
	case t.verified && t.lastMarker == known.LastMarkerOffset:
		return false
	case t.verified:
		g.Reach(markVerificationOvertaken)
	}
	t.verified, t.lastMarker = false, known.LastMarkerOffset
	return true
}

func (a *verification) askCoordinator(doubtful []*partitionVerification) {
	t := a.transaction
	asked := &verifyRequest{TransactionalID: t.ID, Producer: producerEpoch{t.Producer, t.Epoch}, AddPartitions: t.AddsPartition}
	for _, ticket := range doubtful {
		asked.Partitions = append(asked.Partitions, ticket.leader.Partition())
	}
	answered := func(r *peerResponse) {
		for i, ticket := range doubtful {
			ticket.err = a.errorForWriter(ticket, r, i)
			ticket.verified = ticket.err == nil
		}
		a.verifyOrFinish()
	}
	coordinator := runtime.FindCoordinator(a.replicas.Cluster.Image(), meta.TransactionsTopic, t.ID)
	if a.attempts++; coordinator == nil || a.attempts > maxVerifications {
		answered(nil)
		return
	}
	a.courier.ask(coordinator, &peerRequest{Verify: asked}, verifyTimeout, answered)
}

// errorForWriter turns the coordinator's answer into one for the writer.
func (a *verification) errorForWriter(t *partitionVerification, r *peerResponse, i int) error {
	g, transaction, err := a.replicas.Guard, a.transaction, r.errorAt(i)
	switch {
	case t.leader.Resigned():
		return kerr.NotLeaderForPartition
	case errors.Is(err, kerr.ProducerFenced):
		return apierr.New(kerr.InvalidProducerEpoch, "epoch %d of producer %d is over: its transaction has ended or timed out, or another producer has its transactional id", transaction.Epoch, transaction.Producer)
	case errors.Is(err, kerr.InvalidProducerIDMapping):
		return apierr.New(kerr.InvalidProducerIDMapping, "producer %d does not have the transactional id that it gave", transaction.Producer)
	case errors.Is(err, kerr.InvalidTxnState):
		g.Reach(markWriteRefused)
		return apierr.New(kerr.InvalidTxnState, "the partition is not part of an open transaction of producer %d", transaction.Producer)
	case err != nil:
		return apierr.New(kerr.NotEnoughReplicas, "the write could not be checked with its transaction's coordinator: %v", err)
	}
	// A deposed coordinator may still take the transaction for open. That does
	// harm only if its successor's marker is here already, which shows.
	if known, ok := t.leader.Log().ProducerState().Lookup(transaction.Producer); ok && int32(r.CoordinatorEpoch) < known.CoordinatorEpoch {
		g.Reach(markStaleVerification)
		return apierr.New(kerr.NotEnoughReplicas, "the transaction's coordinator has moved")
	}
	return nil
}
