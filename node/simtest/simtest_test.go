//go:build synctests

package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
)

func produce(t *testing.T, client *kgo.Client, values ...string) {
	t.Helper()
	for _, value := range values {
		if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Key: []byte(value), Value: []byte(value)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
}

// read gives the committed records of a topic in a cluster that has healed.
func read(t *testing.T, c *simtest.Cluster, topic string) (values []string) {
	client := connect(t, c, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for ctx.Err() == nil {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALostReplyHasCountedAndALostRequestHasNot(t *testing.T) {
	seed(func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1)
		client := connect(t, c, kgo.DisableIdempotentWrite())
		c.LoseRequest("Produce")
		produce(t, client, "tea")
		c.LoseReply("Produce")
		produce(t, client, "cake")
		expect(t, read(t, c, "orders"), "tea", "cake", "cake")
		if len(c.History()) != 2 {
			t.Errorf("the faults are %q", c.History())
		}
	})(t)
}

func TestLeadersAndCoordinatorsMove(t *testing.T) {
	seed(func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1)
		admin := kadm.NewClient(connect(t, c))
		for name, move := range map[string]func(){"group": func() { c.MoveCoordinator("g") }, "txn": func() { c.MoveTransactionCoordinator("g") }} {
			find := map[string]func(context.Context, ...string) kadm.FindCoordinatorResponses{"group": admin.FindGroupCoordinators, "txn": admin.FindTxnCoordinators}[name]
			before := find(t.Context(), "g")["g"]
			move()
			if after := find(t.Context(), "g")["g"]; before.Err != nil || after.Err != nil || before.NodeID == after.NodeID {
				t.Errorf("the %s coordinator was %+v, and is %+v", name, before, after)
			}
		}
		for name, fault := range map[string]func(int32){"Kill": c.Kill, "Stop": c.Stop, "Isolate": c.Isolate, "MoveLeader": func(int32) { c.MoveLeader("orders", 0) }} {
			c.Heal()
			old := c.Leader("orders", 0)
			if fault(old); c.Leader("orders", 0) == old {
				t.Errorf("node %d still leads after %s", old, name)
			}
			c.Restart(old)
		}
	})(t)
}

func TestAGroupFeelsItsFaults(t *testing.T) {
	for name, protocol := range map[string][]kgo.Opt{
		"cooperative": nil, "eager": {kgo.Balancers(kgo.RangeBalancer())}, "consumer": {kgo.ServerSideBalancer()},
	} {
		t.Run(name, seed(func(t *testing.T, c *simtest.Cluster) {
			c.CreateTopic("orders", 4)
			var owned, least atomic.Int64
			gain := func(_ context.Context, _ *kgo.Client, p map[string][]int32) { owned.Add(int64(len(p["orders"]))) }
			lose := func(_ context.Context, _ *kgo.Client, p map[string][]int32) {
				least.Store(min(least.Load(), owned.Add(-int64(len(p["orders"])))))
			}
			client := connect(t, c, append(protocol, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("orders"),
				kgo.OnPartitionsAssigned(gain), kgo.OnPartitionsRevoked(lose), kgo.OnPartitionsLost(lose))...)
			time.Sleep(10 * time.Second)
			least.Store(4)
			c.Rebalance("g")
			if time.Sleep(time.Minute); least.Load() > 2 || owned.Load() != 4 {
				t.Errorf("in a rebalance the member went down to %d partitions, and has %d", least.Load(), owned.Load())
			}

			id, generation := client.GroupMetadata()
			c.CutOffMember("g")
			time.Sleep(2 * time.Minute)
			if newID, newGeneration := client.GroupMetadata(); newID == id && newGeneration == generation || owned.Load() != 4 {
				t.Errorf("after a cut the member is %s in generation %d, with %d partitions", newID, newGeneration, owned.Load())
			}
			if history := strings.Join(c.History(), "\n"); !strings.Contains(history, "has lost its session") {
				t.Errorf("the faults are:\n%s", history)
			}
		}))
	}
}

func TestAGroupOnTheConsumerProtocolSurvivesEverySeed(t *testing.T) {
	simtest.Explore(t, 6, func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 3)
		var seen sync.Map
		for range 2 {
			client := connect(t, c, kgo.ServerSideBalancer(), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
			go func() {
				for t.Context().Err() == nil {
					client.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { seen.Store(string(r.Value), true) })
					_ = client.CommitUncommittedOffsets(t.Context()) // One that fails only repeats records.
				}
			}()
		}
		producer, orders := connect(t, c), strings.Split("abcdefghij", "")
		for _, order := range orders {
			produce(t, producer, order)
			time.Sleep(5 * time.Second)
		}
		c.Heal()
		time.Sleep(90 * time.Second)
		expect(t, slices.DeleteFunc(orders, func(order string) bool { _, ok := seen.Load(order); return ok }))
	})
}

func TestTheClusterKeepsTheBubblesTime(t *testing.T) {
	seed(func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1, "retention.ms=1800000", "segment.ms=1000")
		client := connect(t, c)
		produce(t, client, "tea")
		time.Sleep(10 * time.Minute)
		expect(t, read(t, c, "orders"), "tea")
		time.Sleep(30 * time.Minute)
		expect(t, read(t, c, "orders"))
	})(t)
}

// The brokers pool their zstd decoders, which have channels, across seeds.
func TestCompressionWorksInOneBubbleAfterAnother(t *testing.T) {
	simtest.Explore(t, 3, func(t *testing.T, c *simtest.Cluster) {
		value := strings.Repeat("tea", 1000)
		c.CreateTopic("orders", 1)
		produce(t, connect(t, c, kgo.ProducerBatchCompression(kgo.ZstdCompression())), value)
		c.Heal()
		expect(t, read(t, c, "orders"), value)
	})
}

func TestAConnectionFailsAsASocketDoes(t *testing.T) {
	seed(func(t *testing.T, c *simtest.Cluster) {
		conn, err := c.Dial(t.Context(), "tcp", c.Addrs()[0])
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a read past its deadline gives %v", err)
		}
		_ = conn.SetDeadline(time.Time{})
		_, _ = conn.Write([]byte("GET / HTTP/1.1\r\n\r\n"))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a read after bytes of another protocol gives %v", err)
		}
		c.Kill(1)
		if _, err := c.Dial(t.Context(), "tcp", c.Addrs()[0]); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dialing a dead node gives %v", err)
		}
	})(t)
}

func TestTransactionsSurviveEverySeed(t *testing.T) {
	for _, nodes := range []int{1, 2, 3, 5} {
		t.Run(fmt.Sprint("nodes=", nodes), func(t *testing.T) {
			simtest.Explore(t, 5, func(t *testing.T, c *simtest.Cluster) {
				c.CreateTopic("orders", 1)
				client := connect(t, c, kgo.TransactionalID("shop"))
				var committed, unknown []string
				for i := range 8 {
					value := fmt.Sprint(i)
					err := client.BeginTransaction()
					if err == nil {
						err = client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Value: []byte(value)}).FirstErr()
					}
					if err == nil {
						err = client.EndTransaction(t.Context(), kgo.TryCommit)
					}
					if err == nil {
						committed = append(committed, value)
					} else {
						unknown, client = append(unknown, value), connect(t, c, kgo.TransactionalID("shop"))
					}
				}
				c.Heal()
				expect(t, slices.DeleteFunc(read(t, c, "orders"), func(v string) bool { return slices.Contains(unknown, v) }), committed...)
				if len(committed) == 0 {
					t.Error("no transaction was committed")
				}
			}, simtest.Nodes(nodes))
		})
	}
}
