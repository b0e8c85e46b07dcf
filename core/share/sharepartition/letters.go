package sharepartition

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/share/inflight"
	"quipu/core/share/letter"
	"quipu/core/storage/record"
)

// letterRetryDelay is the wait after a dead letter could not be written.
const letterRetryDelay = time.Second

// A record that is archived although its dead letter could not be written, as Kafka does, is lost without a trace.
var letterIsStoredState = guard.NewRule(67, "dead-letter-is-a-stored-state", "apache/kafka#22502")

var markLetterWaits = guard.NewMark("share: a dead letter cannot be written, and waits")

// letterWriter writes a share-partition's dead letters, one batch at a time. A record is archived only
// after its letter is committed, so a failover between the two writes the letter twice.
type letterWriter struct {
	*Partition
	// taken has the letters of the present round that have yet to be tried.
	taken []inflight.Letter
	// failed counts those that wait for retryAt, and problem is why the last of them does.
	failed  int
	retryAt time.Duration
	problem string
	// logAt is the earliest time for logging another problem.
	logAt time.Duration
	// trying says that a round is under way.
	trying bool
}

// advance starts a round if there are new letters, or it is time to try the others again.
func (w *letterWriter) advance(now inflight.Time) {
	waiting := w.records.Census().Letters
	if waiting == 0 {
		w.failed, w.problem = 0, ""
	}
	if w.trying || waiting == 0 || waiting <= w.failed && now.Now < w.retryAt {
		return
	}
	w.taken = w.records.TakeLetters(now)
	// A round for new letters does not put off the retry of those that have failed.
	if w.failed = waiting - len(w.taken); w.failed == 0 || now.Now >= w.retryAt {
		w.retryAt = now.Now + letterRetryDelay
	}
	w.writeNext()
}

// nextAdvance is how long advance can be put off.
func (w *letterWriter) nextAdvance(now time.Duration) time.Duration {
	if w.failed == 0 || w.trying {
		return tick
	}
	return max(w.retryAt-now, 0)
}

// writeNext tries the first letters of the round, as far as the same member held them.
func (w *letterWriter) writeNext() {
	if w.trying = len(w.taken) > 0; !w.trying || w.Err() != nil {
		return
	}
	holder, run := w.taken[0].Holder, w.taken
	if end := slices.IndexFunc(run, func(l inflight.Letter) bool { return l.Holder != holder }); end >= 0 {
		run = run[:end]
	}
	source := letter.Source{Group: w.group, Topic: w.leader.Topic(), Partition: w.partition.Index}
	w.manager.Letters.FindTarget(source, w.settings, holder, func(target *letter.Target, err error) {
		if w.Err() != nil {
			return
		}
		switch gone, _ := slices.BinarySearch(offsetsOf(run), w.leader.Bounds().LogStartOffset); {
		case gone > 0: // whether or not the topic takes letters, or their keys would wait for it
			w.finish(gone, nil, nil)
		case err == nil && target == nil:
			w.manager.usage.Dropped += int64(len(run))
			w.finish(len(run), offsetsOf(run), nil)
		case err != nil:
			w.finish(len(run), nil, err)
		default:
			w.write(run, source, target)
		}
	})
}

func offsetsOf(letters []inflight.Letter) (offsets []ids.Offset) {
	for _, l := range letters {
		offsets = append(offsets, l.Offset)
	}
	return offsets
}

// write reads the records of a run's first letters, and sends as many as one batch takes.
func (w *letterWriter) write(run []inflight.Letter, source letter.Source, target *letter.Target) {
	maker := &letterMaker{run: run, source: source, target: target, now: w.now().Wall}
	w.visitBatches(run[0].Offset, w.leader.HighWatermark(), maker.visit, func(_ *scanBuffer, next ids.Offset, err error) {
		for !maker.full && maker.done < len(run) && run[maker.done].Offset < next {
			maker.done++
		}
		switch {
		case w.Err() != nil:
		case err != nil:
			w.finish(1, nil, fmt.Errorf("offset %d cannot be read: %w", run[0].Offset, err))
		case len(maker.batch.Offsets) == 0:
			w.finish(maker.done, nil, nil)
		default:
			w.send(maker)
		}
	})
}

func (w *letterWriter) send(maker *letterMaker) {
	finish := func(err error) {
		if w.Err() == nil {
			if err == nil {
				w.manager.usage.DeadLetters += int64(len(maker.batch.Offsets))
			}
			w.finish(maker.done, maker.batch.Offsets, err)
		}
	}
	var encoded []byte
	var err error
	w.manager.env.Disk.Run(func(env.FS) { encoded, err = maker.batch.Encode() }, func() {
		if err != nil || w.Err() != nil {
			finish(err)
		} else {
			w.manager.Letters.Send(maker.target, encoded, finish)
		}
	})
}

// finish ends the attempt at the round's first letters. Without an error, those that are not among written have left the log.
func (w *letterWriter) finish(count int, written []ids.Offset, err error) {
	for _, l := range w.taken[:count] {
		switch _, isWritten := slices.BinarySearch(written, l.Offset); {
		case err != nil && w.manager.guard.Enabled(letterIsStoredState):
			w.records.RetryLetter(l.Offset, w.retryAt)
			w.failed++
		case err != nil || isWritten:
			w.records.LetterWritten(l.Offset)
		default:
			w.records.LetterGone(l.Offset)
		}
	}
	if err != nil {
		w.manager.guard.Cover(markLetterWaits)
		if now := w.now().Now; w.problem == "" || w.problem != err.Error() && now >= w.logAt {
			w.logAt = now + time.Minute
			w.log.Warn("a share group's dead letter cannot be written, so its record waits", "offset", w.taken[0].Offset, "cause", err)
		}
		w.problem = err.Error()
	}
	if w.taken = w.taken[count:]; len(w.taken) == 0 && w.failed == 0 {
		w.problem = ""
	}
	w.manager.env.Clock.Soon(w.writeNext)
	w.schedule()
}

// letterMaker makes the letters of a run from the batches of one read. It belongs to the job meanwhile.
type letterMaker struct {
	run    []inflight.Letter
	source letter.Source
	target *letter.Target
	now    int64

	batch letter.Batch
	// done counts the letters of the run that are in the batch, or whose records are gone. full says that the next had no room.
	done int
	full bool
}

func (m *letterMaker) visit(_ *scanBuffer, d *record.Decompressor, batch *record.Batch, _, first bool) (bool, error) {
	if first {
		m.batch, m.done = letter.Batch{Target: m.target}, 0
	}
	if batch.NextOffset() <= m.run[m.done].Offset || batch.Control() {
		return true, nil
	}
	limit := record.MaxOrdinaryBytes
	if d.Large() {
		limit = record.MaxDecompressedBytes
	}
	own := *batch
	own.Bytes = slices.Clone(batch.Bytes) // the letters outlast the job's buffer
	for r, err := range own.RecordsWithin(limit) {
		if errors.Is(err, kerr.MessageTooLarge) && !d.Large() {
			err = record.ErrNeedsLargeDecompressor
		}
		if err != nil {
			return false, err
		}
		for m.done < len(m.run) && m.run[m.done].Offset < r.Offset {
			m.done++
		}
		if m.done < len(m.run) && m.run[m.done].Offset == r.Offset {
			if m.full = !m.batch.Add(r.Offset, letter.New(r, m.source, m.run[m.done].State, m.target.WithContents, m.now)); m.full {
				return false, nil
			}
			m.done++
		}
		if m.done == len(m.run) {
			return false, nil
		}
	}
	return true, nil
}
