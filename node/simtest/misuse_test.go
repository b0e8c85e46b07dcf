//go:build synctests

package simtest_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
)

func TestMisuseFailsWithASentence(t *testing.T) {
	type cluster = *simtest.Cluster
	nothing, outside := func(*testing.T, cluster) {}, make(chan struct{})
	for name, use := range map[string]struct {
		test func(*testing.T)
		want string
	}{
		"no dialer": {seed(func(t *testing.T, c cluster) {
			client, _ := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
			defer client.Close()
			_ = client.Ping(t.Context())
		}), "on a real socket or pipe. Give every client the cluster's dialer"},
		"client left open": {seed(func(t *testing.T, c cluster) {
			client, _ := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("g"))
			_ = client.Ping(t.Context())
		}), "Close every client"},
		"goroutine left": {seed(func(*testing.T, cluster) { go func() { select {} }() }), "misuse_test.go"},
		"mutex held over a sleep": {seed(func(*testing.T, cluster) {
			var mutex sync.Mutex
			mutex.Lock()
			time.AfterFunc(time.Second, mutex.Unlock)
			mutex.Lock()
		}), "Do not hold one across a request or a sleep"},
		"channel from outside":      {seed(func(*testing.T, cluster) { <-outside }), "from outside the seed's bubble"},
		"endless wait":              {seed(func(*testing.T, cluster) { select {} }, simtest.TimeLimit(time.Minute)), "has not ended after 1m0s"},
		"sleep past a chosen limit": {seed(func(*testing.T, cluster) { time.Sleep(time.Hour) }, simtest.TimeLimit(time.Minute)), "simtest.TimeLimit(1*time.Hour)"},
		"endless polling": {seed(func(*testing.T, cluster) {
			for {
				time.Sleep(time.Minute)
			}
		}, simtest.Nodes(1)), "has not ended after 3h0m0s"},
		"call after the end": {func(t *testing.T) {
			var kept cluster
			seed(func(_ *testing.T, c cluster) { kept = c })(t)
			if _, err := kept.Dial(t.Context(), "tcp", kept.Addrs()[0]); err != nil {
				kept.Heal()
			}
		}, "seed has ended"},
		"call in a later seed": {func(t *testing.T) {
			var kept cluster
			seed(func(_ *testing.T, c cluster) { kept = c })(t)
			seed(func(*testing.T, cluster) { kept.Heal() })(t)
		}, "seed has ended"},
		"inside a bubble": {func(t *testing.T) { synctest.Test(t, seed(nothing)) }, "outside synctest.Test"},
		"panic":           {seed(func(*testing.T, cluster) { panic("out of tea") }), "QUIPU_SEED=1"},
		"no seeds":        {func(t *testing.T) { simtest.Explore(t, 0, nothing) }, "at least one seed"},
		"bad seed":        {func(t *testing.T) { _ = os.Setenv("QUIPU_SEED", "9-1"); seed(nothing)(t) }, `QUIPU_SEED is "9-1"`},
		"no nodes":        {seed(nothing, simtest.Nodes(0)), "from 1 to 16 nodes"},
		"bad setting":     {seed(nothing, simtest.Set("tea", "1")), "tea"},
		"bad fault":       {func(t *testing.T) { simtest.Run(t, 1, nothing, simtest.Faults("flood")) }, `no kind of fault is named "flood"`},
		"bad topic":       {seed(func(_ *testing.T, c cluster) { c.CreateTopic("a b", 1) }), `making topic "a b"`},
		"bad API":         {seed(func(_ *testing.T, c cluster) { c.LoseReply("Write") }), `no API is named "Write"`},
		"bad node":        {seed(func(_ *testing.T, c cluster) { c.Kill(4) }), "there is no node 4"},
		"bad partition":   {seed(func(_ *testing.T, c cluster) { c.MoveLeader("orders", 0) }), "there is no partition 0"},
		"bad group":       {seed(func(_ *testing.T, c cluster) { c.Rebalance("g") }), "start a consumer of it first"},
		"no majority":     {seed(func(_ *testing.T, c cluster) { c.Kill(1); c.Kill(2); c.CreateTopic("orders", 1) }), "call Restart or Heal first"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			failing(t, use.test, use.want)
		})
	}
}

func TestALongSleepExtendsTheDefaultTimeLimit(t *testing.T) {
	seed(func(t *testing.T, c *simtest.Cluster) {
		time.Sleep(4 * time.Hour)
		c.CreateTopic("orders", 1)
		produce(t, connect(t, c), "tea")
	}, simtest.Nodes(1))(t)
}

func TestAFailureTellsItsFaultsItsCommandAndItsPage(t *testing.T) {
	if os.Getenv("QUIPU_REPORT") == "" {
		t.Setenv("QUIPU_REPORT", filepath.Join(t.TempDir(), "timeline.html"))
	}
	t.Setenv("QUIPU_SEED", "7")
	failing(t, seed(func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1)
		c.LoseReply("Produce")
		produce(t, connect(t, c), "tea")
		c.MoveLeader("orders", 0)
		t.Error("out of tea")
	}), "out of tea", "the reply to Produce is lost, after node", "has written orders-0 at offset 0", "the leader of orders-0, crashes",
		"QUIPU_SEED=7 go test -count=1 -tags synctests", "-run '^"+t.Name()+"$' quipu/node/simtest")
	page, err := os.ReadFile(os.Getenv("QUIPU_REPORT"))
	for _, phrase := range []string{"the test failed", "the reply to Produce is lost", "client kgo", "orders-0"} {
		if !strings.Contains(string(page), phrase) {
			t.Errorf("the page lacks %q (%v)", phrase, err)
		}
	}
}
