package workload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/sim/client"
	"quipu/sim/world"
)

// SensibleAnswers is the promise that is broken by an answer which no client
// could make sense of, or an error that its request gave no cause for.
const SensibleAnswers = "a client's sound request gets a sensible answer"

// The clients that every run has, and how long they wait for an answer.
const (
	setupHost      = "setup"
	finalHost      = "final-reader"
	builtInTimeout = 2000
)

// Run is a plan being carried out.
type Run struct {
	// Observe, if set before the world runs, hears of every client's requests.
	Observe client.Observer
	// Login, if set by then, is who every client logs in as.
	Login client.Login
	// ProducersExpire, if set before the world runs, says that a partition may
	// forget a producer that is still retrying, and so take its batch twice.
	ProducersExpire bool
	// Deleting, unless nil, hears that a client is about to ask for a partition's records below an offset to go.
	Deleting func(partition string, below int64)

	world   *world.World
	brokers []string
	plan    Plan

	working    []*actor
	finishing  bool
	finishedAt time.Duration
	advancedAt time.Duration // when a handler last began a new input, or a processor committed one
	finished   world.Signal  // wakes the clients that are pausing
	done       bool
	damaged    bool
	// probed holds the names of the partitions that have acknowledged the probe.
	probed map[string]bool
	// eased holds those whose producers have paused.
	eased map[string]bool

	books     books
	complaint *invariants.Violation
	// judges are what kinds keep beside the partitions' histories, by name.
	judges map[string]judge
	// judged lists those names in the order of their first use.
	judged []string
}

// judge is the record that the clients of one group, say, keep together.
type judge interface {
	// conclude asks what else has to be asked, once all other clients have stopped.
	// It comes before the final read.
	conclude(*actor)
	// check may add to the result's counts.
	check(r *Run, result *Result, lossAllowed bool) *invariants.Violation
}

// Result is what the checkers made of a run.
type Result struct {
	// Acked counts the records acknowledged with acks=all, and Read all that were
	// handed to a reader.
	Acked, Read int
	// Histories counts those that were checked, and Unknown those of them whose
	// linearizability could not be decided.
	Histories, Unknown int
	// Counts holds what else happened, by name.
	Counts    map[string]int
	Violation *invariants.Violation
}

// actor is a client at work.
type actor struct {
	*client.Client
	run  *Run
	plan Client
	// doing says what it is waiting for, should it never finish.
	doing string
}

// Start creates the plan's topics and sets its clients to work. The plan must be valid.
func Start(w *world.World, brokers []string, plan Plan) *Run {
	r := &Run{world: w, brokers: brokers, plan: plan, books: newBooks(), judges: map[string]judge{}}
	r.start(Client{Name: setupHost, TimeoutMs: builtInTimeout}, func(a *actor) {
		for _, t := range plan.Topics {
			a.doing = "creating " + t.Name
			a.Admin.EnsureTopic(t.Name, t.Partitions, t.Replicas, t.Settings)
		}
	})
	for _, c := range plan.Clients {
		k, _ := kindNamed(c.Kind)
		r.start(c, k.work)
	}
	return r
}

func (r *Run) start(plan Client, work func(*actor)) {
	a := &actor{run: r, plan: plan, doing: "working"}
	r.working = append(r.working, a)
	r.world.Go(plan.Name, func(task *world.Task) {
		a.Client = client.New(task, client.Options{
			Brokers: r.brokers, Timeout: milliseconds(plan.TimeoutMs), OldVersions: plan.OldVersions, Complain: r.complain,
			DamageExpected: func() bool { return r.damaged }, Observe: r.Observe, Login: r.Login,
		})
		if slices.ContainsFunc(plan.Topics, func(name string) bool { return r.plan.topic(name).Churned }) {
			// Without ids nobody could say which of two topics of one name was read.
			a.Versions.AtLeast(kmsg.Metadata, client.MetadataWithIDs)
			a.Versions.AtLeast(kmsg.Fetch, client.ByTopicID)
		}
		if task.Rand().IntN(2) == 0 {
			a.Cling(a.AnyBroker())
		}
		work(a)
		a.Close()
		r.working = slices.DeleteFunc(r.working, func(other *actor) bool { return other == a })
		r.advance()
	})
}

func (r *Run) complain(err error) {
	r.world.Note("client", "%v", err)
	if r.complaint == nil {
		r.complaint = invariants.Broken(SensibleAnswers, "%v", err)
	}
}

// Hosts names the hosts of the plan's clients.
func (r *Run) Hosts() []string {
	hosts := make([]string, len(r.plan.Clients))
	for i, c := range r.plan.Clients {
		hosts[i] = c.Name
	}
	return hosts
}

// ExpectDamage says that stored batches may fail their checksums from now on.
func (r *Run) ExpectDamage() { r.damaged = true }

// Finish tells the clients to wind up. Call it once, when the faults are over.
func (r *Run) Finish() {
	r.finishing, r.finishedAt = true, r.world.Now()
	r.finished.Notify()
	r.advance()
}

func (r *Run) advance() {
	if !r.finishing || len(r.working) > 0 || r.done {
		return
	}
	r.start(Client{Name: finalHost, TimeoutMs: builtInTimeout}, func(a *actor) {
		for _, name := range r.judged {
			a.doing = "concluding " + name
			r.judges[name].conclude(a)
		}
		a.readEverything()
		r.done = true
	})
}

// Done reports whether the final read is over.
func (r *Run) Done() bool { return r.done }

// Waiting says which clients have not finished.
func (r *Run) Waiting() string {
	var lines []string
	for _, a := range r.working {
		lines = append(lines, fmt.Sprintf("%s is still %s", a.plan.Name, a.doing))
	}
	if r.complaint != nil {
		lines = append(lines, "and earlier "+r.complaint.Detail)
	}
	return strings.Join(lines, "; ")
}

// Check judges what the clients were told so far. If lossAllowed, the faults went
// beyond what the cluster promises to survive.
func (r *Run) Check(lossAllowed bool) Result {
	result := Result{Violation: r.complaint, Counts: r.books.counts}
	note := func(v *invariants.Violation) {
		if result.Violation == nil {
			result.Violation = v
		}
	}
	result.Acked, result.Read = r.books.totals()
	for _, h := range r.books.histories(&r.plan) {
		h.Lossy = lossAllowed
		v, undecided := h.Check()
		note(v)
		result.Histories++
		if undecided {
			result.Unknown++
		}
	}
	for _, name := range r.judged {
		note(r.judges[name].check(r, &result, lossAllowed))
	}
	return result
}

// judgeOf gives the judge of that name, which the first to ask for it makes.
func judgeOf[J judge](r *Run, name string, create func() J) J {
	if _, ok := r.judges[name]; !ok {
		r.judges[name], r.judged = create(), append(r.judged, name)
	}
	return r.judges[name].(J)
}

// working reports whether the client should start more work.
func (a *actor) working() bool { return !a.run.finishing }

// pace draws the length of a pause.
func (a *actor) pace() time.Duration { return around(a.Rand(), milliseconds(a.plan.PaceMs)) }

// rest pauses, but not past the call to finish.
func (a *actor) rest() {
	if a.working() {
		a.Wait(&a.run.finished, a.pace())
	}
}

// count adds to one of the result's counts.
func (a *actor) count(name string) { a.run.books.counts[name]++ }

// partitions lists those of the client's topics. It asks about a topic that it
// has not seen yet, and now and then about all, in case they have grown.
func (a *actor) partitions() (all []client.Partition) {
	unseen := slices.ContainsFunc(a.plan.Topics, func(name string) bool { return len(a.Cluster.Partitions(name)) == 0 })
	if unseen || chance(a.Rand(), 30) {
		if err := a.Cluster.Refresh(a.plan.Topics...); err != nil && unseen {
			a.Backoff()
		}
	}
	for _, name := range a.plan.Topics {
		all = append(all, a.Cluster.Partitions(name)...)
	}
	return all
}
