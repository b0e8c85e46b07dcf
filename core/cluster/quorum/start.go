package quorum

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/env"
)

const (
	// maxAppendBytes and maxAppends bound what is on its way to one follower.
	maxAppendBytes = 1 << 20
	maxAppends     = 64
	// maxUncommittedBytes bounds what a leader without a majority takes on.
	// Beyond it proposals are dropped, and their senders try again.
	maxUncommittedBytes = 64 << 20
)

var markRaftLogLost = guard.NewMark("meta: a folder gives up a damaged Raft log")

// runJob runs a job, and picks up what it made. It then carries on with next,
// unless the job failed or the quorum has stopped.
func (q *Quorum) runJob(job func(env.FS) error, pickUp, next func()) {
	var err error
	q.jobRunning = true
	q.env.Disk.Run(func(fs env.FS) { err = job(fs) }, func() {
		q.jobRunning = false
		pickUp()
		switch {
		case q.onClosed != nil:
			q.Close(q.onClosed)
		case err != nil:
			q.fail(err)
		case !q.stopped:
			next()
		}
	})
}

func (q *Quorum) openDataDir(f *dirOpener) {
	q.runJob(f.open, func() { q.log = f.log }, func() {
		if f.logLost != nil {
			q.guard.Reach(markRaftLogLost)
			q.env.Log.Warn("this node will fetch the metadata anew, and not vote until it has", "why", f.logLost)
		}
		q.identity = f.identity
		q.log.Start(q.env, logOwner{q}, q.config.SnapshotEntries)
		q.links.open()
		// Nodes that start together should not tick together.
		q.env.Clock.After(time.Duration(q.env.Rand.Int64N(int64(q.config.TickInterval()))), q.tick)
		q.bootstrap.joining = q.identity.Cluster != nil
		if f.soleVoter {
			q.becomeSoleVoter()
		} else if q.bootstrap.joining {
			q.bootstrapLog()
		}
	})
}

// bootstrapLog starts Raft in a folder that belongs to a cluster. Every founder's log
// starts with the same snapshot, which holds their seats.
func (q *Quorum) bootstrapLog() {
	founders := q.identity.Cluster.Founders
	if q.log.LastStoredIndex() > 0 || !slices.Contains(founders, q.identity.replicaKey()) {
		q.startRaft()
		return
	}
	config, first := new(pb.ConfState), uint64(1)
	for _, seat := range founders {
		config.Voters = append(config.Voters, seat.RaftID)
	}
	q.log.Write(&pb.Message{Term: &first, Commit: &first, Snapshot: &pb.Snapshot{
		Data:     codec.Marshal(snapshotData{Members: founders}),
		Metadata: &pb.SnapshotMetadata{Index: &first, Term: &first, ConfState: config},
	}}, q.startRaft)
}

func (q *Quorum) startRaft() {
	if q.stopped {
		return
	}
	q.links.hub.SetCluster(q.identity.clusterID())
	level := q.identity.Cluster.Level.OrInitial()
	if err := CheckLevel(level, q.config.MaxLevel); err != nil {
		q.fail(err)
		return
	}
	q.machine.Init(q.identity.clusterID(), q.voters, level)
	if stored, _ := q.log.Snapshot(); !raft.IsEmptySnap(stored) && !q.restoreSnapshot(stored) {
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
	q.scheduleReady()
	q.env.Clock.Soon(func() {
		if !q.stopped {
			q.bootstrap.sendJoinRequests()
			q.election.campaignEarly()
		}
	})
}
