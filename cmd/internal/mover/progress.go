package mover

import (
	"fmt"
	"io"

	"github.com/schollz/progressbar/v3"

	"quipu/cmd/internal/client"
)

// remainingWork is what the reassignments have still to do.
type remainingWork struct {
	partitions int
	bytes      int64
	// obstacle is why some reassignment stands still, if one does.
	obstacle string
}

func (c *Cluster) remaining(awaited selection) (left remainingWork) {
	for _, p := range c.Partitions {
		if !p.Reassigning || !awaited(c, p) {
			continue
		}
		left.partitions++
		for _, id := range without(p.Target, p.ISR) {
			if node, err := c.Node(id); err == nil && node.Up {
				left.bytes += c.size(p.Name) - node.Sizes[p.Name]
			} else {
				left.obstacle = fmt.Sprintf("; node %d is down", id)
			}
		}
		if p.Leader < 0 {
			left.obstacle = fmt.Sprintf("; partition %d of %s has no leader to copy from", p.Index, client.Safe(p.Topic))
		}
	}
	return left
}

// progress is a bar on a terminal, and elsewhere a line for each change.
type progress struct {
	out  io.Writer
	bar  *progressbar.ProgressBar
	last string
}

func newProgress(out io.Writer) *progress {
	p := &progress{out: out}
	if client.IsTerminal(out) {
		p.bar = progressbar.NewOptions(1, progressbar.OptionSetWriter(out), progressbar.OptionSetPredictTime(false), progressbar.OptionSetWidth(20))
	}
	return p
}

func (p *progress) show(total int, left remainingWork) {
	text := fmt.Sprintf("moved %d of %s", total-left.partitions, client.Count(total, "partition"))
	if left.partitions > 0 {
		text += fmt.Sprintf(", %s to copy%s", Bytes(left.bytes), left.obstacle)
	}
	if p.bar != nil {
		p.bar.ChangeMax(total)
		p.bar.Describe(text)
		_ = p.bar.Set(total - left.partitions)
	} else if text != p.last {
		_, _ = fmt.Fprintln(p.out, text)
	}
	p.last = text
}

func (p *progress) end() {
	if p.bar != nil && p.last != "" {
		_, _ = fmt.Fprintln(p.out)
	}
}
