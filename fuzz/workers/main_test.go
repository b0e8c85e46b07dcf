package workers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

func TestMain(m *testing.M) {
	if given := os.Getenv(paymentWorkerVariable); given != "" {
		paymentWorker(strings.Split(given, "\n"))
	}
	harness.Main(m)
}

// settings make a dead worker quick to replace, and give all groups one coordinator.
var settings = []string{
	"group.min.session.timeout.ms=1000", "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=3",
	"broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=400",
}

// calmStories leave the nodes alone, and so can share them.
var calmStories = []story{
	PoisonIsSetAsideAndReplayedAfterAFix, ARecordThatKillsTheWorkerIsTheOnlyOneBlamed, TheCommandGetsTheRecordAndGivesTheOutput,
	ACommandThatCannotStartStopsTheWorker, ACommandThatHangsIsKilledWithItsChildren, RepeatsAreSkippedAcrossRestarts,
	AReplaySendsEachLetterOnceWhateverInterruptsIt, TheEndIsReachedBehindAnAbortedTransaction,
	PanicsTimeoutsAndPermanentErrorsAreFailures, ARetryStallsNoOtherPartitionAndKeepsTheMember, WorkersThatComeAndGoRepeatNothing,
	AnIDIsForgottenAfterItsWindow, AwkwardRecordsComeBackAsTheyWere, CtrlCLetsTheRunningAttemptFinish,
	AReplayReachesOnlyItsGroupAndTheWorkerOfItsTopic, RunningWorkersTakeReplaysInTurnWithTheirPartitions, EachLetterIsHandedOverOnceThroughKillsOfBothSides,
	OnlyAGroupOfOtherConsumersIsRefusedAReplay, LettersArePickedDiscardedAndTakenBack, ALetterThatCannotGoBackHoldsBackNoOther, ALetterOfALetterKeepsItsOrigin,
	GroupsWhoseNamesCollideEachGetTheirTopics, IDsCountWithinTheirGroupAndTopicUnlessTheyShareAScope, AWorkerSaysHowManyRecordsItLost,
	ACommandThatCannotRunStopsTheWorker, ATombstoneStaysOneAndOutputsAreNotCompressed, AnAttemptThatOutlastsTheStopTimeoutIsKilledAndThatIsAFailure,
	ATopicWithAnyNameIsKnownByItsLetters, AStopThatAlsoReachesTheCommandBlamesNoRecord,
}

// roughStories kill nodes, and start them again.
var roughStories = []story{EachModeKeepsItsPromiseThroughKills, EveryCommandOutlivesTheCoordinator}

func TestOnQuipu(t *testing.T) {
	const session = 2 * time.Second
	shared := harness.Start(t, 3, settings...)
	var told errgroup.Group // most of a story is waiting, so more run at once than t.Parallel would allow
	told.SetLimit(16)
	for _, s := range roughStories {
		told.Go(func() error {
			s.tell(t, session, func(t *testing.T) *harness.Cluster { return harness.Start(t, 3, settings...) })
			return nil
		})
	}
	for _, s := range calmStories {
		told.Go(func() error {
			s.tell(t, session, func(t *testing.T) *harness.Cluster { return shared.For(t) })
			return nil
		})
	}
	_ = told.Wait() // a story fails its own test
}

// A story is a test that takes any cluster. Its function's name is its promise.
type story func(*testing.T, *stage)

func (s story) tell(t *testing.T, session time.Duration, cluster func(*testing.T) *harness.Cluster) {
	name := runtime.FuncForPC(reflect.ValueOf(s).Pointer()).Name()
	t.Run(name[strings.LastIndex(name, ".")+1:], func(t *testing.T) { s(t, newStage(t, cluster(t), session)) })
}

// A stage is a cluster, and names on it that nobody else uses.
type stage struct {
	*harness.Cluster
	t                   *testing.T
	session             time.Duration
	in, out, group, dlq string
	// runLog is a file in which a command can note that it ran. A script has it as $0.
	runLog string
}

var stages atomic.Int32

func newStage(t *testing.T, cluster *harness.Cluster, session time.Duration) *stage {
	n := strconv.Itoa(int(stages.Add(1)))
	return &stage{
		Cluster: cluster, t: t, session: session, in: "in" + n, out: "out" + n, group: "g" + n, dlq: "dlq.g" + n,
		runLog: filepath.Join(t.TempDir(), "runs"),
	}
}

func (s *stage) another(t *testing.T) *stage { return newStage(t, s.For(t), s.session) }

var modes = []worker.Mode{worker.AtMostOnce, worker.AtLeastOnce, worker.ExactlyOnce}

// inEachMode runs a subtest for each mode, all at once.
func (s *stage) inEachMode(among []worker.Mode, test func(*testing.T, *stage, worker.Mode)) {
	var running sync.WaitGroup
	for _, mode := range among {
		running.Go(func() { s.t.Run(mode.String(), func(t *testing.T) { test(t, s.another(t), mode) }) })
	}
	running.Wait()
}

// process starts `quipu process` on the input.
func (s *stage) process(args ...string) *harness.Process {
	s.t.Helper()
	common := []string{"process", s.in, "--group", s.group, "--brokers", s.Brokers(), "--session-timeout", s.session.String()}
	if !slices.Contains(args, "--backoff") {
		common = append(common, "--backoff", "1ms")
	}
	return harness.Run(s.t, "", harness.Command(s.t, append(common, args...)...))
}

// script is process with a shell script for a command.
func (s *stage) script(text string, flags ...string) *harness.Process {
	s.t.Helper()
	return s.process(append(slices.Clone(flags), "--", "sh", "-c", text, s.runLog)...)
}

func (s *stage) config(mode worker.Mode) worker.Config {
	return worker.Config{
		Brokers: strings.Split(s.Brokers(), ","), Group: s.group, Topics: []string{s.in}, Mode: mode,
		Backoff: time.Millisecond, Logger: slog.New(slog.NewTextHandler(s.t.Output(), nil)),
	}
}

// work runs a worker in this process, and returns what stops it.
func (s *stage) work(config worker.Config, handler worker.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- worker.Run(ctx, config, handler) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			s.t.Errorf("the worker ended with: %v", err)
		}
	})
	s.t.Cleanup(stop)
	return stop
}

// feed writes the numbers in [from, to) to the input, dealt out over its partitions.
func (s *stage) feed(from, to, partitions int) {
	s.t.Helper()
	var records []*kgo.Record
	for n := from; n < to; n++ {
		records = append(records, &kgo.Record{Partition: int32(n % partitions), Key: fmt.Append(nil, n), Value: fmt.Append(nil, n)})
	}
	s.Write(s.in, records...)
}

// awaitDrained waits until the group has committed all of the input.
func (s *stage) awaitDrained() {
	s.t.Helper()
	ends := s.Ends(s.in)
	harness.Eventually(s.t, "group "+s.group+" to commit its input", func() error {
		admin := s.Admin() // a new one, since one that is kept would cling to a dead coordinator
		defer admin.Close()
		ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Second)
		defer cancel()
		offsets, err := admin.FetchOffsets(ctx, s.group)
		for partition, end := range ends {
			if at := offsets[s.in][partition].At; at < end {
				time.Sleep(100 * time.Millisecond)
				return errors.Join(err, fmt.Errorf("partition %d is at %d of %d", partition, at, end))
			}
		}
		return nil
	})
}

// committed returns a topic's committed records, or none if it does not exist.
func (s *stage) committed(topic string) []*kgo.Record {
	s.t.Helper()
	topics, err := s.Admin().ListTopics(harness.Context(s.t))
	must(s.t, err)
	if !topics.Has(topic) {
		return nil
	}
	return s.Read(topic, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
}

// loggedRuns returns the lines of the run log so far.
func (s *stage) loggedRuns() []string {
	text, _ := os.ReadFile(s.runLog) // nothing may have run yet
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}

func (s *stage) awaitRuns(lines int) {
	s.t.Helper()
	await(s.t, fmt.Sprintf("%d lines in the run log of %s", lines, s.group), func() bool { return len(s.loggedRuns()) >= lines })
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	harness.Eventually(t, what, func() error {
		if holds() {
			return nil
		}
		return errors.New("not yet")
	})
}

func values(records []*kgo.Record) (texts []string) {
	for _, r := range records {
		texts = append(texts, string(r.Value))
	}
	return texts
}

func numbers(to int, but ...int) (texts []string) {
	for n := range to {
		if !slices.Contains(but, n) {
			texts = append(texts, strconv.Itoa(n))
		}
	}
	return texts
}

func sorted(texts []string) []string { return slices.Sorted(slices.Values(texts)) }

func header(r *kgo.Record, name string) string { return worker.HeaderID(name)(r) }

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// decodeLines reads a command's JSON output, one value a line.
func decodeLines[T any](t *testing.T, output string) (decoded []T) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(output)); decoder.More(); {
		decoded = append(decoded, *new(T))
		must(t, decoder.Decode(&decoded[len(decoded)-1]))
	}
	return decoded
}
