package client

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// GroupProtocol is the way in which a member gets its partitions.
type GroupProtocol int

// The protocols. Eager and Cooperative members do not share a group.
const (
	// Eager is the classic protocol, with every partition given up at each rebalance.
	Eager GroupProtocol = iota
	// Cooperative is the classic protocol, with only those given up that must move.
	Cooperative
	// ConsumerProtocol is the protocol of KIP-848.
	ConsumerProtocol
)

// MemberOptions is how a member of a group is set up.
type MemberOptions struct {
	Group    string
	Topics   []string
	Protocol GroupProtocol
	// InstanceID makes it a static member.
	InstanceID string
	// Assignor and ByPattern are for ConsumerProtocol. The assignor may be empty.
	Assignor  string
	ByPattern bool
	// SessionTimeout is for the classic protocols. Heartbeats go at a fifth of it.
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration

	// OnRevoked hears of partitions that the member is about to lose. If orderly,
	// they are still its own, and it is the time to commit.
	OnRevoked func(partitions []Partition, orderly bool)
	// Granted, if set, hears of every assignment that the coordinator sends.
	OnAssigned func(Membership, []Partition)
}

// Membership is how a member names itself in a commit.
type Membership struct {
	ID         string
	InstanceID *string
	// Epoch is the generation or the member epoch.
	Epoch int32
	// Retention, unless 0, is how long it asks to have its offsets kept. Only old versions can.
	Retention time.Duration
}

// NoMembership is the membership of a client that is not in the group.
var NoMembership = Membership{Epoch: -1}

// Member is one place in a group. It acts only inside Poll, so an application
// that stalls misses its heartbeats, and wakes up as a zombie.
type Member struct {
	client     *Client
	options    MemberOptions
	membership Membership
	owned      []Partition
	// nextRequestAt is when it next has to speak.
	nextRequestAt time.Duration
	// stable says that it has the coordinator's last word, and has acted on it.
	stable              bool
	heartbeatUnanswered bool
	// assignedInGroup is how many partitions the last classic assignment gave out in all.
	assignedInGroup int
	// joinUnanswered says that a JoinGroup under this id may yet arrive.
	joinUnanswered bool
}

// NewMember makes a member that has yet to join. To restart one, make another.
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

// Membership is the member's present name and epoch.
func (m *Member) Membership() Membership { return m.membership }

// Owned lists the partitions that it believes to be its own, in order.
func (m *Member) Owned() []Partition { return m.owned }

// LateHeartbeatPossible reports whether a ConsumerProtocol heartbeat under this id has gone
// unanswered. It may yet arrive, and disown a partition that was given later.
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

// HandleError tells the member of an error from the coordinator, to a commit for instance.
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
		// The place, or the whole group, is somebody else's for now.
		m.revoke(m.owned, false)
	case !Retriable(err):
		m.client.ReportBadResponse("member %q of group %q was refused: %w", m.membership.ID, m.options.Group, err)
	}
}

// Leave gives up the partitions and says goodbye, once. A static member keeps its place.
func (m *Member) Leave() {
	m.revoke(m.owned, true)
	switch {
	case m.membership.ID == "":
	case m.options.Protocol == ConsumerProtocol:
		request := m.minimalHeartbeatRequest()
		if request.MemberEpoch = -1; m.membership.InstanceID != nil {
			request.MemberEpoch = -2
		}
		_, _ = m.requestCoordinator(request, 0) // The session's end does the same.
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

// applyAssignment acts on an assignment, and reports whether that meant giving anything up.
func (m *Member) applyAssignment(assigned []Partition) (revoked bool) {
	slices.SortFunc(assigned, Partition.Compare)
	if m.options.OnAssigned != nil {
		m.options.OnAssigned(m.membership, assigned)
	}
	gone, before := without(m.owned, assigned), m.membership
	m.stable = true
	// The commit that goes with dropping may show that the membership has ended.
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
