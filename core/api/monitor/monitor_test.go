package monitor_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/sim/rig"
	"quipu/sim/world"
)

func ask(cluster *rig.Cluster, to ids.Node, q monitor.Query) (answer *monitor.Result) {
	const from = 1
	cluster.Machine(from).Do(func() { cluster.Broker(from).Monitor().Query(to, q, func(a *monitor.Result) { answer = a }) })
	cluster.Await("an answer", func() bool { return answer != nil })
	return answer
}

func TestEveryQueryIsAnsweredOrFails(t *testing.T) {
	cluster := rig.Start(t, 3)
	topic := cluster.Dial(1).Create(rig.Topic("t", 3, 3))
	cluster.World.RunFor(time.Second)
	for to := range ids.Node(3) {
		a := ask(cluster, to+1, monitor.Query{ReplicasOf: []ids.Topic{topic}})
		if a.Failure != "" || len(a.Replicas) != 3 || a.Status.Leading != 1 || !a.Status.Voting {
			t.Errorf("node %d answered %+v", to+1, a)
		}
	}
	if a := ask(cluster, 2, monitor.Query{Page: &monitor.Position{}}); !strings.Contains(a.Failure, "cannot read") {
		t.Errorf("a page of no partition gave %+v", a)
	}
	cluster.Machine(3).Crash()
	for _, want := range []string{"node 3 did not answer within 3s", "node 3 is down"} {
		if got := ask(cluster, 3, monitor.Query{Status: true}).Failure; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAChangeIsLoggedOnceHoweverManyPartitionsItTouches(t *testing.T) {
	cluster := rig.Start(t, 3)
	cluster.Dial(1).Create(rig.Topic("t", 60, 3))
	cluster.World.RunFor(time.Second)
	var lines []string
	cluster.World.OnTrace(func(e world.TraceEntry) {
		if level, _, _ := strings.Cut(e.Text, " "); slices.Contains([]string{"INFO", "WARN", "ERROR"}, level) {
			message, _, _ := strings.Cut(e.Text, "=")
			lines = append(lines, message[:strings.LastIndexByte(message, ' ')])
		}
	})
	expect := func(what string, want ...string) {
		t.Helper()
		cluster.World.RunFor(30 * time.Second)
		slices.Sort(lines)
		if diff := cmp.Diff(want, lines); diff != "" {
			t.Errorf("the lines for %s (-want +got):\n%s", what, diff)
		}
		lines = nil
	}
	expect("a cluster at rest")

	const unreachable = "WARN cannot reach a node at its peer address: if it is running, check that this machine can resolve and connect to that, " +
		"or give the node another with --peer-advertise or in --voters"
	controller := cluster.Broker(1).View().Controller
	victim := controller%3 + 1
	cluster.Machine(victim).Crash()
	expect("a crash", "INFO fencing a node whose process has gone",
		"INFO this node now leads partitions", "INFO this node now leads partitions",
		"WARN a node's replicas are out of sync", "WARN a node's replicas are out of sync", unreachable, unreachable)

	cluster.Restart(victim)
	cluster.World.RunFor(30 * time.Second)
	if len(lines) > 12 || !slices.Contains(lines, "INFO a node has started") || !slices.Contains(lines, "INFO a node's replicas are in sync") {
		t.Errorf("a restart logged:\n%s", strings.Join(lines, "\n"))
	}
	var sum monitor.Changes
	for id := range ids.Node(3) {
		cluster.Machine(id + 1).Do(func() {
			changes := cluster.Broker(id + 1).Monitor().Report().Changes
			sum.ISRShrinks, sum.ISRExpands = sum.ISRShrinks+changes.ISRShrinks, sum.ISRExpands+changes.ISRExpands
		})
	}
	cluster.World.RunFor(time.Millisecond)
	if diff := cmp.Diff(monitor.Changes{ISRShrinks: 60, ISRExpands: 60}, sum); diff != "" {
		t.Errorf("the nodes' counts (-want +got):\n%s", diff)
	}
}

func TestAQueryForFirstRecordsIsBounded(t *testing.T) {
	cluster := rig.Start(t, 1)
	empty := monitor.Position{Partition: ids.Partition{Topic: cluster.Dial(1).Create(rig.Topic("t", 1, 1))}}
	cluster.World.RunFor(time.Second)
	places := append([]monitor.Position{{}}, slices.Repeat([]monitor.Position{empty}, 2*monitor.MaxLookups)...)
	found := ask(cluster, 1, monitor.Query{FirstRecords: places}).FirstRecords
	if len(found) != monitor.MaxLookups || found[0].Outcome != monitor.Unknown || found[1].Outcome != monitor.NoRecord {
		t.Errorf("%d places gave %d answers, the first of them %+v", len(places), len(found), found[:2])
	}
}

func TestASurvivorKnowsHowOldItsMetadataIs(t *testing.T) {
	for role, wasController := range map[string]bool{"the controller": true, "a follower": false} {
		cluster := rig.Start(t, 3)
		survivor := cluster.Broker(1).View().Controller
		lead := 2 * time.Second // a controller goes on until Raft has checked its quorum twice
		if !wasController {
			survivor, lead = survivor%3+1, 0
		}
		layout := func() (l monitor.Layout) {
			cluster.Machine(survivor).Do(func() { l = cluster.Broker(survivor).Monitor().Layout() })
			cluster.World.RunFor(time.Millisecond)
			return l
		}
		cluster.World.RunFor(time.Minute)
		if l := layout(); l.LostController() || l.Age > time.Second {
			t.Errorf("%s of an idle cluster has controller %d, and metadata that is %v old", role, l.Controller, l.Age)
		}
		cluster.Machine(survivor%3 + 1).Crash()
		cluster.Machine((survivor+1)%3 + 1).Crash()
		cluster.World.RunFor(time.Minute)
		if l := layout(); !l.LostController() || l.Age < time.Minute-lead || l.Age > time.Minute+time.Second {
			t.Errorf("%s, alone for a minute, has controller %d, and metadata that is %v old", role, l.Controller, l.Age)
		}
		cluster.Machine(survivor).Pause(time.Hour)
		cluster.World.RunFor(time.Hour + time.Second)
		if age := layout().Age; age < time.Hour {
			t.Errorf("%s, paused for an hour, has metadata that is %v old", role, age)
		}
	}
}
