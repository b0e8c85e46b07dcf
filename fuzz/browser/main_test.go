package browser_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/browser"
	"quipu/fuzz/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// console is a cluster of real processes, and a browser that looks at one of its nodes.
type console struct {
	*browser.Page
	t       *testing.T
	cluster *harness.Cluster
	admin   *kadm.Client
	site    harness.Site
}

// startConsole opens the first page of node 1.
func startConsole(t *testing.T, nodes int, settings ...string) *console {
	t.Helper()
	c := &console{t: t, Page: browser.Open(t, "about:blank")} // first, since it may skip the test
	c.cluster = harness.New(t, nodes, append(settings, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")...)
	c.site = c.cluster.Sites()[0]
	c.cluster.StartAll()
	c.admin = c.cluster.Admin()
	c.open("/")
	return c
}

func (c *console) open(path string) {
	c.t.Helper()
	c.Visit(c.site.URL + path)
}

// follow goes where a link leads. A click could land on one that a refresh has just replaced.
func (c *console) follow(selector string) {
	c.t.Helper()
	c.Visit(browser.Eval[string](c.Page, "document.querySelector(`"+selector+"`).href"))
}

// rows gives the text of each element that a selector finds, with single spaces.
func (c *console) rows(selector string) []string {
	c.t.Helper()
	return browser.Eval[[]string](c.Page, "[...document.querySelectorAll(`"+selector+"`)].map(e => e.innerText.trim().replace(/\\s+/g, ' '))")
}

// awaitRows loads a page, again and again, until the rows that a selector finds start with those wanted.
func (c *console) awaitRows(path, selector string, want ...string) {
	c.t.Helper()
	harness.Eventually(c.t, selector+" of "+path, func() error {
		c.open(path)
		got := c.rows(selector)
		if diff := cmp.Diff(want, got[:min(len(got), len(want))]); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	})
}

// expectRows checks all that a selector finds now.
func (c *console) expectRows(selector string, want ...string) {
	c.t.Helper()
	if got := c.rows(selector); !slices.Equal(want, got) {
		c.t.Errorf("%s (-want +got):\n%s", selector, cmp.Diff(want, got))
	}
}

func (c *console) expectNot(selector string, phrases ...string) {
	c.t.Helper()
	for _, phrase := range phrases {
		if text := c.Text(selector); strings.Contains(text, phrase) {
			c.t.Errorf("%s has %q:\n%s", selector, phrase, text)
		}
	}
}

// metrics gives the value of each series.
func (c *console) metrics() map[string]float64 {
	c.t.Helper()
	values := map[string]float64{}
	for line := range strings.Lines(c.site.Expect("/metrics", http.StatusOK)) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			values[line[:at]], _ = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
		}
	}
	return values
}

func (c *console) check(_ any, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func offsetIn(topic string, partition int32, offset int64) (offsets kadm.Offsets) {
	offsets.AddOffset(topic, partition, offset, -1)
	return offsets
}

func (c *console) commit(group, topic string, partition int32, offset int64) {
	c.t.Helper()
	c.check(nil, c.admin.CommitAllOffsets(harness.Context(c.t), group, offsetIn(topic, partition, offset)))
}

func (c *console) deleteBefore(topic string, partition int32, offset int64) {
	c.t.Helper()
	answers, err := c.admin.DeleteRecords(harness.Context(c.t), offsetIn(topic, partition, offset))
	c.check(nil, err)
	c.check(nil, answers.Error())
}

func numbered(partition int32, count int) (records []*kgo.Record) {
	for i := range count {
		records = append(records, &kgo.Record{Partition: partition, Value: fmt.Append(nil, "record ", i)})
	}
	return records
}
