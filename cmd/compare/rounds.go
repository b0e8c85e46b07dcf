package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"quipu/cmd/internal/load"
)

// maxFailures is how many of a stage's rounds may fail before it is given up.
// Each is reported, and fails the run in the end.
const maxFailures = 3

// roundLimit is several times what Kafka needs for its slowest round.
const roundLimit = 8 * time.Minute

// comparison is one run of this program.
type comparison struct {
	*options
	began time.Time
	// fresh has this run's results. The page, if there is one, has older ones too.
	fresh results
	page  *page

	clusters []*cluster
	warming  bool
}

func (m *comparison) logf(c *cluster, stage, format string, values ...any) {
	fmt.Fprintf(os.Stderr, "%6s  %s x%d  %-12s  %s\n", time.Since(m.began).Round(time.Second), c.system, len(c.nodes), stage, fmt.Sprintf(format, values...))
}

func (m *comparison) runSeries(ctx context.Context, b series) (err error) {
	folder, err := os.MkdirTemp(m.scratch, "quipu-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	m.clusters = nil
	for _, system := range m.systems {
		c, setupErr := m.newCluster(ctx, system, folder, b.nodes)
		if setupErr != nil {
			return fmt.Errorf("preparing %s: %w", system, setupErr)
		}
		defer func() { c.stop(err != nil && ctx.Err() == nil) }()
		m.clusters = append(m.clusters, c)
	}
	for _, c := range m.clusters {
		if startErr := c.startStoppedNodes(ctx); startErr != nil {
			return fmt.Errorf("starting %s: %w", c.system, startErr)
		}
	}
	for _, s := range b.stages {
		if err = errors.Join(err, m.runStage(ctx, s, b.nodes)); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return err
}

// runStage gives the systems their rounds in turn, so that noise on the machine
// affects all alike, and saves the results after each turn.
func (m *comparison) runStage(ctx context.Context, s stage, nodes int) error {
	r := newRecord()
	m.fresh[key(s.name, nodes)] = r
	clusters := slices.DeleteFunc(slices.Clone(m.clusters), func(c *cluster) bool { return c.system == cachingName && !s.caches() })
	if s.warms() {
		for _, c := range clusters {
			m.warmUp(ctx, s, c, r)
		}
	}
	limit := time.Now().Add(time.Duration(s.share * float64(m.budget-time.Since(m.began))))
	var slowest time.Duration
	for turn := 1; ctx.Err() == nil && len(r.Failures) < maxFailures; turn++ {
		owed := slices.DeleteFunc(slices.Clone(clusters), func(c *cluster) bool {
			outOfTime := c.system == kafkaName && s.share > 0 && time.Until(limit) < slowest
			return r.rounds(c.system) >= m.rounds || r.rounds(c.system) > 0 && outOfTime
		})
		if len(owed) == 0 {
			break
		}
		began := time.Now()
		for _, c := range owed {
			if figures := m.runRound(ctx, s, c, r, fmt.Sprint("round ", turn)); figures != nil {
				r.add(c.system, s.name, nodes, figures)
			}
		}
		slowest = max(slowest, time.Since(began))
		if r.rounds(quipuName) > 0 && r.rounds(kafkaName) > 0 {
			if err := m.page.save(key(s.name, nodes), r); err != nil {
				return err
			}
		}
	}
	if len(r.Failures) > 0 {
		return errors.New(strings.Join(r.Failures, "\n"))
	}
	return nil
}

// attemptRound first restarts any node that the last round left dead, and has a timeout, so that one
// bad round cannot spoil the rest.
func (m *comparison) attemptRound(ctx context.Context, s stage, c *cluster) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, roundLimit+4*m.duration)
	defer cancel()
	if slices.ContainsFunc(c.nodes, func(n *node) bool { return !n.running() }) {
		if err := c.startStoppedNodes(ctx); err != nil {
			return sample{}, err
		}
	}
	return s.round(ctx, m, c)
}

// runRound gives a round's figures, or notes its failure and gives nil.
func (m *comparison) runRound(ctx context.Context, s stage, c *cluster, r *record, step string) map[string]float64 {
	suspicions := c.countElectionsAndFencings()
	found, err := m.attemptRound(ctx, s, c)
	if s.warms() { // the other stages stop nodes on purpose
		r.LeaderChanges[c.system] += found.leaderChanges
		r.Suspicions += c.countElectionsAndFencings() - suspicions
	}
	if err != nil {
		if ctx.Err() == nil {
			m.logf(c, s.name, "%s FAILED: %v", step, err)
			r.Failures = append(r.Failures, fmt.Sprintf("%s, %s: %v", c.system, step, err))
		}
		return nil
	}
	var shown []string
	for _, row := range rowsOf(s.name, len(c.nodes)) {
		if value, given := found.figures[row.figure]; given {
			shown = append(shown, row.figure+" "+load.Digits(value))
		}
	}
	m.logf(c, s.name, "%-8s  %s", step, strings.Join(shown, "; "))
	return found.figures
}

// awaitQuiet keeps one round's background work out of the next. It waits a while for the brokers to go
// idle, and has the kernel write out its dirty pages.
func (m *comparison) awaitQuiet() {
	const interval, quiet, maxChecks = 200 * time.Millisecond, 3 * clockTick, 10
	if m.warming {
		return
	}
	used := func() (total time.Duration) {
		for _, c := range m.clusters {
			total += c.usage().Time
		}
		return total
	}
	for range maxChecks {
		before := used()
		if time.Sleep(interval); used()-before <= quiet {
			break
		}
	}
	syscall.Sync()
}
