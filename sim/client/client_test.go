package client_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
	"quipu/sim/client"
	"quipu/sim/rig"
	"quipu/sim/world"
)

var partition = client.Partition{Topic: "t"}

// runClient runs a client against three brokers that have the topic "t".
func runClient(t *testing.T, host string, body func(*client.Client)) {
	cluster := rig.Start(t, 3)
	options := client.Options{Brokers: []string{"n1:9092", "n2:9092", "n3:9092"}, Timeout: time.Second, OldVersions: true, OnBadResponse: func(err error) { t.Error(err) }}
	task := cluster.World.Go(host, func(task *world.Task) {
		c := client.New(task, options)
		c.Admin.EnsureTopic("t", 1, 3, nil)
		body(c)
	})
	cluster.Await("the client to finish", task.Done)
}

// inManyVersions repeats a test on several hosts, each of which draws its own versions.
func inManyVersions(t *testing.T, want []string, body func(*client.Client) []string) {
	for i := range 12 {
		runClient(t, fmt.Sprint("client-", i), func(c *client.Client) {
			if diff := cmp.Diff(want, body(c)); diff != "" {
				t.Errorf("with Produce v%d and Fetch v%d (-want +got):\n%s", c.Versions.Version(kmsg.Produce), c.Versions.Version(kmsg.Fetch), diff)
			}
		})
	}
}

func newProducer(c *client.Client, idempotent bool) *client.Producer {
	return client.NewProducer(c, client.ProducerOptions{Acks: -1, Idempotent: idempotent, InFlight: client.MaxInFlight, DeliveryTimeout: time.Minute})
}

func write(p *client.Producer, values ...string) {
	for _, value := range values {
		p.Add(partition, []record.Record{{Value: []byte(value)}})
	}
	p.Flush()
}

// readAll reads until nothing more comes.
func readAll(c *client.Client) (values []string) {
	consumer := client.NewConsumer(c, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1, Sessions: true})
	consumer.Assign(partition, client.FromEarliest)
	for fetched := consumer.Poll(2 * time.Second); len(fetched) > 0; fetched = consumer.Poll(2 * time.Second) {
		for _, r := range fetched[0].Records {
			values = append(values, string(r.Value))
		}
	}
	return values
}

func TestADelayedWriteArrivesAfterItsRetry(t *testing.T) {
	for idempotent, want := range map[bool][]string{false: {"a", "b", "c", "b"}, true: {"a", "b", "c"}} {
		inManyVersions(t, want, func(c *client.Client) []string {
			p := newProducer(c, idempotent)
			write(p, "a")
			c.DelayNextRequest(kmsg.Produce, time.Second)
			write(p, "b")
			write(p, "c")
			return readAll(c)
		})
	}
}

func TestAnIdempotentProducerGoesOnInATopicThatWasMadeAgain(t *testing.T) {
	inManyVersions(t, []string{"c", "d", "e"}, func(c *client.Client) []string {
		c.Versions.AtLeast(kmsg.Metadata, client.MetadataWithIDs)
		p := newProducer(c, true)
		write(p, "a", "b")
		if err := c.Admin.DeleteTopic("t"); err != nil {
			t.Error(err)
		}
		c.Admin.EnsureTopic("t", 1, 3, nil)
		c.Sleep(time.Second) // until every node knows
		write(p, "c", "d", "e")
		return readAll(c)
	})
}

func TestABatchThatIsRefusedForGoodDoesNotStopThoseAfterIt(t *testing.T) {
	inManyVersions(t, []string{"a", "c"}, func(c *client.Client) []string {
		p := newProducer(c, true)
		write(p, "a")
		huge := p.Add(partition, []record.Record{{Value: make([]byte, 1<<20+100)}})
		if p.Flush(); huge.Err == nil || huge.PossibleAppends != 0 {
			t.Errorf("the batch ended with %v, after %d attempts that may have been appended", huge.Err, huge.PossibleAppends)
		}
		write(p, "c")
		return readAll(c)
	})
}
