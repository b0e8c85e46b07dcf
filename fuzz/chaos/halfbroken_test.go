package chaos

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The client knows only the node that is cut off, and has all of its default timeouts.
func TestAClientOfANodeThatHearsNoPeerIsSentElsewhere(t *testing.T) {
	t.Parallel()
	c := startCluster(t, plan{nodes: 3, settings: []string{"broker.session.timeout.ms=4500", "broker.heartbeat.interval.ms=500"}})
	c.CreateTopic("events", 1)
	leader := c.Leader("events", 0)
	client, err := kgo.NewClient(kgo.SeedBrokers(c.seeds[leader.ID-1]), kgo.DefaultProduceTopic("events"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for offset := range int64(2) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		written, err := client.ProduceSync(ctx, kgo.StringRecord("knot")).First()
		if cancel(); err != nil || written.Offset != offset {
			t.Fatalf("write %d got offset %d: %v", offset, written.Offset, err)
		}
		c.injectFault(fault{kind: isolate, target: leader.ID})
	}
	leader.Process().AwaitOutput("stepping down")
	c.heal()
	c.AwaitInSync("events")
}
