package group

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/group/sharegroup"
	"quipu/core/coordinator/share"
	"quipu/core/protocol/wire"
)

// createTimeout is how long the settings of a new share group may take to be stored.
const createTimeout = 5 * time.Second

// Cluster is what share groups need of the metadata, beyond its image.
type Cluster interface {
	AlterConfigs(c meta.ConfigChange, timeout time.Duration, done func(error))
	ExplainLevelError(outcome error, done func(error))
}

// UseShares lets the coordinator serve share groups. Call it before any shard is loaded.
func (c *Coordinator) UseShares(cluster Cluster, peers *share.Peers) {
	c.cluster, c.peers, peers.Coordinator = cluster, peers, c.serveSharePartition
}

func errNotShareGroup(id string) error {
	return apierr.New(kerr.GroupIDNotFound, "Group %s is not a share group.", id)
}

// shareGroup gives the share group of an id, or an API error.
func (s *Shard) shareGroup(id string) (*sharegroup.Group, error) {
	if g, ok := s.groups[id].(*sharegroup.Group); ok {
		return g, nil
	} else if s.exists(id) {
		return nil, errNotShareGroup(id)
	}
	return nil, errGroupNotFound(id)
}

// createShareGroup is shareGroup, but makes an empty one if the id is unused.
func (s *Shard) createShareGroup(id string) (*sharegroup.Group, error) {
	if s.exists(id) {
		return s.shareGroup(id)
	}
	g := sharegroup.New(s.host, id)
	if err := s.checkRoomFor(g); err != nil {
		return nil, err
	}
	s.groups[id] = g
	g.Persist()
	return g, nil
}

func (s *Shard) checkRoomFor(g *sharegroup.Group) error {
	if len(s.groups) >= maxGroups {
		return errTooManyGroups
	}
	return cmp.Or(s.writer.CheckWritable(), s.host.Memory.CheckNew(g.Bytes()))
}

// requireQueues calls done with nil, or with the error that names the nodes which do not know share groups yet.
func (c *Coordinator) requireQueues(done func(error)) {
	c.cluster.ExplainLevelError(c.image().RequireLevel(feature.Queues, "a share group"), done)
}

// ShareGroupHeartbeat handles the one request with which a member of a share group joins, stays alive and leaves.
func (c *Coordinator) ShareGroupHeartbeat(call *wire.Call, req *kmsg.ShareGroupHeartbeatRequest) {
	response := &kmsg.ShareGroupHeartbeatResponse{}
	reply := func(err error) {
		if err != nil {
			response = &kmsg.ShareGroupHeartbeatResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		}
		c.reply(call, response)
	}
	c.requireQueues(func(err error) {
		if err = cmp.Or(err, sharegroup.ValidateHeartbeat(req)); err != nil {
			reply(err)
		} else if encoded, creating := findTag(&req.UnknownTags, share.CreateTag); creating {
			response.UnknownTags.Set(share.CreateTag, []byte{})
			c.createWithSettings(req.GroupID, encoded, reply)
		} else {
			runOperation(c.shardOf, req.GroupID, func(s *Shard) (err error) {
				response, err = s.shareHeartbeat(call, req)
				return err
			}, reply)
		}
	})
}

func findTag(tags *kmsg.Tags, wanted uint32) (value []byte, found bool) {
	tags.Each(func(tag uint32, bytes []byte) {
		if tag == wanted {
			value, found = bytes, true
		}
	})
	return value, found
}

// shareHeartbeat passes a heartbeat to its group. A new one is kept only if it gains a member.
func (s *Shard) shareHeartbeat(call *wire.Call, req *kmsg.ShareGroupHeartbeatRequest) (*kmsg.ShareGroupHeartbeatResponse, error) {
	g, err := s.shareGroup(req.GroupID)
	if req.MemberEpoch == 0 && !s.exists(req.GroupID) {
		g = sharegroup.New(s.host, req.GroupID)
		err = s.checkRoomFor(g)
	}
	if err != nil {
		return nil, err
	}
	response, err := g.Heartbeat(clientOf(call), req)
	if !g.Empty() {
		s.groups[req.GroupID] = g
	}
	return response, err
}

// createWithSettings serves [share.CreateTag]. Whoever may read a group may make it, and so say how it begins. That
// takes no right to alter settings, so it is only for those named share.*, which affect nobody but the group itself.
func (c *Coordinator) createWithSettings(id string, encoded []byte, done func(error)) {
	create := func() {
		runOperation(c.shardOf, id, func(s *Shard) error { _, err := s.createShareGroup(id); return err }, done)
	}
	if s, err := c.shardOf(id); err != nil || s.exists(id) {
		create()
		return
	}
	var wanted map[string]string
	if err := codec.Unmarshal(encoded, &wanted); err != nil {
		done(apierr.New(kerr.InvalidRequest, "the group's settings cannot be decoded: %v", err))
		return
	}
	own := c.image().GroupSettings[id]
	change := meta.ConfigChange{Resource: meta.Resource{Kind: meta.GroupResource, Name: id}}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if !strings.HasPrefix(name, "share.") {
			done(apierr.New(kerr.InvalidRequest, "a group can be created only with settings that begin with share., and not %.80q", name))
			return
		}
		if _, set := own[name]; !set {
			change.Edits = append(change.Edits, meta.Edit{Name: name, Value: wanted[name]})
		}
	}
	if len(change.Edits) == 0 {
		create()
		return
	}
	maps.Copy(wanted, own)
	if err := c.settings.CheckGroupSettings(wanted); err != nil {
		done(apierr.New(kerr.InvalidRequest, "%v", err))
		return
	}
	c.cluster.AlterConfigs(change, createTimeout, func(err error) {
		if err == nil {
			create()
		} else if apierr.Code(err) == kerr.PolicyViolation.Code {
			done(err)
		} else {
			done(apierr.New(kerr.CoordinatorNotAvailable, "the group's settings could not be stored: %v", err))
		}
	})
}

// ShareGroupDescribe describes share groups.
func (c *Coordinator) ShareGroupDescribe(call *wire.Call, req *kmsg.ShareGroupDescribeRequest) {
	type answer = kmsg.ShareGroupDescribeResponseGroup
	readBudget := c.throttle.NewReadBudget()
	runOnEachGroup(c, call, req.GroupIDs, func(s *Shard, id string, a *answer) error {
		g, err := s.shareGroup(id)
		if err == nil {
			err = readBudget.Charge(g.DescribedBytes())
		}
		if err == nil {
			g.Describe(a)
			tagRebalance(&req.UnknownTags, &a.UnknownTags, g)
		}
		return err
	}, func(id string, a *answer, err error) {
		if id == "" {
			err = kerr.InvalidGroupID
		}
		if err != nil {
			*a = answer{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		}
		a.GroupID, a.AuthorizedOperations = id, authorizedOperations(req.IncludeAuthorizedOperations, a.ErrorCode)
	}, func(answers []answer) {
		c.reply(call, &kmsg.ShareGroupDescribeResponse{Groups: answers})
	})
}

// serveSharePartition answers the leader of one of a share group's partitions.
func (c *Coordinator) serveSharePartition(request *share.Request, respond func(*share.Response)) {
	response := &share.Response{}
	done := func(err error) {
		if err != nil {
			response = share.Failure(err)
		}
		response.Full = c.memory.Used() > c.memory.Limit()
		respond(response)
	}
	run := func(step func(*sharegroup.Group) error) {
		runOperation(c.shardOf, request.Group, func(s *Shard) error {
			g, err := s.shareGroup(request.Group)
			if err != nil && request.Kind != share.Load {
				err = kerr.FencedStateEpoch
			}
			if err = cmp.Or(s.writer.CheckWritable(), err); err != nil {
				return err
			}
			return step(g)
		}, done)
	}
	load := func(g *sharegroup.Group) (err error) {
		response, err = g.Load(request.Partition, request.LeaderEpoch)
		return err
	}
	s, err := c.shardOf(request.Group)
	if err != nil {
		done(err)
		return
	}
	switch g, _ := s.shareGroup(request.Group); {
	case request.Kind == share.Write && request.Update != nil:
		run(func(g *sharegroup.Group) error { return g.Write(request) })
	case request.Kind != share.Load:
		// Memory is never behind the log, so this need not wait for writes. But a deposed coordinator would not know of a later load.
		s.log.ConfirmLeadership(func(err error) {
			if g, _ := s.shareGroup(request.Group); err == nil && (g == nil || g.CheckToken(request.Partition, request.Token) != nil) {
				err = kerr.FencedStateEpoch
			}
			done(err)
		})
	case g == nil || request.LeaderEpoch >= g.LoadedBy(request.Partition):
		run(load)
	default:
		// The leader is most likely deposed. But epochs go back where a cluster is restored from older metadata, so the newest decides.
		s.log.ConfirmLeadership(func(err error) {
			if state := c.image().Partition(request.Partition); err != nil || state == nil || state.LeaderEpoch != request.LeaderEpoch {
				done(cmp.Or(err, error(kerr.FencedLeaderEpoch)))
			} else {
				run(load)
			}
		})
	}
}
