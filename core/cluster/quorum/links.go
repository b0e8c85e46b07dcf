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
	// Applied and AppliedTerm go with the messages of an election, once the voters have changed. See learnCommitIndex.
	Applied     uint64 `cbor:"8,keyasint,omitempty"`
	AppliedTerm uint64 `cbor:"9,keyasint,omitempty"`
}

// links is a node's connections. Each node dials every voter, and all that --voters lists. A learner is reached over the link that it
// dialled or, if it knows the leader only by an old address, over the one that the leader dialled to watch it.
type links struct {
	q        *Quorum
	hub      *peer.Hub
	outbound []*outbound
	inbound  []*peer.Link
	// voters are those that the state machine knows, and reported any later ones that another node has told of.
	// recovered is a node that says that the cluster was recovered without this one. watched is from [Quorum.Watch].
	voters, recovered, watched []Peer
	reported                   VoterSet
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
	// voter says that the node is taken for one, and so is sent join requests.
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
	l.update()
}

// update keeps one link to each node that is wanted, at the first address that is given for it.
func (l *links) update() {
	if len(l.q.config.Voters) == 0 || l.q.stopped {
		return
	}
	voters := slices.Concat(l.q.config.Voters, l.reported.Peers, l.voters, l.recovered)
	wanted := slices.Concat(voters, l.watched)
	first := func(node ids.Node) int { return slices.IndexFunc(wanted, func(p Peer) bool { return p.Node == node }) }
	l.outbound = slices.DeleteFunc(slices.Clone(l.outbound), func(out *outbound) bool {
		i := first(out.Node)
		unwanted := i < 0 || wanted[i] != out.Peer
		if unwanted {
			out.link.Close()
		}
		return unwanted
	})
	for i, to := range wanted {
		if to.Node == l.q.config.Node || first(to.Node) != i {
			continue
		}
		out, voter := l.outboundTo(to.Node), i < len(voters)
		if out == nil {
			l.dial(to, voter)
		} else if voter != out.voter {
			if out.voter = voter; voter {
				l.q.bootstrap.sendJoinRequest(out)
			}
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
	message.ClusterID, message.From = l.q.groupID(), l.q.identity.RaftID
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
		if l.q.raft != nil && !l.q.superseded && message.ClusterID == l.q.groupID() && !l.isOutdated(message.From) {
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
	} else if q.votersEpoch > 0 { // which tells it who votes now
		q.bootstrap.sendJoinRequest(out)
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
