package report

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
)

func TestAViolationIsPlacedAfterWhatLedToIt(t *testing.T) {
	r := NewRecorder()
	r.RecordNode(0, Node{ID: 1, Up: true})
	roles := func(at time.Duration, leader ids.Node, epoch ids.LeaderEpoch, isr ...ids.Node) {
		m := &replicas.Metadata{Applied: uint64(at) + 1}
		for i, name := range []string{"orders-1", "orders-12"} {
			m.Partitions = append(m.Partitions, replicas.PartitionState{
				ID: ids.Partition{Index: int32(i)}, Name: name, Leader: leader, LeaderEpoch: epoch, ISR: isr,
			})
		}
		r.RecordMetadata(at, m)
	}
	roles(0, 1, 0, 1, 2)
	r.RecordFault("n1", time.Second, time.Minute, "cut to n2")
	r.RecordFault("n1", time.Second, time.Minute, "cut to n3")
	roles(2*time.Second, 2, 1, 2, 3)
	roles(3*time.Second, 2, 1, 2, 3)
	r.RecordFault("n1", 5*time.Second, 5*time.Second, "crash")
	timeline, err := r.Finish(9*time.Second, &invariants.Violation{Promise: "p", Detail: "orders-1: asked at 3.5s, told at 4s"})
	if err != nil {
		t.Fatal(err)
	}
	want := &Violation{Promise: "p", Detail: "orders-1: asked at 3.5s, told at 4s", At: 4 * time.Second, Partition: "orders-1", Causes: []Event{
		{time.Second, FaultSource, "n1: cut to n2, n3, still in force"},
		{2 * time.Second, MetadataSource, "orders-1 elects n2 in epoch 1, drops n1 from its ISR, takes n3 into its ISR"},
	}}
	if diff := cmp.Diff(want, timeline.Violation); diff != "" {
		t.Error(diff)
	}
}

func TestALongTraceKeepsItsFaultsAndTheLinesBeforeTheViolation(t *testing.T) {
	long := &Timeline{End: 20 * maxEvents, Violation: &Violation{At: 10 * maxEvents}}
	for at := range long.End {
		long.Events = append(long.Events, Event{At: at, Who: "n1"})
	}
	long.Events[7].Who = FaultSource
	shown, omitted := long.downsampled()
	if len(shown.Events) > maxEvents+2 || omitted != len(long.Events)-len(shown.Events) {
		t.Errorf("%d lines are kept, and %d are said to be left out", len(shown.Events), omitted)
	}
	for _, at := range []time.Duration{7, long.Violation.At - 1, long.Violation.At - 2} {
		if !slices.Contains(shown.Events, long.Events[at]) {
			t.Errorf("line %d is left out", at)
		}
	}
}
