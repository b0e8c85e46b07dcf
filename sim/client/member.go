package client

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// GroupProtocol is the rebalance protocol of a member.
type GroupProtocol int

// The protocols. Eager and Cooperative members do not share a group.
const (
	// Eager is the classic protocol, with every partition revoked at each rebalance.
	Eager GroupProtocol = iota
	// Cooperative is the classic protocol, with only those revoked that change owner (KIP-429).
	Cooperative
	// ConsumerProtocol is that of KIP-848, in which the coordinator computes the assignment.
	ConsumerProtocol
)

// MemberOptions is how a member of a group is set up.
type MemberOptions struct {
	Group    string
	Topics   []string
	Protocol GroupProtocol
	// InstanceID, unless empty, makes the member static (KIP-345).
	InstanceID string
	// Assignor and ByPattern are for ConsumerProtocol. The assignor may be empty.
	Assignor  string
	ByPattern bool
	// SessionTimeout is for the classic protocols. Heartbeats go at a fifth of it.
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration

	// OnRevoked is called with partitions that the member is about to give up. If orderly, it
	// still owns them, and should commit now. Otherwise they are lost: another member may have them.
	OnRevoked func(partitions []Partition, orderly bool)
	// OnAssigned, if set, is called with every assignment that the coordinator sends.
	OnAssigned func(Membership, []Partition)
}

// Membership is how a member names itself in a commit.
type Membership struct {
	ID         string
	InstanceID *string
	// Epoch is the generation or the member epoch.
	Epoch int32
	// Retention, unless 0, is how long the committed offsets are to be kept. Only old versions of OffsetCommit have it.
	Retention time.Duration
}

// NoMembership is the membership of a client that is not in the group.
var NoMembership = Membership{Epoch: -1}

// Member is one member of a group. It sends requests only inside Poll, so an application
// that stalls misses its heartbeats, and wakes up as a zombie.
type Member struct {
	client        *Client
	options       MemberOptions
	membership    Membership
	owned         []Partition
	nextRequestAt time.Duration
	// stable says that the member has applied the coordinator's latest assignment, and need only heartbeat.
	stable              bool
	heartbeatUnanswered bool
	// assignedInGroup is how many partitions the last classic rebalance gave to all members together.
	assignedInGroup int
	// joinUnanswered says that a JoinGroup under this id may yet arrive.
	joinUnanswered bool
}

// NewMember returns a member that has yet to join. To restart a member, make another.
func NewMember(c *Client, options MemberOptions) *Member {
	m := &Member{client: c, options: options, membership: NoMembership}
	if options.InstanceID != "" {
		m.membership.InstanceID = &options.InstanceID
		for key, version := range map[kmsg.Key]int16{kmsg.JoinGroup: 5, kmsg.SyncGroup: 3, kmsg.Heartbeat: 3, kmsg.OffsetCommit: 7} {
			c.Versions.AtLeast(key, version)
		}
	}
	if options.Protocol == ConsumerProtocol {
		c.Versions.AtLeast(kmsg.Metadata, MetadataWithIDs)
		c.Versions.AtLeast(kmsg.OffsetCommit, commitWithMemberEpoch)
		if options.ByPattern {
			c.Versions.AtLeast(kmsg.ConsumerGroupHeartbeat, 1)
		}
	}
	return m
}

// Membership is the member's present id and epoch.
func (m *Member) Membership() Membership { return m.membership }

// Owned lists the partitions that the member believes to be its own, in order.
func (m *Member) Owned() []Partition { return m.owned }

// LateHeartbeatPossible reports whether a ConsumerGroupHeartbeat under this member id has had no response.
// It may yet arrive, and give up a partition that was assigned after it was sent.
func (m *Member) LateHeartbeatPossible() bool { return m.heartbeatUnanswered }

// Poll takes the next step of the protocol, if one is due. It can take as long
// as a rebalance does. Call it several times within a session.
func (m *Member) Poll() {
	if m.client.Now() < m.nextRequestAt {
		return
	}
	err := m.client.Versions.Handshake()
	switch {
	case err != nil:
	case m.options.Protocol == ConsumerProtocol:
		err = m.consumerGroupHeartbeat()
	case m.stable:
		err = m.classicHeartbeat()
	default:
		err = m.joinAndSync()
	}
	if err == nil {
		m.client.ResetBackoff()
	} else {
		m.HandleError(err)
		m.client.Backoff()
	}
}

// HandleError reacts to an error from the coordinator. Pass it those of offset commits too.
func (m *Member) HandleError(err error) {
	switch {
	case OneOf(err, kerr.UnknownMemberID, kerr.FencedInstanceID):
		m.revoke(m.owned, false)
		m.membership.ID, m.membership.Epoch, m.stable, m.heartbeatUnanswered, m.nextRequestAt = "", -1, false, false, 0
	case OneOf(err, kerr.IllegalGeneration, kerr.FencedMemberEpoch, kerr.GroupIDNotFound):
		m.revoke(m.owned, false)
		m.membership.Epoch, m.stable, m.nextRequestAt = -1, false, 0
	case OneOf(err, kerr.RebalanceInProgress, kerr.StaleMemberEpoch):
		m.stable, m.nextRequestAt = false, 0
	case OneOf(err, kerr.UnreleasedInstanceID, kerr.InconsistentGroupProtocol):
		// Another member has the instance id, or the group uses another protocol, for now.
		m.revoke(m.owned, false)
	case !Retriable(err):
		m.client.ReportBadResponse("member %q of group %q was refused: %w", m.membership.ID, m.options.Group, err)
	}
}

// Leave revokes the member's partitions and tells the coordinator, without retries. A static member keeps its assignment.
func (m *Member) Leave() {
	m.revoke(m.owned, true)
	switch {
	case m.membership.ID == "":
	case m.options.Protocol == ConsumerProtocol:
		request := m.minimalHeartbeatRequest()
		if request.MemberEpoch = -1; m.membership.InstanceID != nil {
			request.MemberEpoch = -2
		}
		_, _ = m.requestCoordinator(request, 0) // If this fails, the session timeout removes the member.
	case m.membership.InstanceID == nil:
		_, _ = m.requestCoordinator(&kmsg.LeaveGroupRequest{Group: m.options.Group, MemberID: m.membership.ID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.membership.ID}}}, 0)
	}
}

func (m *Member) revoke(partitions []Partition, orderly bool) {
	if len(partitions) > 0 {
		m.options.OnRevoked(partitions, orderly)
		m.owned = without(m.owned, partitions)
	}
}

// applyAssignment makes the assigned partitions the member's own, and reports whether it had to revoke any.
func (m *Member) applyAssignment(assigned []Partition) (revoked bool) {
	slices.SortFunc(assigned, Partition.Compare)
	if m.options.OnAssigned != nil {
		m.options.OnAssigned(m.membership, assigned)
	}
	gone, before := without(m.owned, assigned), m.membership
	m.stable = true
	// A commit in OnRevoked may fail and end the membership, and the assignment with it.
	if m.revoke(gone, true); m.membership == before {
		m.owned = assigned
	}
	return len(gone) > 0
}

func without(all, some []Partition) []Partition {
	return slices.DeleteFunc(slices.Clone(all), func(p Partition) bool { return slices.Contains(some, p) })
}

func (m *Member) requestCoordinator(request kmsg.Request, wait time.Duration) (kmsg.Response, error) {
	return m.client.Offsets.requestGroupCoordinator(m.options.Group, request, wait)
}

func (m *Member) coordinatorError(code int16) error {
	return m.client.Offsets.coordinatorError(m.options.Group, code)
}

// subscribed lists the partitions of the member's topics, as far as they are known.
func (m *Member) subscribed() (all []Partition) {
	for _, topic := range m.options.Topics {
		all = append(all, m.client.Metadata.Partitions(topic)...)
	}
	return all
}
