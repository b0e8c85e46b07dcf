package process

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// scrape holds the text to Prometheus's parser and linter, and gives each series' value.
func scrape(t *testing.T, sites ...harness.Site) map[string]float64 {
	t.Helper()
	sums := map[string]float64{}
	for _, site := range sites {
		text, seen := site.Expect("/metrics", http.StatusOK), map[string]bool{}
		if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
			t.Fatalf("Prometheus says %v, %v of:\n%s", problems, err, text)
		}
		for line := range strings.Lines(text) {
			if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
				value, _ := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
				if seen[line[:at]] || !strings.HasPrefix(line, "quipu_") {
					t.Errorf("a series is repeated or misnamed: %s", line)
				}
				seen[line[:at]] = true
				sums[line[:at]] += value
			}
		}
	}
	return sums
}

func commitOffset(t *testing.T, admin *kadm.Client, group, topic string, offset int64) {
	t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	if err := admin.CommitAllOffsets(harness.Context(t), group, offsets); err != nil {
		t.Fatal(err)
	}
}

func numbered(count int) (records []*kgo.Record) {
	for i := range count {
		records = append(records, kgo.StringRecord("record "+strconv.Itoa(i)))
	}
	return records
}

func TestMetricsAndProbesFollowAClusterThroughFailures(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 3, "offsets.topic.num.partitions=3")
	sites := cluster.Sites()
	cluster.Node(1).Launch()
	sites[0].Await("/healthz", http.StatusOK, "ok")
	sites[0].Expect("/readyz", http.StatusServiceUnavailable, "yet to join")
	sites[0].Expect("/metrics", http.StatusServiceUnavailable)
	sites[0].Expect("/", http.StatusServiceUnavailable, "not serving")
	cluster.StartAll()
	cluster.CreateTopic("orders", 3)
	cluster.Write("orders", numbered(100)...)
	cluster.Read("orders")
	for _, group := range []string{"a", "b", "c", "q\"\\\n", "\xff1", "\xfe1", strings.Repeat("x", 300)} {
		commitOffset(t, cluster.Admin(), group, "orders", 30)
	}
	cluster.AwaitInSync("__consumer_offsets")
	for _, site := range sites {
		site.Await("/readyz", http.StatusOK)
		site.Await("/metrics", http.StatusOK, "quipu_scrape_complete 1")
	}
	all := scrape(t, sites...)
	for series, want := range map[string]float64{
		`quipu_topic_produced_records_total{topic="orders"}`:            100,
		`quipu_topic_fetched_bytes_total{topic="orders"}`:               all[`quipu_topic_produced_bytes_total{topic="orders"}`],
		`quipu_topic_log_bytes{topic="orders"}`:                         3 * all[`quipu_topic_produced_bytes_total{topic="orders"}`],
		`quipu_group_lag{group="a",topic="orders",partition="0"}`:       70,
		`quipu_group_lag{group="b",topic="orders",partition="0"}`:       70,
		`quipu_group_lag{group="c",topic="orders",partition="0"}`:       70,
		`quipu_group_lag{group="q\"\\\n",topic="orders",partition="0"}`: 70,
		`quipu_controller`:       1,
		`quipu_leading_replicas`: 6,
		`quipu_nodes_up`:         9,
	} {
		same(t, series, want, all[series])
	}
	for _, series := range []string{
		`quipu_topic_produced_bytes_total{topic="orders"}`, `quipu_disk_free_bytes`, `quipu_connections`,
		`quipu_connections_limit`, `quipu_group_memory_bytes`, `quipu_group_memory_limit_bytes`,
		`quipu_request_duration_seconds_count{api="Produce"}`, `quipu_request_duration_seconds_sum{api="Produce"}`,
	} {
		same(t, series+" is above 0", true, all[series] > 0)
	}

	cluster.Node(3).Kill()
	sites[0].Await("/metrics", http.StatusOK, "\nquipu_under_replicated_partitions 6\n", "\nquipu_nodes_up 2\n")
	sites[0].Expect("/", http.StatusOK, "6 partitions under-replicated", ">down<")
	sites[0].Expect("/topics/orders", http.StatusOK, "node 3 <em>down")
	cluster.Node(3).Start()
	sites[2].Await("/readyz", http.StatusOK)
	sites[2].Expect("/metrics", http.StatusOK, "\nquipu_under_replicated_partitions 0\n")
	cluster.AwaitInSync("orders")
	cluster.AwaitInSync("__consumer_offsets")
	after := scrape(t, sites[:2]...)
	same(t, "the ISR's changes are counted", true, after["quipu_isr_shrinks_total"] >= 6 && after["quipu_isr_expands_total"] >= 6)

	if _, err := cluster.Admin().CreateTopic(harness.Context(t), 3, 1, nil, "frail"); err != nil {
		t.Fatal(err)
	}
	cluster.Node(3).Kill()
	sites[0].Await("/metrics", http.StatusOK, "\nquipu_offline_partitions 1\n")
	cluster.Node(2).Kill()
	sites[0].Await("/readyz", http.StatusServiceUnavailable, "no controller")
	sites[0].Expect("/healthz", http.StatusOK)
}

func TestAnOpenTransactionShowsItsAgeAndEveryMetricIsInTheManual(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1)
	site := cluster.Sites()[0]
	cluster.StartAll()
	cluster.CreateTopic("orders", 1)
	producer, ctx := cluster.Client(kgo.TransactionalID("t"), kgo.DefaultProduceTopic("orders")), harness.Context(t)
	if err := producer.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := producer.ProduceSync(ctx, numbered(3)...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	site.Expect("/topics/orders/records", http.StatusOK, "not yet stable")
	open := scrape(t, site)
	same(t, "open, hidden, and has an age", []any{1.0, 3.0, true},
		[]any{open["quipu_open_transactions"], open["quipu_unstable_offsets_max"], open["quipu_oldest_open_transaction_seconds"] > 0})
	if err := producer.EndTransaction(ctx, kgo.TryAbort); err != nil {
		t.Fatal(err)
	}
	text := site.Await("/metrics", http.StatusOK, "\nquipu_oldest_open_transaction_seconds 0\n")
	site.Await("/topics/orders/records", http.StatusOK, ">aborted<", "aborts its transaction")

	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs/monitoring.md"))
	if err != nil {
		t.Fatal(err)
	}
	served := map[string]bool{}
	for _, match := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(text, -1) {
		served[match[1]] = true
	}
	described := map[string]bool{}
	for _, name := range regexp.MustCompile(`\bquipu_\w+`).FindAllString(string(manual), -1) {
		described[strings.TrimSuffix(name, "_bucket")] = true
	}
	same(t, "the metrics in docs/monitoring.md", served, described)
}
