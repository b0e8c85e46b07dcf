package group

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/base/countdown"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/consumer"
	"quipu/core/coordinator/group/membership"
	"quipu/core/protocol/wire"
)

// RebalanceTag is a tagged field (KIP-482) of Quipu's own, far from the numbers that Kafka uses. If
// a request to describe groups carries it, each described group carries it too, with an encoded
// [membership.Rebalance]. So a client that does not ask never sees it, and a broker that does not
// know it skips it.
const RebalanceTag = 0x5170

// describeWithNotFound is the first DescribeGroups that calls an unknown group an error.
const describeWithNotFound = 6

// authorizedOperations gives every operation on a group, if the client has asked (KIP-430).
func authorizedOperations(asked bool, code int16) int32 {
	if !asked || code != 0 {
		return math.MinInt32
	}
	return 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
}

// tagRebalance adds the group's last rebalance to a response, if the request has RebalanceTag.
func tagRebalance(request, response *kmsg.Tags, g membership.Group) {
	request.Each(func(tag uint32, _ []byte) {
		if last := g.Metadata().Rebalance; tag == RebalanceTag && last.Reason != "" {
			response.Set(RebalanceTag, codec.Marshal(last))
		}
	})
}

// runOnEachGroup is runOperation for each distinct group of a request. Step fills in the group's
// answer, finish amends it once the result is known, and done gets all the answers.
func runOnEachGroup[A any](c *Coordinator, call *wire.Call, groups []string, step func(*Shard, string, *A) error, finish func(string, *A, error), done func([]A)) {
	if closeIfTooManyNames(call, len(groups)) {
		return
	}
	groups = distinct(groups, func(id string) string { return id })
	answers := make([]A, len(groups))
	countdown.Each(len(groups), func(i int, finished func()) {
		runOperation(c.shardOf, groups[i], func(s *Shard) error { return step(s, groups[i], &answers[i]) }, func(err error) {
			finish(groups[i], &answers[i], err)
			finished()
		})
	}, func() { done(answers) })
}

// DescribeGroups describes classic groups.
func (c *Coordinator) DescribeGroups(call *wire.Call, req *kmsg.DescribeGroupsRequest) {
	type answer = kmsg.DescribeGroupsResponseGroup
	readBudget := c.throttle.NewReadBudget()
	runOnEachGroup(c, call, req.Groups, func(s *Shard, id string, a *answer) error {
		if !s.exists(id) {
			return errGroupNotFound(id)
		}
		g, ok := s.groupOrEmpty(id).(*classic.Group)
		if !ok {
			return apierr.New(kerr.GroupIDNotFound, "Group %s is not a classic group.", id)
		}
		if err := readBudget.Charge(g.Bytes()); err != nil {
			return err
		}
		a.State, a.ProtocolType = g.State(), g.Metadata().ProtocolType
		g.Describe(a)
		tagRebalance(&req.UnknownTags, &a.UnknownTags, g)
		return nil
	}, func(id string, a *answer, err error) {
		if err != nil {
			*a = answer{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		}
		if errors.Is(err, kerr.GroupIDNotFound) {
			a.State = "Dead"
			if req.Version < describeWithNotFound {
				a.ErrorCode = 0
			}
		}
		a.Group, a.AuthorizedOperations = id, authorizedOperations(req.IncludeAuthorizedOperations, a.ErrorCode)
	}, func(answers []answer) {
		c.reply(call, &kmsg.DescribeGroupsResponse{Groups: answers})
	})
}

// ConsumerGroupDescribe describes groups of the consumer protocol.
func (c *Coordinator) ConsumerGroupDescribe(call *wire.Call, req *kmsg.ConsumerGroupDescribeRequest) {
	type answer = kmsg.ConsumerGroupDescribeResponseGroup
	readBudget := c.throttle.NewReadBudget()
	runOnEachGroup(c, call, req.Groups, func(s *Shard, id string, a *answer) error {
		g, ok := s.groups[id].(*consumer.Group)
		switch {
		case id == "":
			return kerr.InvalidGroupID
		case !s.exists(id):
			return errGroupNotFound(id)
		case !ok:
			return errNotConsumerGroup(id)
		}
		if err := readBudget.Charge(g.DescribedBytes()); err != nil {
			return err
		}
		g.Describe(a)
		tagRebalance(&req.UnknownTags, &a.UnknownTags, g)
		return nil
	}, func(id string, a *answer, err error) {
		if err != nil {
			*a = answer{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		}
		a.Group, a.AuthorizedOperations = id, authorizedOperations(req.IncludeAuthorizedOperations, a.ErrorCode)
	}, func(answers []answer) {
		c.reply(call, &kmsg.ConsumerGroupDescribeResponse{Groups: answers})
	})
}

// ListGroups lists the groups that this node coordinates.
func (c *Coordinator) ListGroups(call *wire.Call, req *kmsg.ListGroupsRequest) {
	shards, failure := c.runtime.LoadedShards()
	count := 0
	for _, s := range shards {
		count += max(len(s.groups), s.offsets.Len())
	}
	if !c.throttle.Allow(count) {
		shards, failure = nil, budget.ErrBusy
	}
	states, types := newListFilter(req.StatesFilter), newListFilter(req.TypesFilter)
	var groups []kmsg.ListGroupsResponseGroup
	countdown.Each(len(shards), func(i int, finished func()) {
		for _, id := range shards[i].groupIDs() {
			g := shards[i].groupOrEmpty(id)
			listed := kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: g.Metadata().ProtocolType, GroupState: g.State(), GroupType: string(g.Metadata().Type)}
			if states.passes(listed.GroupState) && types.passes(listed.GroupType) {
				groups = append(groups, listed)
			}
		}
		shards[i].writer.WhenCommitted(func(err error) {
			if err != nil {
				failure = cmp.Or(failure, error(kerr.CoordinatorNotAvailable))
			}
			finished()
		})
	}, func() {
		if failure != nil {
			groups = nil
		}
		slices.SortFunc(groups, func(a, b kmsg.ListGroupsResponseGroup) int { return cmp.Compare(a.Group, b.Group) })
		c.reply(call, &kmsg.ListGroupsResponse{ErrorCode: apierr.Code(failure), Groups: groups})
	})
}

// listFilter is the states or types that ListGroups asks for, in lower case. An empty one passes
// all.
type listFilter map[string]bool

func newListFilter(words []string) listFilter {
	f := listFilter{}
	for _, word := range words {
		f[strings.ToLower(strings.TrimSpace(word))] = true
	}
	return f
}

func (f listFilter) passes(word string) bool { return len(f) == 0 || f[strings.ToLower(word)] }
