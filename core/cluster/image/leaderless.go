package image

import (
	"fmt"
	"slices"
	"strings"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// Leaderless says why a partition has no leader.
type Leaderless struct {
	// LastResort says that the ISR and the ELR are both empty.
	LastResort bool
	// Absent are the awaited nodes that do not run. Any one member of the ELR is enough, while an election of
	// last resort needs them all.
	Absent []ids.Node
	// Unusable are the nodes whose logs are damaged, or cannot be opened.
	Unusable []ids.Node
	// CanForce says that a replica runs which an unclean election could make the leader.
	CanForce bool
}

// WhyLeaderless says what a partition without a leader is waiting for.
func (im *Image) WhyLeaderless(p *Partition) (w Leaderless) {
	away := func(n ids.Node) bool { return !im.Node(n).Available() }
	w.LastResort = len(p.ISR)+len(p.ELR) == 0
	w.Unusable = filter(p.Replicas, func(n ids.Node) bool {
		r := p.logInfo(n)
		return r != nil && (r.State == LogDamaged || r.State == LogFailed)
	})
	w.CanForce = slices.ContainsFunc(without(p.Replicas, w.Unusable...), func(n ids.Node) bool { return !away(n) })
	switch {
	case !w.LastResort:
		if ready := without(p.ELR, w.Unusable...); len(filter(ready, away)) == len(ready) {
			w.Absent = ready
		}
	case im.Level() < feature.Durability:
		w.Absent = filter(p.LastKnownELR, away)
	case len(p.awaitedByLastResort(im)) > 0:
		w.Absent = filter(p.awaitedByLastResort(im), away)
	default: // all have reported, so the best log is on a node that has gone again, if on any
		w.Absent = filter(without(p.Replicas, w.Unusable...), func(n ids.Node) bool { return away(n) && p.logInfo(n) != nil })
	}
	return w
}

// ElectionUnderWay reports that no operator is needed: the election only awaits reports from running nodes.
func (w Leaderless) ElectionUnderWay() bool { return len(w.Absent)+len(w.Unusable) == 0 }

// Explain tells an operator what a partition of the topic waits for, and how to end the wait.
func (w Leaderless) Explain(topic string) (text string) {
	switch {
	case len(w.Absent) > 0 && w.LastResort:
		text = "no replica is known to be complete, so an election of last resort waits to hear from " + ids.FormatNodes(w.Absent)
	case len(w.Absent) > 0:
		text = "it waits for a replica that is known to be complete, on " + strings.NewReplacer("nodes", "node", "and", "or").Replace(ids.FormatNodes(w.Absent))
	case len(w.Unusable) > 0:
		text = fmt.Sprintf("the log is damaged or cannot be opened on %s, and no other is known to have its records: "+
			"see the errors logged there, and quipu log repair", ids.FormatNodes(w.Unusable))
	default:
		return "an election is under way"
	}
	if w.CanForce && len(w.Unusable) > 0 {
		text += ". A repair keeps the sound records of a damaged log, where an election passes over all of it"
	}
	if w.CanForce {
		text += fmt.Sprintf(". To go on with the best replica that runs, which may lose acknowledged records: quipu topic elect %s --unclean", topic)
	}
	return text
}
