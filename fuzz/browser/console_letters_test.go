package browser_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/browser"
	"quipu/fuzz/harness"
	"quipu/net/deadletter"
	"quipu/node/worker"
)

// work runs a worker of group billing, which commits its letters in transactions.
func (c *console) work(failure error) (stop func()) {
	return background(c.t, func(ctx context.Context) error {
		return worker.Run(ctx, worker.Config{
			Brokers: []string{c.cluster.Brokers()}, Group: "billing", Topics: []string{"orders"}, Mode: worker.ExactlyOnce, Attempts: 1,
			Logger: slog.New(slog.DiscardHandler),
		}, func(context.Context, *worker.Message) error { return failure })
	})
}

// awaitCounts waits for the counts of the only dead-letter topic, and holds them to those of the command.
func (c *console) awaitCounts(waiting, replayed int) {
	c.t.Helper()
	c.awaitRows("/dead-letters", "#topics td:nth-child(-n+3)", "dlq.billing", fmt.Sprint(waiting), fmt.Sprint(replayed))
	c.expectRows("#topics td.name", "dlq.billing")
	var listed struct{ Waiting, Replayed int }
	c.check(nil, json.Unmarshal([]byte(c.cluster.Quipu("", "dlq", "list", "--json").OK()), &listed))
	if listed.Waiting != waiting || listed.Replayed != replayed {
		c.t.Errorf("the console has %d waiting and %d replayed, and quipu dlq list %+v", waiting, replayed, listed)
	}
}

func TestTheConsoleCountsOnlyTheDeadLettersThatWait(t *testing.T) {
	t.Parallel()
	c := startConsole(t, 1)
	c.cluster.CreateTopic("orders", 1)
	c.cluster.Write("orders", numbered(0, 6)...)
	stop := c.work(errors.New("the card was declined"))
	c.awaitCounts(6, 0)
	stop()
	c.Capture("letters-waiting")
	var ids []string // transactions' markers lie between them, so their offsets vary
	for _, name := range c.rows("#letters td.name") {
		ids = append([]string{strings.TrimPrefix(name, "dlq.billing ")}, ids...)
	}

	// The first is deleted from its topic once it is handed over. The others stay, behind the second.
	c.cluster.Quipu("", "dlq", "replay", "dlq.billing", ids[0], ids[2]).OK()
	c.cluster.Quipu("", "dlq", "discard", "dlq.billing", ids[3]).OK()
	c.awaitCounts(5, 0)
	c.Await("#topics", "2 waiting for a worker")
	c.expectRows("#letters .value > .data", "record 5", "record 4", "record 2", "record 1", "record 0")
	c.expectRows("#letters .tag", "waiting", "waiting", "waiting for a worker", "waiting", "waiting for a worker")
	c.Capture("letters-handed-over")
	c.open("/topics/" + deadletter.ReplayTopic("billing", "orders") + "/records")
	c.Await("#records", "A replay of letter dlq.billing "+ids[0])
	c.Capture("replay-records")

	stop = c.work(nil)
	c.awaitCounts(3, 2)
	stop()
	c.expectRows("#letters .value > .data", "record 5", "record 4", "record 1")
	c.open("/topics/dlq.billing/records")
	c.expectRows("#records .tag", "waiting", "replayed", "discarded", "waiting", "waiting")
	c.Capture("letter-records")

	c.cluster.Quipu("", "dlq", "discard", "dlq.billing").OK()
	c.awaitCounts(0, 2)
	c.expectNot("main", "quipu dlq replay", "record 1")
	c.Capture("letters-settled")
}

// giveUp writes a letter for each of the records.
func (c *console) giveUp(letterTopic string, records ...*kgo.Record) {
	c.t.Helper()
	var letters []*kgo.Record
	for _, r := range records {
		letters = append(letters, deadletter.New(r, "billing", 3, "it failed"))
	}
	c.cluster.Write(letterTopic, letters...)
}

func TestADeadLetterLinksOnlyToItsOwnRecord(t *testing.T) {
	t.Parallel()
	c := startConsole(t, 1, "log.cleaner.backoff.ms=20")
	ctx, sources := harness.Context(t), []string{"kept", "trimmed", "deleted", "remade", "compacted"}
	c.check(c.admin.CreateTopics(ctx, 1, 1, nil, "kept", "trimmed", "deleted", "remade", "replay.failures"))
	c.cluster.CreateTopic("compacted", 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	var failed []*kgo.Record
	for _, topic := range sources {
		failed = append(failed, &kgo.Record{Key: []byte("k"), Value: []byte("first in " + topic), Timestamp: time.Now().Add(-time.Minute)})
		c.cluster.Write(topic, failed[len(failed)-1])
	}
	c.giveUp("replay.failures", failed...) // a topic is known by its records, whatever its name
	c.awaitRows("/dead-letters", "#topics td:nth-child(-n+2)", "replay.failures", "5")
	links := browser.Eval[[]string](c.Page, `[...document.querySelectorAll(".letter a[href^='/topics']")].map(a => a.href).reverse()`)
	if len(links) != len(sources) {
		t.Fatalf("the letters link to %v", links)
	}

	later := func(topic string) {
		c.cluster.Write(topic, &kgo.Record{Key: []byte("k"), Value: []byte("a later record")})
	}
	later("trimmed")
	c.deleteBefore("trimmed", 0, 1)
	c.check(c.admin.DeleteTopics(ctx, "deleted", "remade"))
	c.cluster.CreateTopic("remade", 1)
	later("remade")
	harness.Eventually(t, "compaction", func() error {
		later("compacted")
		if _, body := c.site.Get("/topics/compacted/records?offset=0"); strings.Contains(body, "first in") {
			return errors.New("the first record is still there")
		}
		return nil
	})
	c.open("/dead-letters")
	c.expectRows(".letter .remark",
		"the record is gone: there is none at that offset now",
		"the record is gone: the one at that offset now has another timestamp",
		"the record is gone: there is no such topic now",
		"the record is gone: the partition now starts at offset 1")
	c.expectRows(".letter a[href^='/topics']", "kept, partition 0, offset 0")
	c.Capture("letters-gone")

	// A link that was made before its record went says so too.
	for i, want := range []string{"first in kept", "is gone: retention", "there is no topic", "has another timestamp", "is gone: compaction"} {
		c.Visit(links[i])
		c.Await("main", want)
		c.expectNot("main", "a later record")
		c.Capture("link-" + sources[i])
	}
}

func TestManyDeadLettersAreFoundAndCountedWithinBounds(t *testing.T) {
	t.Parallel()
	c := startConsole(t, 1)
	names := []string{"dlq.z-long", "dlq.z-short", "z-failures"}
	for i := range 110 {
		names = append(names, fmt.Sprintf("dlq.a-%03d", i))
	}
	c.check(c.admin.CreateTopics(harness.Context(t), 1, 1, nil, names...))
	c.giveUp("z-failures", &kgo.Record{Topic: "orders"})
	c.giveUp("dlq.z-short", &kgo.Record{Topic: "orders"}, &kgo.Record{Topic: "orders"})
	c.cluster.Write("dlq.z-short", kgo.StringRecord("no letter"))

	// 60 MB, once they are decompressed.
	client, large := c.cluster.Client(kgo.DefaultProduceTopic("dlq.z-long")), &kgo.Record{Topic: "orders", Value: make([]byte, 100_000)}
	var letters []*kgo.Record
	for range 600 {
		letters = append(letters, deadletter.New(large, "billing", 1, "it is large"))
	}
	c.check(nil, client.ProduceSync(harness.Context(t), letters...).FirstErr())

	c.awaitRows("/dead-letters", "#topics tr:nth-child(n+3) td:nth-child(-n+2)", "dlq.z-short", "2", "z-failures", "1", "dlq.a-000", "0")
	var counted int
	if _, err := fmt.Sscanf(c.rows("#topics td:nth-child(2)")[0], "%d to 600", &counted); err != nil || counted > 400 {
		t.Errorf("a topic that is too long to read has %s", c.Text("#topics tr:nth-child(2)"))
	}
	c.Await("#topics", "quipu dlq list")
	c.Capture("letters-many")
	c.site.Expect("/dead-letters?page=2", http.StatusOK, "dlq.a-109")
}
