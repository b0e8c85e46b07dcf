package dlqcmd

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
)

// settleHandedOver handles the dead letters that are already in a replay topic, and that no worker has consumed.
func (s *settlement) settleHandedOver(ctx context.Context) error {
	return s.eachReplayTopic(ctx, s.progress, func(replays replayTopic) error {
		picked := map[int32][]letterID{}
		err := replays.scan(ctx, replays.consumedOffsets(), func(records []*kgo.Record) error {
			for _, r := range records {
				if l, ours := s.letters.handedOver(r); ours && s.isSelected(l) {
					picked[r.Partition] = append(picked[r.Partition], l.id())
				}
			}
			return nil
		})
		ids := slices.Concat(slices.Collect(maps.Values(picked))...)
		if err != nil || len(ids) == 0 {
			return err
		}
		if s.newState == delivery.Replayed && !s.toSourceTopics {
			s.warn("%s had been handed to group %q already, and no worker has taken them yet", client.Count(len(ids), "letter"), replays.group)
			return nil
		}
		readers, err := s.consumersOf(ctx, replays.group)
		if err != nil {
			return err
		} else if readers.mayRead(replays.Topic.Topic) || readers.shareMembers > 0 {
			for _, id := range ids {
				s.reportLetterError(id, errWorkersRunning(replays.group))
			}
			return nil
		}
		for _, partition := range slices.Sorted(maps.Keys(picked)) {
			if err := s.takeBack(ctx, replays, partition, readers.share); err != nil {
				return err
			}
		}
		return nil
	})
}

func errWorkersRunning(group string) error {
	return fmt.Errorf("it has been handed to the workers of group %q, which may be running it: stop them first", group)
}

// takeBack withdraws replays from one partition of a replay topic. It commits the group's offset past
// all that are pending, and produces again, in their order, those that are to stay.
func (s *settlement) takeBack(ctx context.Context, replays replayTopic, partition int32, share bool) error {
	span := client.Span{Start: replays.consumedOffsets()[partition], End: replays.spans[partition].End}
	from := span.Start
	progressOf := func(c chunk) (progressRecords []*kgo.Record, finish func(context.Context) error) {
		var staying []*kgo.Record
		discarded := map[int32][]int64{}
		for _, step := range c.steps {
			if r := step.read; !step.settles {
				staying = append(staying, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: r.Headers})
			} else if s.newState == delivery.Discarded {
				discarded[step.Partition] = append(discarded[step.Partition], step.Offset)
			}
		}
		for partition, offsets := range discarded {
			progressRecords = append(progressRecords, s.progress.notes(partition, s.progress.In(partition).DiscardReplayed(offsets...))...)
		}
		return progressRecords, func(ctx context.Context) error {
			if err := s.writeAll(ctx, ownWrites(staying)); err != nil {
				return err
			}
			return s.advanceGroupOffset(ctx, replays, c, share)
		}
	}
	return replays.Scan(ctx, partition, span, func(records []*kgo.Record) (err error) {
		c := chunk{partition: partition, from: from, next: records[len(records)-1].Offset + 1, steps: make([]step, len(records))}
		for i, r := range records {
			c.steps[i].read = r
			if l, ours := s.letters.handedOver(r); ours && err == nil {
				c.steps[i], err = s.planStep(ctx, r, l)
			}
		}
		if from = c.next; err != nil {
			return err
		}
		if err := s.commitChunk(ctx, c, progressOf); err != nil || !share {
			return err
		}
		return s.advanceStartOffset(ctx, replays, partition, c.next)
	})
}

// advanceGroupOffset adds the group's new offset to the transaction, and only then makes sure that no worker
// has the replays. One that joins after that check has to wait for the transaction's end. A share group gets only the check.
func (s *settlement) advanceGroupOffset(ctx context.Context, replays replayTopic, c chunk, share bool) error {
	if !share {
		if err := s.commitOffset(ctx, replays, c.partition, c.next); err != nil {
			return fmt.Errorf("moving the offset of group %q: %w", replays.group, client.APIError(err, ""))
		}
	}
	readers, err := s.consumersOf(ctx, replays.group)
	if err != nil {
		return err
	}
	commits, err := s.committedOffsets(ctx, replays.group)
	if topic := replays.Topic.Topic; err == nil && (readers.mayRead(topic) || readers.shareMembers > 0 || commits[topic][c.partition].At > c.from) {
		return fmt.Errorf("a worker of group %q has started on its replays meanwhile: stop it, and try again", replays.group)
	}
	return err
}
