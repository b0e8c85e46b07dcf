package simcmd

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quipu/cmd/internal/exit"
	"quipu/sim"
)

// progressInterval is the time between two lines of progress where no bar can be drawn.
const progressInterval = 10 * time.Second

// chooseSeeds gives the campaign's range. One that is bounded only by time has no end.
func (o *options) chooseSeeds(given func(string) bool) (first, last uint64, err error) {
	if given("duration") && o.duration <= 0 {
		return 0, 0, fmt.Errorf("--duration takes a time above zero, such as 10m, not %v", o.duration)
	}
	if !given("seeds") {
		first, err = o.chooseSeed(given)
		return first, math.MaxUint64, err
	}
	from, to, _ := strings.Cut(o.seeds, "-")
	first, firstErr := parseSeed(from)
	last, lastErr := parseSeed(to)
	if firstErr != nil || lastErr != nil || first > last {
		return 0, 0, fmt.Errorf("--seeds takes a range from low to high, such as 1-2000, not %q", o.seeds)
	}
	return first, last, nil
}

func (o *options) runCampaign(command *cobra.Command, out *printer) (held bool, err error) {
	first, last, err := o.chooseSeeds(command.Flags().Changed)
	if err != nil {
		return false, exit.Usage(err)
	}
	total := newSummary(first)
	progress := newCampaignProgress(command.ErrOrStderr(), last-first+1, !o.json)
	for outcome, err := range sim.Campaign(first, last, o.without) {
		if err != nil || out.err != nil {
			return false, err
		}
		total.add(outcome)
		if o.json {
			out.json(outcome.Result)
		} else if !outcome.OK {
			progress.clear()
			out.line("Seed %d:", outcome.Seed)
			out.violation(outcome.Result, o.replayCommand(fmt.Sprintf("--seed %d", outcome.Seed)))
		}
		if progress.show(total); o.duration > 0 && time.Since(total.began) >= o.duration {
			break
		}
	}
	progress.clear()
	if !o.json {
		out.summary(total)
	}
	return total.broken == 0, nil
}

// progress is a bar on a terminal, and a line now and then in a log. Its errors
// are dropped, since they are no reason to end a campaign.
type progress struct {
	bar  *progressbar.ProgressBar
	log  *printer
	next time.Time
}

func newCampaignProgress(w io.Writer, seeds uint64, wanted bool) *progress {
	if wanted && !isTerminal(w) {
		return &progress{log: &printer{w: w}, next: time.Now().Add(progressInterval)}
	}
	return &progress{bar: newProgress(w, seeds, wanted)}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// newProgress makes a bar that shows only on a terminal.
func newProgress(w io.Writer, steps uint64, wanted bool) *progressbar.ProgressBar {
	length := int64(-1) // There is no end in sight.
	if 0 < steps && steps < math.MaxInt32 {
		length = int64(steps)
	}
	return progressbar.NewOptions64(length, progressbar.OptionSetWriter(w), progressbar.OptionSetVisibility(wanted && isTerminal(w)),
		progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}

func (p *progress) show(total *summary) {
	if p.bar != nil {
		_ = p.bar.Add(1)
	} else if now := time.Now(); now.After(p.next) {
		p.next = now.Add(progressInterval)
		p.log.line("%s in %v, %d broken", count(total.seeds, "seed"), now.Sub(total.began).Round(time.Second), total.broken)
	}
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
