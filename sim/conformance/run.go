package conformance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// The promises that a cluster without faults is held to.
const (
	PromiseExact   = "without faults, every answer is the one that Kafka's protocol prescribes"
	PromisePrompt  = "without faults, every answer is prompt"
	PromiseDue     = "without faults, segments roll, expire and are compacted when their settings say so"
	PromiseQuota   = "without faults, a client gets its quota, no more and no less"
	PromiseTold    = "without faults, a node's metrics, console and log tell what has happened"
	PromiseForgets = "without faults, a node keeps nothing of what is gone"
	PromiseDisk    = "without faults, a node uses its disk as the manual says"
)

const (
	// Prompt is how long an answer may take, beyond any wait that its request asks for. It is
	// hundreds of round trips, and less than any timeout that could make up for a missed wake-up.
	Prompt = 50 * time.Millisecond
	// maxEvents ends a run that is spinning.
	maxEvents = 2_000_000
	// clientHost is the simulated client's name. It has the form of an address, as an ACL's host must.
	clientHost = "127.0.0.1"
)

// subject is one model, with the steps that exercise it.
type subject struct {
	name string
	// weight is how often it is drawn.
	weight int
	run    func(*tester)
}

var subjects = []subject{
	{"log", 7, testLog}, {"compaction", 3, testCompaction}, {"topics", 4, testTopics},
	{"configs", 3, testConfigs}, {"acls", 4, testACLs}, {"connections", 3, testConnections},
	{"quotas", 0, testQuotas}, {"followers", 0, testFollowers}, // Package plan draws these by themselves.
	{Listeners, 0, testListeners}, {"sessions", 0, testSessions},
}

// These are drawn apart from those, so that each is met often. Those of a lone node are the cheapest.
var (
	groupSubjects = []subject{{"queues", 4, testQueues}, {"share-members", 1, testShareMembers}, {"groups", 2, testGroups}}
	nodeSubjects  = []subject{{"disk", 6, testDisk}, {"repair", 3, testRepair}, {"settings", 2, testSettings}, {"certificates", 1, testCertificates}}
)

// Subjects lists the names that [Run] takes.
func Subjects() (names []string) {
	for _, s := range slices.Concat(subjects, groupSubjects, nodeSubjects) {
		names = append(names, s.name)
	}
	return names
}

// DrawSubject picks one of [Subjects].
func DrawSubject(r *rand.Rand) string { return drawSubject(r, subjects) }

// DrawMoreSubjects picks one or two others, each with a comma before it.
func DrawMoreSubjects(r *rand.Rand) string {
	more := "," + drawSubject(r, nodeSubjects)
	if r.IntN(3) > 0 {
		more += "," + drawSubject(r, groupSubjects)
	}
	return more
}

func drawSubject(r *rand.Rand, from []subject) string {
	var names []string
	for _, s := range from {
		names = append(names, slices.Repeat([]string{s.name}, s.weight)...)
	}
	return names[r.IntN(len(names))]
}

// Result is what a run found.
type Result struct {
	Violation *invariants.Violation
	// Judged counts, for each API, the answers whose contents were compared with a model.
	Judged map[kmsg.Key]int
}

// Run tests one of [Subjects] in an empty world, with those safeguards switched off.
func Run(w *world.World, name string, without []string) Result {
	t := &tester{without: without, result: Result{Judged: map[kmsg.Key]int{}}, conns: map[int32]*conn{}}
	task := w.Go(clientHost, func(task *world.Task) {
		defer func() {
			if value := recover(); value != nil && value != (stopped{}) {
				panic(value)
			}
		}()
		t.Task = task
		t.startAudit()
		if slices.Concat(subjects, groupSubjects, nodeSubjects)[slices.Index(Subjects(), name)].run(t); slices.Contains(auditedSubjects, name) {
			t.concludeAudit()
		}
	})
	w.RunUntil(func() bool { return task.Done() || t.result.Violation != nil || w.Events() > maxEvents }, time.Hour)
	if !task.Done() {
		t.report(PromisePrompt, "the test of %s has not ended after %d events", name, w.Events())
	}
	return t.result
}

// tester is the client, and the cluster that it has to itself.
type tester struct {
	*world.Task
	without []string
	cluster *cluster.Cluster
	// settings are those that the nodes were started with.
	settings map[string]string
	// extraSettings are for a subject that builds on another's cluster. guest, unless it has no name, is made once that has started.
	extraSettings map[string]string
	guest         credential
	audit         audit
	// conns are the usual connections, by node. They log in as user, unless that has no name.
	conns map[int32]*conn
	user  credential
	// clusterID is the first that any answer gave.
	clusterID string
	result    Result
}

// stopped is the panic that ends a subject at its first violation.
type stopped struct{}

func (t *tester) report(promise, format string, args ...any) {
	if t.result.Violation == nil {
		t.result.Violation = invariants.Broken(promise, "%s", fmt.Sprintf(format, args...))
	}
}

// fail reports a violation, and does not return.
func (t *tester) fail(promise, format string, args ...any) {
	t.report(promise, format, args...)
	panic(stopped{})
}

// step is something that a subject does, and how often.
type step struct {
	weight int
	run    func()
}

// takeSteps takes that many steps, drawn by weight.
func (t *tester) takeSteps(count int, steps ...step) {
	var draws []func()
	for _, s := range steps {
		for range s.weight {
			draws = append(draws, s.run)
		}
	}
	for range count {
		oneOf(t, draws...)()
	}
}

// chance is true one time in n.
func (t *tester) chance(n int) bool { return t.Rand().IntN(n) == 0 }

// between draws a number from low to high, both included.
func (t *tester) between(low, high int64) int64 { return low + t.Rand().Int64N(high-low+1) }

func oneOf[T any](t *tester, choices ...T) T { return choices[t.Rand().IntN(len(choices))] }

// shuffled returns a copy in a random order.
func shuffled[T any](t *tester, items []T) []T {
	items = slices.Clone(items)
	t.Rand().Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// someOf draws from one to all of the items, in a random order.
func someOf[T any](t *tester, items ...T) []T {
	return shuffled(t, items)[:1+t.Rand().IntN(len(items))]
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
