package process

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
)

// startShareGroup gives the group jobs its settings, and the topic jobs that many records.
func startShareGroup(t testing.TB, cluster *harness.Cluster, ordering string, count int, record func(i int) *kgo.Record) {
	cluster.CreateTopic("jobs", 1)
	producer := cluster.Client(kgo.DefaultProduceTopic("jobs"), kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))
	answer, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "jobs",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "share.ordering", Value: &ordering}},
	}}}).RequestWith(harness.Context(t), producer)
	if err != nil || answer.Resources[0].ErrorCode != 0 {
		t.Fatal(err, answer)
	}
	for i := range count {
		producer.Produce(t.Context(), record(i), func(_ *kgo.Record, err error) {
			if err != nil {
				t.Error(err)
			}
		})
	}
	if err := producer.Flush(harness.Context(t)); err != nil {
		t.Fatal(err)
	}
}

func residentBytes(t *testing.T, node *harness.Node) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.Process().Pid()))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kibibytes int
	if _, scanErr := fmt.Sscan(rest, &kibibytes); err != nil || scanErr != nil {
		t.Fatal(err, scanErr)
	}
	return kibibytes << 10
}

func TestAMillionDelayedRecordsCostUnder64MBAndHoldUpNoOther(t *testing.T) {
	t.Parallel()
	if harness.Racing() {
		t.Skip("the race detector multiplies a process's memory")
	}
	const count = 1_000_000
	cluster, due := harness.Start(t, 1), time.Now().Add(time.Hour).UnixMilli()
	startShareGroup(t, cluster, "key", count, func(i int) *kgo.Record {
		return &kgo.Record{Key: strconv.AppendInt(nil, int64(i), 10), Headers: []kgo.RecordHeader{{Key: "quipu.deliver.at", Value: strconv.AppendInt(nil, due+int64(i), 10)}}}
	})
	cluster.Nodes[0].Restart() // so that the producer's buffers do not count
	before, member := residentBytes(t, cluster.Nodes[0]), cluster.Client(kgo.ShareGroup("jobs"), kgo.ConsumeTopics("jobs"))
	for _, value := range []string{"first", "second"} {
		began := time.Now()
		cluster.Write("jobs", &kgo.Record{Key: []byte(value), Value: []byte(value)})
		if got := member.PollFetches(harness.Context(t)).Records(); len(got) != 1 || string(got[0].Value) != value {
			t.Fatalf("got %d records in place of the %s plain one", len(got), value)
		}
		t.Logf("the %s plain record came after %v", value, time.Since(began))
	}
	cost := residentBytes(t, cluster.Nodes[0]) - before
	if t.Logf("they cost %d bytes", cost); cost > 64e6 {
		t.Error("that is over 64 MB")
	}
}

// BenchmarkEightMembersOnOnePartition reports the time for each accepted record of 100 bytes. Give it a count, as in -benchtime 1000000x.
func BenchmarkEightMembersOnOnePartition(b *testing.B) {
	for _, ordering := range []string{"none", "key"} {
		b.Run(ordering, func(b *testing.B) {
			cluster, value := harness.Start(b, 1), make([]byte, 100)
			startShareGroup(b, cluster, ordering, b.N, func(i int) *kgo.Record {
				return &kgo.Record{Key: strconv.AppendInt(nil, int64(i%10_000), 10), Value: value}
			})
			ctx, finish := context.WithCancel(harness.Context(b))
			defer finish()
			var members sync.WaitGroup
			var got atomic.Int64
			b.ResetTimer()
			for range 8 {
				member := cluster.Client(kgo.ShareGroup("jobs"), kgo.ConsumeTopics("jobs"))
				members.Go(func() {
					for ctx.Err() == nil { // each poll accepts the records of the one before
						if got.Add(int64(member.PollFetches(ctx).NumRecords())) >= int64(b.N) {
							finish()
						}
					}
				})
			}
			members.Wait()
			if b.StopTimer(); got.Load() != int64(b.N) {
				b.Errorf("%d of %d records were delivered", got.Load(), b.N)
			}
		})
	}
}
