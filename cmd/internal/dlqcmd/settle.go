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

// A settlement is one replay or discard.
type settlement struct {
	*transactor
	cmd *cobra.Command
	// fate is what the letters get. A replay goes to their groups' workers, unless it appends them to their source.
	fate    delivery.Fate
	appends bool
	// picks is nil if all letters are meant. Otherwise it says of each whether it has been met.
	picks map[letterID]bool

	letters      snapshot
	progress     *progress
	destinations cache[*destination]
	consumers    cache[consumers]
	// holdsLetters says that the topic has been seen to be a dead-letter topic.
	holdsLetters bool

	// settled counts the letters whose transaction has committed, and skipped the records that are no letters.
	settled, skipped, refused int64
	// groupRefusals has each one's text, since all the letters of a group meet the same.
	groupRefusals map[string]bool
}

// A step is what becomes of one record that has been read.
type step struct {
	// read is the record itself: the letter, or its copy in a replay topic.
	read *kgo.Record
	letter
	// settles says that the letter gets the settlement's fate, and write is what that takes, if anything.
	settles bool
	write   *write
}

// A chunk is the steps for all the records of a partition from one offset to before the next.
type chunk struct {
	partition  int32
	from, next int64
	steps      []step
}

// A bookkeeping gives the records of progress that go with a chunk, and anything else that its transaction must do.
type bookkeeping func(chunk) (notes []*kgo.Record, also func(context.Context) error)

func (s *settlement) remark(format string, args ...any) {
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
	for id, met := range s.picks {
		if !met && id.offset >= max(s.progress.In(id.partition).Before, s.letters.spans[id.partition].Start) {
			s.refuse(id, errors.New("there is no record at that offset"))
		} else if !met {
			s.remark("letter %v is not waiting any more", id)
		}
	}
	return nil
}

func (s *settlement) settlePartition(ctx context.Context, partition int32) error {
	span, known := s.letters.spans[partition], s.progress.In(partition)
	from, hasLetters := known.Before, false
	span.Start = max(span.Start, from)
	err := s.letters.Scan(ctx, partition, span, func(records []*kgo.Record) error {
		if known.OutOfOrder() >= maxOutOfOrder && from > known.Before {
			return fmt.Errorf("%d letters are settled behind letter %v, which is the limit: replay or discard that one first", maxOutOfOrder, letterID{partition, known.Before})
		}
		c := chunk{partition: partition, from: from, next: records[len(records)-1].Offset + 1}
		for _, r := range records {
			step, err := s.plan(ctx, r, s.progress.letter(r))
			if err != nil {
				return err
			}
			c.steps, hasLetters = append(c.steps, step), hasLetters || step.failure != nil
		}
		from = c.next
		return s.commit(ctx, c, s.noteFates)
	})
	if err != nil || !hasLetters && known.Before == 0 { // it may be no dead-letter topic at all
		return err
	}
	s.holdsLetters = true
	// A log whose last offsets are markers would otherwise keep its last segment.
	return s.commit(ctx, chunk{partition: partition, from: from, next: max(span.End, from)}, s.noteFates)
}

// picked reports whether the command is about this letter.
func (s *settlement) picked(l letter) bool {
	_, named := s.picks[l.id()]
	if named {
		s.picks[l.id()] = true
	}
	return named || s.picks == nil
}

// plan decides about one letter. A refusal is told, and is no error.
func (s *settlement) plan(ctx context.Context, read *kgo.Record, l letter) (step, error) {
	next := step{read: read, letter: l}
	met := s.picks[l.id()]
	var err error
	switch {
	case !s.picked(l):
	case l.fate != delivery.Waiting:
		if s.picks != nil && !met {
			s.remark("letter %v is not waiting any more: it was %s", l.id(), l.fate)
		}
	case l.failure == nil && s.picks == nil: // only its name can have it discarded, in case the topic was mistaken
		s.skipped++
	case s.fate == delivery.Discarded:
		next.settles = true
	case l.failure == nil:
		err = refusal{errors.New("it lacks the headers of a dead letter")}
	case s.appends:
		next.write, err = s.toSource(ctx, l)
	default:
		next.write, err = s.toWorkers(ctx, l)
	}
	if group, ok := errors.AsType[groupRefusal](err); ok {
		s.refused, s.groupRefusals[group.Error()] = s.refused+1, true
		return step{read: read, letter: l}, nil
	} else if _, refused := errors.AsType[refusal](err); refused {
		s.refuse(l.id(), err)
		return step{read: read, letter: l}, nil
	}
	next.settles = next.settles || next.write != nil
	return next, err
}

func (s *settlement) refuse(id letterID, reason error) {
	s.refused++
	s.remark("letter %v cannot be %s: %v", id, s.fate, reason)
}

// noteFates is the bookkeeping for a chunk of the dead-letter topic.
func (s *settlement) noteFates(c chunk) (notes []*kgo.Record, _ func(context.Context) error) {
	var verdicts []delivery.Verdict
	named := maps.Clone(s.progress.ReplayTopics)
	for _, step := range c.steps {
		if step.settles {
			step.fate = s.fate
		}
		verdicts = append(verdicts, delivery.Verdict{Offset: step.Offset, Fate: step.fate})
		if step.write != nil && !s.appends && named[step.write.Topic] == "" {
			named[step.write.Topic] = step.failure.Group
			notes = append(notes, s.progress.record(step.write.Topic, step.failure.Group))
		}
	}
	return append(notes, s.progress.notes(c.partition, s.progress.In(c.partition).Settle(c.from, c.next, verdicts))...), nil
}

// commit carries out a chunk in one transaction. If a broker refuses some letter, it halves the chunk until that one is alone.
func (s *settlement) commit(ctx context.Context, c chunk, account bookkeeping) error {
	notes, also := account(c)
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
			return refusedIf(err)
		}
		if err := s.writeAll(ctx, ownWrites(notes)); err != nil || also == nil {
			return err
		}
		return also(ctx)
	})
	switch _, refused := errors.AsType[refusal](err); {
	case err == nil:
		s.progress.learn(notes...)
		s.settled += settled
		return nil
	case !refused:
		return err
	case len(c.steps) == 1:
		s.refuse(c.steps[0].id(), err)
		c.steps[0].settles, c.steps[0].write = false, nil
		return s.commit(ctx, c, account)
	}
	half := len(c.steps) / 2
	middle := c.steps[half].read.Offset
	if err := s.commit(ctx, chunk{c.partition, c.from, middle, c.steps[:half]}, account); err != nil {
		return err
	}
	return s.commit(ctx, chunk{c.partition, middle, c.next, c.steps[half:]}, account)
}

// deleteSettled gives back the room of the letters that are settled, and of the replays that workers have taken.
func (s *settlement) deleteSettled(ctx context.Context) {
	before := kadm.Offsets{}
	for partition, span := range s.letters.spans {
		if settled := s.progress.In(partition).Before; settled > span.Start {
			before.AddOffset(s.letters.Topic.Topic, partition, settled, -1)
		}
	}
	err := s.eachReplayTopic(ctx, s.progress, func(replays replayTopic) error {
		for partition, taken := range replays.taken() {
			if commit := replays.commits[partition]; taken > replays.spans[partition].Start && !delivery.IsClaim(commit.Metadata) {
				before.AddOffset(replays.Topic.Topic, partition, taken, -1)
			}
		}
		return nil
	})
	if len(before) > 0 {
		err = errors.Join(err, s.persist(ctx, func(ctx context.Context) error {
			answers, err := s.admin.DeleteRecords(ctx, before)
			return client.Refused(cmp.Or(err, answers.Error()), "")
		}))
	}
	if err != nil && ctx.Err() == nil {
		need := "the Delete right"
		if errors.Is(err, kerr.PolicyViolation) {
			need = "cleanup.policy=delete"
		}
		s.remark("letters that are settled keep their room until a later replay or discard can delete them, which takes %s: %v", need, err)
	}
	if s.holdsLetters && ctx.Err() == nil {
		s.keep(ctx, s.letters.Topic.Topic)
	}
}
