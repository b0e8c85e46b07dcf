package workload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/invariants/terms"
	"quipu/sim/client"
	"quipu/sim/world"
)

// PromiseValidResponses is broken by a response that breaks the protocol, or by an
// error that its request gave no cause for.
const PromiseValidResponses = "a client's sound request gets a sensible answer"

// The clients that every run has, and how many milliseconds they wait for a response.
const (
	setupHost      = "setup"
	finalHost      = "final-reader"
	builtInTimeout = 2000
)

// Run is a plan being carried out.
type Run struct {
	// Observe, if set before the world runs, is told of every client's requests.
	Observe client.Observer
	// Terms, if set before the world runs, has the settings that the cluster is held to.
	Terms *terms.Terms
	// Login, if set before the world runs, is the user that every client authenticates as.
	Login client.Login
	// ProducersExpire, if set before the world runs, says that a partition may
	// forget a producer that is still retrying, and so take its batch twice.
	ProducersExpire bool
	// MayHaveLost, unless nil, says which partitions an allowed loss has struck. The others' histories are still checked in full.
	MayHaveLost func(partition string) bool
	// LossReported, unless nil, says whether one has struck any partition so far.
	LossReported func() bool
	// ClockSkew, if set before the world runs, is how far a node's clock may be from the true time of day.
	ClockSkew time.Duration
	// NodeZero, if set before the world runs, says that the first broker is node 0, and not node 1.
	NodeZero bool
	// OnDeleteRecords, unless nil, is called just before a client sends DeleteRecords.
	OnDeleteRecords func(partition string, below int64)

	world   *world.World
	brokers []string
	plan    Plan

	running        []*process
	finishing      bool
	finishedAt     time.Duration
	lastProgressAt time.Duration // when a worker last began a new input, or a processor committed one
	finished       world.Signal  // wakes the clients that are pausing
	done           bool
	damageExpected bool
	// probed holds the names of the partitions that have acknowledged the probe.
	probed map[string]bool
	// paused holds the names of the partitions whose producers are paused.
	paused map[string]bool

	// fuzzedMembers are what a group fuzzer last committed as, for a transaction fuzzer to do so too.
	fuzzedMembers []committer

	history     recorder
	badResponse *invariants.Violation
	// checkers are those that kinds of client share, by name, beside the checker of each partition.
	checkers map[string]checker
	// checkerOrder lists their names in the order of first use, since a map's order would differ between runs.
	checkerOrder []string
}

// checker holds a history that several clients record together, such as that of one group.
type checker interface {
	// finalRequests sends what the history still needs, after all other clients have
	// stopped and before the final read.
	finalRequests(*process)
	// check returns the first violation, or nil. It may add to the result's counts.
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
	// Counts holds how often other things happened, by name.
	Counts    map[string]int
	Violation *invariants.Violation
}

// process is one running client of the plan. Jepsen uses the word in the same way.
type process struct {
	*client.Client
	run  *Run
	plan Client
	// activity says what the client is waiting for. It is reported if the client never finishes.
	activity string
}

// nodeID is the id of the broker at that index.
func (r *Run) nodeID(index int) int32 {
	if index == 0 && r.NodeZero {
		return 0
	}
	return int32(index + 1)
}

// Start creates the plan's topics and starts its clients. The plan must be valid.
func Start(w *world.World, brokers []string, plan Plan) *Run {
	r := &Run{world: w, brokers: brokers, plan: plan, history: newRecorder(), checkers: map[string]checker{}}
	r.startClient(Client{Name: setupHost, TimeoutMs: builtInTimeout}, func(proc *process) {
		for _, t := range plan.Topics {
			proc.activity = "creating " + t.Name
			proc.Admin.EnsureTopic(t.Name, t.Partitions, t.Replicas, t.Settings)
		}
	})
	for _, c := range plan.Clients {
		k, _ := kindNamed(c.Kind)
		r.startClient(c, k.run)
	}
	return r
}

func (r *Run) startClient(plan Client, work func(*process)) {
	proc := &process{run: r, plan: plan, activity: "working"}
	r.running = append(r.running, proc)
	r.world.Go(plan.Name, func(task *world.Task) {
		proc.Client = client.New(task, client.Options{
			Brokers: r.brokers, Timeout: milliseconds(plan.TimeoutMs), OldVersions: plan.OldVersions, OnBadResponse: r.recordBadResponse,
			DamageExpected: func() bool { return r.damageExpected }, Observe: r.Observe, Login: r.Login,
		})
		if slices.ContainsFunc(plan.Topics, func(name string) bool { return r.plan.topic(name).Recreated }) {
			// Without topic ids the history could not say which of two topics of one name was read.
			proc.Versions.AtLeast(kmsg.Metadata, client.MetadataWithIDs)
			proc.Versions.AtLeast(kmsg.Fetch, client.ByTopicID)
		}
		if task.Rand().IntN(2) == 0 {
			proc.StickTo(proc.AnyBroker())
		}
		work(proc)
		proc.Close()
		r.running = slices.DeleteFunc(r.running, func(other *process) bool { return other == proc })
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

// Finish tells the clients to complete their work and stop. Call it once, when the faults are over.
func (r *Run) Finish() {
	r.finishing, r.finishedAt = true, r.world.Now()
	r.finished.Notify()
	r.maybeStartFinalRead()
}

func (r *Run) maybeStartFinalRead() {
	if !r.finishing || len(r.running) > 0 || r.done {
		return
	}
	r.startClient(Client{Name: finalHost, TimeoutMs: builtInTimeout}, func(proc *process) {
		for _, name := range r.checkerOrder {
			proc.activity = "concluding " + name
			r.checkers[name].finalRequests(proc)
		}
		proc.readAllPartitions()
		r.done = true
	})
}

// Done reports whether the final read is over.
func (r *Run) Done() bool { return r.done }

// Waiting says which clients have not finished.
func (r *Run) Waiting() string {
	var lines []string
	for _, proc := range r.running {
		lines = append(lines, fmt.Sprintf("%s is still %s", proc.plan.Name, proc.activity))
	}
	if r.badResponse != nil {
		lines = append(lines, "and earlier "+r.badResponse.Detail)
	}
	return strings.Join(lines, "; ")
}

// Check runs all checkers on the history so far. lossAllowed says that the faults went
// beyond what the cluster promises to survive.
func (r *Run) Check(lossAllowed bool) Result {
	result := Result{Violation: r.badResponse, Counts: r.history.counts}
	keepFirst := func(v *invariants.Violation) {
		if result.Violation == nil {
			result.Violation = v
		}
	}
	result.Acked, result.Read = r.history.totals()
	for _, h := range r.history.histories(&r.plan) {
		h.LossAllowed = lossAllowed && r.lossAffects(h)
		v, undecided := h.Check()
		if keepFirst(v); !h.LossAllowed {
			result.Histories++
		}
		if undecided {
			result.Unknown++
		}
	}
	for _, name := range r.checkerOrder {
		keepFirst(r.checkers[name].check(r, &result, lossAllowed))
	}
	return result
}

// lossAffects reports whether an allowed loss may show in a partition's history. One in the state of
// transactions may show wherever they write, since a producer's epoch can then be given out twice.
func (r *Run) lossAffects(h *history.Partition) bool {
	name, _, _ := strings.Cut(h.Name, " ") // That of a recreated topic goes on with its id.
	return r.MayHaveLost == nil || r.MayHaveLost(name) || slices.ContainsFunc(h.Writes, func(w *history.Write) bool { return w.Transactional })
}

// sharedChecker returns the checker of that name, and creates it for the first client that asks.
func sharedChecker[C checker](r *Run, name string, create func() C) C {
	if _, ok := r.checkers[name]; !ok {
		r.checkers[name], r.checkerOrder = create(), append(r.checkerOrder, name)
	}
	return r.checkers[name].(C)
}

// isRunning reports whether any client of a kind has yet to stop.
func (r *Run) isRunning(kind string) bool {
	return slices.ContainsFunc(r.running, func(other *process) bool { return other.plan.Kind == kind })
}

// working reports whether the client should start more work.
func (proc *process) working() bool { return !proc.run.finishing }

func (proc *process) randomPause() time.Duration {
	return randomDuration(proc.Rand(), milliseconds(proc.plan.PaceMs))
}

// pause sleeps between two operations, but not past [Run.Finish].
func (proc *process) pause() {
	if proc.working() {
		proc.Wait(&proc.run.finished, proc.randomPause())
	}
}

// count adds to one of the result's counts.
func (proc *process) count(name string) { proc.run.history.counts[name]++ }

// partitions lists the partitions of the client's topics. It refreshes the metadata if a
// topic is unknown, and now and then in case partitions have been added.
func (proc *process) partitions() (all []client.Partition) {
	unseen := slices.ContainsFunc(proc.plan.Topics, func(name string) bool { return len(proc.Metadata.Partitions(name)) == 0 })
	if unseen || chance(proc.Rand(), 30) {
		if err := proc.Metadata.Refresh(proc.plan.Topics...); err != nil && unseen {
			proc.Backoff()
		}
	}
	for _, name := range proc.plan.Topics {
		all = append(all, proc.Metadata.Partitions(name)...)
	}
	return all
}
