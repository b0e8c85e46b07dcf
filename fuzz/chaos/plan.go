package chaos

import (
	"fmt"
	"math/rand/v2"
	"time"

	"quipu/node/worker"
)

// A plan is all that a seed decides about a round.
type plan struct {
	nodes    int
	settings []string
	// topicSettings are those of every topic that the clients use.
	topicSettings []string
	mode          worker.Mode
	storms        []storm
}

// A storm is some faults that strike one after another, last a while, and heal together.
type storm struct {
	faults []fault
	// calm follows the healing. It is often too short for the cluster to recover.
	calm time.Duration
}

type fault struct {
	kind          faultKind
	target, other int32
	// victims are the nodes that a power cut strikes.
	victims []int32
	// writeback, unless 0, seeds the choice of files that the kernel wrote back just before a power cut.
	writeback uint64
	// then is how long it is left to work before the next fault, or the healing.
	then time.Duration
}

type faultKind string

const (
	kill        faultKind = "kill"
	killAll     faultKind = "kill all"
	powerCut    faultKind = "power cut" // on any number of nodes at once
	pause       faultKind = "pause"
	isolate     faultKind = "isolate"      // from the other nodes; clients still reach it
	cut         faultKind = "cut"          // one link between nodes, both ways
	oneWay      faultKind = "cut one way"  // from the target to the other
	holdReplies faultKind = "hold replies" // from the target to clients, whose requests still arrive
	reset       faultKind = "reset"        // all of the target's connections
)

// faultKinds has each kind as often as it should be drawn.
var faultKinds = []faultKind{kill, kill, kill, killAll, powerCut, powerCut, powerCut, pause, pause, isolate, isolate, cut, oneWay, holdReplies, reset}

func (f fault) String() string {
	switch f.kind {
	case killAll:
		return string(f.kind)
	case powerCut:
		if f.writeback != 0 {
			return fmt.Sprintf("%s: nodes %v, with some files written back", f.kind, f.victims)
		}
		return fmt.Sprintf("%s: nodes %v", f.kind, f.victims)
	case cut, oneWay:
		return fmt.Sprintf("%s: node %d to node %d", f.kind, f.target, f.other)
	}
	return fmt.Sprintf("%s: node %d", f.kind, f.target)
}

// sessionTime is how long a silent node keeps its partitions. Faults are drawn on both sides of it.
const sessionTime = 2 * time.Second

func newPlan(seed uint64, length time.Duration) plan {
	r := rand.New(rand.NewPCG(seed, 0))
	p := plan{
		nodes: oneOf(r, 3, 3, 3, 5), mode: oneOf(r, worker.AtMostOnce, worker.AtLeastOnce, worker.ExactlyOnce),
		settings: []string{
			fmt.Sprint("broker.session.timeout.ms=", sessionTime.Milliseconds()), "broker.heartbeat.interval.ms=200",
			fmt.Sprint("replica.lag.time.max.ms=", oneOf(r, 1500, 30_000)),
			"group.min.session.timeout.ms=1000", "offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2",
		},
		topicSettings: []string{fmt.Sprint("segment.bytes=", oneOf(r, 16<<10, 1<<30))},
	}
	if r.IntN(4) == 0 {
		p.topicSettings = append(p.topicSettings, "flush.messages=1")
	}
	upTo := func(most time.Duration) time.Duration {
		return time.Duration(r.Int64N(most.Milliseconds())) * time.Millisecond
	}
	for length > 0 {
		s := storm{calm: upTo(oneOf(r, sessionTime/4, 2*sessionTime))}
		for range oneOf(r, 1, 1, 2, 3) {
			nodes := r.Perm(p.nodes)
			f := fault{kind: oneOf(r, faultKinds...), target: int32(nodes[0] + 1), other: int32(nodes[1] + 1), then: upTo(oneOf(r, sessionTime/4, 2*sessionTime))}
			if f.kind == powerCut {
				for _, node := range nodes[:1+r.IntN(p.nodes)] {
					f.victims = append(f.victims, int32(node+1))
				}
				f.writeback = oneOf(r, 0, r.Uint64())
			}
			s.faults, length = append(s.faults, f), length-f.then
		}
		p.storms, length = append(p.storms, s), length-s.calm
	}
	return p
}

// powerCuts lists those among the plan's faults.
func (p plan) powerCuts() (cuts []*fault) {
	for _, s := range p.storms {
		for i := range s.faults {
			if s.faults[i].kind == powerCut {
				cuts = append(cuts, &s.faults[i])
			}
		}
	}
	return cuts
}

// dropPowerCuts puts the kill of one node in the place of each, and leaves the other faults as they are.
func (p plan) dropPowerCuts() {
	for _, f := range p.powerCuts() {
		f.kind, f.victims, f.writeback = kill, nil, 0
	}
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }
