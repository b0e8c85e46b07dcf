package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/sim/client"
)

// PromiseVoters is broken by a quorum whose voters are not those that the answers to promotions and demotions imply.
const PromiseVoters = "a node votes just if it was last promoted"

// AddPromoter adds a client that promotes and demotes nodes.
func (p *Plan) AddPromoter(r *rand.Rand) {
	p.addClient(r, Client{Kind: kindPromoter, Topics: p.sharedTopics(), PaceMs: oneOf(r, 50, 300)})
	p.Clients[len(p.Clients)-1].TimeoutMs = 3000 // A change takes several ticks.
}

// voterChecker holds what the answers have said of each node's vote.
type voterChecker struct {
	votes map[int32]bool
	// unknown has the nodes for which a request had no definite result, and may take effect at any time.
	unknown   map[int32]bool
	violation *invariants.Violation
}

func runPromoter(proc *process) {
	c := sharedChecker(proc.run, "voters", func() *voterChecker { return &voterChecker{votes: map[int32]bool{}, unknown: map[int32]bool{}} })
	for proc.pause(); proc.working(); proc.pause() {
		node := proc.run.nodeID(proc.Rand().IntN(len(proc.run.brokers)))
		promote := !c.votes[node] != chance(proc.Rand(), 5)
		c.change(proc, node, promote)
	}
}

func (c *voterChecker) change(proc *process, node int32, promote bool) {
	api, ask, already, count := kmsg.RemoveRaftVoter, proc.Admin.RemoveRaftVoter, kerr.VoterNotFound, "voters_demoted"
	if promote {
		api, ask, already, count = kmsg.AddRaftVoter, proc.Admin.AddRaftVoter, kerr.DuplicateVoter, "voters_promoted"
	}
	err := ask(node)
	proc.countOrReport(count, err, already, kerr.InvalidRequest)
	if err != nil && !client.OneOf(err, already) {
		c.unknown[node] = c.unknown[node] || client.Retriable(err)
		return
	}
	voted, known := c.votes[node]
	if c.votes[node] = promote; c.unknown[node] {
		return
	}
	if known {
		if proc.run.judged(api); (voted == promote) != (err != nil) {
			c.broken("node %d had a vote: %t, and %s gets %v", node, voted, api.Name(), err)
		}
	}
}

func hasVoter(quorum kmsg.DescribeQuorumResponseTopicPartition, node int32) bool {
	return slices.ContainsFunc(quorum.CurrentVoters, func(v kmsg.DescribeQuorumResponseTopicPartitionReplicaState) bool { return v.ReplicaID == node })
}

func (c *voterChecker) broken(format string, args ...any) {
	if c.violation == nil {
		c.violation = invariants.Broken(PromiseVoters, format, args...)
	}
}

// finalRequests waits until Raft's voters are those of the answers, and the internal topics have a replica for each, up to three.
func (c *voterChecker) finalRequests(proc *process) {
	for proc.activity = c.whyNotSettled(proc); proc.activity != ""; proc.activity = c.whyNotSettled(proc) {
		proc.Backoff()
	}
	proc.ResetBackoff()
}

func (c *voterChecker) whyNotSettled(proc *process) string {
	quorum, err := proc.Admin.DescribeQuorum()
	if err != nil {
		return fmt.Sprint("describing the quorum: ", err)
	}
	for i := range proc.run.brokers {
		node := proc.run.nodeID(i)
		if votes, known := c.votes[node]; known && !c.unknown[node] && hasVoter(quorum, node) != votes {
			return fmt.Sprintf("waiting for node %d to have a vote: %t; the quorum is %+v", node, votes, quorum)
		}
	}
	all, err := proc.Admin.DescribePartitions()
	if err != nil {
		return fmt.Sprint("describing the partitions: ", err)
	}
	for _, p := range all {
		if strings.HasPrefix(p.Topic, "__") && (p.Reassigning || len(p.Replicas) < min(3, len(quorum.CurrentVoters))) {
			return fmt.Sprintf("waiting for %v, which is on %v, to have the replicas of %d voters", p.Partition, p.Replicas, len(quorum.CurrentVoters))
		}
	}
	return ""
}

func (c *voterChecker) check(*Run, *Result, bool) *invariants.Violation { return c.violation }
