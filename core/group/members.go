package group

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/group/classic"
	"quipu/core/group/consumer"
	"quipu/core/group/membership"
	"quipu/core/refusal"
	"quipu/core/wire"
)

// The versions that brought a change of form.
const (
	leaveWithManyMembers = 3
	syncWithProtocol     = 5
)

var errClassicInUse = refusal.New(kerr.GroupIDNotFound,
	"the group has members that use the classic protocol: it can change protocol once they have all left")

// JoinGroup answers when the group's next generation is complete.
func (c *Coordinator) JoinGroup(call *wire.Call, req *kmsg.JoinGroupRequest) {
	reply := func(response *kmsg.JoinGroupResponse) { c.reply(call, classic.ForVersion(response, req.Version)) }
	refuse := func(err error) { reply(classic.JoinRefusal(req.MemberID, err)) }
	s, err := c.shardOfNamed(req.Group)
	if err == nil && req.MemberID == "" {
		// Its id could not reach it, and each retry would leave another member behind.
		err = s.ledger.Stalled()
	}
	if err != nil {
		refuse(err)
		return
	}
	answer := durably(s, reply, refuse)
	err = join(s, req.Group, classic.New, kerr.InconsistentGroupProtocol, func(g *classic.Group) error {
		g.Join(clientOf(call), req, s.tickets, answer)
		return nil
	})
	if err != nil {
		answer(classic.JoinRefusal(req.MemberID, err))
	}
	call.DoneReading()
}

// SyncGroup answers when the leader's assignment is durable.
func (c *Coordinator) SyncGroup(call *wire.Call, req *kmsg.SyncGroupRequest) {
	reply := func(response *kmsg.SyncGroupResponse) { c.reply(call, response) }
	refuse := func(err error) { reply(classic.SyncRefusal(err)) }
	s, err := c.shardOfNamed(req.Group)
	if req.Version >= syncWithProtocol && (req.ProtocolType == nil || req.Protocol == nil) {
		err = kerr.InconsistentGroupProtocol
	}
	if errors.Is(err, kerr.CoordinatorLoadInProgress) {
		// That is fatal to the Java consumer here. It joins again, and JoinGroup may say so.
		err = kerr.RebalanceInProgress
	}
	if err != nil {
		refuse(err)
		return
	}
	answer := durably(s, reply, refuse)
	if g, ok := s.groups[req.Group].(*classic.Group); ok {
		g.Sync(req, answer)
	} else {
		answer(classic.SyncRefusal(kerr.UnknownMemberID))
	}
	call.DoneReading()
}

// durably gives a function that passes a response on once the state behind it is durable.
func durably[R any](s *Shard, reply func(R), refuse func(error)) func(R) {
	return func(response R) {
		s.ledger.Settled(func(err error) {
			if err != nil {
				refuse(err)
			} else {
				reply(response)
			}
		})
	}
}

// Heartbeat keeps a classic member's session alive.
func (c *Coordinator) Heartbeat(call *wire.Call, req *kmsg.HeartbeatRequest) {
	decide(c.shardOfNamed, req.Group, func(s *Shard) error {
		if g, ok := s.groups[req.Group].(*classic.Group); ok {
			return g.Heartbeat(req)
		}
		return kerr.UnknownMemberID
	}, func(err error) {
		if errors.Is(err, kerr.CoordinatorLoadInProgress) {
			// As in Kafka, since some clients leave the group on it. Sessions start anew after the load.
			err = nil
		}
		c.reply(call, &kmsg.HeartbeatResponse{ErrorCode: refusal.Code(err)})
	})
}

// LeaveGroup removes members. Operators use it on groups of either protocol.
func (c *Coordinator) LeaveGroup(call *wire.Call, req *kmsg.LeaveGroupRequest) {
	var outcomes []kmsg.LeaveGroupResponseMember
	decide(c.shardOfNamed, req.Group, func(s *Shard) error {
		if req.Version < leaveWithManyMembers {
			return s.view(req.Group).Remove(req.MemberID, nil, "left")
		}
		g := s.view(req.Group)
		for _, m := range req.Members {
			why := "left"
			if m.Reason != nil && *m.Reason != "" {
				why += ": " + membership.Quote(*m.Reason)
			}
			code := refusal.Code(g.Remove(m.MemberID, m.InstanceID, why))
			outcomes = append(outcomes, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: code})
		}
		return nil
	}, func(err error) {
		if err != nil {
			outcomes = nil
		}
		c.reply(call, &kmsg.LeaveGroupResponse{ErrorCode: refusal.Code(err), Members: outcomes})
	})
}

// ConsumerGroupHeartbeat is all that a member of the consumer protocol sends.
func (c *Coordinator) ConsumerGroupHeartbeat(call *wire.Call, req *kmsg.ConsumerGroupHeartbeatRequest) {
	route := func(group string) (*Shard, error) {
		if group == "" {
			return nil, refusal.New(kerr.InvalidRequest, "the group id is empty")
		}
		if err := consumer.Check(req); err != nil {
			return nil, err
		}
		return c.shardOf(group)
	}
	var response *kmsg.ConsumerGroupHeartbeatResponse
	decide(route, req.Group, func(s *Shard) error {
		if req.MemberEpoch != 0 && !s.exists(req.Group) {
			return notFound(req.Group)
		}
		return join(s, req.Group, consumer.New, errClassicInUse, func(g *consumer.Group) (err error) {
			response, err = g.Heartbeat(clientOf(call), req)
			return err
		})
	}, func(err error) {
		if err != nil {
			response = &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: refusal.Code(err), ErrorMessage: refusal.Message(err)}
		}
		c.reply(call, response)
	})
}
