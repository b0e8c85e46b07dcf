package console

import (
	"fmt"
	"slices"

	"quipu/core/api/monitor"
)

// A verdict is a few words on how something is. Its Level is a class of the style sheet.
type badge struct{ Level, Words string }

// worseThan goes by the levels alone.
func (v badge) worseThan(other badge) bool {
	levels := []string{"good", "idle", "busy", "warn", "bad"}
	return slices.Index(levels, v.Level) > slices.Index(levels, other.Level)
}

// partitionProblem is the worst thing that is wrong with a partition. A greater one is worse.
type partitionProblem int

const (
	noProblem partitionProblem = iota
	reassigning
	underReplicated
	followerUnreachable
	tooFewReachable
	underMinISR
	leaderDiskFull
	leaderUnreachable
	offline
)

func (t partitionProblem) badge() badge {
	return [...]badge{
		noProblem:           {},
		reassigning:         {"busy", "moving"},
		underReplicated:     {"warn", "under-replicated"},
		followerUnreachable: {"warn", "with a follower not answering"},
		tooFewReachable:     {"bad", "with too few replicas answering"},
		underMinISR:         {"bad", "under min ISR"},
		leaderDiskFull:      {"bad", "with the leader's disk full"},
		leaderUnreachable:   {"bad", "with the leader not answering"},
		offline:             {"bad", "offline"},
	}[t]
}

// askNodeStatuses finds out what the metadata does not say: which nodes answer, and whose disk is full.
// The metadata calls a dead node up until the controller fences it, and without a controller for ever.
func (v *pageRequest) askNodeStatuses() {
	v.statuses = v.AskAll(monitor.Query{Status: v.SeesCluster()})
}

// problemOf is for after askNodeStatuses.
func (v *pageRequest) problemOf(p monitor.Partition) partitionProblem {
	unreachable := 0
	for _, node := range p.ISR {
		if v.Unreachable(node) {
			unreachable++
		}
	}
	switch leader := v.statuses[p.Leader]; {
	case p.Offline():
		return offline
	case v.Unreachable(p.Leader):
		return leaderUnreachable
	case leader != nil && leader.Status.Disk.Full:
		return leaderDiskFull
	case p.UnderMinISR():
		return underMinISR
	case unreachable > 0 && (v.LostController() || len(p.ISR)-unreachable < p.MinISR): // no smaller ISR will let acks=all through
		return tooFewReachable
	case unreachable > 0:
		return followerUnreachable
	case p.UnderReplicated():
		return underReplicated
	case p.Reassignment != nil:
		return reassigning
	}
	return noProblem
}

// worstProblem is the worst trouble among some partitions, and how many of them have it.
type worstProblem struct {
	problem    partitionProblem
	partitions int
}

func (w *worstProblem) add(other worstProblem) {
	if other.problem > w.problem {
		*w = other
	} else if other.problem == w.problem && other.problem != noProblem {
		w.partitions += other.partitions
	}
}

func (v *pageRequest) worstProblemOf(topic *monitor.Topic) (w worstProblem) {
	for _, p := range topic.Partitions {
		w.add(worstProblem{v.problemOf(p), 1})
	}
	return w
}

func (v *pageRequest) summarizeProblem(w worstProblem) badge {
	switch each := w.problem.badge(); {
	case w.problem != noProblem:
		return badge{each.Level, fmt.Sprint(plural(w.partitions, "partition"), " ", each.Words)}
	case v.LostController():
		return badge{"idle", "unknown"}
	}
	return badge{"good", "healthy"}
}

// trueFirst compares two things by whether something holds of them.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
