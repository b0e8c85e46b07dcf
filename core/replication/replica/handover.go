package replica

import (
	"errors"
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

var (
	markHandsOver = guard.NewMark("replica: a leader that can take no writes hands over")
	markStepsDown = guard.NewMark("replica: a leader steps down without being told")
	markReturns   = guard.NewMark("replica: a leader that stepped down finds that nobody has replaced it")
)

// handOver names an electable follower to succeed the leader, if enough others could take writes.
// Followers that are silent may be dead and not yet fenced, so it asks the controller whom that hears.
func (w *stallWatch) handOver(why string) {
	l := w.leader
	r, set := l.replica, l.replica.set
	if w.handingOver || l.successor(func(ids.Node) bool { return true }) == nil {
		return
	}
	w.handingOver = true
	set.Cluster.DescribeQuorum(func(roll *meta.QuorumStatus, err error) {
		if w.handingOver = false; err != nil || l.resigned {
			return
		}
		to := l.successor(func(node ids.Node) bool { return roll.HeardFrom(node, set.Settings.ElectionTimeout) })
		if to == nil {
			return
		}
		set.Guard.Reach(markHandsOver)
		set.Env.Log.Warn("handing over a partition that can take no writes here", "topic", r.topic, "partition", r.id.Index, "to", *to, "why", why)
		proposal := meta.ISRProposal{Partition: r.id, LeaderEpoch: l.epoch, PartitionEpoch: r.state.PartitionEpoch, Successor: to, HighWatermark: l.HighWatermark()}
		for _, node := range r.state.ISR {
			proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: node})
		}
		// It adds nobody to the ISR, so there is nothing to wait for. If it fails, a later look tries again.
		w.handingOver = true
		set.Cluster.AlterPartition(proposal, func(meta.ISROutcome) { w.handingOver = false })
	})
}

// successor is an electable follower, if enough followers are alive and have room. Otherwise it is nil.
func (l *Leader) successor(alive func(ids.Node) bool) *ids.Node {
	r := l.replica
	var able []ids.Node
	for _, p := range l.followers {
		if r.set.Cluster.Image().Node(p.node).Available() && alive(p.node) && (p.fetch == nil || !p.fetch.Full) {
			able = append(able, p.node)
		}
	}
	i := slices.IndexFunc(able, func(node ids.Node) bool { return l.isr.has(node) || slices.Contains(r.state.ELR, node) })
	if i < 0 || len(able) < r.minISR {
		return nil
	}
	return &able[i]
}

// deserted reports that a replica which the controller could elect no longer fetches from this leader.
func (l *Leader) deserted() bool {
	return slices.ContainsFunc(l.followers, func(p *progress) bool {
		return p.fetch == nil && (l.isr.has(p.node) || slices.Contains(l.replica.state.ELR, p.node))
	})
}

// stepDown ends the replica's leading for this leader epoch. It is for a node that may never hear
// of its replacement, and whose clients would wait for as long as it answers them. It does nothing
// if no other replica could be elected. Nor does it at the first feature level, whose
// elections would take the resignation that follows for a loss: there, turnsClientsAway has to do.
func (r *Replica) stepDown(why string) {
	set := r.set
	if len(r.state.ISR)+len(r.state.ELR) == 1 || set.Cluster.Image().Level() < feature.Durability {
		return
	}
	set.Guard.Reach(markStepsDown)
	if len(set.steppedDown) == 0 {
		set.Env.Log.Warn("stepping down as the leader of partitions, and sending their clients elsewhere", "first", r.name(), "why", why)
	}
	set.steppedDown[r.id] = false
	r.dropRole()
	r.askForElection()
}

// askForElection has a replica that stepped down resign, once the node's metadata is current.
// It cannot just lead again, having forgotten which changes of the ISR it had proposed.
func (r *Replica) askForElection() {
	if set := r.set; !set.steppedDown[r.id] && !set.Cluster.CutOff() {
		set.Guard.Reach(markReturns)
		set.steppedDown[r.id] = true
		set.Cluster.ReportReplicaFailure(meta.ReplicaFailure{Partition: r.id, Synced: true}, func() {})
	}
}

// SteppedDown reports that clients should not be sent to this node for a partition, whatever its
// metadata says.
func (s *Manager) SteppedDown(p ids.Partition) bool {
	r := s.replicas[p]
	return r != nil && (r.steppedDown() || r.state.Leader == s.Self && r.turnsClientsAway())
}

// turnsClientsAway reports that a leader is cut off, and either its log has failed or it has likely been replaced.
func (r *Replica) turnsClientsAway() bool {
	return r.set.Cluster.CutOff() && (r.leader == nil || r.leader.deserted())
}

func (r *Replica) steppedDown() bool {
	_, is := r.set.steppedDown[r.id]
	return is
}

// MayBeReplaced reports that other nodes may well lead what this node's metadata says that it does.
func (s *Manager) MayBeReplaced() bool { return s.Cluster.CutOff() || len(s.steppedDown) > 0 }

// LeadsAny reports that some partition's clients are still served here.
func (s *Manager) LeadsAny() bool {
	return slices.ContainsFunc(s.sorted(), func(r *Replica) bool { return r.leader != nil && !r.turnsClientsAway() })
}

func (s *Manager) noteStalledDisk(r *Replica) {
	if s.DiskError() == nil {
		s.Env.Log.Error("the disk has completed no write for some time", "first", r.name(), "for", s.Settings.StallTimeout()*diskLooks/stallLooks)
		s.stalled, s.stalledAt = r, r.log.DurableEndOffset()
	}
}

// DiskError is not nil while a write that has stalled has yet to end.
func (s *Manager) DiskError() error {
	if r := s.stalled; r != nil && r.health == healthy && r.log.DurableEndOffset() == s.stalledAt && s.stalledAt < r.log.NextOffset() {
		return errors.New("the node's disk completes no writes")
	}
	s.stalled = nil
	return nil
}
