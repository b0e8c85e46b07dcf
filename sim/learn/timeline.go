package learn

import (
	"strconv"

	"quipu/core"
	"quipu/core/base/ids"
	"quipu/invariants/replicas"
	"quipu/sim/report"
)

// startRecording shows the recorder, if there is one, each node after each turn.
func (p *player) startRecording() {
	if p.recorder == nil {
		return
	}
	p.world.OnTrace(p.recorder.RecordTrace)
	if p.sceneTitle != "" {
		p.world.Tracef("lesson", "Scene: %s", p.sceneTitle)
	}
	for _, n := range p.nodes {
		n.AfterTurn = func() { p.recordNode(n) }
		p.recordNode(n)
	}
}

// stopRecording ends the scene's partitions, or they would seem to be emptied by the next scene's new disks.
func (p *player) stopRecording() {
	if p.recorder != nil {
		p.recorder.RecordMetadata(p.world.Now(), &replicas.Metadata{Applied: uint64(p.clusters+1)<<32 - 1})
	}
}

func (p *player) recordNode(n *node) {
	view := n.view()
	if view.Image != nil {
		p.recorder.RecordMetadata(p.world.Now(), p.metadata(view))
	}
	shown := report.Node{ID: n.id, Up: n.Up(), Controller: view.Controller == n.id, Storage: n.storage}
	for _, v := range view.Replicas {
		shown.Replicas = append(shown.Replicas, replicas.ReplicaState{
			Partition: v.Partition, Ready: v.Ready, Leading: v.Leading, LeaderEpoch: v.LeaderEpoch, LogStartOffset: v.LogStartOffset, HighWatermark: v.HighWatermark, LogEndOffset: v.LogEndOffset,
		})
	}
	p.recorder.RecordNode(p.world.Now(), shown)
}

func (p *player) metadata(view core.View) *replicas.Metadata {
	// The recorder keeps only the newest, and each scene's cluster counts from zero.
	m := &replicas.Metadata{Applied: uint64(p.clusters)<<32 + view.Applied}
	for _, topic := range view.Image.Topics() {
		for i, state := range topic.Partitions {
			m.Partitions = append(m.Partitions, replicas.PartitionState{
				ID: ids.Partition{Topic: topic.ID, Index: int32(i)}, Name: topic.Name + "-" + strconv.Itoa(i),
				Replicas: state.Replicas, ISR: state.ISR, Eligible: state.ELR, Leader: state.Leader, LeaderEpoch: state.LeaderEpoch,
			})
		}
	}
	return m
}

func (p *player) recordFault(host, text string) {
	if p.recorder == nil {
		return
	}
	p.recorder.RecordFault(host, p.world.Now(), p.world.Now(), text)
	for _, n := range p.nodes {
		p.recordNode(n)
	}
}
