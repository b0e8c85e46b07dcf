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

// PromiseReassignmentCompletes is broken by a partition that ends up on other replicas than its last reassignment named.
const PromiseReassignmentCompletes = "a partition ends up on the replicas that it was last given"

// A reassigner's knobs.
const (
	knobResizes   = "resizes"
	knobRetires   = "retires"
	knobThrottles = "throttles"
)

var (
	throttleRates = []string{"leader.replication.throttled.rate", "follower.replication.throttled.rate"}
	throttleLists = []string{"leader.replication.throttled.replicas", "follower.replication.throttled.replicas"}
)

// ReassignerOptions says what a client that reassigns partitions may do.
type ReassignerOptions struct {
	ChangesReplicationFactor bool
	// RemovesNode has the client drain the last node, and remove that from the cluster.
	RemovesNode bool
}

// AddReassigner adds a client that reassigns the partitions of every topic, the internal ones too.
func (p *Plan) AddReassigner(r *rand.Rand, m ReassignerOptions) {
	knobs := map[string]int{}
	for name, on := range map[string]bool{knobResizes: m.ChangesReplicationFactor, knobRetires: m.RemovesNode, knobThrottles: chance(r, 2)} {
		if on {
			knobs[name] = 1
		}
	}
	p.addClient(r, Client{Kind: kindReassigner, Topics: p.sharedTopics(), PaceMs: oneOf(r, 100, 300, 600), Knobs: knobs})
}

// reassignmentChecker holds where partitions have been reassigned to.
type reassignmentChecker struct {
	// targets has each partition's last acknowledged assignment. unknownOutcome has those of the requests
	// that had no definite result, and may take effect at any time. A cancellation is nil in both.
	targets        map[client.Partition][]int32
	unknownOutcome map[client.Partition][][]int32
	violation      *invariants.Violation
}

type reassigner struct {
	*process
	*reassignmentChecker
	// nodeToRemove is the node that is being drained, or -1.
	nodeToRemove int32
}

func runReassigner(proc *process) {
	m := &reassigner{process: proc, nodeToRemove: -1, reassignmentChecker: sharedChecker(proc.run, "moves", func() *reassignmentChecker {
		return &reassignmentChecker{targets: map[client.Partition][]int32{}, unknownOutcome: map[client.Partition][][]int32{}}
	})}
	if proc.plan.Knobs[knobRetires] > 0 {
		m.nodeToRemove = proc.run.nodeID(len(proc.run.brokers) - 1)
	}
	for proc.pause(); proc.working(); proc.pause() {
		if all, err := proc.Admin.DescribePartitions(); err == nil && len(all) > 0 {
			m.randomOperation(all)
		}
	}
	proc.activity = "lifting its throttles"
	for _, rate := range throttleRates {
		for proc.plan.Knobs[knobThrottles] > 0 && proc.Admin.SetBrokerConfig(proc.AnyBroker(), "", rate, nil) != nil {
			proc.Backoff()
		}
	}
}

func (m *reassigner) randomOperation(all []client.PartitionInfo) {
	r := m.Rand()
	p := oneOf(r, all...)
	if moving := slices.IndexFunc(all, func(p client.PartitionInfo) bool { return p.Reassigning }); moving >= 0 && chance(r, 3) {
		p = all[moving]
	}
	switch {
	case p.Leader < 0 && m.run.plan.topic(p.Topic).Settings["unclean.leader.election.enable"] == "true":
		m.countOrReport("elections_forced", m.Admin.ElectLeader(p.Partition, true), kerr.ElectionNotNeeded, kerr.EligibleLeadersNotAvailable)
	case m.plan.Knobs[knobThrottles] > 0 && chance(r, 4):
		m.setThrottle(p.Topic)
	case m.nodeToRemove >= 0 && chance(r, 2):
		m.drainNode(all)
	case p.Reassigning && chance(r, 2):
		m.reassign(p.Partition, nil)
	case chance(r, 8):
		m.countOrReport("elections_called", m.Admin.ElectLeader(p.Partition, false), kerr.ElectionNotNeeded, kerr.PreferredLeaderNotAvailable)
	case chance(r, 8):
		m.checkQuorum()
		_, err := m.Admin.DescribeLogDirs(m.AnyBroker())
		m.countOrReport("disks_described", err)
	default:
		m.reassign(p.Partition, m.randomReplicas(p.ReplicationFactor))
	}
}

func (m *reassigner) randomReplicas(factor int) (replicas []int32) {
	for _, i := range m.Rand().Perm(len(m.run.brokers)) {
		if node := m.run.nodeID(i); node != m.nodeToRemove {
			replicas = append(replicas, node)
		}
	}
	if m.plan.Knobs[knobResizes] > 0 && chance(m.Rand(), 2) {
		factor = oneOf(m.Rand(), 1, 2, 2, 3, 3, 3, 4)
	}
	return replicas[:min(factor, len(replicas))]
}

// reassign starts a reassignment, or with no replicas cancels one.
func (m *reassigner) reassign(p client.Partition, replicas []int32) {
	err := m.Admin.Reassign(p, replicas, m.plan.Knobs[knobResizes] > 0)
	if replicas == nil {
		m.countOrReport("moves_cancelled", err, kerr.NoReassignmentInProgress)
	} else {
		// A node may not have registered yet, and the factor may be from an old response.
		m.countOrReport("moves_asked", err, kerr.InvalidReplicaAssignment, kerr.InvalidReplicationFactor)
	}
	if err == nil {
		m.targets[p] = replicas
	} else if client.Retriable(err) {
		m.unknownOutcome[p] = append(m.unknownOutcome[p], replicas)
	}
}

func (m *reassigner) setThrottle(topic string) {
	side := m.Rand().IntN(2)
	if chance(m.Rand(), 4) {
		listed := fmt.Sprintf("0:%d,0:2,1:3", m.run.nodeID(0))
		m.countOrReport("throttles_set", m.Admin.SetTopicConfig(topic, throttleLists[side], oneOf(m.Rand(), "*", listed, "")))
	} else {
		m.countOrReport("throttles_set", m.Admin.SetBrokerConfig(m.AnyBroker(), "", throttleRates[side], new(oneOf(m.Rand(), "4000", "20000", "100000"))))
	}
}

// drainNode takes a step towards a cluster without nodeToRemove. It sometimes asks for the removal too early, which must be rejected.
func (m *reassigner) drainNode(all []client.PartitionInfo) {
	held := slices.DeleteFunc(all, func(p client.PartitionInfo) bool { return !slices.Contains(p.Replicas, m.nodeToRemove) })
	if len(held) == 0 || chance(m.Rand(), 4) {
		m.countOrReport("nodes_removed", m.Admin.UnregisterBroker(m.nodeToRemove), kerr.InvalidRequest, kerr.BrokerIDNotRegistered)
		return
	}
	if chance(m.Rand(), 4) {
		err := m.Admin.SetBrokerConfig(m.run.brokers[len(m.run.brokers)-1], strconv.Itoa(int(m.nodeToRemove)), "cordoned.log.dirs", new("*"))
		m.countOrReport("nodes_cordoned", err, kerr.InvalidRequest)
	}
	for _, p := range held {
		if m.working() {
			m.reassign(p.Partition, m.randomReplicas(p.ReplicationFactor))
		}
	}
}

func (m *reassigner) checkQuorum() {
	quorum, err := m.Admin.DescribeQuorum()
	m.countOrReport("quorums_described", err)
	leads := func(v kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool {
		return v.ReplicaID == quorum.LeaderID
	}
	if err == nil && !slices.ContainsFunc(quorum.CurrentVoters, leads) {
		m.ReportBadResponse("the quorum's leader is none of its voters: %+v", quorum)
	}
}

// logDirsMatch reports whether each node's DescribeLogDirs lists just the partitions that are assigned to it.
func logDirsMatch(proc *process, all []client.PartitionInfo) bool {
	for i, address := range proc.run.brokers {
		var placed []client.Partition
		for _, p := range all {
			if slices.Contains(p.Replicas, proc.run.nodeID(i)) {
				placed = append(placed, p.Partition)
			}
		}
		if held, err := proc.Admin.DescribeLogDirs(address); err != nil || !slices.Equal(held, placed) {
			proc.activity = fmt.Sprintf("waiting for node %d to hold %v: it has %v, with the error %v", proc.run.nodeID(i), placed, held, err)
			return false
		}
	}
	return true
}

// finalRequests waits until every reassignment has ended, every partition has gone back to its preferred
// leader by itself, and the disks agree. Then it compares the replicas with the targets.
func (c *reassignmentChecker) finalRequests(proc *process) {
	for ; ; proc.Backoff() {
		all, err := proc.Admin.DescribePartitions()
		late := slices.IndexFunc(all, func(p client.PartitionInfo) bool { return p.Reassigning || p.Leader != p.Replicas[0] })
		if late >= 0 {
			proc.activity = fmt.Sprintf("waiting for a reassignment to end and the preferred leader to return: %v is on %v, led by %d", all[late].Partition, all[late].Replicas, all[late].Leader)
		}
		if err != nil || late >= 0 || !logDirsMatch(proc, all) {
			continue
		}
		for _, p := range all {
			target := c.targets[p.Partition]
			explains := func(replicas []int32) bool { return replicas == nil || slices.Equal(replicas, p.Replicas) }
			if !explains(target) && !slices.ContainsFunc(c.unknownOutcome[p.Partition], explains) && !proc.run.plan.topic(p.Topic).Recreated {
				c.violation = invariants.Broken(PromiseReassignmentCompletes, "%v was last sent to %v, but is on %v", p.Partition, target, p.Replicas)
			}
		}
		proc.ResetBackoff()
		return
	}
}

func (c *reassignmentChecker) check(*Run, *Result, bool) *invariants.Violation { return c.violation }
