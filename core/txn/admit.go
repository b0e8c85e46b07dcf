package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/journal"
	"quipu/core/meta"
	"quipu/core/refusal"
	"quipu/core/replica"
)

const (
	// checkTimeout is how long a write waits for the coordinator. The client's
	// later writes on the connection wait behind it.
	checkTimeout = 3 * time.Second
	// maxChecks is how often one write is checked. Each after the first takes a
	// marker that came meanwhile.
	maxChecks = 3
)

// verifyTxnWrite: a write that would open a transaction in a partition is checked
// with the coordinator, and again at the append. Otherwise one that was delayed
// lands after the abort marker. It then joins the producer's next transaction, or
// opens one that no marker will ever end, and read_committed stops there for good.
var verifyTxnWrite = guard.NewRule(14, "verify-txn-write", "KIP-890")

var (
	markOvertaken    = guard.NewMark("txn: a marker overtakes a write that is being checked")
	markWriteRefused = guard.NewMark("txn: a write outside its transaction is refused")
	markStaleCheck   = guard.NewMark("txn: a deposed coordinator's yes is not believed")
)

// Participant is a node's part in transactions as the leader of partitions.
type Participant struct {
	replicas *replica.Set
	courier  *courier
}

// check asks a coordinator whether partitions are in a transaction or, if Joins,
// to put them in.
type check struct {
	ID         string          `cbor:"1,keyasint"`
	Who        identity        `cbor:"2,keyasint"`
	Joins      bool            `cbor:"3,keyasint"`
	Partitions []ids.Partition `cbor:"4,keyasint"`
}

// admission is one request's writes on their way into a transaction.
type admission struct {
	*Participant
	transaction journal.Transaction
	tickets     []ticket
	checks      int
	done        func([]error)
}

// ticket is what is known about one partition.
type ticket struct {
	leader *replica.Leader
	err    error
	// granted is the coordinator's yes. It holds as long as the producer's last
	// marker here is still the one from before the question.
	granted    bool
	lastMarker ids.Offset
}

// Admit says for each leader whether a transaction's write may be appended. The
// answers hold only during the call of done, which may come before Admit returns.
// A refusal that a retry may mend is NOT_ENOUGH_REPLICAS, which every client retries.
func (p *Participant) Admit(t journal.Transaction, leaders []*replica.Leader, done func([]error)) {
	a := &admission{Participant: p, transaction: t, tickets: make([]ticket, len(leaders)), done: done}
	for i, leader := range leaders {
		a.tickets[i].leader = leader
	}
	a.proceed()
}

// Verify is Admit for one partition, as a [journal.Verifier].
func (p *Participant) Verify(leader *replica.Leader, t journal.Transaction, done func(error)) {
	p.Admit(t, []*replica.Leader{leader}, func(errs []error) { done(errs[0]) })
}

func (a *admission) proceed() {
	var doubtful []*ticket
	for i := range a.tickets {
		if t := &a.tickets[i]; t.err == nil && a.needsCheck(t) {
			doubtful = append(doubtful, t)
		}
	}
	if len(doubtful) > 0 {
		a.ask(doubtful)
		return
	}
	errs := make([]error, len(a.tickets))
	for i, t := range a.tickets {
		errs[i] = t.err
	}
	a.done(errs)
}

// needsCheck looks at what the partition knows by itself, and may refuse the write.
func (a *admission) needsCheck(t *ticket) bool {
	if t.leader.Resigned() {
		t.err = kerr.NotLeaderForPartition
		return false
	}
	g := a.replicas.Guard
	known, ok := t.leader.Log().Producers().Lookup(a.transaction.Producer)
	if !ok {
		known.LastMarker = ids.NoOffset
	}
	switch {
	case ok && a.transaction.Epoch < known.Epoch:
		return false // the log will refuse it
	case ok && a.transaction.Epoch == known.Epoch && known.OpenAt != ids.NoOffset:
		return false // whatever ends that transaction ends this write too
	case !g.Holds(verifyTxnWrite) && (t.granted || !a.transaction.Joins):
		return false
	case t.granted && t.lastMarker == known.LastMarker:
		return false
	case t.granted:
		g.Reach(markOvertaken)
	}
	t.granted, t.lastMarker = false, known.LastMarker
	return true
}

func (a *admission) ask(doubtful []*ticket) {
	t := a.transaction
	asked := &check{ID: t.ID, Who: identity{t.Producer, t.Epoch}, Joins: t.Joins}
	for _, ticket := range doubtful {
		asked.Partitions = append(asked.Partitions, ticket.leader.Partition())
	}
	answered := func(r *reply) {
		for i, ticket := range doubtful {
			ticket.err = a.judge(ticket, r, i)
			ticket.granted = ticket.err == nil
		}
		a.proceed()
	}
	coordinator := journal.Coordinator(a.replicas.Cluster.Image(), meta.TransactionsTopic, t.ID)
	if a.checks++; coordinator == nil || a.checks > maxChecks {
		answered(nil)
		return
	}
	a.courier.ask(coordinator, &question{Check: asked}, checkTimeout, answered)
}

// judge turns the coordinator's answer into one for the writer.
func (a *admission) judge(t *ticket, r *reply, i int) error {
	g, transaction, err := a.replicas.Guard, a.transaction, r.outcome(i)
	switch {
	case t.leader.Resigned():
		return kerr.NotLeaderForPartition
	case errors.Is(err, kerr.ProducerFenced):
		return refusal.New(kerr.InvalidProducerEpoch, "epoch %d of producer %d is over: its transaction has ended or timed out, or another producer has its transactional id", transaction.Epoch, transaction.Producer)
	case errors.Is(err, kerr.InvalidProducerIDMapping):
		return refusal.New(kerr.InvalidProducerIDMapping, "producer %d does not have the transactional id that it gave", transaction.Producer)
	case errors.Is(err, kerr.InvalidTxnState):
		g.Reach(markWriteRefused)
		return refusal.New(kerr.InvalidTxnState, "the partition is not part of an open transaction of producer %d", transaction.Producer)
	case err != nil:
		return refusal.New(kerr.NotEnoughReplicas, "the write could not be checked with its transaction's coordinator: %v", err)
	}
	// A deposed coordinator may still take the transaction for open. That does
	// harm only if its successor's marker is here already, which shows.
	if known, ok := t.leader.Log().Producers().Lookup(transaction.Producer); ok && int32(r.CoordinatorEpoch) < known.CoordinatorEpoch {
		g.Reach(markStaleCheck)
		return refusal.New(kerr.NotEnoughReplicas, "the transaction's coordinator has moved")
	}
	return nil
}
