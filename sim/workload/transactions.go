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
	// knobFaultEvery is the mean number of steps between two faults of the client itself. With 0 it has none.
	knobFaultEvery = "mishap_every"
)

const (
	// transactionRetryTimeout is how long one step of a transaction is retried.
	transactionRetryTimeout = 4 * time.Second
	// drainTime is how long after [Run.Finish] transactions get to end, and pipelines
	// to drain. After a loss they may never, and the run must still end.
	drainTime = 40 * time.Second
	// finalRetryTime is how long a final request is retried at least. Other clients may have used up drainTime
	// before it is first sent, and a first attempt can fail in a sound cluster.
	finalRetryTime = 10 * time.Second
	// maxRequestDelay is how late a request may arrive after its client has timed out.
	maxRequestDelay = time.Second
)

func generateTransactionKnobs(r *rand.Rand) map[string]int {
	return map[string]int{knobTxnVersion2: oneOf(r, 0, 1), knobTxnTimeoutMs: oneOf(r, 1000, 3000, 5000), knobFaultEvery: oneOf(r, 0, 8, 20, 50)}
}

// transactionChecker holds the history of all transactional clients.
type transactionChecker struct {
	transactions []*transactions.Transaction
	ids          []string
	partitions   []client.Partition
	// violation is the first that a client found by itself. It does not count if loss was allowed.
	violation *invariants.Violation
	pipeline  *pipelineProgress
}

func (proc *process) transactionChecker() *transactionChecker {
	return sharedChecker(proc.run, "transactions", func() *transactionChecker { return &transactionChecker{} })
}

func (c *transactionChecker) recordViolation(promise, format string, args ...any) {
	if c.violation == nil {
		c.violation = invariants.Broken(promise, format, args...)
	}
}

// retryUntilDeadline repeats a step until it succeeds. If the drain deadline comes first, a transaction is hanging.
func (c *transactionChecker) retryUntilDeadline(proc *process, step func() error) {
	began := proc.Now()
	for err := step(); err != nil; err = step() {
		if proc.outOfRetries(began, c.violation != nil) {
			c.recordViolation(transactions.PromiseNoHangingTransaction, "%v after healing, %v", drainTime, err)
			return
		}
		proc.Backoff()
	}
	proc.ResetBackoff()
}

// finalRequests waits for every transaction to end by itself, if only by its timeout. Then it fences
// the transactional ids, so that no request still in flight can begin another during the final read.
func (c *transactionChecker) finalRequests(proc *process) {
	for _, id := range c.ids {
		c.retryUntilDeadline(proc, func() error { return proc.requireTransactionEnded(id) })
		c.retryUntilDeadline(proc, client.NewTxnProducer(proc.Client, client.TxnProducerOptions{ID: id, Timeout: time.Second, Version2: true}).Init)
	}
	for _, p := range c.partitions {
		if !proc.run.plan.topic(p.Topic).Recreated {
			c.retryUntilDeadline(proc, func() error { return proc.requireStable(p) })
		}
	}
	if c.pipeline != nil {
		c.retryUntilDeadline(proc, func() error { return c.pipeline.fetchOffsets(proc) })
	}
}

// requireTransactionEnded returns an error unless the coordinator has no open transaction for the id.
func (proc *process) requireTransactionEnded(id string) error {
	answer, err := proc.Metadata.RequestCoordinator(client.TransactionCoordinator, id, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
	if err != nil {
		return err
	}
	described := answer.(*kmsg.DescribeTransactionsResponse).TransactionStates[0]
	if err := kerr.ErrorForCode(described.ErrorCode); err != nil && !errors.Is(err, kerr.TransactionalIDNotFound) {
		proc.Metadata.ForgetCoordinator(client.TransactionCoordinator, id)
		return fmt.Errorf("%q cannot be described: %w", id, err)
	}
	if slices.Contains([]string{"Ongoing", "PrepareCommit", "PrepareAbort"}, described.State) {
		return fmt.Errorf("%q is still in the state %s", id, described.State)
	}
	return nil
}

// requireStable returns an error unless the partition's last stable offset has reached its high watermark.
func (proc *process) requireStable(p client.Partition) error {
	end, err := proc.Offsets.List(p, client.Latest)
	if err != nil {
		return err
	}
	stable, err := proc.Offsets.List(p, client.LastStable)
	if err == nil && stable < end {
		return fmt.Errorf("%v is stable up to offset %d of %d", p, stable, end)
	}
	return err
}

func (c *transactionChecker) check(r *Run, _ *Result, lossAllowed bool) *invariants.Violation {
	if lossAllowed || !r.done {
		return nil
	}
	if c.violation != nil {
		return c.violation
	}
	all := &transactions.History{Transactions: c.transactions, Partitions: r.history.histories(&r.plan)}
	if v := all.Check(); v != nil || c.pipeline == nil {
		return v
	}
	return all.CheckPipeline(c.pipeline.toPipeline(r))
}

// incarnation is a transactional client from one start to its crash or stop. A zombie is an
// incarnation that goes on after its successor has started.
type incarnation struct {
	*process
	txnChecker  *transactionChecker
	txnProducer *client.TxnProducer
	name        string
	current     *transactions.Transaction
	recordCount int
	// startSuccessor starts the next incarnation, unless that has been done.
	startSuccessor func()
	// ended says that the incarnation has crashed or been fenced, and replaced that its successor has started.
	ended, replaced bool
}

// errCrashed ends the transaction of an incarnation that has crashed.
var errCrashed = errors.New("crashed")

// runIncarnations runs body in one incarnation after another, each in a task of its own, until one
// returns without having ended. idOf gives the transactional id for each incarnation's number.
func (proc *process) runIncarnations(bumpEpochIfUnanswered bool, idOf func(number int) string, body func(*incarnation)) {
	txnChecker, knobs, started, alive := proc.transactionChecker(), proc.plan.Knobs, 0, 0
	var stopped world.Signal
	var start func()
	start = func() {
		started, alive = started+1, alive+1
		inc := &incarnation{txnChecker: txnChecker, name: fmt.Sprintf("%s/%d", proc.Name(), started)}
		id := idOf(started)
		if !slices.Contains(txnChecker.ids, id) {
			txnChecker.ids = append(txnChecker.ids, id)
		}
		inc.startSuccessor = func() {
			if !inc.replaced && !proc.pastDrainDeadline() {
				inc.replaced = true
				start()
			}
		}
		proc.Fork(func(c *client.Client) {
			inc.process = &process{Client: c, run: proc.run, plan: proc.plan}
			inc.txnProducer = client.NewTxnProducer(c, client.TxnProducerOptions{
				ID: id, Timeout: milliseconds(max(knobs[knobTxnTimeoutMs], 100)), RetryTimeout: transactionRetryTimeout,
				Version2: knobs[knobTxnVersion2] != 0, BumpEpochIfUnanswered: bumpEpochIfUnanswered,
			})
			if body(inc); inc.ended {
				inc.startSuccessor()
			}
			alive--
			stopped.Notify()
		})
	}
	for start(); alive > 0; {
		proc.Wait(&stopped, time.Hour)
	}
}

func (proc *process) pastDrainDeadline() bool {
	return proc.run.finishing && proc.Now() > proc.run.drainDeadline()
}

// outOfRetries reports whether to give up a step that was first tried at began. Once one step has failed for
// good the others get no time of their own, so that the run still ends.
func (proc *process) outOfRetries(began time.Duration, failedBefore bool) bool {
	return proc.pastDrainDeadline() && (failedBefore || proc.Now() > began+finalRetryTime)
}

// drainDeadline moves on while clients reach new inputs, since a slow pipeline is
// not a stuck one. Inputs are finite, so it cannot move for ever.
func (r *Run) drainDeadline() time.Duration {
	return max(r.finishedAt, r.lastProgressAt) + drainTime
}

// resetTransaction aborts whatever the last transaction has left open, and reports whether the
// incarnation can begin another. A zombie gets no further than the transaction that it is in.
func (inc *incarnation) resetTransaction() bool {
	for !inc.ended && !inc.replaced && !inc.pastDrainDeadline() {
		if inc.maybeInjectFault(kmsg.EndTxn, kmsg.InitProducerID) != nil {
			break
		}
		err := inc.txnProducer.Reset()
		if err == nil {
			return true
		}
		if client.OneOf(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
			inc.count("producers_fenced")
			inc.ended = true
		}
		inc.Backoff()
	}
	return false
}

// maybeInjectFault comes before each step, which is about to send requests of the given APIs. The
// incarnation may crash there, become a zombie, stall, or have one of those requests delayed.
func (inc *incarnation) maybeInjectFault(next ...kmsg.Key) error {
	every := inc.plan.Knobs[knobFaultEvery]
	if every <= 0 || !inc.working() || !chance(inc.Rand(), every) {
		return nil
	}
	switch inc.Rand().IntN(8) {
	case 0:
		inc.count("transactor_crashes")
		inc.ended = true
		return errCrashed
	case 1:
		inc.count("zombies")
		inc.startSuccessor()
		inc.Sleep(randomDuration(inc.Rand(), oneOf(inc.Rand(), 10*time.Millisecond, 2*time.Second)))
	case 2:
		inc.Sleep(randomDuration(inc.Rand(), time.Second))
	default:
		inc.DelayNextRequest(oneOf(inc.Rand(), next...), randomDuration(inc.Rand(), oneOf(inc.Rand(), 10*time.Millisecond, maxRequestDelay/2)))
	}
	return nil
}

func (inc *incarnation) beginTransaction() {
	inc.current = &transactions.Transaction{
		Name:               fmt.Sprintf("transaction %d of %s", len(inc.txnChecker.transactions)+1, inc.name),
		LateEndTxnPossible: inc.txnProducer.LateEndTxnPossible(),
	}
	inc.txnChecker.transactions = append(inc.txnChecker.transactions, inc.current)
}

// writeInTransaction adds a batch to the transaction and to the history. It makes each record's value unique.
func (inc *incarnation) writeInTransaction(p client.Partition, records ...transactions.Record) error {
	if err := inc.maybeInjectFault(kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.Produce); err != nil {
		return err
	}
	if err := inc.txnProducer.AddPartitions(p); err != nil {
		return err
	}
	if !slices.Contains(inc.txnChecker.partitions, p) {
		inc.txnChecker.partitions = append(inc.txnChecker.partitions, p)
	}
	messages := make([]history.Message, len(records))
	for i, r := range records {
		inc.recordCount++
		r.Partition, r.Message.Value = p.String(), fmt.Sprintf("%s:%d %s", inc.name, inc.recordCount, r.Message.Value)
		messages[i], inc.current.Records = r.Message, append(inc.current.Records, r)
	}
	inc.recordWrite(inc.txnProducer.Add(p, inc.toRecords(messages)), history.Write{Producer: inc.name, Messages: messages, Idempotent: true, Transactional: true}, true)
	return nil
}

func (inc *incarnation) commitTransaction() error {
	if err := inc.txnProducer.AwaitWrites(); err != nil {
		return err
	}
	if err := inc.maybeInjectFault(kmsg.EndTxn); err != nil {
		return err
	}
	inc.current.Outcome, inc.current.CommitRequested = transactions.Unknown, inc.Now()
	err := inc.txnProducer.Commit()
	switch {
	case err == nil:
		inc.current.Outcome = transactions.Committed
		inc.count("transactions_committed")
	case !errors.Is(err, client.ErrUnknownOutcome):
		inc.current.Outcome = transactions.NotCommitted
	}
	if client.OneOf(err, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping) && !inc.current.LateEndTxnPossible {
		inc.txnChecker.recordViolation(PromiseValidResponses, "at %v the commit of %s was refused: %v", inc.Now(), inc.current.Name, err)
	}
	return err
}
