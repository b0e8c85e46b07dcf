package workload

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"quipu/core/delivery"
	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/invariants/workers"
	"quipu/sim/client"
)

// The indexes of a worker's topics in its plan. The last two are there only with replays.
const (
	jobsTopic = iota
	resultsTopic
	deadLettersTopic
	replaysTopic
	progressTopic
)

// discardEvery says that one dead letter in so many is discarded, and not replayed.
const discardEvery = 5

func isDiscarded(letter int64) bool { return letter%discardEvery == discardEvery-1 }

func replayKey(letter int64) string { return fmt.Sprint("replay of ", letter) }

// replayer is one incarnation of a client that does what `quipu dlq replay` does, again and again, with the same [delivery.Progress].
type replayer struct {
	*incarnation
	checker *workerChecker
}

// runReplayer hands dead letters back to the workers, until those have drained their input topic.
func runReplayer(proc *process) {
	checker, over := proc.workerChecker(), false
	if checker == nil || len(proc.plan.Topics) <= progressTopic {
		return
	}
	proc.runIncarnations(true, func(int) string { return "replayer" }, func(inc *incarnation) {
		for r := (&replayer{inc, checker}); !over && inc.resetTransaction(); {
			inc.partitions()
			last := !inc.working() && checker.checkDrained(inc.process) == nil
			if r.replayOnce() == nil {
				over = over || last
			}
			inc.Sleep(inc.randomPause())
		}
		inc.ended = inc.ended && !over
	})
}

// replayOnce is one run of the command. Its transactional id has just fenced any other run.
func (r *replayer) replayOnce() error {
	letters, notes := client.Partition{Topic: r.plan.Topics[deadLettersTopic]}, client.Partition{Topic: r.plan.Topics[progressTopic]}
	var progress delivery.Progress
	if _, err := r.scan(notes, 0, func(records []client.Record, _ int64) error {
		for _, note := range records {
			_, value, _ := strings.Cut(string(note.Value), " ") // Skip the prefix that makes the value unique.
			progress.Apply(delivery.ProgressRecord{Key: string(note.Key), Value: value})
		}
		return nil
	}); err != nil {
		return err
	}
	// Do not read what an earlier run of the command would have deleted.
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

// replayOrDiscard deals with some dead letters in one transaction. Unless it is to take all, it leaves some waiting.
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
	if r.txnProducer.LateEndTxnPossible() { // Only a new epoch is safe from the request that is still in flight.
		return errAborted
	}
	r.beginTransaction()
	for _, letter := range replays {
		to := client.Partition{Topic: r.plan.Topics[replaysTopic], Index: r.checker.sources[string(letter.Key)]}
		if err := r.writeInTransaction(to, transactions.Record{Message: history.Message{Key: replayKey(int64(letter.Offset))}}); err != nil {
			return err
		}
	}
	records := make([]transactions.Record, len(notes))
	for i, note := range notes {
		records[i].Message = history.Message{Key: note.Key, Value: note.Value}
	}
	err := r.writeInTransaction(client.Partition{Topic: r.plan.Topics[progressTopic]}, records...)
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

// replays returns the history of the replays.
func (c *workerChecker) replays(r *Run) *workers.Replays {
	replays := &workers.Replays{ReplayedBefore: c.replayedBefore, Discarded: isDiscarded, CopyKey: replayKey}
	replays.Job = func(input history.Position) workers.Job { return *c.jobAt(input) }
	for _, p := range r.history.sortedPartitions() {
		partition := &history.Partition{Name: p.String(), Final: r.logHistory(p, client.TopicID{}).final}
		switch p.Topic {
		case c.topics[deadLettersTopic]:
			replays.DeadLetters = partition
		case c.topics[replaysTopic]:
			replays.Copies = append(replays.Copies, partition)
		}
	}
	return replays
}
