package worker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
)

// releaseTime is how long partitions that are being given up wait for their
// running attempts and their last commit. It is well within the minute that the
// group waits for a member.
const releaseTime = 20 * time.Second

type (
	machine = delivery.Machine[*kgo.Record, *kgo.Record]
	run     = delivery.Run[*kgo.Record]
	result  = delivery.Result[*kgo.Record]
	commit  = delivery.Commit[*kgo.Record]
)

// session is one stay in the group. One goroutine, the loop, owns the machine.
// Polling, runs and commits have goroutines of their own, and report by post.
type session struct {
	*worker
	// ctx ends with the session, which outlasts the caller's context by its last commit.
	ctx      context.Context
	consumer *kgo.Client
	// disconnect ends all that the consumer is doing.
	disconnect context.CancelFunc
	writer     *writer
	seen       *seenIDs // nil without deduplication
	events     chan func()
	// tasks end with ctx. Runs should too, but a handler may ignore it.
	tasks, runs sync.WaitGroup
	// turn rises to make every run stop after its current record.
	turn atomic.Int64

	// The rest belongs to the loop.
	began    time.Time
	machine  *machine
	holdings map[delivery.Partition]*holding
	leaving  []*departure
	// topicIDs are those of the topics that are read, and strikes counts the look-ups
	// in a row that have missed one.
	topicIDs map[string][16]byte
	strikes  map[string]int
	// member is the id under which the holdings were assigned.
	member string
	// spoiled is a membership under which nothing more may be committed.
	spoiled  membership
	stopping bool
	failure  error
}

// holding is a partition, from its assignment until it is given up.
type holding struct {
	// ctx is its handlers'. It ends if the partition is taken before they return.
	ctx    context.Context
	cancel context.CancelFunc
	// next is the offset after all that has been fetched.
	next int64
	backlog
}

// departure waits for partitions to be given up.
type departure struct {
	partitions []delivery.Partition
	// revoked says that the group is waiting for them.
	revoked  bool
	deadline time.Duration
	done     chan struct{}
}

func (w *worker) runSession(caller context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	policy := delivery.Policy{Mode: delivery.Mode(w.config.Mode), Attempts: w.config.Attempts, Backoff: w.config.Backoff}
	s := &session{
		worker: w, ctx: ctx, events: make(chan func()), began: time.Now(), holdings: map[delivery.Partition]*holding{},
		topicIDs: map[string][16]byte{}, strikes: map[string]int{},
		machine: delivery.New[*kgo.Record, *kgo.Record](policy, w.owner, records{w.config}),
	}
	defer s.close(cancel)
	if err := s.open(caller); err != nil {
		if caller.Err() != nil {
			return nil
		}
		return err
	}
	s.tasks.Go(s.poll)
	s.tasks.Go(s.watch)
	s.loop(caller)
	return s.failure
}

func (s *session) open(caller context.Context) (err error) {
	if s.writer, err = newWriter(s.worker); err != nil {
		return err
	}
	if s.config.Dedupe != nil {
		if s.seen, err = s.openSeenIDs(caller); err != nil {
			return err
		}
	}
	var connected context.Context
	connected, s.disconnect = context.WithCancel(context.Background())
	s.consumer, err = s.config.newClient(append(s.groupOptions(), kgo.WithContext(connected))...)
	return err
}

func (s *session) close(cancel context.CancelFunc) {
	cancel()
	if s.consumer != nil {
		s.consumer.AllowRebalance()
		// A goodbye that does not get through is cut off, and the group waits out the session.
		patience := time.AfterFunc(leaveTime, s.disconnect)
		s.consumer.Close()
		patience.Stop()
		s.disconnect()
	}
	if s.writer != nil && s.writer.client != nil {
		s.writer.close()
	}
	s.tasks.Wait()
	returned := make(chan struct{})
	go func() { s.runs.Wait(); close(returned) }()
	select {
	case <-returned:
	case <-time.After(lingerTime):
	}
}

// post has the loop run f, unless the session is over.
func (s *session) post(f func()) {
	select {
	case s.events <- f:
	case <-s.ctx.Done():
	}
}

func (s *session) now() time.Duration { return time.Since(s.began) }

func (s *session) loop(caller context.Context) {
	tick, wake := time.NewTicker(delivery.CommitInterval), time.NewTimer(0)
	defer tick.Stop()
	defer wake.Stop()
	stop := caller.Done()
	for !s.stopping || len(s.holdings) > 0 {
		select {
		case event := <-s.events:
			event()
		case <-stop:
			stop = nil
			s.stop(nil)
		case <-tick.C:
			s.turn.Add(1)
		case <-wake.C:
		}
		if at := s.step(); at > 0 {
			wake.Reset(at - s.now())
		}
	}
}

// step does what the machine says, and returns when to ask it again.
func (s *session) step() time.Duration {
	step := s.machine.Next(s.now())
	if step.Interrupt {
		s.turn.Add(1)
	}
	for _, r := range step.Runs {
		s.start(r)
	}
	if step.Commit != nil {
		s.commit(step.Commit)
	}
	s.drop(step.Released...)
	s.leaving = slices.DeleteFunc(s.leaving, s.hasLeft)
	return step.Wake
}

// stop gives up every partition in order. The first cause is the session's error,
// but one that asks only for a restart yields to one that does not.
func (s *session) stop(cause error) {
	if cause != nil && (s.failure == nil || is[restartError](s.failure) && !is[restartError](cause)) {
		s.failure = cause
	}
	s.stopping = true
	s.release(&departure{partitions: s.machine.Partitions(), done: make(chan struct{})})
}

// abandon ends the session with no further commit.
func (s *session) abandon(cause error) {
	s.stop(cause)
	s.drop(slices.Collect(maps.Keys(s.holdings))...)
}

// release starts to give partitions up. The departure's channel is closed when they are.
func (s *session) release(d *departure) {
	for _, p := range d.partitions {
		s.machine.Release(p)
	}
	d.deadline = s.now() + releaseTime
	s.leaving = append(s.leaving, d)
}

func (s *session) hasLeft(d *departure) bool {
	d.partitions = slices.DeleteFunc(d.partitions, func(p delivery.Partition) bool { return s.holdings[p] == nil })
	if len(d.partitions) > 0 {
		if s.now() < d.deadline {
			return false
		}
		s.config.Logger.Warn("giving up partitions without their last commit", "partitions", fmt.Sprint(d.partitions), "waited", releaseTime)
		s.drop(d.partitions...)
	}
	close(d.done)
	return true
}

// drop forgets partitions at once.
func (s *session) drop(partitions ...delivery.Partition) {
	for _, p := range partitions {
		if h := s.holdings[p]; h != nil {
			h.cancel()
			s.setPaused(p, h, false)
			delete(s.holdings, p)
			s.machine.Lose(p)
		}
	}
}
