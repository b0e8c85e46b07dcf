package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/worker"
)

// A bench is a broker with the topic "in", and a worker's config and log.
type bench struct {
	*broker
	t      *testing.T
	config worker.Config
	ctx    context.Context
	stop   context.CancelFunc

	mutex sync.Mutex
	log   strings.Builder
}

func newBench(t *testing.T, values ...string) *bench {
	b := &bench{broker: startBroker(), t: t}
	t.Cleanup(b.broker.stop)
	b.write("in", values...)
	b.config = worker.Config{Brokers: b.addresses, Group: "g", Topics: []string{"in"}, Backoff: time.Millisecond, Logger: slog.New(slog.NewTextHandler(b, nil))}
	b.ctx, b.stop = context.WithTimeout(t.Context(), time.Minute)
	return b
}

func (b *bench) Write(line []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.log.Write(line)
}

func (b *bench) said(phrase string, times int) {
	b.t.Helper()
	if got := strings.Count(b.log.String(), phrase); got != times {
		b.t.Errorf("the log says %q %d times, not %d:\n%s", phrase, got, times, &b.log)
	}
}

// run stops the worker after the record "last".
func (b *bench) run(handler worker.Handler) error {
	return worker.Run(b.ctx, b.config, func(ctx context.Context, m *worker.Message) error {
		if string(m.Value) == "last" {
			b.stop()
		}
		return handler(ctx, m)
	})
}

func (b *bench) admin() *kadm.Client {
	admin := kadm.NewClient(b.client())
	b.t.Cleanup(admin.Close)
	return admin
}

func failsWith(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("want an error that says %q, got: %v", phrase, err)
		}
	}
}

func TestALateHandlerHoldsItsPartitionAndItsResultCounts(t *testing.T) {
	t.Parallel()
	b := newBench(t, "late", "hopeless", "last")
	b.config.Timeout = 20 * time.Millisecond
	var ran []string
	check(b.run(func(ctx context.Context, m *worker.Message) error {
		defer func() { ran = append(ran, string(m.Value)) }()
		m.Emit(&kgo.Record{Topic: "out", Value: m.Value})
		switch string(m.Value) {
		case "late":
			time.Sleep(1300 * time.Millisecond)
		case "hopeless":
			<-ctx.Done()
			return worker.Permanent(errors.New("declined"))
		}
		return nil
	}))
	got := append(ran, string(b.read("out", 1)[0].Value), worker.HeaderID(worker.HeaderMessage)(b.read("dlq.g", 1)[0]))
	if diff := cmp.Diff([]string{"late", "hopeless", "last", "late", "timed out after 20ms: declined"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAHandlerThatNeverReturnsStopsTheWorkerAndIsNamed(t *testing.T) {
	worker.SetOverdueTime(t, 200*time.Millisecond)
	b := newBench(t, "quick", "stuck", "never")
	b.config.Timeout = 20 * time.Millisecond
	failsWith(t, b.run(func(_ context.Context, m *worker.Message) error {
		if m.Offset == 1 {
			<-t.Context().Done()
		} else if m.Offset > 1 {
			t.Error("the next record has started")
		}
		return nil
	}), `offset 1 in partition 0 of topic "in"`)
}

func TestAStopThatHasToCancelAnAttemptIsAnError(t *testing.T) {
	t.Parallel()
	b := newBench(t, "last")
	b.config.StopTimeout = 300 * time.Millisecond
	failsWith(t, b.run(func(ctx context.Context, _ *worker.Message) error { <-ctx.Done(); return ctx.Err() }), "stop timeout, 300ms", "in 0")
}

func TestAStopWaitsLongerForAnAttemptThanARebalanceWould(t *testing.T) {
	t.Parallel()
	b := newBench(t, "last")
	check(b.run(func(ctx context.Context, _ *worker.Message) error {
		select {
		case <-ctx.Done():
		case <-time.After(21 * time.Second):
		}
		return ctx.Err()
	}))
	if offsets, err := b.admin().FetchOffsets(t.Context(), "g"); err != nil || offsets["in"][0].At != 1 {
		t.Errorf("the group is at %v: %v", offsets, err)
	}
}

func TestAnEmittedRecordGoesToThePartitionThatItNames(t *testing.T) {
	t.Parallel()
	b := newBench(t, "2", "9", "last")
	_, err := b.admin().CreateTopic(t.Context(), 3, 1, nil, "out")
	check(err)
	b.config.ClientOptions = []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.Lz4Compression())}
	check(b.run(func(_ context.Context, m *worker.Message) error {
		if string(m.Value) != "last" {
			m.Emit(&kgo.Record{Topic: "out", Partition: int32(m.Value[0] - '0'), Value: make([]byte, 1000)})
		}
		return nil
	}))
	output, letter := b.read("out", 1)[0], b.read("dlq.g", 1)[0]
	if reason := worker.HeaderID(worker.HeaderMessage)(letter); output.Partition != 2 || output.Attrs.CompressionType() != 3 || !strings.Contains(reason, "names partition 9") {
		t.Errorf("the output is %+v, and the letter says %q", output, reason)
	}
}

func TestWhatCannotBeObeyedOrLooksMistakenIsWarnedOfOnce(t *testing.T) {
	t.Parallel()
	b := newBench(t, "a", "b", "last")
	b.config.Mode, b.config.Attempts, b.config.Dedupe = worker.AtMostOnce, 3, &worker.Dedupe{ID: worker.HeaderID("misspelt")}
	b.config.ClientOptions = []kgo.Opt{kgo.ProducerBatchMaxBytes(1000)}
	check(b.run(func(_ context.Context, m *worker.Message) error {
		if m.Offset < 2 {
			m.Emit(&kgo.Record{Topic: "in", Partition: 1})
			m.Emit(&kgo.Record{Topic: "old", Timestamp: time.Now().AddDate(0, -1, 0)})
		} else if m.Offset == 2 {
			m.Emit(&kgo.Record{Topic: "out", Value: make([]byte, 2000)})
		}
		return nil
	}))
	for _, phrase := range []string{"emits to in, which the worker reads", "kgo.ManualPartitioner", "no record so far has an id", "makes one attempt", "older than its retention.ms"} {
		b.said(phrase, 1)
	}
	if reason := worker.HeaderID(worker.HeaderMessage)(b.read("dlq.g", 1)[0]); !strings.Contains(reason, "kgo.ProducerBatchMaxBytes allows 1000") {
		t.Errorf("the letter says %q", reason)
	}
}

func TestAClientOptionThatTheWorkerWouldOverrideIsRefusedByName(t *testing.T) {
	end := kgo.NewOffset().AtEnd()
	for name, option := range map[string]kgo.Opt{
		"SeedBrokers": kgo.SeedBrokers("127.0.0.1:1"), "ConsumerGroup": kgo.ConsumerGroup("x"), "ShareGroup": kgo.ShareGroup("x"), "ConsumeRegex": kgo.ConsumeRegex(),
		"SessionTimeout": kgo.SessionTimeout(time.Minute), "WithContext": kgo.WithContext(t.Context()), "ManualFlushing": kgo.ManualFlushing(),
		"ConsumeStartOffset": kgo.ConsumeStartOffset(end), "ConsumeResetOffset": kgo.ConsumeResetOffset(end), "KeepControlRecords": kgo.KeepControlRecords(),
		"FetchIsolationLevel": kgo.FetchIsolationLevel(kgo.ReadUncommitted()), "Balancers": kgo.Balancers(kgo.RangeBalancer()), "ConsumeTopics": kgo.ConsumeTopics("x"),
		"ServerSideBalancer": kgo.ServerSideBalancer(), "GroupProtocol": kgo.GroupProtocol("x"), "DefaultProduceTopicAlways": kgo.DefaultProduceTopicAlways(),
		"AutoCommitInterval": kgo.AutoCommitInterval(time.Minute),
		"RequiredAcks":       kgo.RequiredAcks(kgo.LeaderAck()), "ConsumePartitions": kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"x": {0: end}}),
	} {
		config := worker.Config{Brokers: []string{"127.0.0.1:0"}, Group: "g", Topics: []string{"t"}}
		config.ClientOptions = []kgo.Opt{kgo.DisableIdempotentWrite(), kgo.DefaultProduceTopic("x"), option}
		failsWith(t, worker.Run(t.Context(), config, succeed), fmt.Sprint("kgo.", name))
	}
}

func TestAHandlerThatChangesItsRecordChangesNoRetryLetterOrCommit(t *testing.T) {
	t.Parallel()
	b := newBench(t, "bad", "last")
	b.config.Attempts = 2
	var seen []string
	check(b.run(func(_ context.Context, m *worker.Message) error {
		value := string(m.Value)
		seen = append(seen, fmt.Sprint(m.Topic, " ", m.Offset, " ", value))
		m.Topic, m.Offset, m.Value = "out", 77, []byte("changed")
		if value == "bad" {
			return errors.New("no")
		}
		return nil
	}))
	letter := b.read("dlq.g", 1)[0]
	offsets, err := b.admin().FetchOffsets(t.Context(), "g")
	check(err)
	got := append(seen, worker.HeaderID(worker.HeaderTopic)(letter), string(letter.Value), fmt.Sprint(offsets["in"][0].At))
	if diff := cmp.Diff([]string{"in 0 bad", "in 0 bad", "in 1 last", "in", "bad", "2"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestGoroutinesAndCopiesOfAMessageEmitUntilTheHandlerReturns(t *testing.T) {
	t.Parallel()
	const emitters, each = 4, 2000
	b := newBench(t, "last")
	var kept *worker.Message
	check(b.run(func(_ context.Context, m *worker.Message) error {
		var emitting sync.WaitGroup
		for _, emitter := range [emitters]*worker.Message{m, m, m, new(*m)} {
			emitting.Go(func() {
				for range each {
					emitter.Emit(&kgo.Record{Topic: "out"})
				}
			})
		}
		emitting.Wait()
		kept = m
		return nil
	}))
	if ends, err := b.admin().ListEndOffsets(t.Context(), "out"); err != nil || ends["out"][0].Offset != emitters*each {
		t.Errorf("the output ends at %v: %v", ends, err)
	}
	kept.Emit(&kgo.Record{Topic: "out"})
	b.said("emitted after its handler had returned", 1)
}
