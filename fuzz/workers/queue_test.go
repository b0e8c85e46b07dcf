package workers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/net/sharemember"
	"quipu/node/worker"
)

// queueStories need Quipu's share groups, or run both kinds of group.
var queueStories = []story{
	AQueueKeepsEachKeyInOrderAcrossWorkers, ASlowRecordKeepsItsLockAndHoldsUpOnlyItsKey, AQueueRetriesAsItsFlagsSayAndGivesTheReason,
	AQueueRefusesWhatItCannotGive, AQueueReadsOnlyCommittedRecordsToTheEnd, AStoppedQueueFinishesWhatRunsAndStartsNoMore, AQueueThatStartsAtTheLatestStillGetsItsReplays,
	ARecordThatKillsAQueuesWorkerIsTheOnlyLetter, HooksHearOfEachOutcome,
	ThePythonExampleStreams, AStreamThatFailsBlamesOnlyTheRecordThatCausedIt, AStreamThatNeverAnswersWellStopsTheWorker,
}

func TestQueuesAndStreams(t *testing.T) {
	shared := harness.Start(t, 3, settings...)
	var told sync.WaitGroup
	for _, s := range queueStories {
		told.Go(func() { s.tell(t, 3*time.Second, func(t *testing.T) *harness.Cluster { return shared.For(t) }) })
	}
	told.Wait()
}

// inEachKindOfGroup runs a subtest with no flags, and one with --queue.
func (s *stage) inEachKindOfGroup(test func(t *testing.T, s *stage, flags []string)) {
	var running sync.WaitGroup
	for name, flags := range map[string][]string{"consumer": nil, "queue": {"--queue"}} {
		running.Go(func() { s.t.Run(name, func(t *testing.T) { test(t, s.another(t), flags) }) })
	}
	running.Wait()
}

func (s *stage) queueConfig() worker.Config {
	config := s.config(worker.AtLeastOnce)
	config.Queue = true
	return config
}

func AQueueKeepsEachKeyInOrderAcrossWorkers(t *testing.T, s *stage) {
	const keys, each = 12, 20
	s.CreateTopic(s.in, 3)
	var records []*kgo.Record
	for n := range keys * each {
		records = append(records, &kgo.Record{Partition: int32(n % 3), Key: fmt.Append(nil, n%keys), Value: fmt.Append(nil, n/keys)})
	}
	s.Write(s.in, records...)
	var mutex sync.Mutex
	var done atomic.Int32
	seen := map[string][]string{}
	for range 2 {
		config, running := s.queueConfig(), new(atomic.Int32)
		config.Concurrency = 2
		s.work(config, func(_ context.Context, m *worker.Message) error {
			defer running.Add(-1)
			if n := running.Add(1); n > 2 {
				t.Errorf("%d records run at once", n)
			}
			if time.Sleep(time.Millisecond); m.Offset%7 == 0 && m.Attempt == 1 {
				return errors.New("not yet")
			}
			mutex.Lock()
			defer mutex.Unlock()
			seen[string(m.Key)] = append(seen[string(m.Key)], string(m.Value))
			done.Add(1)
			return nil
		})
	}
	await(t, "every record", func() bool { return done.Load() >= keys*each })
	mutex.Lock()
	defer mutex.Unlock()
	for key, got := range seen {
		same(t, "the records of key "+key, numbers(each), got)
	}
}

func ASlowRecordKeepsItsLockAndHoldsUpOnlyItsKey(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.Write(s.in, &kgo.Record{Key: []byte("a"), Value: []byte("slow")}, &kgo.Record{Key: []byte("a"), Value: []byte("behind")})
	s.feed(0, 5, 1)
	// The lock lasts for 3 s.
	s.script(`v=$(cat); [ "$v" != slow ] || sleep 7; echo "$v/$QUIPU_ATTEMPT" >>"$0"`, "--queue", "--concurrency", "2", "--exit-at-end").OK()
	same(t, "the runs", []string{"0/1", "1/1", "2/1", "3/1", "4/1", "slow/1", "behind/1"}, s.loggedRuns())
}

func AQueueRetriesAsItsFlagsSayAndGivesTheReason(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 4, 1)
	flags := []string{"--queue", "--concurrency", "1", "--attempts", "2", "--backoff", "3s", "--output", s.out, "--exit-at-end"}
	s.script(`n=$(cat); echo "$n/$QUIPU_ATTEMPT" >>"$0"; echo "no $n" >&2; case $n in 0) exit 1;; 2) exit 65; esac; printf %s "$n"`, flags...).OK()
	same(t, "the runs", []string{"0/1", "1/1", "2/1", "3/1", "0/2"}, s.loggedRuns())
	same(t, "the output", []string{"1", "3"}, values(s.committed(s.out)))
	var letters []string
	for _, letter := range s.committed(s.dlq) {
		letters = append(letters, header(letter, worker.HeaderDeliveryCount)+" "+header(letter, worker.HeaderMessage))
	}
	same(t, "the letters", []string{"1 exit status 65: no 2", "2 exit status 1: no 0"}, letters)

	s.Quipu("", "dlq", "replay", s.dlq).OK()
	replayed := s.script(`echo "$QUIPU_TOPIC/$QUIPU_OFFSET/$QUIPU_ATTEMPT"`, "--queue", "--exit-at-end").OK()
	same(t, "the replays", []string{s.in + "/0/1", s.in + "/2/1"}, sorted(strings.Fields(replayed)))
	same(t, "the list after", [2]int{0, 2}, s.listed())
}

func AQueueThatStartsAtTheLatestStillGetsItsReplays(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	latest := sharemember.Group{ID: s.group, Required: map[string]string{"share.auto.offset.reset": "latest"}}
	harness.Eventually(t, "the group to be made", func() error { return latest.Create(t.Context(), s.Client()) })
	s.script(`[ -e "$0.fixed" ] || exit 65; echo "$QUIPU_OFFSET" >>"$0"`, "--queue")
	await(t, "a dead letter", func() bool { s.feed(0, 1, 1); return len(s.committed(s.dlq)) > 0 })
	first := header(s.committed(s.dlq)[0], worker.HeaderOffset)
	must(t, os.WriteFile(s.runLog+".fixed", nil, 0o600))
	s.Quipu("", "dlq", "replay", s.dlq).OK()
	await(t, "the replay", func() bool { return slices.Contains(s.loggedRuns(), first) })
}

func AQueueRefusesWhatItCannotGive(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 1, 1)
	for _, mode := range []worker.Mode{worker.AtMostOnce, worker.ExactlyOnce} {
		s.script("true", "--queue", "--mode", mode.String()).Fails(2, "--queue cannot give --mode "+mode.String())
		config := s.queueConfig()
		config.Mode = mode
		if err := worker.Run(t.Context(), config, nil); err == nil || !strings.Contains(err.Error(), mode.String()) {
			t.Errorf("a queue in %v gives: %v", mode, err)
		}
	}
	s.script("true", "--concurrency", "2").Fails(2, "needs --queue")
	s.script("true", "--queue", "--concurrency", "0").Fails(2, "from 1 to 1024")
	s.script("true", "--exit-at-end").OK()
	s.script("true", "--queue").Fails(1, "it is a consumer group")
	s.group += "q"
	s.script("true", "--queue", "--exit-at-end").OK()
	s.script("true").Fails(1, "it is a queue")
}

func AQueueReadsOnlyCommittedRecordsToTheEnd(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	producer := s.Client(kgo.TransactionalID(s.group))
	for _, value := range []string{"kept", "aborted"} {
		must(t, producer.BeginTransaction())
		must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: s.in, Value: []byte(value)}).FirstErr())
		must(t, producer.EndTransaction(t.Context(), value == "kept"))
	}
	await(t, "the last marker", func() bool { return s.Ends(s.in)[0] == 4 })
	same(t, "the first run", "kept", s.script("cat", "--queue", "--exit-at-end").OK())
	same(t, "the second run", "", s.script("cat", "--queue", "--exit-at-end").OK())
}

func AStoppedQueueFinishesWhatRunsAndStartsNoMore(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 5, 1)
	const note = `echo "$(cat)/$QUIPU_ATTEMPT" >>"$0"`
	first := s.script(note+`; until [ -e "$0.go" ]; do sleep 0.1; done`, "--queue", "--concurrency", "2")
	s.awaitRuns(2)
	first.Signal(syscall.SIGTERM)
	await(t, "the stop to begin", func() bool { return strings.Contains(first.Stderr(), "stopping when") })
	must(t, os.WriteFile(s.runLog+".go", nil, 0o600))
	first.OK()
	same(t, "the runs before the stop", []string{"0/1", "1/1"}, sorted(s.loggedRuns()))
	s.script(note, "--queue", "--exit-at-end").OK()
	same(t, "all runs", []string{"0/1", "1/1", "2/1", "3/1", "4/1"}, sorted(s.loggedRuns()))
}

func ARecordThatKillsAQueuesWorkerIsTheOnlyLetter(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 4, 1)
	deaths := 0
	for s.script(`n=$(cat); [ $n != 1 ] || { kill -9 $PPID; exit 1; }; echo $n >>"$0"`, "--queue", "--attempts", "2", "--exit-at-end").Wait() != 0 && deaths < 10 {
		deaths++
	}
	same(t, "the deaths", 3, deaths)
	same(t, "the letters", []string{"1"}, values(s.committed(s.dlq)))
	same(t, "the records done", numbers(4, 1), slices.Compact(sorted(s.loggedRuns())))
}

func HooksHearOfEachOutcome(_ *testing.T, s *stage) {
	s.inEachKindOfGroup(func(t *testing.T, s *stage, flags []string) {
		s.CreateTopic(s.in, 1)
		for _, value := range []string{"good", "good", "flaky", "bad", "wrong"} {
			s.Write(s.in, &kgo.Record{Key: []byte("k"), Value: []byte(value)})
		}
		heard := make(chan string, 100)
		hook := func(name string) func(context.Context, worker.Outcome) {
			return func(_ context.Context, o worker.Outcome) {
				heard <- fmt.Sprint(name, " ", string(o.Record.Value), " ", o.Attempt, " ", o.Err, " ", o.Duplicate)
				if o.Began.IsZero() || !o.Duplicate && o.Duration < time.Millisecond {
					t.Errorf("an attempt began at %v, and took %v", o.Began, o.Duration)
				}
				panic("a hook's panic changes nothing")
			}
		}
		config := s.config(worker.AtLeastOnce)
		config.Queue, config.Attempts, config.Hooks = flags != nil, 2, worker.Hooks{Done: hook("done"), Retried: hook("retried"), Dead: hook("dead")}
		config.Dedupe = &worker.Dedupe{ID: func(r *kgo.Record) string { return string(r.Value) }}
		stop := s.work(config, func(_ context.Context, m *worker.Message) error {
			time.Sleep(time.Millisecond)
			if value := string(m.Value); value == "bad" || value == "flaky" && m.Attempt == 1 {
				return errors.New("no")
			} else if value == "wrong" {
				return worker.Permanent(errors.New("never"))
			}
			return nil
		})
		want := []string{
			"done good 1 <nil> false", "done good 1 <nil> true", "retried flaky 1 no false", "done flaky 2 <nil> false",
			"retried bad 1 no false", "dead bad 2 no false", "dead wrong 1 never false",
		}
		await(t, "the hooks", func() bool { return len(heard) >= len(want) })
		stop()
		var got []string
		for len(heard) > 0 {
			got = append(got, <-heard)
		}
		same(t, "the hooks' calls", want, got)
		same(t, "the letters", []string{"bad", "wrong"}, values(s.committed(s.dlq)))
	})
}
