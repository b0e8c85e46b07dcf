package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/sim/client"
)

// MovesArrive is the promise that is broken by a partition which ends up elsewhere than it was sent.
const MovesArrive = "a partition ends up on the replicas that it was last given"

// A mover's knobs.
const (
	knobResizes   = "resizes"
	knobRetires   = "retires"
	knobThrottles = "throttles"
)

var (
	throttleRates = []string{"leader.replication.throttled.rate", "follower.replication.throttled.rate"}
	throttleLists = []string{"leader.replication.throttled.replicas", "follower.replication.throttled.replicas"}
)

// A mover is not drawn with the others, since what it may do depends on the faults.
func init() { register(kind{name: "mover", draw: func(*rand.Rand, *Plan) {}, work: move}) }

// Mover says what an operator who moves replicas about may do.
type Mover struct {
	// Resizes lets it change replication factors.
	Resizes bool
	// Retires has it drain the last node, and remove that from the cluster.
	Retires bool
}

// AddMover adds such an operator to the plan. It moves the partitions of every
// topic, the internal ones too.
func (p *Plan) AddMover(r *rand.Rand, m Mover) {
	knobs := map[string]int{}
	for name, on := range map[string]bool{knobResizes: m.Resizes, knobRetires: m.Retires, knobThrottles: chance(r, 2)} {
		if on {
			knobs[name] = 1
		}
	}
	p.add(r, Client{Kind: "mover", Topics: p.shared(), PaceMs: oneOf(r, 100, 300, 600), Knobs: knobs})
}

// itinerary is where a mover has sent partitions.
type itinerary struct {
	// goals has the last assignment that was acknowledged. A partition is in doubt
	// for good once a request about it has had no answer, since that may come at any time.
	goals   map[client.Partition][]int32
	inDoubt map[client.Partition]bool
	astray  *invariants.Violation
}

type mover struct {
	*actor
	*itinerary
	// retiree is the node that is being drained, or 0.
	retiree int32
}

func move(a *actor) {
	m := &mover{actor: a, itinerary: judgeOf(a.run, "moves", func() *itinerary {
		return &itinerary{goals: map[client.Partition][]int32{}, inDoubt: map[client.Partition]bool{}}
	})}
	if a.plan.Knobs[knobRetires] > 0 {
		m.retiree = int32(len(a.run.brokers))
	}
	for a.rest(); a.working(); a.rest() {
		if all, err := a.Admin.Placements(); err == nil && len(all) > 0 {
			m.act(all)
		}
	}
	a.doing = "lifting its throttles"
	for _, rate := range throttleRates {
		for a.plan.Knobs[knobThrottles] > 0 && a.Admin.ConfigureNode(a.AnyBroker(), "", rate, nil) != nil {
			a.Backoff()
		}
	}
}

func (m *mover) act(all []client.Placement) {
	r := m.Rand()
	p := oneOf(r, all...)
	if moving := slices.IndexFunc(all, func(p client.Placement) bool { return p.Moving }); moving >= 0 && chance(r, 3) {
		p = all[moving]
	}
	switch {
	case p.Leader < 0 && m.run.plan.topic(p.Topic).Settings["unclean.leader.election.enable"] == "true":
		m.expect("elections_forced", m.Admin.Elect(p.Partition, true), kerr.ElectionNotNeeded, kerr.EligibleLeadersNotAvailable)
	case m.plan.Knobs[knobThrottles] > 0 && chance(r, 4):
		m.throttle(p.Topic)
	case m.retiree != 0 && chance(r, 2):
		m.retire(all)
	case p.Moving && chance(r, 2):
		m.send(p.Partition, nil)
	case chance(r, 8):
		m.expect("elections_called", m.Admin.Elect(p.Partition, false), kerr.ElectionNotNeeded, kerr.PreferredLeaderNotAvailable)
	case chance(r, 8):
		m.callRoll()
		_, err := m.Admin.Holdings(m.AnyBroker())
		m.expect("disks_described", err)
	default:
		m.send(p.Partition, m.drawReplicas(p.Factor))
	}
}

func (m *mover) drawReplicas(factor int) (replicas []int32) {
	for _, i := range m.Rand().Perm(len(m.run.brokers)) {
		if node := int32(i + 1); node != m.retiree {
			replicas = append(replicas, node)
		}
	}
	if m.plan.Knobs[knobResizes] > 0 && chance(m.Rand(), 2) {
		factor = oneOf(m.Rand(), 1, 2, 2, 3, 3, 3, 4)
	}
	return replicas[:min(factor, len(replicas))]
}

// send starts a move, or with no replicas cancels one.
func (m *mover) send(p client.Partition, replicas []int32) {
	err := m.Admin.Reassign(p, replicas, m.plan.Knobs[knobResizes] > 0)
	if replicas == nil {
		m.expect("moves_cancelled", err, kerr.NoReassignmentInProgress)
	} else {
		// A node may not have registered yet, and the factor may be from an old answer.
		m.expect("moves_asked", err, kerr.InvalidReplicaAssignment, kerr.InvalidReplicationFactor)
	}
	if err == nil {
		m.goals[p] = replicas
	} else if client.Retriable(err) {
		m.inDoubt[p] = true
	}
}

func (m *mover) throttle(topic string) {
	side := m.Rand().IntN(2)
	if chance(m.Rand(), 4) {
		m.expect("throttles_set", m.Admin.Configure(topic, throttleLists[side], oneOf(m.Rand(), "*", "0:1,0:2,1:3", "")))
	} else {
		m.expect("throttles_set", m.Admin.ConfigureNode(m.AnyBroker(), "", throttleRates[side], new(oneOf(m.Rand(), "4000", "20000", "100000"))))
	}
}

// retire takes the next step towards a cluster without the last node.
func (m *mover) retire(all []client.Placement) {
	held := slices.DeleteFunc(all, func(p client.Placement) bool { return !slices.Contains(p.Replicas, m.retiree) })
	if len(held) == 0 || chance(m.Rand(), 4) {
		m.expect("nodes_removed", m.Admin.Unregister(m.retiree), kerr.InvalidRequest, kerr.BrokerIDNotRegistered)
		return
	}
	if chance(m.Rand(), 4) {
		err := m.Admin.ConfigureNode(m.run.brokers[m.retiree-1], strconv.Itoa(int(m.retiree)), "cordoned.log.dirs", new("*"))
		m.expect("nodes_cordoned", err, kerr.InvalidRequest)
	}
	for _, p := range held {
		if m.working() {
			m.send(p.Partition, m.drawReplicas(p.Factor))
		}
	}
}

func (m *mover) callRoll() {
	quorum, err := m.Admin.Quorum()
	m.expect("quorums_described", err)
	leads := func(v kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool {
		return v.ReplicaID == quorum.LeaderID
	}
	if err == nil && !slices.ContainsFunc(quorum.CurrentVoters, leads) {
		m.Complain("the quorum's leader is none of its voters: %+v", quorum)
	}
}

// disksAgree reports whether each node says that it holds just what is placed on it.
func disksAgree(a *actor, all []client.Placement) bool {
	for i, address := range a.run.brokers {
		var placed []client.Partition
		for _, p := range all {
			if slices.Contains(p.Replicas, int32(i+1)) {
				placed = append(placed, p.Partition)
			}
		}
		if held, err := a.Admin.Holdings(address); err != nil || !slices.Equal(held, placed) {
			a.doing = fmt.Sprintf("waiting for node %d to hold %v: it has %v, with the error %v", i+1, placed, held, err)
			return false
		}
	}
	return true
}

// conclude waits until every move has ended, every partition has gone back to its
// preferred leader unasked, and the disks show it.
func (it *itinerary) conclude(a *actor) {
	for ; ; a.Backoff() {
		all, err := a.Admin.Placements()
		late := slices.IndexFunc(all, func(p client.Placement) bool { return p.Moving || p.Leader != p.Replicas[0] })
		if late >= 0 {
			a.doing = fmt.Sprintf("waiting for a move to end and the preferred leader to return: %v is on %v, led by %d", all[late].Partition, all[late].Replicas, all[late].Leader)
		}
		if err != nil || late >= 0 || !disksAgree(a, all) {
			continue
		}
		for _, p := range all {
			goal := it.goals[p.Partition]
			if goal != nil && !it.inDoubt[p.Partition] && !a.run.plan.topic(p.Topic).Churned && !slices.Equal(goal, p.Replicas) {
				it.astray = invariants.Broken(MovesArrive, "%v was sent to %v, and is on %v", p.Partition, goal, p.Replicas)
			}
		}
		a.Succeeded()
		return
	}
}

func (it *itinerary) check(*Run, *Result, bool) *invariants.Violation { return it.astray }
