package simcmd

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
	"quipu/core/base/guard"
	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/world"
)

const (
	// statusViolation is the exit status when a promise was broken.
	statusViolation = 1
	// maxPickedSeed keeps a seed that the command picks short enough to type.
	maxPickedSeed = 1_000_000_000
	// gcPercent trades memory, of which a run needs little, for time.
	gcPercent = 800
)

type options struct {
	seed, seeds, plan, savePlan string
	report                      string
	duration                    time.Duration
	shrink                      bool
	without                     []string
	json, trace                 bool
}

// New makes the command.
func New() *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:   "sim",
		Short: "Run a cluster in the simulator, under faults, and check its promises",
		Long: `Runs real brokers and simulated clients in virtual time, crashes and partitions
them, and checks that no promise is broken. A seed always gives the same run.
With no seed and no plan, it picks a seed.

The exit status is 0 when all checks hold, 1 on a violation, and 2 on a wrong call.`,
		Example: `  quipu sim --seed 42 --trace
  quipu sim --seeds 1-2000
  quipu sim --duration 10m
  quipu sim --seeds 1-200 --without epoch-truncation
  quipu sim --seed 42 --shrink --save-plan small.plan --report small.html`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	flags := command.Flags()
	flags.StringVar(&o.seed, "seed", "", "run the seed `N`")
	flags.StringVar(&o.seeds, "seeds", "", "run the seeds `A-B`, on all cores")
	duration.Var(flags, &o.duration, "duration", 0, "run seeds on all cores for this long, from --seed or within --seeds")
	flags.StringVar(&o.plan, "plan", "", "run the plan in `FILE`")
	flags.StringArrayVar(&o.without, "without", nil, "switch off the safeguard `NAME` (may be repeated)")
	flags.BoolVar(&o.json, "json", false, "print one JSON object for each seed, in order")
	flags.BoolVar(&o.trace, "trace", false, "print the run's trace, line by line (with --json, on standard error)")
	flags.StringVar(&o.savePlan, "save-plan", "", "write the run's plan to `FILE`")
	flags.BoolVar(&o.shrink, "shrink", false, "reduce a failing plan to what matters, and run that")
	flags.StringVar(&o.report, "report", "", "draw the run as a web page in `FILE`")
	command.AddCommand(newSafeguards())
	return command
}

func (o *options) run(command *cobra.Command) error {
	if err := o.check(command.Flags().Changed); err != nil {
		return exit.Usage(err)
	}
	defer relaxGC()()
	out := &printer{w: command.OutOrStdout()}
	run := o.runOne
	if command.Flags().Changed("seeds") || command.Flags().Changed("duration") {
		run = o.runCampaign
	}
	held, err := run(command, out)
	if err = errors.Join(err, out.err); err == nil && !held {
		return exit.Silent(statusViolation)
	}
	return err
}

// relaxGC sets the garbage collector's pace, unless the user has, and gives what undoes that.
func relaxGC() (undo func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	before := debug.SetGCPercent(gcPercent)
	return func() { debug.SetGCPercent(before) }
}

func (o *options) check(given func(string) bool) error {
	pairs := [][2]string{{"seed", "seeds"}, {"seed", "plan"}}
	for _, single := range []string{"plan", "trace", "save-plan", "shrink", "report"} {
		pairs = append(pairs, [2]string{"seeds", single}, [2]string{"duration", single})
	}
	for _, pair := range pairs {
		if given(pair[0]) && given(pair[1]) {
			return fmt.Errorf("--%s and --%s do not go together", pair[0], pair[1])
		}
	}
	if err := o.checkFiles(given); err != nil {
		return err
	}
	if _, err := guard.New(o.without, nil); err != nil {
		var names []string
		for _, rule := range guard.Rules() {
			names = append(names, rule.Name)
		}
		return fmt.Errorf("%w; there are %s", err, strings.Join(names, ", "))
	}
	return nil
}

func parseSeed(text string) (uint64, error) {
	return strconv.ParseUint(strings.TrimSpace(text), 10, 64)
}

func (o *options) chooseSeed(given func(string) bool) (uint64, error) {
	if !given("seed") {
		return 1 + rand.Uint64N(maxPickedSeed), nil
	}
	seed, err := parseSeed(o.seed)
	if err != nil {
		return 0, fmt.Errorf("--seed takes a whole number from 0 up, not %q", o.seed)
	}
	return seed, nil
}

// choosePlan gives the plan to run, and the arguments that choose it again.
func (o *options) choosePlan(given func(string) bool) (*plan.File, string, error) {
	if given("plan") {
		file, err := os.Open(o.plan)
		if err != nil {
			return nil, "", err
		}
		defer func() { _ = file.Close() }() // It was only read.
		kept, err := plan.ReadFile(file)
		if err != nil {
			return nil, "", fmt.Errorf("%s: %w", o.plan, err)
		}
		return kept, "--plan " + shellWord(o.plan), nil
	}
	seed, err := o.chooseSeed(given)
	if err != nil {
		return nil, "", err
	}
	return &plan.File{Plan: plan.Generate(seed)}, fmt.Sprintf("--seed %d", seed), nil
}

func (o *options) runOne(command *cobra.Command, out *printer) (held bool, err error) {
	kept, chosen, err := o.choosePlan(command.Flags().Changed)
	if err != nil {
		return false, exit.Usage(err)
	}
	// It is saved first too, for a run that is interrupted.
	if err := o.save(command, kept); err != nil {
		return false, err
	}
	if o.shrink {
		if chosen, err = o.shrinkPlan(command, out, kept, chosen); err != nil {
			return false, err
		}
	}
	options := sim.Options{Without: o.without}
	if trace := out; o.trace {
		if o.json {
			trace = &printer{w: command.ErrOrStderr()}
		}
		options.Trace = func(e world.TraceEntry) { trace.line("%v", e) }
	}
	result, err := o.runPlan(kept.Plan, options, chosen, command.Flags().Changed("report"))
	if err != nil {
		return false, err
	}
	if o.json {
		out.json(result)
	} else {
		out.result(kept.Plan, result, o.replayCommand(chosen))
		out.unmetPurpose(kept, result, o.without)
	}
	if result.OK {
		return true, nil
	}
	kept.Without, kept.Breaks = o.without, result.Violation.Promise
	return false, o.save(command, kept)
}

func (o *options) save(command *cobra.Command, kept *plan.File) error {
	if !command.Flags().Changed("save-plan") {
		return nil
	}
	var text bytes.Buffer
	if err := kept.Write(&text); err != nil {
		return err
	}
	return os.WriteFile(o.savePlan, text.Bytes(), 0o666)
}

// replayCommand is the command that prints the trace of the same run.
func (o *options) replayCommand(chosen string) string {
	for _, name := range o.without {
		chosen += " --without " + name
	}
	return "quipu sim " + chosen + " --trace"
}

// shellWord quotes a path if a shell would otherwise take it apart.
func shellWord(path string) string {
	if !strings.ContainsAny(path, " \t\n\"'`$&|;<>()[]{}*?!#~\\") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
