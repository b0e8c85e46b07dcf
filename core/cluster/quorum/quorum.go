package quorum

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/cluster/raftlog"
	"quipu/core/env"
)

// ErrStopped is the API error for whatever is still waiting when a node stops.
var ErrStopped = apierr.New(kerr.RequestTimedOut, "the node is stopping")

// Peer is a node and the address of its peer port.
type Peer = peer.Peer

// Config is what a node is started with.
type Config struct {
	Node ids.Node
	// Address is this node's own peer address.
	Address string
	// Voters found a new cluster. In one that exists they are only addresses to dial, since the state machine says
	// who votes. The list is empty for a lone node.
	Voters []Peer
	// FoundingDelay is how long a node that Voters lists alone listens for its cluster before it founds a new one.
	FoundingDelay   time.Duration
	ElectionTimeout time.Duration
	// MaxStaleness is how old its metadata may get before a node considers itself cut off.
	MaxStaleness    time.Duration
	SnapshotEntries int
	// MaxLevel is the highest feature level that the node supports.
	MaxLevel feature.Level
	DataDir  DataDirInfo
	// IncarnationID is the random number that identifies this process.
	IncarnationID uint64
}

// TickInterval is the time between two calls of StateMachine.Tick.
func (c Config) TickInterval() time.Duration { return c.ElectionTimeout / electionTicks }

// CheckLevel returns an error if a node that supports feature levels up to highest cannot be part of the
// cluster.
func CheckLevel(cluster, highest feature.Level) error {
	if cluster > highest {
		return fmt.Errorf("the cluster has feature level %d, and this node only %d: run a later release, or raise max.feature.level", cluster, highest)
	}
	return nil
}

// StateMachine is the state that the quorum replicates, and whatever acts on it. Its methods may call the
// quorum.
type StateMachine interface {
	// Init is called before any record is applied, with what the cluster was bootstrapped with.
	Init(cluster string, voters []ids.Node, level feature.Level)
	// Level is the cluster's feature level, and MaxLevelOf the highest that a node is known to support, or 0.
	Level() feature.Level
	MaxLevelOf(ids.Node) feature.Level
	// Apply applies the next record that Raft has committed, and tells how many things it changed, so that a
	// costly log is compacted sooner. An error stops the node.
	Apply(record []byte) (steps int, err error)
	// Snapshot encodes the state, and Restore replaces it.
	Snapshot() []byte
	Restore(snapshot []byte) error

	// LeaderChanged says that there is another leader, or none, or a new link to it, or that this node has
	// become the active leader. Earlier messages to the leader may have been lost.
	LeaderChanged()
	// CutOffChanged says that [Quorum.CutOff] has changed.
	CutOffChanged()
	// HandleLeaderMessage delivers what a node has given to [Quorum.SendToLeader].
	HandleLeaderMessage(from ids.Node, message []byte)
	// NodeDied says that a node's process has most likely gone.
	NodeDied(ids.Node)
	// KnowsLaterIncarnation reports whether the node is registered, at that broker epoch or a later one, as an
	// incarnation that is not among these.
	KnowsLaterIncarnation(node ids.Node, epoch ids.BrokerEpoch, incarnations []uint64) bool
	// IsUnregistered reports whether a node has been removed from the cluster.
	IsUnregistered(ids.Node) bool
	// HasEverRegistered is true of those too. PeerAddressOf gives the address in a node's registration, or nothing.
	HasEverRegistered(ids.Node) bool
	PeerAddressOf(ids.Node) string
	// Tick comes several times in each election timeout.
	Tick()
	// Fatal says that the quorum has stopped.
	Fatal(error)
}

// Quorum is one node's part in the cluster's Raft group.
//
// Invariants, checked in driver.go and snapshot.go:
//   - applied <= Raft's commit index, and applied <= the last index on disk.
//   - Entries are applied without gaps, and their terms never fall. A snapshot never takes applied back.
//   - The term never falls.
type Quorum struct {
	env     env.Env
	guard   *guard.Guard
	config  Config
	machine StateMachine
	// voters are the nodes that are meant to vote, sorted, as of votersEpoch. Until Raft starts they are those of --voters.
	voters      []ids.Node
	votersEpoch int64

	identity identity
	log      *raftlog.Log
	// raft is nil until the folder belongs to a cluster.
	raft *raft.RawNode

	links          links
	bootstrap      bootstrap
	membership     membership
	election       electionTimer
	reads          readIndexQueue
	staleness      staleness
	pauses         pauseDetector
	statusRequests []statusRequest

	// applied and appliedTerm are the index and term of the last entry applied.
	applied, appliedTerm uint64
	// state is Raft's state as of the last updateState.
	state          raftState
	sawLeader      bool
	ticks          int
	readyScheduled bool
	stopped        bool
	// superseded is set from when the node learns of a later recovery until it has stored that, and stops.
	superseded bool
	// jobRunning is set while a job other than the log's runs. If Close comes meanwhile, onClosed is its
	// callback.
	jobRunning bool
	onClosed   func()
}

// Start opens the node's data folder, and joins or bootstraps its cluster.
func Start(e env.Env, g *guard.Guard, hub *peer.Hub, config Config, machine StateMachine) *Quorum {
	config.DataDir.HasLogs = config.DataDir.HasLogs && g.Enabled(logsNeedTheirCluster)
	q := &Quorum{env: e, guard: g, config: config, machine: machine, voters: config.listedVoters()}
	if len(config.Voters) == 0 || g.DisabledBySimulator(listenBeforeFounding) {
		q.config.FoundingDelay = 0
	}
	q.links = links{q: q, hub: hub, contacts: map[uint64]*contact{}, outdated: map[uint64]*peer.Link{}}
	q.bootstrap = bootstrap{q: q, responses: map[ids.Node]*joinResponse{}, lastLogged: map[ids.Node]string{}, clusterless: map[ids.Node]bool{}}
	q.membership = membership{q: q, firstRequested: map[uint64]int{}}
	q.election, q.staleness = electionTimer{q: q}, staleness{q: q}
	q.reads = readIndexQueue{q: q, nonce: e.Rand.Uint64()}

	// The Raft id is drawn odd and below 2^63, since the library reserves 0 and the highest ids.
	opener := &dirOpener{fresh: identity{Node: config.Node, RaftID: e.Rand.Uint64()>>1 | 1}, voters: q.voters, dataDir: config.DataDir, guard: g}
	if q.votesAlone() && q.config.FoundingDelay == 0 { // the only voter bootstraps alone
		opener.fresh.Cluster = &clusterIdentity{ID: newClusterID(e.Rand), Founders: []ReplicaKey{opener.fresh.replicaKey()}, Level: config.MaxLevel}
	}
	q.openDataDir(opener)
	return q
}

// Leader is the node that is thought to lead, or ids.NoNode.
func (q *Quorum) Leader() ids.Node { return q.nodeOf(q.state.leader) }

// IsActiveLeader reports that this node leads and has applied an entry of its own term, and so every entry that
// an earlier leader committed.
func (q *Quorum) IsActiveLeader() bool { return q.state.activeLeader }

// Term is the Raft term.
func (q *Quorum) Term() uint64 { return q.state.term }

// AppliedIndex is the index of the last entry applied.
func (q *Quorum) AppliedIndex() uint64 { return q.applied }

// SetRegistered says that this incarnation has a broker epoch. From then on, join requests name it alone, and
// the node can become cut off.
func (q *Quorum) SetRegistered(epoch ids.BrokerEpoch) {
	q.config.DataDir.KnownIncarnations, q.config.DataDir.BrokerEpoch = nil, epoch
	q.bootstrap.registered, q.staleness.currentAt = true, q.now()
}

// IsVoter reports whether this data folder has a vote.
func (q *Quorum) IsVoter() bool { return q.membership.isVoter(q.identity.replicaKey()) }

// IsDead reports that a node's process has most likely gone.
func (q *Quorum) IsDead(node ids.Node) bool { return q.links.isDead(node) }

// Watch keeps links to these nodes besides the voters, so as to notice if one dies.
func (q *Quorum) Watch(nodes []Peer) {
	q.links.watched = nodes
	q.links.update()
}

// CannotCommit reports that nothing can be committed through this node for now: it knows of no other leader,
// and has no links to a majority.
func (q *Quorum) CannotCommit() bool {
	reachable := 0
	for _, node := range q.voters {
		if out := q.links.outboundTo(node); node == q.config.Node || out != nil && out.link.IsUp() {
			reachable++
		}
	}
	return reachable <= len(q.voters)/2 && (q.Leader() == ids.NoNode || q.Leader() == q.config.Node)
}

// Propose offers a record for the log. It is dropped if this node does not lead, and may be lost even if it
// does. Only StateMachine.Apply shows that it was committed.
func (q *Quorum) Propose(record []byte) {
	if q.raft != nil && !q.stopped {
		_ = q.raft.Propose(record)
		q.scheduleReady()
	}
}

// SendToLeader sends a message to the leader's state machine, without any guarantee of delivery. A node that
// cannot keep up with the log sends nothing, so that it is fenced instead of being given partitions that it
// would never learn of.
func (q *Quorum) SendToLeader(message []byte) {
	switch leader := q.state.leader; {
	case q.stopped || leader == raft.None:
	case leader == q.identity.RaftID:
		q.machine.HandleLeaderMessage(q.config.Node, message)
	case !q.log.Stuck(stuckTicks) && !q.CutOff():
		q.links.send(leader, &envelope{ToLeader: message})
	}
}

// ReadBarrier calls done once this node has applied all that Raft had committed before the call, which makes a
// read that follows linearizable. It fails if no majority confirms the commit index in time.
func (q *Quorum) ReadBarrier(done func(error)) {
	switch {
	case q.stopped:
		q.env.Clock.Soon(func() { done(ErrStopped) })
	case q.isSoleVoter() && q.IsActiveLeader(): // nobody else can commit anything
		q.env.Clock.Soon(func() { done(nil) })
	default:
		q.reads.add(done)
	}
}

// TransferLeadership asks the most up-to-date of the wanted voters to take over from this node. It reports
// whether there was one to ask.
func (q *Quorum) TransferLeadership(wanted func(ids.Node) bool) bool {
	var candidates []ReplicaKey
	for _, key := range q.membership.members {
		if key != q.identity.replicaKey() && q.membership.isVoter(key) && !q.membership.isSilent(key) && !q.IsDead(key.Node) && wanted(key.Node) {
			candidates = append(candidates, key)
		}
	}
	if len(candidates) == 0 {
		return false
	}
	// Raft drops proposals during a transfer, so one to a node that has since gone is redirected, not waited
	// out.
	if asked := q.raft.BasicStatus().LeadTransferee; !slices.ContainsFunc(candidates, func(candidate ReplicaKey) bool { return candidate.RaftID == asked }) {
		candidate := slices.MaxFunc(candidates, func(a, b ReplicaKey) int { return int(q.membership.matchIndex(a) - q.membership.matchIndex(b)) })
		q.raft.TransferLeader(candidate.RaftID)
		q.scheduleReady()
	}
	return true
}

// Close stops the quorum, and calls done when its files are closed. Nothing needs saving, since no message
// leaves before the state that it depends on is synced.
func (q *Quorum) Close(done func()) {
	q.stop()
	switch log := q.log; {
	case q.jobRunning:
		q.onClosed = done
	case log == nil:
		q.env.Clock.Soon(done)
	default:
		q.log = nil
		log.Close(func() { q.env.Clock.Soon(done) })
	}
}

func (q *Quorum) stop() {
	q.stopped = true
	q.links.close()
	q.reads.failAll()
	q.completeStatusRequests(nil, ErrStopped)
}

func (q *Quorum) fail(err error) {
	if !q.stopped {
		q.stop()
		q.machine.Fatal(err)
	}
}

// nodeOf finds the node that has a Raft id, or ids.NoNode.
func (q *Quorum) nodeOf(raftID uint64) ids.Node {
	if i := slices.IndexFunc(q.membership.members, func(key ReplicaKey) bool { return key.RaftID == raftID }); i >= 0 {
		return q.membership.members[i].Node
	}
	if c := q.links.contacts[raftID]; c != nil {
		return c.node
	}
	return ids.NoNode
}
