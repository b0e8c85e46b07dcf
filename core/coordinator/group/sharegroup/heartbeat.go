package sharegroup

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/membership"
	"quipu/core/storage/record"
)

// The member epochs with which a member joins and leaves.
const joinEpoch, leaveEpoch = 0, -1

// assignor is the name of Kafka's only assignor for share groups.
const assignor = "simple"

var markSessionExpired = guard.NewMark("group: a share member's session expired")

// storedMember is a member's record.
type storedMember struct {
	Client membership.Client `cbor:"1,keyasint"`
	Rack   *string           `cbor:"2,keyasint,omitempty"`
	// Topics is the subscription, in order.
	Topics []string `cbor:"3,keyasint,omitempty"`
	// PreviousEpoch is the last that the member has used. It may not have heard of a later one.
	Epoch         int32 `cbor:"4,keyasint"`
	PreviousEpoch int32 `cbor:"5,keyasint"`
	// Assignment is a hash of the topics and partitions that it was last given.
	Assignment uint64 `cbor:"6,keyasint"`
}

func (m *storedMember) bytes(id string) int {
	const perName = 16
	size := membership.MemberBytes(id, m.Rack, m.Client)
	for _, name := range m.Topics {
		size += perName + len(name)
	}
	return size
}

type member struct {
	storedMember
	session *membership.Deadline
	// catalogVersion is that of the topics when its assignment was last worked out, plus one.
	catalogVersion uint64
}

func (g *Group) newMember(id string) *member {
	return &member{session: membership.NewDeadline(g.host.Env.Clock, func() {
		g.host.Guard.Cover(markSessionExpired)
		g.removeMember(id, fmt.Sprintf("sent no heartbeat for %v", g.host.GroupSettings(g.id).Share.SessionTimeout))
	})}
}

// ValidateHeartbeat fails for a heartbeat that is invalid in any group.
func ValidateHeartbeat(req *kmsg.ShareGroupHeartbeatRequest) error {
	invalid := func(problem string) error { return apierr.New(kerr.InvalidRequest, "%s", problem) }
	badID := func(id *string) bool { return id != nil && (*id == "" || len(*id) > membership.MaxIDBytes) }
	size := 0
	for _, name := range req.SubscribedTopicNames {
		size += 1 + len(name)
	}
	switch {
	case req.GroupID == "":
		return invalid("the group id is empty")
	case badID(&req.MemberID):
		return invalid("the member id is empty or too long")
	case badID(req.RackID):
		return invalid("the rack id is empty or too long")
	case size > membership.MaxMemberBytes:
		return apierr.New(kerr.InvalidRequest, "the subscription has %d bytes, and the limit is %d", size, membership.MaxMemberBytes)
	case req.MemberEpoch < leaveEpoch:
		return invalid("the member epoch is below -1")
	case req.MemberEpoch == joinEpoch && len(req.SubscribedTopicNames) == 0:
		return invalid("a joining member must name its topics")
	}
	return nil
}

// Heartbeat handles a request that has passed ValidateHeartbeat. An error leaves the group as it was.
func (g *Group) Heartbeat(client membership.Client, req *kmsg.ShareGroupHeartbeatRequest) (*kmsg.ShareGroupHeartbeatResponse, error) {
	m, err := g.memberFor(req)
	if err != nil {
		return nil, err
	}
	response := &kmsg.ShareGroupHeartbeatResponse{MemberID: new(req.MemberID), MemberEpoch: req.MemberEpoch}
	if req.MemberEpoch == leaveEpoch {
		g.removeMember(req.MemberID, "left")
		return response, nil
	}
	timing, next := &g.host.GroupSettings(g.id).Share, m.storedMember
	if next.Client = client; req.RackID != nil {
		next.Rack = req.RackID
	}
	if req.SubscribedTopicNames != nil {
		next.Topics = slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames)))
	}
	// A member that names its topics, or is an epoch behind, may have missed a response.
	sendAssignment := req.SubscribedTopicNames != nil || req.MemberEpoch != m.Epoch
	if version := g.host.Topics.Version() + 1; sendAssignment || m.catalogVersion != version {
		topics := g.topicsNamed(next.Topics)
		if next.Assignment = hashOf(topics); sendAssignment || next.Assignment != m.Assignment {
			if response.Assignment, err = g.assignment(topics); err != nil {
				return nil, err
			}
		}
	}
	if err := g.updateMember(req.MemberID, m, next, req.MemberEpoch); err != nil {
		return nil, err
	}
	m.catalogVersion = g.host.Topics.Version() + 1
	m.session.Set(timing.SessionTimeout)
	response.MemberEpoch, response.HeartbeatIntervalMillis = m.Epoch, int32(timing.HeartbeatInterval.Milliseconds())
	return response, nil
}

// memberFor finds the member that a heartbeat is for, and checks its epoch. For a join it may make one that is not yet in the group.
func (g *Group) memberFor(req *kmsg.ShareGroupHeartbeatRequest) (*member, error) {
	switch m, epoch := g.members[req.MemberID], req.MemberEpoch; {
	case m == nil && epoch != joinEpoch:
		return nil, apierr.New(kerr.UnknownMemberID, "%s is not in the group", membership.MemberName(req.MemberID, nil))
	case m == nil && len(g.members) >= g.host.Settings.ShareMaxSize:
		return nil, apierr.New(kerr.GroupMaxSizeReached, "the group has %d members, the limit that group.share.max.size sets", len(g.members))
	case m == nil:
		return g.newMember(req.MemberID), nil
	case epoch > joinEpoch && epoch != m.Epoch && epoch != m.PreviousEpoch:
		return nil, apierr.New(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d: it must join again", m.Epoch, epoch)
	default:
		return m, nil
	}
}

// updateMember brings a member to the group's epoch, which rises if the member's subscription or assignment changes.
func (g *Group) updateMember(id string, m *member, next storedMember, usedEpoch int32) error {
	growth, check, cause := next.bytes(id), g.host.Memory.CheckNew, "joined"
	if g.members[id] != nil {
		growth, check, cause = growth-m.bytes(id), func(bytes int) error { return g.host.Memory.CheckGrowth(bytes, 1) }, ""
		if !slices.Equal(next.Topics, m.Topics) {
			cause = "changed its subscription"
		} else if next.Assignment != m.Assignment {
			cause = "has new topics or partitions"
		}
	}
	if cause == "" && m.Epoch == g.metadata.Epoch && next.Client == m.Client && (next.Rack == m.Rack || m.Rack != nil && *next.Rack == *m.Rack) {
		return nil
	}
	if err := check(growth); err != nil {
		return err
	}
	g.members[id] = m
	var records []record.Record
	if g.addBytes(growth); cause != "" {
		records = append(records, g.bumpEpoch(membership.MemberName(id, nil)+" "+cause))
	}
	next.Epoch, next.PreviousEpoch = g.metadata.Epoch, usedEpoch
	m.storedMember = next
	key, _ := membership.MemberKeys(g.id, id)
	g.host.Writer.Write(append(records, key.Record(next))...)
	return nil
}

// topicsNamed gives those of the topics that exist.
func (g *Group) topicsNamed(names []string) (topics []catalog.Topic) {
	g.host.Throttle.Charge(len(names))
	for _, name := range names {
		if topic, exists := g.host.Topics.ByName(name); exists {
			topics = append(topics, topic)
		}
	}
	return topics
}

func hashOf(topics []catalog.Topic) uint64 {
	hash := fnv.New64a()
	for _, topic := range topics {
		_, _ = fmt.Fprint(hash, topic.ID, topic.Partitions) // a hash takes every write
	}
	return hash.Sum64()
}

func partitionsOf(topic catalog.Topic) []int32 {
	partitions := make([]int32, topic.Partitions)
	for i := range partitions {
		partitions[i] = int32(i)
	}
	return partitions
}

func countPartitions(topics []catalog.Topic) (count int) {
	for _, topic := range topics {
		count += int(topic.Partitions)
	}
	return count
}

func (g *Group) assignment(topics []catalog.Topic) (*kmsg.ShareGroupHeartbeatResponseAssignment, error) {
	if !g.host.Throttle.Allow(countPartitions(topics)) {
		return nil, budget.ErrBusy
	}
	assignment := &kmsg.ShareGroupHeartbeatResponseAssignment{}
	for _, topic := range topics {
		assignment.TopicPartitions = append(assignment.TopicPartitions, kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: topic.ID, Partitions: partitionsOf(topic)})
	}
	return assignment, nil
}

// Assigned lists the partitions that some member is assigned.
func (g *Group) Assigned() (partitions []ids.Partition) {
	names := map[string]bool{}
	for _, m := range g.members {
		for _, name := range m.Topics {
			names[name] = true
		}
	}
	for _, topic := range g.topicsNamed(slices.Sorted(maps.Keys(names))) {
		for index := range topic.Partitions {
			partitions = append(partitions, ids.Partition{Topic: topic.ID, Index: index})
		}
	}
	return partitions
}

// DescribedBytes is about the size of what Describe gives.
func (g *Group) DescribedBytes() (bytes int) {
	for id, m := range g.members {
		bytes += m.bytes(id) + 4*countPartitions(g.topicsNamed(m.Topics))
	}
	return bytes
}

// Describe fills in the group's epochs and members.
func (g *Group) Describe(into *kmsg.ShareGroupDescribeResponseGroup) {
	into.GroupState, into.Assignor, into.GroupEpoch, into.AssignmentEpoch = g.State(), assignor, g.metadata.Epoch, g.metadata.AssignmentEpoch
	shared := map[string][]int32{}
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		m := g.members[id]
		described := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: id, RackID: m.Rack, MemberEpoch: m.Epoch, ClientID: m.Client.ID, ClientHost: m.Client.Host, SubscribedTopicNames: m.Topics,
		}
		for _, topic := range g.topicsNamed(m.Topics) {
			if shared[topic.Name] == nil {
				shared[topic.Name] = partitionsOf(topic)
			}
			described.Assignment.TopicPartitions = append(described.Assignment.TopicPartitions,
				kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: topic.ID, Topic: topic.Name, Partitions: shared[topic.Name]})
		}
		into.Members = append(into.Members, described)
	}
}
