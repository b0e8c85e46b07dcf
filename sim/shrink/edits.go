package shrink

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"quipu/invariants/liveness"
	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/workload"
)

// simplification is one way in which a plan can be smaller.
type simplification struct {
	// edits lists changes to the plan, whose run had that result. Any of them can
	// be made together, and each leaves the plan strictly simpler.
	edits func(*plan.Plan, sim.Result) []func()
	// sameTraceOnly keeps a change only if the run is the very same with it.
	sameTraceOnly bool
}

// Simplifications are tried in this order, which soon makes the runs cheap.
var (
	majorSimplifications = []simplification{
		{edits: endAtViolation}, {edits: dropAging}, {edits: dropFaults}, {edits: closeGaps}, {edits: dropClients},
		{edits: dropTopics}, {edits: endSooner}, {edits: shrinkCluster},
	}
	reseededSimplifications = []simplification{{edits: closeGaps}, {edits: dropFaults}, {edits: dropClients}}
	minorSimplifications    = []simplification{
		{edits: dropSettings}, {edits: dropPartitionCounts, sameTraceOnly: true}, {edits: clearFaultFields}, {edits: clearClientFields},
	}
)

// timeStep is the least time that is worth saving.
const timeStep = plan.Duration(100 * time.Millisecond)

// removeDropped takes out what edits have dropped: a fault with no kind, a client with no
// topic, and a topic with no partition. An edit only blanks such a field, since removing
// an element would move what the other edits point at.
func removeDropped(p *plan.Plan) {
	p.Faults = removeDroppedFaults(p.Faults)
	w := &p.Workload
	w.Topics = slices.DeleteFunc(w.Topics, func(t workload.Topic) bool { return t.Partitions == 0 })
	for i := range w.Clients {
		w.Clients[i].Topics = slices.DeleteFunc(w.Clients[i].Topics, func(name string) bool {
			return !slices.ContainsFunc(w.Topics, func(t workload.Topic) bool { return t.Name == name })
		})
	}
	w.Clients = slices.DeleteFunc(w.Clients, func(c workload.Client) bool { return len(c.Topics) == 0 })
}

// removeDroppedFaults lets the faults that followed a dropped one take its place, at
// about the time and on the host that they had.
func removeDroppedFaults(faults []plan.Fault) []plan.Fault {
	kept := []plan.Fault{}
	for _, f := range faults {
		if f.Then = removeDroppedFaults(f.Then); f.Kind != "" {
			kept = append(kept, f)
			continue
		}
		for _, next := range f.Then {
			kept = append(kept, inPlaceOf(next, f))
		}
	}
	return kept
}

// inPlaceOf adjusts a fault so that it begins when and where it did while it followed the dropped one.
func inPlaceOf(f, dropped plan.Fault) plan.Fault {
	if f.Mark != "" {
		f.After = min(dropped.After+dropped.Delay+f.After, plan.MaxDuration)
		return f
	}
	if dropped.Mark == "" {
		f.After = min(dropped.After+dropped.Delay+f.After, plan.MaxDuration)
	} else {
		f.After, f.Mark, f.Delay = dropped.After, dropped.Mark, min(dropped.Delay+f.After+f.Delay, plan.MaxDuration)
	}
	if f.Target == plan.Same {
		f.Target, f.Pick, f.Partition = dropped.Target, dropped.Pick, dropped.Partition
	}
	if f.Other == plan.Same {
		f.Other = dropped.Target
	}
	return f
}

// editList collects edits.
type editList []func()

func (l *editList) add(possible bool, edit func()) {
	if possible {
		*l = append(*l, edit)
	}
}

func endAtViolation(p *plan.Plan, r sim.Result) []func() {
	var l editList
	end := (plan.Duration(r.SimulatedSeconds*float64(time.Second))/timeStep + 2) * timeStep
	l.add(end < p.Duration, func() { p.Duration = end })
	return l
}

func dropFaults(p *plan.Plan, _ sim.Result) (edits []func()) {
	for _, f := range plan.FlattenFaults(p.Faults) {
		edits = append(edits, func() { f.Kind = "" })
	}
	return edits
}

func dropClients(p *plan.Plan, _ sim.Result) (edits []func()) {
	for i := range p.Workload.Clients {
		edits = append(edits, func() { p.Workload.Clients[i].Topics = nil })
	}
	return edits
}

func dropTopics(p *plan.Plan, _ sim.Result) (edits []func()) {
	for i := range p.Workload.Topics {
		edits = append(edits, func() { p.Workload.Topics[i].Partitions = 0 })
	}
	return edits
}

// endSooner heals sooner, which shortens a run whose violation is found only afterwards.
func endSooner(p *plan.Plan, _ sim.Result) []func() {
	var l editList
	for _, part := range []plan.Duration{2, 4} {
		cut := p.Duration / part / timeStep * timeStep
		l.add(cut > 2*timeStep, func() { p.Duration -= cut })
	}
	return l
}

// closeGaps halves the quiet time before a fault, and moves all that follows.
func closeGaps(p *plan.Plan, _ sim.Result) []func() {
	var l editList
	var faults []*plan.Fault
	for i := range p.Faults {
		faults = append(faults, &p.Faults[i])
	}
	slices.SortStableFunc(faults, func(a, b *plan.Fault) int { return cmp.Compare(a.After, b.After) })
	var previous plan.Duration
	for i, f := range faults {
		cut := (f.After - previous) / 2 / timeStep * timeStep
		l.add(cut > 2*timeStep && f.After <= p.Duration, func() {
			p.Duration -= cut
			for _, later := range faults[i:] {
				later.After -= cut
			}
		})
		previous = f.After
	}
	return l
}

func shrinkCluster(p *plan.Plan, _ sim.Result) []func() {
	var l editList
	l.add(p.Nodes > 1, func() {
		p.Nodes--
		if p.Voters > p.Nodes {
			p.Voters -= 2
		}
		for i := range p.Workload.Topics {
			p.Workload.Topics[i].Replicas = min(p.Workload.Topics[i].Replicas, p.Nodes)
		}
	})
	for i := range p.Workload.Topics {
		topic := &p.Workload.Topics[i]
		l.add(topic.Partitions > 1, func() { topic.Partitions-- })
		l.add(topic.Recreated, func() { topic.Recreated = false })
	}
	l.add(p.Conformance != "", func() { p.Conformance = "" })
	for _, subject := range p.Subjects() {
		l.add(p.Conformance != subject, func() { p.Conformance = subject })
	}
	l.add(p.Timed != "", func() { p.Timed = "" })
	l.add(p.NodeZero, func() { p.NodeZero = false })
	l.add(p.Reckless, func() { p.Reckless = false })
	return l
}

// dropAging leaves out the phases that follow the faults.
func dropAging(p *plan.Plan, _ sim.Result) []func() {
	var l editList
	l.add(p.Counters, func() { p.Counters = false })
	l.add(p.Old, func() { p.Old = false })
	l.add(p.Large > 0, func() { p.Large = 0 })
	l.add(p.Released != "", func() { p.Released = "" })
	l.add(p.Runbook != "", func() { p.Runbook = "" })
	return l
}

// countsPartitions is true of the settings whose defaults make a run larger.
func countsPartitions(setting string) bool { return strings.HasSuffix(setting, ".num.partitions") }

// pacesRecovery is true of the settings whose defaults can, by themselves, make a
// sound cluster take longer than [plan.ProgressTime].
func pacesRecovery(setting string) bool {
	return setting == "replica.lag.time.max.ms" || setting == "broker.session.timeout.ms"
}

func dropSettings(p *plan.Plan, r sim.Result) []func() {
	late := r.Violation != nil && r.Violation.Promise == liveness.PromiseLive
	edits := dropKeys(p.Settings, func(name string) bool { return !countsPartitions(name) && (!late || !pacesRecovery(name)) })
	for _, topic := range p.Workload.Topics {
		edits = append(edits, dropKeys(topic.Settings, func(string) bool { return true })...)
	}
	return edits
}

func dropPartitionCounts(p *plan.Plan, _ sim.Result) []func() {
	return dropKeys(p.Settings, countsPartitions)
}

func dropKeys[V any](m map[string]V, droppable func(string) bool) []func() {
	var l editList
	for _, key := range slices.Sorted(maps.Keys(m)) {
		l.add(droppable(key), func() { delete(m, key) })
	}
	return l
}

// clearFaultFields clears the fields that a fault can do without.
func clearFaultFields(p *plan.Plan, _ sim.Result) []func() {
	var l editList
	for _, f := range plan.FlattenFaults(p.Faults) {
		l.add(f.Mark != "", func() { f.Mark = "" })
		l.add(f.Delay != 0, func() { f.Delay = 0 })
		l.add(f.Partition != 0, func() { f.Partition = 0 })
		l.add(f.Pick != 0, func() { f.Pick = 0 })
		l.add(f.Amount != 0, func() { f.Amount = 0 })
	}
	return l
}

func clearClientFields(p *plan.Plan, _ sim.Result) []func() {
	var l editList
	for i := range p.Workload.Clients {
		client := &p.Workload.Clients[i]
		l.add(client.OldVersions, func() { client.OldVersions = false })
		l = append(l, dropKeys(client.Knobs, func(string) bool { return true })...)
	}
	return l
}
