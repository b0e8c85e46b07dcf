package main

import (
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"quipu/fuzz/mutants/mutant"
)

// firstSeeds is how many seeds each mutant meets alone, before it is tried with others. They find most.
const firstSeeds = 2

// search finds a failing seed for each mutant. One counts as found only if a seed fails with it alone.
type search struct {
	// unmutated has the runs of the seeds from 1 on.
	unmutated []mutant.Run
	// quick keeps the mutants that change traces among those that are tried together.
	quick bool
	// run is [runSeeds]. conclude is given each mutant's verdict, once.
	run      func(ctx context.Context, numbers []int, seeds []uint64) ([]mutant.Run, error)
	conclude func(number int, v verdict) error
}

// trial is a mutant without a verdict.
type trial struct {
	verdict
	number int
	// seeds reach it, and it has yet to meet them.
	seeds []uint64
}

// tryAll concludes each of the mutants.
func (s *search) tryAll(ctx context.Context, numbers []int) error {
	var trials []*trial
	for _, number := range numbers {
		t := &trial{number: number}
		for _, run := range s.unmutated {
			if slices.Contains(run.Reached, number) {
				t.seeds = append(t.seeds, run.Seed)
			}
		}
		t.Reached, trials = len(t.seeds), append(trials, t)
	}
	err := onAllCores(ctx, trials, func(ctx context.Context, t *trial) error { return s.tryAlone(ctx, t, firstSeeds) })
	// Each core takes one seed at a time. So a mutant's trial changes only between rounds.
	for round := range slices.Chunk(s.unmutated, runtime.GOMAXPROCS(0)) {
		if err == nil {
			err = s.tryTogether(ctx, round, trials)
		}
	}
	if err != nil {
		return err
	}
	trials = slices.DeleteFunc(trials, func(t *trial) bool { return len(t.seeds) == 0 })
	return onAllCores(ctx, trials, func(ctx context.Context, t *trial) error { return s.tryAlone(ctx, t, len(t.seeds)) })
}

// tryAlone has a mutant meet that many of its seeds.
func (s *search) tryAlone(ctx context.Context, t *trial, count int) error {
	if count = min(count, len(t.seeds)); count == 0 {
		return s.conclude(t.number, t.verdict)
	}
	runs, err := s.run(ctx, []int{t.number}, t.seeds[:count])
	for _, run := range runs {
		if err == nil {
			err = s.note(t, run)
		}
	}
	return err
}

// note takes the run of a mutant's next seed, and concludes if that is the end of its trial.
func (s *search) note(t *trial, run mutant.Run) error {
	if len(t.seeds) == 0 {
		return nil
	}
	if t.seeds = t.seeds[1:]; run.Broken != "" {
		t.Seed, t.Broken, t.seeds = run.Seed, run.Broken, nil
	} else if run.Hash != s.unmutated[run.Seed-1].Hash {
		t.Changed++
	}
	if len(t.seeds) > 0 {
		return nil
	}
	return s.conclude(t.number, t.verdict)
}

// tryTogether has the mutants that have changed no trace meet some seeds.
func (s *search) tryTogether(ctx context.Context, round []mutant.Run, trials []*trial) error {
	type meeting struct {
		usual  mutant.Run
		trials []*trial
		runs   []mutant.Run
	}
	var meetings []*meeting
	for _, usual := range round {
		m := &meeting{usual: usual}
		for _, t := range trials {
			if (t.Changed == 0 || s.quick) && slices.Contains(t.seeds, usual.Seed) {
				m.trials = append(m.trials, t)
			}
		}
		meetings = append(meetings, m)
	}
	err := onAllCores(ctx, meetings, func(ctx context.Context, m *meeting) (err error) {
		m.runs, err = s.bisect(ctx, m.usual, m.trials)
		return err
	})
	for _, m := range meetings {
		for i := 0; i < len(m.runs) && err == nil; i++ {
			err = s.note(m.trials[i], m.runs[i])
		}
	}
	return err
}

// bisect gives each mutant's run of a seed. It halves them until they leave the usual run as it is, or one is alone.
func (s *search) bisect(ctx context.Context, usual mutant.Run, trials []*trial) ([]mutant.Run, error) {
	if len(trials) == 0 {
		return nil, nil
	}
	var numbers []int
	for _, t := range trials {
		numbers = append(numbers, t.number)
	}
	runs, err := s.run(ctx, numbers, []uint64{usual.Seed})
	switch {
	case err != nil:
		return nil, err
	case len(trials) == 1:
		return runs[len(runs)-1:], nil
	case runs[len(runs)-1].Broken == "" && (runs[0].Hash == usual.Hash || s.quick):
		return slices.Repeat([]mutant.Run{usual}, len(trials)), nil
	}
	first, err := s.bisect(ctx, usual, trials[:len(trials)/2])
	if err != nil {
		return nil, err
	}
	second, err := s.bisect(ctx, usual, trials[len(trials)/2:])
	return append(first, second...), err
}

func onAllCores[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}
