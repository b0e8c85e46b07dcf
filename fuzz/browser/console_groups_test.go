package browser_test

import (
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"quipu/fuzz/harness"
)

func TestTheConsoleAndMetricsSayHowFarBehindAGroupIs(t *testing.T) {
	t.Parallel()
	c := startConsole(t, 1)
	ctx := harness.Context(t)
	c.cluster.CreateTopic("orders", 2)
	c.cluster.CreateTopic("expired", 1)

	// One compressed batch, whose records are 5, 4, 3, 2 and 1 hours old, and then a transaction's marker.
	producer := c.cluster.Client(kgo.TransactionalID("t"), kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing())
	c.check(nil, producer.BeginTransaction())
	for hours := 5; hours > 0; hours-- {
		producer.Produce(ctx, &kgo.Record{Value: make([]byte, 1000), Timestamp: time.Now().Add(-time.Duration(hours) * time.Hour)}, nil)
	}
	c.check(nil, producer.Flush(ctx))
	c.check(nil, producer.EndTransaction(ctx, kgo.TryCommit))
	c.cluster.Write("orders", numbered(1, 40)...)
	c.cluster.Write("expired", numbered(0, 100)...)

	var commits errgroup.Group
	for i := range 120 {
		commits.Go(func() error {
			return c.admin.CommitAllOffsets(ctx, fmt.Sprintf("a-%03d", i), offsetIn("orders", 1, 40))
		})
	}
	c.check(nil, commits.Wait())
	c.commit("z-slow", "orders", 0, 2)
	c.commit("z-fresh", "orders", 1, 20)
	c.commit("z-at-marker", "orders", 0, 5)
	c.commit("z-overtaken", "expired", 0, 30)
	c.commit("z-past-end", "orders", 1, 41)
	c.deleteBefore("expired", 0, 100)
	c.deleteBefore("orders", 1, 10)
	c.commit("z-half", "orders", 0, 2)
	c.cluster.Client(kgo.ConsumerGroup("z-half"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())

	c.awaitRows("/groups", "#groups td:nth-child(-n+3)",
		"z-overtaken", "Empty missed 70 records", "0",
		"z-past-end", "Empty 1 commit past the end", "0",
		"z-half", "Stable no commit in 1 partition", "34",
		"z-slow", "Empty", "4",
		"z-fresh", "Empty", "20",
		"z-at-marker", "Empty", "1",
		"a-000", "Empty", "0")
	c.expectRows("#groups .late small", "(3 h)", "(3 h)")
	c.expectRows("#groups tr:nth-child(7) td:nth-child(4)", "0 s")
	c.Capture("groups")
	c.follow("#groups th a")
	c.Await("#groups tr:nth-child(2)", "a-000")

	c.open("/groups?id=z-half")
	c.expectRows("#lag dd, #time-lag small, #backlog dd, #missed dd", "34", "(3 h)", "30", "0")
	c.expectRows("#offsets td:is(:nth-child(3), :nth-child(6))", "4", "2", "30", "no commit")
	c.Capture("group-no-commit")
	c.open("/groups?id=z-overtaken")
	c.expectRows(".facts dd", "0", "0 s", "0", "70")
	c.Capture("group-overtaken")
	c.follow("#offsets td.number a")
	c.Await("#absent", "The record at offset 30 is gone")

	var described struct {
		Partitions []struct {
			Lag, Backlog *int64
			LagSeconds   float64 `json:"lag_seconds"`
		}
	}
	c.check(nil, json.Unmarshal([]byte(c.cluster.Quipu("", "group", "describe", "z-half", "--json").OK()), &described))
	if p := described.Partitions; *p[0].Lag != 4 || p[0].Backlog != nil || p[1].Lag != nil || *p[1].Backlog != 30 {
		t.Errorf("quipu group describe gives %+v", p)
	}
	m := c.metrics()
	series := func(name, group, topic string, partition int) string {
		return fmt.Sprintf(`quipu_group_%s{group=%q,topic=%q,partition="%d"}`, name, group, topic, partition)
	}
	// The records are an hour apart, so the nearest hour says which one was timed.
	if got, want := m[series("lag_seconds", "z-half", "orders", 0)], described.Partitions[0].LagSeconds; math.Round(got/3600) != 3 || math.Round(want/3600) != 3 {
		t.Errorf("the lag is %v s in /metrics, and %v s in quipu group describe", got, want)
	}
	const absent = -1
	for name, want := range map[string]float64{
		series("lag", "z-overtaken", "expired", 0):            0,
		series("missed_records", "z-overtaken", "expired", 0): 70,
		series("lag", "z-half", "orders", 0):                  4,
		series("missed_records", "z-half", "orders", 0):       0,
		series("backlog_records", "z-half", "orders", 0):      absent,
		series("lag", "z-half", "orders", 1):                  absent,
		series("missed_records", "z-half", "orders", 1):       absent,
		series("backlog_records", "z-half", "orders", 1):      30,
		series("lag_seconds", "z-at-marker", "orders", 0):     0,
		series("lag_seconds", "a-000", "orders", 1):           0,
		"quipu_scrape_missing_timestamps":                     0,
		"quipu_scrape_complete":                               1,
	} {
		if got, has := m[name]; has != (want != absent) || has && got != want {
			t.Errorf("%s is %v (present: %v), want %v", name, got, has, want)
		}
	}
}
