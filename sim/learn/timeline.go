package learn

import (
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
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
	view := n.View()
	if view.Image != nil {
		metadata := cluster.Metadata(&view, nil)
		// The recorder keeps only the newest metadata, and each scene's cluster counts from zero.
		metadata.Applied += uint64(p.clusters) << 32
		p.recorder.RecordMetadata(p.world.Now(), &metadata)
	}
	p.recorder.RecordNode(p.world.Now(), report.Node{
		ID: n.ID, Up: n.Up(), Controller: view.Controller == n.ID, Replicas: cluster.AppendReplicaStates(nil, &view), Storage: n.Storage,
	})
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
