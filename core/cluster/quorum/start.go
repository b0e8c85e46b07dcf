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
	// maxAppendBytes and maxAppends bound what is in flight to one follower.
	maxAppendBytes = 1 << 20
	maxAppends     = 64
	// maxUncommittedBytes bounds what a leader without a majority takes on.
	// Beyond it proposals are dropped, and their senders try again.
	maxUncommittedBytes = 64 << 20
)

var markRaftLogLost = guard.NewMark("meta: a folder gives up a damaged Raft log")

// runJob runs a disk job, and then collect, even after an error, so that files which it opened can be closed.
// It calls next only if the job succeeded and the quorum has not stopped.
func (q *Quorum) runJob(job func(env.FS) error, collect, next func()) {
	var err error
	q.jobRunning = true
	q.env.Disk.Run(func(fs env.FS) { err = job(fs) }, func() {
		q.jobRunning = false
		collect()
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

// openDataDir reads the identity and the Raft log, dials the voters, and starts Raft if the folder already
// belongs to a cluster. If not, bootstrap.joinCluster does that later.
func (q *Quorum) openDataDir(opener *dirOpener) {
	q.runJob(opener.open, func() { q.log = opener.log }, func() {
		if opener.logLost != nil {
			q.guard.Cover(markRaftLogLost)
			q.env.Log.Warn("this node will fetch the metadata anew, and not vote until it has", "why", opener.logLost)
		}
		q.identity = opener.identity
		q.log.Start(q.env, logOwner{q}, q.config.SnapshotEntries)
		q.links.open()
		// A random phase keeps nodes that start together from ticking together.
		q.env.Clock.After(time.Duration(q.env.Rand.Int64N(int64(q.config.TickInterval()))), q.tick)
		q.bootstrap.joining = q.identity.Cluster != nil
		if opener.soleVoter || q.identity.RecoveryRecord != nil {
			q.becomeSoleVoter()
		} else if q.bootstrap.joining {
			q.bootstrapLog()
		}
	})
}

// bootstrapLog starts Raft in a data folder that belongs to a cluster. A founder whose log is empty first
// writes the bootstrap snapshot, which lists the initial voters and is the same on all of them (KIP-853). Any
// other node gets its first snapshot from the leader.
func (q *Quorum) bootstrapLog() {
	founders := q.identity.Cluster.Founders
	if q.log.LastStoredIndex() > 0 || !slices.Contains(founders, q.identity.replicaKey()) {
		q.startRaft()
		return
	}
	config, first := new(pb.ConfState), uint64(1)
	for _, key := range founders {
		config.Voters = append(config.Voters, key.RaftID)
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
	q.links.hub.SetCluster(q.groupID())
	level := q.identity.Cluster.Level.OrInitial()
	if err := CheckLevel(level, q.config.MaxLevel); err != nil {
		q.fail(err)
		return
	}
	q.machine.Init(q.identity.clusterID(), q.identity.Cluster.voters(), level)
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
	// Raft will not campaign before it has applied the configuration changes that it knows are committed.
	q.scheduleReady()
	q.env.Clock.Soon(func() {
		if q.stopped {
			return
		}
		if err := q.checkListedVoters(); err != nil {
			q.fail(err)
			return
		}
		q.bootstrap.sendJoinRequests()
		q.election.campaignEarly()
	})
}
