package quorum

import (
	"slices"

	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
)

const (
	// maxEnvelope holds the snapshot of the largest cluster allowed, several times over.
	maxEnvelope    = 256 << 20
	maxJoinMessage = 64 << 10
)

var (
	_ = peer.Register[envelope](10, maxEnvelope)
	_ = peer.Register[joinRequest](11, maxJoinMessage)
	_ = peer.Register[joinResponse](12, maxJoinMessage)
)

// envelope passes between members of one cluster. It holds one of: a Raft message, a message for the leader's
// state machine, a request for the quorum status, or that status.
type envelope struct {
	ClusterID     string  `cbor:"1,keyasint"`
	From          uint64  `cbor:"2,keyasint"`
	Raft          []byte  `cbor:"3,keyasint,omitempty"`
	ToLeader      []byte  `cbor:"4,keyasint,omitempty"`
	StatusRequest bool    `cbor:"5,keyasint,omitempty"`
	Status        *Status `cbor:"6,keyasint,omitempty"`
	// Commit goes with a Raft heartbeat, and is the leader's commit index.
	Commit uint64 `cbor:"7,keyasint,omitempty"`
}

// links is a node's connections. Each node dials every voter. A learner is reached over the link that it
// dialled or, if it knows the leader only by an old address, over the one that the leader dialled to watch it.
type links struct {
	q        *Quorum
	hub      *peer.Hub
	outbound []*outbound
	inbound  []*peer.Link
	// contacts has the members and would-be members that have been heard from, by Raft id.
	contacts map[uint64]*contact
	// outdated has the link on which each Raft id last turned out to be an older copy of a data folder.
	outdated map[uint64]*peer.Link
}

type contact struct {
	node ids.Node
	// link is where the member was last heard, and heardAt the tick at which.
	link    *peer.Link
	heardAt int
	// address is from its last join request.
	address string
}

// outbound is a link that this node dialled: to a voter, or to a learner in order to notice its death.
type outbound struct {
	Peer
	links *links
	link  *peer.Link
	voter bool
	// refused is set from a refused redial until the node is connected again.
	refused bool
	// foreign says that the node on the present connection belongs to another cluster, or lists other voters.
	foreign bool
	// hasLeader says that the node has responded, since the last join request, that it follows a leader.
	hasLeader bool
}

func (l *links) open() {
	if len(l.q.config.Voters) == 0 {
		return
	}
	l.hub.Serve(peer.Control, func(*peer.Link) peer.Receiver { return l })
	for _, voter := range l.q.config.Voters {
		if voter.Node != l.q.config.Node {
			l.dial(voter, true)
		}
	}
}

func (l *links) dial(to Peer, voter bool) {
	out := &outbound{Peer: to, links: l, voter: voter}
	out.link = l.hub.Connect(to, peer.Control, out)
	if !voter { // it may have died together with the last controller, which alone was watching
		out.link.ExpectListener()
	}
	l.outbound = append(l.outbound, out)
}

// watch keeps links to exactly these learners.
func (l *links) watch(learners []Peer) {
	l.outbound = slices.DeleteFunc(l.outbound, func(out *outbound) bool {
		unwanted := !out.voter && !slices.Contains(learners, out.Peer)
		if unwanted {
			out.link.Close()
		}
		return unwanted
	})
	for _, learner := range learners {
		if learner.Node != l.q.config.Node && l.outboundTo(learner.Node) == nil {
			l.dial(learner, false)
		}
	}
}

// redialForeign resolves those links' names again, since a name may have pointed at another cluster only for a
// while.
func (l *links) redialForeign() {
	for _, out := range l.outbound {
		if out.foreign {
			out.foreign = false
			out.link.Redial()
		}
	}
}

func (l *links) close() {
	for _, out := range l.outbound {
		out.link.Close()
	}
	for _, link := range l.inbound {
		link.Close()
	}
	l.outbound, l.inbound = nil, nil
}

func (l *links) outboundTo(node ids.Node) *outbound {
	if i := slices.IndexFunc(l.outbound, func(out *outbound) bool { return out.Node == node }); i >= 0 {
		return l.outbound[i]
	}
	return nil
}

// connectedVoters lists the links to voters that are up.
func (l *links) connectedVoters() []*outbound {
	return slices.DeleteFunc(slices.Clone(l.outbound), func(out *outbound) bool { return !out.voter || !out.link.IsUp() })
}

// isDead reports that a node's port refuses connections, and that it has no connection to this node either.
func (l *links) isDead(node ids.Node) bool {
	out := l.outboundTo(node)
	return out != nil && out.refused && !slices.ContainsFunc(l.inbound, func(link *peer.Link) bool { return link.Remote().Node == node })
}

// send reports whether there was a link to send on.
func (l *links) send(to uint64, message *envelope) bool {
	message.ClusterID, message.From = l.q.identity.clusterID(), l.q.identity.RaftID
	out, c := l.outboundTo(l.q.nodeOf(to)), l.contacts[to]
	heard := c != nil && c.link.IsUp()
	switch {
	case out != nil && out.link.IsUp() && (out.voter || !heard):
		out.link.Send(message)
	case heard:
		c.link.Send(message)
	default:
		return false
	}
	return true
}

// recordContact notes that a message has come from a Raft id.
func (l *links) recordContact(link *peer.Link, raftID uint64) *contact {
	c := l.contacts[raftID]
	if c == nil {
		c = &contact{node: link.Remote().Node}
		l.contacts[raftID] = c
	}
	c.link, c.heardAt = link, l.q.ticks
	return c
}

// Up, Received and Down make links the peer.Receiver of inbound links.
func (l *links) Up(link *peer.Link) {
	if l.q.stopped {
		link.Close()
		return
	}
	l.inbound = append(l.inbound, link)
	if out := l.outboundTo(link.Remote().Node); out != nil {
		out.refused = false
	}
}

func (l *links) Received(link *peer.Link, message any) {
	switch message := message.(type) {
	case *joinRequest:
		l.q.bootstrap.handleJoinRequest(link, message)
	case *envelope:
		if l.q.raft != nil && message.ClusterID == l.q.identity.clusterID() && !l.isOutdated(message.From) {
			l.q.handleEnvelope(l.recordContact(link, message.From).node, message)
		}
	}
}

func (l *links) Down(link *peer.Link, _ bool) {
	l.inbound = slices.DeleteFunc(l.inbound, func(other *peer.Link) bool { return other == link })
	l.checkDead(link.Remote().Node)
}

func (l *links) checkDead(node ids.Node) {
	if l.q.raft != nil && l.isDead(node) {
		l.q.election.handleNodeDied(node)
		l.q.machine.NodeDied(node)
	}
}

func (out *outbound) Up(*peer.Link) {
	out.refused = false
	if q := out.links.q; out.voter {
		q.bootstrap.sendJoinRequest(out)
		q.handleVoterConnected(out.Node)
	}
}

func (out *outbound) Received(link *peer.Link, message any) {
	if response, ok := message.(*joinResponse); ok {
		out.links.q.bootstrap.handleJoinResponse(out, response)
	} else {
		out.links.Received(link, message)
	}
}

func (out *outbound) Down(_ *peer.Link, dead bool) {
	out.links.q.bootstrap.forgetResponse(out.Node)
	if dead {
		out.refused = true
		out.links.checkDead(out.Node)
	}
}
