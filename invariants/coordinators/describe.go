package coordinators

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants/terms"
)

// The versions of these requests that brought a change.
const (
	describeWithOperations, describeWithInstance, describeWithNotFound = 3, 4, 6

	listWithStates, listWithTypes, findManyCoordinators = 4, 5, 4
)

// checkOperations checks the operations that a client without limits is told that it may do on a group (KIP-430).
func checkOperations(given int32, asked bool, code int16) string {
	var due int32 = math.MinInt32
	if asked && code == 0 {
		due = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	}
	return unless(given == due, "the authorized operations are %#x", due)
}

func (a *groupAnswer) judgeDescribeGroup(shown *kmsg.DescribeGroupsResponseGroup) string {
	r := a.call.Request.(*kmsg.DescribeGroupsRequest)
	if contradiction := checkOperations(shown.AuthorizedOperations, r.IncludeAuthorizedOperations, shown.ErrorCode); r.Version >= describeWithOperations && contradiction != "" {
		return contradiction
	}
	return a.someExisting(func(g *group, exists bool) string {
		if !exists || g.isConsumerGroup() {
			due := kerr.GroupIDNotFound
			if r.Version < describeWithNotFound {
				due = nil
			}
			return cmp.Or(wantCode(shown.ErrorCode, due), unless(shown.State == "Dead" && len(shown.Members) == 0, "there is no such classic group"))
		}
		// Only a stable group shows its protocol, subscriptions and assignments.
		ifStable := func(text string) string {
			if g.State != stateStable {
				return ""
			}
			return text
		}
		if shown.ErrorCode != 0 || shown.State != cmp.Or(g.State, stateEmpty) || shown.ProtocolType != g.ProtocolType || shown.Protocol != ifStable(g.Protocol) || len(shown.Members) != len(g.members) {
			return fmt.Sprintf("the group has %d members, and is stored as %s", len(g.members), show(g.storedGroup))
		}
		for _, m := range g.sortedMembers() {
			if m.Classic == nil {
				return fmt.Sprintf("member %q is not classic", m.id)
			}
			metadata, _ := m.Classic.metadataFor(g.Protocol)
			if !slices.ContainsFunc(shown.Members, func(s kmsg.DescribeGroupsResponseGroupMember) bool {
				return s.MemberID == m.id && s.ClientID == m.Client.ID && s.ClientHost == m.Client.Host && (r.Version < describeWithInstance || sameText(s.InstanceID, m.Instance)) &&
					string(s.ProtocolMetadata) == ifStable(metadata) && string(s.MemberAssignment) == ifStable(m.assignment)
			}) {
				return fmt.Sprintf("member %q is stored as %s, with the assignment %x", m.id, show(m.Classic), m.assignment)
			}
		}
		return ""
	})
}

// partitionsOf reads a described assignment. A partition under the wrong topic name becomes one that no member has.
func partitionsOf(shown kmsg.Assignment, known *topics) (all []partition) {
	for _, t := range shown.TopicPartitions {
		for _, index := range t.Partitions {
			if known.withID(t.TopicID).name != t.Topic {
				index = -1
			}
			all = append(all, partition{Topic: t.TopicID, Index: index})
		}
	}
	slices.SortFunc(all, partition.Compare)
	return all
}

func (a *groupAnswer) judgeConsumerGroupDescribe(shown *kmsg.ConsumerGroupDescribeResponseGroup) string {
	if a.log.name == "" {
		return wantCode(shown.ErrorCode, kerr.InvalidGroupID)
	}
	r := a.call.Request.(*kmsg.ConsumerGroupDescribeRequest)
	return cmp.Or(checkOperations(shown.AuthorizedOperations, r.IncludeAuthorizedOperations, shown.ErrorCode), a.states.some(func(g *group) string {
		switch {
		case !g.isConsumerGroup():
			return wantCode(shown.ErrorCode, kerr.GroupIDNotFound)
		case shown.ErrorCode != 0 || shown.Epoch != g.Epoch || shown.AssignmentEpoch != g.AssignmentEpoch || shown.AssignorName != g.assignor() || len(shown.Members) != len(g.members):
			return fmt.Sprintf("the group has %d members that prefer the %s assignor, and is stored as %s", len(g.members), g.assignor(), show(g.storedGroup))
		case !slices.Contains(a.possibleStates(g), shown.State):
			return fmt.Sprintf("the group's state is one of %v", a.possibleStates(g))
		}
		t, reconciled := &target{of: g, by: a.by, partitions: map[string][]partition{}}, true
		for _, s := range shown.Members {
			m := g.members[s.MemberID]
			if _, again := t.partitions[s.MemberID]; m == nil || again {
				return fmt.Sprintf("%q is no member, or is shown twice", s.MemberID)
			}
			assigned := a.call.topics.withoutDeleted(sortedPartitions(m.assigned))
			described := storedMember{
				Instance: s.InstanceID, Client: storedClient{ID: s.ClientID, Host: s.ClientHost}, Rack: s.RackID, Topics: s.SubscribedTopics, Regex: textOf(s.SubscribedTopicRegex),
				RebalanceTimeout: m.RebalanceTimeout, Assignor: m.Assignor,
			}
			if !m.sameAs(described) || s.MemberEpoch != m.epoch || r.Version > 0 && (s.MemberType == 0) != (m.Classic != nil) || !slices.Equal(partitionsOf(s.Assignment, a.call.topics), assigned) {
				return fmt.Sprintf("member %q is stored as %s, with %v at epoch %d", m.id, show(m.storedMember), assigned, m.epoch)
			}
			t.partitions[m.id] = partitionsOf(s.TargetAssignment, a.call.topics)
			reconciled = reconciled && m.epoch == g.Epoch && len(m.revoking) == 0 && slices.Equal(t.partitions[m.id], assigned)
		}
		if g.isEmpty() || g.Epoch != g.AssignmentEpoch || !a.assignsAtOnce(g) {
			return ""
		}
		contradiction := cmp.Or(a.checkTarget(t), unless(reconciled == (shown.State == stateStable), "it is %s, and that every member has just its target is %t", shown.State, reconciled))
		if contradiction == "" {
			a.log.target = t
		}
		return contradiction
	}))
}

// possibleStates lists those that a group can show. The records of a consumer group do not say whether its members have their targets.
func (a *groupAnswer) possibleStates(g *group) (states []string) {
	switch {
	case !g.isConsumerGroup():
		return []string{cmp.Or(g.State, stateEmpty)}
	case g.isEmpty():
		return []string{stateEmpty}
	case g.Epoch != g.AssignmentEpoch:
		return []string{stateAssigning}
	case !a.patternsMatched(g):
		states = []string{stateAssigning}
	}
	if g.anyMember(func(m *member) bool { return m.epoch != g.Epoch || len(m.revoking) > 0 }) {
		return append(states, stateReconciling)
	}
	return append(states, stateReconciling, stateStable)
}

func (a *groupAnswer) judgeDeleteGroup(outcome *kmsg.DeleteGroupsResponseGroup) string {
	contradiction := a.someExisting(func(g *group, exists bool) string {
		switch {
		case !exists:
			return wantCode(outcome.ErrorCode, kerr.GroupIDNotFound)
		case !g.isEmpty():
			return wantCode(outcome.ErrorCode, kerr.NonEmptyGroup)
		}
		return wantCode(outcome.ErrorCode, nil)
	})
	if contradiction != "" || outcome.ErrorCode != 0 {
		return contradiction
	}
	return cmp.Or(
		unless(a.states.any(func(g *group) bool { return g.Type == "" }), "the deletion is not committed"),
		a.checkOffsetsDeleted(sortedPartitions(a.states[0].state.offsets)),
	)
}

// ledShards gives a node's leadership of each shard that it leads, if none has changed while the call was open.
func ledShards(call *Call, shards []*shard) (led map[*shard]*leadership, steady bool) {
	led = map[*shard]*leadership{}
	for _, s := range shards {
		switch l := s.latest[call.node.id]; {
		case l == nil || l.last <= call.turn:
		case l.ended() || l.first > call.turn || s.gap || !isReady(call.node, s):
			return nil, false
		default:
			led[s] = l
		}
	}
	return led, !call.Restricted && call.metadata == call.node.metadata
}

func (c *Checker) judgeListGroups(call *Call, r *kmsg.ListGroupsRequest) string {
	answer := call.Response.(*kmsg.ListGroupsResponse)
	led, steady := ledShards(call, c.groupShards)
	if answer.ErrorCode != 0 || !steady {
		return unless(answer.ErrorCode == 0 || !steady || len(led) > 0, "it gives %s, and coordinates no groups", codeName(answer.ErrorCode))
	}
	c.countJudged(call)
	listed := map[string]*kmsg.ListGroupsResponseGroup{}
	for i, shown := range answer.Groups {
		if s := shardFor(c.groupShards, shown.Group); shown.ProtocolType != "share" {
			if led[s] == nil || listed[shown.Group] != nil {
				return fmt.Sprintf("it lists %q twice, or does not coordinate it", shown.Group)
			}
			listed[s.group(shown.Group).name] = &answer.Groups[i]
		}
	}
	for _, s := range c.groupShards {
		if led[s] == nil {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(s.groups)) {
			if a := c.newGroupAnswer(call, s.groups[name], led[s]); !a.log.foreign {
				if contradiction := a.checkListed(r, listed[name]); contradiction != "" {
					return fmt.Sprintf("group %q %s", name, contradiction)
				}
			}
		}
		c.noteAllCommitted(s, led[s], call)
	}
	return ""
}

// checkListed checks a group's entry in a listing, or with nil that it has none.
func (a *groupAnswer) checkListed(r *kmsg.ListGroupsRequest, shown *kmsg.ListGroupsResponseGroup) string {
	passes := func(filter []string, word string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(f string) bool { return strings.EqualFold(strings.TrimSpace(f), word) })
	}
	return a.someExisting(func(g *group, exists bool) string {
		groupType := cmp.Or(g.Type, classicType)
		for _, state := range a.possibleStates(g) {
			due := exists && passes(r.StatesFilter, state) && passes(r.TypesFilter, groupType)
			if shown == nil && !due || shown != nil && due && shown.ProtocolType == g.ProtocolType &&
				(r.Version < listWithStates || shown.GroupState == state) && (r.Version < listWithTypes || shown.GroupType == groupType) {
				return ""
			}
		}
		return fmt.Sprintf("is listed as %s; that it exists is %t, and it is stored as %s", show(shown), exists, show(g.storedGroup))
	})
}

// judgeFindCoordinator requires the leader, by the node's own metadata, of the partition that Kafka would choose.
func (c *Checker) judgeFindCoordinator(call *Call, r *kmsg.FindCoordinatorRequest) string {
	answer := call.Response.(*kmsg.FindCoordinatorResponse)
	keys, found := r.CoordinatorKeys, answer.Coordinators
	if r.Version < findManyCoordinators {
		keys = []string{r.CoordinatorKey}
		found = []kmsg.FindCoordinatorResponseCoordinator{{Key: r.CoordinatorKey, NodeID: answer.NodeID, Host: answer.Host, Port: answer.Port, ErrorCode: answer.ErrorCode}}
	}
	if len(found) != len(keys) {
		return fmt.Sprintf("it has %d coordinators for %d keys", len(found), len(keys))
	}
	const groups, transactions, shares = 0, 1, 2
	shards, topic := c.groupShards, terms.OffsetsTopic
	switch r.CoordinatorType {
	case groups:
	case transactions:
		shards, topic = c.txnShards, terms.TransactionsTopic
	case shares:
		return ""
	default:
		return unless(!slices.ContainsFunc(found, func(f kmsg.FindCoordinatorResponseCoordinator) bool { return f.ErrorCode != kerr.InvalidRequest.Code }), "there is no such type of key")
	}
	if call.metadata != call.node.metadata {
		return ""
	}
	c.countJudged(call)
	for i, f := range found {
		leader := ids.NoNode
		if call.topics.named(topic).partitions > 0 {
			leader = partitionState(call.metadata, shardFor(shards, keys[i]).id).Leader
		}
		// A node that is cut off, or has stepped down, does not name itself.
		if unknown := leader == ids.NoNode || leader == call.node.id; unknown && f.ErrorCode == kerr.CoordinatorNotAvailable.Code && f.Key == keys[i] {
			continue
		}
		if leader == ids.NoNode || f.ErrorCode != 0 || f.Key != keys[i] || f.NodeID != int32(leader) || net.JoinHostPort(f.Host, strconv.Itoa(int(f.Port))) != c.nodes[leader].address {
			return fmt.Sprintf("by its metadata, the coordinator of %q is node %d", keys[i], leader)
		}
	}
	return ""
}
