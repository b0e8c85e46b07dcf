//go:build synctests

package simtest_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
	"quipu/node/worker"
)

// workerKinds are the ways to run a worker. configure changes its config, and once says that no output may repeat.
var workerKinds = map[string]struct {
	configure func(*worker.Config)
	once      bool
}{
	"at-least-once": {configure: func(*worker.Config) {}},
	"exactly-once":  {configure: func(c *worker.Config) { c.Mode = worker.ExactlyOnce }, once: true},
	"queue":         {configure: func(c *worker.Config) { c.Queue = true }},
	"dedupe": {configure: func(c *worker.Config) {
		c.Dedupe = &worker.Dedupe{ID: func(r *kgo.Record) string { return string(r.Value) }}
	}},
}

func TestWorkersKeepTheirPromises(t *testing.T) {
	for name, kind := range workerKinds {
		t.Run(name, func(t *testing.T) {
			simtest.Explore(t, 6, func(t *testing.T, c *simtest.Cluster) {
				c.CreateTopic("orders", 2)
				c.CreateTopic("invoices", 1)
				config := worker.Config{
					Brokers: c.Addrs(), ClientOptions: []kgo.Opt{kgo.Dialer(c.Dial)},
					Group: "billing", Topics: []string{"orders"}, Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError})),
				}
				kind.configure(&config)
				stop := startWorkers(t, config)
				client, orders := connect(t, c), []string{"a", "b", "c", "d", "e", "f", "g", "h"}
				for _, order := range append(orders, "poison") {
					produce(t, client, order)
					time.Sleep(2 * time.Second)
				}
				c.Heal()
				time.Sleep(90 * time.Second)
				stop()

				invoices := read(t, c, "invoices")
				if slices.Sort(invoices); !kind.once {
					invoices = slices.Compact(invoices)
				}
				expect(t, invoices, orders...)
				expect(t, slices.Compact(read(t, c, "dlq.billing")), "poison")
			})
		})
	}
}

// startWorkers runs two, which emit each order and fail on a poisoned one.
func startWorkers(t *testing.T, config worker.Config) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for i := range 2 {
		running.Go(func() {
			if err := worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error {
				if time.Sleep(300 * time.Millisecond); string(m.Value) == "poison" {
					return worker.Permanent(errors.New("no such item"))
				}
				m.Emit(&kgo.Record{Topic: "invoices", Value: m.Value})
				return nil
			}); err != nil {
				t.Errorf("worker %d: %v", i, err)
			}
		})
	}
	return func() { cancel(); running.Wait() }
}
