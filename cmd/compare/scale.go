package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"quipu/cmd/internal/load"
)

// A subject is something of which a cluster may have ten times as much.
type subject struct {
	name, title string
	sizes       []int
	// nodes is the size of the new cluster that each round gets.
	nodes, rounds int
	round         sizedRound
	figures       []figure
}

type sizedRound func(ctx context.Context, m *comparison, c *cluster, size int) (sample, error)

type figure struct{ name, title string }

const scalePrefix = "scale: "

func (s subject) key() string { return scalePrefix + s.name }

// runSubject measures Quipu at each size in turn, and saves the results.
func (m *comparison) runSubject(ctx context.Context, s subject) error {
	folder, err := os.MkdirTemp(m.scratch, "quipu-scale-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }() // only the nodes' logs are left by then
	c, err := m.newCluster(ctx, quipuName, folder, s.nodes)
	if err != nil {
		return err
	}
	m.clusters = []*cluster{c}
	r := newRecord()
	for range min(s.rounds, m.rounds) {
		for _, size := range s.sizes {
			var found sample
			if err = c.startStoppedNodes(ctx); err == nil {
				m.awaitQuiet()
				found, err = s.round(ctx, m, c, size)
			}
			c.stop(err != nil && ctx.Err() == nil)
			if err = errors.Join(err, c.wipe()); err != nil {
				return fmt.Errorf("%s at %d: %w", s.name, size, err)
			}
			var shown []string
			for _, f := range s.figures {
				if _, given := found.figures[f.name]; !given {
					return fmt.Errorf("%s at %d gave no %s", s.name, size, f.name)
				}
				r.addValue(strconv.Itoa(size), f.name, found.figures[f.name])
				shown = append(shown, f.name+" "+load.Digits(found.figures[f.name]))
			}
			m.logf(c, s.name, "%7d  %s", size, strings.Join(shown, "; "))
		}
	}
	m.fresh[s.key()] = r
	return m.page.save(s.key(), r)
}

// growth gives a table for each subject, in Markdown.
func (all results) growth() string {
	var text strings.Builder
	var records []*record
	for _, s := range subjects() {
		r := all[s.key()]
		if r == nil {
			continue
		}
		records = append(records, r)
		text.WriteString("| " + s.title)
		for _, size := range s.sizes {
			text.WriteString(" | " + load.Digits(float64(size)))
		}
		text.WriteString(" | Growth |\n" + strings.Repeat("|---", len(s.sizes)+2) + "|\n")
		for _, f := range s.figures {
			var first, last []float64
			text.WriteString("| " + f.title)
			for i, size := range s.sizes {
				if last = r.Rounds[strconv.Itoa(size)][f.name]; i == 0 {
					first = last
				}
				text.WriteString(" | " + spread(last))
			}
			text.WriteString(" | ")
			if len(first) > 0 && len(last) > 0 && median(first) > 0 {
				text.WriteString(times(median(last) / median(first)))
			}
			text.WriteString(" |\n")
		}
		text.WriteString("\n")
	}
	if len(records) == 0 {
		return ""
	}
	return text.String() + measured(records) + "\n"
}
