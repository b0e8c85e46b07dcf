package replica

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/storage/log"
)

// A log that was repaired offline counts as damaged, unless no replica has a better
// one. It ends where it did before, so it would otherwise stay in the ISR, and as
// a leader hide the records that the other replicas still have.
var repairedIsNotWhole = guard.NewRule(39, "repaired-is-not-whole", "Protocol-Aware Recovery (FAST 2018)")

var (
	markLogFailed       = guard.NewMark("replica: a log failed and the replica resigned")
	markDamagedReplaced = guard.NewMark("replica: a damaged log is replaced by the leader's")
)

// The wait before a failed log is opened again doubles from the first of these
// to the second, so that a disk which stays bad is not tried without pause.
const firstReopenDelay, maxReopenDelay = 100 * time.Millisecond, 10 * time.Second

// health is whether a replica may take the role that the metadata gives it.
type health uint8

const (
	opening          health = iota // its log is in its first recovery
	healthy                        // it may lead or follow
	reportingFailure               // its log has failed, and the metadata may still trust it
	awaitingReopen                 // the metadata knows, and the log will be opened again
	damaged                        // the metadata knows, and the log will be replaced by a leader's
	closed
)

// Replica is one partition's copy on this node. It leads, follows or waits.
//
// Invariants, checked in applyMetadata:
//   - The leader epoch only rises.
//   - If the metadata makes this node the leader, it has this node in the ISR.
type Replica struct {
	manager *Manager
	id      ids.Partition
	topic   string
	log     *log.Log

	// These are from the metadata.
	state    *meta.Partition
	settings *settings.Topic
	minISR   int
	// Producer ids below inheritedProducersBelow may have written to a deleted topic of this name.
	inheritedProducersBelow ids.Producer

	health health
	// failures counts the log's failures since the high watermark last advanced.
	failures    int
	reopenTimer env.Timer
	// logChecked is set once the recovered log has passed checkRecoveredLog.
	logChecked bool
	// afterBackup says that the log was written after the copies that the cluster was restored from, and has yet to be replaced.
	afterBackup bool
	// wasReset is set from when the log is discarded until the replica is in the ISR again.
	wasReset bool
	// boundsAtClose is where the log stood when it was closed, if it was in service then.
	boundsAtClose *Bounds

	// At most one of these is set, and it is for state.LeaderEpoch.
	leader   *Leader
	follower *follower
}

func openReplica(m *Manager, id ids.Partition, topic *meta.Topic, resolved *settings.Topic) *Replica {
	r := &Replica{manager: m, id: id, topic: topic.Name, inheritedProducersBelow: topic.InheritedProducersBelow, settings: resolved}
	r.log = m.Logs.Open(id, topic.Name, resolved, logWatcher{r})
	m.opening++
	return r
}

// applyMetadata takes everything that the metadata says of the partition in one
// step, since an old ISR must never be judged by a new min.insync.replicas.
func (r *Replica) applyMetadata(state *meta.Partition, resolved *settings.Topic, minISR int) {
	m, before := r.manager, r.state
	if err := checkPartitionState(before, state, m.Self); err != nil && m.Guard.AllEnabled() {
		assert.Failf("%s: %v", r.name(), err)
	}
	r.state, r.minISR = state, minISR
	r.wasReset = r.wasReset && !r.inISR(m.Self)
	if resolved != r.settings {
		r.settings = resolved
		r.log.Configure(resolved)
	}
	if before != nil && (before.LeaderEpoch != state.LeaderEpoch || before.Leader != state.Leader) {
		r.dropRole()
		delete(m.steppedDown, r.id)
	}
	if r.leader != nil && before.PartitionEpoch != state.PartitionEpoch {
		r.leader.proposer.forgetProposals()
	}
	r.reconcile()
}

// checkPartitionState names the invariant of [Replica] that a new state breaks. Before is nil for the first.
func checkPartitionState(before, state *meta.Partition, self ids.Node) error {
	switch {
	case before != nil && state.LeaderEpoch < before.LeaderEpoch:
		return fmt.Errorf("the leader epoch falls from %d to %d", before.LeaderEpoch, state.LeaderEpoch)
	case state.Leader == self && !slices.Contains(state.ISR, self):
		return fmt.Errorf("leader %d is not in the ISR %v", self, state.ISR)
	}
	return nil
}

// reconcile runs after every change to the metadata or the log. It gives the replica the
// role that the metadata asks for, if the log allows, or passes the change on to its role.
func (r *Replica) reconcile() {
	if r.health == opening && r.log.Ready() {
		r.setHealth(healthy)
	}
	if r.online() && !r.logChecked {
		r.checkRecoveredLog()
	}
	leadsHere := r.state.Leader == r.manager.Self
	leadsElsewhere := !leadsHere && r.state.Leader != ids.NoNode
	if leadsElsewhere && (r.health == damaged || r.online() && r.log.Repaired()) {
		r.replaceDamagedLog()
	}
	switch {
	case !r.online():
	case r.leader != nil:
		r.leader.handleLogChange()
	case r.follower != nil:
		r.follower.maybeFetch()
	case r.steppedDown():
		r.maybeAskForElection()
	case r.state.Leader == r.manager.Self:
		r.becomeLeader()
	case r.state.Leader != ids.NoNode:
		r.becomeFollower()
	}
}

// checkRecoveredLog keeps a log from any role if it does not fit the metadata, or has been repaired.
func (r *Replica) checkRecoveredLog() {
	switch {
	case r.log.LatestEpoch() > r.state.LeaderEpoch:
		r.afterBackup = r.manager.DataDirIsNewer
		r.handleLogFailure(&log.Damage{File: r.log.Path(), Offset: r.log.NextOffset() - 1, Cause: fmt.Sprintf(
			"it has leader epoch %d, and the metadata only %d: they are from different times or clusters", r.log.LatestEpoch(), r.state.LeaderEpoch)})
	case r.log.Repaired() && r.manager.Guard.Enabled(repairedIsNotWhole):
		r.logChecked, r.health = true, reportingFailure
		r.manager.Env.Log.Warn("a replica is out of service until the controller knows that its log was repaired", "topic", r.topic, "partition", r.id.Index)
		r.manager.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Damaged: true}, func() {
			if !r.log.Ready() { // it has failed meanwhile
				r.scheduleReopen()
			} else if r.health == reportingFailure {
				r.health = healthy
				r.reconcile()
			}
		})
	default:
		if r.logChecked = true; r.log.Repaired() {
			r.log.AcceptRepair()
		}
	}
}

func (r *Replica) name() string { return fmt.Sprintf("%s-%d", r.topic, r.id.Index) }

// online reports whether the log can be read and written. While it is being truncated, it cannot.
func (r *Replica) online() bool { return r.health == healthy && r.log.Ready() }

func (r *Replica) inISR(node ids.Node) bool { return slices.Contains(r.state.ISR, node) }

func (r *Replica) underMinISR() bool { return len(r.state.ISR) < r.minISR }

// checkDiskSpace returns an API error while the disk is too full for more of this topic's records.
func (r *Replica) checkDiskSpace() error {
	if slices.Contains(r.manager.reserveTopics, r.topic) {
		return r.manager.Logs.CheckSpaceForInternalTopics()
	}
	return r.manager.Logs.CheckSpace()
}

func (r *Replica) setHealth(health health) {
	if m := r.manager; r.health == opening {
		m.opening--
		m.Env.Clock.Soon(m.maybeReportOpened)
	}
	r.health = health
}

func (r *Replica) dropRole() {
	leader, follower := r.leader, r.follower
	r.leader, r.follower = nil, nil
	if leader != nil {
		leader.resign()
	}
	if follower != nil {
		follower.stop()
	}
}

// handleLogFailure takes the replica out of service. The log may have lost records that
// it was counted as holding, so the replica takes no role, even if it is elected
// meanwhile, until the metadata has stopped trusting it.
func (r *Replica) handleLogFailure(err error) {
	m := r.manager
	m.Guard.Cover(markLogFailed)
	m.Env.Log.Error("a replica is out of service", "topic", r.topic, "partition", r.id.Index, "cause", err)
	r.setHealth(reportingFailure)
	r.dropRole()
	if _, isDamage := errors.AsType[*log.Damage](err); isDamage {
		m.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Damaged: true}, r.awaitLeaderToCopy)
	} else {
		m.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Synced: !r.log.MayHaveUsedWriteCaching()}, r.scheduleReopen)
	}
}

// scheduleReopen has a log recovered after an I/O error, which may have been a passing one.
func (r *Replica) scheduleReopen() {
	if r.health != reportingFailure {
		return
	}
	r.health = awaitingReopen
	r.reopenTimer = r.manager.Env.Clock.After(min(firstReopenDelay<<min(r.failures, 10), maxReopenDelay), func() {
		r.health = healthy
		r.log.Reopen()
		r.reconcile()
	})
	r.failures++
}

// awaitLeaderToCopy leaves a damaged log as it is until the partition has another leader.
func (r *Replica) awaitLeaderToCopy() {
	if r.health != reportingFailure {
		return
	}
	r.health = damaged
	if r.reconcile(); r.health == damaged {
		r.manager.Env.Log.Error("a damaged replica has no leader to copy from: if no other replica returns, stop the node, and put its files back or run quipu log repair",
			"topic", r.topic, "partition", r.id.Index)
	}
}

// replaceDamagedLog begins an empty log, to be filled from the leader. It sets the damaged one
// aside, whose sound parts may be the only copy if the leader's log turns out to be damaged too.
func (r *Replica) replaceDamagedLog() {
	r.manager.Guard.Cover(markDamagedReplaced)
	r.manager.Env.Log.Warn("copying a damaged replica anew", "topic", r.topic, "partition", r.id.Index, "leader", r.state.Leader)
	r.health, r.wasReset, r.afterBackup = healthy, true, false
	if err := r.log.TruncateFullyAndStartAt(0, nil, log.SetAside); err != nil {
		r.handleLogFailure(err)
	}
}

func (r *Replica) close() {
	if r.online() {
		r.boundsAtClose = new(r.bounds())
	}
	r.setHealth(closed)
	delete(r.manager.steppedDown, r.id)
	r.dropRole()
	if r.reopenTimer != nil {
		r.reopenTimer.Stop()
	}
}

// logWatcher passes a log's events to its replica.
type logWatcher struct{ *Replica }

func (w logWatcher) Changed() { w.reconcile() }

func (w logWatcher) Failed(err error) {
	if w.health == opening || w.health == healthy {
		w.handleLogFailure(err)
	}
}
