package quorum

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.etcd.io/raft/v3"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
)

// leaderlessLimit is how many ticks a node waits for a leader before it does something about having none: logs
// why, tells the other voters, or gives up.
const leaderlessLimit = 3 * electionTicks

// joinRequest goes to each voter when a link comes up, and on every tick while the sender knows of no leader,
// has yet to register, or is cut off. It asks which cluster the voter belongs to, and asks a leader to add the
// sender as a learner.
type joinRequest struct {
	// Round is echoed in the response. See bootstrap.round.
	Round  int    `cbor:"1,keyasint"`
	RaftID uint64 `cbor:"2,keyasint"`
	// ClusterID is empty if the sender belongs to none.
	ClusterID string `cbor:"3,keyasint,omitempty"`
	Address   string `cbor:"4,keyasint,omitempty"`
	// MaxLevel is the highest feature level that the sender supports.
	MaxLevel     feature.Level `cbor:"5,keyasint,omitempty"`
	Incarnations incarnations  `cbor:"6,keyasint,omitzero"`
	// LeaderUnreachable says that the sender has long been without a leader, though the receiver has just said
	// that it has one.
	LeaderUnreachable bool `cbor:"7,keyasint,omitempty"`
	// Voters is empty unless they have changed, and Recovery unless the sender's cluster has had one.
	Voters   VoterSet `cbor:"20,keyasint,omitzero"`
	Recovery Recovery `cbor:"21,keyasint,omitzero"`
	// LeadsReceiver says that the sender leads a cluster whose voters have changed, and in which the receiver has
	// registered at this address.
	LeadsReceiver bool `cbor:"22,keyasint,omitempty"`
}

// joinResponse answers a joinRequest.
type joinResponse struct {
	Round  int        `cbor:"1,keyasint"`
	RaftID uint64     `cbor:"2,keyasint"`
	Voters []ids.Node `cbor:"3,keyasint"`
	// Cluster is nil if the sender belongs to none.
	Cluster  *clusterIdentity `cbor:"4,keyasint,omitempty"`
	IsLeader bool             `cbor:"5,keyasint,omitempty"`
	// DuplicateAddress is that of another process which is running with the requester's node id.
	DuplicateAddress string `cbor:"6,keyasint,omitempty"`
	// MaxLevel is the highest feature level that the sender supports, and ClusterLevel its cluster's.
	MaxLevel     feature.Level `cbor:"7,keyasint,omitempty"`
	ClusterLevel feature.Level `cbor:"8,keyasint,omitempty"`
	// HasLogs says that the sender's data folder has partitions' logs.
	HasLogs bool `cbor:"9,keyasint,omitempty"`
	// Outdated says that the requester's data folder is an older copy than one that the sender has known.
	Outdated     bool         `cbor:"10,keyasint,omitempty"`
	Incarnations incarnations `cbor:"11,keyasint,omitzero"`
	// HasLeader says that the sender follows a leader.
	HasLeader bool `cbor:"12,keyasint,omitempty"`
	// ChangedVoters is empty while the voters are the founders.
	ChangedVoters VoterSet `cbor:"20,keyasint,omitzero"`
	// Uptime is how long the sender has run. It is given to a node of another recovery.
	Uptime time.Duration `cbor:"21,keyasint,omitempty"`
}

// bootstrap finds out which cluster a data folder belongs to, and founds one if no voter belongs to any. It
// takes the place of Kafka's format step.
type bootstrap struct {
	q *Quorum
	// round is raised to ignore the responses that are in flight.
	round int
	// founderRaftID is from the last request of the lowest-numbered voter, which alone may found a cluster.
	founderRaftID uint64
	// responses has the latest from each voter whose link is up.
	responses map[ids.Node]*joinResponse
	// lastLogged has what was last logged about each node, so that it is not repeated on every tick.
	lastLogged map[ids.Node]string
	// clusterless has the voters whose last response was that they belong to no cluster.
	clusterless map[ids.Node]bool
	// leaderlessTicks counts the ticks since a leader was known.
	leaderlessTicks int
	// noMetadataTicks counts those of them in which metadataIsUnobtainable.
	noMetadataTicks int
	// cutOffTicks counts the ticks for which this node has been cut off.
	cutOffTicks int
	// leaderRespondedAt is the tick at which a leader last responded.
	leaderRespondedAt int
	// joining is set once the folder has chosen its cluster, which may not be on disk yet.
	joining bool
	// registered is set once this incarnation has a broker epoch.
	registered bool
	// leadershipRequest says when maybeRequestLeadership may act again.
	leadershipRequest leadershipRequest
}

// newClusterID makes an id in Kafka's form. It never starts with a dash, which would look like a flag.
func newClusterID(random *rand.Rand) string {
	id := binary.BigEndian.AppendUint64(nil, random.Uint64()>>1)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(id, random.Uint64()))
}

func (b *bootstrap) sendJoinRequest(voter *outbound) {
	id, config := b.q.identity, b.q.config
	longWithoutLeader := (b.leaderlessTicks >= leaderlessLimit || b.cutOffTicks > electionTicks) &&
		b.q.ticks-b.leaderRespondedAt >= leaderlessLimit
	// A leader may answer these small requests, while a large entry or snapshot blocks its Raft messages.
	longWithoutLeader = longWithoutLeader || b.leaderlessTicks >= 2*leaderlessLimit && b.q.IsVoter()
	voter.link.Send(&joinRequest{
		Round: b.round, RaftID: id.RaftID, ClusterID: id.clusterID(), Address: config.Address, MaxLevel: config.MaxLevel,
		Incarnations: b.q.incarnations(), LeaderUnreachable: voter.hasLeader && longWithoutLeader,
		Voters: b.q.changedVoters(), Recovery: id.recovery(),
		LeadsReceiver: b.q.votersEpoch > 0 && b.q.IsActiveLeader() && b.q.machine.PeerAddressOf(voter.Node) == voter.Address,
	})
	voter.hasLeader = false
}

func (b *bootstrap) sendJoinRequests() {
	for _, voter := range b.q.links.connectedVoters() {
		b.sendJoinRequest(voter)
	}
}

// tick repeats the join requests while there is no leader, and after a while logs why there is none.
func (b *bootstrap) tick() {
	q := b.q
	if q.ticks%leaderlessLimit == 0 {
		q.links.redialForeign()
	}
	if b.cutOffTicks++; !q.CutOff() {
		b.cutOffTicks = 0
	}
	if q.state.leader != raft.None {
		// The leader may have found the folder outdated since it last responded, or may not hear this node.
		if b.leaderlessTicks, b.noMetadataTicks = 0, 0; !b.registered || q.CutOff() {
			b.sendJoinRequests()
		}
		return
	}
	if q.votesAlone() && !b.joining && q.uptime() > q.config.FoundingDelay {
		b.maybeFoundCluster()
	}
	b.sendJoinRequests()
	b.leaderlessTicks++
	// Wait before giving up: a voter that has just started may be about to lead a restored cluster alone.
	if b.noMetadataTicks++; !b.metadataIsUnobtainable() {
		b.noMetadataTicks = 0
	} else if b.noMetadataTicks >= leaderlessLimit {
		q.fail(ErrNoMetadata)
	}
	if b.leaderlessTicks != leaderlessLimit || q.stopped {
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
	} else if !q.sawLeader && b.leaderHasResponded() {
		q.env.Log.Warn("waiting for a controller, which answers but does not reach this node: check that its peer address leads here, and that no other process has its --id")
	} else {
		q.env.Log.Warn("waiting for a controller, which needs a majority of the voters", "unreachable", strings.Join(unreachable, ","))
	}
}

// leaderHasResponded reports that a voter that is still linked has last responded as the leader.
func (b *bootstrap) leaderHasResponded() bool {
	for _, d := range b.q.links.outbound {
		if response := b.responses[d.Node]; response != nil && response.IsLeader && d.link.IsUp() {
			return true
		}
	}
	return false
}

// metadataIsUnobtainable reports that the data folder has logs but no cluster, and that too few voters have one
// to ever elect a leader.
func (b *bootstrap) metadataIsUnobtainable() bool {
	q := b.q
	without := slices.DeleteFunc(slices.Clone(q.voters), func(node ids.Node) bool { return node != q.config.Node && !b.clusterless[node] })
	return q.config.DataDir.HasLogs && !b.joining && q.links.reported.Epoch == 0 && len(without) > len(q.voters)/2
}

func (b *bootstrap) forgetResponse(node ids.Node) { delete(b.responses, node) }

// handleJoinRequest tells the requester which cluster this node belongs to. A leader also adds a new data
// folder of its cluster as a learner.
func (b *bootstrap) handleJoinRequest(link *peer.Link, request *joinRequest) {
	q, node := b.q, link.Remote().Node
	response := &joinResponse{
		Round: request.Round, RaftID: q.identity.RaftID, Voters: q.voters, Cluster: q.identity.Cluster, IsLeader: q.IsActiveLeader(),
		MaxLevel: q.config.MaxLevel, ClusterLevel: q.machine.Level(), HasLogs: q.config.DataDir.HasLogs, ChangedVoters: q.changedVoters(),
	}
	if request.ClusterID != "" && q.identity.Cluster != nil && request.ClusterID != q.identity.clusterID() {
		if link.Send(response); request.LeadsReceiver && q.votesAlone() && q.votersEpoch == 0 {
			q.fail(errFoundedBesideItsCluster(node, request))
		}
		return
	}
	if q.differsInRecovery(request.ClusterID, request.Recovery) {
		// A release that knows of no recoveries stops for being outdated.
		response.Outdated, response.HasLeader, response.Uptime = true, q.state.leader != raft.None, q.uptime()
		link.Send(response)
		b.handleRequestOfOtherRecovery(link, request.Recovery)
		return
	}
	q.learnVoters(request.Voters)
	if request.MaxLevel.OrInitial() < response.ClusterLevel {
		b.logTooOld(node, request.MaxLevel.OrInitial())
		response.IsLeader = false // or the requester would join a cluster whose log it cannot apply
		link.Send(response)
		return
	}
	q.links.recordContact(link, request.RaftID).address = request.Address
	response.Outdated, response.Incarnations = q.checkOutdated(link, request.RaftID, request.Incarnations), q.incarnations()
	response.HasLeader = q.state.leader != raft.None && q.state.role == raft.StateFollower
	if request.LeaderUnreachable && response.HasLeader && !response.Outdated {
		b.maybeRequestLeadership()
	}
	switch key := (ReplicaKey{RaftID: request.RaftID, Node: node}); {
	case q.identity.Cluster == nil && b.joining:
		return // "no cluster" would no longer be true when it arrived
	case q.identity.Cluster == nil:
		// This response may lead to a founding. If the founder has a new Raft id, it was wiped, and a response
		// naming a cluster that its previous folder founded may still be in flight. That one must be ignored.
		if node == q.voters[0] && request.RaftID != b.founderRaftID {
			b.founderRaftID = request.RaftID
			b.round++
		}
		if voter := q.links.outboundTo(node); voter != nil && request.ClusterID != "" {
			b.sendJoinRequest(voter)
		}
	case q.raft != nil:
		response.DuplicateAddress = q.membership.duplicateAddress(key, request.Address)
		if request.ClusterID != "" {
			q.membership.maybeAddLearner(key)
		}
	}
	link.Send(response)
}

// logOnce logs an error about another node, unless that is the last thing that was logged about it.
func (b *bootstrap) logOnce(node ids.Node, problem string, details ...any) {
	if b.lastLogged[node] != problem {
		b.lastLogged[node] = problem
		b.q.env.Log.Error(problem, append([]any{"node", node}, details...)...)
	}
}

// logTooOld tells the operator of a node that is too old for the cluster. A node of the first release does not
// understand the response, and only waits.
func (b *bootstrap) logTooOld(node ids.Node, level feature.Level) {
	b.logOnce(node, "a node cannot join, since its release is older than the cluster's feature level: upgrade it", "its_level", level, "cluster_level", b.q.machine.Level())
}

// handleJoinResponse decides, from what a voter says of its cluster, whether to join it, found one, keep
// waiting or stop.
func (b *bootstrap) handleJoinResponse(voter *outbound, response *joinResponse) {
	q := b.q
	if response.Cluster != nil && q.differsInRecovery(response.Cluster.ID, response.Cluster.Recovery) {
		b.handleResponseOfOtherRecovery(voter, response)
		return
	}
	if response.Cluster != nil && (q.identity.Cluster == nil || response.Cluster.ID == q.identity.clusterID()) {
		q.learnVoters(response.ChangedVoters)
	}
	if response.Cluster != nil && response.Cluster.ID == q.identity.clusterID() {
		// Check the voter's folder now: its Raft messages may follow on this link before its own join request
		// arrives.
		if q.checkOutdated(voter.link, response.RaftID, response.Incarnations) && q.isOutvotedByOlderCopies(response) {
			q.fail(errNewerThanTheCluster)
			return
		}
	}
	if response.Round != b.round {
		return
	}
	b.responses[voter.Node], b.clusterless[voter.Node] = response, response.Cluster == nil
	if voter.hasLeader = response.HasLeader; response.IsLeader {
		b.leaderRespondedAt = q.ticks
	}
	switch mismatch := b.mismatch(response); {
	case mismatch != "":
		b.logWaiting(voter, mismatch)
		b.stopIfOutvoted(mismatch)
		voter.foreign = true
	case response.ClusterLevel > q.config.MaxLevel:
		q.fail(CheckLevel(response.ClusterLevel, q.config.MaxLevel))
	case response.Outdated && (response.IsLeader || !q.sawLeader):
		q.fail(olderCopyError(voter.Node, response.IsLeader || response.HasLeader))
	case response.DuplicateAddress != "":
		q.fail(fmt.Errorf("node %d is already running at %q: give each node its own --id", q.config.Node, response.DuplicateAddress))
	case b.joining:
	case response.Cluster == nil && response.HasLogs:
		b.logWaiting(voter, "it has logs but not their metadata, so no new cluster is founded with it")
	case response.Cluster == nil:
		b.maybeFoundCluster()
	case response.IsLeader || slices.Contains(response.Cluster.Founders, q.identity.replicaKey()):
		// A folder that is not a founder joins only on a leader's word, since a leader has a majority behind
		// it. Any other voter might be one stray folder from another cluster.
		b.joinCluster(response.Cluster)
	case b.leaderlessTicks >= leaderlessLimit:
		b.logWaiting(voter, fmt.Sprintf("it belongs to cluster %s, and this empty folder can join that only through a leader", response.Cluster.ID))
	}
}

// mismatch says how the responder's cluster id or voters differ from this node's, or is empty.
func (b *bootstrap) mismatch(response *joinResponse) string {
	if ours := b.q.identity.clusterID(); ours != "" && response.Cluster != nil && response.Cluster.ID != ours {
		return fmt.Sprintf("it belongs to cluster %s, and this data folder to cluster %s", response.Cluster.ID, ours)
	}
	// Once a folder has its cluster, or the voters have changed, --voters no longer says who votes.
	unchanged := b.q.links.reported.Epoch == 0 && (response.Cluster == nil || response.Cluster.Recovery == Recovery{})
	if b.q.identity.Cluster == nil && unchanged && !slices.Equal(response.Voters, b.q.voters) {
		return fmt.Sprintf("its voters are %v, and this node's are %v", response.Voters, b.q.voters)
	}
	return ""
}

func (b *bootstrap) logWaiting(voter *outbound, reason string) {
	if b.lastLogged[voter.Node] != reason {
		b.lastLogged[voter.Node] = reason
		b.q.env.Log.Info("waiting for a voter", "node", voter.Node, "address", voter.Address, "why", reason)
	}
}

// stopIfOutvoted decides which side of a mismatch is misconfigured. It is this node only if most of the other
// voters agree with each other, and this node has never seen a leader. So one stray folder stops itself and
// nobody else.
func (b *bootstrap) stopIfOutvoted(mismatch string) {
	q, agreeing, others := b.q, 0, 0
	for _, node := range q.voters {
		if node != q.config.Node {
			others++
		}
		if response := b.responses[node]; response != nil && response.Cluster != nil && b.mismatch(response) == mismatch {
			agreeing++
		}
	}
	if agreeing > others/2 && !q.sawLeader {
		q.fail(fmt.Errorf("this node does not fit the cluster at --voters: %s; check --data and --voters", mismatch))
	}
}

// maybeFoundCluster founds a cluster if this is the lowest-numbered voter, and every voter has responded that
// it has neither a cluster nor logs. A majority would not do: two wiped voters could found a second cluster
// while the third, which has the data, is down.
func (b *bootstrap) maybeFoundCluster() {
	q := b.q
	if q.config.Node != q.voters[0] || q.config.DataDir.HasLogs || q.links.reported.Epoch > 0 {
		return
	}
	founders, level := []ReplicaKey{q.identity.replicaKey()}, q.config.MaxLevel
	for _, node := range q.voters[1:] {
		response := b.responses[node]
		if response == nil || response.Cluster != nil || response.HasLogs || b.mismatch(response) != "" {
			return
		}
		founders, level = append(founders, ReplicaKey{RaftID: response.RaftID, Node: node}), min(level, response.MaxLevel.OrInitial())
	}
	b.joinCluster(&clusterIdentity{ID: newClusterID(q.env.Rand), Founders: founders, Level: level})
}

// joinCluster stores the cluster's identity in the data folder, for good, and then starts Raft.
func (b *bootstrap) joinCluster(c *clusterIdentity) {
	q, joined := b.q, b.q.identity
	if err := q.config.DataDir.checkClusterID(c.ID); err != nil {
		q.fail(err)
		return
	}
	b.joining, joined.Cluster = true, c
	q.runJob(joined.write, func() { q.identity = joined }, func() {
		q.env.Log.Info("joined the cluster", "cluster", c.ID, "founder", slices.Contains(c.Founders, joined.replicaKey()))
		q.bootstrapLog()
	})
}
