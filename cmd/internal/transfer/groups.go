package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/replication/imports"
)

// commitsAtOnce is how many groups' offsets are on their way at a time.
const commitsAtOnce = 32

// Uncommitted is a group whose offsets in the target are not the source's.
type Uncommitted struct {
	Group, Reason string
	// Ahead says that its own consumers have gone further in the target, so nothing is amiss.
	Ahead bool
}

func (u Uncommitted) String() string {
	return fmt.Sprintf("offsets of group %s: %s", u.Group, u.Reason)
}

// CommitOffsets gives the target's groups the offsets that they have in the partitions of ends, each cut to that copy's end.
// The topics must be in the state, [settings.Importing] or [settings.CuttingOver], or the error is [ErrNotImporting].
//
// A group that has members in the target, or whose consumers have committed further there, is left as it is.
// In a cutover every offset is written; otherwise only those that differ.
func (t *Target) CommitOffsets(ctx context.Context, groups []Group, ends map[Partition]ids.Offset, state string) ([]Uncommitted, error) {
	if len(groups) == 0 {
		return nil, nil
	}
	topics := map[string]bool{}
	for p := range ends {
		topics[p.Topic] = true
	}
	found, err := t.Groups(ctx, func(topic string) bool { return topics[topic] })
	if err != nil {
		return nil, err
	}
	existing := map[string]Group{}
	for _, g := range found {
		existing[g.Name] = g
	}
	left := make([]Uncommitted, len(groups))
	commits, ctx := errgroup.WithContext(ctx)
	commits.SetLimit(commitsAtOnce)
	for i, g := range groups {
		var ahead *Offset
		if g.Offsets, ahead = offsetsToCommit(g, existing[g.Name], ends, state == settings.CuttingOver); ahead != nil {
			left[i] = Uncommitted{g.Name, fmt.Sprintf("its consumers have gone further in the target, to offset %d of %s, and that stays", ahead.Offset, ahead.Partition), true}
		}
		commits.Go(func() error {
			switch err := t.commit(ctx, g, state); {
			case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.NonEmptyGroup):
				left[i] = Uncommitted{Group: g.Name, Reason: "it has members in the target"}
			case errors.Is(err, ErrNotImporting), kerr.IsRetriable(err), ctx.Err() != nil:
				return err
			case err != nil:
				left[i] = Uncommitted{Group: g.Name, Reason: err.Error()}
			}
			return nil
		})
	}
	err = commits.Wait()
	return slices.DeleteFunc(left, func(u Uncommitted) bool { return u.Reason == "" }), err
}

// offsetsToCommit also gives one of the target's offsets that is left because a consumer has gone further, if there is any.
func offsetsToCommit(source, target Group, ends map[Partition]ids.Offset, evenIfSame bool) (offsets []Offset, ahead *Offset) {
	existing := make(map[Partition]Offset, len(target.Offsets))
	for _, o := range target.Offsets {
		existing[o.Partition] = o
	}
	for _, o := range source.Offsets {
		end, copied := ends[o.Partition]
		o.Offset = min(o.Offset, end)
		switch have, exists := existing[o.Partition]; {
		case !copied:
		case exists && have.Offset > o.Offset && (have.hadEpoch || target.HasMembers):
			ahead = &have
		case !exists || have.Offset != o.Offset || !target.HasMembers && (evenIfSame || have.Metadata != o.Metadata):
			offsets = append(offsets, o)
		}
	}
	return offsets, ahead
}

// commit writes one group's offsets, if its coordinator finds their topics in the state.
func (t *Target) commit(ctx context.Context, g Group, state string) error {
	slices.SortFunc(g.Offsets, func(a, b Offset) int { return a.Compare(b.Partition) })
	send := t.commitConsumerOffsets
	if g.Share {
		send = t.alterShareOffsets
	}
	// A request is at most 4 MiB, and an offset's metadata 4 KiB by default.
	for offsets := range slices.Chunk(g.Offsets, 500) {
		err := t.retry(ctx, func(ctx context.Context) error {
			err := send(ctx, g.Name, offsets, state)
			if errors.Is(err, kerr.FencedStateEpoch) {
				return t.explainFencing(ctx, offsets, state)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("committing the offsets of group %q: %w", g.Name, err)
		}
	}
	return nil
}

// explainFencing tells a coordinator that has yet to hear of the state from one that has heard of the next.
func (t *Target) explainFencing(ctx context.Context, offsets []Offset, state string) error {
	names := map[string]bool{}
	for _, o := range offsets {
		names[o.Topic] = true
	}
	copies, err := t.Copies(ctx, sortedKeys(names))
	if err == nil && slices.ContainsFunc(slices.Collect(maps.Values(copies)), func(c *Copy) bool { return c.State() != state }) {
		return ErrNotImporting
	}
	return cmp.Or(err, client.APIError(kerr.CoordinatorNotAvailable, "the coordinator has not heard of the import"))
}

func (t *Target) commitConsumerOffsets(ctx context.Context, group string, offsets []Offset, state string) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	request.UnknownTags.Set(imports.Tag, []byte(state))
	t.mutex.Lock()
	for _, o := range offsets {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != o.Topic {
			request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: o.Topic, TopicID: t.topics[o.Topic]})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: o.Index, Offset: int64(o.Offset), LeaderEpoch: -1, Metadata: &o.Metadata})
	}
	t.mutex.Unlock()
	response, err := request.RequestWith(ctx, t.Client)
	if err != nil {
		return requestError(err)
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			err = cmp.Or(err, client.GroupAPIError(kerr.ErrorForCode(p.ErrorCode)))
		}
	}
	return err
}

func (t *Target) alterShareOffsets(ctx context.Context, group string, offsets []Offset, state string) error {
	request := &kmsg.AlterShareGroupOffsetsRequest{GroupID: group}
	request.UnknownTags.Set(imports.Tag, []byte(state))
	for _, o := range offsets {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != o.Topic {
			request.Topics = append(request.Topics, kmsg.AlterShareGroupOffsetsRequestTopic{Topic: o.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: o.Index, StartOffset: int64(o.Offset)})
	}
	response, err := request.RequestWith(ctx, t.Client)
	if err != nil {
		return requestError(err)
	}
	err = client.ErrorForCode(response.ErrorCode, response.ErrorMessage)
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			err = cmp.Or(err, client.ErrorForCode(p.ErrorCode, p.ErrorMessage))
		}
	}
	return err
}

// FollowDeletion deletes from the target those of a consumer group's offsets that the source no longer has. It asks the
// source's coordinator, since a listing can miss a group. What a consumer has committed in the target stays.
func (t *Target) FollowDeletion(ctx context.Context, source *Source, group string, partitions []Partition) error {
	all := func(string) bool { return true }
	theirs, ours := []Group{{Name: group}}, []Group{{Name: group}}
	return t.retry(ctx, func(ctx context.Context) error {
		if err := cmp.Or(source.fetchOffsets(ctx, theirs, all), t.fetchOffsets(ctx, ours, all)); err != nil {
			return err
		}
		deleted := make(map[Partition]bool, len(partitions))
		for _, p := range partitions {
			deleted[p] = true
		}
		for _, o := range theirs[0].Offsets {
			delete(deleted, o.Partition)
		}
		var unwanted kadm.TopicsSet
		for _, o := range ours[0].Offsets {
			if deleted[o.Partition] && !o.hadEpoch {
				unwanted.Add(o.Topic, o.Index)
			}
		}
		answers, err := kadm.NewClient(t.Client).DeleteOffsets(ctx, group, unwanted)
		return requestError(cmp.Or(err, answers.Error()))
	})
}

// SetGroupSettings gives groups their settings. It says which the target has refused, each in a sentence.
func (t *Target) SetGroupSettings(ctx context.Context, wanted map[string]map[string]string) (refused []string, _ error) {
	edits := map[string]map[string]*string{}
	err := t.describeConfigs(ctx, kmsg.ConfigResourceTypeGroupConfig, sortedKeys(wanted), func(group string, configs []kmsg.DescribeConfigsResponseResourceConfig) {
		own, edit := ownSettings(configs), map[string]*string{}
		for name, value := range wanted[group] {
			if have, set := own[name]; !set || !settings.Groups.Same(name, have, value) {
				edit[name] = &value
			}
		}
		if len(edit) > 0 {
			edits[group] = edit
		}
	})
	if err != nil {
		return nil, err
	}
	for _, group := range sortedKeys(edits) {
		if err := t.alterConfigs(ctx, kmsg.ConfigResourceTypeGroupConfig, map[string]map[string]*string{group: edits[group]}); kerr.IsRetriable(err) || ctx.Err() != nil {
			return nil, cmp.Or(ctx.Err(), err)
		} else if err != nil {
			refused = append(refused, fmt.Sprintf("settings of group %s: %v", group, err))
		}
	}
	return refused, nil
}

// aclsAtOnce bounds one request.
const aclsAtOnce = 1000

// CreateACLs adds the ACLs that the target lacks. It says which it has refused, each in a sentence.
func (t *Target) CreateACLs(ctx context.Context, acls []ACL) (refused []string, _ error) {
	if len(acls) == 0 {
		return nil, nil
	}
	existing, err := t.ACLs(ctx)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return []string{"ACLs: making them needs DESCRIBE and ALTER on the target cluster"}, nil
	} else if err != nil {
		return nil, err
	}
	for some := range slices.Chunk(Without(acls, existing), aclsAtOnce) {
		request := kmsg.NewPtrCreateACLsRequest()
		for _, a := range some {
			request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
				ResourceType: kmsg.ACLResourceType(a.ResourceType), ResourceName: a.ResourceName, ResourcePatternType: kmsg.ACLResourcePatternType(a.PatternType),
				Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
			})
		}
		var response *kmsg.CreateACLsResponse
		err := t.retry(ctx, func(ctx context.Context) (err error) {
			if response, err = request.RequestWith(ctx, t.Client); err != nil {
				return requestError(err)
			}
			for _, result := range response.Results {
				if err := client.ErrorForCode(result.ErrorCode, result.ErrorMessage); kerr.IsRetriable(err) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("making ACLs: %w", err)
		}
		for i, result := range response.Results[:min(len(some), len(response.Results))] {
			if err := client.ErrorForCode(result.ErrorCode, result.ErrorMessage); errors.Is(err, kerr.SecurityDisabled) || errors.Is(err, kerr.ClusterAuthorizationFailed) {
				return []string{fmt.Sprintf("%s: %v", client.Count(len(acls), "ACL"), err)}, nil
			} else if err != nil {
				refused = append(refused, fmt.Sprintf("ACL %v: %v", some[i], err))
			}
		}
	}
	return refused, nil
}

// DeleteACLs removes exactly these ACLs, where the target has them.
func (t *Target) DeleteACLs(ctx context.Context, acls []ACL) error {
	for some := range slices.Chunk(acls, aclsAtOnce) {
		request := kmsg.NewPtrDeleteACLsRequest()
		for _, a := range some {
			request.Filters = append(request.Filters, kmsg.DeleteACLsRequestFilter{
				ResourceType: kmsg.ACLResourceType(a.ResourceType), ResourceName: &a.ResourceName, ResourcePatternType: kmsg.ACLResourcePatternType(a.PatternType),
				Principal: &a.Principal, Host: &a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
			})
		}
		err := t.retry(ctx, func(ctx context.Context) error {
			response, err := request.RequestWith(ctx, t.Client)
			if err != nil {
				return requestError(err)
			}
			for _, result := range response.Results {
				err = cmp.Or(err, client.ErrorForCode(result.ErrorCode, result.ErrorMessage))
			}
			return err
		})
		if err != nil && !errors.Is(err, kerr.SecurityDisabled) {
			return fmt.Errorf("deleting ACLs: %w", err)
		}
	}
	return nil
}

// Without gives the ACLs that are not among the others.
func Without(acls, others []ACL) []ACL {
	known := make(map[ACL]bool, len(others))
	for _, a := range others {
		known[a] = true
	}
	return slices.DeleteFunc(slices.Clone(acls), func(a ACL) bool { return known[a] })
}
