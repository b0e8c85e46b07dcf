package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"quipu/core/delivery"
	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/invariants/workers"
	"quipu/sim/client"
)

// The places of the handlers' topics in their plan. The last two are there only with replays.
const (
	jobsTopic = iota
	resultsTopic
	deadLettersTopic
	replaysTopic
	progressTopic
)

// discardEvery is the share of dead letters that are discarded, and not replayed.
const discardEvery = 5

// A replayer is drawn with the handlers whose letters it replays.
func init() { register(kind{name: "replayer", generate: func(*rand.Rand, *Plan) {}, run: runReplayer}) }

func isDiscarded(letter int64) bool { return letter%discardEvery == discardEvery-1 }

func replayKey(letter int64) string { return fmt.Sprint("replay of ", letter) }

// replayer is one life of whoever runs `quipu dlq replay` again and again. It keeps the same [delivery.Progress].
type replayer struct {
	*incarnation
	checker *workerChecker
}

// runReplayer hands dead letters back to the handlers, until they have been through all their first input.
func runReplayer(a *process) {
	book, over := a.workerChecker(), false
	if book == nil || len(a.plan.Topics) <= progressTopic {
		return
	}
	a.runIncarnations(true, func(int) string { return "replayer" }, func(l *incarnation) {
		for r := (&replayer{l, book}); !over && l.resetTransaction(); {
			l.partitions()
			last := !l.working() && book.checkDrained(l.process) == nil
			if r.replayOnce() == nil {
				over = over || last
			}
			l.Sleep(l.randomPause())
		}
		l.ended = l.ended && !over
	})
}

// replayOnce is one run of the command, whose transactional id has just fenced any other.
func (r *replayer) replayOnce() error {
	letters, notes := client.Partition{Topic: r.plan.Topics[deadLettersTopic]}, client.Partition{Topic: r.plan.Topics[progressTopic]}
	var progress delivery.Progress
	if _, err := r.scan(notes, 0, func(records []client.Record, _ int64) error {
		for _, note := range records {
			_, value, _ := strings.Cut(string(note.Value), " ") // after what makes it unique
			progress.Apply(delivery.ProgressRecord{Key: string(note.Key), Value: value})
		}
		return nil
	}); err != nil {
		return err
	}
	// What the command would have deleted, a later one cannot read.
	from, all := progress.SettledBelow, !r.working()
	end, err := r.scan(letters, max(from, r.checker.deleted[letters]), func(records []client.Record, next int64) error {
		err := r.replayOrDiscard(&progress, from, next, records, all)
		from, r.checker.deleted[letters] = next, max(r.checker.deleted[letters], progress.SettledBelow)
		return err
	})
	if err == nil && all {
		r.checker.replayedBefore = max(r.checker.replayedBefore, end)
	}
	return err
}

// scan visits the committed records from an offset to the partition's present end, which it returns.
func (r *replayer) scan(p client.Partition, from int64, visit func(records []client.Record, next int64) error) (int64, error) {
	end, err := r.Offsets.List(p, client.Latest)
	consumer := client.NewConsumer(r.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1000, ReadCommitted: true})
	consumer.Assign(p, from)
	for err == nil && from < end {
		fetched := consumer.Poll(transactionRetryTimeout)
		if len(fetched) == 0 {
			return end, errors.New("the log does not reach its end")
		}
		f := fetched[0]
		if r.recordRead(f, true); f.Diverged || f.From != from {
			return end, errors.New("the reader has lost its place")
		}
		var visible []client.Record
		for _, record := range f.Records {
			if record.Visible() {
				visible = append(visible, record)
			}
		}
		from, err = f.Next, visit(visible, f.Next)
	}
	return end, err
}

// replayOrDiscard replays or discards letters in one transaction. Unless it is to take all, it leaves some waiting.
func (r *replayer) replayOrDiscard(progress *delivery.Progress, from, next int64, letters []client.Record, all bool) error {
	var verdicts []delivery.Decision
	var replays []client.Record
	for _, letter := range letters {
		v := delivery.Decision{Offset: int64(letter.Offset), State: progress.StateOf(int64(letter.Offset))}
		switch {
		case v.State != delivery.Waiting, !all && chance(r.Rand(), 3):
		case isDiscarded(v.Offset):
			v.State = delivery.Discarded
		default:
			v.State, replays = delivery.Replayed, append(replays, letter)
		}
		verdicts = append(verdicts, v)
	}
	notes := progress.Settle(from, next, verdicts)
	if len(notes) == 0 {
		return nil
	}
	if r.txnProducer.LateEndTxnPossible() { // only a new epoch is safe from the request that is still on its way
		return errAborted
	}
	r.beginTransaction()
	for _, letter := range replays {
		to := client.Partition{Topic: r.plan.Topics[replaysTopic], Index: r.checker.sources[string(letter.Key)]}
		if err := r.writeInTransaction(to, transactions.Record{Message: history.Message{Key: replayKey(int64(letter.Offset))}}); err != nil {
			return err
		}
	}
	parts := make([]transactions.Record, len(notes))
	for i, note := range notes {
		parts[i].Message = history.Message{Key: note.Key, Value: note.Value}
	}
	err := r.writeInTransaction(client.Partition{Topic: r.plan.Topics[progressTopic]}, parts...)
	if err == nil {
		err = r.commitTransaction()
	}
	if err == nil {
		progress.Apply(notes...)
		r.run.history.counts["replays"] += len(replays)
		r.run.lastProgressAt = r.Now()
	}
	return err
}

// replays is what the checker needs to know of them.
func (b *workerChecker) replays(r *Run) *workers.Replays {
	replays := &workers.Replays{ReplayedBefore: b.replayedBefore, Discarded: isDiscarded, CopyKey: replayKey}
	replays.Job = func(input history.Position) workers.Job { return *b.jobAt(input) }
	for _, p := range r.history.sortedPartitions() {
		history := &history.Partition{Name: p.String(), Final: r.logHistory(p, client.TopicID{}).final}
		switch p.Topic {
		case b.topics[deadLettersTopic]:
			replays.DeadLetters = history
		case b.topics[replaysTopic]:
			replays.Copies = append(replays.Copies, history)
		}
	}
	return replays
}
