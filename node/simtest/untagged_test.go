//go:build !synctests

package simtest_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
)

func TestWithoutTheTagAStuckSeedNamesIt(t *testing.T) {
	failing(t, seed(func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 1)
		client := connect(t, c, kgo.TransactionalID("shop"))
		// franz-go holds a mutex while it asks for a producer id.
		go func() { _, _, _ = client.ProducerID(t.Context()) }()
		go func() { _, _, _ = client.ProducerID(t.Context()) }()
		time.Sleep(time.Minute)
	}), "waits for a sync.Mutex", "go test -tags synctests", "franz-go/pkg/kgo")
}
