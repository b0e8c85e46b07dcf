package quorum

import (
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// stuckTicks is how long one write may take before the disk is thought to hang.
// A disk that is merely busy with records stays far below it.
const stuckTicks = 10 * electionTicks

var markSnapshotReceived = guard.NewMark("meta: a node catches up from a snapshot")

// raftState is the part of Raft's state that others act on.
type raftState struct {
	term, vote, leader uint64
	role               raft.StateType
	activeLeader       bool
}

// scheduleReady sees to it that Raft's output is handled in this turn of the loop.
func (q *Quorum) scheduleReady() {
	if !q.readyScheduled {
		q.readyScheduled = true
		q.env.Clock.Soon(q.handleReady)
	}
}

func (q *Quorum) handleReady() {
	for !q.stopped && q.raft.HasReady() {
		ready := q.raft.Ready()
		q.membership.checkProposalAppended(ready.Entries)
		q.updateState()
		for _, state := range ready.ReadStates {
			q.reads.handleReadState(state)
		}
		q.routeAll(ready.Messages)
	}
	q.readyScheduled = false
	if !q.stopped {
		q.reads.completeApplied()
		q.staleness.update()
	}
}

// routeAll holds back requests for votes until all else is on disk. Raft would
// send them at once, and the votes of the others can elect a node whose own
// write never lands. After a power cut it could stand again in the same term,
// be given the same votes, and write other entries under the same numbers.
func (q *Quorum) routeAll(messages []*pb.Message) {
	held := new(pb.Message)
	for _, m := range messages {
		if m.GetType() == pb.MsgVote {
			held.Responses = append(held.Responses, m)
		} else {
			q.route(m)
		}
	}
	if len(held.Responses) > 0 && !q.stopped {
		q.log.Write(held, func() { q.routeResponses(held) })
	}
}

// route takes a message from Raft to where it is going: the disk, the machine,
// Raft itself, or another node.
func (q *Quorum) route(m *pb.Message) {
	if q.stopped {
		return
	}
	switch m.GetTo() {
	case raft.LocalAppendThread:
		q.log.Write(m, func() { q.handleStored(m) })
	case raft.LocalApplyThread:
		q.applyEntries(m.GetEntries())
		q.routeResponses(m)
		q.updateState()
		if q.IsActiveLeader() && !q.stopped {
			q.membership.reconcile() // only now does Raft take another change of members
		}
	case q.identity.RaftID:
		_ = q.raft.Step(m) // refused only if this folder has lost its seat
		q.scheduleReady()
	default:
		q.sendRaftMessage(m)
	}
}

func (q *Quorum) handleStored(m *pb.Message) {
	if snapshot := m.GetSnapshot(); snapshot != nil && !q.stopped {
		q.guard.Reach(markSnapshotReceived)
		q.restoreSnapshot(snapshot)
	}
	q.routeResponses(m)
}

// routeResponses releases the messages that were waiting for m to be done.
func (q *Quorum) routeResponses(m *pb.Message) {
	for _, response := range m.GetResponses() {
		q.route(response)
	}
}

func (q *Quorum) applyEntries(entries []*pb.Entry) {
	log := q.log // the machine may close the quorum
	for _, entry := range entries {
		if q.stopped {
			return
		}
		q.applied, q.appliedTerm = entry.GetIndex(), entry.GetTerm()
		var err error
		if entry.GetType() == pb.EntryConfChange {
			err = q.membership.applyConfChange(entry)
		} else if len(entry.GetData()) > 0 {
			var steps int
			steps, err = q.machine.Apply(entry.GetData())
			log.AddReplayCost(steps)
		}
		if err != nil {
			q.fail(fmt.Errorf("applying entry %d of the metadata: %w", entry.GetIndex(), err))
		}
	}
}

func (q *Quorum) sendRaftMessage(m *pb.Message) {
	encoded, err := proto.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("quorum: encoding a Raft message: %v", err))
	}
	message := &envelope{Raft: encoded}
	if m.GetType() == pb.MsgHeartbeat { // Raft's own field says only as much as the receiver has
		message.Commit = q.raft.BasicStatus().GetCommit()
	}
	if !q.links.send(m.GetTo(), message) {
		q.raft.ReportUnreachable(m.GetTo())
	}
	if m.GetType() == pb.MsgSnap {
		// Raft now probes, behind the snapshot, and sends another if that one was lost.
		q.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
	}
}

func (q *Quorum) handleEnvelope(from ids.Node, e *envelope) {
	if e.ToLeader != nil {
		q.machine.HandleLeaderMessage(from, e.ToLeader)
		return
	}
	m := new(pb.Message)
	switch {
	case e.StatusRequest:
		q.handleStatusRequest(e.From)
	case e.Status != nil:
		q.completeStatusRequests(e.Status, nil)
	case proto.Unmarshal(e.Raft, m) != nil:
	case m.GetTo() != q.identity.RaftID: // for a folder that this node once had
	case m.GetType() == pb.MsgReadIndex && !q.mayServeReadIndex():
	case m.GetType() == pb.MsgHeartbeat && m.GetCommit() > q.log.LastStoredIndex():
		q.fail(fmt.Errorf("%s lacks entries that this node has acknowledged, as an old copy would: move the folder %q out of the data folder, and the node will fetch them anew",
			logName, folderName))
	default:
		q.election.observeMessage(m)
		_ = q.raft.Step(m) // refused only if the sender has lost its seat
		q.scheduleReady()
		if m.GetType() == pb.MsgHeartbeat && m.GetFrom() == q.raft.BasicStatus().Lead {
			q.staleness.observeCommitIndex(e.Commit)
		}
	}
}

// mayServeReadIndex holds back reads from a sole voter that has only just been elected.
// Raft would answer with its stored commit index, which may trail.
func (q *Quorum) mayServeReadIndex() bool {
	return len(q.voters) > 1 || q.voters[0] != q.config.Node || q.IsActiveLeader()
}

func (q *Quorum) updateState() {
	basic, old := q.raft.BasicStatus(), q.state
	now := raftState{term: basic.GetTerm(), vote: basic.GetVote(), leader: basic.Lead, role: basic.RaftState}
	now.activeLeader = now.role == raft.StateLeader && q.appliedTerm == now.term
	if q.state = now; now.leader != raft.None {
		q.election.lastTermWithLeader = now.term
	}
	if now.term != old.term || now.vote != old.vote || now.role != old.role {
		q.election.reset()
	}
	if q.stopped || now.term == old.term && now.leader == old.leader && now.activeLeader == old.activeLeader {
		return
	}
	q.sawLeader = q.sawLeader || now.leader != raft.None
	q.membership.changePending, q.membership.leaderSince, q.membership.catchUpIndex = false, q.ticks, q.applied
	q.reads.scheduleReadIndex()
	q.machine.LeaderChanged()
}

// handleVoterConnected is told of each link to a voter that comes up.
func (q *Quorum) handleVoterConnected(node ids.Node) {
	switch {
	case q.raft == nil:
	case q.state.leader == raft.None:
		q.election.campaignEarly()
	case node == q.Leader():
		q.reads.scheduleReadIndex()
		q.machine.LeaderChanged()
	}
}

func (q *Quorum) tick() {
	if q.stopped {
		return
	}
	q.ticks++
	q.pauses.tick(q.env.Clock.Now(), q.config.TickInterval())
	q.env.Clock.After(q.config.TickInterval(), q.tick)
	q.log.Tick()
	q.bootstrap.tick()
	q.reads.tick()
	q.sendStatusRequests()
	if q.raft == nil || q.stopped {
		return
	}
	if q.raft.BasicStatus().RaftState == raft.StateLeader {
		if q.log.Stuck(stuckTicks) { // it could commit through the others, but never apply
			q.TransferLeadership(func(ids.Node) bool { return true })
		}
		q.raft.Tick()
		q.scheduleReady()
	} else {
		q.election.tick()
	}
	if q.IsActiveLeader() {
		q.membership.reconcile()
		q.membership.catchUpIndex = q.applied
		q.staleness.observeCommitIndex(q.raft.BasicStatus().GetCommit())
	}
	if q.staleness.update(); !q.stopped {
		q.machine.Tick()
	}
}
