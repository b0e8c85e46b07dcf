package chaos

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/invariants/groups"
	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/invariants/workers"
	"quipu/node/worker"
)

var (
	duration  = flag.Duration("duration", 0, "how long TestChaos lets faults strike")
	firstSeed = flag.Uint64("seed", 0, "the seed of its first round; 0 picks one")
	settings  = flag.String("set", "", "more settings for its nodes, as key=value with spaces between")
)

// roundTime bounds a history, and so the memory that its judges need.
const roundTime = 30 * time.Second

func TestMain(m *testing.M) { harness.Main(m) }

// TestChaos is `make chaos`.
func TestChaos(t *testing.T) {
	if *duration <= 0 {
		t.Skip("this test needs a -duration: see `make chaos`")
	}
	seed := *firstSeed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1_000_000)
	}
	powerless := whyNoPowerCuts()
	if powerless != nil {
		t.Logf("running without power cuts, which need root, a loop device and mkfs.ext4: %v", powerless)
	}
	for left := *duration; left > 0 && !t.Failed(); left, seed = left-roundTime, seed+1 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			p := newPlan(seed, min(left, roundTime))
			if p.settings = append(p.settings, strings.Fields(*settings)...); powerless != nil {
				p.dropPowerCuts()
			}
			t.Logf("%d nodes, workers in %v, topics with %v", p.nodes, p.mode, p.topicSettings)
			expectNoViolation(t, play(t, p))
		})
	}
	if t.Failed() {
		t.Logf("for the same faults again: make chaos SEED=%d DURATION=%v SET='%s'", seed-1, min(*duration, roundTime), *settings)
	}
}

func expectNoViolation(t *testing.T, e *evidence) {
	t.Helper()
	violation, undecided := e.judge()
	t.Logf("%v; %d histories undecided", e, undecided)
	if violation == nil {
		return
	}
	if violation.Draw != nil {
		if page, err := os.CreateTemp("", "quipu-chaos-*.html"); err == nil && errors.Join(violation.Draw(page), page.Close()) == nil {
			t.Logf("porcupine's view of the history is in %s", page.Name())
		}
	}
	t.Fatal(violation)
}

func expectViolation(t *testing.T, e *evidence, promise string) {
	t.Helper()
	if violation, _ := e.judge(); violation == nil || violation.Promise != promise {
		t.Errorf("the judges should have named %q, and found: %v", promise, violation)
	}
}

// swap sets a variable until the test ends.
func swap[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

func TestARealRoundPassesAndEachLieAboutItIsCaught(t *testing.T) {
	t.Parallel()
	const moment = 300 * time.Millisecond
	p := newPlan(1, 0)
	p.nodes, p.mode, p.storms = 3, worker.ExactlyOnce, []storm{
		{faults: []fault{{kind: holdReplies, target: 1, then: moment}, {kind: kill, target: 1, then: moment}}, calm: moment},
		{faults: []fault{{kind: pause, target: 2, then: moment}, {kind: cut, target: 1, other: 3, then: moment}}},
	}
	e := play(t, p)
	expectNoViolation(t, e)

	log, accounts := e.histories[logTopic][0], e.histories[accountsTopic]
	t.Run("AStaleLatestOffset", func(t *testing.T) {
		swap(t, &log.LatestOffsets, append(slices.Clone(log.LatestOffsets), history.LatestOffset{Span: log.Final.Span, Offset: log.Final.Next - 1}))
		expectViolation(t, e, history.PromiseLinearizable)
	})
	t.Run("AStaleCommittedOffset", func(t *testing.T) {
		first := e.offsets.Commits[slices.IndexFunc(e.offsets.Commits, func(c *groups.OffsetCommit) bool { return c.Outcome == groups.OutcomeOK })]
		swap(t, &e.offsets.Fetches, append(slices.Clone(e.offsets.Fetches), groups.OffsetFetch{Span: log.Final.Span, Position: first.Position, Metadata: first.Metadata}))
		expectViolation(t, e, groups.PromiseOffsetsLinearizable)
	})
	t.Run("ACommitThatNobodyAskedFor", func(t *testing.T) {
		i := slices.IndexFunc(e.transactions, func(tx *transactions.Transaction) bool { return tx.Outcome == transactions.Committed })
		swap(t, &e.transactions[i].Outcome, transactions.NotCommitted)
		expectViolation(t, e, transactions.PromiseEndsAsTold)
	})
	t.Run("CommittedRecordsThatWereHidden", func(t *testing.T) {
		for _, h := range accounts {
			for i, read := range h.Reads {
				swap(t, &h.Reads[i].Aborted, []int64{read.From})
			}
		}
		expectViolation(t, e, transactions.PromiseReadCommitted)
	})
	t.Run("OutputsThatAreGone", func(t *testing.T) {
		for _, h := range e.histories[doneTopic] {
			swap(t, &h.Final.Entries, nil)
		}
		expectViolation(t, e, workers.PromiseEveryInputEnds)
	})
}

func TestRecordsThatAreReallyLostAreCaught(t *testing.T) {
	t.Parallel()
	r := startRound(t, plan{nodes: 3})
	r.startLogClients()
	harness.Eventually(t, "records to be acknowledged", func() (err error) {
		r.note(func(e *evidence) {
			if !slices.ContainsFunc(e.histories[logTopic][0].Writes, func(w *history.Write) bool { return w.Acked }) {
				err = errors.New("none is")
			}
		})
		return err
	})
	r.writers.stop()
	var files []string
	for _, node := range r.Nodes {
		files = append(files, node.Segments(logTopic, 0)...)
	}
	// After a kill, the write-ahead log would put the records back. A clean stop leaves them in the segments alone.
	for _, node := range r.Nodes {
		node.Stop()
	}
	for _, file := range files {
		if err := os.Truncate(file, 0); err != nil {
			t.Fatal(err)
		}
	}
	// A partition without a sound copy stays offline, until an operator accepts the loss.
	for _, node := range r.Nodes {
		harness.Run(t, "", harness.Command(t, "log", "repair", node.Data)).OK()
	}
	r.StartAll()
	// The repair leaves a gap at the log's end, which a reader passes only with a later record.
	client, written := r.Client(append(slices.Clone(producing), kgo.RecordDeliveryTimeout(harness.Patience))...), make(chan error, 1)
	r.write(client, logTopic, 0, &history.Write{Producer: "the last producer", Messages: []history.Message{{Key: "last"}}}, func(err error) { written <- err })
	if err := <-written; err != nil {
		t.Fatal(err)
	}
	expectViolation(t, r.conclude(), history.PromiseNoLostWrites)
}

func TestANodeThatIsCutOffIsReplacedAndComesBack(t *testing.T) {
	t.Parallel()
	c := startCluster(t, newPlan(1, 0))
	c.injectFault(fault{kind: isolate, target: 1})
	harness.Eventually(t, "the others to fence node 1", func() error {
		metadata, err := c.Node(2).Metadata()
		if err == nil && len(metadata.Brokers) != len(c.Nodes)-1 {
			err = fmt.Errorf("node 2 lists %v", metadata.Brokers)
		}
		return err
	})
	if _, err := c.Node(1).Metadata(); err != nil {
		t.Errorf("clients should still reach node 1: %v", err)
	}
	c.heal()
	c.StartAll()
}

func TestASeedFixesItsFaultsAndSeedsDrawEveryKind(t *testing.T) {
	drawn := map[faultKind]bool{}
	for seed := range uint64(20) {
		p := newPlan(seed, roundTime)
		if diff := cmp.Diff(p, newPlan(seed, roundTime), cmp.AllowUnexported(plan{}, storm{}, fault{})); diff != "" {
			t.Fatalf("seed %d gave two plans:\n%s", seed, diff)
		}
		for _, s := range p.storms {
			for _, f := range s.faults {
				drawn[f.kind] = true
			}
		}
	}
	for _, kind := range []faultKind{kill, killAll, powerCut, pause, isolate, cut, oneWay, holdReplies, reset} {
		if !drawn[kind] {
			t.Errorf("no seed drew %q", kind)
		}
	}
}
