package console

import (
	"fmt"
	"slices"

	"quipu/core/vitals"
)

// A verdict is a few words on how something is. Its Level is a class of the style sheet.
type verdict struct{ Level, Words string }

// worseThan goes by the levels alone.
func (v verdict) worseThan(other verdict) bool {
	levels := []string{"good", "idle", "busy", "warn", "bad"}
	return slices.Index(levels, v.Level) > slices.Index(levels, other.Level)
}

// trouble is the worst thing that is wrong with a partition. A greater one is worse.
type trouble int

const (
	noTrouble trouble = iota
	moving
	underReplicated
	followerUnreachable
	tooFewReachable
	underMinISR
	leaderDiskFull
	leaderUnreachable
	offline
)

func (t trouble) verdict() verdict {
	return [...]verdict{
		noTrouble:           {},
		moving:              {"busy", "moving"},
		underReplicated:     {"warn", "under-replicated"},
		followerUnreachable: {"warn", "with a follower not answering"},
		tooFewReachable:     {"bad", "with too few replicas answering"},
		underMinISR:         {"bad", "under min ISR"},
		leaderDiskFull:      {"bad", "with the leader's disk full"},
		leaderUnreachable:   {"bad", "with the leader not answering"},
		offline:             {"bad", "offline"},
	}[t]
}

// askNodes finds out what the metadata does not say: which nodes answer, and whose disk is full.
// The metadata calls a dead node up until the controller fences it, and without a controller for ever.
func (v *visit) askNodes() { v.statuses = v.AskAll(vitals.Question{Status: v.SeesCluster()}) }

// troubleOf is for after askNodes.
func (v *visit) troubleOf(p vitals.Partition) trouble {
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
	case p.Move != nil:
		return moving
	}
	return noTrouble
}

// worst is the worst trouble among some partitions, and how many of them have it.
type worst struct {
	trouble    trouble
	partitions int
}

func (w *worst) add(other worst) {
	if other.trouble > w.trouble {
		*w = other
	} else if other.trouble == w.trouble && other.trouble != noTrouble {
		w.partitions += other.partitions
	}
}

func (v *visit) worstOf(topic *vitals.Topic) (w worst) {
	for _, p := range topic.Partitions {
		w.add(worst{v.troubleOf(p), 1})
	}
	return w
}

func (v *visit) judge(w worst) verdict {
	switch each := w.trouble.verdict(); {
	case w.trouble != noTrouble:
		return verdict{each.Level, fmt.Sprint(plural(w.partitions, "partition"), " ", each.Words)}
	case v.LostController():
		return verdict{"idle", "unknown"}
	}
	return verdict{"good", "healthy"}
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
