package sim

import (
	"fmt"
	"runtime/debug"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/invariants/liveness"
	"quipu/invariants/replicas"
	"quipu/sim/report"
	"quipu/sim/workload"
	"quipu/sim/world"
)

const (
	// SettleTime is how long after healing the clients have to finish and the replicas to converge.
	SettleTime = 2 * time.Minute
	// StopTime is how long a node on sound hardware may take to stop.
	StopTime = 30 * time.Second
	// maxEvents ends a run that is spinning. A long seed has under a tenth of this.
	maxEvents = 20_000_000
	// lookInterval is how often a phase is asked whether it is over.
	lookInterval = 20 * time.Millisecond
)

// The promises that a run itself checks.
const (
	PromiseNoPanic  = "nothing panics"
	PromiseStaysUp  = "a node exits only when it is told to, or its disk fails"
	PromiseProgress = "after healing, every client finishes its work"
	PromiseNoSpin   = "a cluster does not spin"
	PromiseStops    = "a node that is told to stop does so, and leaks nothing"
)

// Options are what a run is given besides its plan.
type Options struct {
	// Without names safeguards to switch off. Only the brokers learn of it.
	Without []string
	// Trace, unless nil, is told the story of the run.
	Trace func(world.TraceEntry)
	// recorder is set by [Record].
	recorder *report.Recorder
}

// Result is what happened in a run.
type Result struct {
	Seed uint64 `json:"seed"`
	OK   bool   `json:"ok"`
	// Violation is the first promise that was broken, or nil.
	Violation        *invariants.Violation `json:"violation"`
	TraceHash        string                `json:"trace_hash"`
	Events           int64                 `json:"events"`
	SimulatedSeconds float64               `json:"simulated_seconds"`
	Nodes            int                   `json:"nodes"`
	RecordsAcked     int                   `json:"records_acked"`
	RecordsRead      int                   `json:"records_read"`
	BatchesCommitted int                   `json:"batches_committed"`
	// Elections counts partitions' changes of leader, and ControllerElections the controller's.
	Elections           int `json:"elections"`
	ControllerElections int `json:"controller_elections"`
	// Histories were checked for linearizability. For HistoriesUnknown of them the search gave up.
	Histories        int `json:"histories"`
	HistoriesUnknown int `json:"histories_unknown"`
	// LossReported is set if an election reported a loss that the plan allowed.
	LossReported bool `json:"loss_reported"`
	// Probed counts the partitions that took a write while some nodes were still
	// faulty, and Excuses those that did not have to.
	Probed  int                     `json:"probed"`
	Excuses map[liveness.Excuse]int `json:"excuses"`
	// Faults counts those that struck, and Marks how often each was reached.
	Faults map[Kind]int   `json:"faults"`
	Marks  map[string]int `json:"marks"`
	// Counts holds what else the clients did, by name.
	Counts map[string]int `json:"counts"`
}

// run is the state of one run.
type run struct {
	plan     *Plan
	options  Options
	settings *settings.Node
	voters   []meta.Voter

	world    *world.World
	nodes    []*node
	clients  *workload.Run
	injector *injector
	replicas *replicas.Checker
	terms    map[ids.Topic]replicas.TopicConfig
	// controller is the last node to have taken itself for the controller.
	controller ids.Node
	// closing is set when nodes that stop are to stay down.
	closing bool
	result  Result
}

// Run plays a plan. An error means that the plan or the options are wrong.
func Run(plan *Plan, options Options) (Result, error) {
	if err := plan.Check(); err != nil {
		return Result{}, err
	}
	if _, err := guard.New(options.Without, nil); err != nil {
		return Result{}, err
	}
	r := newRun(plan, options)
	defer r.world.Close()
	r.play()
	r.result.OK, r.result.TraceHash, r.result.Events = r.result.Violation == nil, r.world.Hash(), r.world.Events()
	r.result.SimulatedSeconds = r.world.Now().Round(time.Millisecond).Seconds()
	r.result.BatchesCommitted, r.result.LossReported = r.replicas.CommittedBatches(), r.replicas.LossReported()
	return r.result, nil
}

func newRun(plan *Plan, options Options) *run {
	r := &run{
		plan: plan, options: options, world: world.New(plan.Seed), controller: ids.NoNode, terms: map[ids.Topic]replicas.TopicConfig{},
		result: Result{Seed: plan.Seed, Nodes: plan.Nodes, Faults: map[Kind]int{}, Marks: map[string]int{}, Excuses: map[liveness.Excuse]int{}},
	}
	r.settings, _ = settings.NewNode(plan.Settings) // The plan has been checked.
	r.world.OnTrace(options.Trace)
	r.world.Network().Latency, r.world.Network().Window = time.Duration(plan.Hardware.Latency), plan.Hardware.Window
	disks := map[ids.Node]disklog.Storage{}
	for id := 1; id <= plan.Nodes; id++ {
		n := newNode(r, id)
		r.nodes, disks[n.id] = append(r.nodes, n), n.storage
		if id <= plan.Voters && plan.Nodes > 1 {
			r.voters = append(r.voters, meta.Voter{Node: n.id, Address: n.Address(env.PeerPort)})
		}
	}
	r.replicas, r.injector = replicas.NewChecker(disks), newInjector(r)
	return r
}

func (r *run) play() {
	defer r.catchPanic()
	var brokers []string
	for _, n := range r.nodes {
		brokers = append(brokers, n.Address(env.ClientPort))
		n.boot()
	}
	r.clients = workload.Start(r.world, brokers, r.plan.Workload)
	r.clients.Login = loginFor(r.settings)
	r.clients.ProducersExpire, r.clients.OnDeleteRecords = r.producersExpire(), r.replicas.DeleteRecordsRequested
	r.drawStart()
	r.injector.schedule(r.plan.Faults, "")
	r.await(func() bool { return false }, time.Duration(r.plan.Duration))
	r.healInPart()
	r.settle()
	r.checkHistories()
	r.stopAll()
	r.verify()
}

func (r *run) catchPanic() {
	switch value := recover().(type) {
	case nil:
	case *world.Panic:
		r.violate(PromiseNoPanic, "%v", value)
	default:
		r.violate(PromiseNoPanic, "%v\n\n%s", value, debug.Stack())
	}
}

// await runs the world until done reports true, and reports false if the limit
// comes first. After a violation it returns at once.
func (r *run) await(done func() bool, limit time.Duration) bool {
	for end := r.world.Now() + limit; !r.failed() && !done(); {
		if r.world.Now() >= end {
			return false
		}
		r.world.RunUntil(r.failed, min(lookInterval, end-r.world.Now()))
	}
	return true
}

func (r *run) failed() bool {
	if r.result.Violation == nil && r.world.Events() > maxEvents {
		r.violate(PromiseNoSpin, "%d events have run in %v", maxEvents, r.world.Now())
	}
	return r.result.Violation != nil
}

func (r *run) violate(promise, format string, args ...any) {
	r.report(&invariants.Violation{Promise: promise, Detail: fmt.Sprintf(format, args...)})
}

// report keeps the first violation. A nil one is no news.
func (r *run) report(v *invariants.Violation) {
	if v != nil && r.result.Violation == nil {
		r.result.Violation = v
		r.world.Tracef("checker", "BROKEN: %s", v.Promise)
	}
}

func (r *run) settle() {
	if r.failed() {
		return
	}
	r.injector.heal()
	r.clients.Finish()
	if r.await(func() bool {
		r.giveUpOnDamage()
		return r.clients.Done() && r.unsettled() == ""
	}, SettleTime) {
		r.checkKept()
		return
	}
	if why := r.unsettled(); why != "" {
		r.violate(replicas.PromiseConvergence, "%v after healing, %s", SettleTime, why)
	} else {
		r.violate(PromiseProgress, "%v after healing, %s", SettleTime, r.clients.Waiting())
	}
}

// unsettled says why the cluster has not converged, or gives "".
func (r *run) unsettled() string {
	latest := r.replicas.LatestMetadata()
	for _, n := range r.nodes {
		if !n.Up() || !n.registered || n.stopping {
			return fmt.Sprintf("node %d is not serving (up: %t, registered: %t, stopping: %t)", n.id, n.Up(), n.registered, n.stopping)
		}
		if n.applied != latest.Applied {
			return fmt.Sprintf("node %d has applied %d Raft entries of %d", n.id, n.applied, latest.Applied)
		}
	}
	for _, state := range latest.Nodes {
		if state.Fenced || state.Stopping {
			return fmt.Sprintf("the metadata has a live node as %+v", state)
		}
	}
	if why := r.leftover(); why != "" {
		return why
	}
	return r.replicas.WhyNotConverged()
}

func (r *run) checkHistories() {
	history := r.clients.Check(r.replicas.LossReported())
	r.result.RecordsAcked, r.result.RecordsRead = history.Acked, history.Read
	r.result.Histories, r.result.HistoriesUnknown = history.Histories, history.Unknown
	r.result.Counts = history.Counts
	r.report(history.Violation)
}

// stopAll stops the nodes all at once, so that none can count on a controller.
func (r *run) stopAll() {
	if r.failed() {
		return
	}
	r.closing = true
	for _, n := range r.nodes {
		n.stop(0, false)
	}
	for _, n := range r.nodes {
		if !r.await(func() bool { return !n.Up() }, StopTime) {
			r.violate(PromiseStops, "node %d is still running after %v", n.id, StopTime)
		}
	}
}

func (r *run) reached(n *node, mark *guard.Mark) {
	r.result.Marks[mark.Name]++
	if r.world.Tracing() {
		r.tellMark(n, mark)
	}
	r.injector.reached(n, mark)
}
