package worker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/net/sharemember"
)

const (
	// DefaultConcurrency is [Config.Concurrency] unless that is set.
	DefaultConcurrency = 8
	// MaxConcurrency is the most that [Config.Concurrency] can be.
	MaxConcurrency = 1024
	// These are the most that a cluster allows a share group by default.
	maxDeliveries, maxLockDuration = 10, time.Minute
	// Trouble is logged once it has lasted for troubleDelay, and then every troubleInterval.
	troubleDelay, troubleInterval = time.Second, 30 * time.Second
)

// queue is one membership of the share group: what a session is for a consumer group. Each record that it
// acquires is a job, with a goroutine of its own.
type queue struct {
	runner
	// acquiring ends when the queue is to stop. stop ends it.
	acquiring context.Context
	stop      context.CancelFunc
	// slots has an entry for each attempt that is running.
	slots chan struct{}
	jobs  sync.WaitGroup

	mutex sync.Mutex
	// latest has the last job of each key that has one.
	latest map[orderKey]*job
	// unacknowledged has the jobs that a stop waits for: true for those that are in an attempt, or are writing what it gave.
	unacknowledged map[*job]bool
	// troubles has an entry for each topic, or "" for the group, that has had an error.
	troubles map[string]trouble
	failure  error
}

type trouble struct{ began, last, logged time.Time }

// shareGroup gives a new group the settings on which a worker's promises rest. The worker retries by itself, so the
// broker's delivery count rises only when a lock is lost. As in a consumer group, a record gets one death more than its attempts.
func (c *Config) shareGroup() sharemember.Group {
	return sharemember.Group{
		ID:       c.Group,
		Required: map[string]string{"share.auto.offset.reset": "earliest", "share.isolation.level": "read_committed", "share.ordering": "key"},
		Preferred: map[string]string{
			"share.delivery.count.limit":    strconv.Itoa(min(c.Attempts, maxDeliveries-1) + 1),
			"share.record.lock.duration.ms": strconv.FormatInt(min(max(c.SessionTimeout, time.Second), maxLockDuration).Milliseconds(), 10),
		},
	}
}

// runQueue is runSession for a share group.
func (w *worker) runQueue(caller context.Context) (<-chan struct{}, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	q := &queue{
		slots: make(chan struct{}, w.config.Concurrency), latest: map[orderKey]*job{}, unacknowledged: map[*job]bool{}, troubles: map[string]trouble{},
	}
	q.worker, q.ctx, q.readFailed = w, ctx, func(topic string, _ int32, err error) { q.handleError(topic, err) }
	q.acquiring, q.stop = context.WithCancel(caller)
	defer q.stop()
	err := q.openStores(caller)
	if err == nil {
		err = q.work()
	}
	if err != nil && caller.Err() == nil {
		q.fail(err)
	}
	if cancel(); q.writer != nil && q.writer.producer != nil {
		q.writer.close()
	}
	q.tasks.Wait()
	returned := closedAfter(&q.jobs)
	select {
	case <-returned:
	case <-time.After(lingerTime):
	}
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return returned, q.failure
}

func closedAfter(group *sync.WaitGroup) <-chan struct{} {
	done := make(chan struct{})
	go func() { group.Wait(); close(done) }()
	return done
}

// work is a member of the group until the queue has stopped.
func (q *queue) work() error {
	client, err := q.config.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	member := sharemember.Join(q.acquiring, client, sharemember.Config{
		Group: q.config.shareGroup(), Topics: q.subscription, Capacity: q.config.Concurrency, Deliver: q.startJob, Failed: q.handleError,
	})
	defer member.Close()
	q.tasks.Go(q.watchReplayAccess)
	select {
	case <-q.acquiring.Done():
	case r := <-q.overdue:
		q.fail(q.overdueError(r))
		q.abandonJobOf(r)
	}
	select {
	case <-member.Drained():
	case <-time.After(leaveTimeout):
	}
	q.awaitJobs()
	return nil
}

// awaitJobs gives running attempts the stop timeout, and then their acknowledgements releaseTimeout.
func (q *queue) awaitJobs() {
	attemptsEnd, acksEnd := time.Now().Add(q.config.StopTimeout), time.Now().Add(releaseTimeout)
	for {
		q.mutex.Lock()
		running, left := 0, len(q.unacknowledged)
		for _, attempting := range q.unacknowledged {
			if attempting {
				running++
			}
		}
		q.mutex.Unlock()
		switch now := time.Now(); {
		case left == 0:
			return
		case running > 0 && now.After(attemptsEnd):
			q.fail(fmt.Errorf("the attempts at %d records were cancelled, since they were still running after the stop timeout, %v", running, q.config.StopTimeout))
			return
		case running > 0:
			acksEnd = now.Add(releaseTimeout)
		case now.After(acksEnd):
			q.config.Logger.Warn("leaving the group without the last acknowledgements", "waited", releaseTimeout)
			return
		}
		select {
		case r := <-q.overdue:
			q.fail(q.overdueError(r))
			q.abandonJobOf(r)
		case <-time.After(retryPause / 5):
		}
	}
}

// fail stops the queue gracefully, with an error.
func (q *queue) fail(cause error) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.failure = graver(q.failure, cause)
	q.stop()
}

// subscription has the replay topics too. That is how their records arrive, and it tells `quipu dlq replay` that this member reads them.
func (q *queue) subscription() []string {
	topics := slices.Clone(q.config.Topics)
	if !q.replaysDenied.Load() {
		for _, topic := range q.config.Topics {
			topics = append(topics, q.replayTopics[topic])
		}
	}
	return topics
}

func (q *queue) watchReplayAccess() {
	for sleep(q.ctx, watchInterval) {
		q.warnIfNoIDs(noIDWarningDelay)
		if q.findReplays(q.ctx); q.replaysDenied.Load() {
			sleep(q.ctx, deniedInterval)
		}
	}
}

// handleError stops the queue if the cluster refuses it for good. Other errors are logged if they go on.
func (q *queue) handleError(topic string, err error) {
	missing := errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
	// A heartbeat does not say which topic it was denied. For a topic that is no replay topic, Metadata does.
	denied := errors.Is(err, kerr.TopicAuthorizationFailed)
	if q.isReplayTopic(topic) && (missing || denied) {
		return
	}
	if isPermanent(err) && (topic != "" || !denied) {
		if topic != "" {
			err = fmt.Errorf("topic %q: %w", topic, err)
		}
		q.fail(fmt.Errorf("reading as group %q: %w", q.config.Group, err))
		return
	}
	q.mutex.Lock()
	t, now := q.troubles[topic], time.Now()
	if now.Sub(t.last) > troubleInterval {
		t.began = now
	}
	due := now.Sub(t.began) >= troubleDelay && now.Sub(t.logged) >= troubleInterval
	if t.last = now; due {
		t.logged = now
	}
	q.troubles[topic] = t
	q.mutex.Unlock()
	if due && missing {
		q.config.Logger.Warn("waiting for a topic that does not exist", "topic", topic)
	} else if due {
		q.config.Logger.Warn("trouble reading; trying again", "group", q.config.Group, "topic", topic, "error", err)
	}
}
