package quorum

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/codec"
	"quipu/core/env"
	"quipu/core/guard"
)

const (
	// maxAppendBytes and maxAppends bound what is on its way to one follower.
	maxAppendBytes = 1 << 20
	maxAppends     = 64
	// maxUncommittedBytes bounds what a leader without a majority takes on.
	// Beyond it proposals are dropped, and their senders try again.
	maxUncommittedBytes = 64 << 20
)

var memoryGivenUp = guard.NewMark("meta: a folder gives up a damaged Raft log")

// run runs a job, and picks up what it made. It then carries on with next,
// unless the job failed or the quorum has stopped.
func (q *Quorum) run(job func(env.FS) error, pickUp, next func()) {
	var err error
	q.working = true
	q.env.Disk.Run(func(fs env.FS) { err = job(fs) }, func() {
		q.working = false
		pickUp()
		switch {
		case q.closed != nil:
			q.Close(q.closed)
		case err != nil:
			q.fail(err)
		case !q.stopped:
			next()
		}
	})
}

func (q *Quorum) open(f *folder) {
	q.run(f.open, func() { q.log = f.log }, func() {
		if f.lost != nil {
			q.guard.Reach(memoryGivenUp)
			q.env.Log.Warn("this node will fetch the metadata anew, and not vote until it has", "why", f.lost)
		}
		q.identity = f.identity
		q.log.Start(q.env, logOwner{q}, q.config.SnapshotEntries)
		q.links.open()
		// Nodes that start together should not tick together.
		q.env.Clock.After(time.Duration(q.env.Rand.Int64N(int64(q.config.TickInterval()))), q.tick)
		q.lobby.joining = q.identity.Charter != nil
		if f.soleVoter {
			q.becomeSoleVoter()
		} else if q.lobby.joining {
			q.begin()
		}
	})
}

// begin starts Raft in a folder that belongs to a cluster. Every founder's log
// starts with the same snapshot, which holds their seats.
func (q *Quorum) begin() {
	founders := q.identity.Charter.Founders
	if q.log.Last() > 0 || !slices.Contains(founders, q.identity.seat()) {
		q.startRaft()
		return
	}
	config, first := new(pb.ConfState), uint64(1)
	for _, seat := range founders {
		config.Voters = append(config.Voters, seat.RaftID)
	}
	q.log.Write(&pb.Message{Term: &first, Commit: &first, Snapshot: &pb.Snapshot{
		Data:     codec.Marshal(snapshotData{Seats: founders}),
		Metadata: &pb.SnapshotMetadata{Index: &first, Term: &first, ConfState: config},
	}}, q.startRaft)
}

func (q *Quorum) startRaft() {
	if q.stopped {
		return
	}
	q.links.hub.SetCluster(q.identity.cluster())
	level := q.identity.Charter.Level.OrInitial()
	if err := CheckLevel(level, q.config.Level); err != nil {
		q.fail(err)
		return
	}
	q.machine.Begin(q.identity.cluster(), q.voters, level)
	if stored, _ := q.log.Snapshot(); !raft.IsEmptySnap(stored) && !q.restore(stored) {
		return
	}
	node, err := raft.NewRawNode(&raft.Config{
		ID:                        q.identity.RaftID,
		Storage:                   storage{q.log, logOwner{q}},
		Applied:                   q.applied,
		ElectionTick:              electionTicks,
		HeartbeatTick:             1,
		PreVote:                   true,
		CheckQuorum:               true,
		AsyncStorageWrites:        true,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		MaxSizePerMsg:             maxAppendBytes,
		MaxInflightMsgs:           maxAppends,
		MaxUncommittedEntriesSize: maxUncommittedBytes,
		Logger:                    &raft.DefaultLogger{Logger: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)},
	})
	if err != nil {
		q.fail(fmt.Errorf("starting Raft: %w", err))
		return
	}
	q.raft = node
	q.election.reset()
	// Raft will not campaign before it has applied the changes of members that it knows of.
	q.wake()
	q.env.Clock.Soon(func() {
		if !q.stopped {
			q.lobby.greetAll()
			q.election.hurry()
		}
	})
}
