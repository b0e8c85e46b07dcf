package workers

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

// A moment is the time, and the processor time that this process has used by then.
type moment struct {
	time.Time
	used time.Duration
}

func thisMoment() *moment {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a wrong argument
	return &moment{time.Now(), time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}
}

// BenchmarkEmptyHandler reads one topic as a new group: with plain franz-go, and then
// with a worker in each mode. Each is timed from its first record to its last, and the
// medians are reported. With -short it only shows that it runs.
func BenchmarkEmptyHandler(b *testing.B) {
	const partitions, size = 6, 100
	count := int64(3_000_000)
	if testing.Short() {
		count /= 5
	}
	cluster := harness.Start(b, 1)
	cluster.CreateTopic("t", partitions)
	for range 10 {
		value, records := make([]byte, size), make([]*kgo.Record, count/10)
		for n := range records {
			records[n] = &kgo.Record{Partition: int32(n % partitions), Value: value}
		}
		cluster.Write("t", records...)
	}
	groups, figures := 0, map[string][]float64{}
	// measure gives a reader a group, and a function to call for each record.
	measure := func(name string, read func(ctx context.Context, group string, each func(*kgo.Record))) {
		ctx, stop := context.WithCancel(harness.Context(b))
		defer stop()
		var began, ended atomic.Pointer[moment]
		var finished atomic.Int32
		groups++
		runtime.GC()
		read(ctx, fmt.Sprint("g", groups), func(r *kgo.Record) {
			if r.Offset == 0 {
				began.CompareAndSwap(nil, thisMoment())
			} else if r.Offset == count/partitions-1 && finished.Add(1) == partitions {
				ended.Store(thisMoment())
				stop()
			}
		})
		first, last := began.Load(), ended.Load()
		if last == nil {
			b.Fatalf("%s did not reach the end", name)
		}
		rate, cost := name+"-records/s", name+"-cpu-ns/record"
		figures[rate] = append(figures[rate], float64(count)/last.Sub(first.Time).Seconds())
		figures[cost] = append(figures[cost], float64(last.used-first.used)/float64(count))
	}
	for b.Loop() {
		measure("franz-go", func(ctx context.Context, group string, each func(*kgo.Record)) {
			client := cluster.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"))
			defer client.Close()
			for ctx.Err() == nil {
				client.PollFetches(ctx).EachRecord(each)
			}
		})
		for _, mode := range modes {
			measure(mode.String(), func(ctx context.Context, group string, each func(*kgo.Record)) {
				config := worker.Config{Brokers: []string{cluster.Brokers()}, Group: group, Topics: []string{"t"}, Mode: mode}
				must(b, worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error { each(m.Record); return nil }))
			})
		}
	}
	for unit, each := range figures {
		slices.Sort(each)
		b.ReportMetric(each[len(each)/2], unit)
	}
	b.ReportMetric(0, "ns/op")
}
