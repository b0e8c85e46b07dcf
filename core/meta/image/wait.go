package image

import (
	"fmt"
	"strings"

	"quipu/core/feature"
	"quipu/core/ids"
)

// Wait says why a partition has no leader.
type Wait struct {
	// LastResort says that no replica is known to hold all that was committed.
	LastResort bool
	// Absent are the nodes that are waited for and do not run. Any eligible one will do,
	// while an election of last resort needs them all.
	Absent []ids.Node
	// Unusable are the nodes whose logs are damaged, or cannot be opened.
	Unusable []ids.Node
}

// Wait says why a partition has no leader. With no node in it, the election is under way.
func (im *Image) Wait(p *Partition) (w Wait) {
	away := func(n ids.Node) bool { return !im.Node(n).Available() }
	w.LastResort = len(p.ISR)+len(p.Eligible) == 0
	w.Unusable = filter(p.Replicas, func(n ids.Node) bool {
		r := p.report(n)
		return r != nil && (r.State == LogDamaged || r.State == LogFailed)
	})
	switch {
	case !w.LastResort:
		if ready := without(p.Eligible, w.Unusable...); len(filter(ready, away)) == len(ready) {
			w.Absent = ready
		}
	case im.Level() < feature.Durability:
		w.Absent = filter(p.LastKnown, away)
	case len(p.unheardOfLastResort(im)) > 0:
		w.Absent = filter(p.unheardOfLastResort(im), away)
	default: // all have reported, so the best log is on a node that has gone again, if on any
		w.Absent = filter(without(p.Replicas, w.Unusable...), func(n ids.Node) bool { return away(n) && p.report(n) != nil })
	}
	return w
}

// UnderWay reports that the election needs nothing but a moment's time.
func (w Wait) UnderWay() bool { return len(w.Absent)+len(w.Unusable) == 0 }

// Explain tells an operator what a partition of the topic waits for, and how to end the wait.
func (w Wait) Explain(topic string) string {
	giveUp := fmt.Sprintf("To go on with the best replica that runs, which may lose acknowledged records: quipu topic elect %s --unclean", topic)
	switch {
	case len(w.Absent) > 0 && w.LastResort:
		return fmt.Sprintf("no replica is known to be complete, so an election of last resort waits to compare the log of node %s. %s", ids.Join(w.Absent), giveUp)
	case len(w.Absent) > 0:
		return fmt.Sprintf("it waits for a replica that is known to be complete, on node %s. %s", strings.Replace(ids.Join(w.Absent), "and", "or", 1), giveUp)
	case len(w.Unusable) > 0:
		return fmt.Sprintf("the log on node %s is damaged or cannot be opened, and no other is known to have its records: see that node's log, "+
			"and quipu log repair. %s", ids.Join(w.Unusable), giveUp)
	}
	return "an election is under way"
}
