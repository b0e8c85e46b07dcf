package simcmd

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/exit"
	"quipu/sim"
)

// searchedSeeds is how many seeds are tried for a safeguard before it counts as not found.
const searchedSeeds = 50_000

type safeguardOptions struct {
	json, find, refresh bool
	from                uint64
	save                string
}

func newSafeguards() *cobra.Command {
	var o safeguardOptions
	command := &cobra.Command{
		Use:   "safeguards",
		Short: "List the rules that can be switched off, each with a seed that shows why it is there",
		Long: `A safeguard is a rule whose absence has lost data in a real system. Its seed breaks
a promise under "quipu sim --seed N --without NAME", and none with the rule on.

With --find or --refresh, the exit status is 1 if 50,000 seeds do not show some rule.`,
		Example: `  quipu sim safeguards
  quipu sim safeguards --find --from 70000`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	flags := command.Flags()
	flags.BoolVar(&o.json, "json", false, "print a JSON array (a search then reports on standard error)")
	flags.BoolVar(&o.find, "find", false, "search for each rule's first seed, and report the seeds and seconds that it took")
	flags.BoolVar(&o.refresh, "refresh", false, "search only for the rules whose listed seeds no longer show them")
	flags.Uint64Var(&o.from, "from", 1, "begin each search at the seed `N`")
	flags.StringVar(&o.save, "save", "", "write the seeds to `FILE`, in the form of sim/safeguards.txt")
	return command
}

func (o *safeguardOptions) run(command *cobra.Command) error {
	given, searching := command.Flags().Changed, o.find || o.refresh
	switch {
	case o.find && o.refresh:
		return exit.Usage(errors.New("--find and --refresh do not go together"))
	case given("from") && !searching:
		return exit.Usage(errors.New("--from needs --find or --refresh"))
	case given("save"):
		if err := checkWritable(o.save); err != nil {
			return exit.Usage(fmt.Errorf("--save: %w", err))
		}
	}
	defer relaxGC()()
	all, out := sim.Safeguards(), &printer{w: command.OutOrStdout()}
	if report := out; searching {
		if o.json {
			report = &printer{w: command.ErrOrStderr()}
		}
		if err := o.search(all, report); err != nil {
			return err
		}
	}
	if o.json {
		out.json(all)
	} else if !searching {
		out.safeguards(all)
	}
	if given("save") {
		var text bytes.Buffer
		return errors.Join(out.err, sim.WriteSeeds(&text, all), os.WriteFile(o.save, text.Bytes(), 0o666))
	}
	return out.err
}

func (p *printer) safeguards(all []sim.Safeguard) {
	for _, s := range all {
		p.line("%s (%s)\n  %s\n  %s\n", s.Name, s.Source, s.Rule, (&options{without: s.Without()}).replayCommand(fmt.Sprintf("--seed %d", s.Seed)))
	}
}

// search gives each safeguard a seed that shows it.
func (o *safeguardOptions) search(all []sim.Safeguard, report *printer) error {
	const row = "%-24s %8v %7v %8v  %s"
	report.line(row, "SAFEGUARD", "SEED", "TRIED", "SECONDS", "BROKEN PROMISE")
	var missed []error
	for i := range all {
		s, began := &all[i], time.Now()
		shown, tried, err := o.searchFor(*s)
		switch {
		case err != nil:
			return err
		case shown == nil:
			missed = append(missed, fmt.Errorf("none of %d seeds shows %s", searchedSeeds, s.Name))
		default:
			s.Seed = shown.Seed
			report.line(row, s.Name, s.Seed, tried, fmt.Sprintf("%.1f", time.Since(began).Seconds()), shown.Violation.Promise)
		}
	}
	return errors.Join(missed...)
}

func (o *safeguardOptions) searchFor(s sim.Safeguard) (shown *sim.Result, tried uint64, err error) {
	if o.refresh {
		if shown, err = s.Search(s.Seed, s.Seed); shown != nil || err != nil {
			return shown, 1, err
		}
	}
	if shown, err = s.Search(o.from, o.from+min(searchedSeeds-1, math.MaxUint64-o.from)); shown != nil {
		tried = shown.Seed - o.from + 1
	}
	return shown, tried, err
}
