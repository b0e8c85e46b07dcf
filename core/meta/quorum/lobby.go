package quorum

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"go.etcd.io/raft/v3"

	"quipu/core/feature"
	"quipu/core/ids"
	"quipu/core/peer"
)

// patientTicks is how long a node waits for a leader before it tells the operator.
const patientTicks = 3 * electionTicks

// greeting goes to each voter when a link comes up, and on every tick while the
// sender knows of no leader or has yet to register. It asks who is there, and asks
// a leader for a seat.
type greeting struct {
	Round  int    `cbor:"1,keyasint"`
	RaftID uint64 `cbor:"2,keyasint"`
	// Cluster is empty if the sender belongs to none.
	Cluster string `cbor:"3,keyasint,omitempty"`
	Address string `cbor:"4,keyasint,omitempty"`
	// Level is the highest feature level that the sender knows.
	Level  feature.Level `cbor:"5,keyasint,omitempty"`
	Memory memory        `cbor:"6,keyasint,omitzero"`
	// Unled says that the sender has long been without a leader, though the receiver has just said that it has one.
	Unled bool `cbor:"7,keyasint,omitempty"`
}

// answer answers a greeting.
type answer struct {
	Round   int        `cbor:"1,keyasint"`
	RaftID  uint64     `cbor:"2,keyasint"`
	Voters  []ids.Node `cbor:"3,keyasint"`
	Charter *charter   `cbor:"4,keyasint,omitempty"`
	Leading bool       `cbor:"5,keyasint,omitempty"`
	// Rival is the address of another process that is running as the greeter's node.
	Rival string `cbor:"6,keyasint,omitempty"`
	// Level is the highest feature level that the sender knows, and ClusterLevel its cluster's.
	Level        feature.Level `cbor:"7,keyasint,omitempty"`
	ClusterLevel feature.Level `cbor:"8,keyasint,omitempty"`
	// Logs says that the sender's folder has logs.
	Logs bool `cbor:"9,keyasint,omitempty"`
	// Outdated says that the greeter's folder is an older copy than one that the sender has known.
	Outdated bool   `cbor:"10,keyasint,omitempty"`
	Memory   memory `cbor:"11,keyasint,omitzero"`
	// Following says that the sender follows a leader.
	Following bool `cbor:"12,keyasint,omitempty"`
}

// lobby finds out which cluster a folder belongs to, and founds one if need be.
type lobby struct {
	q *Quorum
	// round rises to void the answers that are on their way.
	round int
	// founder is the Raft id with which the lowest-numbered voter last greeted.
	founder uint64
	// answers has the latest from each voter whose link is up.
	answers map[ids.Node]*answer
	// complaints has what was last logged about each voter.
	complaints map[ids.Node]string
	// clusterless has the voters whose last answer was that they belong to no cluster.
	clusterless map[ids.Node]bool
	// leaderless counts the ticks since a leader was known.
	leaderless int
	// hopeless counts those of them in which there was nobody to learn the metadata from.
	hopeless int
	// cutOff counts the ticks for which this node has been cut off, and so has greeted the leader.
	cutOff int
	// leaderAnswered is the tick at which a leader last answered.
	leaderAnswered int
	// joining is set once the folder has settled on a charter, which may not be on disk yet.
	joining bool
	// registered is set once this run has a broker epoch, and so is listened to.
	registered bool
	// nextTakeover is the first tick at which this node may ask for the lead.
	nextTakeover int
}

// newClusterID makes an id in Kafka's form, which never looks like a flag.
func newClusterID(random *rand.Rand) string {
	id := binary.BigEndian.AppendUint64(nil, random.Uint64()>>1)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(id, random.Uint64()))
}

func (l *lobby) greet(voter *dialled) {
	id, config := l.q.identity, l.q.config
	voter.link.Send(&greeting{
		Round: l.round, RaftID: id.RaftID, Cluster: id.cluster(), Address: config.Address, Level: config.Level,
		Memory: l.q.memory(), Unled: voter.following && (l.leaderless >= patientTicks || l.cutOff > electionTicks) && l.q.ticks-l.leaderAnswered >= patientTicks,
	})
	voter.following = false
}

func (l *lobby) greetAll() {
	for _, voter := range l.q.links.reachable() {
		l.greet(voter)
	}
}

// tick keeps greeting while there is no leader, and after a while says why not.
func (l *lobby) tick() {
	q := l.q
	if q.ticks%patientTicks == 0 {
		q.links.redialStrangers()
	}
	if l.cutOff++; !q.CutOff() {
		l.cutOff = 0
	}
	if q.status.leader != raft.None {
		// The leader may have found the folder outdated since it last answered, or may not hear this node.
		if l.leaderless, l.hopeless = 0, 0; !l.registered || q.CutOff() {
			l.greetAll()
		}
		return
	}
	l.greetAll()
	l.leaderless++
	// A voter that has just come up may be about to lead, as the only voter of a restored cluster.
	if l.hopeless++; !l.hasNobodyToLearnFrom() {
		l.hopeless = 0
	} else if l.hopeless >= patientTicks {
		q.fail(errNoMetadata)
	}
	if l.leaderless != patientTicks || q.stopped {
		return
	}
	var unreachable []string
	for _, d := range q.links.dialled {
		if d.voter && !d.link.IsUp() {
			unreachable = append(unreachable, fmt.Sprintf("%d@%s", d.Node, d.Address))
		}
	}
	if q.identity.Charter == nil && q.config.Holdings.Logs {
		q.env.Log.Warn("the data folder has logs but not their metadata: waiting to learn that from a majority of the voters", "unreachable", strings.Join(unreachable, ","))
	} else if q.identity.Charter == nil {
		q.env.Log.Warn("waiting to join a cluster: a new one needs all of its voters, and an old one a majority", "unreachable", strings.Join(unreachable, ","))
	} else {
		q.env.Log.Warn("waiting for a controller, which needs a majority of the voters", "unreachable", strings.Join(unreachable, ","))
	}
}

// hasNobodyToLearnFrom reports that the folder has logs but no cluster, and that too
// few voters have one to ever elect a leader.
func (l *lobby) hasNobodyToLearnFrom() bool {
	q := l.q
	without := slices.DeleteFunc(slices.Clone(q.voters), func(node ids.Node) bool { return node != q.config.Node && !l.clusterless[node] })
	return q.config.Holdings.Logs && !l.joining && len(without) > len(q.voters)/2
}

func (l *lobby) forget(node ids.Node) { delete(l.answers, node) }

func (l *lobby) greeted(link *peer.Link, g *greeting) {
	q, node := l.q, link.Remote().Node
	reply := &answer{Round: g.Round, RaftID: q.identity.RaftID, Voters: q.voters, Charter: q.identity.Charter, Leading: q.Leading()}
	reply.Level, reply.ClusterLevel, reply.Logs = q.config.Level, q.machine.Level(), q.config.Holdings.Logs
	if g.Cluster != "" && q.identity.Charter != nil && g.Cluster != q.identity.cluster() {
		link.Send(reply)
		return
	}
	if g.Level.OrInitial() < reply.ClusterLevel {
		l.turnAway(node, g.Level.OrInitial())
		reply.Leading = false // or it would make its folder this cluster's
		link.Send(reply)
		return
	}
	q.links.hear(link, g.RaftID).address = g.Address
	reply.Outdated, reply.Memory = q.checkMemory(link, g.RaftID, g.Memory), q.memory()
	reply.Following = q.status.leader != raft.None && q.status.role == raft.StateFollower
	if g.Unled && reply.Following && !reply.Outdated {
		l.offerToLead()
	}
	switch seat := (Seat{RaftID: g.RaftID, Node: node}); {
	case q.identity.Charter == nil && l.joining:
		return // "no cluster" would be a lie by the time it arrived
	case q.identity.Charter == nil:
		// Our answer may found a cluster. If the founder has been wiped, one
		// that its last folder founded may still be on its way, and must not count.
		if node == q.voters[0] && g.RaftID != l.founder {
			l.founder = g.RaftID
			l.round++
		}
		if voter := q.links.to(node); voter != nil && g.Cluster != "" {
			l.greet(voter)
		}
	case q.raft != nil:
		reply.Rival = q.seats.rival(seat, g.Address)
		if g.Cluster != "" {
			q.seats.request(seat)
		}
	}
	link.Send(reply)
}

// turnAway tells the operator of a node that is too old for the cluster. One of the
// first release cannot be told so itself, and only waits.
func (l *lobby) turnAway(node ids.Node, level feature.Level) {
	const complaint = "a node cannot join, since its release is older than the cluster's feature level: upgrade it"
	if l.complaints[node] != complaint {
		l.complaints[node] = complaint
		l.q.env.Log.Error(complaint, "node", node, "its_level", level, "cluster_level", l.q.machine.Level())
	}
}

func (l *lobby) answered(voter *dialled, a *answer) {
	q := l.q
	if a.Charter != nil && a.Charter.Cluster == q.identity.cluster() {
		// Its Raft messages may follow on this link, before its own has come up with a greeting.
		if q.checkMemory(voter.link, a.RaftID, a.Memory) && q.isOutvotedByOlderCopies(a) {
			q.fail(errNewerThanTheCluster)
			return
		}
	}
	if a.Round != l.round {
		return
	}
	l.answers[voter.Node], l.clusterless[voter.Node] = a, a.Charter == nil
	if voter.following = a.Following; a.Leading {
		l.leaderAnswered = q.ticks
	}
	switch objection := l.objection(a); {
	case objection != "":
		l.complain(voter, objection)
		l.checkOutvoted(objection)
		voter.stranger = true
	case a.ClusterLevel > q.config.Level:
		q.fail(CheckLevel(a.ClusterLevel, q.config.Level))
	case a.Outdated && (a.Leading || !q.sawLeader):
		q.fail(olderCopyError(voter.Node, a.Leading || a.Following))
	case a.Rival != "":
		q.fail(fmt.Errorf("node %d is already running at %q: give each node its own --id", q.config.Node, a.Rival))
	case l.joining:
	case a.Charter == nil && a.Logs:
		l.complain(voter, "it has logs but not their metadata, so no new cluster is founded with it")
	case a.Charter == nil:
		l.tryFounding()
	case a.Leading || slices.Contains(a.Charter.Founders, q.identity.seat()):
		// Only a leader's word will do for a newcomer, since a leader has a majority
		// behind it. Any other voter might be one stray folder from elsewhere.
		l.join(a.Charter)
	case l.leaderless >= patientTicks:
		l.complain(voter, fmt.Sprintf("it belongs to cluster %s, and this empty folder can join that only through a leader", a.Charter.Cluster))
	}
}

// objection says why the node that gave the answer is not one of ours, if it is not.
func (l *lobby) objection(a *answer) string {
	if ours := l.q.identity.cluster(); ours != "" && a.Charter != nil && a.Charter.Cluster != ours {
		return fmt.Sprintf("it belongs to cluster %s, and this data folder to cluster %s", a.Charter.Cluster, ours)
	}
	if !slices.Equal(a.Voters, l.q.voters) {
		return fmt.Sprintf("its voters are %v, and this node's are %v", a.Voters, l.q.voters)
	}
	return ""
}

func (l *lobby) complain(voter *dialled, complaint string) {
	if l.complaints[voter.Node] != complaint {
		l.complaints[voter.Node] = complaint
		l.q.env.Log.Info("waiting for a voter", "node", voter.Node, "address", voter.Address, "why", complaint)
	}
}

// checkOutvoted decides which side of a mismatch is the stranger. It is this
// node only if most of the other voters agree with each other, and this node has
// never seen a leader. So one stray folder stops itself and nobody else.
func (l *lobby) checkOutvoted(objection string) {
	q, agreeing, others := l.q, 0, 0
	for _, node := range q.voters {
		if node != q.config.Node {
			others++
		}
		if a := l.answers[node]; a != nil && a.Charter != nil && l.objection(a) == objection {
			agreeing++
		}
	}
	if agreeing > others/2 && !q.sawLeader {
		q.fail(fmt.Errorf("this node does not fit the cluster at --voters: %s; check --data and --voters", objection))
	}
}

func (l *lobby) tryFounding() {
	q := l.q
	if q.config.Node != q.voters[0] || q.config.Holdings.Logs {
		return
	}
	founders, level := []Seat{q.identity.seat()}, q.config.Level
	for _, node := range q.voters[1:] {
		a := l.answers[node]
		if a == nil || a.Charter != nil || a.Logs || l.objection(a) != "" {
			return
		}
		founders, level = append(founders, Seat{RaftID: a.RaftID, Node: node}), min(level, a.Level.OrInitial())
	}
	l.join(&charter{Cluster: newClusterID(q.env.Rand), Founders: founders, Level: level})
}

// join makes the folder the cluster's, for good.
func (l *lobby) join(c *charter) {
	q, joined := l.q, l.q.identity
	if err := q.config.Holdings.belongsTo(c.Cluster); err != nil {
		q.fail(err)
		return
	}
	l.joining, joined.Charter = true, c
	q.run(joined.write, func() { q.identity = joined }, func() {
		q.env.Log.Info("joined the cluster", "cluster", c.Cluster, "founder", slices.Contains(c.Founders, joined.seat()))
		q.begin()
	})
}
