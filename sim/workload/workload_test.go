package workload_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/history"
	"quipu/sim/rig"
	"quipu/sim/workload"
)

func smallPlan() workload.Plan {
	client := func(kind string, knobs map[string]int) workload.Client {
		return workload.Client{Name: kind, Kind: kind, Topics: []string{"t"}, PaceMs: 20, TimeoutMs: 1000, Knobs: knobs}
	}
	return workload.Plan{
		Topics:  []workload.Topic{{Name: "t", Partitions: 2, Replicas: 1}},
		Clients: []workload.Client{client("producer", map[string]int{"idempotent": 1}), client("consumer", nil), client("watcher", nil), client("teller", nil)},
	}
}

// runSmallPlan runs the small plan on a lone node, which interfere is called with halfway.
func runSmallPlan(t *testing.T, interfere func(*rig.Cluster)) workload.Result {
	cluster := rig.Start(t, 1)
	run := workload.Start(cluster.World, []string{"n1:9092"}, smallPlan())
	cluster.World.RunFor(time.Second)
	interfere(cluster)
	cluster.World.RunFor(time.Second)
	run.Finish()
	cluster.Await("the final read", run.Done)
	return run.Check(false)
}

func TestASoundRunPassesWithRealWorkChecked(t *testing.T) {
	r := runSmallPlan(t, func(c *rig.Cluster) { c.Restart(1) })
	if r.Violation != nil || r.Unknown > 0 || r.Histories != 2 || r.Acked < 100 || r.Read < r.Acked || r.Counts["latest_offsets"] == 0 || r.Counts["transactions_committed"] == 0 {
		t.Errorf("got %+v", r)
	}
}

func TestRecordsDeletedOutsideTheWorkloadAreReportedLost(t *testing.T) {
	r := runSmallPlan(t, func(c *rig.Cluster) {
		rig.Ask[*kmsg.DeleteRecordsResponse](c.Dial(1), 2, &kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: -1}},
		}}})
	})
	if r.Violation == nil || r.Violation.Promise != history.PromiseNoLostWrites {
		t.Errorf("got %v", r.Violation)
	}
}

func TestAConfigDeletedOutsideTheWorkloadIsReported(t *testing.T) {
	for _, lost := range []bool{false, true} {
		cluster, plan := rig.Start(t, 1), smallPlan()
		plan.Clients[2].Kind = "tuner"
		run := workload.Start(cluster.World, []string{"n1:9092"}, plan)
		cluster.World.RunFor(time.Second)
		cluster.Restart(1)
		if lost {
			rig.Ask[*kmsg.AlterConfigsResponse](cluster.Dial(1), 2, &kmsg.AlterConfigsRequest{
				Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t"}},
			})
		}
		run.Finish()
		cluster.Await("the final read", run.Done)
		if r := run.Check(false); r.Counts["settings_tuned"] < 8 || (r.Violation != nil) != lost {
			t.Errorf("with the settings lost %t, got %+v", lost, r)
		}
	}
}

func TestEveryGeneratedPlanIsValid(t *testing.T) {
	for seed := range uint64(500) {
		plan := workload.Generate(rand.New(rand.NewPCG(seed, 0)), 1+int(seed%5))
		if err := plan.Validate(); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestAWrongPlanIsRefusedWithItsCause(t *testing.T) {
	for cause, edit := range map[string]func(*workload.Plan){
		"one partition":  func(p *workload.Plan) { p.Topics[0].Partitions = 0 },
		`kind "juggler"`: func(p *workload.Plan) { p.Clients[0].Kind = "juggler" },
		"its name":       func(p *workload.Plan) { p.Clients[0].Name = "n1" },
		"same name":      func(p *workload.Plan) { p.Clients = append(p.Clients, p.Clients[0]) },
		"pace_ms":        func(p *workload.Plan) { p.Clients[0].PaceMs = 0 },
		"needs topics":   func(p *workload.Plan) { p.Clients[0].Topics = []string{"other"} },
		"codec":          func(p *workload.Plan) { p.Clients[0].Knobs["codec"] = 9 },
		"in_flight":      func(p *workload.Plan) { p.Clients[0].Knobs["in_flight"] = 6 },
	} {
		plan := smallPlan()
		edit(&plan)
		if err := plan.Validate(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want an error about %s, got %v", cause, err)
		}
	}
}

func TestDeadLettersAreReplayedOnceThroughKillsOfReplaysAndOfWorkers(t *testing.T) {
	counts := map[string]int{}
	for seed := range uint64(8) {
		plan := workload.Mix{Kinds: []string{"handler"}}.Generate(rand.New(rand.NewPCG(seed, 0)), 1)
		for _, c := range plan.Clients {
			if c.Kind != "producer" {
				c.Knobs["mishap_every"], c.Knobs["poison_every"], c.Knobs["mode"] = 4, 3, int(seed%3)
			}
		}
		cluster := rig.Start(t, 1, "group.min.session.timeout.ms=1000")
		run := workload.Start(cluster.World, []string{"n1:9092"}, plan)
		cluster.World.RunFor(15 * time.Second)
		run.Finish()
		cluster.Await("the final read", run.Done)
		result := run.Check(false)
		if result.Violation != nil {
			t.Errorf("seed %d: %v", seed, result.Violation)
		}
		for name, n := range result.Counts {
			counts[name] += n
		}
	}
	if counts["replays"] < 50 || counts["transactor_crashes"] < 5 || counts["zombies"] < 5 {
		t.Errorf("too little happened: %v", counts)
	}
}
