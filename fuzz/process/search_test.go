package process

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

var (
	shownValue = regexp.MustCompile(`<td class="value">\s*<div class="data">([^<]*)`)
	nextLink   = regexp.MustCompile(`rel="next" href="([^"]*)"`)
)

// searchInConsole follows a search to its end, and gives the values that it shows.
func searchInConsole(site harness.Site, topic, query string) (values []string) {
	for query = "?" + query; ; {
		page := site.Expect("/topics/"+topic+"/search"+query, http.StatusOK)
		for _, found := range shownValue.FindAllStringSubmatch(page, -1) {
			values = append(values, html.UnescapeString(found[1]))
		}
		next := nextLink.FindStringSubmatch(page)
		if next == nil {
			return values
		}
		query = html.UnescapeString(next[1])
	}
}

func TestTheConsoleAndConsumeFindTheSameRecords(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 3, "transaction.state.log.num.partitions=1")
	site := cluster.Sites()[0]
	cluster.StartAll()
	cluster.CreateTopic("orders", 3, "retention.ms=-1")
	noon := time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	var records []*kgo.Record
	for i := range 5000 {
		r := &kgo.Record{Partition: int32(i % 3), Key: fmt.Append(nil, "customer-", i%1000), Value: fmt.Append(nil, "order ", i), Timestamp: noon.Add(time.Duration(i) * time.Second)}
		if i%40 == 0 {
			r.Headers = []kgo.RecordHeader{{Key: "state", Value: []byte("Refunded")}}
		}
		records = append(records, r)
	}
	late := &kgo.Record{Key: []byte{0, 0, 0, 7}, Value: []byte("order late"), Timestamp: noon.Add(time.Minute)}
	cluster.Write("orders", append(records, late)...)
	aborter := cluster.Client(kgo.TransactionalID("a"))
	if err := aborter.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	same(t, "writing", nil, aborter.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Key: []byte("customer-7"), Value: []byte("aborted")}).FirstErr())
	same(t, "aborting", nil, aborter.EndTransaction(harness.Context(t), kgo.TryAbort))

	orders := func(first, step, end int) (values []string) {
		for i := first; i < end; i += step {
			values = append(values, fmt.Sprint("order ", i))
		}
		return values
	}
	sorted := func(values []string) []string { return slices.Sorted(slices.Values(values)) }
	for _, c := range []struct {
		query string
		want  []string
	}{
		{"key=customer-7", orders(7, 1000, 5000)},
		{"key=customer-7&partition=1", orders(7, 3000, 5000)},
		{"key=customer", nil},
		{`key=\x00\x00\x00\x07`, []string{"order late"}},
		{"text=refund", orders(0, 40, 5000)},
		{"text=ORDER 499", append(orders(499, 1, 500), orders(4990, 1, 5000)...)},
		{"from=2020-01-01T12:01:00Z&until=2020-01-01T12:01:03Z", []string{"order 60", "order late", "order 61", "order 62"}},
		{"key=customer-7&text=order&from=2020-01-01T13:00:00Z", orders(4007, 1000, 5000)},
	} {
		args := []string{"consume", "orders", "--exit-at-end"}
		query, _ := url.ParseQuery(c.query)
		for name := range query {
			args = append(args, "--"+name, query.Get(name))
		}
		if query.Has("until") {
			args = append(args, "--by-timestamp")
		}
		consume := cluster.Quipu("", args...)
		consume.OK()
		same(t, "consume with "+c.query, sorted(c.want), sorted(consume.Lines()))
		same(t, "the console with "+c.query, c.want, searchInConsole(site, "orders", query.Encode()))
	}
	same(t, "--count", "order 7\n", cluster.Quipu("", "consume", "orders", "-p", "1", "--key", "customer-7", "--count", "1").OK())
	same(t, "--last", "order 3007\n", cluster.Quipu("", "consume", "orders", "-p", "1", "--key", "customer-7", "--last", "1", "-e").OK())
	cluster.Quipu("", "consume", "orders", "--group", "g", "--text", "x").Fails(2, "drop --group")
	cluster.Quipu("", "consume", "orders", "--by-timestamp", "--from", "5").Fails(2, "needs a time")

	// A time is looked up in the index, and not read up to.
	site.Expect("/topics/orders/search?from=2100-01-01", http.StatusOK, "among 0 records read", "complete")
	for query, want := range map[string]string{
		"from=yesterday": "from must be a time", "from=1h&until=2h": "must be later than", "partition=3": "has 3 partitions", "resume=0": "search anew",
		"text=" + strings.Repeat("x", 5000): "up to 4 KiB", "sort=size": "sort must be one of",
	} {
		site.Expect("/topics/orders/search?"+query, http.StatusBadRequest, want)
	}
	site.Expect("/topics/nothing/search?key=k", http.StatusNotFound)

	// A partition that cannot be read is not passed off as one without a match.
	cluster.Quipu("", "topic", "create", "single", "--partitions", "3", "--replication-factor", "1").OK()
	cluster.Write("single", &kgo.Record{Partition: 0}, &kgo.Record{Partition: 1}, &kgo.Record{Partition: 2})
	cluster.Node(2).Kill()
	if page := site.Await("/topics/single/search", http.StatusOK, "2 found", "could not be searched", `rel="next"`); strings.Contains(page, "is complete") {
		t.Errorf("the search is called complete:\n%s", page)
	}
}
