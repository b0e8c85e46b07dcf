package replica

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/storage/log"
)

// repairedIsNotWhole: a log that was repaired counts as damaged, unless no replica has a
// better one. It ends where it did before, so it would otherwise stay in the ISR, and as
// a leader hide the records that the other replicas still have.
var repairedIsNotWhole = guard.NewRule(39, "repaired-is-not-whole", "Protocol-Aware Recovery (FAST 2018)")

var (
	markLogFailed = guard.NewMark("replica: a log failed and the replica resigned")
	markMends     = guard.NewMark("replica: a damaged log is replaced by the leader's")
)

// The wait before a failed log is opened again doubles from the first of these
// to the second, so that a disk which stays bad is not hammered.
const firstReopenDelay, maxReopenDelay = 100 * time.Millisecond, 10 * time.Second

// health is whether a replica may take the role that the metadata gives it.
type health uint8

const (
	opening   health = iota // its log is in its first recovery
	healthy                 // it may
	resigning               // its log has failed, and the metadata may still trust it
	resigned                // the metadata knows, and the log waits to be opened again
	damaged                 // the metadata knows, and the log waits for a good copy to replace it
	closed
)

// Replica is one partition's copy on this node. It leads, follows or waits.
type Replica struct {
	set      *Manager
	id       ids.Partition
	topic    string
	log      *log.Log
	settings *settings.Topic
	state    *meta.Partition
	minISR   int
	// inheritedBelow bounds the producers that may have written to an earlier topic of this name.
	inheritedBelow ids.Producer

	health   health
	failures int
	reopen   env.Timer
	// examined is set once the log has been looked at after its first recovery.
	examined bool
	// startedOver is set from when the log is discarded until it is in the ISR again.
	startedOver bool
	// leftAt is where the log stood when it was closed, if it was in service then.
	leftAt *Bounds

	// At most one of these is set, and it is for state.LeaderEpoch.
	leader   *Leader
	follower *follower
}

func openReplica(set *Manager, id ids.Partition, topic *meta.Topic, resolved *settings.Topic) *Replica {
	r := &Replica{set: set, id: id, topic: topic.Name, inheritedBelow: topic.InheritedProducersBelow, settings: resolved}
	r.log = set.Logs.Open(id, topic.Name, resolved, logWatcher{r})
	set.opening++
	return r
}

// update takes everything that the metadata says of the partition, in one step:
// an old ISR must never be judged by a new minimum.
func (r *Replica) update(state *meta.Partition, resolved *settings.Topic, minISR int) {
	before := r.state
	r.state, r.minISR = state, minISR
	r.startedOver = r.startedOver && !slices.Contains(state.ISR, r.set.Self)
	if resolved != r.settings {
		r.settings = resolved
		r.log.Configure(resolved)
	}
	if before != nil && (before.LeaderEpoch != state.LeaderEpoch || before.Leader != state.Leader) {
		r.dropRole()
		delete(r.set.steppedDown, r.id)
	}
	if r.leader != nil && before.PartitionEpoch != state.PartitionEpoch {
		r.leader.isr.committed()
	}
	r.act()
}

// act takes up the replica's role if it can, and lets the role do what is due.
func (r *Replica) act() {
	if r.health == opening && r.log.Ready() {
		r.setHealth(healthy)
	}
	if r.usable() && !r.examined {
		r.examine()
	}
	if flawed := r.health == damaged || r.usable() && r.log.Repaired(); flawed && r.state.Leader != ids.NoNode && r.state.Leader != r.set.Self {
		r.mend()
	}
	if !r.usable() {
		return
	}
	switch {
	case r.leader != nil:
		r.leader.logChanged()
	case r.follower != nil:
		r.follower.proceed()
	case r.steppedDown():
		r.askForElection()
	case r.state.Leader == r.set.Self:
		lead(r)
	case r.state.Leader != ids.NoNode:
		follow(r)
	}
}

// examine looks once at a log that has been recovered, before it is given any role.
func (r *Replica) examine() {
	switch {
	case r.log.LatestEpoch() > r.state.LeaderEpoch:
		r.fail(&log.Damage{File: r.log.Path(), Offset: r.log.NextOffset() - 1, Cause: fmt.Sprintf(
			"it has leader epoch %d, and the metadata only %d: they are from different times or clusters", r.log.LatestEpoch(), r.state.LeaderEpoch)})
	case r.log.Repaired() && r.set.Guard.Holds(repairedIsNotWhole):
		r.examined, r.health = true, resigning
		r.set.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Damaged: true}, func() {
			if !r.log.Ready() { // it has failed meanwhile
				r.reopenLater()
			} else if r.health == resigning {
				r.health = healthy
				r.act()
			}
		})
	default:
		if r.examined = true; r.log.Repaired() {
			r.log.AcceptRepair()
		}
	}
}

func (r *Replica) name() string { return fmt.Sprintf("%s-%d", r.topic, r.id.Index) }

func (r *Replica) usable() bool { return r.health == healthy && r.log.Ready() }

// room refuses while the disk is too full for more of this topic's records.
func (r *Replica) room() error {
	if slices.Contains(r.set.bookkeeping, r.topic) {
		return r.set.Logs.CheckSpaceForInternalTopics()
	}
	return r.set.Logs.CheckSpace()
}

func (r *Replica) setHealth(now health) {
	if r.health == opening {
		r.set.opening--
		r.set.Env.Clock.Soon(r.set.reportOpened)
	}
	r.health = now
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

// fail takes the replica out of service. The log may have lost records that it
// was counted as holding, so it does nothing, even if it is elected meanwhile,
// until the metadata has stopped trusting it.
func (r *Replica) fail(err error) {
	r.set.Guard.Reach(markLogFailed)
	r.set.Env.Log.Error("a replica is out of service", "topic", r.topic, "partition", r.id.Index, "cause", err)
	r.setHealth(resigning)
	r.dropRole()
	if _, isDamage := errors.AsType[*log.Damage](err); isDamage {
		r.set.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Damaged: true}, r.awaitGoodCopy)
	} else {
		r.set.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Synced: !r.log.MayHaveUsedWriteCaching()}, r.reopenLater)
	}
}

func (r *Replica) reopenLater() {
	if r.health == resigning {
		r.health = resigned
		r.reopen = r.set.Env.Clock.After(min(firstReopenDelay<<min(r.failures, 10), maxReopenDelay), r.recover)
		r.failures++
	}
}

func (r *Replica) awaitGoodCopy() {
	if r.health != resigning {
		return
	}
	r.health = damaged
	if r.act(); r.health == damaged {
		r.set.Env.Log.Error("a damaged replica has no leader to copy from: if no other replica returns, stop the node, and put its files back or run quipu log repair",
			"topic", r.topic, "partition", r.id.Index)
	}
}

// mend sets a damaged log aside, now that there is a leader to copy from. Its sound
// parts may still be the only copy, if the leader's log turns out to be damaged too.
func (r *Replica) mend() {
	r.set.Guard.Reach(markMends)
	r.set.Env.Log.Warn("copying a damaged replica anew", "topic", r.topic, "partition", r.id.Index, "leader", r.state.Leader)
	r.health, r.startedOver = healthy, true
	if err := r.log.TruncateFullyAndStartAt(0, nil, log.SetAside); err != nil {
		r.fail(err)
	}
}

func (r *Replica) recover() {
	r.health = healthy
	r.log.Reopen()
	r.act()
}

func (r *Replica) close() {
	if r.usable() {
		r.leftAt = new(r.bounds())
	}
	r.setHealth(closed)
	delete(r.set.steppedDown, r.id)
	r.dropRole()
	if r.reopen != nil {
		r.reopen.Stop()
	}
}

// logWatcher is a replica as its log sees it.
type logWatcher struct{ *Replica }

func (w logWatcher) Changed() { w.act() }

func (w logWatcher) Failed(err error) {
	if w.health == opening || w.health == healthy {
		w.fail(err)
	}
}
