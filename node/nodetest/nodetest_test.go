package nodetest_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"quipu/node/nodetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, addresses []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(addresses...), kgo.MetadataMinAge(20*time.Millisecond))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func produce(t *testing.T, client *kgo.Client, value string) error {
	return client.ProduceSync(patient(t), &kgo.Record{Topic: "orders", Value: []byte(value)}).FirstErr()
}

func mustProduce(t *testing.T, client *kgo.Client, value string) {
	t.Helper()
	if err := produce(t, client, value); err != nil {
		t.Fatal(err)
	}
}

func expectRecords(t *testing.T, cluster *nodetest.Cluster, want ...string) {
	t.Helper()
	client, ctx := connect(t, cluster.Addrs(), kgo.ConsumeTopics("orders")), patient(t)
	var got []string
	for len(got) < len(want) && ctx.Err() == nil {
		for record := range client.PollFetches(ctx).RecordsAll() {
			got = append(got, string(record.Value))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("read %q, want %q", got, want)
	}
}

func TestRecordsOutliveEachLeaderInTurn(t *testing.T) {
	t.Parallel()
	cluster := nodetest.Start(t, nodetest.Nodes(3))
	cluster.CreateTopic("orders", 1)
	client := connect(t, cluster.Addrs())
	for i, end := range []func(int32){cluster.Kill, cluster.Stop, cluster.Kill} {
		mustProduce(t, client, fmt.Sprint(i))
		leader := cluster.Leader("orders", 0)
		end(leader)
		if _, err := net.Dial("tcp", cluster.Addrs()[leader-1]); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a call to the node that is down gave %v", err)
		}
		if next := cluster.Leader("orders", 0); next == leader {
			t.Errorf("node %d leads while it is down", next)
		}
		cluster.Restart(leader)
		cluster.Settle()
	}
	expectRecords(t, cluster, "0", "1", "2")
}

func TestAClusterComesBackFromAllOfItsNodesBeingKilled(t *testing.T) {
	t.Parallel()
	for _, size := range []int32{1, 2, 4} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			cluster := nodetest.Start(t, nodetest.Nodes(int(size)))
			cluster.CreateTopic("orders", 1)
			mustProduce(t, connect(t, cluster.Addrs()), "kept")
			for id := range size {
				cluster.Kill(id + 1)
			}
			for id := range size {
				cluster.Restart(size - id)
			}
			expectRecords(t, cluster, "kept")
		})
	}
}

func TestAnIsolatedLeaderCommitsNothingAndCatchesUpWhenHealed(t *testing.T) {
	t.Parallel()
	cluster := nodetest.Start(t, nodetest.Nodes(3))
	cluster.CreateTopic("orders", 1)
	stubborn := connect(t, cluster.Addrs(), kgo.DisableIdempotentWrite(), kgo.RecordRetries(0), kgo.ProduceRequestTimeout(200*time.Millisecond))
	mustProduce(t, stubborn, "before")

	old := cluster.Leader("orders", 0)
	cluster.Isolate(old)
	if err := produce(t, stubborn, "lost"); !errors.Is(err, kgo.ErrRecordRetries) {
		t.Errorf("the isolated leader answered %v", err)
	}
	next := cluster.Leader("orders", 0)
	if next == old {
		t.Fatalf("node %d still leads", old)
	}
	mustProduce(t, connect(t, cluster.Addrs()[next-1:next]), "during")

	cluster.Heal()
	cluster.Settle()
	cluster.Kill(next) // the next write needs the healed node
	mustProduce(t, connect(t, cluster.Addrs()), "after")
	expectRecords(t, cluster, "before", "during", "after")
}

func TestNoGoroutineFileOrDescriptorOutlivesTheTest(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	t.Setenv("GOTMPDIR", folder)
	descriptors := func() int {
		open, err := os.ReadDir("/dev/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(open)
	}
	use := func(t *testing.T) {
		cluster := nodetest.Start(t, nodetest.Nodes(3))
		cluster.CreateTopic("orders", 3)
		mustProduce(t, connect(t, cluster.Addrs()), "one")
		cluster.Restart(1)
		cluster.Isolate(2)
		cluster.Kill(3)
		if used, _ := os.ReadDir(folder); len(used) == 0 {
			t.Error("the nodes' data is somewhere else")
		}
	}
	t.Run("so that the runtime has opened what it keeps", use)
	goroutines, before := goleak.IgnoreCurrent(), descriptors()
	t.Run("measured", use)
	goleak.VerifyNone(t, goroutines)
	if left, _ := os.ReadDir(folder); len(left) > 0 || descriptors() > before {
		t.Errorf("left behind: %v, and %d descriptors", left, descriptors()-before)
	}
}

// failing is a test whose failure is expected.
type failing struct {
	testing.TB
	message string
}

func (f *failing) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAMistakeEndsTheTestWithItsCause(t *testing.T) {
	t.Parallel()
	for want, mistake := range map[string]func(testing.TB){
		"from 1 to 50 nodes, not 0":   func(t testing.TB) { nodetest.Start(t, nodetest.Nodes(0)) },
		"known one is num.partitions": func(t testing.TB) { nodetest.Start(t, nodetest.Set("num.partition", "2")) },
		"no node 0; the ids are 1 to": func(t testing.TB) { nodetest.Start(t).Kill(0) },
		`making topic "a b"`:          func(t testing.TB) { nodetest.Start(t).CreateTopic("a b", 1) },
		"cannot elect a leader": func(t testing.TB) {
			cluster := nodetest.Start(t)
			cluster.Kill(1)
			cluster.Leader("orders", 0)
		},
	} {
		f, ended := &failing{TB: t}, make(chan struct{})
		go func() {
			defer close(ended)
			mistake(f)
		}()
		if <-ended; !strings.Contains(f.message, want) {
			t.Errorf("got %q, want %q", f.message, want)
		}
	}
}

// scope runs its clean-ups when told to, where a benchmark would keep them all to its end.
type scope struct {
	testing.TB
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func BenchmarkStart(b *testing.B) {
	for _, size := range []int{1, 3} {
		b.Run(fmt.Sprintf("nodes=%d", size), func(b *testing.B) {
			var slowest time.Duration
			for b.Loop() {
				s, began := &scope{TB: b}, time.Now()
				nodetest.Start(s, nodetest.Nodes(size))
				slowest = max(slowest, time.Since(began))
				b.StopTimer()
				for _, cleanup := range slices.Backward(s.cleanups) {
					cleanup()
				}
				b.StartTimer()
			}
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
}
