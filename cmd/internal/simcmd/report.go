package simcmd

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"quipu/cmd/internal/exit"
	"quipu/sim"
	"quipu/sim/plan"
)

// runPlan runs a plan, and writes its page if one was asked for.
func (o *options) runPlan(chosenPlan *plan.Plan, options sim.Options, chosen string, drawn bool) (sim.Result, error) {
	if !drawn {
		result, err := sim.Run(chosenPlan, options)
		if err != nil {
			return result, exit.Usage(err)
		}
		return result, nil
	}
	result, timeline, err := sim.Record(chosenPlan, options)
	if err != nil {
		return result, err
	}
	faults := 0
	for _, n := range result.Faults {
		faults += n
	}
	timeline.Title, timeline.Replay = o.title(chosen), o.replayCommand(chosen)
	timeline.Facts = []string{
		fmt.Sprintf("%.1f simulated seconds", result.SimulatedSeconds), count(chosenPlan.Nodes, "node"), count(len(chosenPlan.Workload.Clients), "client"),
		count(faults, "fault"), count(result.Elections, "election"), count(result.RecordsAcked, "record") + " acknowledged",
		"trace hash " + result.TraceHash,
	}
	var text, page bytes.Buffer
	if err := (&plan.File{Plan: chosenPlan}).Write(&text); err != nil {
		return result, err
	}
	timeline.Plan = text.String()
	if err := timeline.WriteHTML(&page); err != nil {
		return result, err
	}
	return result, os.WriteFile(o.report, page.Bytes(), 0o666)
}

// title names a run by the arguments that choose it.
func (o *options) title(chosen string) string {
	title := strings.NewReplacer("--seed", "Seed", "--plan", "Plan", " --shrink", ", shrunk").Replace(chosen)
	if len(o.without) > 0 {
		title += ", without " + strings.Join(o.without, " and ")
	}
	return title
}

// checkFiles refuses files that could not be written, and a page in the place of a plan.
func (o *options) checkFiles(given func(string) bool) error {
	for _, file := range [][2]string{{"report", o.report}, {"save-plan", o.savePlan}} {
		if given(file[0]) {
			if err := checkWritable(file[1]); err != nil {
				return fmt.Errorf("--%s: %w", file[0], err)
			}
		}
	}
	if given("report") && (sameFile(o.report, o.plan) || sameFile(o.report, o.savePlan)) {
		return fmt.Errorf("--report would overwrite the plan in %s", o.report)
	}
	return nil
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // SameFile is false for one that is not there.
	second, _ := os.Stat(b)
	return filepath.Clean(a) == filepath.Clean(b) || os.SameFile(first, second)
}

// checkWritable finds out before a long search that its result could not be kept.
// It leaves a file that is there as it is.
func checkWritable(path string) error {
	_, absent := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if err := file.Close(); err != nil || absent == nil {
		return err
	}
	return os.Remove(path)
}
