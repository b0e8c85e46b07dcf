package replica

import (
	"errors"
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/replication/isr"
)

// A leader gives up its partition in one of two ways. It hands over by asking the controller for
// a named successor, and leads until that is applied. It steps down at once and by itself,
// where it cannot count on the controller or on its own disk.

var (
	markHandsOver   = guard.NewMark("replica: a leader that can take no writes hands over")
	markStepsDown   = guard.NewMark("replica: a leader steps down without being told")
	markNotReplaced = guard.NewMark("replica: a leader that stepped down finds that nobody has replaced it")
)

// handOver names an electable follower to succeed the leader, if enough others could take writes.
// A silent follower may be dead and not yet fenced, so it first asks which nodes the controller hears.
func (d *stallDetector) handOver(why string) {
	l, r, m := d.leader, d.leader.replica, d.leader.manager
	if d.handingOver || l.chooseSuccessor(func(ids.Node) bool { return true }) == nil {
		return
	}
	d.handingOver = true
	m.Cluster.DescribeQuorum(func(quorum *meta.QuorumStatus, err error) {
		if d.handingOver = false; err != nil || l.resigned {
			return
		}
		successor := l.chooseSuccessor(func(node ids.Node) bool { return quorum.HeardFrom(node, m.Settings.ElectionTimeout) })
		if successor == nil {
			return
		}
		m.Guard.Cover(markHandsOver)
		m.Env.Log.Warn("handing over a partition that can take no writes here", "topic", r.topic, "partition", r.id.Index, "to", *successor, "why", why)
		proposal := meta.ISRProposal{Partition: r.id, LeaderEpoch: l.epoch, PartitionEpoch: r.state.PartitionEpoch, Successor: successor, HighWatermark: l.HighWatermark()}
		for _, node := range r.state.ISR {
			proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: node})
		}
		// The proposal adds nobody to the ISR, so the maximal ISR stays. If it fails, a later check tries again.
		d.handingOver = true
		m.Cluster.AlterPartition(proposal, func(meta.ISROutcome) { d.handingOver = false })
	})
}

// chooseSuccessor gives an electable follower, if min.insync.replicas followers are alive and have disk space. Otherwise it gives nil.
func (l *Leader) chooseSuccessor(alive func(ids.Node) bool) *ids.Node {
	var able []ids.Node
	for _, f := range l.followers {
		if l.manager.Cluster.Image().Node(f.Node).Available() && alive(f.Node) && (!f.Fetching || !f.DiskFull) {
			able = append(able, f.Node)
		}
	}
	i := slices.IndexFunc(able, l.replica.isElectable)
	if i < 0 || len(able) < l.replica.minISR {
		return nil
	}
	return &able[i]
}

// isElectable reports whether a node is in the ISR, or among the eligible leader replicas.
func (r *Replica) isElectable(node ids.Node) bool {
	return r.inISR(node) || slices.Contains(r.state.ELR, node)
}

// likelyReplaced reports that the node is cut off from the controller, and that a replica
// which could be elected no longer fetches from it. That one may well be the leader by now.
// A follower that the leader has proposed for the ISR counts, since the node would not hear that it was accepted.
func (l *Leader) likelyReplaced() bool {
	return l.manager.Cluster.CutOff() && slices.ContainsFunc(l.followers, func(f isr.Follower) bool {
		return !f.Fetching && (l.replica.isElectable(f.Node) || slices.Contains(l.proposer.pendingAdds, f.Node))
	})
}

func (l *Leader) maybeStepDownWhenCutOff() {
	if !l.likelyReplaced() {
		return
	}
	l.manager.Env.Clock.Soon(func() { // the caller still needs the role
		if !l.resigned && l.likelyReplaced() {
			l.replica.stepDown("it is cut off from the controller, and from a replica that could be elected")
		}
	})
}

// stepDown stops leading for the rest of this leader epoch. It is for a node that may never hear
// of its replacement, and whose clients would wait for as long as it answers them. It does nothing
// if no other replica is known to be electable. Nor does it at the first feature level, whose elections
// would take the failure report that follows for lost data: there, turnsClientsAway has to do.
func (r *Replica) stepDown(why string) {
	m := r.manager
	if len(r.state.ISR)+len(r.state.ELR) == 1 || m.Cluster.Image().Level() < feature.Durability {
		return
	}
	m.Guard.Cover(markStepsDown)
	if len(m.steppedDown) == 0 {
		m.Env.Log.Warn("stepping down as the leader of partitions, and sending their clients elsewhere", "first", r.name(), "why", why)
	}
	m.steppedDown[r.id] = false
	r.dropRole()
	r.maybeAskForElection()
}

// maybeAskForElection has a replica that stepped down report that, once the node's metadata is
// current. It cannot just lead again, having forgotten which changes of the ISR it had proposed.
func (r *Replica) maybeAskForElection() {
	m := r.manager
	if asked := m.steppedDown[r.id]; !asked && !m.Cluster.CutOff() {
		m.Guard.Cover(markNotReplaced)
		m.steppedDown[r.id] = true
		m.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Synced: true}, func() {})
	}
}

func (r *Replica) steppedDown() bool {
	_, found := r.manager.steppedDown[r.id]
	return found
}

// turnsClientsAway reports that the metadata's leader is cut off, and either its log has failed or it has likely been replaced.
func (r *Replica) turnsClientsAway() bool {
	if r.leader == nil {
		return r.manager.Cluster.CutOff()
	}
	return r.leader.likelyReplaced()
}

// SteppedDown reports that clients should not be sent to this node for a partition, whatever its
// metadata says.
func (m *Manager) SteppedDown(p ids.Partition) bool {
	r := m.replicas[p]
	return r != nil && (r.steppedDown() || r.state.Leader == m.Self && r.turnsClientsAway())
}

// MayBeReplaced reports that other nodes may well lead what this node's metadata says that it does.
func (m *Manager) MayBeReplaced() bool { return m.Cluster.CutOff() || len(m.steppedDown) > 0 }

// LeadsAny reports that some partition's clients are still served here.
func (m *Manager) LeadsAny() bool {
	return slices.ContainsFunc(m.sortedReplicas(), func(r *Replica) bool { return r.leader != nil && !r.turnsClientsAway() })
}

func (m *Manager) noteStalledDisk(r *Replica) {
	if m.DiskError() == nil {
		m.Env.Log.Error("the disk has completed no write for some time", "first", r.name(), "for", m.Settings.StallTimeout()*diskStallChecks/stallChecks)
		m.stalled, m.stalledAt = r, r.log.DurableEndOffset()
	}
}

// DiskError is not nil while a write that has stalled has yet to end.
func (m *Manager) DiskError() error {
	if r := m.stalled; r != nil && r.health == healthy && r.log.DurableEndOffset() == m.stalledAt && m.stalledAt < r.log.NextOffset() {
		return errors.New("the node's disk completes no writes")
	}
	m.stalled = nil
	return nil
}
