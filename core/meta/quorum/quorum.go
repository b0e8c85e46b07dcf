package quorum

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.etcd.io/raft/v3"

	"quipu/core/env"
	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta/raftlog"
	"quipu/core/peer"
	"quipu/core/refusal"
)

// ErrStopped is the refusal for whatever is still waiting when a node stops.
var ErrStopped = refusal.New(kerr.RequestTimedOut, "the node is stopping")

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
	// Level is the highest feature level that the node agrees to.
	Level    feature.Level
	Holdings Holdings
	// Run is the number by which this process registers.
	Run uint64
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

// Machine is the state that the quorum replicates, and whatever acts on it.
// Its methods may call the quorum.
type Machine interface {
	// Begin comes first, and gives what the cluster was founded with.
	Begin(cluster string, voters []ids.Node, level feature.Level)
	// Level is the cluster's feature level, and LevelOf the highest that a node is known to have, or 0.
	Level() feature.Level
	LevelOf(ids.Node) feature.Level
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
	// Note hands the leader what a node has given to Tell.
	Note(from ids.Node, note []byte)
	// Died says that a node's process has most likely gone.
	Died(ids.Node)
	// Outlived reports whether the cluster has had a run of the node, at that epoch or
	// later, which is none of these.
	Outlived(node ids.Node, epoch ids.BrokerEpoch, runs []uint64) bool
	// Removed reports whether a node has been put out of the cluster.
	Removed(ids.Node) bool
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
	machine Machine
	// voters are the ids of the listed voters, in order.
	voters []ids.Node

	identity identity
	log      *raftlog.Log
	// raft is nil until the folder belongs to a cluster.
	raft *raft.RawNode

	links     links
	lobby     lobby
	seats     seats
	election  election
	reads     reads
	staleness staleness
	pauses    pauses
	rollCalls []rollCall

	// applied and appliedTerm are those of the last entry applied.
	applied, appliedTerm uint64
	// status is Raft's state as the machine last heard of it.
	status    status
	sawLeader bool
	ticks     int
	awake     bool
	stopped   bool
	// working is set while a job other than the log's runs, and closed is what Close left for its end.
	working bool
	closed  func()
}

// Start opens the node's folder and joins the cluster.
func Start(e env.Env, g *guard.Guard, hub *peer.Hub, config Config, machine Machine) *Quorum {
	config.Holdings.Logs = config.Holdings.Logs && g.Holds(logsNeedTheirCluster)
	q := &Quorum{env: e, guard: g, config: config, machine: machine, voters: []ids.Node{config.Node}}
	if len(config.Voters) > 0 {
		q.voters = nil
		for _, voter := range config.Voters {
			q.voters = append(q.voters, voter.Node)
		}
		slices.Sort(q.voters)
	}
	q.links = links{q: q, hub: hub, contacts: map[uint64]*contact{}, outdated: map[uint64]*peer.Link{}}
	q.lobby = lobby{q: q, answers: map[ids.Node]*answer{}, complaints: map[ids.Node]string{}, clusterless: map[ids.Node]bool{}}
	q.seats = seats{q: q, asked: map[uint64]int{}}
	q.election, q.staleness = election{q: q}, staleness{q: q}
	q.reads = reads{q: q, run: e.Rand.Uint64()}

	// Raft keeps 0 and the highest ids for itself.
	f := &folder{fresh: identity{Node: config.Node, RaftID: e.Rand.Uint64()>>1 | 1}, voters: q.voters, holdings: config.Holdings, guard: g}
	if slices.Equal(q.voters, []ids.Node{config.Node}) { // a sole voter has nobody to ask
		f.fresh.Charter = &charter{Cluster: newClusterID(e.Rand), Founders: []Seat{f.fresh.seat()}, Level: config.Level}
	}
	q.open(f)
	return q
}

// Leader is the node that is thought to lead, or ids.NoNode.
func (q *Quorum) Leader() ids.Node { return q.nodeOf(q.status.leader) }

// Leading reports that this node leads and has applied an entry of its own
// term, and so all that any earlier leader committed.
func (q *Quorum) Leading() bool { return q.status.leading }

// Term is the Raft term.
func (q *Quorum) Term() uint64 { return q.status.term }

// Applied is the index of the last entry applied.
func (q *Quorum) Applied() uint64 { return q.applied }

// Registered says that this run has a broker epoch. The folder is then the node's latest.
func (q *Quorum) Registered(epoch ids.BrokerEpoch) {
	q.config.Holdings.Runs, q.config.Holdings.Epoch = nil, epoch
	q.lobby.registered, q.staleness.currentAt = true, q.now()
}

// Voting reports whether this folder has a vote.
func (q *Quorum) Voting() bool { return q.seats.votes(q.identity.seat()) }

// Dead reports that a node's process has most likely gone.
func (q *Quorum) Dead(node ids.Node) bool { return q.links.dead(node) }

// Watch keeps links to these nodes besides the voters, so as to notice if one dies.
func (q *Quorum) Watch(nodes []Peer) {
	if len(q.config.Voters) > 0 && !q.stopped {
		q.links.watch(nodes)
	}
}

// Stranded reports that nothing can be committed through this node for now: it
// has no other leader, and no links to a majority.
func (q *Quorum) Stranded() bool {
	reachable := len(q.links.reachable())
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
		q.wake()
	}
}

// Tell sends a note to the leader's machine, if there is a way to. A node that
// cannot follow the log keeps silent, so as not to be given work that it would
// never hear of.
func (q *Quorum) Tell(note []byte) {
	switch leader := q.status.leader; {
	case q.stopped || leader == raft.None:
	case leader == q.identity.RaftID:
		q.machine.Note(q.config.Node, note)
	case !q.log.Stuck(stuckTicks) && !q.CutOff():
		q.links.send(leader, &envelope{Note: note})
	}
}

// Confirm calls done once this node has applied all that was committed before
// the call, or with a refusal if it cannot find out how much that is.
func (q *Quorum) Confirm(done func(error)) {
	switch {
	case q.stopped:
		q.env.Clock.Soon(func() { done(ErrStopped) })
	case len(q.voters) == 1 && q.Leading(): // nobody else can commit anything
		q.env.Clock.Soon(func() { done(nil) })
	default:
		q.reads.add(done)
	}
}

// HandOver asks the most up-to-date of the wanted voters to take the lead from
// this node. It reports whether there was one to ask.
func (q *Quorum) HandOver(wanted func(ids.Node) bool) bool {
	var heirs []Seat
	for _, seat := range q.seats.all {
		if seat != q.identity.seat() && q.seats.votes(seat) && !q.seats.silent(seat) && !q.Dead(seat.Node) && wanted(seat.Node) {
			heirs = append(heirs, seat)
		}
	}
	if len(heirs) == 0 {
		return false
	}
	// Raft takes no proposals during a handover, so one to a node that has gone must not be waited out.
	if asked := q.raft.BasicStatus().LeadTransferee; !slices.ContainsFunc(heirs, func(heir Seat) bool { return heir.RaftID == asked }) {
		heir := slices.MaxFunc(heirs, func(a, b Seat) int { return int(q.seats.matched(a) - q.seats.matched(b)) })
		q.raft.TransferLeader(heir.RaftID)
		q.wake()
	}
	return true
}

// Close stops the quorum, and calls done when its files are closed. Nothing
// needs saving: whatever anyone was told is on disk already.
func (q *Quorum) Close(done func()) {
	q.stop()
	switch log := q.log; {
	case q.working:
		q.closed = done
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
	q.reads.abandon()
	q.endRollCalls(nil, ErrStopped)
}

func (q *Quorum) fail(err error) {
	if !q.stopped {
		q.stop()
		q.machine.Fatal(err)
	}
}

// nodeOf finds the node that has a Raft id, or ids.NoNode.
func (q *Quorum) nodeOf(raftID uint64) ids.Node {
	if i := slices.IndexFunc(q.seats.all, func(seat Seat) bool { return seat.RaftID == raftID }); i >= 0 {
		return q.seats.all[i].Node
	}
	if c := q.links.contacts[raftID]; c != nil {
		return c.node
	}
	return ids.NoNode
}
