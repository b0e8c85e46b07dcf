package simcmd

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"

	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/shrink"
)

// shrinkPlan puts a smaller plan in the place of a failing one, and gives the
// arguments that choose that. An interrupt ends the search, and keeps its best.
func (o *options) shrinkPlan(command *cobra.Command, out *printer, kept *plan.File, chosen string) (string, error) {
	if o.json {
		out = &printer{w: command.ErrOrStderr()}
	}
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt)
	defer stop()
	progress := newProgress(command.ErrOrStderr(), shrink.DefaultRuns, true)
	shrunk, err := shrink.Minimize(ctx, kept.Plan, shrink.Options{Without: o.without, Progress: func(best shrink.Shrunk) {
		size := best.Plan.Size()
		progress.Describe(fmt.Sprintf("Shrinking: %s, %s", count(size.Faults, "fault"), count(size.Clients, "client")))
		_ = progress.Set(best.Runs) // A progress bar that fails is no reason to stop.
	}})
	_ = progress.Clear()
	if errors.Is(err, shrink.ErrNothingBroken) {
		out.line("No promise is broken, so there is nothing to shrink.")
		return chosen, nil
	} else if err != nil {
		return "", err
	}
	out.shrunk(kept.Plan.Size(), shrunk)
	kept.Replace(shrunk.Plan, shrunk.Result.Marks)
	if command.Flags().Changed("save-plan") {
		return "--plan " + shellWord(o.savePlan), nil
	}
	return chosen + " --shrink", nil
}

func (p *printer) shrunk(before plan.Size, shrunk shrink.Shrunk) {
	after := shrunk.Plan.Size()
	p.line("Shrunk in %s:", count(shrunk.Runs, "run"))
	for _, row := range []struct {
		name          string
		before, after any
	}{
		{"faults", before.Faults, after.Faults}, {"clients", before.Clients, after.Clients}, {"topics", before.Topics, after.Topics},
		{"partitions", before.Partitions, after.Partitions}, {"nodes", before.Nodes, after.Nodes},
		{"settings", before.Settings, after.Settings}, {"duration", before.Duration, after.Duration},
	} {
		p.line("  %-10s %v -> %v", row.name, row.before, row.after)
	}
	p.line("The smaller plan runs with the seed %d.", shrunk.Plan.Seed)
	if !shrunk.Complete {
		p.line("The search was cut short. Save this plan and shrink it again to go on.")
	}
	if len(shrunk.Plan.Faults) > 0 {
		p.line("The faults that are left:")
		p.line("  %s", strings.Join(shrunk.Plan.FaultLines(), "\n  "))
	}
}

// unmetPurpose says where a run falls short of what its plan's file is kept for.
func (p *printer) unmetPurpose(kept *plan.File, result sim.Result, without []string) {
	for _, mark := range kept.MissedMarks(result.Marks) {
		p.line("This run does not reach a mark that the plan is kept for: %s", mark)
	}
	if result.OK && len(without) == 0 && len(kept.Without) > 0 {
		p.line("Every safeguard was on. The plan broke a promise with --without %s.", strings.Join(kept.Without, " --without "))
	}
}
