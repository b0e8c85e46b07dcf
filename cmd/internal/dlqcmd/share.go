package dlqcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	shareletter "quipu/core/share/letter"
	"quipu/net/deadletter"
)

// lacksContents reports whether the broker wrote the letter without its record's key, value and headers.
func (l letter) lacksContents() bool {
	return slices.ContainsFunc(l.Headers, func(h kgo.RecordHeader) bool { return h.Key == shareletter.OmittedHeader })
}

var errNoContents = errors.New("it lacks its record's key and value, which its group did not copy (errors.deadletterqueue.copy.record.enable)")

// shareGroup gives nil for a group of another kind, or none.
func (c cluster) shareGroup(ctx context.Context, group string) (found *kadm.DescribedShareGroup, _ error) {
	if err := c.retry(ctx, func(ctx context.Context) (err error) {
		found, err = client.ShareGroup(ctx, c.client, group)
		return err
	}); err != nil {
		return nil, fmt.Errorf("describing group %q: %w", group, client.APIError(err, ""))
	}
	return found, nil
}

func (c cluster) startOffsets(ctx context.Context, group string) (found kadm.OffsetResponses, _ error) {
	if err := c.retry(ctx, func(ctx context.Context) (err error) {
		found, err = client.StartOffsets(ctx, c.client, group)
		return err
	}); err != nil {
		return nil, fmt.Errorf("asking for the offsets of group %q: %w", group, client.APIError(err, ""))
	}
	return found, nil
}

// groupSetting gives "" if the setting cannot be read, as by a user without the right to.
func (c cluster) groupSetting(ctx context.Context, group, name string) string {
	var all map[string]string
	_ = c.retry(ctx, func(ctx context.Context) (err error) {
		all, _, err = client.GroupSettings(ctx, c.client, group)
		return err
	})
	return all[name]
}

// shareConsumers is consumersOf for a share group. One without members has no commits that could tell who they were. It
// passes for the workers' if it has had replays, or reads only committed records, as every group does that a worker made.
func (c cluster) shareConsumers(ctx context.Context, g *kadm.DescribedShareGroup) (consumers, error) {
	isReplayTopic := func(topic string) bool { return deadletter.IsReplayTopic(g.GroupID, topic) }
	found := consumers{share: true, shareMembers: len(g.Members)}
	found.replayTopics = slices.DeleteFunc(g.SubscribedTopics(), func(topic string) bool { return !isReplayTopic(topic) })
	if len(g.Members) > 0 {
		found.foreign = len(found.replayTopics) == 0
		return found, nil
	}
	started, err := c.startOffsets(ctx, g.GroupID)
	found.foreign = !slices.ContainsFunc(slices.Collect(maps.Keys(started)), isReplayTopic) && c.groupSetting(ctx, g.GroupID, "share.isolation.level") == "read_uncommitted"
	return found, err
}

// startShareGroup returns once the group is sure to get what is written to a replay topic from now on. By
// default a share group starts at the end of a partition, and would pass over the replays before its first fetch.
func (c cluster) startShareGroup(ctx context.Context, group, topic string) error {
	replays, err := c.snapshot(ctx, topic)
	if err != nil {
		return err
	}
	fromEarliest := c.groupSetting(ctx, group, "share.auto.offset.reset") == "earliest"
	err = c.retry(ctx, func(ctx context.Context) error {
		started, err := client.StartOffsets(ctx, c.client, group)
		missing := kadm.Offsets{}
		for partition, span := range replays.spans {
			if _, has := started.Lookup(topic, partition); !has {
				missing.AddOffset(topic, partition, span.Start, -1)
			}
		}
		if err != nil || len(missing) == 0 {
			return err
		}
		if err = client.AlterStartOffsets(ctx, c.client, group, missing); !errors.Is(err, kerr.NonEmptyGroup) {
			return err
		} else if fromEarliest {
			return nil
		}
		return client.APIError(kerr.OffsetNotAvailable, "its members have not fetched from there yet: try again, or stop them first")
	})
	if err != nil {
		return fmt.Errorf("starting group %q on topic %q: %w", group, topic, client.APIError(err, ""))
	}
	return nil
}

// advanceStartOffset withdraws a share group's replays below an offset. A transaction cannot do that, so it
// follows the transaction's commit: after a crash in between, replays are delivered once too often, and none is lost.
func (c cluster) advanceStartOffset(ctx context.Context, replays replayTopic, partition int32, offset int64) error {
	offsets := kadm.Offsets{}
	offsets.AddOffset(replays.Topic.Topic, partition, offset, -1)
	err := c.retry(context.WithoutCancel(ctx), func(ctx context.Context) error {
		return client.AlterStartOffsets(ctx, c.client, replays.group, offsets)
	})
	if err != nil {
		return fmt.Errorf("moving the start offset of group %q, whose workers may get these letters all the same: %w", replays.group, client.APIError(err, ""))
	}
	return nil
}
