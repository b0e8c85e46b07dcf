package quorum

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"go.etcd.io/raft/v3"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
)

// leaderlessWarnTicks is how long a node waits for a leader before it tells the operator.
const leaderlessWarnTicks = 3 * electionTicks

// joinRequest goes to each voter when a link comes up, and on every tick while the
// sender knows of no leader or has yet to register. It asks who is there, and asks
// a leader for a seat.
type joinRequest struct {
	Round  int    `cbor:"1,keyasint"`
	RaftID uint64 `cbor:"2,keyasint"`
	// ClusterID is empty if the sender belongs to none.
	ClusterID string `cbor:"3,keyasint,omitempty"`
	Address   string `cbor:"4,keyasint,omitempty"`
	// MaxLevel is the highest feature level that the sender knows.
	MaxLevel     feature.Level `cbor:"5,keyasint,omitempty"`
	Incarnations incarnations  `cbor:"6,keyasint,omitzero"`
	// LeaderUnreachable says that the sender has long been without a leader, though the receiver has just said that it has one.
	LeaderUnreachable bool `cbor:"7,keyasint,omitempty"`
}

// joinResponse answers a greeting.
type joinResponse struct {
	Round    int              `cbor:"1,keyasint"`
	RaftID   uint64           `cbor:"2,keyasint"`
	Voters   []ids.Node       `cbor:"3,keyasint"`
	Cluster  *clusterIdentity `cbor:"4,keyasint,omitempty"`
	IsLeader bool             `cbor:"5,keyasint,omitempty"`
	// DuplicateAddress is the address of another process that is running as the greeter's node.
	DuplicateAddress string `cbor:"6,keyasint,omitempty"`
	// MaxLevel is the highest feature level that the sender knows, and ClusterLevel its cluster's.
	MaxLevel     feature.Level `cbor:"7,keyasint,omitempty"`
	ClusterLevel feature.Level `cbor:"8,keyasint,omitempty"`
	// HasLogs says that the sender's folder has logs.
	HasLogs bool `cbor:"9,keyasint,omitempty"`
	// Outdated says that the greeter's folder is an older copy than one that the sender has known.
	Outdated     bool         `cbor:"10,keyasint,omitempty"`
	Incarnations incarnations `cbor:"11,keyasint,omitzero"`
	// HasLeader says that the sender follows a leader.
	HasLeader bool `cbor:"12,keyasint,omitempty"`
}

// bootstrap finds out which cluster a folder belongs to, and founds one if need be.
type bootstrap struct {
	q *Quorum
	// round rises to void the answers that are on their way.
	round int
	// founderRaftID is the Raft id with which the lowest-numbered voter last greeted.
	founderRaftID uint64
	// responses has the latest from each voter whose link is up.
	responses map[ids.Node]*joinResponse
	// lastLogged has what was last logged about each voter.
	lastLogged map[ids.Node]string
	// clusterless has the voters whose last answer was that they belong to no cluster.
	clusterless map[ids.Node]bool
	// leaderlessTicks counts the ticks since a leader was known.
	leaderlessTicks int
	// noMetadataTicks counts those of them in which there was nobody to learn the metadata from.
	noMetadataTicks int
	// cutOffTicks counts the ticks for which this node has been cut off, and so has greeted the leader.
	cutOffTicks int
	// leaderRespondedAt is the tick at which a leader last answered.
	leaderRespondedAt int
	// joining is set once the folder has settled on a charter, which may not be on disk yet.
	joining bool
	// registered is set once this run has a broker epoch, and so is listened to.
	registered bool
	// nextLeadershipRequest is the first tick at which this node may ask for the lead.
	nextLeadershipRequest int
}

// newClusterID makes an id in Kafka's form, which never looks like a flag.
func newClusterID(random *rand.Rand) string {
	id := binary.BigEndian.AppendUint64(nil, random.Uint64()>>1)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(id, random.Uint64()))
}

func (l *bootstrap) sendJoinRequest(voter *outbound) {
	id, config := l.q.identity, l.q.config
	voter.link.Send(&joinRequest{
		Round: l.round, RaftID: id.RaftID, ClusterID: id.clusterID(), Address: config.Address, MaxLevel: config.MaxLevel,
		Incarnations: l.q.incarnations(), LeaderUnreachable: voter.hasLeader && (l.leaderlessTicks >= leaderlessWarnTicks || l.cutOffTicks > electionTicks) && l.q.ticks-l.leaderRespondedAt >= leaderlessWarnTicks,
	})
	voter.hasLeader = false
}

func (l *bootstrap) sendJoinRequests() {
	for _, voter := range l.q.links.connectedVoters() {
		l.sendJoinRequest(voter)
	}
}

// tick keeps greeting while there is no leader, and after a while says why not.
func (l *bootstrap) tick() {
	q := l.q
	if q.ticks%leaderlessWarnTicks == 0 {
		q.links.redialForeign()
	}
	if l.cutOffTicks++; !q.CutOff() {
		l.cutOffTicks = 0
	}
	if q.state.leader != raft.None {
		// The leader may have found the folder outdated since it last answered, or may not hear this node.
		if l.leaderlessTicks, l.noMetadataTicks = 0, 0; !l.registered || q.CutOff() {
			l.sendJoinRequests()
		}
		return
	}
	l.sendJoinRequests()
	l.leaderlessTicks++
	// A voter that has just come up may be about to lead, as the only voter of a restored cluster.
	if l.noMetadataTicks++; !l.metadataIsUnobtainable() {
		l.noMetadataTicks = 0
	} else if l.noMetadataTicks >= leaderlessWarnTicks {
		q.fail(errNoMetadata)
	}
	if l.leaderlessTicks != leaderlessWarnTicks || q.stopped {
		return
	}
	var unreachable []string
	for _, d := range q.links.outbound {
		if d.voter && !d.link.IsUp() {
			unreachable = append(unreachable, fmt.Sprintf("%d@%s", d.Node, d.Address))
		}
	}
	if q.identity.Cluster == nil && q.config.DataDir.HasLogs {
		q.env.Log.Warn("the data folder has logs but not their metadata: waiting to learn that from a majority of the voters", "unreachable", strings.Join(unreachable, ","))
	} else if q.identity.Cluster == nil {
		q.env.Log.Warn("waiting to join a cluster: a new one needs all of its voters, and an old one a majority", "unreachable", strings.Join(unreachable, ","))
	} else {
		q.env.Log.Warn("waiting for a controller, which needs a majority of the voters", "unreachable", strings.Join(unreachable, ","))
	}
}

// metadataIsUnobtainable reports that the folder has logs but no cluster, and that too
// few voters have one to ever elect a leader.
func (l *bootstrap) metadataIsUnobtainable() bool {
	q := l.q
	without := slices.DeleteFunc(slices.Clone(q.voters), func(node ids.Node) bool { return node != q.config.Node && !l.clusterless[node] })
	return q.config.DataDir.HasLogs && !l.joining && len(without) > len(q.voters)/2
}

func (l *bootstrap) forgetResponse(node ids.Node) { delete(l.responses, node) }

func (l *bootstrap) handleJoinRequest(link *peer.Link, g *joinRequest) {
	q, node := l.q, link.Remote().Node
	reply := &joinResponse{Round: g.Round, RaftID: q.identity.RaftID, Voters: q.voters, Cluster: q.identity.Cluster, IsLeader: q.IsActiveLeader()}
	reply.MaxLevel, reply.ClusterLevel, reply.HasLogs = q.config.MaxLevel, q.machine.Level(), q.config.DataDir.HasLogs
	if g.ClusterID != "" && q.identity.Cluster != nil && g.ClusterID != q.identity.clusterID() {
		link.Send(reply)
		return
	}
	if g.MaxLevel.OrInitial() < reply.ClusterLevel {
		l.logTooOld(node, g.MaxLevel.OrInitial())
		reply.IsLeader = false // or it would make its folder this cluster's
		link.Send(reply)
		return
	}
	q.links.recordContact(link, g.RaftID).address = g.Address
	reply.Outdated, reply.Incarnations = q.checkOutdated(link, g.RaftID, g.Incarnations), q.incarnations()
	reply.HasLeader = q.state.leader != raft.None && q.state.role == raft.StateFollower
	if g.LeaderUnreachable && reply.HasLeader && !reply.Outdated {
		l.maybeRequestLeadership()
	}
	switch seat := (ReplicaKey{RaftID: g.RaftID, Node: node}); {
	case q.identity.Cluster == nil && l.joining:
		return // "no cluster" would be a lie by the time it arrived
	case q.identity.Cluster == nil:
		// Our answer may found a cluster. If the founder has been wiped, one
		// that its last folder founded may still be on its way, and must not count.
		if node == q.voters[0] && g.RaftID != l.founderRaftID {
			l.founderRaftID = g.RaftID
			l.round++
		}
		if voter := q.links.outboundTo(node); voter != nil && g.ClusterID != "" {
			l.sendJoinRequest(voter)
		}
	case q.raft != nil:
		reply.DuplicateAddress = q.membership.duplicateAddress(seat, g.Address)
		if g.ClusterID != "" {
			q.membership.maybeAddLearner(seat)
		}
	}
	link.Send(reply)
}

// logTooOld tells the operator of a node that is too old for the cluster. One of the
// first release cannot be told so itself, and only waits.
func (l *bootstrap) logTooOld(node ids.Node, level feature.Level) {
	const complaint = "a node cannot join, since its release is older than the cluster's feature level: upgrade it"
	if l.lastLogged[node] != complaint {
		l.lastLogged[node] = complaint
		l.q.env.Log.Error(complaint, "node", node, "its_level", level, "cluster_level", l.q.machine.Level())
	}
}

func (l *bootstrap) handleJoinResponse(voter *outbound, a *joinResponse) {
	q := l.q
	if a.Cluster != nil && a.Cluster.ID == q.identity.clusterID() {
		// Its Raft messages may follow on this link, before its own has come up with a greeting.
		if q.checkOutdated(voter.link, a.RaftID, a.Incarnations) && q.isOutvotedByOlderCopies(a) {
			q.fail(errNewerThanTheCluster)
			return
		}
	}
	if a.Round != l.round {
		return
	}
	l.responses[voter.Node], l.clusterless[voter.Node] = a, a.Cluster == nil
	if voter.hasLeader = a.HasLeader; a.IsLeader {
		l.leaderRespondedAt = q.ticks
	}
	switch objection := l.mismatch(a); {
	case objection != "":
		l.logWaiting(voter, objection)
		l.stopIfOutvoted(objection)
		voter.foreign = true
	case a.ClusterLevel > q.config.MaxLevel:
		q.fail(CheckLevel(a.ClusterLevel, q.config.MaxLevel))
	case a.Outdated && (a.IsLeader || !q.sawLeader):
		q.fail(olderCopyError(voter.Node, a.IsLeader || a.HasLeader))
	case a.DuplicateAddress != "":
		q.fail(fmt.Errorf("node %d is already running at %q: give each node its own --id", q.config.Node, a.DuplicateAddress))
	case l.joining:
	case a.Cluster == nil && a.HasLogs:
		l.logWaiting(voter, "it has logs but not their metadata, so no new cluster is founded with it")
	case a.Cluster == nil:
		l.maybeFoundCluster()
	case a.IsLeader || slices.Contains(a.Cluster.Founders, q.identity.replicaKey()):
		// Only a leader's word will do for a newcomer, since a leader has a majority
		// behind it. Any other voter might be one stray folder from elsewhere.
		l.joinCluster(a.Cluster)
	case l.leaderlessTicks >= leaderlessWarnTicks:
		l.logWaiting(voter, fmt.Sprintf("it belongs to cluster %s, and this empty folder can join that only through a leader", a.Cluster.ID))
	}
}

// mismatch says why the node that gave the answer is not one of ours, if it is not.
func (l *bootstrap) mismatch(a *joinResponse) string {
	if ours := l.q.identity.clusterID(); ours != "" && a.Cluster != nil && a.Cluster.ID != ours {
		return fmt.Sprintf("it belongs to cluster %s, and this data folder to cluster %s", a.Cluster.ID, ours)
	}
	if !slices.Equal(a.Voters, l.q.voters) {
		return fmt.Sprintf("its voters are %v, and this node's are %v", a.Voters, l.q.voters)
	}
	return ""
}

func (l *bootstrap) logWaiting(voter *outbound, complaint string) {
	if l.lastLogged[voter.Node] != complaint {
		l.lastLogged[voter.Node] = complaint
		l.q.env.Log.Info("waiting for a voter", "node", voter.Node, "address", voter.Address, "why", complaint)
	}
}

// stopIfOutvoted decides which side of a mismatch is the stranger. It is this
// node only if most of the other voters agree with each other, and this node has
// never seen a leader. So one stray folder stops itself and nobody else.
func (l *bootstrap) stopIfOutvoted(objection string) {
	q, agreeing, others := l.q, 0, 0
	for _, node := range q.voters {
		if node != q.config.Node {
			others++
		}
		if a := l.responses[node]; a != nil && a.Cluster != nil && l.mismatch(a) == objection {
			agreeing++
		}
	}
	if agreeing > others/2 && !q.sawLeader {
		q.fail(fmt.Errorf("this node does not fit the cluster at --voters: %s; check --data and --voters", objection))
	}
}

func (l *bootstrap) maybeFoundCluster() {
	q := l.q
	if q.config.Node != q.voters[0] || q.config.DataDir.HasLogs {
		return
	}
	founders, level := []ReplicaKey{q.identity.replicaKey()}, q.config.MaxLevel
	for _, node := range q.voters[1:] {
		a := l.responses[node]
		if a == nil || a.Cluster != nil || a.HasLogs || l.mismatch(a) != "" {
			return
		}
		founders, level = append(founders, ReplicaKey{RaftID: a.RaftID, Node: node}), min(level, a.MaxLevel.OrInitial())
	}
	l.joinCluster(&clusterIdentity{ID: newClusterID(q.env.Rand), Founders: founders, Level: level})
}

// joinCluster makes the folder the cluster's, for good.
func (l *bootstrap) joinCluster(c *clusterIdentity) {
	q, joined := l.q, l.q.identity
	if err := q.config.DataDir.checkClusterID(c.ID); err != nil {
		q.fail(err)
		return
	}
	l.joining, joined.Cluster = true, c
	q.runJob(joined.write, func() { q.identity = joined }, func() {
		q.env.Log.Info("joined the cluster", "cluster", c.ID, "founder", slices.Contains(c.Founders, joined.replicaKey()))
		q.bootstrapLog()
	})
}
