package quorum

import (
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quipu/core/guard"
	"quipu/core/ids"
)

// stuckTicks is how long one write may take before the disk is thought to hang.
// A disk that is merely busy with records stays far below it.
const stuckTicks = 10 * electionTicks

var snapshotReceived = guard.NewMark("meta: a node catches up from a snapshot")

// status is the part of Raft's state that others act on.
type status struct {
	term, vote, leader uint64
	role               raft.StateType
	leading            bool
}

// wake sees to it that Raft's output is handled in this turn of the loop.
func (q *Quorum) wake() {
	if !q.awake {
		q.awake = true
		q.env.Clock.Soon(q.drain)
	}
}

func (q *Quorum) drain() {
	for !q.stopped && q.raft.HasReady() {
		ready := q.raft.Ready()
		q.seats.checkProposal(ready.Entries)
		q.noticeStatus()
		for _, state := range ready.ReadStates {
			q.reads.answer(state)
		}
		q.routeAll(ready.Messages)
	}
	q.awake = false
	if !q.stopped {
		q.reads.release()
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
		q.log.Write(held, func() { q.respond(held) })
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
		q.log.Write(m, func() { q.stored(m) })
	case raft.LocalApplyThread:
		q.apply(m.GetEntries())
		q.respond(m)
		q.noticeStatus()
		if q.Leading() && !q.stopped {
			q.seats.tend() // only now does Raft take another change of members
		}
	case q.identity.RaftID:
		_ = q.raft.Step(m) // refused only if this folder has lost its seat
		q.wake()
	default:
		q.send(m)
	}
}

func (q *Quorum) stored(m *pb.Message) {
	if snapshot := m.GetSnapshot(); snapshot != nil && !q.stopped {
		q.guard.Reach(snapshotReceived)
		q.restore(snapshot)
	}
	q.respond(m)
}

// respond releases the messages that were waiting for m to be done.
func (q *Quorum) respond(m *pb.Message) {
	for _, response := range m.GetResponses() {
		q.route(response)
	}
}

func (q *Quorum) apply(entries []*pb.Entry) {
	log := q.log // the machine may close the quorum
	for _, entry := range entries {
		if q.stopped {
			return
		}
		q.applied, q.appliedTerm = entry.GetIndex(), entry.GetTerm()
		var err error
		if entry.GetType() == pb.EntryConfChange {
			err = q.seats.apply(entry)
		} else if len(entry.GetData()) > 0 {
			var steps int
			steps, err = q.machine.Apply(entry.GetData())
			log.Charge(steps)
		}
		if err != nil {
			q.fail(fmt.Errorf("applying entry %d of the metadata: %w", entry.GetIndex(), err))
		}
	}
}

func (q *Quorum) send(m *pb.Message) {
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

func (q *Quorum) receive(from ids.Node, e *envelope) {
	if e.Note != nil {
		q.machine.Note(from, e.Note)
		return
	}
	m := new(pb.Message)
	switch {
	case e.Call:
		q.answerRollCall(e.From)
	case e.Roll != nil:
		q.endRollCalls(e.Roll, nil)
	case proto.Unmarshal(e.Raft, m) != nil:
	case m.GetTo() != q.identity.RaftID: // for a folder that this node once had
	case m.GetType() == pb.MsgReadIndex && !q.mayRead():
	case m.GetType() == pb.MsgHeartbeat && m.GetCommit() > q.log.Last():
		q.fail(fmt.Errorf("%s lacks entries that this node has acknowledged, as an old copy would: move the folder %q out of the data folder, and the node will fetch them anew",
			logName, folderName))
	default:
		q.election.observe(m)
		_ = q.raft.Step(m) // refused only if the sender has lost its seat
		q.wake()
		if m.GetType() == pb.MsgHeartbeat && m.GetFrom() == q.raft.BasicStatus().Lead {
			q.staleness.heard(e.Commit)
		}
	}
}

// mayRead holds back reads from a sole voter that has only just been elected.
// Raft would answer with its stored commit index, which may trail.
func (q *Quorum) mayRead() bool {
	return len(q.voters) > 1 || q.voters[0] != q.config.Node || q.Leading()
}

func (q *Quorum) noticeStatus() {
	basic, old := q.raft.BasicStatus(), q.status
	now := status{term: basic.GetTerm(), vote: basic.GetVote(), leader: basic.Lead, role: basic.RaftState}
	now.leading = now.role == raft.StateLeader && q.appliedTerm == now.term
	if q.status = now; now.leader != raft.None {
		q.election.ledTerm = now.term
	}
	if now.term != old.term || now.vote != old.vote || now.role != old.role {
		q.election.reset()
	}
	if q.stopped || now.term == old.term && now.leader == old.leader && now.leading == old.leading {
		return
	}
	q.sawLeader = q.sawLeader || now.leader != raft.None
	q.seats.changing, q.seats.ledSince, q.seats.target = false, q.ticks, q.applied
	q.reads.plan()
	q.machine.LeaderChanged()
}

// reached is told of each link to a voter that comes up.
func (q *Quorum) reached(node ids.Node) {
	switch {
	case q.raft == nil:
	case q.status.leader == raft.None:
		q.election.hurry()
	case node == q.Leader():
		q.reads.plan()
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
	q.lobby.tick()
	q.reads.tick()
	q.repeatRollCalls()
	if q.raft == nil || q.stopped {
		return
	}
	if q.raft.BasicStatus().RaftState == raft.StateLeader {
		if q.log.Stuck(stuckTicks) { // it could commit through the others, but never apply
			q.HandOver(func(ids.Node) bool { return true })
		}
		q.raft.Tick()
		q.wake()
	} else {
		q.election.tick()
	}
	if q.Leading() {
		q.seats.tend()
		q.seats.target = q.applied
		q.staleness.heard(q.raft.BasicStatus().GetCommit())
	}
	if q.staleness.update(); !q.stopped {
		q.machine.Tick()
	}
}
