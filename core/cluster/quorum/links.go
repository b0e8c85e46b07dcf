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

// envelope passes between members of one cluster. It holds a Raft message, a note
// for the leader's Machine, a call for the roll, or the roll.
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

// links is a node's connections. Each node dials every voter. A learner is
// reached over the link that it dialled or, if it knows the leader only by an old
// address, over the one that watches it.
type links struct {
	q        *Quorum
	hub      *peer.Hub
	outbound []*outbound
	inbound  []*peer.Link
	// contacts has the folders of this cluster that have been heard from, by Raft id.
	contacts map[uint64]*contact
	// outdated has the link on which each folder last showed itself to be an older copy.
	outdated map[uint64]*peer.Link
}

type contact struct {
	node ids.Node
	// link is where the folder was last heard, and heard the tick at which.
	link    *peer.Link
	heardAt int
	// address is the one in its greeting.
	address string
}

// outbound is a link to a voter, or one to a learner that is only being watched.
type outbound struct {
	Peer
	links *links
	link  *peer.Link
	voter bool
	// refused holds from a refused redial until the node is heard anew.
	refused bool
	// foreign says that the node on the present connection is not of this cluster.
	foreign bool
	// hasLeader says that the node has answered, since the last greeting, that it follows a leader.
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
	d := &outbound{Peer: to, links: l, voter: voter}
	d.link = l.hub.Connect(to, peer.Control, d)
	if !voter { // it may have died together with the last controller, which alone was watching
		d.link.ExpectListener()
	}
	l.outbound = append(l.outbound, d)
}

// watch keeps links to exactly these learners.
func (l *links) watch(learners []Peer) {
	l.outbound = slices.DeleteFunc(l.outbound, func(d *outbound) bool {
		unwanted := !d.voter && !slices.Contains(learners, d.Peer)
		if unwanted {
			d.link.Close()
		}
		return unwanted
	})
	for _, learner := range learners {
		if learner.Node != l.q.config.Node && l.outboundTo(learner.Node) == nil {
			l.dial(learner, false)
		}
	}
}

// redialForeign has names resolved anew, which may have led to another cluster's nodes only for a while.
func (l *links) redialForeign() {
	for _, d := range l.outbound {
		if d.foreign {
			d.foreign = false
			d.link.Redial()
		}
	}
}

func (l *links) close() {
	for _, d := range l.outbound {
		d.link.Close()
	}
	for _, link := range l.inbound {
		link.Close()
	}
	l.outbound, l.inbound = nil, nil
}

func (l *links) outboundTo(node ids.Node) *outbound {
	if i := slices.IndexFunc(l.outbound, func(d *outbound) bool { return d.Node == node }); i >= 0 {
		return l.outbound[i]
	}
	return nil
}

// connectedVoters lists the links to voters that are up.
func (l *links) connectedVoters() []*outbound {
	return slices.DeleteFunc(slices.Clone(l.outbound), func(d *outbound) bool { return !d.voter || !d.link.IsUp() })
}

// isDead reports that a node's port refuses us, and that it has no connection to us either.
func (l *links) isDead(node ids.Node) bool {
	d := l.outboundTo(node)
	return d != nil && d.refused && !slices.ContainsFunc(l.inbound, func(link *peer.Link) bool { return link.Remote().Node == node })
}

// send reports whether there was a link to send on.
func (l *links) send(to uint64, message *envelope) bool {
	message.ClusterID, message.From = l.q.identity.clusterID(), l.q.identity.RaftID
	d, c := l.outboundTo(l.q.nodeOf(to)), l.contacts[to]
	heard := c != nil && c.link.IsUp()
	switch {
	case d != nil && d.link.IsUp() && (d.voter || !heard):
		d.link.Send(message)
	case heard:
		c.link.Send(message)
	default:
		return false
	}
	return true
}

// recordContact notes a message from a folder of this cluster.
func (l *links) recordContact(link *peer.Link, raftID uint64) *contact {
	c := l.contacts[raftID]
	if c == nil {
		c = &contact{node: link.Remote().Node}
		l.contacts[raftID] = c
	}
	c.link, c.heardAt = link, l.q.ticks
	return c
}

// Up, Received and Down are for accepted links.
func (l *links) Up(link *peer.Link) {
	if l.q.stopped {
		link.Close()
		return
	}
	l.inbound = append(l.inbound, link)
	if d := l.outboundTo(link.Remote().Node); d != nil {
		d.refused = false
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

func (d *outbound) Up(*peer.Link) {
	d.refused = false
	if q := d.links.q; d.voter {
		q.bootstrap.sendJoinRequest(d)
		q.handleVoterConnected(d.Node)
	}
}

func (d *outbound) Received(link *peer.Link, message any) {
	if answer, ok := message.(*joinResponse); ok {
		d.links.q.bootstrap.handleJoinResponse(d, answer)
	} else {
		d.links.Received(link, message)
	}
}

func (d *outbound) Down(_ *peer.Link, dead bool) {
	d.links.q.bootstrap.forgetResponse(d.Node)
	if dead {
		d.refused = true
		d.links.checkDead(d.Node)
	}
}
