package workers

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

// BenchmarkEmptyHandler reads one topic as a new group: with plain franz-go, and then
// with a worker in each mode. Each is timed from its first record to its last.
func BenchmarkEmptyHandler(b *testing.B) {
	const partitions, count, size = 6, 3_000_000, 100
	cluster := harness.Start(b, 1)
	cluster.CreateTopic("t", partitions)
	value, records := make([]byte, size), make([]*kgo.Record, count/10)
	for range 10 {
		for n := range records {
			records[n] = &kgo.Record{Partition: int32(n % partitions), Value: value}
		}
		cluster.Write("t", records...)
	}
	groups := 0
	// rate gives a reader a group, and a function to call for each record.
	rate := func(read func(ctx context.Context, group string, each func(*kgo.Record))) float64 {
		ctx, stop := context.WithCancel(harness.Context(b))
		defer stop()
		var began, ended atomic.Pointer[time.Time]
		var finished atomic.Int32
		groups++
		read(ctx, fmt.Sprint("g", groups), func(r *kgo.Record) {
			if r.Offset == 0 {
				began.CompareAndSwap(nil, new(time.Now()))
			} else if r.Offset == count/partitions-1 && finished.Add(1) == partitions {
				ended.Store(new(time.Now()))
				stop()
			}
		})
		if ended.Load() == nil {
			b.Fatal("the reader did not reach the end")
		}
		return count / ended.Load().Sub(*began.Load()).Seconds()
	}
	rates := map[string][]float64{}
	for b.Loop() {
		rates["franz-go"] = append(rates["franz-go"], rate(func(ctx context.Context, group string, each func(*kgo.Record)) {
			client := cluster.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"))
			defer client.Close()
			for ctx.Err() == nil {
				client.PollFetches(ctx).EachRecord(each)
			}
		}))
		for _, mode := range modes {
			rates[mode.String()] = append(rates[mode.String()], rate(func(ctx context.Context, group string, each func(*kgo.Record)) {
				config := worker.Config{Brokers: []string{cluster.Brokers()}, Group: group, Topics: []string{"t"}, Mode: mode}
				must(b, worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error { each(m.Record); return nil }))
			}))
		}
	}
	for reader, each := range rates {
		slices.Sort(each)
		b.ReportMetric(each[len(each)/2], reader+"-records/s")
	}
	b.ReportMetric(0, "ns/op")
}
