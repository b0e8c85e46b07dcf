package watch

import (
	"fmt"
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
	"quipu/sim/report"
)

// repeatInterval is how often the trace repeats a node's mark, or mentions a
// replica that is merely growing.
const repeatInterval = 500 * time.Millisecond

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

func (w *Watcher) traceMark(n *cluster.Node, mark *guard.Mark) {
	traced := w.processes[cluster.Index(n.ID)].tracedMarks
	if last, ok := traced[mark]; !ok || w.world.Now() >= last+repeatInterval {
		traced[mark] = w.world.Now()
		w.world.Tracef(n.Name(), "mark: %s", mark.Name)
	}
}

// tracedReplica is what the trace last said of a replica, and when.
type tracedReplica struct {
	replicas.ReplicaState
	at time.Duration
	// previousEnd is the log end offset after the previous turn, traced or not.
	previousEnd ids.Offset
}

// traceOffsets mentions each replica whose role has changed or whose log was
// truncated, and now and then one whose offsets have advanced.
func (w *Watcher) traceOffsets(n *cluster.Node, seen *process) {
	for _, p := range w.Checker.LatestMetadata().Partitions {
		i := slices.IndexFunc(seen.replicas, func(s replicas.ReplicaState) bool { return s.Partition == p.ID && s.Ready })
		if i < 0 {
			continue
		}
		s, last := seen.replicas[i], seen.tracedReplicas[p.ID]
		important := !last.Ready || s.Leading != last.Leading || s.LeaderEpoch != last.LeaderEpoch || s.LogEndOffset < last.previousEnd
		advanced := s.LogStartOffset != last.LogStartOffset || s.HighWatermark != last.HighWatermark || s.LogEndOffset != last.LogEndOffset
		if important || advanced && w.world.Now() >= last.at+repeatInterval {
			verb := "has"
			if s.Leading {
				verb = "leads"
			}
			w.world.Tracef(n.Name(), "%s %s in epoch %d: log start %d, high watermark %d, log end %d",
				verb, p.Name, s.LeaderEpoch, s.LogStartOffset, s.HighWatermark, s.LogEndOffset)
			last = tracedReplica{ReplicaState: s, at: w.world.Now()}
		}
		last.previousEnd = s.LogEndOffset
		seen.tracedReplicas[p.ID] = last
	}
}

// RecordNode adds the node's present state to the timeline, if one is being recorded.
// Call it when a node changes outside a turn, as when its process ends.
func (w *Watcher) RecordNode(n *cluster.Node) {
	if w.recorder == nil {
		return
	}
	seen := &w.processes[cluster.Index(n.ID)]
	w.recorder.RecordMetadata(w.world.Now(), w.Checker.LatestMetadata())
	w.recorder.RecordNode(w.world.Now(), report.Node{
		ID: n.ID, Up: n.Up(), Controller: seen.controller == n.ID, Replicas: seen.replicas, Storage: n.Storage,
	})
}

// RecordFault adds a fault that begins now to the timeline, if one is being recorded.
func (w *Watcher) RecordFault(host string, until time.Duration, text string) {
	if w.recorder != nil {
		w.recorder.RecordFault(host, w.world.Now(), until, text)
	}
}
