package sim

import (
	"slices"
	"time"

	"quipu/sim/report"
	"quipu/sim/world"
)

// Record is [Run], and gives the run's timeline too. The result is the same.
func Record(plan *Plan, options Options) (Result, *report.Timeline, error) {
	recorder, trace := report.NewRecorder(), options.Trace
	var last time.Duration
	options.recorder, options.Trace = recorder, func(e world.TraceEntry) {
		last = e.At
		recorder.RecordTrace(e)
		if trace != nil {
			trace(e)
		}
	}
	result, err := Run(plan, options)
	if err != nil {
		return result, nil, err
	}
	// A run's last line tells of its violation, or of the last node's stop.
	timeline, err := recorder.Finish(last, result.Violation)
	return result, timeline, err
}

// drawStart shows the recorder, if there is one, the nodes and the clients.
func (r *run) drawStart() {
	if recorder := r.options.recorder; recorder != nil {
		r.clients.Observe = recorder.RecordRequest
		for _, n := range r.nodes {
			n.draw()
		}
	}
}

// draw shows the recorder, if there is one, the node as it is now.
func (n *node) draw() {
	if r := n.run; r.options.recorder != nil {
		r.options.recorder.RecordMetadata(r.world.Now(), r.replicas.LatestMetadata())
		r.options.recorder.RecordNode(r.world.Now(), report.Node{
			ID: n.id, Up: n.Up(), Controller: n.controller == n.id, Replicas: n.states, Storage: n.storage,
		})
	}
}

// draw shows the recorder, if there is one, a blow that has just struck.
func (b blow) draw() {
	if b.options.recorder == nil {
		return
	}
	now, text := b.world.Now(), string(b.Kind)
	end := now + b.lasts()
	instant := []Kind{Crash, PowerLoss, Stop, Upgrade, Backup, Break, DiskError, SyncError, Flip, Spoil, FlipRaft, ClockJump}
	switch {
	case slices.Contains(instant, b.Kind) || slices.Contains(dataDirFaults, b.Kind):
		end = now // The time for which a node is down shows in its lane.
	case b.Kind == Pause || b.Kind == Stall: // Healing does not end these.
	default:
		end = max(now, min(end, time.Duration(b.plan.Duration)))
	}
	if b.to != "" {
		text += " to " + b.to
	}
	b.options.recorder.RecordFault(b.from, now, end, text)
	if b.node != nil {
		b.node.draw()
	}
}
