package process

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
)

// statedMiB is what docs/limits.md lets clients make a node hold, at its default settings.
const statedMiB = 950

// peakMiB is the most memory that a process has ever had.
func peakMiB(t testing.TB, p *harness.Process) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kiB int
	if _, scanErr := fmt.Sscan(line, &kiB); scanErr != nil {
		t.Fatal(err, scanErr)
	}
	return kiB >> 10
}

func frameOf(request kmsg.Request) []byte {
	return new(kmsg.RequestFormatter).AppendRequest(nil, request, 1)
}

// crowd is a node, and bare connections to it that end with the test.
type crowd struct {
	*harness.Cluster
	t       testing.TB
	conns   []net.Conn
	senders sync.WaitGroup
	sent    atomic.Int64
}

// newCrowd's node has 32 MB in the topic "backlog", and an empty topic "work".
func newCrowd(t testing.TB) *crowd {
	c := &crowd{Cluster: harness.Start(t, 1), t: t}
	t.Cleanup(c.leave)
	c.CreateTopic("work", 1)
	c.CreateTopic("backlog", 1)
	records, value := make([]*kgo.Record, 64), make([]byte, 500_000)
	for i := range records {
		records[i] = &kgo.Record{Value: value}
	}
	c.Write("backlog", records...)
	return c
}

func (c *crowd) dial() net.Conn {
	c.t.Helper()
	conn, err := net.Dial("tcp", c.Nodes[0].Address)
	if err != nil {
		c.t.Fatalf("connection %d: %v", len(c.conns)+1, err)
	}
	c.conns = append(c.conns, conn)
	return conn
}

func (c *crowd) leave() {
	for _, conn := range c.conns {
		_ = conn.(*net.TCPConn).SetLinger(0) // or each would keep its port for a minute
		_ = conn.Close()
	}
	c.senders.Wait()
	c.conns = nil
}

// idle adds connections that have been answered once, and then say nothing.
func (c *crowd) idle(count int) {
	c.t.Helper()
	greeting, head := frameOf(&kmsg.ApiVersionsRequest{}), make([]byte, 4)
	for range count {
		conn := c.dial()
		_, _ = conn.Write(greeting) // a failure shows in the read
		if _, err := io.ReadFull(conn, head); err != nil {
			c.t.Fatalf("connection %d: %v", len(c.conns), err)
		}
	}
}

// pour adds connections that each send first, and then more that many times, and never read.
func (c *crowd) pour(count int, first, more []byte, times int) {
	for range count {
		conn := c.dial()
		c.senders.Go(func() {
			_, err := conn.Write(first)
			for i := 0; i < times && err == nil; i++ {
				var n int
				n, err = conn.Write(more)
				c.sent.Add(int64(n))
			}
		})
	}
}

// awaitStandstill waits until the node takes no more of what is being poured.
func (c *crowd) awaitStandstill() {
	c.t.Helper()
	harness.Eventually(c.t, "the senders to be held back", func() error {
		before := c.sent.Load()
		if time.Sleep(300 * time.Millisecond); c.sent.Load() != before {
			return fmt.Errorf("they have sent %d MiB", c.sent.Load()>>20)
		}
		return nil
	})
}

func fetchFrame(topic string, wait time.Duration) []byte {
	return frameOf(&kmsg.FetchRequest{
		Version: 4, ReplicaID: -1, MaxWaitMillis: int32(wait.Milliseconds()), MinBytes: 1, MaxBytes: 50 << 20,
		Topics: []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 50 << 20}}}},
	})
}

// stall adds readers that keep asking for the whole backlog, and take none of it.
func (c *crowd) stall(count int) { c.pour(count, nil, fetchFrame("backlog", 0), 100) }

// work writes small records, one at a time, for as long as more says so.
func (c *crowd) work(more func(done int) bool) (done int) {
	c.t.Helper()
	client := c.Client(kgo.DefaultProduceTopic("work"), kgo.ProducerLinger(0))
	defer client.Close()
	for ctx := harness.Context(c.t); more(done); done++ {
		if err := client.ProduceSync(ctx, &kgo.Record{Value: []byte("a small record")}).FirstErr(); err != nil {
			c.t.Fatal(err)
		}
	}
	return done
}

func TestACrowdThatMisbehavesNeitherStopsAWorkingClientNorFillsTheMemory(t *testing.T) {
	t.Parallel()
	// Each of these would come to gigabytes if nothing held it back.
	announcement := binary.BigEndian.AppendUint32(nil, 100<<20)
	names := frameOf(&kmsg.MetadataRequest{Version: 4, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("")}}, 4000)})
	partitions := frameOf(&kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "absent", Partitions: make([]kmsg.ProduceRequestTopicPartition, 150_000),
	}}})
	for name, misbehave := range map[string]func(*crowd){
		"idle connections and stalled readers": func(c *crowd) { c.idle(harness.Size(500, 10_000)); c.stall(100) },
		"half-sent large requests":             func(c *crowd) { c.pour(50, append(announcement, 0, 0), make([]byte, 1<<20), 50) },
		"small requests that expand":           func(c *crowd) { c.pour(20, fetchFrame("quiet", time.Minute), names, 2000) },
		"writes that expand":                   func(c *crowd) { c.pour(20, fetchFrame("quiet", time.Minute), partitions, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCrowd(t)
			c.CreateTopic("quiet", 1)
			misbehave(c)
			c.awaitStandstill()
			c.work(func(done int) bool { return done < 200 })
			peak := peakMiB(t, c.Nodes[0].Process())
			if t.Logf("the node held at most %d MiB", peak); peak > statedMiB && !harness.Racing() {
				t.Errorf("that is over %d MiB", statedMiB)
			}
			c.leave()
			c.Write("work", &kgo.Record{Value: make([]byte, 900_000)}) // large requests are served again
		})
	}
}

// BenchmarkAWorkingClientInACrowd takes turns with and without 10,000 idle
// connections and 100 stalled readers. Run it with -benchtime 5x.
func BenchmarkAWorkingClientInACrowd(b *testing.B) {
	const turn = 2 * time.Second
	c := newCrowd(b)
	rate := func() float64 {
		start := time.Now()
		return float64(c.work(func(int) bool { return time.Since(start) < turn })) / time.Since(start).Seconds()
	}
	rate() // to warm up
	var alone, crowded []float64
	for b.Loop() {
		alone = append(alone, rate())
		c.idle(10_000)
		c.stall(100)
		c.awaitStandstill()
		crowded = append(crowded, rate())
		c.leave()
		time.Sleep(turn) // for the node to close its ends
	}
	median := func(rates []float64) float64 { slices.Sort(rates); return rates[len(rates)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(alone), "writes/s-alone")
	b.ReportMetric(median(crowded), "writes/s-crowded")
	b.ReportMetric(100*median(crowded)/median(alone), "%-of-alone")
	b.ReportMetric(float64(peakMiB(b, c.Nodes[0].Process())), "peak-MiB")
}
