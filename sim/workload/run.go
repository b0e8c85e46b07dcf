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

// PromiseValidResponses is the promise that is broken by an answer which no client
// could make sense of, or an error that its request gave no cause for.
const PromiseValidResponses = "a client's sound request gets a sensible answer"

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
	OnDeleteRecords func(partition string, below int64)

	world   *world.World
	brokers []string
	plan    Plan

	running        []*process
	finishing      bool
	finishedAt     time.Duration
	lastProgressAt time.Duration // when a handler last began a new input, or a processor committed one
	finished       world.Signal  // wakes the clients that are pausing
	done           bool
	damageExpected bool
	// probed holds the names of the partitions that have acknowledged the probe.
	probed map[string]bool
	// paused holds those whose producers have paused.
	paused map[string]bool

	history     recorder
	badResponse *invariants.Violation
	// checkers are what kinds keep beside the partitions' histories, by name.
	checkers map[string]checker
	// checkerOrder lists those names in the order of their first use.
	checkerOrder []string
}

// checker is the record that the clients of one group, say, keep together.
type checker interface {
	// finalRequests asks what else has to be asked, once all other clients have stopped.
	// It comes before the final read.
	finalRequests(*process)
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

// process is a client at work.
type process struct {
	*client.Client
	run  *Run
	plan Client
	// activity says what it is waiting for, should it never finish.
	activity string
}

// Start creates the plan's topics and sets its clients to work. The plan must be valid.
func Start(w *world.World, brokers []string, plan Plan) *Run {
	r := &Run{world: w, brokers: brokers, plan: plan, history: newRecorder(), checkers: map[string]checker{}}
	r.startClient(Client{Name: setupHost, TimeoutMs: builtInTimeout}, func(a *process) {
		for _, t := range plan.Topics {
			a.activity = "creating " + t.Name
			a.Admin.EnsureTopic(t.Name, t.Partitions, t.Replicas, t.Settings)
		}
	})
	for _, c := range plan.Clients {
		k, _ := kindNamed(c.Kind)
		r.startClient(c, k.run)
	}
	return r
}

func (r *Run) startClient(plan Client, work func(*process)) {
	a := &process{run: r, plan: plan, activity: "working"}
	r.running = append(r.running, a)
	r.world.Go(plan.Name, func(task *world.Task) {
		a.Client = client.New(task, client.Options{
			Brokers: r.brokers, Timeout: milliseconds(plan.TimeoutMs), OldVersions: plan.OldVersions, OnBadResponse: r.recordBadResponse,
			DamageExpected: func() bool { return r.damageExpected }, Observe: r.Observe, Login: r.Login,
		})
		if slices.ContainsFunc(plan.Topics, func(name string) bool { return r.plan.topic(name).Recreated }) {
			// Without ids nobody could say which of two topics of one name was read.
			a.Versions.AtLeast(kmsg.Metadata, client.MetadataWithIDs)
			a.Versions.AtLeast(kmsg.Fetch, client.ByTopicID)
		}
		if task.Rand().IntN(2) == 0 {
			a.StickTo(a.AnyBroker())
		}
		work(a)
		a.Close()
		r.running = slices.DeleteFunc(r.running, func(other *process) bool { return other == a })
		r.maybeStartFinalRead()
	})
}

func (r *Run) recordBadResponse(err error) {
	r.world.Tracef("client", "%v", err)
	if r.badResponse == nil {
		r.badResponse = invariants.Broken(PromiseValidResponses, "%v", err)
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
func (r *Run) ExpectDamage() { r.damageExpected = true }

// Finish tells the clients to wind up. Call it once, when the faults are over.
func (r *Run) Finish() {
	r.finishing, r.finishedAt = true, r.world.Now()
	r.finished.Notify()
	r.maybeStartFinalRead()
}

func (r *Run) maybeStartFinalRead() {
	if !r.finishing || len(r.running) > 0 || r.done {
		return
	}
	r.startClient(Client{Name: finalHost, TimeoutMs: builtInTimeout}, func(a *process) {
		for _, name := range r.checkerOrder {
			a.activity = "concluding " + name
			r.checkers[name].finalRequests(a)
		}
		a.readAllPartitions()
		r.done = true
	})
}

// Done reports whether the final read is over.
func (r *Run) Done() bool { return r.done }

// Waiting says which clients have not finished.
func (r *Run) Waiting() string {
	var lines []string
	for _, a := range r.running {
		lines = append(lines, fmt.Sprintf("%s is still %s", a.plan.Name, a.activity))
	}
	if r.badResponse != nil {
		lines = append(lines, "and earlier "+r.badResponse.Detail)
	}
	return strings.Join(lines, "; ")
}

// Check judges what the clients were told so far. If lossAllowed, the faults went
// beyond what the cluster promises to survive.
func (r *Run) Check(lossAllowed bool) Result {
	result := Result{Violation: r.badResponse, Counts: r.history.counts}
	note := func(v *invariants.Violation) {
		if result.Violation == nil {
			result.Violation = v
		}
	}
	result.Acked, result.Read = r.history.totals()
	for _, h := range r.history.histories(&r.plan) {
		h.LossAllowed = lossAllowed
		v, undecided := h.Check()
		note(v)
		result.Histories++
		if undecided {
			result.Unknown++
		}
	}
	for _, name := range r.checkerOrder {
		note(r.checkers[name].check(r, &result, lossAllowed))
	}
	return result
}

// sharedChecker gives the judge of that name, which the first to ask for it makes.
func sharedChecker[J checker](r *Run, name string, create func() J) J {
	if _, ok := r.checkers[name]; !ok {
		r.checkers[name], r.checkerOrder = create(), append(r.checkerOrder, name)
	}
	return r.checkers[name].(J)
}

// working reports whether the client should start more work.
func (a *process) working() bool { return !a.run.finishing }

// randomPause draws the length of a pause.
func (a *process) randomPause() time.Duration {
	return randomDuration(a.Rand(), milliseconds(a.plan.PaceMs))
}

// pause pauses, but not past the call to finish.
func (a *process) pause() {
	if a.working() {
		a.Wait(&a.run.finished, a.randomPause())
	}
}

// count adds to one of the result's counts.
func (a *process) count(name string) { a.run.history.counts[name]++ }

// partitions lists those of the client's topics. It asks about a topic that it
// has not seen yet, and now and then about all, in case they have grown.
func (a *process) partitions() (all []client.Partition) {
	unseen := slices.ContainsFunc(a.plan.Topics, func(name string) bool { return len(a.Metadata.Partitions(name)) == 0 })
	if unseen || chance(a.Rand(), 30) {
		if err := a.Metadata.Refresh(a.plan.Topics...); err != nil && unseen {
			a.Backoff()
		}
	}
	for _, name := range a.plan.Topics {
		all = append(all, a.Metadata.Partitions(name)...)
	}
	return all
}
