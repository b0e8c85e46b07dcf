//go:build synctests

package simtest_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/simtest"
)

// share runs a member of a share group until the test ends, and notes the records that it gets.
func share(t *testing.T, c *simtest.Cluster, seen *sync.Map) {
	client := connect(t, c, kgo.ShareGroup("g"), kgo.ConsumeTopics("orders"))
	go func() {
		for t.Context().Err() == nil {
			client.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { seen.Store(string(r.Value), true) })
		}
	}()
}

func TestAShareGroupFeelsItsFaults(t *testing.T) {
	seed(func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 2)
		share(t, c, &sync.Map{})
		time.Sleep(10 * time.Second)
		began := time.Now()
		if c.Rebalance("g"); time.Since(began) > time.Second {
			t.Error("the group gained no member")
		}
		time.Sleep(30 * time.Second)
		c.CutOffMember("g")
		time.Sleep(2 * time.Minute)
		if history := strings.Join(c.History(), "\n"); !strings.Contains(history, "has lost its session") {
			t.Errorf("the faults are:\n%s", history)
		}
	})(t)
}

func TestAShareGroupSurvivesEverySeed(t *testing.T) {
	simtest.Explore(t, 6, func(t *testing.T, c *simtest.Cluster) {
		c.CreateTopic("orders", 2)
		var seen sync.Map
		share(t, c, &seen)
		share(t, c, &seen)
		producer, orders := connect(t, c), strings.Split("abcdefghij", "")
		// A share group starts at the end of each partition, so each order waits until its partition is being read.
		for _, key := range orders {
			for _, ok := seen.Load(key + "?"); !ok; _, ok = seen.Load(key + "?") {
				if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Key: []byte(key), Value: []byte(key + "?")}).FirstErr(); err != nil {
					t.Fatal(err)
				}
				time.Sleep(2 * time.Second)
			}
			produce(t, producer, key)
		}
		c.Heal()
		time.Sleep(90 * time.Second)
		expect(t, slices.DeleteFunc(orders, func(order string) bool { _, ok := seen.Load(order); return ok }))
	})
}
