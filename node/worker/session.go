package worker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
)

// lingerTime is how long a session's end waits for handlers to notice that their context has ended.
const lingerTime = time.Second

type (
	machine = delivery.Machine[*kgo.Record, *kgo.Record]
	run     = delivery.Run[*kgo.Record]
	result  = delivery.Result[*kgo.Record]
	commit  = delivery.Commit[*kgo.Record]
)

// session is one membership of the consumer group, from joining it until leaving it. After an error
// that a new client can mend, [Run] starts another.
//
// One goroutine, the session's loop, owns the delivery machine, which makes every decision. Polling,
// runs of the handler and commits have goroutines of their own, and report to the loop through post.
type session struct {
	runner
	consumer *kgo.Client
	// disconnect ends all that the consumer is doing.
	disconnect context.CancelFunc
	events     chan func()
	// runs are the goroutines of the handler, which may ignore ctx.
	runs sync.WaitGroup
	// interrupts is incremented to make every run stop after its current record.
	interrupts atomic.Int64

	// The rest belongs to the loop.
	began      time.Time
	machine    *machine
	partitions map[delivery.Partition]*assignedPartition
	releases   []*pendingRelease
	// topicIDs are those of the topics that are read. misses counts, for each, the Metadata replies in a
	// row that have lacked it.
	topicIDs map[string][16]byte
	misses   map[string]int
	// details has the topics' partitions and leaders, as last looked up.
	details map[string]kadm.TopicDetail
	// deletableReplays has, for each partition of a replay topic, the offset below which its records are
	// processed and not yet deleted.
	deletableReplays map[delivery.Partition]int64
	// Each of these says that a background task of that kind is running.
	opening, peeking, deleting bool
	// member is the member id under which the partitions were assigned.
	member string
	// unusableMembership has sent a commit that got no reply, and must send no other: see handleCommitResult.
	unusableMembership membership
	stopping           bool
	failure            error
}

// assignedPartition is a partition's state, from its assignment until it is released or lost.
type assignedPartition struct {
	// ctx is given to its handlers. It ends if the partition is taken away before they return.
	ctx    context.Context
	cancel context.CancelFunc
	// fetchedTo is the offset after all that has been fetched. A peek may have found that there is no
	// record between it and emptyTo.
	fetchedTo, emptyTo int64
	backlog
	running, releasing bool
	// peekAt is when the next peek is due. peekInterval doubles while peeks find nothing.
	peekAt, peekInterval time.Duration
	// settled is the offset below which a partition of replays has been queued for deletion.
	settled int64
}

// runSession runs one session to its end. The channel is closed once all of its handlers have returned.
func (w *worker) runSession(caller context.Context) (<-chan struct{}, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	s := &session{
		events: make(chan func()), began: time.Now(), partitions: map[delivery.Partition]*assignedPartition{},
		topicIDs: map[string][16]byte{}, misses: map[string]int{}, details: map[string]kadm.TopicDetail{}, deletableReplays: map[delivery.Partition]int64{},
		machine: delivery.New[*kgo.Record, *kgo.Record](w.policy, w.owner, records{w, ctx}),
	}
	s.worker, s.ctx, s.readFailed = w, ctx, s.handlePollError
	if err := s.open(caller); err == nil {
		s.tasks.Go(s.pollLoop)
		s.tasks.Go(s.watchTopics)
		s.loop(caller)
	} else if caller.Err() == nil {
		s.failure = err
	}
	return s.close(cancel), s.failure
}

func (s *session) open(caller context.Context) (err error) {
	if err := s.openStores(caller); err != nil {
		return err
	}
	var connected context.Context
	connected, s.disconnect = context.WithCancel(context.Background())
	s.consumer, err = s.config.newClient(append(s.groupOptions(), kgo.WithContext(connected))...)
	return err
}

func (s *session) close(cancel context.CancelFunc) <-chan struct{} {
	cancel()
	if s.consumer != nil {
		s.consumer.AllowRebalance()
		// If LeaveGroup gets no reply, disconnect. The group then waits for the session timeout.
		giveUp := time.AfterFunc(leaveTimeout, s.disconnect)
		s.consumer.Close()
		giveUp.Stop()
		s.disconnect()
	}
	if s.writer != nil && s.writer.producer != nil {
		s.writer.close()
	}
	s.tasks.Wait()
	s.deleteReplays(context.Background(), s.deletableReplays)
	returned := closedAfter(&s.runs)
	select {
	case <-returned:
	case <-time.After(lingerTime):
	}
	return returned
}

// post has the loop run f, unless the session is over.
func (s *session) post(f func()) {
	select {
	case s.events <- f:
	case <-s.ctx.Done():
	}
}

func (s *session) now() time.Duration { return time.Since(s.began) }

// loop handles the session's events, and steps the machine after each, until the session has stopped
// and has no partition left.
func (s *session) loop(caller context.Context) {
	tick, wake := time.NewTicker(delivery.CommitInterval), time.NewTimer(0)
	defer tick.Stop()
	defer wake.Stop()
	stop := caller.Done()
	for !s.stopping || len(s.partitions) > 0 {
		select {
		case event := <-s.events:
			event()
		case <-stop:
			stop = nil
			s.stop(nil)
		case r := <-s.overdue:
			s.dropPartitions(s.withReplays([]delivery.Partition{partitionOf(r)})...)
			s.stop(s.overdueError(r))
		case <-tick.C:
			s.interrupts.Add(1)
			s.openReplays()
			s.startPeeks()
			s.startDeletingReplays()
			s.warnIfNoIDs(noIDWarningDelay)
		case <-wake.C:
		}
		if at := s.stepMachine(); at > 0 {
			wake.Reset(at - s.now())
		}
	}
}

// stepMachine starts the runs and the commit that the delivery machine asks for, and returns when to
// call it again.
func (s *session) stepMachine() time.Duration {
	step := s.machine.Next(s.now())
	if step.Interrupt {
		s.interrupts.Add(1)
	}
	for _, r := range step.Runs {
		s.startRun(r)
	}
	if step.Commit != nil {
		s.startCommit(step.Commit)
	}
	s.dropPartitions(step.Released...)
	s.releases = slices.DeleteFunc(s.releases, s.tryCompleteRelease)
	return step.Wake
}
