package simcmd

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"quipu/cmd/internal/client"
	"quipu/core/base/guard"
	"quipu/invariants/liveness"
	"quipu/sim"
	"quipu/sim/plan"
)

// printer writes lines, and keeps the first error.
type printer struct {
	w   io.Writer
	err error
}

// line prints text that may come from a plan's file, so it is made safe for a terminal.
func (p *printer) line(format string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		if p.err == nil {
			_, p.err = fmt.Fprintln(p.w, client.Safe(strings.ReplaceAll(line, "\t", "    ")))
		}
	}
}

func (p *printer) json(value any) {
	if p.err == nil {
		p.err = json.NewEncoder(p.w).Encode(value)
	}
}

func (p *printer) result(chosenPlan *plan.Plan, r sim.Result, replay string) {
	p.line("Seed %d: %s (%d voting), %s, %s", r.Seed, count(chosenPlan.Nodes, "node"), chosenPlan.Voters,
		count(len(chosenPlan.Workload.Topics), "topic"), count(len(chosenPlan.Workload.Clients), "client"))
	p.line("  ran        %.1f simulated seconds, %d events", r.SimulatedSeconds, r.Events)
	p.counts(r)
	p.line("  marks      %d of %d reached", len(r.Marks), len(guard.Marks()))
	p.line("  trace hash %s", r.TraceHash)
	for _, loss := range r.Losses {
		how := "an election that reported possible loss"
		if !loss.Reported {
			how = "an election after damage that leaves no trace"
		}
		p.line("  LOST       %s of %s, in %s", count(int(loss.Records), "committed record"), loss.Partition, how)
	}
	switch {
	case !r.OK:
		p.violation(r, replay)
	case r.LossReported:
		p.line("All checks hold, but this plan goes beyond the promise, and allows that loss. The histories that it")
		p.line("may touch were checked only for invented records and offsets.")
	default:
		p.line("All checks hold.")
	}
}

// checks prints those that were made, and no others.
func (p *printer) checks(r sim.Result) {
	label := "checked"
	for _, check := range []struct {
		name sim.Check
		text string
	}{
		{sim.CheckReplicas, fmt.Sprintf("%d committed batches against every disk, after each turn", r.BatchesCommitted)},
		{sim.CheckRaft, fmt.Sprintf("%d Raft messages against their senders' disks, and each change of the metadata", r.RaftMessages)},
		{sim.CheckCoordinators, "the answers of group and transaction coordinators against their logs"},
		{sim.CheckProgress, "progress while faults last"},
		{sim.CheckConvergence, "convergence after healing"},
		{sim.CheckHistories, fmt.Sprintf("linearizability of %d histories (%d left undecided)", r.Histories, r.HistoriesUnknown)},
		{sim.CheckAging, "what only time or growth shows: expiry, pages, the ends of counters"},
		{sim.CheckStop, "that every node stops"},
		{sim.CheckTiming, "the times of the answer to a single fault"},
		{sim.CheckOfflineTools, "log verify and log repair, on one log"},
		{sim.CheckReleased, "the upgrade of a data folder that the first release wrote"},
		{sim.CheckRunbook, "the growth of one voter to three, or a recovery from a minority"},
		{sim.CheckConformance, "every field and the time of each answer, in a cluster without faults"},
	} {
		if slices.Contains(r.Checked, check.name) {
			p.line("  %-10s %s", label, check.text)
			label = ""
		}
	}
}

// counts prints the counts that one run and a campaign have in common.
func (p *printer) counts(r sim.Result) {
	faults := []string{}
	for _, kind := range slices.Sorted(maps.Keys(r.Faults)) {
		faults = append(faults, fmt.Sprintf("%d %s", r.Faults[kind], kind))
	}
	if len(faults) == 0 {
		faults = append(faults, "none")
	}
	p.line("  faults     %s", strings.Join(faults, ", "))
	p.line("  elections  %d of a partition's leader, %d of the controller", r.Elections, r.ControllerElections)
	p.line("  records    %d acknowledged, %d read", r.RecordsAcked, r.RecordsRead)
	p.checks(r)
	if r.Probed+len(r.Excuses) > 0 {
		p.line("  progress   %s took a write while some nodes were still faulty", count(r.Probed, "partition"))
	}
	for _, excuse := range slices.Sorted(maps.Keys(r.Excuses)) {
		p.line("             %d excused: %s", r.Excuses[excuse], excuse)
	}
}

func (p *printer) violation(r sim.Result, replay string) {
	p.line("VIOLATION at %.3f s of the promise that %s:", r.SimulatedSeconds, r.Violation.Promise)
	p.line("  %s", r.Violation.Detail)
	p.line("Replay it: %s", replay)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// summary adds up a campaign, in memory that does not grow with its length.
type summary struct {
	// Marks in the total count seeds, not times.
	total                        sim.Result
	seeds, faulty, lossy, broken int
	first                        uint64
	rerun                        int
	// took is in microseconds.
	acked, took *hdrhistogram.Histogram
	began       time.Time
}

func newSummary(first uint64) *summary {
	return &summary{
		total: sim.Result{Faults: map[plan.Kind]int{}, Marks: map[string]int{}, Excuses: map[liveness.Excuse]int{}},
		acked: hdrhistogram.New(1, math.MaxInt32, 4), took: hdrhistogram.New(1, math.MaxInt32, 3), first: first, began: time.Now(),
	}
}

func (s *summary) add(r sim.Outcome) {
	t := &s.total
	t.Events += r.Events
	t.SimulatedSeconds += r.SimulatedSeconds
	t.RecordsAcked += r.RecordsAcked
	t.RecordsRead += r.RecordsRead
	t.BatchesCommitted += r.BatchesCommitted
	t.Elections += r.Elections
	t.ControllerElections += r.ControllerElections
	t.Histories += r.Histories
	t.HistoriesUnknown += r.HistoriesUnknown
	t.Probed += r.Probed
	t.RaftMessages += r.RaftMessages
	for _, check := range r.Checked {
		if !slices.Contains(t.Checked, check) {
			t.Checked = append(t.Checked, check)
		}
	}
	for excuse, n := range r.Excuses {
		t.Excuses[excuse] += n
	}
	for kind, n := range r.Faults {
		t.Faults[kind] += n
	}
	for mark := range r.Marks {
		t.Marks[mark]++
	}
	// Both are within the range.
	_ = s.acked.RecordValue(int64(min(r.RecordsAcked, math.MaxInt32)))
	_ = s.took.RecordValue(min(r.Took.Microseconds(), math.MaxInt32))
	if r.Rerun {
		s.rerun++
	}
	s.seeds++
	s.faulty += min(len(r.Faults), 1)
	if r.LossReported {
		s.lossy++
	}
	if !r.OK {
		s.broken++
	}
}

func (p *printer) summary(s *summary) {
	p.line("Marks, and the seeds that reached them:")
	var missed []string
	for _, mark := range guard.Marks() {
		if seeds := s.total.Marks[mark.Name]; seeds > 0 {
			p.line("  %7d  %s", seeds, mark.Name)
		} else {
			missed = append(missed, "           "+mark.Name)
		}
	}
	if len(missed) > 0 {
		p.line("Never reached:\n%s", strings.Join(missed, "\n"))
	}
	took := time.Since(s.began).Seconds()
	p.line("%s in %.1f s: %d with faults, %d with a loss that their plans allow, %d records acknowledged at the median",
		count(s.seeds, "seed"), took, s.faulty, s.lossy, s.acked.ValueAtQuantile(50))
	p.line("  seeds      %d-%d, of which %d ran twice to compare the hashes; %.3f s each at the median",
		s.first, s.first+uint64(s.seeds)-1, s.rerun, float64(s.took.ValueAtQuantile(50))/1e6)
	p.line("  ran        %.0f simulated seconds, %d events (%.0f a second)", s.total.SimulatedSeconds, s.total.Events, float64(s.total.Events)/took)
	p.counts(s.total)
	if s.broken == 0 {
		p.line("All checks hold.")
	} else {
		p.line("%s broke a promise.", count(s.broken, "seed"))
	}
}
