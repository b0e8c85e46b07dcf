package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/consumer"
	"quipu/core/coordinator/group/membership"
	"quipu/core/coordinator/group/sharegroup"
	"quipu/core/coordinator/share"
)

// Summary describes a group for the console and the metrics. It shows the coordinator's memory,
// which may be a moment ahead of the log.
type Summary struct {
	ID       string                   `cbor:"1,keyasint"`
	State    string                   `cbor:"2,keyasint"`
	Metadata membership.GroupMetadata `cbor:"3,keyasint"`
	Size     int                      `cbor:"4,keyasint,omitempty"`
	Offsets  []Offset                 `cbor:"5,keyasint,omitempty"`
	// Members is filled in only for a group that is asked for by name.
	Members []Member `cbor:"6,keyasint,omitempty"`
	// Uncommitted are the partitions that a member has been assigned, and that have no
	// commit, in order. A node of the first release leaves it empty.
	Uncommitted []ids.Partition `cbor:"7,keyasint,omitempty"`
	// Shares has the stored part of a share group's status, in each partition where it has started. Such a group has no Offsets.
	Shares []share.Status `cbor:"8,keyasint,omitempty"`
}

// Offset is a group's committed offset in one partition.
type Offset struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	Committed ids.Offset    `cbor:"2,keyasint"`
	// Time is when it was committed, in Unix milliseconds.
	Time int64 `cbor:"3,keyasint"`
}

// Member is one member of a group.
type Member struct {
	ID     string            `cbor:"1,keyasint"`
	Client membership.Client `cbor:"2,keyasint"`
	// Assigned is by topic name. It is empty if the group's protocol is not that of consumers.
	Assigned map[string][]int32 `cbor:"3,keyasint,omitempty"`
}

// Summaries lists the groups that this node coordinates, until they and their
// partitions number limit. It reports whether that was all of them.
func (c *Coordinator) Summaries(limit int) (summaries []Summary, whole bool) {
	shards, err := c.runtime.LoadedShards()
	for _, s := range shards {
		for _, id := range s.groupIDs() {
			if limit <= 0 {
				return summaries, false
			}
			summary := s.summarize(id)
			summary.Members, summary.Metadata.Protocol, summary.Metadata.Leader = nil, "", ""
			const bytesPerEntry = 64 // a long name counts as many entries
			weight := 1 + (len(id)+len(summary.Metadata.ProtocolType))/bytesPerEntry + len(summary.Offsets) + len(summary.Uncommitted) + len(summary.Shares)
			summaries, limit = append(summaries, summary), limit-weight
		}
	}
	return summaries, err == nil
}

// Summary describes one group, with its members, if it exists. The error is an API error.
func (c *Coordinator) Summary(id string) (summary Summary, exists bool, err error) {
	s, err := c.runtime.ShardFor(id)
	if err != nil || !s.exists(id) {
		return Summary{}, false, err
	}
	return s.summarize(id), true, nil
}

func (s *Shard) summarize(id string) Summary {
	g := s.groupOrEmpty(id)
	members := membersOf(g)
	summary := Summary{ID: id, State: g.State(), Metadata: *g.Metadata(), Size: len(members), Members: members}
	for _, p := range s.offsets.Partitions(id) {
		if commit, ok := s.offsets.Get(id, p); ok && commit.Offset >= 0 {
			summary.Offsets = append(summary.Offsets, Offset{p, commit.Offset, commit.Time})
		}
	}
	if queue, is := g.(*sharegroup.Group); is {
		summary.Shares, _ = storedStatuses(queue, queue.Partitions())
		summary.Shares = slices.DeleteFunc(summary.Shares, func(status share.Status) bool { return !hasStarted(&status) })
	}
	summary.FindUncommitted(s.host.Topics.ByName)
	return summary
}

// FindUncommitted fills in Uncommitted from Members and Offsets. A classic group's leader
// may assign anything, so it passes over partitions that do not exist, and repeats.
func (s *Summary) FindUncommitted(topicNamed func(string) (catalog.Topic, bool)) {
	if s.Metadata.Type == membership.Share {
		return
	}
	uncommitted := map[ids.Partition]bool{}
	for _, member := range s.Members {
		for name, indexes := range member.Assigned {
			topic, exists := topicNamed(name)
			for _, index := range indexes {
				if exists && topic.Has(index) {
					uncommitted[ids.Partition{Topic: topic.ID, Index: index}] = true
				}
			}
		}
	}
	for _, offset := range s.Offsets {
		delete(uncommitted, offset.Partition)
	}
	s.Uncommitted = slices.SortedFunc(maps.Keys(uncommitted), ids.Partition.Compare)
}

func membersOf(g membership.Group) (members []Member) {
	add := func(id, client, host string) map[string][]int32 {
		members = append(members, Member{id, membership.Client{ID: client, Host: host}, map[string][]int32{}})
		return members[len(members)-1].Assigned
	}
	switch g := g.(type) {
	case *classic.Group:
		var described kmsg.DescribeGroupsResponseGroup
		g.Describe(&described)
		for _, m := range described.Members {
			assigned := add(m.MemberID, m.ClientID, m.ClientHost)
			var assignment kmsg.ConsumerMemberAssignment
			if g.Metadata().ProtocolType == membership.ConsumerProtocol && assignment.ReadFrom(m.MemberAssignment) == nil {
				for _, topic := range assignment.Topics {
					assigned[topic.Topic] = topic.Partitions
				}
			}
		}
	case *sharegroup.Group:
		var described kmsg.ShareGroupDescribeResponseGroup
		g.Describe(&described)
		for _, m := range described.Members {
			assigned := add(m.MemberID, m.ClientID, m.ClientHost)
			for _, topic := range m.Assignment.TopicPartitions {
				assigned[topic.Topic] = topic.Partitions
			}
		}
	case *consumer.Group:
		var described kmsg.ConsumerGroupDescribeResponseGroup
		g.Describe(&described)
		for _, m := range described.Members {
			assigned := add(m.MemberID, m.ClientID, m.ClientHost)
			for _, topic := range m.Assignment.TopicPartitions {
				assigned[topic.Topic] = append([]int32(nil), topic.Partitions...)
			}
		}
	}
	return members
}

// Memory gives the bytes that are counted for this node's groups, and group.coordinator.max.bytes.
func (c *Coordinator) Memory() (used, limit int64) { return c.memory.Used(), c.memory.Limit() }
