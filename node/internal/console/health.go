package console

import (
	"fmt"
	"slices"

	"quipu/core/api/monitor"
)

// A badge is a short status label. Its Level is a class of the style sheet, and gives its colour.
type badge struct{ Level, Text string }

// worseThan compares the badges' levels.
func (b badge) worseThan(other badge) bool {
	levels := []string{"good", "idle", "busy", "warn", "bad"}
	return slices.Index(levels, b.Level) > slices.Index(levels, other.Level)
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
// The metadata shows a dead node as up until the controller fences it, which without a controller is
// never.
func (req *pageRequest) askNodeStatuses() {
	req.statuses = req.AskAll(monitor.Query{Status: req.SeesCluster()})
}

// problemOf gives a partition's worst problem. Call askNodeStatuses first.
func (req *pageRequest) problemOf(p monitor.Partition) partitionProblem {
	unreachable := 0
	for _, node := range p.ISR {
		if req.Unreachable(node) {
			unreachable++
		}
	}
	switch leader := req.statuses[p.Leader]; {
	case p.Offline():
		return offline
	case req.Unreachable(p.Leader):
		return leaderUnreachable
	case leader != nil && leader.Status.Disk.Full:
		return leaderDiskFull
	case p.UnderMinISR():
		return underMinISR
	case unreachable > 0 && (req.LostController() || len(p.ISR)-unreachable < p.MinISR): // the ISR cannot shrink enough to let acks=all through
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

// worstProblem is the worst problem among some partitions, and how many of them have it.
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

func (req *pageRequest) worstProblemOf(topic *monitor.Topic) (w worstProblem) {
	for _, p := range topic.Partitions {
		w.add(worstProblem{req.problemOf(p), 1})
	}
	return w
}

// summarizeProblem gives a badge such as "3 partitions offline". Without a controller, it calls nothing healthy.
func (req *pageRequest) summarizeProblem(w worstProblem) badge {
	switch each := w.problem.badge(); {
	case w.problem != noProblem:
		return badge{each.Level, fmt.Sprint(plural(w.partitions, "partition"), " ", each.Text)}
	case req.LostController():
		return badge{"idle", "unknown"}
	}
	return badge{"good", "healthy"}
}

// trueFirst is a comparison for sorting that puts true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
