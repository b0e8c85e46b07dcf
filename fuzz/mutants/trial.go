package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"quipu/fuzz/mutants/mutant"
)

// verdict is what the seeds made of one mutant.
type verdict struct {
	Mutant string
	// Seed failed with it alone, and broke the promise Broken. It is 0 for a survivor.
	Seed   uint64
	Broken string
	// Reached counts the seeds that reach the mutant, and Changed those of them whose trace it changed.
	Reached, Changed int
}

// runSeeds has the runner run seeds with those mutants on, until one fails.
// A process that dies has failed its seed.
func runSeeds(ctx context.Context, runner string, numbers []int, seeds []uint64) ([]mutant.Run, error) {
	command := exec.CommandContext(ctx, runner, strings.Fields(strings.Trim(fmt.Sprint(seeds), "[]"))...)
	command.Env = append(os.Environ(), mutant.Variable+"="+strings.Trim(fmt.Sprint(numbers), "[]"), "GOMAXPROCS=1")
	out, err := command.Output()
	var died *exec.ExitError
	if ctx.Err() != nil || err != nil && (!errors.As(err, &died) || !died.Exited()) {
		return nil, errors.Join(ctx.Err(), err)
	}
	var runs []mutant.Run
	for lines := json.NewDecoder(bytes.NewReader(out)); ; {
		var run mutant.Run
		if err := lines.Decode(&run); err == io.EOF {
			break
		} else if err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	if died != nil {
		why, _, _ := strings.Cut(string(died.Stderr), "\n")
		runs = append(runs, mutant.Run{Seed: seeds[min(len(runs), len(seeds)-1)], Broken: "the process ends: " + why})
	}
	return runs, nil
}

// runUnmutated runs seeds 1 to last with no mutant on, and gives their runs in order.
func runUnmutated(ctx context.Context, runner string, last int) ([]mutant.Run, error) {
	const seedsPerProcess = 25
	seeds, runs := make([]uint64, last), make([]mutant.Run, last)
	for i := range seeds {
		seeds[i] = uint64(i + 1)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for some := range slices.Chunk(seeds, seedsPerProcess) {
		group.Go(func() error {
			part, err := runSeeds(ctx, runner, nil, some)
			for _, run := range part {
				if runs[run.Seed-1] = run; run.Broken != "" {
					return fmt.Errorf("seed %d fails with no mutant on: %s", run.Seed, run.Broken)
				}
			}
			return err
		})
	}
	return runs, group.Wait()
}
