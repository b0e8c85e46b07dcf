package dlqcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// rebalanceWait is how long a group gets to finish a rebalance, during which a coordinator shows no subscriptions.
const rebalanceWait = 5 * time.Second

// consumers is what can be told of a group's.
type consumers struct {
	// replayTopics are those that its members subscribe to, as a worker does that can read them.
	replayTopics []string
	// rebalancing says that it has members whose subscriptions are not known.
	rebalancing bool
	// foreign says that its members, or else the last that committed, cannot read replays.
	foreign bool
	// share says that it is a share group, whose offsets cannot be moved while it has any members.
	share        bool
	shareMembers int
}

// mayRead reports whether some member could be taking replays from the topic now.
func (c consumers) mayRead(topic string) bool {
	return c.rebalancing || slices.Contains(c.replayTopics, topic)
}

func (c cluster) consumersOf(ctx context.Context, group string) (found consumers, err error) {
	if g, err := c.shareGroup(ctx, group); err != nil {
		return found, err
	} else if g != nil {
		return c.shareConsumers(ctx, g)
	}
	var described kadm.DescribedGroup
	began := time.Now()
	err = c.retry(ctx, func(ctx context.Context) error {
		groups, err := c.admin.DescribeGroups(ctx, group)
		described = groups[group]
		if err = cmp.Or(err, described.Err); errors.Is(err, kerr.GroupIDNotFound) || err == nil && described.State == "Dead" {
			found.foreign, err = c.hasAnotherProtocol(ctx, described.Coordinator.NodeID, group)
		}
		if found.rebalancing = len(described.Members) > 0 && described.State != "Stable"; found.rebalancing && time.Since(began) < min(rebalanceWait, c.Timeout/2) {
			return kerr.CoordinatorLoadInProgress // to be asked again
		}
		return err
	})
	if err != nil {
		return found, fmt.Errorf("describing group %q: %w", group, client.APIError(err, ""))
	}
	for _, member := range described.Members {
		if subscription, ok := member.Join.AsConsumer(); ok {
			found.replayTopics = append(found.replayTopics, slices.DeleteFunc(subscription.Topics, func(topic string) bool { return !deadletter.IsReplayTopic(group, topic) })...)
		}
	}
	if len(described.Members) > 0 {
		found.foreign = len(found.replayTopics) == 0 && !found.rebalancing
	} else if !found.foreign {
		found.foreign, err = c.lastCommitsAreForeign(ctx, group)
	}
	return found, err
}

// hasAnotherProtocol reports whether a group that DescribeGroups does not know exists all the same. A worker's is classic.
func (c cluster) hasAnotherProtocol(ctx context.Context, coordinator int32, group string) (bool, error) {
	listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, c.client.Broker(int(coordinator)))
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(listed.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
		return g.Group == group && g.GroupType != "" && !strings.EqualFold(g.GroupType, "classic")
	}), kerr.ErrorForCode(listed.ErrorCode)
}

// lastCommitsAreForeign goes by their metadata. A commit with none may be an operator's reset, and says nothing.
func (c cluster) lastCommitsAreForeign(ctx context.Context, group string) (bool, error) {
	commits, err := c.committedOffsets(ctx, group)
	var ours, others bool
	commits.Each(func(commit kadm.OffsetResponse) {
		byWorker := strings.HasPrefix(commit.Metadata, delivery.MetadataPrefix)
		ours, others = ours || byWorker, others || !byWorker && commit.Metadata != ""
	})
	return others && !ours, err
}

func (c cluster) groupExists(ctx context.Context, group string) bool {
	g, _ := c.shareGroup(ctx, group)
	return g != nil || c.retry(ctx, func(ctx context.Context) error {
		groups, err := c.admin.DescribeGroups(ctx, group)
		if groups[group].State == "Dead" {
			return kerr.GroupIDNotFound
		}
		return cmp.Or(err, groups[group].Err)
	}) == nil
}
