package sim

import (
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
	"quipu/invariants"
	"quipu/invariants/liveness"
	"quipu/invariants/replicas"
	"quipu/invariants/terms"
	"quipu/sim/cluster"
	"quipu/sim/fault"
	"quipu/sim/operator"
	"quipu/sim/plan"
	"quipu/sim/report"
	"quipu/sim/watch"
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
	// pollInterval is how often a phase checks whether it is over.
	pollInterval = 20 * time.Millisecond
)

// The promises that a run itself checks.
const (
	PromiseNoPanic  = "nothing panics"
	PromiseProgress = "after healing, every client finishes its work"
	PromiseNoSpin   = "a cluster does not spin"
	PromiseStops    = "a node that is told to stop does so, and leaks nothing"
)

// Options are what a run is given besides its plan.
type Options struct {
	// Without names safeguards to switch off. Only the brokers learn of it.
	Without []string
	// Trace, unless nil, is given each line of the run's trace.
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
	// LossReported is set if there are Losses.
	LossReported bool `json:"loss_reported"`
	// Losses lists the elections that the plan allowed to lose records, with how many each did.
	Losses []replicas.Loss `json:"losses"`
	// Checked lists the checks that the run came to. RaftMessages counts those that were checked.
	Checked      []Check `json:"checked"`
	RaftMessages int     `json:"raft_messages"`
	// Probed counts the partitions that took a write while some nodes were still
	// faulty, and Excuses those that did not have to.
	Probed  int                     `json:"probed"`
	Excuses map[liveness.Excuse]int `json:"excuses"`
	// Faults counts those that took effect, and Marks how often each was reached.
	Faults map[plan.Kind]int `json:"faults"`
	Marks  map[string]int    `json:"marks"`
	// Counts holds what else the clients did, by name.
	Counts map[string]int `json:"counts"`
}

// run is the state of one run.
type run struct {
	plan     *plan.Plan
	settings *settings.Node
	without  []string
	// recorder is nil unless the run is being recorded.
	recorder *report.Recorder

	world   *world.World
	cluster *cluster.Cluster
	clients *workload.Run
	watcher *watch.Watcher
	checker *replicas.Checker
	faults  *fault.Injector
	events  *operator.Events
	result  Result
}

// Run carries out a plan. An error means that the plan or the options are wrong.
func Run(p *plan.Plan, options Options) (Result, error) {
	r, err := newRun(p, options)
	if err != nil {
		return Result{}, err
	}
	defer r.world.Close()
	r.runPhases()
	result, counts := r.result, r.watcher.Counts()
	result.OK, result.TraceHash, result.Events = result.Violation == nil, r.world.Hash(), r.world.Events()
	result.SimulatedSeconds = r.world.Now().Round(time.Millisecond).Seconds()
	result.BatchesCommitted, result.LossReported = r.checker.CommittedBatches(), r.checker.LossReported()
	result.Elections, result.ControllerElections, result.Marks = counts.Elections, counts.ControllerElections, counts.Marks
	result.Faults, result.Losses, result.RaftMessages = r.faults.Injected(), append([]replicas.Loss{}, r.checker.Losses()...), r.watcher.Raft.Messages()
	return result, nil
}

func newRun(p *plan.Plan, options Options) (*run, error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	r := &run{
		plan: p, without: options.Without, recorder: options.recorder, world: world.New(p.Seed),
		result: Result{Seed: p.Seed, Nodes: p.Nodes, Checked: []Check{CheckReplicas, CheckRaft}, Excuses: map[liveness.Excuse]int{}},
	}
	r.settings, _ = settings.NewNode(p.Settings) // The plan has been checked.
	r.world.OnTrace(options.Trace)
	r.world.Network().Latency, r.world.Network().Window = time.Duration(p.Hardware.Latency), p.Hardware.Window
	admin, err := firstAdmin(r.settings)
	if err != nil {
		return nil, err
	}
	r.cluster, err = cluster.New(r.world, cluster.Config{Nodes: p.Nodes, Voters: p.Voters, NodeZero: p.NodeZero, Settings: r.settings, FirstAdmin: admin, Without: options.Without})
	if err != nil {
		return nil, err
	}
	for i, n := range r.cluster.Nodes {
		n.DiskTime, n.TurnTime = time.Duration(p.Hardware.Disk), time.Duration(p.Hardware.Turn)
		if p.Racks > 0 {
			n.Settings.Rack = fmt.Sprint("rack-", 1+i%p.Racks)
		}
	}
	r.watcher = watch.New(r.cluster, terms.New(p.Settings, p.Voters), r.recorder, r.report)
	r.events = operator.WatchEvents(r.cluster)
	r.watcher.Administrator = loginFor(r.settings).User
	r.checker, r.faults = r.watcher.Checker, fault.New(p, r.cluster, r.watcher, r.report)
	return r, nil
}

// runPhases is the whole of a run. After a violation, the later phases run no events.
func (r *run) runPhases() {
	defer r.catchPanic()
	r.faults.StartNodes()
	r.startClients()
	concludeAnswers := r.judgeAnswers()
	r.judgeQuotas()
	r.faults.Begin(r.clients)
	r.watchFigures(0)
	r.await(func() bool { return false }, time.Duration(r.plan.Duration))
	r.checkPartialHealing()
	r.healAndConverge()
	r.checkHistories()
	r.report(concludeAnswers())
	r.checkOperatorsView()
	r.age()
	r.stopNodes()
	r.checkTiming()
	r.checkOfflineTools()
	r.upgradeReleasedFolder()
	r.playRunbook()
	r.checkConformance()
	r.report(r.watcher.BrokenRule())
}

func (r *run) startClients() {
	r.clients = workload.Start(r.world, r.cluster.BootstrapServers(), r.plan.Workload)
	r.clients.Login = loginFor(r.settings)
	r.clients.NodeZero = r.plan.NodeZero
	r.clients.ClockSkew = r.plan.ClockSkew()
	r.clients.ProducersExpire, r.clients.OnDeleteRecords = r.watcher.ProducersExpire(), r.checker.DeleteRecordsRequested
	r.clients.Terms, r.clients.Observe, r.clients.MayHaveLost = r.watcher.Terms, r.observeRequest, r.checker.MayHaveLost
	r.clients.LossReported = r.checker.LossReported
	if r.recorder != nil {
		for _, n := range r.cluster.Nodes {
			r.watcher.RecordNode(n) // A node must have its lane before a fault is drawn in it.
		}
	}
}

// observeRequest is the [client.Observer] of every client.
func (r *run) observeRequest(from *world.Task, address string, request kmsg.Request) func(kmsg.Response, error) {
	r.watcher.Terms.Requested(request)
	if r.recorder != nil {
		return r.recorder.RecordRequest(from, address, request)
	}
	return func(kmsg.Response, error) {}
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
		r.world.RunUntil(r.failed, min(pollInterval, end-r.world.Now()))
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

// report keeps the first violation. It ignores nil.
func (r *run) report(v *invariants.Violation) {
	if v != nil && r.result.Violation == nil {
		r.result.Violation = v
		r.world.Tracef("checker", "BROKEN: %s", v.Promise)
	}
}

// healAndConverge ends every fault, and waits for the clients to finish and the replicas to converge.
func (r *run) healAndConverge() {
	if r.failed() {
		return
	}
	defer r.checked(CheckConvergence, replicas.PromiseConvergence, PromiseProgress, replicas.PromiseSetAside, fault.PromiseKeepsStray)
	r.faults.Heal()
	r.clients.Finish()
	if r.await(func() bool {
		r.faults.DiscardUnrecoverableLogs()
		return r.clients.Done() && r.whyNotConverged() == ""
	}, SettleTime) {
		r.report(r.checker.CheckSetAside())
		r.faults.CheckStrayLogs()
		return
	}
	if why := r.whyNotConverged(); why != "" {
		r.violate(replicas.PromiseConvergence, "%v after healing, %s", SettleTime, why)
	} else {
		r.violate(PromiseProgress, "%v after healing, %s", SettleTime, r.clients.Waiting())
	}
}

// whyNotConverged gives "" once all nodes serve with the same metadata, and the replicas are equal.
func (r *run) whyNotConverged() string {
	latest := r.checker.LatestMetadata()
	for _, n := range r.cluster.Nodes {
		seen, stopping := r.watcher.Status(n.ID), r.faults.Status(n.ID).Stopping
		if !n.Up() || !seen.Registered || stopping {
			return fmt.Sprintf("node %d is not serving (up: %t, registered: %t, stopping: %t)", n.ID, n.Up(), seen.Registered, stopping)
		}
		if seen.Applied != latest.Applied {
			return fmt.Sprintf("node %d has applied %d Raft entries of %d", n.ID, seen.Applied, latest.Applied)
		}
	}
	for _, state := range latest.Nodes {
		if state.Fenced || state.Stopping {
			return fmt.Sprintf("the metadata has a live node as %+v", state)
		}
	}
	// A node must delete a replica that a reassignment has taken from it. A failed disk excuses it until its next start.
	for _, p := range latest.Partitions {
		for _, n := range r.cluster.Nodes {
			if !slices.Contains(p.Replicas, n.ID) && !r.faults.Status(n.ID).DiskFailed && len(n.Storage.Segments(p.ID)) > 0 {
				return fmt.Sprintf("node %d still has files of %s, whose replicas are %v", n.ID, p.Name, p.Replicas)
			}
		}
	}
	return r.checker.WhyNotConverged()
}

func (r *run) checkHistories() {
	history := r.clients.Check(r.checker.LossReported())
	r.result.RecordsAcked, r.result.RecordsRead = history.Acked, history.Read
	if !r.failed() { // Otherwise the histories lack their final reads, and their verdict is not given.
		r.result.Histories, r.result.HistoriesUnknown = history.Histories, history.Unknown
		r.checked(CheckHistories)
	}
	r.result.Counts = history.Counts
	for api, count := range r.watcher.Coordinators.Judged {
		r.checked(CheckCoordinators)
		r.result.Counts[workload.JudgedCount(api)] += count
	}
	r.report(history.Violation)
}

// stopNodes shuts the nodes down all at once, so that none can count on a controller.
func (r *run) stopNodes() {
	if r.failed() {
		return
	}
	defer r.checked(CheckStop, PromiseStops)
	r.faults.StopNodes()
	for _, n := range r.cluster.Nodes {
		if !r.await(func() bool { return !n.Up() }, StopTime) {
			r.violate(PromiseStops, "node %d is still running after %v", n.ID, StopTime)
		}
	}
}
