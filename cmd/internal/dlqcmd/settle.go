package dlqcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
)

// maxOutOfOrder bounds the letters of a partition that are settled behind one that waits. Each takes a note.
const maxOutOfOrder = 1_000_000

// A settlement is one run of `dlq replay` or `dlq discard`. To settle a letter is to do either.
type settlement struct {
	*transactor
	cmd *cobra.Command
	// newState is Replayed or Discarded. A replay goes to the letters' groups, unless it appends them to their source.
	newState       delivery.LetterState
	toSourceTopics bool
	// selected is nil if all letters are meant. Otherwise it says of each whether it has been met.
	selected map[letterID]bool

	letters      snapshot
	progress     *progress
	destinations cache[*destination]
	consumers    cache[consumers]
	// holdsLetters says that the topic has been seen to be a dead-letter topic.
	holdsLetters bool

	// settled counts the letters whose transaction has committed, and skipped the records that are no letters.
	settled, skipped, refused int64
	// groupErrors has each one's text, since all the letters of a group meet the same.
	groupErrors map[string]bool
}

// A step is what becomes of one record that has been read.
type step struct {
	// read is the record itself: the letter, or its copy in a replay topic.
	read *kgo.Record
	letter
	// settles says that the letter gets the settlement's newState, and write is what that takes, if anything.
	settles bool
	write   *write
}

// A chunk is the steps for all the records of a partition from one offset to before the next.
type chunk struct {
	partition  int32
	from, next int64
	steps      []step
}

// A progressFunc gives the progress records that go with a chunk, and anything else that its transaction must do.
type progressFunc func(chunk) (notes []*kgo.Record, also func(context.Context) error)

func (s *settlement) warn(format string, args ...any) {
	s.cmd.PrintErrln("quipu:", client.Safe(fmt.Sprintf(format, args...)))
}

func (s *settlement) run(ctx context.Context) error {
	if err := s.ensureTopic(ctx, progressTopic, "keeps a replay's progress", 1, map[string]*string{"cleanup.policy": new("compact")}); err != nil {
		return err
	}
	if err := s.fence(ctx); err != nil {
		return err
	}
	all, err := s.readProgress(ctx)
	if err != nil {
		return err
	}
	s.progress = all.of(s.letters)
	defer s.deleteSettled(ctx)
	defer s.awaitMarkers(ctx)
	if err := s.settleHandedOver(ctx); err != nil {
		return err
	}
	for _, partition := range slices.Sorted(maps.Keys(s.letters.spans)) {
		if err := s.settlePartition(ctx, partition); err != nil {
			return err
		}
	}
	for id, met := range s.selected {
		if !met && id.offset >= max(s.progress.In(id.partition).SettledBelow, s.letters.spans[id.partition].Start) {
			s.reportLetterError(id, errors.New("there is no record at that offset"))
		} else if !met {
			s.warn("letter %v is not waiting any more", id)
		}
	}
	return nil
}

func (s *settlement) settlePartition(ctx context.Context, partition int32) error {
	span, known := s.letters.spans[partition], s.progress.In(partition)
	from, hasLetters := known.SettledBelow, false
	span.Start = max(span.Start, from)
	err := s.letters.Scan(ctx, partition, span, func(records []*kgo.Record) error {
		if known.OutOfOrder() >= maxOutOfOrder && from > known.SettledBelow {
			return fmt.Errorf("%d letters are settled behind letter %v, which is the limit: replay or discard that one first", maxOutOfOrder, letterID{partition, known.SettledBelow})
		}
		c := chunk{partition: partition, from: from, next: records[len(records)-1].Offset + 1}
		for _, r := range records {
			step, err := s.planStep(ctx, r, s.progress.letter(r))
			if err != nil {
				return err
			}
			c.steps, hasLetters = append(c.steps, step), hasLetters || step.failure != nil
		}
		from = c.next
		return s.commitChunk(ctx, c, s.progressRecords)
	})
	if err != nil || !hasLetters && known.SettledBelow == 0 { // it may be no dead-letter topic at all
		return err
	}
	s.holdsLetters = true
	// A log whose last offsets are markers would otherwise keep its last segment.
	return s.commitChunk(ctx, chunk{partition: partition, from: from, next: max(span.End, from)}, s.progressRecords)
}

// isSelected reports whether the command is about this letter.
func (s *settlement) isSelected(l letter) bool {
	_, named := s.selected[l.id()]
	if named {
		s.selected[l.id()] = true
	}
	return named || s.selected == nil
}

// planStep decides what becomes of one letter. It reports a letterError itself, and does not return it.
func (s *settlement) planStep(ctx context.Context, read *kgo.Record, l letter) (step, error) {
	next := step{read: read, letter: l}
	met := s.selected[l.id()]
	var err error
	switch {
	case !s.isSelected(l):
	case l.state != delivery.Waiting:
		if s.selected != nil && !met {
			s.warn("letter %v is not waiting any more: it was %s", l.id(), l.state)
		}
	case l.failure == nil && s.selected == nil: // only its name can have it discarded, in case the topic was mistaken
		s.skipped++
	case s.newState == delivery.Discarded:
		next.settles = true
	case l.failure == nil:
		err = letterError{errors.New("it lacks the headers of a dead letter")}
	case l.lacksContents():
		err = letterError{errNoContents}
	case s.toSourceTopics:
		next.write, err = s.toSource(ctx, l)
	default:
		next.write, err = s.toWorkers(ctx, l)
	}
	if group, ok := errors.AsType[groupError](err); ok {
		s.refused, s.groupErrors[group.Error()] = s.refused+1, true
		return step{read: read, letter: l}, nil
	} else if _, refused := errors.AsType[letterError](err); refused {
		s.reportLetterError(l.id(), err)
		return step{read: read, letter: l}, nil
	}
	next.settles = next.settles || next.write != nil
	return next, err
}

func (s *settlement) reportLetterError(id letterID, reason error) {
	s.refused++
	s.warn("letter %v cannot be %s: %v", id, s.newState, reason)
}

// progressRecords is the progressFunc for a chunk of the dead-letter topic.
func (s *settlement) progressRecords(c chunk) (notes []*kgo.Record, _ func(context.Context) error) {
	var decisions []delivery.Decision
	named := maps.Clone(s.progress.ReplayTopics)
	for _, step := range c.steps {
		if step.settles {
			step.state = s.newState
		}
		decisions = append(decisions, delivery.Decision{Offset: step.Offset, State: step.state})
		if step.write != nil && !s.toSourceTopics && named[step.write.Topic] == "" {
			named[step.write.Topic] = step.failure.Group
			notes = append(notes, s.progress.record(step.write.Topic, step.failure.Group))
		}
	}
	return append(notes, s.progress.notes(c.partition, s.progress.In(c.partition).Settle(c.from, c.next, decisions))...), nil
}

// commitChunk carries out a chunk in one transaction. If a broker refuses some letter, it halves the chunk until that one is alone.
func (s *settlement) commitChunk(ctx context.Context, c chunk, progressOf progressFunc) error {
	notes, also := progressOf(c)
	if ctx.Err() != nil || len(notes) == 0 && also == nil {
		return ctx.Err()
	}
	var writes []*write
	var settled int64
	for _, step := range c.steps {
		if step.write != nil {
			writes = append(writes, step.write)
		}
		if step.settles {
			settled++
		}
	}
	err := s.transact(ctx, func(ctx context.Context) error {
		if err := s.writeAll(ctx, writes); err != nil {
			return asLetterError(err)
		}
		if err := s.writeAll(ctx, ownWrites(notes)); err != nil || also == nil {
			return err
		}
		return also(ctx)
	})
	switch _, refused := errors.AsType[letterError](err); {
	case err == nil:
		s.progress.applyRecords(notes...)
		s.settled += settled
		return nil
	case !refused:
		return err
	case len(c.steps) == 1:
		s.reportLetterError(c.steps[0].id(), err)
		c.steps[0].settles, c.steps[0].write = false, nil
		return s.commitChunk(ctx, c, progressOf)
	}
	half := len(c.steps) / 2
	middle := c.steps[half].read.Offset
	if err := s.commitChunk(ctx, chunk{c.partition, c.from, middle, c.steps[:half]}, progressOf); err != nil {
		return err
	}
	return s.commitChunk(ctx, chunk{c.partition, middle, c.next, c.steps[half:]}, progressOf)
}

// deleteSettled gives back the room of the letters that are settled, and of the replays that workers have taken.
func (s *settlement) deleteSettled(ctx context.Context) {
	before := kadm.Offsets{}
	for partition, span := range s.letters.spans {
		if settled := s.progress.In(partition).SettledBelow; settled > span.Start {
			before.AddOffset(s.letters.Topic.Topic, partition, settled, -1)
		}
	}
	err := s.eachReplayTopic(ctx, s.progress, func(replays replayTopic) error {
		for partition, taken := range replays.consumedOffsets() {
			if commit := replays.commits[partition]; taken > replays.spans[partition].Start && !delivery.IsClaim(commit.Metadata) {
				before.AddOffset(replays.Topic.Topic, partition, taken, -1)
			}
		}
		return nil
	})
	if len(before) > 0 {
		err = errors.Join(err, s.retry(ctx, func(ctx context.Context) error {
			answers, err := s.admin.DeleteRecords(ctx, before)
			return client.APIError(cmp.Or(err, answers.Error()), "")
		}))
	}
	if err != nil && ctx.Err() == nil {
		need := "the Delete right"
		if errors.Is(err, kerr.PolicyViolation) {
			need = "cleanup.policy=delete"
		}
		s.warn("letters that are settled keep their room until a later replay or discard can delete them, which takes %s: %v", need, err)
	}
	if s.holdsLetters && ctx.Err() == nil {
		s.disableRetention(ctx, s.letters.Topic.Topic)
	}
}
