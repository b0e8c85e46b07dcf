package sim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"quipu/core"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/invariants/replicas"
)

// watch shows the checkers what the broker believes, after each turn of its loop.
func (n *node) watch() {
	n.view = n.broker.ViewReusing(n.view)
	r, view := n.run, &n.view
	if view.Controller == n.id && n.controller != n.id {
		r.controller = n.id
		r.result.ControllerElections++
	}
	n.controller = view.Controller
	if view.Image != nil && view.Applied != n.applied {
		n.applied = view.Applied
		before, now := r.replicas.LatestMetadata().Partitions, r.describe(view)
		if now.Applied > r.replicas.LatestMetadata().Applied {
			r.tellChanges(before, now.Partitions)
		}
		r.report(r.replicas.MetadataApplied(n.id, now))
	}
	if view.Voting && n.votingSince == 0 {
		n.votingSince = view.Applied
	}
	if view.Registered && !n.registered {
		n.registered = true
		n.checkRegistration()
		r.replicas.NodeRegistered(n.id)
	}
	n.states = n.states[:0]
	for i := range view.Replicas {
		v := &view.Replicas[i]
		n.states = append(n.states, replicas.ReplicaState{
			Partition: v.Partition, Ready: v.Ready, Failed: v.Failed, Closed: v.Closed, Leading: v.Leading, LeaderEpoch: v.LeaderEpoch,
			LogStartOffset: v.LogStartOffset, LastStableOffset: v.LastStableOffset, HighWatermark: v.HighWatermark, LogEndOffset: v.LogEndOffset,
			EpochStartOffset: v.EpochStartOffset, WaitsFor: v.MaximalISR,
		})
	}
	if r.world.Tracing() {
		r.tellOffsets(n)
		n.draw()
	}
	r.report(r.replicas.ObserveReplicas(n.id, n.Wall(), n.states))
}

// describe copies a node's metadata into the checkers' plain data.
func (r *run) describe(view *core.View) replicas.Metadata {
	m := replicas.Metadata{Applied: view.Applied, AvailableRacks: openRacks(view.Image), InitialFeatureLevel: view.Image.Level() == feature.Initial}
	for _, n := range view.Image.Nodes() {
		m.Nodes = append(m.Nodes, replicas.NodeState{ID: n.ID, Epoch: n.Epoch, Fenced: n.Fenced, Stopping: n.InControlledShutdown})
	}
	for _, topic := range view.Image.Topics() {
		terms := r.termsOf(view.Image, topic)
		for i, p := range topic.Partitions {
			id := ids.Partition{Topic: topic.ID, Index: int32(i)}
			terms.MinISR = view.Image.MinISR(id)
			m.Partitions = append(m.Partitions, replicas.PartitionState{
				ID: id, Name: topic.Name + "-" + strconv.Itoa(i), TopicConfig: terms,
				Replicas: p.Replicas, ISR: p.ISR, Eligible: p.ELR, LastKnown: p.LastKnownELR, Restarted: p.RestartedELR, Stale: p.Stale,
				Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, LossEpoch: p.PossibleLossEpoch,
			})
		}
	}
	return m
}

// termsOf resolves a topic's settings once. No plan changes those that matter here during a run.
func (r *run) termsOf(image *meta.Image, topic *meta.Topic) replicas.TopicConfig {
	terms, ok := r.terms[topic.ID]
	if !ok {
		s := r.settings.Topic(image.Defaults, topic.Settings)
		_, toggled := topic.Settings["write.caching"] // where a topic has it, an admin may change it
		terms = replicas.TopicConfig{
			Durable: !s.WriteCaching && !toggled || s.FlushMessages == 1, Unclean: s.UncleanLeaderElection, Compacted: s.Compact, RetentionMs: -1, RetentionBytes: -1,
			DeleteRetentionMs: s.DeleteRetentionMs, Recreated: topic.InheritedProducersBelow > 0, ProducersExpire: r.producersExpire(),
		}
		if s.Delete {
			terms.RetentionMs, terms.RetentionBytes = s.RetentionMs, s.RetentionBytes
		}
		r.terms[topic.ID] = terms
	}
	return terms
}

// producersExpire reports whether a run, with its jumps of the clock, can outlast a producer's state.
func (r *run) producersExpire() bool { return r.settings.ProducerIDExpiration < 24*time.Hour }

// tellChanges counts elections, and notes each change of leader or ISR.
func (r *run) tellChanges(before, now []replicas.PartitionState) {
	for _, p := range now {
		var old replicas.PartitionState
		if i := slices.IndexFunc(before, func(q replicas.PartitionState) bool { return q.ID == p.ID }); i >= 0 {
			old = before[i]
		}
		if old.Name != "" && p.Leader != ids.NoNode && p.Leader != old.Leader {
			r.result.Elections++
		}
		if r.world.Tracing() && describeRoles(p) != describeRoles(old) {
			r.world.Tracef("metadata", "%s", describeRoles(p))
		}
	}
}

func describeRoles(p replicas.PartitionState) string {
	text := fmt.Sprintf("%s: epoch %d, leader %d, ISR %v of %v", p.Name, p.LeaderEpoch, p.Leader, p.ISR, p.Replicas)
	if len(p.Eligible)+len(p.LastKnown) > 0 {
		text += fmt.Sprintf(", eligible %v, last known %v", p.Eligible, p.LastKnown)
	}
	if len(p.Stale) > 0 {
		text += fmt.Sprintf(", stale %v", p.Stale)
	}
	if p.LossEpoch == p.LeaderEpoch {
		text += ", records may be lost"
	}
	return text
}

// repeatInterval is how often the story repeats a node's mark, or mentions a
// replica that is merely growing.
const repeatInterval = 500 * time.Millisecond

func (r *run) tellMark(n *node, mark *guard.Mark) {
	if last, ok := n.toldMarks[mark]; !ok || r.world.Now() >= last+repeatInterval {
		n.toldMarks[mark] = r.world.Now()
		r.world.Tracef(n.Name(), "mark: %s", mark.Name)
	}
}

// told is what the story last said of a replica, and when.
type told struct {
	replicas.ReplicaState
	at time.Duration
	// seen is the log's end when last looked at.
	seen ids.Offset
}

// tellOffsets notes each replica whose role has changed or whose log has shrunk,
// and now and then one that has grown.
func (r *run) tellOffsets(n *node) {
	for _, p := range r.replicas.LatestMetadata().Partitions {
		i := slices.IndexFunc(n.states, func(s replicas.ReplicaState) bool { return s.Partition == p.ID && s.Ready })
		if i < 0 {
			continue
		}
		s, last := n.states[i], n.told[p.ID]
		news := !last.Ready || s.Leading != last.Leading || s.LeaderEpoch != last.LeaderEpoch || s.LogEndOffset < last.seen
		moved := s.LogStartOffset != last.LogStartOffset || s.HighWatermark != last.HighWatermark || s.LogEndOffset != last.LogEndOffset
		if news || moved && r.world.Now() >= last.at+repeatInterval {
			role := map[bool]string{true: "leads", false: "has"}[s.Leading]
			r.world.Tracef(n.Name(), "%s %s in epoch %d: start %d, watermark %d, end %d", role, p.Name, s.LeaderEpoch, s.LogStartOffset, s.HighWatermark, s.LogEndOffset)
			last = told{ReplicaState: s, at: r.world.Now()}
		}
		last.seen = s.LogEndOffset
		n.told[p.ID] = last
	}
}
