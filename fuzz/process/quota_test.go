package process

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// pollRecords reads that many records, and fails the test at any error.
func pollRecords(ctx context.Context, t *testing.T, client *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Errorf("after %d of %d records: %v", len(records), count, err)
			break
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func recordsOf(topic string, count, size int) (records []*kgo.Record) {
	for range count {
		records = append(records, &kgo.Record{Topic: topic, Value: bytes.Repeat([]byte("v"), size)})
	}
	return records
}

func TestTheQuotaCommandSetsListsDescribesAndRemoves(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	quota := func(args string) *harness.Process {
		return cluster.Quipu("", append([]string{"quota"}, strings.Fields(args)...)...)
	}
	words := func(args string) string { return strings.Join(strings.Fields(quota(args).OK())[8:], " ") }
	quota("set --default-user producer_byte_rate=10MB consumer_byte_rate=512KiB/s").OK()
	quota("set --for-user alice --client-id billing producer_byte_rate=1000 request_percentage=12.5%").OK()
	cluster.Nodes[0].Restart()
	same(t, "what applies", "alice billing producer_byte_rate 1000 1 kB/s <default> - consumer_byte_rate 524288 524.3 kB/s alice billing request_percentage 12.5 12.5% of a thread",
		words("describe --for-user alice --client-id billing"))
	quota("remove --default-user consumer_byte_rate").OK()
	quota("remove --for-user alice --client-id billing").OK()
	same(t, "the list", `{"default_user":true,"key":"producer_byte_rate","value":10000000}`+"\n", quota("list --json").OK())
	same(t, "a part of the list", "", words("list --client-id billing"))

	quota("remove --for-user alice").Fails(1, "no such quota is set for user alice")
	quota("set producer_byte_rate=1").Fails(2, "whom the quota is for")
	quota("set --for-user= --client-id a producer_byte_rate=1").Fails(2, "--for-user is empty")
	quota("set --for-user User:alice producer_byte_rate=1").Fails(2, "without User:")
	quota("set --client-id a speed=1").Fails(2, "the keys are producer_byte_rate")
	quota("set --client-id a producer_byte_rate=fast").Fails(2, "bytes a second")
	quota("set --client-id a request_percentage=0").Fails(2, "greater than 0")
}

func TestFranzGoIsHeldToItsQuotasAndLosesNothing(t *testing.T) {
	t.Parallel()
	const count, size, leastTime = 200, 1000, time.Second // 200 kB at 100 kB a second, less the first credit and the last request
	cluster := harness.New(t, 1)
	site := cluster.Sites()[0]
	cluster.StartAll()
	cluster.Quipu("", "quota", "set", "--default-client-id", "producer_byte_rate=100kB", "consumer_byte_rate=100kB").OK()
	cluster.Quipu("", "quota", "set", "--client-id", "kgo", "producer_byte_rate=1GB", "consumer_byte_rate=1GB").OK()
	cluster.Quipu("", "quota", "set", "--client-id", "share consumer", "consumer_byte_rate=100kB").OK()
	cluster.Quipu("", "group", "alter", "jobs", "--set", "share.auto.offset.reset=earliest", "--set", "share.heartbeat.interval.ms=100").OK()
	small := []kgo.Opt{kgo.ProducerBatchMaxBytes(10_000), kgo.ProducerBatchCompression(kgo.NoCompression())}
	ctx := harness.Context(t)
	for _, topic := range []string{"full", "acked", "unacked"} {
		cluster.CreateTopic(topic, 1)
	}
	if err := cluster.Client(small...).ProduceSync(ctx, recordsOf("full", count, size)...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	write := func(topic string) func(*kgo.Client) {
		reader := cluster.Client(kgo.ConsumeTopics(topic))
		return func(client *kgo.Client) {
			if err := client.ProduceSync(ctx, recordsOf(topic, count, size)...).FirstErr(); err != nil {
				t.Error(err)
			}
			pollRecords(ctx, t, reader, count)
		}
	}
	read := func(client *kgo.Client) { pollRecords(ctx, t, client, count) }
	var running sync.WaitGroup
	for id, c := range map[string]struct {
		options []kgo.Opt
		work    func(*kgo.Client)
	}{
		"producer":       {small, write("acked")},
		"acks=0":         {append([]kgo.Opt{kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()}, small...), write("unacked")},
		"consumer":       {[]kgo.Opt{kgo.ConsumeTopics("full")}, read},
		"share consumer": {[]kgo.Opt{kgo.ConsumeTopics("full"), kgo.ShareGroup("jobs")}, read},
	} {
		running.Go(func() {
			start := time.Now()
			if c.work(cluster.Client(append(c.options, kgo.ClientID(id))...)); time.Since(start) < leastTime {
				t.Errorf("the %s took only %v", id, time.Since(start))
			}
		})
	}
	running.Wait()
	for _, c := range [][2]string{{"producer_byte_rate", "<default>"}, {"consumer_byte_rate", "<default>"}, {"consumer_byte_rate", "share consumer"}} {
		if scrape(t, site)[`quipu_quota_entity_throttle_seconds_total{quota="`+c[0]+`",user="",client_id="`+c[1]+`"}`] == 0 {
			t.Errorf("the metrics show no throttle time for %v", c)
		}
	}
	if _, page := site.Get("/metrics"); strings.Contains(page, `client_id="kgo"`) {
		t.Error("a client within its quota was throttled")
	}
}

// Each connection of a throttled client has requests waiting. Together they are more than the memory that all clients share.
func TestThrottledConnectionsLeaveMemoryForOtherClients(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1, "queued.max.request.bytes=2000000")
	site := cluster.Sites()[0]
	cluster.StartAll()
	cluster.CreateTopic("events", 1)
	cluster.Quipu("", "quota", "set", "--client-id", "hog", "producer_byte_rate=1kB").OK()
	plain := kgo.ProducerBatchCompression(kgo.NoCompression())
	for range 20 {
		hog := cluster.Client(kgo.ClientID("hog"), plain, kgo.ProducerBatchMaxBytes(210_000), kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
		for _, record := range recordsOf("events", 3, 200_000) {
			hog.Produce(t.Context(), record, nil)
		}
	}
	harness.Eventually(t, "the waiting requests to reach their limit", func() error {
		if scrape(t, site)["quipu_quota_refused_connections_total"] == 0 {
			return errors.New("no connection has been refused")
		}
		return nil
	})
	other := cluster.Client(plain)
	for range 10 {
		if err := other.ProduceSync(harness.Context(t), recordsOf("events", 1, 300_000)...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	if log := cluster.Nodes[0].Process().Stderr(); strings.Contains(log, "held request memory") {
		t.Errorf("the node ran out of memory for requests:\n%s", log)
	}
}
