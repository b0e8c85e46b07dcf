package browser_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/browser"
	"quipu/fuzz/harness"
	"quipu/node"
	"quipu/node/worker"
)

// background runs work until stop is called, or the test ends.
func background(t *testing.T, work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := work(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestTheConsoleLeadsFromTheClusterToARecordAndShowsMarkupAsText(t *testing.T) {
	const markup = `</div><img src=x onerror="document.title='ran'"><script>document.title='ran'</script>&amp;`
	port := harness.Ports(t, 2)
	broker, site := harness.Address(port), harness.NewSite(t, "http://"+harness.Address(port+1))
	config := node.Config{Data: t.TempDir(), Listen: broker, HTTP: harness.Address(port + 1), Settings: map[string]string{"broker.rack": markup}}
	stopNode := background(t, func(ctx context.Context) error { return node.Run(ctx, config) })
	site.Await("/readyz", http.StatusOK)
	page := browser.Open(t, site.URL)
	expectText := func(selector string, phrases ...string) {
		t.Helper()
		for _, phrase := range phrases {
			page.Await(selector, phrase)
		}
		if browser.Eval[bool](page, `document.title == "ran" || document.querySelector("main img, main script") != null`) {
			t.Fatal("a user's text became part of the page")
		}
	}
	follow := func(selector string) { // a click could land on a link that a refresh has just replaced
		t.Helper()
		page.Visit(browser.Eval[string](page, "document.querySelector(`"+selector+"`).href"))
	}
	expectText("#nodes", broker, "controller", markup)

	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.DefaultProduceTopic("orders"), kgo.AllowAutoTopicCreation())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	produce := func(records ...*kgo.Record) {
		t.Helper()
		if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	produce(kgo.StringRecord("fine"), kgo.StringRecord("nul\x00 reversed\u202e broken\xff"),
		&kgo.Record{Key: []byte(markup), Value: []byte(markup), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}})
	stopWorker := background(t, func(ctx context.Context) error {
		return worker.Run(ctx, worker.Config{
			Brokers: []string{broker}, Group: markup, Topics: []string{"orders"}, Attempts: 1, DeadLetterTopic: "failures",
			ClientOptions: []kgo.Opt{kgo.ClientID("<b>client")}, Logger: slog.New(slog.DiscardHandler),
		}, func(_ context.Context, m *worker.Message) error {
			if m.Key != nil {
				return errors.New("cannot take " + markup)
			}
			return nil
		})
	})

	follow(`nav a[href="/topics"]`)
	follow(`a[href="/topics/orders"]`)
	expectText("#partitions", "node 1 leader")
	follow(".heading .button")
	expectText("#records", "fine", `nul\x00 reversed\u{202e} broken\xff`)
	if shown := strings.Count(page.Text("#records"), markup); shown != 4 {
		t.Errorf("of a key, a value, and a header's two parts, %d are shown as they are", shown)
	}
	produce(kgo.StringRecord("written while the page is open"))
	expectText("#records", "written while the page is open")

	site.Await("/metrics", http.StatusOK, `topic="orders",partition="0"} 0`)
	follow(`nav a[href="/dead-letters"]`)
	expectText("#letters .letter", "cannot take "+markup, "gave up after 1 attempt")
	follow(".letter a:last-child")
	expectText("#records td.number", "2")

	follow(`nav a[href="/groups"]`)
	follow("#groups td a")
	expectText("main", markup, "<b>client")
	stopWorker()
	for range 5 { // more than the four so far, any of which an earlier sample may have caught unread
		produce(kgo.StringRecord("unread"))
	}
	expectText(".chart figcaption b", "5")
	expectText(".chart .peak", "peak 5")

	stopNode()
	page.Await("#lost:not([hidden])", "no answer")
}
