//go:build synctests

package shop

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
)

const orders = 10

// serve writes the orders, and runs replicas of a service that is restarted when handle fails.
// It returns when the faults have ended, and the service has had time to catch up.
func serve(t *testing.T, c *simtest.Cluster, replicas int, handle func(r *kgo.Record, commit func() error) error) {
	c.CreateTopic("orders", 1)
	producer := connect(t, c, kgo.DefaultProduceTopic("orders"))
	defer producer.Close()
	for range orders {
		if err := producer.ProduceSync(t.Context(), kgo.StringRecord("tea")).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	consume := func() {
		client := connect(t, c, kgo.ConsumerGroup("shop"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
		defer client.Close()
		for ctx.Err() == nil {
			for r := range client.PollRecords(ctx, 1).RecordsAll() {
				commit := func() error {
					ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
					defer cancel()
					return client.CommitRecords(ctx, r)
				}
				if handle(r, commit) != nil {
					return
				}
			}
		}
	}
	var running sync.WaitGroup
	for range replicas {
		running.Go(func() {
			for ctx.Err() == nil {
				consume()
			}
		})
	}
	time.Sleep(time.Minute)
	c.Heal()
	time.Sleep(3 * time.Minute)
	stop()
	running.Wait()
}

func TestEveryOrderIsShipped(t *testing.T) {
	simtest.Explore(t, 40, func(t *testing.T, c *simtest.Cluster) {
		var shipped [orders]bool
		serve(t, c, 1, func(r *kgo.Record, commit func() error) error {
			if os.Getenv("BUG") != "" {
				if err := commit(); err != nil {
					return err
				}
			}
			shipped[r.Offset] = true
			return commit()
		})
		for offset, ok := range shipped {
			if !ok {
				t.Errorf("order %d was never shipped", offset)
			}
		}
	})
}

func TestEachOrderIsChargedOnce(t *testing.T) {
	simtest.Explore(t, 40, func(t *testing.T, c *simtest.Cluster) {
		var charges atomic.Int64
		var charged sync.Map // In a database, a unique key that is written in the charge's transaction.
		serve(t, c, 2, func(r *kgo.Record, commit func() error) error {
			time.Sleep(time.Second) // the call to the bank
			if _, repeat := charged.LoadOrStore(r.Offset, true); !repeat || os.Getenv("BUG") != "" {
				charges.Add(1)
			}
			return commit()
		})
		if charges.Load() != orders {
			t.Errorf("%d orders were charged %d times", orders, charges.Load())
		}
	}, simtest.Faults(simtest.Rebalance, simtest.MemberCutOff))
}
