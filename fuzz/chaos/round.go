package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/invariants/history"
)

// The topics. Each has the same number of partitions.
const (
	logTopic      = "log"      // idempotent producers write it, and the workers read it
	accountsTopic = "accounts" // transactions write it
	doneTopic     = "done"     // the workers' output
	deadTopic     = "dead"     // their dead letters

	partitions = 3
)

var topics = []string{logTopic, accountsTopic, doneTopic, deadTopic}

const (
	// askTime bounds one request. It is short, so that faults make clients give up and try again.
	askTime = 1500 * time.Millisecond
	// pace is the pause between a client's operations.
	pace = 20 * time.Millisecond
)

// A round is one cluster's life, with its clients and all that they were told.
type round struct {
	*cluster
	plan     plan
	topicIDs map[string][16]byte
	began    time.Time
	// Writers stop first, and readers when they have had the chance to see it all.
	writers, readers crowd

	mutex    sync.Mutex
	evidence *evidence
}

// A crowd is clients that are stopped together.
type crowd struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// repeat calls step until the crowd is stopped.
func (c *crowd) repeat(step func()) {
	for ; c.ctx.Err() == nil; time.Sleep(pace) {
		step()
	}
}

func (c *crowd) stop() {
	c.cancel()
	c.running.Wait()
}

func startRound(t *testing.T, p plan) *round {
	t.Helper()
	r := &round{cluster: startCluster(t, p), plan: p, topicIDs: map[string][16]byte{}, began: time.Now(), evidence: newEvidence(p.mode)}
	for _, topic := range topics {
		r.CreateTopic(topic, partitions, p.topicSettings...)
		metadata, err := r.Nodes[0].Metadata(topic)
		if err != nil {
			t.Fatal(err)
		}
		r.topicIDs[topic] = metadata.Topics[0].TopicID
	}
	for _, c := range []*crowd{&r.writers, &r.readers} {
		c.ctx, c.cancel = context.WithCancel(t.Context())
		t.Cleanup(c.stop)
	}
	return r
}

// play runs a plan from start to end, with every kind of client.
func play(t *testing.T, p plan) *evidence {
	t.Helper()
	r := startRound(t, p)
	r.startLogClients()
	r.startBankClients()
	r.startOffsetClients()
	r.startWorkers()
	r.awaitProgress()
	for _, s := range p.storms {
		for _, f := range s.faults {
			t.Logf("%v: %v", r.now().Round(time.Millisecond), f)
			r.injectFault(f)
			time.Sleep(f.then)
		}
		t.Logf("%v: heal", r.now().Round(time.Millisecond))
		r.heal()
		time.Sleep(s.calm)
	}
	r.StartAll()
	r.awaitProgress()
	r.writers.stop()
	r.awaitWorkers()
	return r.conclude()
}

func (r *round) now() time.Duration { return time.Since(r.began) }

func (r *round) since(call time.Duration) history.Span {
	return history.Span{Call: call, Return: r.now()}
}

// note adds to the evidence.
func (r *round) note(add func(*evidence)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	add(r.evidence)
}

// awaitProgress waits until every kind of operation has succeeded once more.
func (r *round) awaitProgress() {
	r.t.Helper()
	var before, after []count
	r.note(func(e *evidence) { before = e.counts() })
	harness.Eventually(r.t, "every kind of client to make progress", func() (err error) {
		r.note(func(e *evidence) { after = e.counts() })
		for i, c := range after {
			if c.n == before[i].n {
				err = errors.Join(err, fmt.Errorf("the %s stand at %d", c.what, c.n))
			}
		}
		return err
	})
}

// conclude waits for the cluster to settle, and reads what it has kept.
func (r *round) conclude() *evidence {
	r.t.Helper()
	r.writers.stop()
	r.readers.stop()
	admin := r.Admin()
	harness.Eventually(r.t, "every transaction to end", func() error {
		ends, err := admin.ListEndOffsets(harness.Context(r.t), topics...)
		stable, unlisted := admin.ListCommittedOffsets(harness.Context(r.t), topics...)
		err = errors.Join(err, unlisted, ends.Error(), stable.Error())
		ends.Each(func(end kadm.ListedOffset) {
			if at := stable[end.Topic][end.Partition].Offset; at < end.Offset {
				err = errors.Join(err, fmt.Errorf("%s/%d is stable up to %d of %d", end.Topic, end.Partition, at, end.Offset))
			}
		})
		return err
	})
	for _, topic := range topics {
		r.AwaitInSync(topic)
		r.readWhole(topic)
	}
	return r.evidence
}

// client makes one that is quick to give a node up. Its caller closes it.
func (r *round) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{kgo.SeedBrokers(r.seeds...), kgo.WithContext(r.t.Context())}, impatient, options)...)
	if err != nil {
		panic(err) // the options are all ours
	}
	return client
}

var impatient = []kgo.Opt{
	kgo.DisableClientMetrics(), kgo.MetadataMinAge(100 * time.Millisecond), kgo.MetadataMaxAge(sessionTime),
	kgo.RequestTimeoutOverhead(askTime), kgo.ProduceRequestTimeout(askTime),
	kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
}

// atEachNode has a client ask each node again and again, whether or not it leads. That
// is how a deposed leader gets the chance to give an old answer. No request is retried.
func (r *round) atEachNode(c *crowd, role string, newStep func(name string, node *kgo.Broker) func(context.Context)) {
	for i, address := range r.seeds {
		c.running.Go(func() {
			client := r.client(kgo.SeedBrokers(address))
			defer client.Close()
			step := newStep(fmt.Sprintf("the %s at node %d", role, i+1), client.SeedBrokers()[0])
			c.repeat(func() {
				ctx, cancel := context.WithTimeout(c.ctx, askTime)
				defer cancel()
				step(ctx)
				time.Sleep(pace) // there are many of these
			})
		})
	}
}
