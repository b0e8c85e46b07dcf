package operator

import (
	"fmt"
	"slices"

	"quipu/core"
	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
)

// PromiseFigures is broken by a metric, a console page or a readiness probe that is untrue.
const PromiseFigures = "what a node tells its operator is true"

// CheckFigures compares what a node reports with its state. It changes nothing.
func CheckFigures(n *cluster.Node) *invariants.Violation {
	view := n.View()
	if !view.Registered || n.Broker().Monitor() == nil {
		return nil
	}
	m := n.Broker().Monitor()
	metadata := cluster.Metadata(&view, nil)
	for _, why := range []string{whyLayoutIsWrong(m.Layout(), &metadata), whyReportIsWrong(m.Report(), &view)} {
		if why != "" {
			return invariants.Broken(PromiseFigures, "node %d %s", n.ID, why)
		}
	}
	fenced := slices.ContainsFunc(metadata.Nodes, func(s replicas.NodeState) bool { return s.ID == n.ID && (s.Fenced || s.Stopping) })
	if n.Broker().Readiness() == nil && (fenced || view.Controller == ids.NoNode || !n.Ready()) {
		return invariants.Broken(PromiseFigures, "node %d says that it is ready (fenced or stopping: %t, controller: %d, serving: %t)", n.ID, fenced, view.Controller, n.Ready())
	}
	return nil
}

func whyLayoutIsWrong(layout monitor.Layout, metadata *replicas.Metadata) string {
	shown := map[ids.Partition]monitor.Partition{}
	for _, topic := range layout.Topics {
		for i, p := range topic.Partitions {
			shown[topic.Partition(i)] = p
		}
	}
	if len(shown) != len(metadata.Partitions) || len(layout.Nodes) != len(metadata.Nodes) {
		return fmt.Sprintf("shows %d partitions and %d nodes, but has %d and %d", len(shown), len(layout.Nodes), len(metadata.Partitions), len(metadata.Nodes))
	}
	for _, state := range metadata.Partitions {
		factor, led := len(state.Replicas), state.Leader != ids.NoNode
		if state.From != nil {
			factor = len(state.From)
		}
		p := shown[state.ID]
		got := [...]bool{p.Offline(), p.Waits != "", p.UnderReplicated(), p.UnderMinISR()}
		if want := [...]bool{!led, !led, led && len(state.ISR) < factor, led && len(state.ISR) < state.AppliedMinISR}; got != want {
			return fmt.Sprintf("shows %s as offline, waiting, under-replicated, under its minimum: %v, but it has leader %d, ISR %v, %d replicas and a minimum of %d",
				state.Name, got, state.Leader, state.ISR, factor, state.AppliedMinISR)
		}
	}
	return ""
}

func whyReportIsWrong(report monitor.Report, view *core.View) string {
	var want monitor.Status
	for _, state := range cluster.AppendReplicaStates(nil, view) {
		want.Replicas++
		if state.Failed {
			want.Failed++
		}
		if state.Ready && state.Leading {
			want.Leading++
			want.Unstable = max(want.Unstable, state.HighWatermark-state.LastStableOffset)
		}
	}
	for _, topic := range report.Topics {
		want.Bytes += topic.Bytes
	}
	describe := func(s monitor.Status) string {
		return fmt.Sprintf("%d replicas of %d bytes, %d failed, %d led, and at most %d unstable offsets", s.Replicas, s.Bytes, s.Failed, s.Leading, s.Unstable)
	}
	if got, want := describe(report.Status), describe(want); got != want {
		return fmt.Sprintf("reports %s, but has %s", got, want)
	}
	if report.Voting != view.Voting {
		return fmt.Sprintf("reports that it votes: %t, but it is %t", report.Voting, view.Voting)
	}
	return ""
}
