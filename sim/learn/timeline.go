package learn

import (
	"strconv"

	"quipu/core"
	"quipu/core/ids"
	"quipu/invariants"
	"quipu/sim/report"
)

// startRecording shows the recorder, if there is one, each node after each turn.
func (p *play) startRecording() {
	if p.recorder == nil {
		return
	}
	p.world.Observe(p.recorder.Note)
	if p.scene != "" {
		p.world.Note("lesson", "Scene: %s", p.scene)
	}
	for _, n := range p.nodes {
		n.AfterTurn = func() { p.record(n) }
		p.record(n)
	}
}

// stopRecording ends the scene's partitions, or they would seem to be emptied by the next scene's new disks.
func (p *play) stopRecording() {
	if p.recorder != nil {
		p.recorder.Metadata(p.world.Now(), &invariants.Metadata{Applied: uint64(p.clusters+1)<<32 - 1})
	}
}

func (p *play) record(n *node) {
	view := n.view()
	if view.Image != nil {
		p.recorder.Metadata(p.world.Now(), p.metadata(view))
	}
	shown := report.Node{ID: n.id, Up: n.Up(), Controller: view.Controller == n.id, Storage: n.storage}
	for _, v := range view.Replicas {
		shown.Replicas = append(shown.Replicas, invariants.ReplicaState{
			Partition: v.Partition, Ready: v.Ready, Leading: v.Leading, LeaderEpoch: v.LeaderEpoch, Start: v.Start, HighWatermark: v.HighWatermark, End: v.End,
		})
	}
	p.recorder.Node(p.world.Now(), shown)
}

func (p *play) metadata(view core.View) *invariants.Metadata {
	// The recorder keeps only the newest, and each scene's cluster counts from zero.
	m := &invariants.Metadata{Applied: uint64(p.clusters)<<32 + view.Applied}
	for _, topic := range view.Image.Topics() {
		for i, state := range topic.Partitions {
			m.Partitions = append(m.Partitions, invariants.PartitionState{
				ID: ids.Partition{Topic: topic.ID, Index: int32(i)}, Name: topic.Name + "-" + strconv.Itoa(i),
				Replicas: state.Replicas, ISR: state.ISR, Eligible: state.Eligible, Leader: state.Leader, LeaderEpoch: state.LeaderEpoch,
			})
		}
	}
	return m
}

func (p *play) recordFault(host, text string) {
	if p.recorder == nil {
		return
	}
	p.recorder.Fault(host, p.world.Now(), p.world.Now(), text)
	for _, n := range p.nodes {
		p.record(n)
	}
}
