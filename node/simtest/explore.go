package simtest

import (
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// graceTime is how long, in virtual time, a program's goroutines get to end after its test has:
// once while the cluster still runs, and once more without it.
const graceTime = time.Minute

// Explore runs body once for each of the seeds from 1 to seeds, each time as a subtest in
// a new bubble, with a new cluster. It stops at the first seed that fails, and prints
// that seed's faults and the command that repeats it.
//
// QUIPU_SEED=7 or QUIPU_SEED=1-1000 in the environment chooses other seeds.
// QUIPU_REPORT=FILE writes the timeline page of the seed that fails, or of the only seed.
//
// The body must close its clients and end its goroutines. Its t cannot have subtests.
func Explore(t *testing.T, seeds int, body func(t *testing.T, c *Cluster), with ...Option) {
	t.Helper()
	if seeds < 1 {
		t.Fatalf("simtest: Explore needs at least one seed, not %d", seeds)
	}
	runSeeds(t, 1, uint64(seeds), body, with)
}

// Run is [Explore] for one seed.
func Run(t *testing.T, seed uint64, body func(t *testing.T, c *Cluster), with ...Option) {
	t.Helper()
	runSeeds(t, seed, seed, body, with)
}

func runSeeds(t *testing.T, first, last uint64, body func(*testing.T, *Cluster), with []Option) {
	t.Helper()
	if !outsideBubble() {
		t.Fatal("simtest: Explore and Run make a synctest bubble of their own: call them outside synctest.Test, and outside each other")
	}
	if body == nil {
		t.Fatal("simtest: there is no function to run")
	}
	o, err := newOptions(with)
	if err == nil {
		first, last, err = chooseSeeds(first, last)
	}
	if err != nil {
		t.Fatalf("simtest: %v", err)
	}
	addresses := silentAddresses(o.nodes)
	for seed := first; ; seed++ {
		r := &seedRun{
			options: o, seed: seed, parent: t, addresses: addresses, reportPath: os.Getenv(reportVariable), alone: first == last,
			problems: make(chan string, 1), never: make(chan struct{}), work: make(chan func()), worked: make(chan struct{}),
		}
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { r.run(t, body) })
		if !passed || seed == last {
			return
		}
	}
}

// outsideBubble tells by the clock, which starts in the year 2000 in every bubble.
func outsideBubble() bool { return time.Now().Year() > 2001 }

// seedRun is one seed, as seen from outside its bubble.
type seedRun struct {
	options
	seed uint64
	// parent is the test that called Explore.
	parent     *testing.T
	addresses  []string
	reportPath string
	// alone is set if no other seed is run.
	alone bool

	cluster atomic.Pointer[Cluster]
	// bubble is how goroutine dumps name the seed's bubble.
	bubble atomic.Value
	// steps rises for as long as the bubble's clock advances.
	steps     atomic.Int64
	abandoned atomic.Bool
	// problems takes the first reason to abandon the bubble. It and never are made outside the bubble,
	// so a wait for never stops the bubble's clock.
	problems chan string
	never    chan struct{}
	// work takes a function out of the bubble, and worked says that it has returned. working is set in between.
	work    chan func()
	worked  chan struct{}
	working atomic.Bool
}

// runOutside runs f on a goroutine outside the bubble. The bubble's clock stands still meanwhile.
func (r *seedRun) runOutside(f func()) {
	r.working.Store(true)
	r.work <- f
	<-r.worked
	r.working.Store(false)
}

// run runs the seed, and explains a failure.
func (r *seedRun) run(t *testing.T, body func(*testing.T, *Cluster)) {
	finished := make(chan struct{})
	go func() {
		for f := range r.work {
			f()
			r.worked <- struct{}{}
		}
	}()
	go func() {
		defer close(finished)
		defer close(r.work)
		defer r.recoverLeak()
		synctest.Test(t, func(t *testing.T) { r.runBody(t, body) })
	}()
	out := t.Output()
	if problem := r.watch(finished); problem != "" {
		r.abandoned.Store(true)
		t.Fail()
		_, _ = fmt.Fprintln(out, "simtest:", problem)
	}
	c := r.cluster.Load()
	if c == nil {
		return
	}
	if t.Failed() {
		_, _ = fmt.Fprint(out, r.explain(c))
	}
	if r.reportPath != "" && (t.Failed() || r.alone) {
		if path, err := c.writeTimeline(t.Failed()); err != nil {
			t.Errorf("simtest: the timeline page that %s asks for: %v", reportVariable, err)
		} else {
			_, _ = fmt.Fprintln(out, "The timeline is in", path)
		}
	}
}

// runBody is the bubble's main goroutine.
func (r *seedRun) runBody(t *testing.T, body func(*testing.T, *Cluster)) {
	r.bubble.Store(currentBubble())
	defer func() {
		// A panic would end the process before the seed's faults were printed.
		if value := recover(); value != nil {
			t.Errorf("panic: %v\n\n%s", value, debug.Stack())
		}
	}()
	c := newCluster(t, r)
	r.cluster.Store(c)
	t.Cleanup(c.end) // The first cleanup runs last, so the program's own still have a cluster.
	c.await("the cluster to start", c.nodes.whole)
	body(t, c)
}

// abandon gives the bubble up. It may be called from inside or outside it.
func (r *seedRun) abandon(problem string) {
	r.abandoned.Store(true)
	select {
	case r.problems <- problem:
	default:
	}
}

// explain lists a failed seed's faults, and says how to repeat it.
func (r *seedRun) explain(c *Cluster) string {
	var text strings.Builder
	if faults := c.History(); len(faults) == 0 {
		fmt.Fprintf(&text, "simtest: seed %d failed, with no fault.\n", r.seed)
	} else {
		fmt.Fprintf(&text, "simtest: seed %d failed, after these faults:\n%s\n", r.seed, strings.Join(faults, "\n"))
	}
	if !c.dialed.Load() {
		text.WriteString("No client had connected. If one should have, it may lack kgo.Dialer(c.Dial).\n")
	}
	fmt.Fprintf(&text, "To repeat it:\n    %s\n", r.command())
	text.WriteString("A seed fixes the faults, but not the order of your goroutines: if it passes, try -count=10.\n")
	if r.reportPath == "" {
		fmt.Fprintf(&text, "For a timeline page, also set %s=timeline.html.\n", reportVariable)
	}
	return text.String()
}

// command repeats the seed from anywhere in the test's module.
func (r *seedRun) command() string {
	words := []string{fmt.Sprintf("%s=%d go test -count=1", seedVariable, r.seed)}
	if tags := buildSetting("-tags"); tags != "" {
		words = append(words, "-tags "+tags)
	}
	if buildSetting("-race") == "true" {
		words = append(words, "-race")
	}
	var levels []string
	for name := range strings.SplitSeq(r.parent.Name(), "/") {
		levels = append(levels, "^"+strings.ReplaceAll(regexp.QuoteMeta(name), "'", `'\''`)+"$")
	}
	path := "."
	if info, ok := debug.ReadBuildInfo(); ok && info.Path != "" && !strings.HasPrefix(info.Path, "command-line-arguments") {
		path = strings.TrimSuffix(info.Path, ".test")
	}
	return strings.Join(append(words, "-run '"+strings.Join(levels, "/")+"'", path), " ")
}

func buildSetting(name string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == name {
				return setting.Value
			}
		}
	}
	return ""
}
