package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"quipu/core/delivery"
	"quipu/invariants"
	"quipu/sim/client"
)

// The places of the handlers' topics in their plan. The last two are there only with replays.
const (
	jobsTopic = iota
	resultsTopic
	lettersTopic
	replaysTopic
	progressTopic
)

// discardEvery is the share of dead letters that are discarded, and not replayed.
const discardEvery = 5

// A replayer is drawn with the handlers whose letters it replays.
func init() { register(kind{name: "replayer", draw: func(*rand.Rand, *Plan) {}, work: replay}) }

func isDiscarded(letter int64) bool { return letter%discardEvery == discardEvery-1 }

func replayKey(letter int64) string { return fmt.Sprint("replay of ", letter) }

// replayer is one life of whoever runs `quipu dlq replay` again and again. It keeps the same [delivery.Progress].
type replayer struct {
	*life
	book *deliveryBook
}

// replay hands dead letters back to the handlers, until they have been through all their first input.
func replay(a *actor) {
	book, over := a.deliveryBook(), false
	if book == nil || len(a.plan.Topics) <= progressTopic {
		return
	}
	a.live(true, func(int) string { return "replayer" }, func(l *life) {
		for r := (&replayer{l, book}); !over && l.ready(); {
			l.partitions()
			last := !l.working() && book.measure(l.actor) == nil
			if r.pass() == nil {
				over = over || last
			}
			l.Sleep(l.pace())
		}
		l.ended = l.ended && !over
	})
}

// pass is one run of the command, whose transactional id has just fenced any other.
func (r *replayer) pass() error {
	letters, notes := client.Partition{Topic: r.plan.Topics[lettersTopic]}, client.Partition{Topic: r.plan.Topics[progressTopic]}
	var progress delivery.Progress
	if _, err := r.scan(notes, 0, func(records []client.Record, _ int64) error {
		for _, note := range records {
			_, value, _ := strings.Cut(string(note.Value), " ") // after what makes it unique
			progress.Learn(delivery.Note{Key: string(note.Key), Value: value})
		}
		return nil
	}); err != nil {
		return err
	}
	// What the command would have deleted, a later one cannot read.
	from, all := progress.Before, !r.working()
	end, err := r.scan(letters, max(from, r.book.deleted[letters]), func(records []client.Record, next int64) error {
		err := r.settle(&progress, from, next, records, all)
		from, r.book.deleted[letters] = next, max(r.book.deleted[letters], progress.Before)
		return err
	})
	if err == nil && all {
		r.book.replayedBefore = max(r.book.replayedBefore, end)
	}
	return err
}

// scan visits the committed records from an offset to the partition's present end, which it returns.
func (r *replayer) scan(p client.Partition, from int64, visit func(records []client.Record, next int64) error) (int64, error) {
	end, err := r.Offsets.List(p, client.Latest)
	consumer := client.NewConsumer(r.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1000, ReadCommitted: true})
	consumer.Assign(p, from)
	for err == nil && from < end {
		fetched := consumer.Poll(transactionPatience)
		if len(fetched) == 0 {
			return end, errors.New("the log does not reach its end")
		}
		f := fetched[0]
		if r.noteRead(f, true); f.Denied || f.From != from {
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

// settle replays or discards letters in one transaction. Unless it is to take all, it leaves some waiting.
func (r *replayer) settle(progress *delivery.Progress, from, next int64, letters []client.Record, all bool) error {
	var verdicts []delivery.Verdict
	var replays []client.Record
	for _, letter := range letters {
		v := delivery.Verdict{Offset: int64(letter.Offset), Fate: progress.Fate(int64(letter.Offset))}
		switch {
		case v.Fate != delivery.Waiting, !all && chance(r.Rand(), 3):
		case isDiscarded(v.Offset):
			v.Fate = delivery.Discarded
		default:
			v.Fate, replays = delivery.Replayed, append(replays, letter)
		}
		verdicts = append(verdicts, v)
	}
	notes := progress.Settle(from, next, verdicts)
	if len(notes) == 0 {
		return nil
	}
	if r.transactor.Haunted() { // only a new epoch is safe from the request that is still on its way
		return errAborted
	}
	r.begin()
	for _, letter := range replays {
		to := client.Partition{Topic: r.plan.Topics[replaysTopic], Index: r.book.sources[string(letter.Key)]}
		if err := r.write(to, invariants.Part{Message: invariants.Message{Key: replayKey(int64(letter.Offset))}}); err != nil {
			return err
		}
	}
	parts := make([]invariants.Part, len(notes))
	for i, note := range notes {
		parts[i].Message = invariants.Message{Key: note.Key, Value: note.Value}
	}
	err := r.write(client.Partition{Topic: r.plan.Topics[progressTopic]}, parts...)
	if err == nil {
		err = r.commit()
	}
	if err == nil {
		progress.Learn(notes...)
		r.run.books.counts["replays"] += len(replays)
		r.run.advancedAt = r.Now()
	}
	return err
}

// replays is what the checker needs to know of them.
func (b *deliveryBook) replays(r *Run) *invariants.Replays {
	replays := &invariants.Replays{Before: b.replayedBefore, Discarded: isDiscarded, Key: replayKey}
	replays.Job = func(input invariants.Place) invariants.Job { return *b.jobAt(input) }
	for _, p := range r.books.sorted() {
		history := &invariants.History{Name: p.String(), Final: r.logBook(p, client.TopicID{}).final}
		switch p.Topic {
		case b.topics[lettersTopic]:
			replays.Letters = history
		case b.topics[replaysTopic]:
			replays.Copies = append(replays.Copies, history)
		}
	}
	return replays
}
