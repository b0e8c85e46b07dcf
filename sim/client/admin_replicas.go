package client

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// PartitionInfo is a partition's leader and replicas.
type PartitionInfo struct {
	Partition
	Leader   int32
	Replicas []int32
	// Reassigning says that a reassignment is in progress. ReplicationFactor is then the one after it.
	Reassigning       bool
	ReplicationFactor int
}

// DescribePartitions asks one broker about every partition, in small pages so that the cursor is tested.
func (a *Admin) DescribePartitions() ([]PartitionInfo, error) {
	address := a.client.AnyBroker()
	factors, err := a.listReassignments(address)
	if err != nil {
		return nil, err
	}
	var all []PartitionInfo
	for request := (kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 4 + a.client.Rand().Int32N(30)}); ; {
		answer, err := a.client.Request(address, new(request))
		if err != nil {
			return nil, err
		}
		page := answer.(*kmsg.DescribeTopicPartitionsResponse)
		for _, topic := range page.Topics {
			for _, p := range topic.Partitions {
				next := PartitionInfo{Partition: Partition{*topic.Topic, p.Partition}, Leader: p.LeaderID, Replicas: p.Replicas}
				if next.ReplicationFactor, next.Reassigning = factors[next.Partition]; !next.Reassigning {
					next.ReplicationFactor = len(p.Replicas)
				}
				if len(all) > 0 && all[len(all)-1].Compare(next.Partition) >= 0 {
					a.client.ReportBadResponse("DescribeTopicPartitions gives %v after %v", next.Partition, all[len(all)-1].Partition)
				}
				all = append(all, next)
			}
		}
		if page.NextCursor == nil {
			return all, nil
		}
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: page.NextCursor.Topic, Partition: page.NextCursor.Partition}
	}
}

// listReassignments returns the partitions that are being reassigned, each with the replication factor that it will have.
func (a *Admin) listReassignments(address string) (map[Partition]int, error) {
	answer, err := a.client.Request(address, &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: a.brokerTimeout()})
	if err != nil {
		return nil, err
	}
	listed, factors := answer.(*kmsg.ListPartitionReassignmentsResponse), map[Partition]int{}
	for _, topic := range listed.Topics {
		for _, p := range topic.Partitions {
			factors[Partition{topic.Topic, p.Partition}] = len(p.Replicas) - len(p.RemovingReplicas)
		}
	}
	return factors, errorOf(listed.ErrorCode, listed.ErrorMessage)
}

// Reassign starts a reassignment, or with no replicas cancels one.
func (a *Admin) Reassign(p Partition, replicas []int32, mayResize bool) error {
	if !mayResize {
		a.client.Versions.AtLeast(kmsg.AlterPartitionAssignments, 1)
	}
	answer, err := a.client.RequestAny(&kmsg.AlterPartitionAssignmentsRequest{
		TimeoutMillis: a.brokerTimeout(), AllowReplicationFactorChange: mayResize,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: p.Topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: p.Index, Replicas: replicas}},
		}},
	})
	if err != nil {
		return err
	}
	return onlyResult(answer.(*kmsg.AlterPartitionAssignmentsResponse).Topics, func(t kmsg.AlterPartitionAssignmentsResponseTopic) (int16, *string) {
		return t.Partitions[0].ErrorCode, t.Partitions[0].ErrorMessage
	})
}

// ElectLeader calls for the election of a partition's preferred leader, or for an unclean one.
func (a *Admin) ElectLeader(p Partition, unclean bool) error {
	request := &kmsg.ElectLeadersRequest{TimeoutMillis: a.brokerTimeout(), Topics: []kmsg.ElectLeadersRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}}
	if unclean {
		a.client.Versions.AtLeast(kmsg.ElectLeaders, 1)
		request.ElectionType = 1
	}
	answer, err := a.client.RequestAny(request)
	if err != nil {
		return err
	}
	return onlyResult(answer.(*kmsg.ElectLeadersResponse).Topics, func(t kmsg.ElectLeadersResponseTopic) (int16, *string) {
		return t.Partitions[0].ErrorCode, t.Partitions[0].ErrorMessage
	})
}

// SetBrokerConfig sets a config of the node with that id, or with an empty id the cluster's
// default, through the node at an address. A nil value deletes the config.
func (a *Admin) SetBrokerConfig(address, id, setting string, value *string) error {
	edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: setting, Op: kmsg.IncrementalAlterConfigOpSet, Value: value}
	if value == nil {
		edit.Op = kmsg.IncrementalAlterConfigOpDelete
	}
	answer, err := a.client.Request(address, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: id, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{edit},
	}}})
	if err != nil {
		return err
	}
	return onlyResult(answer.(*kmsg.IncrementalAlterConfigsResponse).Resources, func(r kmsg.IncrementalAlterConfigsResponseResource) (int16, *string) {
		return r.ErrorCode, r.ErrorMessage
	})
}

// DescribeLogDirs asks the node at an address which partitions are on its disk.
func (a *Admin) DescribeLogDirs(address string) (held []Partition, err error) {
	answer, err := a.client.Request(address, kmsg.NewPtrDescribeLogDirsRequest())
	if err != nil {
		return nil, err
	}
	response := answer.(*kmsg.DescribeLogDirsResponse)
	for _, dir := range response.Dirs {
		for _, topic := range dir.Topics {
			for _, p := range topic.Partitions {
				if held = append(held, Partition{topic.Topic, p.Partition}); p.Size < 0 {
					a.client.ReportBadResponse("DescribeLogDirs gives %s-%d a size of %d", topic.Topic, p.Partition, p.Size)
				}
			}
		}
	}
	return held, errorOf(response.ErrorCode, nil)
}

// UnregisterBroker removes a node from the cluster.
func (a *Admin) UnregisterBroker(node int32) error {
	answer, err := a.client.RequestAny(&kmsg.UnregisterBrokerRequest{BrokerID: node})
	if err != nil {
		return err
	}
	response := answer.(*kmsg.UnregisterBrokerResponse)
	return errorOf(response.ErrorCode, response.ErrorMessage)
}

// DescribeQuorum returns the status of the metadata's Raft quorum.
func (a *Admin) DescribeQuorum() (kmsg.DescribeQuorumResponseTopicPartition, error) {
	answer, err := a.client.RequestAny(&kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}})
	if err == nil {
		err = kerr.ErrorForCode(answer.(*kmsg.DescribeQuorumResponse).ErrorCode)
	}
	if err != nil {
		return kmsg.DescribeQuorumResponseTopicPartition{}, err
	}
	return answer.(*kmsg.DescribeQuorumResponse).Topics[0].Partitions[0], nil
}
