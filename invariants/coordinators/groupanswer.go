package coordinators

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

type partition = ids.Partition

// maxIDBytes is the documented limit on the id of a group, a member or an instance.
const maxIDBytes = 2048

// groupAnswer is an answer about one group, with the states that it may reflect.
type groupAnswer struct {
	*Checker
	call   *Call
	log    *groupLog
	by     *leadership
	states history[group]
}

// judgeGroup has judge look at the part of an answer that is about one group, unless that has a code
// which says only that the node could not serve it.
func (c *Checker) judgeGroup(call *Call, name string, code int16, judge func(*groupAnswer) string) string {
	if len(name) > maxIDBytes {
		return wantCode(code, kerr.InvalidGroupID)
	}
	s := shardFor(c.groupShards, name)
	l, contradiction := c.coordinatorFor(call, s, code)
	if l == nil {
		return contradiction
	}
	a := c.newGroupAnswer(call, s.group(name), l)
	if a.log.foreign || call.topics != call.node.topics {
		return ""
	}
	c.countJudged(call)
	if contradiction = judge(a); contradiction != "" {
		return fmt.Sprintf("%s (group %q, by offsets %d to %d of %s)", contradiction, name, a.states[0].offset, a.states[len(a.states)-1].offset, s.name)
	}
	if awaitsCommit(call, code) {
		c.noteAllCommitted(s, l, call)
	}
	return ""
}

func (c *Checker) newGroupAnswer(call *Call, log *groupLog, l *leadership) *groupAnswer {
	return &groupAnswer{Checker: c, call: call, log: log, by: l, states: log.states.during(call, l, false)}
}

// awaitsCommit reports whether such an answer comes only from a loaded coordinator, once all that it had decided is committed.
func awaitsCommit(call *Call, code int16) bool {
	switch kmsg.Key(call.Request.Key()) {
	case kmsg.OffsetFetch, kmsg.TxnOffsetCommit:
		return false
	case kmsg.Heartbeat:
		return code != 0
	case kmsg.SyncGroup:
		return code != kerr.RebalanceInProgress.Code
	}
	return true
}

func (a *groupAnswer) last() *group { return a.states[len(a.states)-1].state }

func (a *groupAnswer) mayHaveBeenLoading() bool { return !a.by.loaded || a.by.loadedTurn > a.call.turn }

// alone reports whether no other request can have changed the group while this one was open.
func (a *groupAnswer) alone() bool { return !a.call.overlapped && len(a.log.calls) == 1 }

// isSmall reports whether the cluster and the group are too small for a coordinator to put off any work.
func (a *groupAnswer) isSmall(g *group) bool {
	const few = 100
	return a.call.topics.partitions < few && len(g.members) < few
}

// someExisting is some, for a check that must also know whether the group exists. One that has only offsets exists
// through those that are replayed or on their way, whatever is queued for its members.
func (a *groupAnswer) someExisting(check func(g *group, exists bool) string) string {
	mayHaveOffsets := a.states.any(func(g *group) bool { return len(g.offsets) > 0 }) || a.hadTxnCommit()
	mayLackOffsets := a.states.any(func(g *group) bool { return len(g.offsets) == 0 })
	return a.states.some(func(g *group) string {
		if g.Type == "" && mayLackOffsets {
			if contradiction := check(g, false); contradiction == "" || !mayHaveOffsets {
				return contradiction
			}
		}
		return check(g, true)
	})
}

// hadTxnCommit reports whether another call was a TxnOffsetCommit for the group, at some time while this one was open.
func (a *groupAnswer) hadTxnCommit() bool {
	for call := range requestsTo[*kmsg.TxnOffsetCommitRequest](&a.log.subject, a.by) {
		if call != a.call && !call.closed {
			return true
		}
	}
	return a.log.txnCommitClosed > a.call.turn
}

// judgeGroupCall judges an answer from a group coordinator.
func (c *Checker) judgeGroupCall(call *Call) string {
	named := func(name string, code int16, judge func(*groupAnswer) string) string {
		if name == "" {
			return wantCode(code, kerr.InvalidGroupID)
		}
		return c.judgeGroup(call, name, code, judge)
	}
	switch r := call.Request.(type) {
	case *kmsg.JoinGroupRequest:
		answer := call.Response.(*kmsg.JoinGroupResponse)
		// An upgrade of the group ends a JoinGroup that has had its effect with this code.
		call.inDoubt = answer.ErrorCode == kerr.CoordinatorLoadInProgress.Code
		contradiction := named(r.Group, answer.ErrorCode, func(a *groupAnswer) string { return a.judgeJoin(r, answer) })
		return cmp.Or(contradiction, c.noteJoin(call, r, answer))
	case *kmsg.SyncGroupRequest:
		answer := call.Response.(*kmsg.SyncGroupResponse)
		if r.Version >= syncWithProtocol && (r.ProtocolType == nil || r.Protocol == nil) {
			return wantCode(answer.ErrorCode, kerr.InconsistentGroupProtocol)
		}
		return named(r.Group, answer.ErrorCode, func(a *groupAnswer) string { return a.judgeSync(r, answer) })
	case *kmsg.HeartbeatRequest:
		code := call.Response.(*kmsg.HeartbeatResponse).ErrorCode
		return named(r.Group, code, func(a *groupAnswer) string { return a.judgeHeartbeat(r, code) })
	case *kmsg.LeaveGroupRequest:
		answer := call.Response.(*kmsg.LeaveGroupResponse)
		return named(r.Group, answer.ErrorCode, func(a *groupAnswer) string { return a.judgeLeave(r, answer) })
	case *kmsg.OffsetDeleteRequest:
		answer := call.Response.(*kmsg.OffsetDeleteResponse)
		return named(r.Group, answer.ErrorCode, func(a *groupAnswer) string { return a.judgeOffsetDelete(r, answer) })
	case *kmsg.ConsumerGroupHeartbeatRequest:
		answer := call.Response.(*kmsg.ConsumerGroupHeartbeatResponse)
		if invalid := invalidHeartbeat(r); invalid != nil {
			return wantCode(answer.ErrorCode, invalid)
		}
		if r.MemberEpoch >= joinEpoch && compilePattern(textOf(r.SubscribedTopicRegex)) == nil {
			return unless(is(answer.ErrorCode, kerr.InvalidRegularExpression, kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable), "the pattern is invalid")
		}
		return c.judgeGroup(call, r.Group, answer.ErrorCode, func(a *groupAnswer) string { return a.judgeConsumerHeartbeat(r, answer) })
	case *kmsg.OffsetCommitRequest, *kmsg.TxnOffsetCommitRequest:
		return c.judgeCommit(call)
	case *kmsg.OffsetFetchRequest:
		return c.judgeOffsetFetch(call, r)
	case *kmsg.DescribeGroupsRequest:
		return judgeEach(c, call, r.Groups, call.Response.(*kmsg.DescribeGroupsResponse).Groups,
			func(g *kmsg.DescribeGroupsResponseGroup) (string, int16) { return g.Group, g.ErrorCode }, (*groupAnswer).judgeDescribeGroup)
	case *kmsg.ConsumerGroupDescribeRequest:
		return judgeEach(c, call, r.Groups, call.Response.(*kmsg.ConsumerGroupDescribeResponse).Groups,
			func(g *kmsg.ConsumerGroupDescribeResponseGroup) (string, int16) { return g.Group, g.ErrorCode }, (*groupAnswer).judgeConsumerGroupDescribe)
	case *kmsg.DeleteGroupsRequest:
		return judgeEach(c, call, r.Groups, call.Response.(*kmsg.DeleteGroupsResponse).Groups,
			func(g *kmsg.DeleteGroupsResponseGroup) (string, int16) { return g.Group, g.ErrorCode }, (*groupAnswer).judgeDeleteGroup)
	}
	return ""
}

// judgeEach is judgeGroup for an answer that has one part for each distinct group of its request.
func judgeEach[P any](c *Checker, call *Call, names []string, parts []P, header func(*P) (string, int16), judge func(*groupAnswer, *P) string) (contradiction string) {
	var answered []string
	for i := range parts {
		name, code := header(&parts[i])
		answered = append(answered, name)
		contradiction = cmp.Or(contradiction, c.judgeGroup(call, name, code, func(a *groupAnswer) string { return judge(a, &parts[i]) }))
	}
	return cmp.Or(contradiction, unless(slices.Equal(answered, distinct(names)), "it is about the groups %q", answered))
}
