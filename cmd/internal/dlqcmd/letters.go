package dlqcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// A letterID names a letter by its place in the dead-letter topic.
type letterID struct {
	partition int32
	offset    int64
}

func (id letterID) String() string { return fmt.Sprint(id.partition, "/", id.offset) }

func parseLetterID(text string) (letterID, error) {
	before, after, _ := strings.Cut(strings.TrimSpace(text), "/")
	partition, badPartition := strconv.ParseUint(before, 10, 31)
	offset, badOffset := strconv.ParseUint(after, 10, 63)
	if badPartition != nil || badOffset != nil {
		return letterID{}, fmt.Errorf("%q is not a letter's PARTITION/OFFSET, such as 0/12", text)
	}
	return letterID{int32(partition), int64(offset)}, nil
}

// A letter is a record of a dead-letter topic.
type letter struct {
	*kgo.Record
	// failure is nil if the record is no dead letter.
	failure *deadletter.Failure
	state   delivery.LetterState
	// handedOver says that it is in a replay topic, and that no worker has taken it yet.
	handedOver bool
}

func (l letter) id() letterID { return letterID{l.Partition, l.Offset} }

func (p *progress) letter(r *kgo.Record) letter {
	l := letter{Record: r, failure: deadletter.FailureUnlessReplay(r), state: p.In(r.Partition).StateOf(r.Offset)}
	if l.failure == nil && l.state == delivery.Replayed { // it was only passed over, and must not be deleted
		l.state = delivery.Waiting
	}
	return l
}

// eachLetter visits the letters that wait for a worker, and then the others that are not discarded or due for deletion.
func (c cluster) eachLetter(ctx context.Context, s snapshot, p *progress, visit func(letter) error) error {
	handedOver := map[letterID]bool{}
	err := c.eachHandedOver(ctx, s, p, func(l letter) error {
		handedOver[l.id()] = true
		return visit(l)
	})
	if err != nil {
		return err
	}
	from := map[int32]int64{}
	for partition := range s.spans {
		from[partition] = p.In(partition).SettledBelow
	}
	return s.scan(ctx, from, func(records []*kgo.Record) (err error) {
		for _, r := range records {
			if l := p.letter(r); err == nil && l.state != delivery.Discarded && !handedOver[l.id()] {
				err = visit(l)
			}
		}
		return err
	})
}

func (c cluster) eachHandedOver(ctx context.Context, s snapshot, p *progress, visit func(letter) error) error {
	return c.eachReplayTopic(ctx, p, func(replays replayTopic) error {
		return replays.scan(ctx, replays.consumedOffsets(), func(records []*kgo.Record) (err error) {
			for _, r := range records {
				if l, ours := s.handedOver(r); err == nil && ours {
					err = visit(l)
				}
			}
			return err
		})
	})
}

// handedOver returns the letter that a replay is a copy of, if that is one of this topic's.
func (s snapshot) handedOver(replay *kgo.Record) (_ letter, ours bool) {
	r, topicID := deadletter.FromReplay(replay)
	if r == nil || r.Topic != s.Topic.Topic || topicID != s.Topic.ID {
		return letter{}, false
	}
	return letter{Record: r, failure: deadletter.FailureOf(r), handedOver: true}, true
}

// A replayTopic is a snapshot of one, and how far its group has got.
type replayTopic struct {
	snapshot
	group   string
	commits map[int32]kadm.OffsetResponse
}

// consumedOffsets gives the offset in each partition before which workers have taken the replays.
func (r replayTopic) consumedOffsets() map[int32]int64 {
	offsets := map[int32]int64{}
	for partition, span := range r.spans {
		offsets[partition] = max(r.commits[partition].At, span.Start)
	}
	return offsets
}

func (c cluster) eachReplayTopic(ctx context.Context, p *progress, visit func(replayTopic) error) error {
	for _, topic := range slices.Sorted(maps.Keys(p.ReplayTopics)) {
		s, err := c.snapshot(ctx, topic)
		if errors.Is(err, client.ErrNoTopic) {
			continue
		} else if group := p.ReplayTopics[topic]; errors.Is(err, kerr.TopicAuthorizationFailed) {
			return fmt.Errorf("letters may be waiting for the workers of group %q, and to see those takes `quipu acl allow USER read --topic '%s*' --group '%[1]s'`: %[3]w",
				group, deadletter.ReplayPrefix(group), err)
		} else if err != nil {
			return err
		}
		commits, err := c.committedOffsets(ctx, p.ReplayTopics[topic])
		if err == nil {
			err = visit(replayTopic{s, p.ReplayTopics[topic], commits[topic]})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// committedOffsets gives a group's offsets, or none if there is no such group. Those of a share group are its start offsets.
func (c cluster) committedOffsets(ctx context.Context, group string) (found kadm.OffsetResponses, err error) {
	if g, err := c.shareGroup(ctx, group); err != nil {
		return nil, err
	} else if g != nil {
		return c.startOffsets(ctx, group)
	}
	err = c.retry(ctx, func(ctx context.Context) error {
		found, err = c.admin.FetchOffsets(ctx, group)
		return cmp.Or(err, found.Error())
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("asking for the offsets of group %q: %w", group, client.APIError(err, ""))
	}
	return found, nil
}
