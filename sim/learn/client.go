package learn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/sim/client"
	"quipu/sim/world"
)

// requestTimeout is Kafka's default request.timeout.ms.
const requestTimeout = 30 * time.Second

// scriptedClient is a client on a host of its own. Its task does what the script hands it,
// and in between whatever work it has in the background.
type scriptedClient struct {
	*player
	name       string
	client     *client.Client
	pendingJob func()
	wake       world.Signal
	// background, unless nil, does a little work, and reports false if there was none.
	background func() bool
}

func (p *player) newClient(name string) *scriptedClient {
	a := &scriptedClient{player: p, name: name}
	// Any error of a broker is also returned by the call, and the transcript reports it from there.
	options := client.Options{Brokers: p.cluster.BootstrapServers(), Timeout: requestTimeout, OnBadResponse: func(error) {}}
	if p.recorder != nil {
		options.Observe = p.recorder.RecordRequest
	}
	p.world.Go(name, func(task *world.Task) {
		for a.client = client.New(task, options); ; {
			if a.pendingJob != nil {
				a.pendingJob()
				a.pendingJob = nil
			} else if a.background == nil || !a.background() {
				task.Wait(&a.wake, maxWait)
			}
		}
	})
	a.runOnTask(func() {})
	return a
}

// addClient gives a client its name in the scene.
func (s *sceneState) addClient(name string, role any) {
	s.clientsByName[name], s.clients = role, append(s.clients, role)
}

// runOnTask runs a job on the client's task, and the world until it is done.
func (a *scriptedClient) runOnTask(job func()) {
	a.pendingJob = job
	a.wake.Notify()
	if !a.await(func() bool { return a.pendingJob == nil }, maxWait) {
		a.fail("%s gets no answer from the cluster", a.name)
	}
}

// runWithRetries is runOnTask for one request, which it retries as clients do.
func (a *scriptedClient) runWithRetries(ask func(*client.Client) error) (err error) {
	a.runOnTask(func() { err = a.retry(ask) })
	return err
}

// retry asks until there is a final answer, or actionTimeout has passed. It runs on the client's task.
func (a *scriptedClient) retry(ask func(*client.Client) error) error {
	for until := a.client.Now() + actionTimeout; ; a.client.Backoff() {
		if err := ask(a.client); err == nil || !client.Retriable(err) || a.client.Now() >= until {
			a.client.ResetBackoff()
			return err
		}
	}
}

// errorName gives an error as Kafka's name for it.
func errorName(err error) string {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Message
	}
	if errors.Is(err, client.ErrAbandoned) {
		return "out of time"
	}
	return "no answer"
}

// fetchCommittedOffsets asks for a group's offsets in a topic. It runs on the client's task.
func (a *scriptedClient) fetchCommittedOffsets(group, topic string, stable bool) (offsets []client.CommittedOffset, err error) {
	err = a.retry(func(c *client.Client) error {
		offsets, err = c.Offsets.Fetch(group, a.partitions(topic), stable)
		return err
	})
	return offsets, err
}

// fetchToEnd reads a partition from an offset to the end of what it is shown. It gives
// the records that an application would get, and the offsets at which it began and
// ended. It runs on the client's task.
func (a *scriptedClient) fetchToEnd(p client.Partition, offset int64, readCommitted bool) (records []client.Record, from, next int64) {
	const longPoll = 10 * time.Millisecond
	_ = a.retry(func(c *client.Client) error { return c.Metadata.Refresh(p.Topic) }) // With no answer, it gets no records.
	consumer := client.NewConsumer(a.client, client.ConsumerOptions{MaxWait: longPoll, MinBytes: 1, MaxBytes: 1 << 20, ReadCommitted: readCommitted})
	consumer.Assign(p, offset)
	var all []client.FetchResult
	for more := true; more; {
		fetched := consumer.Poll(settleTime / 2)
		all, more = append(all, fetched...), len(fetched) > 0
	}
	if next, _ = consumer.Position(p); next < 0 {
		return nil, offset, offset
	}
	if len(all) == 0 {
		return nil, next, next
	}
	for _, f := range all {
		for _, r := range f.Records {
			if r.Visible() {
				records = append(records, r)
			}
		}
	}
	return records, all[0].From, next
}
