//go:build interop

package simclients

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"quipu/node/simtest"
)

const (
	seeds  = 10
	orders = 8
)

func writeWithKafkaGo(t *testing.T, c *simtest.Cluster) {
	transport := &kafka.Transport{Dial: c.Dial}
	defer transport.CloseIdleConnections()
	writer := &kafka.Writer{Addr: kafka.TCP(c.Addrs()...), Topic: "orders", Transport: transport, RequiredAcks: kafka.RequireAll}
	defer func() { _ = writer.Close() }()
	for i := range orders {
		for writer.WriteMessages(t.Context(), kafka.Message{Value: fmt.Append(nil, i)}) != nil {
			time.Sleep(time.Second)
		}
	}
}

func newReader(c *simtest.Cluster, group string) *kafka.Reader {
	return kafka.NewReader(kafka.ReaderConfig{
		Brokers: c.Addrs(), GroupID: group, Topic: "orders", Dialer: &kafka.Dialer{DialFunc: c.Dial, Timeout: 10 * time.Second},
	})
}

func TestKafkaGoWritesAndReadsAPartition(t *testing.T) {
	simtest.Explore(t, seeds, func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1)
		writeWithKafkaGo(t, c)
		reader := newReader(c, "")
		defer func() { _ = reader.Close() }()
		seen := map[string]bool{}
		read := func(limit time.Duration) {
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			for ctx.Err() == nil && len(seen) < orders {
				if m, err := reader.FetchMessage(ctx); err == nil {
					seen[string(m.Value)] = true
				}
			}
		}
		read(time.Minute)
		c.Heal()
		if read(5 * time.Minute); len(seen) != orders {
			t.Errorf("the reader saw only %v", seen)
		}
	})
}

func TestKafkaGoInAGroupIsStuck(t *testing.T) {
	expectStuck(t, "kafka-go holds one", func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1)
		writeWithKafkaGo(t, c)
		reader := newReader(c, "shop")
		defer func() { _ = reader.Close() }()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for ctx.Err() == nil {
			_, _ = reader.ReadMessage(ctx) // It commits, and a heartbeat then waits for the same connection.
		}
	})
}
