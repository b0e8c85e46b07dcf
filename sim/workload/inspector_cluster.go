package workload

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

// describeCluster sends one of the requests that describe the cluster to any node. Package answers judges those about the metadata.
func (proc *process) describeCluster(p client.Partition) {
	request := oneOf[kmsg.Request](proc.Rand(),
		&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 100}, &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 100},
		&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: chance(proc.Rand(), 2)},
		&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 200}, &kmsg.DescribeLogDirsRequest{}, &kmsg.ListConfigResourcesRequest{},
		&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}}},
	)
	tryRequest[kmsg.Response](proc, proc.AnyBroker(), request)

	leader := proc.Metadata.Leader(p)
	tryRequest[kmsg.Response](proc, leader.Address, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: p.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: p.Index, CurrentLeaderEpoch: -1, LeaderEpoch: proc.Rand().Int32N(max(leader.Epoch, 0) + 2)}},
	}}})
}
