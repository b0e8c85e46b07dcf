package answers

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
)

// judgeDescription compares an answer with the metadata that the node has had, unchanged, since before it was asked.
func (x *Exchange) judgeDescription(response kmsg.Response) (v *invariants.Violation) {
	var nodes []int32
	switch r := response.(type) {
	case *kmsg.MetadataResponse:
		for _, broker := range r.Brokers {
			nodes = append(nodes, broker.NodeID)
		}
		for _, topic := range r.Topics {
			for _, p := range topic.Partitions {
				if r.Version >= 7 { // The older ones have no epoch, and may leave out the replicas that are offline.
					v = cmp.Or(v, x.judgePartition(*topic.Topic, p.Partition, p.Leader, p.LeaderEpoch, p.Replicas, p.ISR, nil))
				}
			}
		}
		return cmp.Or(v, x.judgeNodes(nodes, false))
	case *kmsg.DescribeClusterResponse:
		for _, broker := range r.Brokers {
			nodes = append(nodes, broker.NodeID)
		}
		if request := x.request.(*kmsg.DescribeClusterRequest); r.ErrorCode == 0 {
			return x.judgeNodes(nodes, request.Version >= 2 && request.IncludeFencedBrokers)
		}
	case *kmsg.DescribeTopicPartitionsResponse:
		for _, topic := range r.Topics {
			for _, p := range topic.Partitions {
				v = cmp.Or(v, x.judgePartition(*topic.Topic, p.Partition, p.LeaderID, p.LeaderEpoch, p.Replicas, p.ISR, &p))
			}
		}
	case *kmsg.ListPartitionReassignmentsResponse:
		if r.ErrorCode == 0 && x.request.(*kmsg.ListPartitionReassignmentsRequest).Topics == nil {
			return x.judgeReassignments(r)
		}
	}
	return v
}

func (x *Exchange) misdescribes(format string, args ...any) *invariants.Violation {
	return invariants.Broken(PromiseOfMetadata, "%s at node %d, at Raft index %d, "+format, append([]any{kmsg.NameForKey(x.request.Key()), x.node, x.metadata.Applied}, args...)...)
}

func same(told []int32, nodes []ids.Node) bool {
	return slices.EqualFunc(told, nodes, func(a int32, b ids.Node) bool { return ids.Node(a) == b })
}

func (x *Exchange) judgeNodes(told []int32, withFenced bool) *invariants.Violation {
	var want []ids.Node
	for _, n := range x.metadata.Nodes {
		if !n.Fenced || withFenced {
			want = append(want, n.ID)
		}
	}
	x.judged = true
	if slices.Sort(told); !same(told, slices.Sorted(slices.Values(want))) {
		return x.misdescribes("lists the nodes %v, and should list %v", told, want)
	}
	return nil
}

// judgePartition checks one partition. paged is nil unless the answer has the eligible replicas too.
func (x *Exchange) judgePartition(topic string, index, leader, epoch int32, assigned, isr []int32, paged *kmsg.DescribeTopicPartitionsResponseTopicPartition) *invariants.Violation {
	name := partitionName(topic, index)
	i := slices.IndexFunc(x.metadata.Partitions, func(p replicas.PartitionState) bool { return p.Name == name })
	if i < 0 {
		return x.misdescribes("describes %s, which does not exist", name)
	}
	p := &x.metadata.Partitions[i]
	steppedDown := paged == nil && leader == -1 && p.Leader == x.node // A leader that has given up does not name itself.
	if x.judged = true; ids.Node(leader) != p.Leader && !steppedDown || ids.LeaderEpoch(epoch) != p.LeaderEpoch || !same(assigned, p.Replicas) || !same(isr, p.ISR) {
		return x.misdescribes("gives %s leader %d in epoch %d and ISR %v of %v, and it has leader %d in epoch %d and ISR %v of %v",
			name, leader, epoch, isr, assigned, p.Leader, p.LeaderEpoch, p.ISR, p.Replicas)
	}
	if paged != nil && (!same(paged.EligibleLeaderReplicas, p.Eligible) || !same(paged.LastKnownELR, p.LastKnown)) {
		return x.misdescribes("gives %s the eligible replicas %v and the last known %v, and it has %v and %v", name, paged.EligibleLeaderReplicas, paged.LastKnownELR, p.Eligible, p.LastKnown)
	}
	return nil
}

func (x *Exchange) judgeReassignments(response *kmsg.ListPartitionReassignmentsResponse) *invariants.Violation {
	listed := map[string]kmsg.ListPartitionReassignmentsResponseTopicPartition{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			listed[partitionName(topic.Topic, p.Partition)] = p
		}
	}
	without := func(nodes, others []ids.Node) []ids.Node {
		return slices.DeleteFunc(slices.Clone(nodes), func(n ids.Node) bool { return slices.Contains(others, n) })
	}
	x.judged = true
	for _, p := range x.metadata.Partitions {
		told, isListed := listed[p.Name]
		agrees := same(told.Replicas, p.Replicas) && same(told.AddingReplicas, without(p.To, p.From)) && same(told.RemovingReplicas, without(p.Replicas, p.To))
		if isListed != (p.To != nil) || isListed && !agrees {
			return x.misdescribes("lists %s (%t) as adding %v and removing %v of %v, and it has the replicas %v on the way from %v to %v",
				p.Name, isListed, told.AddingReplicas, told.RemovingReplicas, told.Replicas, p.Replicas, p.From, p.To)
		}
	}
	return nil
}
