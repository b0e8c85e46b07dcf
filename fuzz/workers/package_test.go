package workers

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

// notes is a list that handlers may add to.
type notes struct {
	mutex sync.Mutex
	lines []string
}

func (n *notes) add(line string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.lines = append(n.lines, line)
}

func (n *notes) all() []string {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return slices.Clone(n.lines)
}

func PanicsTimeoutsAndPermanentErrorsAreFailures(_ *testing.T, s *stage) {
	s.inEachMode(modes, func(t *testing.T, s *stage, mode worker.Mode) {
		s.CreateTopic(s.in, 1)
		s.feed(0, 6, 1)
		config, outputs := s.config(mode), []string{"4", "5"}
		config.Attempts, config.Timeout = 2, time.Second
		letters := []string{"0 after 2: panic: oops", "1 after 2: timed out after 1s", "2 after 1: hopeless", "3 after 2: the handler called runtime.Goexit"}
		if mode == worker.AtMostOnce {
			config.Attempts, outputs = 1, outputs[1:]
			letters = []string{"0 after 1: panic: oops", "1 after 1: timed out after 1s", "2 after 1: hopeless", "3 after 1: the handler called runtime.Goexit", "4 after 1: not yet"}
		}
		stop := s.work(config, func(ctx context.Context, m *worker.Message) error {
			m.Emit(&kgo.Record{Topic: s.out, Value: m.Value})
			switch {
			case m.Offset == 0:
				panic("oops")
			case m.Offset == 1:
				<-ctx.Done()
				return ctx.Err()
			case m.Offset == 2:
				return worker.Permanent(errors.New("hopeless"))
			case m.Offset == 3:
				runtime.Goexit()
			case m.Offset == 4 && m.Attempt == 1:
				return errors.New("not yet")
			}
			return nil
		})
		s.awaitDrained()
		stop()
		var got []string
		for _, letter := range s.committed(s.dlq) {
			got = append(got, fmt.Sprintf("%s after %s: %s", letter.Key, header(letter, worker.HeaderDeliveryCount), header(letter, worker.HeaderMessage)))
		}
		same(t, "the dead letters", letters, got)
		same(t, "the output, which has nothing of a failed attempt", outputs, values(s.committed(s.out)))
	})
}

func ARetryStallsNoOtherPartitionAndKeepsTheMember(_ *testing.T, s *stage) {
	s.inEachMode([]worker.Mode{worker.AtLeastOnce, worker.ExactlyOnce}, func(t *testing.T, s *stage, mode worker.Mode) {
		s.CreateTopic(s.in, 2)
		s.feed(0, 200, 2)
		config, admin := s.config(mode), s.Admin()
		config.Backoff, config.SessionTimeout, config.Attempts = 2*s.session, s.session, 1000
		member := func() string {
			groups, err := admin.DescribeGroups(harness.Context(t), s.group)
			must(t, err)
			return groups[s.group].Members[0].MemberID
		}
		var mended atomic.Bool
		var attempts atomic.Int32
		stop := s.work(config, func(_ context.Context, m *worker.Message) error {
			if m.Partition == 0 && m.Offset == 0 && (attempts.Add(1) == 1 || !mended.Load()) {
				return errors.New("not yet")
			}
			m.Emit(&kgo.Record{Topic: s.out, Value: m.Value})
			return nil
		})
		await(t, "the other partition to be committed", func() bool {
			offsets, _ := admin.FetchOffsets(harness.Context(t), s.group) // without an answer, the wait goes on
			return offsets[s.in][1].At == 100
		})
		same(t, "the outputs that can be read meanwhile", 100, len(s.committed(s.out)))
		before := member()
		mended.Store(true)
		s.awaitDrained()
		same(t, "the member after a pause of two sessions", before, member())
		stop()
		same(t, "the output", sorted(numbers(200)), sorted(values(s.committed(s.out))))
	})
}

func WorkersThatComeAndGoRepeatNothing(_ *testing.T, s *stage) {
	s.inEachMode(modes, func(t *testing.T, s *stage, mode worker.Mode) {
		const partitions = 4
		s.CreateTopic(s.in, partitions)
		var ran notes
		fed, stop := 0, func() {}
		for range harness.Size(3, 12) {
			var busy atomic.Bool
			stopNext := s.work(s.config(mode), func(_ context.Context, m *worker.Message) error {
				busy.Store(true)
				ran.add(string(m.Value))
				time.Sleep(5 * time.Millisecond) // so that rebalances find attempts running
				return nil
			})
			await(t, "a new worker to get a record", func() bool {
				s.feed(fed, fed+40, partitions)
				fed += 40
				time.Sleep(30 * time.Millisecond)
				return busy.Load()
			})
			stop()
			stop = stopNext
		}
		s.awaitDrained()
		stop()
		want, got := map[int][]string{}, map[int][]string{}
		for n, text := range numbers(fed) {
			want[n%partitions] = append(want[n%partitions], text)
		}
		for _, text := range ran.all() {
			partition := number(t, text) % partitions
			got[partition] = append(got[partition], text)
		}
		same(t, "what ran in each partition", want, got)
	})
}

func AnIDIsForgottenAfterItsWindow(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	config := s.config(worker.AtLeastOnce)
	config.Dedupe = &worker.Dedupe{ID: worker.KeyID, Window: time.Second}
	ran := make(chan time.Time, 1000)
	s.work(config, func(context.Context, *worker.Message) error { ran <- time.Now(); return nil })
	await(t, "the id to pass again", func() bool {
		s.feed(0, 1, 1)
		time.Sleep(100 * time.Millisecond)
		return len(ran) > 1
	})
	if first, second := <-ran, <-ran; second.Sub(first) < config.Dedupe.Window-time.Millisecond {
		t.Errorf("it passed again after %v", second.Sub(first))
	}
}
