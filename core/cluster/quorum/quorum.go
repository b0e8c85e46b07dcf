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

// ErrStopped is the refusal for whatever is still waiting when a node stops.
var ErrStopped = apierr.New(kerr.RequestTimedOut, "the node is stopping")

// Peer is a node and the address of its peer port.
type Peer = peer.Peer

// Config is what a node is started with.
type Config struct {
	Node ids.Node
	// Address is this node's own peer address.
	Address string
	// Voters is empty for a lone node.
	Voters          []Peer
	ElectionTimeout time.Duration
	// MaxStaleness is how old its metadata may get before a node takes itself to be cut off.
	MaxStaleness    time.Duration
	SnapshotEntries int
	// MaxLevel is the highest feature level that the node agrees to.
	MaxLevel feature.Level
	DataDir  DataDirInfo
	// IncarnationID is the number by which this process registers.
	IncarnationID uint64
}

// TickInterval is the time between two calls of Machine.Tick.
func (c Config) TickInterval() time.Duration { return c.ElectionTimeout / electionTicks }

// CheckLevel says why a node whose highest feature level is that cannot be part of a cluster, if it cannot.
func CheckLevel(cluster, highest feature.Level) error {
	if cluster > highest {
		return fmt.Errorf("the cluster has feature level %d, and this node only %d: run a later release, or raise max.feature.level", cluster, highest)
	}
	return nil
}

// StateMachine is the state that the quorum replicates, and whatever acts on it.
// Its methods may call the quorum.
type StateMachine interface {
	// Init comes first, and gives what the cluster was founded with.
	Init(cluster string, voters []ids.Node, level feature.Level)
	// Level is the cluster's feature level, and MaxLevelOf the highest that a node is known to have, or 0.
	Level() feature.Level
	MaxLevelOf(ids.Node) feature.Level
	// Apply takes the next committed record, and tells how many things that
	// changed. An error stops the node.
	Apply(record []byte) (steps int, err error)
	// Snapshot encodes the state, and Restore replaces it.
	Snapshot() []byte
	Restore(snapshot []byte) error

	// LeaderChanged says that there is another leader, or none, or a new link to
	// it, or that this node has begun Leading. Earlier notes may have been lost.
	LeaderChanged()
	// CutOffChanged says that [Quorum.CutOff] has.
	CutOffChanged()
	// HandleLeaderMessage hands the leader what a node has given to Tell.
	HandleLeaderMessage(from ids.Node, note []byte)
	// NodeDied says that a node's process has most likely gone.
	NodeDied(ids.Node)
	// KnowsLaterIncarnation reports whether the cluster has had a run of the node, at that epoch or
	// later, which is none of these.
	KnowsLaterIncarnation(node ids.Node, epoch ids.BrokerEpoch, runs []uint64) bool
	// IsUnregistered reports whether a node has been put out of the cluster.
	IsUnregistered(ids.Node) bool
	// Tick comes several times in each election timeout.
	Tick()
	// Fatal says that the quorum has stopped.
	Fatal(error)
}

// Quorum is one node's part in the cluster's Raft group.
type Quorum struct {
	env     env.Env
	guard   *guard.Guard
	config  Config
	machine StateMachine
	// voters are the ids of the listed voters, in order.
	voters []ids.Node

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

	// applied and appliedTerm are those of the last entry applied.
	applied, appliedTerm uint64
	// state is Raft's state as the machine last heard of it.
	state          raftState
	sawLeader      bool
	ticks          int
	readyScheduled bool
	stopped        bool
	// jobRunning is set while a job other than the log's runs, and closed is what Close left for its end.
	jobRunning bool
	onClosed   func()
}

// Start opens the node's folder and joins the cluster.
func Start(e env.Env, g *guard.Guard, hub *peer.Hub, config Config, machine StateMachine) *Quorum {
	config.DataDir.HasLogs = config.DataDir.HasLogs && g.Holds(logsNeedTheirCluster)
	q := &Quorum{env: e, guard: g, config: config, machine: machine, voters: []ids.Node{config.Node}}
	if len(config.Voters) > 0 {
		q.voters = nil
		for _, voter := range config.Voters {
			q.voters = append(q.voters, voter.Node)
		}
		slices.Sort(q.voters)
	}
	q.links = links{q: q, hub: hub, contacts: map[uint64]*contact{}, outdated: map[uint64]*peer.Link{}}
	q.bootstrap = bootstrap{q: q, responses: map[ids.Node]*joinResponse{}, lastLogged: map[ids.Node]string{}, clusterless: map[ids.Node]bool{}}
	q.membership = membership{q: q, firstRequested: map[uint64]int{}}
	q.election, q.staleness = electionTimer{q: q}, staleness{q: q}
	q.reads = readIndexQueue{q: q, nonce: e.Rand.Uint64()}

	// Raft keeps 0 and the highest ids for itself.
	f := &dirOpener{fresh: identity{Node: config.Node, RaftID: e.Rand.Uint64()>>1 | 1}, voters: q.voters, dataDir: config.DataDir, guard: g}
	if slices.Equal(q.voters, []ids.Node{config.Node}) { // a sole voter has nobody to ask
		f.fresh.Cluster = &clusterIdentity{ID: newClusterID(e.Rand), Founders: []ReplicaKey{f.fresh.replicaKey()}, Level: config.MaxLevel}
	}
	q.openDataDir(f)
	return q
}

// Leader is the node that is thought to lead, or ids.NoNode.
func (q *Quorum) Leader() ids.Node { return q.nodeOf(q.state.leader) }

// IsActiveLeader reports that this node leads and has applied an entry of its own
// term, and so all that any earlier leader committed.
func (q *Quorum) IsActiveLeader() bool { return q.state.activeLeader }

// Term is the Raft term.
func (q *Quorum) Term() uint64 { return q.state.term }

// AppliedIndex is the index of the last entry applied.
func (q *Quorum) AppliedIndex() uint64 { return q.applied }

// SetRegistered says that this run has a broker epoch. The folder is then the node's latest.
func (q *Quorum) SetRegistered(epoch ids.BrokerEpoch) {
	q.config.DataDir.KnownIncarnations, q.config.DataDir.BrokerEpoch = nil, epoch
	q.bootstrap.registered, q.staleness.currentAt = true, q.now()
}

// IsVoter reports whether this folder has a vote.
func (q *Quorum) IsVoter() bool { return q.membership.isVoter(q.identity.replicaKey()) }

// IsDead reports that a node's process has most likely gone.
func (q *Quorum) IsDead(node ids.Node) bool { return q.links.isDead(node) }

// Watch keeps links to these nodes besides the voters, so as to notice if one dies.
func (q *Quorum) Watch(nodes []Peer) {
	if len(q.config.Voters) > 0 && !q.stopped {
		q.links.watch(nodes)
	}
}

// CannotCommit reports that nothing can be committed through this node for now: it
// has no other leader, and no links to a majority.
func (q *Quorum) CannotCommit() bool {
	reachable := len(q.links.connectedVoters())
	if slices.Contains(q.voters, q.config.Node) {
		reachable++
	}
	return reachable <= len(q.voters)/2 && (q.Leader() == ids.NoNode || q.Leader() == q.config.Node)
}

// Propose offers a record for the log. It is dropped if this node does not
// lead, and may be lost even if it does: only Apply tells.
func (q *Quorum) Propose(record []byte) {
	if q.raft != nil && !q.stopped {
		_ = q.raft.Propose(record)
		q.scheduleReady()
	}
}

// SendToLeader sends a note to the leader's machine, if there is a way to. A node that
// cannot follow the log keeps silent, so as not to be given work that it would
// never hear of.
func (q *Quorum) SendToLeader(note []byte) {
	switch leader := q.state.leader; {
	case q.stopped || leader == raft.None:
	case leader == q.identity.RaftID:
		q.machine.HandleLeaderMessage(q.config.Node, note)
	case !q.log.Stuck(stuckTicks) && !q.CutOff():
		q.links.send(leader, &envelope{ToLeader: note})
	}
}

// ReadBarrier calls done once this node has applied all that was committed before
// the call, or with a refusal if it cannot find out how much that is.
func (q *Quorum) ReadBarrier(done func(error)) {
	switch {
	case q.stopped:
		q.env.Clock.Soon(func() { done(ErrStopped) })
	case len(q.voters) == 1 && q.IsActiveLeader(): // nobody else can commit anything
		q.env.Clock.Soon(func() { done(nil) })
	default:
		q.reads.add(done)
	}
}

// TransferLeadership asks the most up-to-date of the wanted voters to take the lead from
// this node. It reports whether there was one to ask.
func (q *Quorum) TransferLeadership(wanted func(ids.Node) bool) bool {
	var heirs []ReplicaKey
	for _, seat := range q.membership.members {
		if seat != q.identity.replicaKey() && q.membership.isVoter(seat) && !q.membership.isSilent(seat) && !q.IsDead(seat.Node) && wanted(seat.Node) {
			heirs = append(heirs, seat)
		}
	}
	if len(heirs) == 0 {
		return false
	}
	// Raft takes no proposals during a handover, so one to a node that has gone must not be waited out.
	if asked := q.raft.BasicStatus().LeadTransferee; !slices.ContainsFunc(heirs, func(heir ReplicaKey) bool { return heir.RaftID == asked }) {
		heir := slices.MaxFunc(heirs, func(a, b ReplicaKey) int { return int(q.membership.matchIndex(a) - q.membership.matchIndex(b)) })
		q.raft.TransferLeader(heir.RaftID)
		q.scheduleReady()
	}
	return true
}

// Close stops the quorum, and calls done when its files are closed. Nothing
// needs saving: whatever anyone was told is on disk already.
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
	if i := slices.IndexFunc(q.membership.members, func(seat ReplicaKey) bool { return seat.RaftID == raftID }); i >= 0 {
		return q.membership.members[i].Node
	}
	if c := q.links.contacts[raftID]; c != nil {
		return c.node
	}
	return ids.NoNode
}
