package group

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/consumer"
	"quipu/core/coordinator/group/membership"
	"quipu/core/protocol/wire"
)

// The versions that brought a change of form.
const (
	leaveWithManyMembers = 3
	syncWithProtocol     = 5
)

// JoinGroup handles a classic member's join. It answers when the group's next generation starts.
func (c *Coordinator) JoinGroup(call *wire.Call, req *kmsg.JoinGroupRequest) {
	reply := func(response *kmsg.JoinGroupResponse) { c.reply(call, classic.ForVersion(response, req.Version)) }
	fail := func(err error) { reply(classic.JoinError(req.MemberID, err)) }
	s, err := c.shardOfNamed(req.Group)
	if err == nil && req.MemberID == "" {
		// The new member id could not be sent, so each retry would leave another member behind.
		err = s.writer.CheckWritable()
	}
	if err != nil {
		fail(err)
		return
	}
	answer := replyWhenCommitted(s, reply, fail)
	if g, ok := s.groups[req.Group].(*consumer.Group); ok && !g.Empty() {
		answer(g.ClassicJoin(clientOf(call), req, c.pendingMembers))
	} else if s.isShareGroup(req.Group) {
		err = kerr.InconsistentGroupProtocol
	} else {
		err = joinOrCreate(s, req.Group, classic.New, func(g *classic.Group) error {
			g.Join(clientOf(call), req, c.pendingMembers, answer)
			return nil
		})
	}
	if err != nil {
		answer(classic.JoinError(req.MemberID, err))
	}
	call.DoneReading()
}

// SyncGroup gives a classic member its assignment, once the leader has sent that and it is
// committed in the log.
func (c *Coordinator) SyncGroup(call *wire.Call, req *kmsg.SyncGroupRequest) {
	reply := func(response *kmsg.SyncGroupResponse) { c.reply(call, response) }
	fail := func(err error) { reply(classic.SyncError(err)) }
	s, err := c.shardOfNamed(req.Group)
	if req.Version >= syncWithProtocol && (req.ProtocolType == nil || req.Protocol == nil) {
		err = kerr.InconsistentGroupProtocol
	}
	if errors.Is(err, kerr.CoordinatorLoadInProgress) {
		// The Java consumer treats that error as fatal in SyncGroup. This one makes it send JoinGroup,
		// where it is retried.
		err = kerr.RebalanceInProgress
	}
	if err != nil {
		fail(err)
		return
	}
	answer := replyWhenCommitted(s, reply, fail)
	switch g := s.groups[req.Group].(type) {
	case *classic.Group:
		g.Sync(req, answer)
	case *consumer.Group:
		answer(g.ClassicSync(req))
	default:
		answer(classic.SyncError(kerr.UnknownMemberID))
	}
	call.DoneReading()
}

// replyWhenCommitted wraps reply so that a response waits until the state that it shows is
// committed in the log.
func replyWhenCommitted[R any](s *Shard, reply func(R), fail func(error)) func(R) {
	return func(response R) {
		s.writer.WhenCommitted(func(err error) {
			if err != nil {
				fail(err)
			} else {
				reply(response)
			}
		})
	}
}

// Heartbeat keeps a classic member's session alive.
func (c *Coordinator) Heartbeat(call *wire.Call, req *kmsg.HeartbeatRequest) {
	runOperation(c.shardOfNamed, req.Group, func(s *Shard) error {
		switch g := s.groups[req.Group].(type) {
		case *classic.Group:
			return g.Heartbeat(req)
		case *consumer.Group:
			return g.ClassicHeartbeat(req)
		}
		return kerr.UnknownMemberID
	}, func(err error) {
		if errors.Is(err, kerr.CoordinatorLoadInProgress) {
			// Kafka answers with success too, since some clients leave the group on that error. No session
			// can expire during the load.
			err = nil
		}
		c.reply(call, &kmsg.HeartbeatResponse{ErrorCode: apierr.Code(err)})
	})
}

// LeaveGroup removes members. Operators use it on groups of either protocol.
func (c *Coordinator) LeaveGroup(call *wire.Call, req *kmsg.LeaveGroupRequest) {
	if closeIfTooManyNames(call, len(req.Members)) {
		return
	}
	var outcomes []kmsg.LeaveGroupResponseMember
	runOperation(c.shardOfNamed, req.Group, func(s *Shard) error {
		if req.Version < leaveWithManyMembers {
			return s.groupOrEmpty(req.Group).RemoveMember(req.MemberID, nil, "left")
		}
		g := s.groupOrEmpty(req.Group)
		for _, m := range req.Members {
			why := "left"
			if m.Reason != nil && *m.Reason != "" {
				why += ": " + membership.Quote(*m.Reason)
			}
			code := apierr.Code(g.RemoveMember(m.MemberID, m.InstanceID, why))
			outcomes = append(outcomes, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: code})
		}
		return nil
	}, func(err error) {
		if err != nil {
			outcomes = nil
		}
		c.reply(call, &kmsg.LeaveGroupResponse{ErrorCode: apierr.Code(err), Members: outcomes})
	})
}

// ConsumerGroupHeartbeat handles the one request with which a member of a consumer group joins,
// stays alive, reconciles and leaves (KIP-848).
func (c *Coordinator) ConsumerGroupHeartbeat(call *wire.Call, req *kmsg.ConsumerGroupHeartbeatRequest) {
	var response *kmsg.ConsumerGroupHeartbeatResponse
	reply := func(err error) {
		if err != nil {
			response = &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		}
		c.reply(call, response)
	}
	c.validateConsumerHeartbeat(req, func(err error) {
		if err != nil {
			reply(err)
			return
		}
		runOperation(c.shardOf, req.Group, func(s *Shard) (err error) {
			response, err = s.consumerHeartbeat(clientOf(call), req)
			return err
		}, reply)
	})
}

// validateConsumerHeartbeat calls done with the API error for a heartbeat that is invalid in any
// group, or with nil. If the heartbeat has a new regular expression, that waits for a job to
// compile it.
func (c *Coordinator) validateConsumerHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest, done func(error)) {
	if err := consumer.ValidateHeartbeat(req); err != nil || req.MemberEpoch < 0 || req.SubscribedTopicRegex == nil || *req.SubscribedTopicRegex == "" {
		done(err)
	} else if _, err := c.shardOf(req.Group); err != nil {
		done(err)
	} else {
		c.patterns.Validate(*req.SubscribedTopicRegex, done)
	}
}

// consumerHeartbeat passes a heartbeat to its group, which it creates or upgrades for a member that
// joins.
func (s *Shard) consumerHeartbeat(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (response *kmsg.ConsumerGroupHeartbeatResponse, err error) {
	joining := req.MemberEpoch == 0
	if !joining && !s.exists(req.Group) {
		return nil, errGroupNotFound(req.Group)
	}
	if s.isShareGroup(req.Group) {
		return nil, errNotConsumerGroup(req.Group)
	}
	if old, ok := s.groups[req.Group].(*classic.Group); ok && !old.Empty() {
		if !joining { // The member was removed, and the group downgraded. This error makes it rejoin.
			return nil, kerr.UnknownMemberID
		}
		if err := s.upgradeToConsumer(old, client, req); err != nil {
			return nil, err
		}
	}
	err = joinOrCreate(s, req.Group, consumer.New, func(g *consumer.Group) (err error) {
		response, err = g.Heartbeat(client, req)
		return err
	})
	return response, err
}
