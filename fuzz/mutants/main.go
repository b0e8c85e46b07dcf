package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"quipu/fuzz/mutants/mutant"
)

type options struct {
	seed            uint64
	pkg             string
	count, lastSeed int
	budget          time.Duration
	quick           bool
}

func main() {
	var o options
	pflag.Uint64Var(&o.seed, "seed", 0, "draws the mutants (default: one is picked)")
	pflag.StringVar(&o.pkg, "package", "core", "the folder to mutate, with those below it")
	pflag.IntVar(&o.count, "count", 200, "how many mutants to draw")
	pflag.IntVar(&o.lastSeed, "seeds", 300, "each mutant meets the simulator's seeds from 1 to this")
	pflag.DurationVar(&o.budget, "budget", time.Hour, "stop after this long; the same command resumes")
	pflag.BoolVar(&o.quick, "quick", false, "also try together the mutants that change traces, which finds a few less")
	pflag.Parse()
	if !pflag.CommandLine.Changed("seed") {
		o.seed = rand.Uint64N(1_000_000)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

// run expects to be in the folder of the fuzz module.
func (o *options) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, o.budget)
	defer cancel()
	root, err := filepath.Abs("..")
	if err != nil {
		return err
	}
	mutations, err := o.choose(root)
	if err != nil {
		return err
	}
	saved := filepath.Join(root, "bin", "mutants")
	if err := os.MkdirAll(saved, 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(saved, "build")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }() // What is left is in bin, and harms nothing.
	runner, err := build(root, ".", "./mutants/runner", mutations, scratch)
	if err != nil {
		return err
	}
	done, err := openProgress(saved, runner, o.lastSeed, o.quick)
	if err != nil {
		return err
	}
	if err := o.tryAll(ctx, runner, mutations, done); err != nil && ctx.Err() == nil {
		return err
	}
	return errors.Join(done.file.Close(), report(os.Stdout, mutations, done.verdicts, parseReasons(equivalentList)))
}

// choose checks the options, and draws the mutations.
func (o *options) choose(root string) ([]*mutation, error) {
	pkg := path.Clean(strings.TrimSuffix(strings.TrimPrefix(o.pkg, "quipu/"), "..."))
	switch {
	case pflag.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", pflag.Arg(0))
	case o.count < 1 || o.lastSeed < 1 || o.budget <= 0:
		return nil, errors.New("the count, the seeds and the budget must be above zero")
	case !strings.HasPrefix(pkg+"/", "core/"):
		return nil, fmt.Errorf("%q is not in core; give a folder such as core/storage", o.pkg)
	}
	all, err := findMutations(root, "./"+pkg+"/...")
	if err != nil {
		return nil, err
	} else if len(all) == 0 {
		return nil, fmt.Errorf("%s has nothing to mutate", pkg)
	}
	drawn := draw(all, o.seed, o.count)
	fmt.Printf("make mutants SEED=%d PACKAGE=%s COUNT=%d SEEDS=%d draws %d of %d mutants.\n\n", o.seed, pkg, o.count, o.lastSeed, len(drawn), len(all))
	return drawn, nil
}

// draw orders mutations by a hash of their keys, so that a seed draws much the same after the code has changed.
func draw(all []*mutation, seed uint64, count int) []*mutation {
	hashes := map[*mutation][]byte{}
	for _, m := range all {
		hash := sha256.Sum256(fmt.Append(nil, seed, " ", m.key()))
		hashes[m] = hash[:]
	}
	return slices.SortedFunc(slices.Values(all), func(a, b *mutation) int { return bytes.Compare(hashes[a], hashes[b]) })[:min(count, len(all))]
}

// tryAll gives a verdict on each mutation that has none, on all cores.
func (o *options) tryAll(ctx context.Context, runner string, mutations []*mutation, done *progress) error {
	var left []int
	for i, m := range mutations {
		if _, tried := done.verdicts[m.key()]; !tried {
			left = append(left, i+1)
		}
	}
	if len(left) == 0 {
		return nil
	}
	unmutated, err := runUnmutated(ctx, runner, o.lastSeed)
	if err != nil {
		return err
	}
	s := search{unmutated: unmutated, quick: o.quick}
	s.run = func(ctx context.Context, numbers []int, seeds []uint64) ([]mutant.Run, error) {
		return runSeeds(ctx, runner, numbers, seeds)
	}
	s.conclude = func(number int, v verdict) error {
		m, outcome := mutations[number-1], "not found"
		if v.Mutant = m.key(); v.Seed != 0 {
			outcome = fmt.Sprintf("found by seed %d: %s", v.Seed, v.Broken)
		}
		fmt.Fprintf(os.Stderr, "%d/%d %s:%d %s\n", number, len(mutations), m.file, m.line, outcome)
		return done.add(v)
	}
	return s.tryAll(ctx, left)
}
