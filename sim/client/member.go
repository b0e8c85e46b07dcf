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
	// ServerSide is the protocol of KIP-848.
	ServerSide
)

// MemberOptions is how a member of a group is set up.
type MemberOptions struct {
	Group    string
	Topics   []string
	Protocol GroupProtocol
	// Instance makes it a static member.
	Instance string
	// Assignor and ByPattern are for ServerSide. The assignor may be empty.
	Assignor  string
	ByPattern bool
	// SessionTimeout is for the classic protocols. Heartbeats go at a fifth of it.
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration

	// Dropping hears of partitions that the member is about to lose. If orderly,
	// they are still its own, and it is the time to commit.
	Dropping func(partitions []Partition, orderly bool)
	// Granted, if set, hears of every assignment that the coordinator sends.
	Granted func(Membership, []Partition)
}

// Membership is how a member names itself in a commit.
type Membership struct {
	ID       string
	Instance *string
	// Epoch is the generation or the member epoch.
	Epoch int32
	// Retention, unless 0, is how long it asks to have its offsets kept. Only old versions can.
	Retention time.Duration
}

// Outsider is the membership of a client that is not in the group.
var Outsider = Membership{Epoch: -1}

// Member is one place in a group. It acts only inside Poll, so an application
// that stalls misses its heartbeats, and wakes up as a zombie.
type Member struct {
	client  *Client
	options MemberOptions
	me      Membership
	owned   []Partition
	// due is when it next has to speak.
	due time.Duration
	// settled says that it has the coordinator's last word, and has acted on it.
	settled bool
	haunted bool
	// covered is how many partitions the last classic assignment gave out in all.
	covered int
	// joinUnanswered says that a JoinGroup under this id may yet arrive.
	joinUnanswered bool
}

// NewMember makes a member that has yet to join. To restart one, make another.
func NewMember(c *Client, options MemberOptions) *Member {
	m := &Member{client: c, options: options, me: Outsider}
	if options.Instance != "" {
		m.me.Instance = &options.Instance
		for key, version := range map[kmsg.Key]int16{kmsg.JoinGroup: 5, kmsg.SyncGroup: 3, kmsg.Heartbeat: 3, kmsg.OffsetCommit: 7} {
			c.Versions.AtLeast(key, version)
		}
	}
	if options.Protocol == ServerSide {
		c.Versions.AtLeast(kmsg.Metadata, MetadataWithIDs)
		c.Versions.AtLeast(kmsg.OffsetCommit, commitWithMemberEpoch)
		if options.ByPattern {
			c.Versions.AtLeast(kmsg.ConsumerGroupHeartbeat, 1)
		}
	}
	return m
}

// Membership is the member's present name and epoch.
func (m *Member) Membership() Membership { return m.me }

// Owned lists the partitions that it believes to be its own, in order.
func (m *Member) Owned() []Partition { return m.owned }

// Haunted reports whether a ServerSide heartbeat under this id has gone
// unanswered. It may yet arrive, and disown a partition that was given later.
func (m *Member) Haunted() bool { return m.haunted }

// Poll takes the next step of the protocol, if one is due. It can take as long
// as a rebalance does. Call it several times within a session.
func (m *Member) Poll() {
	if m.client.Now() < m.due {
		return
	}
	err := m.client.Versions.Handshake()
	switch {
	case err != nil:
	case m.options.Protocol == ServerSide:
		err = m.beat()
	case m.settled:
		err = m.heartbeat()
	default:
		err = m.rejoin()
	}
	if err == nil {
		m.client.Succeeded()
	} else {
		m.Refused(err)
		m.client.Backoff()
	}
}

// Refused tells the member of an error from the coordinator, to a commit for instance.
func (m *Member) Refused(err error) {
	switch {
	case OneOf(err, kerr.UnknownMemberID, kerr.FencedInstanceID):
		m.drop(m.owned, false)
		m.me.ID, m.me.Epoch, m.settled, m.haunted, m.due = "", -1, false, false, 0
	case OneOf(err, kerr.IllegalGeneration, kerr.FencedMemberEpoch, kerr.GroupIDNotFound):
		m.drop(m.owned, false)
		m.me.Epoch, m.settled, m.due = -1, false, 0
	case OneOf(err, kerr.RebalanceInProgress, kerr.StaleMemberEpoch):
		m.settled, m.due = false, 0
	case OneOf(err, kerr.UnreleasedInstanceID, kerr.InconsistentGroupProtocol):
		// The place, or the whole group, is somebody else's for now.
		m.drop(m.owned, false)
	case !Retriable(err):
		m.client.Complain("member %q of group %q was refused: %w", m.me.ID, m.options.Group, err)
	}
}

// Leave gives up the partitions and says goodbye, once. A static member keeps its place.
func (m *Member) Leave() {
	m.drop(m.owned, true)
	switch {
	case m.me.ID == "":
	case m.options.Protocol == ServerSide:
		request := m.beatRequest()
		if request.MemberEpoch = -1; m.me.Instance != nil {
			request.MemberEpoch = -2
		}
		_, _ = m.ask(request, 0) // The session's end does the same.
	case m.me.Instance == nil:
		_, _ = m.ask(&kmsg.LeaveGroupRequest{Group: m.options.Group, MemberID: m.me.ID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.me.ID}}}, 0)
	}
}

func (m *Member) drop(partitions []Partition, orderly bool) {
	if len(partitions) > 0 {
		m.options.Dropping(partitions, orderly)
		m.owned = without(m.owned, partitions)
	}
}

// adopt acts on an assignment, and reports whether that meant giving anything up.
func (m *Member) adopt(assigned []Partition) (revoked bool) {
	slices.SortFunc(assigned, Partition.Compare)
	if m.options.Granted != nil {
		m.options.Granted(m.me, assigned)
	}
	gone, before := without(m.owned, assigned), m.me
	m.settled = true
	// The commit that goes with dropping may show that the membership has ended.
	if m.drop(gone, true); m.me == before {
		m.owned = assigned
	}
	return len(gone) > 0
}

func without(all, some []Partition) []Partition {
	return slices.DeleteFunc(slices.Clone(all), func(p Partition) bool { return slices.Contains(some, p) })
}

func (m *Member) ask(request kmsg.Request, wait time.Duration) (kmsg.Response, error) {
	return m.client.Offsets.askGroup(m.options.Group, request, wait)
}

func (m *Member) outcome(code int16) error {
	return m.client.Offsets.groupOutcome(m.options.Group, code)
}

// subscribed lists the partitions of the member's topics, as far as they are known.
func (m *Member) subscribed() (all []Partition) {
	for _, topic := range m.options.Topics {
		all = append(all, m.client.Cluster.Partitions(topic)...)
	}
	return all
}
