package aging

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

// maxPage is the most partitions that DescribeTopicPartitions gives at once.
const maxPage = 2000

// moveManyLeaders has one node lead more partitions than fit a message to its follower, a page of their
// description or a round of elections, and restarts it. Looking at so many replicas after every turn
// would take seconds, so from here on the cluster is judged by its answers alone.
func (s *stage) moveManyLeaders(partitions int) {
	const topic = prefix + "huge"
	s.unwatched = true
	for _, n := range s.Cluster.Nodes {
		n.AfterTurn = nil
	}
	replicas := []int32{int32(s.Cluster.Nodes[0].ID), 2}[:min(s.Plan.Nodes, 2)]
	wanted := kmsg.CreateTopicsRequestTopic{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new("1")}},
	}
	for i := range partitions {
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	s.retry("creating "+topic, func() error {
		answer, err := s.RequestAny(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{wanted}, TimeoutMillis: 5000})
		if err != nil {
			return err
		}
		return ignoring(kerr.ErrorForCode(answer.(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode), kerr.TopicAlreadyExists)
	})
	s.retry("finding "+topic, func() error { return s.Metadata.Refresh(topic) })
	sample := []int{0, partitions - 1, min(2047, partitions-1), min(2048, partitions-1), s.Rand().IntN(partitions)}
	write := func() {
		for _, i := range sample {
			s.write(s.newProducer(), client.Partition{Topic: topic, Index: int32(i)}, keyed("key", "value"))
		}
	}
	write()
	s.restart(s.Cluster.Nodes[0])
	s.retry("describing "+topic, func() error {
		for _, p := range s.describeInPages(topic, partitions) {
			if len(p.ISR) < len(replicas) || !slices.Contains(replicas, p.LeaderID) || p.LeaderID != replicas[0] && s.Plan.Settings["auto.leader.rebalance.enable"] != "false" {
				s.Sleep(requestTimeout / 5)
				return notYet(fmt.Sprintf("leader %d and ISR %v for partition %d, whose replicas are %v", p.LeaderID, p.ISR, p.Partition, replicas))
			}
		}
		return nil
	})
	write()
	s.Counts["huge_topics"]++
}

// describeInPages requires the pages of a topic's description to have each partition once, in order.
func (s *stage) describeInPages(topic string, partitions int) (all []kmsg.DescribeTopicPartitionsResponseTopicPartition) {
	request := &kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: topic}}, ResponsePartitionLimit: 2 * maxPage}
	for {
		var page *kmsg.DescribeTopicPartitionsResponse
		s.retry("DescribeTopicPartitions for "+topic, func() error {
			answer, err := s.RequestAny(request)
			if err != nil {
				return err
			}
			page = answer.(*kmsg.DescribeTopicPartitionsResponse)
			return kerr.ErrorForCode(page.Topics[0].ErrorCode)
		})
		got, want := page.Topics[0].Partitions, min(partitions-len(all), maxPage)
		s.require(len(got) == want, "a page of %s from partition %d has %d partitions, and should have %d", topic, len(all), len(got), want)
		for _, p := range got {
			s.require(int(p.Partition) == len(all), "the pages of %s have partition %d in the place of %d", topic, p.Partition, len(all))
			all = append(all, p)
		}
		s.require((page.NextCursor == nil) == (len(all) == partitions), "after %d of the %d partitions of %s, the cursor is %+v", len(all), partitions, topic, page.NextCursor)
		if page.NextCursor == nil {
			return all
		}
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: page.NextCursor.Topic, Partition: page.NextCursor.Partition}
	}
}
