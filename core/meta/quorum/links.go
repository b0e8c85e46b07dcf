package quorum

import (
	"slices"

	"quipu/core/ids"
	"quipu/core/peer"
)

const (
	// maxEnvelope holds the snapshot of the largest cluster allowed, several times over.
	maxEnvelope = 256 << 20
	maxGreeting = 64 << 10
)

var (
	_ = peer.Register[envelope](10, maxEnvelope)
	_ = peer.Register[greeting](11, maxGreeting)
	_ = peer.Register[answer](12, maxGreeting)
)

// envelope passes between members of one cluster. It holds a Raft message, a note
// for the leader's Machine, a call for the roll, or the roll.
type envelope struct {
	Cluster string `cbor:"1,keyasint"`
	From    uint64 `cbor:"2,keyasint"`
	Raft    []byte `cbor:"3,keyasint,omitempty"`
	Note    []byte `cbor:"4,keyasint,omitempty"`
	Call    bool   `cbor:"5,keyasint,omitempty"`
	Roll    *Roll  `cbor:"6,keyasint,omitempty"`
	// Commit goes with a Raft heartbeat, and is the leader's commit index.
	Commit uint64 `cbor:"7,keyasint,omitempty"`
}

// links is a node's connections. Each node dials every voter. A learner is
// reached over the link that it dialled or, if it knows the leader only by an old
// address, over the one that watches it.
type links struct {
	q        *Quorum
	hub      *peer.Hub
	dialled  []*dialled
	accepted []*peer.Link
	// contacts has the folders of this cluster that have been heard from, by Raft id.
	contacts map[uint64]*contact
	// outdated has the link on which each folder last showed itself to be an older copy.
	outdated map[uint64]*peer.Link
}

type contact struct {
	node ids.Node
	// link is where the folder was last heard, and heard the tick at which.
	link  *peer.Link
	heard int
	// address is the one in its greeting.
	address string
}

// dialled is a link to a voter, or one to a learner that is only being watched.
type dialled struct {
	Peer
	links *links
	link  *peer.Link
	voter bool
	// refused holds from a refused redial until the node is heard anew.
	refused bool
	// stranger says that the node on the present connection is not of this cluster.
	stranger bool
	// following says that the node has answered, since the last greeting, that it follows a leader.
	following bool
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
	d := &dialled{Peer: to, links: l, voter: voter}
	d.link = l.hub.Connect(to, peer.Control, d)
	if !voter { // it may have died together with the last controller, which alone was watching
		d.link.ExpectListener()
	}
	l.dialled = append(l.dialled, d)
}

// watch keeps links to exactly these learners.
func (l *links) watch(learners []Peer) {
	l.dialled = slices.DeleteFunc(l.dialled, func(d *dialled) bool {
		unwanted := !d.voter && !slices.Contains(learners, d.Peer)
		if unwanted {
			d.link.Close()
		}
		return unwanted
	})
	for _, learner := range learners {
		if learner.Node != l.q.config.Node && l.to(learner.Node) == nil {
			l.dial(learner, false)
		}
	}
}

// redialStrangers has names resolved anew, which may have led to another cluster's nodes only for a while.
func (l *links) redialStrangers() {
	for _, d := range l.dialled {
		if d.stranger {
			d.stranger = false
			d.link.Redial()
		}
	}
}

func (l *links) close() {
	for _, d := range l.dialled {
		d.link.Close()
	}
	for _, link := range l.accepted {
		link.Close()
	}
	l.dialled, l.accepted = nil, nil
}

func (l *links) to(node ids.Node) *dialled {
	if i := slices.IndexFunc(l.dialled, func(d *dialled) bool { return d.Node == node }); i >= 0 {
		return l.dialled[i]
	}
	return nil
}

// reachable lists the links to voters that are up.
func (l *links) reachable() []*dialled {
	return slices.DeleteFunc(slices.Clone(l.dialled), func(d *dialled) bool { return !d.voter || !d.link.IsUp() })
}

// dead reports that a node's port refuses us, and that it has no connection to us either.
func (l *links) dead(node ids.Node) bool {
	d := l.to(node)
	return d != nil && d.refused && !slices.ContainsFunc(l.accepted, func(link *peer.Link) bool { return link.Remote().Node == node })
}

// send reports whether there was a link to send on.
func (l *links) send(to uint64, message *envelope) bool {
	message.Cluster, message.From = l.q.identity.cluster(), l.q.identity.RaftID
	d, c := l.to(l.q.nodeOf(to)), l.contacts[to]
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

// hear notes a message from a folder of this cluster.
func (l *links) hear(link *peer.Link, raftID uint64) *contact {
	c := l.contacts[raftID]
	if c == nil {
		c = &contact{node: link.Remote().Node}
		l.contacts[raftID] = c
	}
	c.link, c.heard = link, l.q.ticks
	return c
}

// Up, Received and Down are for accepted links.
func (l *links) Up(link *peer.Link) {
	if l.q.stopped {
		link.Close()
		return
	}
	l.accepted = append(l.accepted, link)
	if d := l.to(link.Remote().Node); d != nil {
		d.refused = false
	}
}

func (l *links) Received(link *peer.Link, message any) {
	switch message := message.(type) {
	case *greeting:
		l.q.lobby.greeted(link, message)
	case *envelope:
		if l.q.raft != nil && message.Cluster == l.q.identity.cluster() && !l.isOutdated(message.From) {
			l.q.receive(l.hear(link, message.From).node, message)
		}
	}
}

func (l *links) Down(link *peer.Link, _ bool) {
	l.accepted = slices.DeleteFunc(l.accepted, func(other *peer.Link) bool { return other == link })
	l.checkDead(link.Remote().Node)
}

func (l *links) checkDead(node ids.Node) {
	if l.q.raft != nil && l.dead(node) {
		l.q.election.died(node)
		l.q.machine.Died(node)
	}
}

func (d *dialled) Up(*peer.Link) {
	d.refused = false
	if q := d.links.q; d.voter {
		q.lobby.greet(d)
		q.reached(d.Node)
	}
}

func (d *dialled) Received(link *peer.Link, message any) {
	if answer, ok := message.(*answer); ok {
		d.links.q.lobby.answered(d, answer)
	} else {
		d.links.Received(link, message)
	}
}

func (d *dialled) Down(_ *peer.Link, dead bool) {
	d.links.q.lobby.forget(d.Node)
	if dead {
		d.refused = true
		d.links.checkDead(d.Node)
	}
}
