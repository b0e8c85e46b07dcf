package quorum

import (
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// stuckTicks is how long one write may take before the disk is thought to hang. A disk that is merely busy
// stays far below it.
const stuckTicks = 10 * electionTicks

var markSnapshotReceived = guard.NewMark("meta: a node catches up from a snapshot")

// raftState is the part of Raft's state whose changes others act on.
type raftState struct {
	term, vote, leader uint64
	role               raft.StateType
	activeLeader       bool
}

// scheduleReady has handleReady run once, later in this turn of the event loop, so that one Ready covers many
// steps.
func (q *Quorum) scheduleReady() {
	if !q.readyScheduled {
		q.readyScheduled = true
		q.env.Clock.Soon(q.handleReady)
	}
}

// handleReady is Raft's main loop. With asynchronous storage, all that a Ready asks for is among its messages.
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

// routeAll routes a Ready's messages, but holds back vote requests until the new term is on disk. Raft would
// send them at once, and the others' votes can elect a node whose own write never completes. After a power cut
// it could campaign again in the same term, get the same votes, and write other entries with the same term and
// index.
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

// route delivers a message from Raft: to the disk, to the state machine, to Raft itself, or to another node.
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
			q.membership.reconcile() // only now does Raft accept another configuration change
		}
	case q.identity.RaftID:
		_ = q.raft.Step(m) // fails only if this node has been removed from the group
		q.scheduleReady()
	default:
		q.sendRaftMessage(m)
	}
}

// handleStored follows a MsgStorageAppend that is on disk.
func (q *Quorum) handleStored(m *pb.Message) {
	if snapshot := m.GetSnapshot(); snapshot != nil && !q.stopped {
		q.guard.Cover(markSnapshotReceived)
		q.restoreSnapshot(snapshot)
	}
	q.routeResponses(m)
}

// routeResponses releases the messages that had to wait until m was stored or applied.
func (q *Quorum) routeResponses(m *pb.Message) {
	for _, response := range m.GetResponses() {
		q.route(response)
	}
}

// applyEntries applies entries that Raft has committed. An empty one is a no-op, such as a new leader's first.
func (q *Quorum) applyEntries(entries []*pb.Entry) {
	log := q.log // the machine may close the quorum
	for _, entry := range entries {
		if q.stopped {
			return
		}
		assertAppliesNext(entry, q.applied, q.appliedTerm, log.LastStoredIndex())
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

// assertAppliesNext checks an entry before it is applied. After a gap or a repeat, this node's state would
// silently differ from the others'. An entry that is not on disk could be missing after a restart.
func assertAppliesNext(entry *pb.Entry, applied, appliedTerm, lastStored uint64) {
	if entry.GetIndex() != applied+1 || entry.GetTerm() < appliedTerm {
		assert.Failf("Raft entry %d of term %d does not follow applied entry %d of term %d", entry.GetIndex(), entry.GetTerm(), applied, appliedTerm)
	}
	if entry.GetIndex() > lastStored {
		assert.Failf("Raft entry %d is to be applied, but the last stored is %d", entry.GetIndex(), lastStored)
	}
}

func (q *Quorum) sendRaftMessage(m *pb.Message) {
	encoded, err := proto.Marshal(m)
	if err != nil {
		assert.Failf("a Raft message cannot be encoded: %v", err)
	}
	message := &envelope{Raft: encoded}
	if m.GetType() == pb.MsgHeartbeat { // Raft caps its own commit index at what the receiver has
		message.Commit = q.raft.BasicStatus().GetCommit()
	}
	if q.votersEpoch > 0 && isOfElection(m) {
		message.Applied, message.AppliedTerm = q.applied, q.appliedTerm
	}
	if !q.links.send(m.GetTo(), message) {
		q.raft.ReportUnreachable(m.GetTo())
	}
	if m.GetType() == pb.MsgSnap {
		// Report success at once. Raft then probes the follower, and sends another snapshot if this one was
		// lost.
		q.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
	}
}

// handleEnvelope takes a message from another node of this cluster.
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
	case m.GetTo() != q.identity.RaftID: // meant for a data folder that this node once had
	case (m.GetType() == pb.MsgPreVote || m.GetType() == pb.MsgVote) && q.guard.DisabledBySimulator(learnersVote) && !q.IsVoter():
	case m.GetType() == pb.MsgReadIndex && !q.mayServeReadIndex():
	case m.GetType() == pb.MsgTransferLeader && q.raft.BasicStatus().LeadTransferee != raft.None:
		// Raft would tell this voter to campaign too. Those that ask together would split the vote.
		q.guard.Cover(markAsksSecond)
	case m.GetType() == pb.MsgHeartbeat && m.GetCommit() > q.log.LastStoredIndex():
		q.fail(fmt.Errorf("%s lacks entries that this node has acknowledged, as an old copy would: move the folder %q out of the data folder, and the node will fetch them anew",
			logName, folderName))
	default:
		q.learnCommitIndex(e)
		q.election.observeMessage(m)
		_ = q.raft.Step(m) // fails only if the sender has been removed from the group
		q.scheduleReady()
		if m.GetType() == pb.MsgHeartbeat && m.GetFrom() == q.raft.BasicStatus().Lead {
			q.staleness.observeCommitIndex(e.Commit)
		}
	}
}

// mayServeReadIndex is false for the only voter until it is the active leader. Raft would answer at once with
// its stored commit index, which may trail.
func (q *Quorum) mayServeReadIndex() bool {
	return !q.isSoleVoter() || q.IsActiveLeader()
}

// updateState reads Raft's state, and tells the state machine if the leader or the term has changed.
func (q *Quorum) updateState() {
	basic, old := q.raft.BasicStatus(), q.state
	now := raftState{term: basic.GetTerm(), vote: basic.GetVote(), leader: basic.Lead, role: basic.RaftState}
	if now.term < old.term {
		assert.Failf("the Raft term falls from %d to %d", old.term, now.term)
	}
	if q.applied > basic.GetCommit() {
		assert.Failf("the applied Raft index %d is above the commit index %d", q.applied, basic.GetCommit())
	}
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
	q.bootstrap.leadershipRequest.observeLeader(q.Leader())
	q.sawLeader = q.sawLeader || now.leader != raft.None
	q.membership.changePending, q.membership.leaderSince, q.membership.catchUpIndex = false, q.ticks, q.applied
	q.reads.scheduleReadIndex()
	q.machine.LeaderChanged()
}

// handleVoterConnected follows a link to a voter coming up. That may complete a majority, or replace a link on
// which messages to the leader were lost.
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

// tick drives every timeout in this package. Only a leader passes it on to Raft: see election.go.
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
		if q.log.Stuck(stuckTicks) { // it could commit on the others' disks, but never apply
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
