package main

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.yaml.in/yaml/v2"

	"quipu/fuzz/harness"
)

func scrapeTargets(t *testing.T) []string {
	var config struct {
		Jobs []struct {
			Static []struct{ Targets []string } `yaml:"static_configs"`
		} `yaml:"scrape_configs"`
	}
	check(t, yaml.Unmarshal(readDeployed(t, "prometheus.yaml"), &config))
	return config.Jobs[0].Static[0].Targets
}

// query is an alert's or a panel's, with the text that is filled in from its labels.
type query struct{ name, expression, text string }

func alertQueries(t *testing.T) (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
	check(t, yaml.Unmarshal(readDeployed(t, "alerts.yaml"), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, query{rule.Alert, rule.Expr, rule.Annotations["summary"]})
		}
	}
	return queries
}

func dashboardQueries(t *testing.T) (queries []query) {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	check(t, json.Unmarshal(readDeployed(t, "dashboard.json"), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{panel.Title, target.Expr, target.LegendFormat})
		}
	}
	return queries
}

var (
	metricName = regexp.MustCompile(`quipu_\w+`)
	// labelName finds a label in a selector, a grouping, a legend or a summary.
	labelName = regexp.MustCompile(`(\w+)=~?"|(?:by|on) \(([\w, ]+)\)|\{\{(\w+)\}\}|\$labels\.(\w+)`)
)

func TestEveryMetricAndLabelOfTheAlertsAndTheDashboardExists(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1, "offsets.topic.num.partitions=1")
	site := cluster.Sites()[0]
	cluster.StartAll()
	// Some series exist only with a lag, a partition without a commit, and a refused write.
	cluster.CreateTopic("orders", 2, "max.message.bytes=1000")
	cluster.Write("orders", &kgo.Record{Partition: 0}, &kgo.Record{Partition: 1})
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 0, -1)
	check(t, cluster.Admin().CommitAllOffsets(harness.Context(t), "billing", offsets))
	client := cluster.Client(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if client.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Value: make([]byte, 2000)}).FirstErr() == nil {
		t.Fatal("a record over max.message.bytes was taken")
	}
	scrape := site.Await("/metrics", http.StatusOK, "quipu_group_backlog_records{", "quipu_group_lag_seconds{")

	queries := append(alertQueries(t), dashboardQueries(t)...)
	if len(queries) < 40 {
		t.Fatalf("found only %d queries", len(queries))
	}
	for _, q := range queries {
		series := `job="" instance=""` // which Prometheus adds
		for _, metric := range metricName.FindAllString(q.expression, -1) {
			sample := regexp.MustCompile(`(?m)^` + metric + `[{ ].*`).FindString(scrape)
			if series += " " + sample; sample == "" {
				t.Errorf("%s: a node has no %s", q.name, metric)
			}
		}
		for _, found := range labelName.FindAllStringSubmatch(q.expression+" "+q.text, -1) {
			for label := range strings.SplitSeq(strings.Join(found[1:], ""), ", ") {
				if !regexp.MustCompile(`\b` + label + `="`).MatchString(series) {
					t.Errorf("%s: none of its metrics has the label %s", q.name, label)
				}
			}
		}
	}
}

func TestEveryAlertIsTriedAndListed(t *testing.T) {
	tried, listed := string(readDeployed(t, "../../fuzz/deploy/testdata/alerts_test.yaml")), string(readDeployed(t, "../monitoring.md"))
	for _, q := range alertQueries(t) {
		if !strings.Contains(tried, `alertname="`+q.name+`"`) || !strings.Contains(listed, "`"+q.name+"`") {
			t.Errorf("%s needs a case in testdata/alerts_test.yaml, and a row in docs/monitoring.md", q.name)
		}
	}
}
