package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/sim/client"
	"quipu/sim/world"
)

// The knobs of every transactional client.
const (
	// knobTxnVersion2 is 1 for transaction version 2.
	knobTxnVersion2 = "modern"
	// knobTxnTimeoutMs is the transaction timeout that it asks for.
	knobTxnTimeoutMs = "txn_timeout_ms"
	// knobFaultEvery is the usual number of steps between two mishaps. With 0 it has none.
	knobFaultEvery = "mishap_every"
)

const (
	// transactionRetryTimeout is how long one step of a transaction is retried.
	transactionRetryTimeout = 4 * time.Second
	// drainTime is how long after the call to finish transactions get to end,
	// and pipelines to drain. After a loss they may never, and the run must still end.
	drainTime = 40 * time.Second
	// maxRequestDelay is how late a request arrives that its client has given up.
	maxRequestDelay = time.Second
)

func generateTransactionKnobs(r *rand.Rand) map[string]int {
	return map[string]int{knobTxnVersion2: oneOf(r, 0, 1), knobTxnTimeoutMs: oneOf(r, 1000, 3000, 5000), knobFaultEvery: oneOf(r, 0, 8, 20, 50)}
}

// transactionChecker is what all transactional clients keep together.
type transactionChecker struct {
	transactions []*transactions.Transaction
	ids          []string
	partitions   []client.Partition
	// violation is the first thing that only a loss of data could excuse.
	violation *invariants.Violation
	pipeline  *pipelineProgress
}

func (a *process) transactionChecker() *transactionChecker {
	return sharedChecker(a.run, "transactions", func() *transactionChecker { return &transactionChecker{} })
}

func (b *transactionChecker) recordViolation(promise, format string, args ...any) {
	if b.violation == nil {
		b.violation = invariants.Broken(promise, format, args...)
	}
}

// retryUntilDeadline repeats a step until it succeeds, or the time to settle is over.
func (b *transactionChecker) retryUntilDeadline(a *process, step func() error) {
	for err := step(); err != nil; err = step() {
		if a.Now() > a.run.drainDeadline() {
			b.recordViolation(transactions.PromiseNoHangingTransaction, "%v after healing, %v", drainTime, err)
			return
		}
		a.Backoff()
	}
	a.ResetBackoff()
}

// finalRequests sees every transaction end by itself, if only by its timeout. Then it
// takes over the ids, so that no request which is still on its way can begin another.
func (b *transactionChecker) finalRequests(a *process) {
	for _, id := range b.ids {
		b.retryUntilDeadline(a, func() error { return a.requireTransactionEnded(id) })
		b.retryUntilDeadline(a, client.NewTxnProducer(a.Client, client.TxnProducerOptions{ID: id, Timeout: time.Second, Version2: true}).Init)
	}
	for _, p := range b.partitions {
		if !a.run.plan.topic(p.Topic).Recreated {
			b.retryUntilDeadline(a, func() error { return a.requireStable(p) })
		}
	}
	if b.pipeline != nil {
		b.retryUntilDeadline(a, func() error { return b.pipeline.fetchOffsets(a) })
	}
}

func (a *process) requireTransactionEnded(id string) error {
	answer, err := a.Metadata.RequestCoordinator(client.TransactionCoordinator, id, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
	if err != nil {
		return err
	}
	described := answer.(*kmsg.DescribeTransactionsResponse).TransactionStates[0]
	if err := kerr.ErrorForCode(described.ErrorCode); err != nil && !errors.Is(err, kerr.TransactionalIDNotFound) {
		a.Metadata.ForgetCoordinator(client.TransactionCoordinator, id)
		return fmt.Errorf("%q cannot be described: %w", id, err)
	}
	if slices.Contains([]string{"Ongoing", "PrepareCommit", "PrepareAbort"}, described.State) {
		return fmt.Errorf("%q is still in the state %s", id, described.State)
	}
	return nil
}

func (a *process) requireStable(p client.Partition) error {
	end, err := a.Offsets.List(p, client.Latest)
	if err != nil {
		return err
	}
	stable, err := a.Offsets.List(p, client.LastStable)
	if err == nil && stable < end {
		return fmt.Errorf("%v is stable up to offset %d of %d", p, stable, end)
	}
	return err
}

func (b *transactionChecker) check(r *Run, _ *Result, lossAllowed bool) *invariants.Violation {
	if lossAllowed || !r.done {
		return nil
	}
	if b.violation != nil {
		return b.violation
	}
	all := &transactions.History{Transactions: b.transactions, Partitions: r.history.histories(&r.plan)}
	if v := all.Check(); v != nil || b.pipeline == nil {
		return v
	}
	return all.CheckPipeline(b.pipeline.toPipeline(r))
}

// incarnation is one process of a transactional client. A zombie is a life that goes
// on after the next has begun.
type incarnation struct {
	*process
	txnChecker  *transactionChecker
	txnProducer *client.TxnProducer
	name        string
	current     *transactions.Transaction
	recordCount int
	// startSuccessor has the next life start.
	startSuccessor  func()
	ended, replaced bool
}

// errCrashed ends the steps of a life that has crashed.
var errCrashed = errors.New("died")

// runIncarnations runs one life after another, each in a task of its own, until the last
// has returned by itself. Each gets the transactional id that idOf gives for its number.
func (a *process) runIncarnations(wary bool, idOf func(life int) string, body func(*incarnation)) {
	book, knobs, born, alive := a.transactionChecker(), a.plan.Knobs, 0, 0
	var quiet world.Signal
	var begin func()
	begin = func() {
		born, alive = born+1, alive+1
		l := &incarnation{txnChecker: book, name: fmt.Sprintf("%s/%d", a.Name(), born)}
		id := idOf(born)
		if !slices.Contains(book.ids, id) {
			book.ids = append(book.ids, id)
		}
		l.startSuccessor = func() {
			if !l.replaced && !a.pastDrainDeadline() {
				l.replaced = true
				begin()
			}
		}
		a.Fork(func(c *client.Client) {
			l.process = &process{Client: c, run: a.run, plan: a.plan}
			l.txnProducer = client.NewTxnProducer(c, client.TxnProducerOptions{
				ID: id, Timeout: milliseconds(max(knobs[knobTxnTimeoutMs], 100)), RetryTimeout: transactionRetryTimeout, Version2: knobs[knobTxnVersion2] != 0, BumpEpochIfUnanswered: wary,
			})
			if body(l); l.ended {
				l.startSuccessor()
			}
			alive--
			quiet.Notify()
		})
	}
	for begin(); alive > 0; {
		a.Wait(&quiet, time.Hour)
	}
}

func (a *process) pastDrainDeadline() bool {
	return a.run.finishing && a.Now() > a.run.drainDeadline()
}

// drainDeadline moves on while clients reach new inputs: a slow pipeline is
// not a stuck one. Inputs are finite, so it cannot move for ever.
func (r *Run) drainDeadline() time.Duration {
	return max(r.finishedAt, r.lastProgressAt) + drainTime
}

// resetTransaction ends whatever the last transaction has left, and reports whether the
// life can go on to another. A zombie gets no further than the one that it is in.
func (l *incarnation) resetTransaction() bool {
	for !l.ended && !l.replaced && !l.pastDrainDeadline() {
		if l.maybeInjectFault(kmsg.EndTxn, kmsg.InitProducerID) != nil {
			break
		}
		err := l.txnProducer.Reset()
		if err == nil {
			return true
		}
		if client.OneOf(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
			l.count("producers_fenced")
			l.ended = true
		}
		l.Backoff()
	}
	return false
}

// maybeInjectFault comes before each step, which is to send requests of these kinds. The
// life may crash there, stall, turn zombie, or have a request go astray.
func (l *incarnation) maybeInjectFault(next ...kmsg.Key) error {
	every := l.plan.Knobs[knobFaultEvery]
	if every <= 0 || !l.working() || !chance(l.Rand(), every) {
		return nil
	}
	switch l.Rand().IntN(8) {
	case 0:
		l.count("transactor_crashes")
		l.ended = true
		return errCrashed
	case 1:
		l.count("zombies")
		l.startSuccessor()
		l.Sleep(randomDuration(l.Rand(), oneOf(l.Rand(), 10*time.Millisecond, 2*time.Second)))
	case 2:
		l.Sleep(randomDuration(l.Rand(), time.Second))
	default:
		l.DelayNextRequest(oneOf(l.Rand(), next...), randomDuration(l.Rand(), oneOf(l.Rand(), 10*time.Millisecond, maxRequestDelay/2)))
	}
	return nil
}

func (l *incarnation) beginTransaction() {
	l.current = &transactions.Transaction{Name: fmt.Sprintf("transaction %d of %s", len(l.txnChecker.transactions)+1, l.name), LateEndTxnPossible: l.txnProducer.LateEndTxnPossible()}
	l.txnChecker.transactions = append(l.txnChecker.transactions, l.current)
}

// writeInTransaction adds a batch to the transaction. It makes each part's value unique.
func (l *incarnation) writeInTransaction(p client.Partition, parts ...transactions.Record) error {
	if err := l.maybeInjectFault(kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.Produce); err != nil {
		return err
	}
	if err := l.txnProducer.AddPartitions(p); err != nil {
		return err
	}
	if !slices.Contains(l.txnChecker.partitions, p) {
		l.txnChecker.partitions = append(l.txnChecker.partitions, p)
	}
	messages := make([]history.Message, len(parts))
	for i, part := range parts {
		l.recordCount++
		part.Partition, part.Message.Value = p.String(), fmt.Sprintf("%s:%d %s", l.name, l.recordCount, part.Message.Value)
		messages[i], l.current.Records = part.Message, append(l.current.Records, part)
	}
	l.recordWrite(l.txnProducer.Add(p, l.toRecords(messages)), history.Write{Producer: l.name, Messages: messages, Idempotent: true, Transactional: true}, true)
	return nil
}

func (l *incarnation) commitTransaction() error {
	if err := l.txnProducer.AwaitWrites(); err != nil {
		return err
	}
	if err := l.maybeInjectFault(kmsg.EndTxn); err != nil {
		return err
	}
	l.current.Outcome, l.current.CommitRequested = transactions.Unknown, l.Now()
	err := l.txnProducer.Commit()
	switch {
	case err == nil:
		l.current.Outcome = transactions.Committed
		l.count("transactions_committed")
	case !errors.Is(err, client.ErrUnknownOutcome):
		l.current.Outcome = transactions.NotCommitted
	}
	if client.OneOf(err, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping) && !l.current.LateEndTxnPossible {
		l.txnChecker.recordViolation(PromiseValidResponses, "at %v the commit of %s was refused: %v", l.Now(), l.current.Name, err)
	}
	return err
}
