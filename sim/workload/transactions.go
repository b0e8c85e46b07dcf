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
	"quipu/sim/client"
	"quipu/sim/world"
)

// The knobs of every transactional client.
const (
	// knobModern is 1 for transaction version 2.
	knobModern = "modern"
	// knobTxnTimeoutMs is the transaction timeout that it asks for.
	knobTxnTimeoutMs = "txn_timeout_ms"
	// knobMishapEvery is the usual number of steps between two mishaps. With 0 it has none.
	knobMishapEvery = "mishap_every"
)

const (
	// transactionPatience is how long one step of a transaction is retried.
	transactionPatience = 4 * time.Second
	// settlingTime is how long after the call to finish transactions get to end,
	// and pipelines to drain. After a loss they may never, and the run must still end.
	settlingTime = 40 * time.Second
	// longestDetour is how late a request arrives that its client has given up.
	longestDetour = time.Second
)

func drawTransactionKnobs(r *rand.Rand) map[string]int {
	return map[string]int{knobModern: oneOf(r, 0, 1), knobTxnTimeoutMs: oneOf(r, 1000, 3000, 5000), knobMishapEvery: oneOf(r, 0, 8, 20, 50)}
}

// transactionBook is what all transactional clients keep together.
type transactionBook struct {
	transactions []*invariants.Transaction
	ids          []string
	partitions   []client.Partition
	// trouble is the first thing that only a loss of data could excuse.
	trouble  *invariants.Violation
	pipeline *pipelineBook
}

func (a *actor) transactionBook() *transactionBook {
	return judgeOf(a.run, "transactions", func() *transactionBook { return &transactionBook{} })
}

func (b *transactionBook) note(promise, format string, args ...any) {
	if b.trouble == nil {
		b.trouble = invariants.Broken(promise, format, args...)
	}
}

// persist repeats a step until it succeeds, or the time to settle is over.
func (b *transactionBook) persist(a *actor, step func() error) {
	for err := step(); err != nil; err = step() {
		if a.Now() > a.run.settlingDeadline() {
			b.note(invariants.NoneLeftOpen, "%v after healing, %v", settlingTime, err)
			return
		}
		a.Backoff()
	}
	a.Succeeded()
}

// conclude sees every transaction end by itself, if only by its timeout. Then it
// takes over the ids, so that no request which is still on its way can begin another.
func (b *transactionBook) conclude(a *actor) {
	for _, id := range b.ids {
		b.persist(a, func() error { return a.settled(id) })
		b.persist(a, client.NewTransactor(a.Client, client.TransactorOptions{ID: id, Timeout: time.Second, Modern: true}).Init)
	}
	for _, p := range b.partitions {
		if !a.run.plan.topic(p.Topic).Churned {
			b.persist(a, func() error { return a.stable(p) })
		}
	}
	if b.pipeline != nil {
		b.persist(a, func() error { return b.pipeline.fetchOffsets(a) })
	}
}

func (a *actor) settled(id string) error {
	answer, err := a.Cluster.AskCoordinator(client.TransactionCoordinator, id, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
	if err != nil {
		return err
	}
	described := answer.(*kmsg.DescribeTransactionsResponse).TransactionStates[0]
	if err := kerr.ErrorForCode(described.ErrorCode); err != nil && !errors.Is(err, kerr.TransactionalIDNotFound) {
		a.Cluster.ForgetCoordinator(client.TransactionCoordinator, id)
		return fmt.Errorf("%q cannot be described: %w", id, err)
	}
	if slices.Contains([]string{"Ongoing", "PrepareCommit", "PrepareAbort"}, described.State) {
		return fmt.Errorf("%q is still in the state %s", id, described.State)
	}
	return nil
}

func (a *actor) stable(p client.Partition) error {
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

func (b *transactionBook) check(r *Run, _ *Result, lossAllowed bool) *invariants.Violation {
	if lossAllowed || !r.done {
		return nil
	}
	if b.trouble != nil {
		return b.trouble
	}
	all := &invariants.Transactions{Transactions: b.transactions, Histories: r.books.histories(&r.plan)}
	if v := all.Check(); v != nil || b.pipeline == nil {
		return v
	}
	return all.CheckPipeline(b.pipeline.outcome(r))
}

// life is one process of a transactional client. A zombie is a life that goes
// on after the next has begun.
type life struct {
	*actor
	book       *transactionBook
	transactor *client.Transactor
	name       string
	current    *invariants.Transaction
	made       int
	// replace has the next life start.
	replace         func()
	ended, replaced bool
}

// errDied ends the steps of a life that has crashed.
var errDied = errors.New("died")

// live runs one life after another, each in a task of its own, until the last
// has returned by itself. Each gets the transactional id that idOf gives for its number.
func (a *actor) live(wary bool, idOf func(life int) string, body func(*life)) {
	book, knobs, born, alive := a.transactionBook(), a.plan.Knobs, 0, 0
	var quiet world.Signal
	var begin func()
	begin = func() {
		born, alive = born+1, alive+1
		l := &life{book: book, name: fmt.Sprintf("%s/%d", a.Name(), born)}
		id := idOf(born)
		if !slices.Contains(book.ids, id) {
			book.ids = append(book.ids, id)
		}
		l.replace = func() {
			if !l.replaced && !a.settlingOver() {
				l.replaced = true
				begin()
			}
		}
		a.Fork(func(c *client.Client) {
			l.actor = &actor{Client: c, run: a.run, plan: a.plan}
			l.transactor = client.NewTransactor(c, client.TransactorOptions{
				ID: id, Timeout: milliseconds(max(knobs[knobTxnTimeoutMs], 100)), Patience: transactionPatience, Modern: knobs[knobModern] != 0, Wary: wary,
			})
			if body(l); l.ended {
				l.replace()
			}
			alive--
			quiet.Notify()
		})
	}
	for begin(); alive > 0; {
		a.Wait(&quiet, time.Hour)
	}
}

func (a *actor) settlingOver() bool {
	return a.run.finishing && a.Now() > a.run.settlingDeadline()
}

// settlingDeadline moves on while clients reach new inputs: a slow pipeline is
// not a stuck one. Inputs are finite, so it cannot move for ever.
func (r *Run) settlingDeadline() time.Duration {
	return max(r.finishedAt, r.advancedAt) + settlingTime
}

// ready ends whatever the last transaction has left, and reports whether the
// life can go on to another. A zombie gets no further than the one that it is in.
func (l *life) ready() bool {
	for !l.ended && !l.replaced && !l.settlingOver() {
		if l.mishap(kmsg.EndTxn, kmsg.InitProducerID) != nil {
			break
		}
		err := l.transactor.Reset()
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

// mishap comes before each step, which is to send requests of these kinds. The
// life may crash there, stall, turn zombie, or have a request go astray.
func (l *life) mishap(next ...kmsg.Key) error {
	every := l.plan.Knobs[knobMishapEvery]
	if every <= 0 || !l.working() || !chance(l.Rand(), every) {
		return nil
	}
	switch l.Rand().IntN(8) {
	case 0:
		l.count("transactor_crashes")
		l.ended = true
		return errDied
	case 1:
		l.count("zombies")
		l.replace()
		l.Sleep(around(l.Rand(), oneOf(l.Rand(), 10*time.Millisecond, 2*time.Second)))
	case 2:
		l.Sleep(around(l.Rand(), time.Second))
	default:
		l.Mislay(oneOf(l.Rand(), next...), around(l.Rand(), oneOf(l.Rand(), 10*time.Millisecond, longestDetour/2)))
	}
	return nil
}

func (l *life) begin() {
	l.current = &invariants.Transaction{Name: fmt.Sprintf("transaction %d of %s", len(l.book.transactions)+1, l.name), Haunted: l.transactor.Haunted()}
	l.book.transactions = append(l.book.transactions, l.current)
}

// write adds a batch to the transaction. It makes each part's value unique.
func (l *life) write(p client.Partition, parts ...invariants.Part) error {
	if err := l.mishap(kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.Produce); err != nil {
		return err
	}
	if err := l.transactor.Enlist(p); err != nil {
		return err
	}
	if !slices.Contains(l.book.partitions, p) {
		l.book.partitions = append(l.book.partitions, p)
	}
	messages := make([]invariants.Message, len(parts))
	for i, part := range parts {
		l.made++
		part.Partition, part.Message.Value = p.String(), fmt.Sprintf("%s:%d %s", l.name, l.made, part.Message.Value)
		messages[i], l.current.Parts = part.Message, append(l.current.Parts, part)
	}
	l.enter(l.transactor.Add(p, l.records(messages)), invariants.Write{Producer: l.name, Messages: messages, Idempotent: true, Transactional: true}, true)
	return nil
}

func (l *life) commit() error {
	if err := l.transactor.Written(); err != nil {
		return err
	}
	if err := l.mishap(kmsg.EndTxn); err != nil {
		return err
	}
	l.current.Ending, l.current.CommitAsked = invariants.InDoubt, l.Now()
	err := l.transactor.Commit()
	switch {
	case err == nil:
		l.current.Ending = invariants.Commit
		l.count("transactions_committed")
	case !errors.Is(err, client.ErrInDoubt):
		l.current.Ending = invariants.NotCommitted
	}
	if client.OneOf(err, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping) && !l.current.Haunted {
		l.book.note(SensibleAnswers, "at %v the commit of %s was refused: %v", l.Now(), l.current.Name, err)
	}
	return err
}
