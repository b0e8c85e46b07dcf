//go:build synctests

package shop

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
)

func TestEachOrderIsWrittenOnce(t *testing.T) {
	simtest.Explore(t, 40, func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1)
		options := []kgo.Opt{kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("orders")}
		if os.Getenv("BUG") != "" {
			options = append(options, kgo.DisableIdempotentWrite())
		}
		client := connect(t, c, options...)
		defer client.Close()
		orders := []string{"tea", "cake", "jam", "milk", "bread"}
		for _, order := range orders {
			if err := client.ProduceSync(t.Context(), kgo.StringRecord(order)).FirstErr(); err != nil {
				t.Fatal(err)
			}
		}

		c.Heal()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var written []string
		for ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { written = append(written, string(r.Value)) })
		}
		if !slices.Equal(written, orders) {
			t.Errorf("the topic has %q", written)
		}
	})
}

func connect(t *testing.T, c *simtest.Cluster, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial))...)
	if err != nil {
		t.Fatal(err)
	}
	return client
}
