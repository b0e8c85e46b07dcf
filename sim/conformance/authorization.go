package conformance

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/errorcodes"
)

// denialOf is the error for each kind of resource.
var denialOf = map[kmsg.ACLResourceType]int16{
	onTopic: kerr.TopicAuthorizationFailed.Code, onGroup: kerr.GroupAuthorizationFailed.Code,
	onCluster: kerr.ClusterAuthorizationFailed.Code, onTransaction: kerr.TransactionalIDAuthorizationFailed.Code,
}

// needs gives the error for a guest who may not do that, and otherwise 0.
func (m *aclTest) needs(operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) int16 {
	if m.may(operation, kind, name) {
		return 0
	}
	return denialOf[kind]
}

// needsOnEach gives an error or 0 for each of [resourceNames]. If first is not 0, it is the error of both.
func (m *aclTest) needsOnEach(first int16, operation kmsg.ACLOperation, kind kmsg.ACLResourceType) []int16 {
	return each(func(name string) int16 { return cmp.Or(first, m.needs(operation, kind, name)) })
}

// each makes an item for each of [resourceNames].
func each[T any](item func(name string) T) []T {
	return []T{item(resourceNames[0]), item(resourceNames[1])}
}

// expectDenials has the guest send a request, whose answer must have just those errors of authorization.
// Unless the request has a version, one is drawn.
func (m *aclTest) expectDenials(request kmsg.Request, want ...int16) {
	if request.GetVersion() == 0 {
		request.SetVersion(m.version(kmsg.Key(request.Key())))
	}
	response := m.guest.ask(request)
	if encoded := response.AppendTo(nil); len(want) == len(resourceNames) && !slices.Contains(errorcodes.All(response), kerr.GroupIDNotFound.Code) {
		// The request is about both, so the answer must name both.
		for _, name := range resourceNames {
			if id := m.topicIDs[name]; !bytes.Contains(encoded, []byte(name)) && !bytes.Contains(encoded, id[:]) {
				m.guest.wrong(request, "the answer to the guest leaves out %s", name)
			}
		}
	}
	got := slices.DeleteFunc(errorcodes.All(response), func(code int16) bool {
		return code != denialOf[onTopic] && code != denialOf[onGroup] && code != denialOf[onCluster] && code != denialOf[onTransaction]
	})
	want = slices.DeleteFunc(slices.Clone(want), func(code int16) bool { return code == 0 })
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		m.guest.wrong(request, "the guest is denied with the codes %v, and should be with %v, under the ACLs %v", got, want, m.acls)
	}
}

// attempts has a request of each API, with the ACLs that Kafka's documentation of authorization requires for it. None
// changes anything that matters if it is allowed. The ACLs must not change before the attempts are made.
func (m *aclTest) attempts() (all []func()) {
	add := func(request kmsg.Request, want ...int16) {
		all = append(all, func() { m.expectDenials(request, want...) })
	}
	m.addRecordAttempts(add)
	m.addTopicAttempts(add)
	m.addClusterAttempts(add)
	m.addGroupAttempts(add)
	m.addShareAttempts(add)
	m.addTransactionAttempts(add)
	return all
}

type addAttempt func(request kmsg.Request, want ...int16)

func (m *aclTest) addRecordAttempts(add addAttempt) {
	b := batch{batchHeader: batchHeader{producer: -1}, records: []record{{timestamp: m.Wall()}}}
	writes := each(func(name string) kmsg.ProduceRequestTopic {
		b.attributes = oneOf[int16](m.tester, 0, 2) // A compressed batch is authorized twice.
		return kmsg.ProduceRequestTopic{Topic: name, TopicID: m.topicIDs[name], Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.encode()}}}
	})
	add(&kmsg.ProduceRequest{Acks: 1, Topics: writes}, m.needsOnEach(0, opWrite, onTopic)...)
	add(&kmsg.ProduceRequest{Acks: 1, Topics: writes, TransactionID: new("t-a")}, m.needsOnEach(m.needs(opWrite, onTransaction, "t-a"), opWrite, onTopic)...)

	fetch := kmsg.NewPtrFetchRequest()
	fetch.ReplicaID, fetch.MaxBytes, fetch.Topics = -1, 1, each(func(name string) kmsg.FetchRequestTopic {
		return kmsg.FetchRequestTopic{Topic: name, TopicID: m.topicIDs[name], Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}
	})
	add(fetch, m.needsOnEach(0, opRead, onTopic)...)
	add(&kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: each(func(name string) kmsg.ListOffsetsRequestTopic {
		return kmsg.ListOffsetsRequestTopic{Topic: name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: earliest}}}
	})}, m.needsOnEach(0, opDescribe, onTopic)...)
	add(&kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: each(func(name string) kmsg.OffsetForLeaderEpochRequestTopic {
		return kmsg.OffsetForLeaderEpochRequestTopic{Topic: name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}}
	})}, m.unlessOnCluster(opClusterAction, m.needsOnEach(0, opDescribe, onTopic)...)...)
	add(&kmsg.DeleteRecordsRequest{Topics: each(func(name string) kmsg.DeleteRecordsRequestTopic {
		return kmsg.DeleteRecordsRequestTopic{Topic: name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{}}}
	})}, m.needsOnEach(0, opDelete, onTopic)...)
	add(&kmsg.DescribeProducersRequest{Topics: each(func(name string) kmsg.DescribeProducersRequestTopic {
		return kmsg.DescribeProducersRequestTopic{Topic: name, Partitions: []int32{0}}
	})}, m.needsOnEach(0, opRead, onTopic)...)
}

// unlessOnCluster gives the errors, unless an operation on the cluster is enough.
func (m *aclTest) unlessOnCluster(operation kmsg.ACLOperation, denials ...int16) []int16 {
	if m.may(operation, onCluster, clusterName) {
		return nil
	}
	return denials
}

func (m *aclTest) addTopicAttempts(add addAttempt) {
	describe := m.needsOnEach(0, opDescribe, onTopic)
	add(&kmsg.MetadataRequest{Topics: each(func(name string) kmsg.MetadataRequestTopic { return kmsg.MetadataRequestTopic{Topic: &name} })}, describe...)
	add(&kmsg.MetadataRequest{Version: 12, Topics: each(func(name string) kmsg.MetadataRequestTopic {
		return kmsg.MetadataRequestTopic{TopicID: m.topicIDs[name]}
	})}, describe...)
	if create := m.unlessOnCluster(opCreate, m.needs(opCreate, onTopic, absentTopic)); cmp.Or(create...) != 0 || !m.may(opDescribe, onTopic, absentTopic) {
		add(&kmsg.MetadataRequest{AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new(absentTopic)}}}, denialOf[onTopic])
	}
	add(&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 10, Topics: each(func(name string) kmsg.DescribeTopicPartitionsRequestTopic {
		return kmsg.DescribeTopicPartitionsRequestTopic{Topic: name}
	})}, describe...)
	add(&kmsg.CreateTopicsRequest{Topics: each(func(name string) kmsg.CreateTopicsRequestTopic { return kmsg.CreateTopicsRequestTopic{Topic: name} })},
		m.unlessOnCluster(opCreate, m.needsOnEach(0, opCreate, onTopic)...)...)
	add(&kmsg.CreatePartitionsRequest{Topics: each(func(name string) kmsg.CreatePartitionsRequestTopic {
		return kmsg.CreatePartitionsRequestTopic{Topic: name}
	})},
		m.needsOnEach(0, opAlter, onTopic)...)

	// Whoever may describe a topic is told that it does not exist.
	add(&kmsg.DeleteTopicsRequest{TopicNames: []string{absentTopic}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new(absentTopic)}}},
		min(m.needs(opDelete, onTopic, absentTopic), m.needs(opDescribe, onTopic, absentTopic)))
	if name := oneOf(m.tester, resourceNames...); !m.may(opDelete, onTopic, name) {
		add(&kmsg.DeleteTopicsRequest{TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}}, denialOf[onTopic])
		add(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: m.topicIDs[name]}}}, denialOf[onTopic])
	}

	describeConfigs, alter, incremental := &kmsg.DescribeConfigsRequest{}, &kmsg.AlterConfigsRequest{ValidateOnly: true}, &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: true}
	for _, r := range []configResource{{ofTopic, "t-a"}, {ofGroup, "t-a"}, {ofBroker, ""}} {
		describeConfigs.Resources = append(describeConfigs.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name, ConfigNames: []string{"segment.ms"}})
		alter.Resources = append(alter.Resources, kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name})
		incremental.Resources = append(incremental.Resources, kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name})
	}
	onAllThree := func(operation kmsg.ACLOperation) []int16 {
		return []int16{m.needs(operation, onTopic, "t-a"), m.needs(operation, onGroup, "t-a"), m.needs(operation, onCluster, clusterName)}
	}
	add(describeConfigs, onAllThree(opDescribeConfigs)...)
	add(alter, onAllThree(opAlterConfigs)...)
	add(incremental, onAllThree(opAlterConfigs)...)
}

func (m *aclTest) addClusterAttempts(add addAttempt) {
	describe, alter, describeConfigs := m.needs(opDescribe, onCluster, clusterName), m.needs(opAlter, onCluster, clusterName), m.needs(opDescribeConfigs, onCluster, clusterName)
	add(&kmsg.ListConfigResourcesRequest{}, describeConfigs)
	add(&kmsg.DescribeClientQuotasRequest{}, describeConfigs)
	add(&kmsg.AlterClientQuotasRequest{Entries: make([]kmsg.AlterClientQuotasRequestEntry, 1)}, m.needs(opAlterConfigs, onCluster, clusterName))
	add(&kmsg.ListPartitionReassignmentsRequest{}, describe)
	add(&kmsg.DescribeLogDirsRequest{Version: m.versionFrom(kmsg.DescribeLogDirs, 3)}, describe)
	add(&kmsg.DescribeQuorumRequest{}, describe)
	add(&kmsg.DescribeUserSCRAMCredentialsRequest{}, describe)
	add(exportRequest(), cmp.Or(describe, m.needs(opClusterAction, onCluster, clusterName)))
	add(&kmsg.DescribeACLsRequest{}, describe)
	add(&kmsg.AlterPartitionAssignmentsRequest{}, alter)
	add(&kmsg.UnregisterBrokerRequest{BrokerID: 99}, alter)
	add(&kmsg.AddRaftVoterRequest{VoterID: 99}, alter)
	add(&kmsg.RemoveRaftVoterRequest{VoterID: 99}, alter)
	add(&kmsg.ElectLeadersRequest{Version: m.versionFrom(kmsg.ElectLeaders, 1), Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t-a", Partitions: []int32{0, 1}}}}, alter, alter, alter)
	add(&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "nobody", Mechanism: 1}}}, alter)
	add(&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{}}}, alter)
	add(&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{}}}, alter)
	add(&kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: absentTopic, Partitions: []int32{0}}}}}},
		m.unlessOnCluster(opClusterAction, alter)...)
}

func (m *aclTest) offsetCommit(version int16, group string, generation int32) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: version, Group: group, Generation: generation, RetentionTimeMillis: -1, Topics: each(func(name string) kmsg.OffsetCommitRequestTopic {
		return kmsg.OffsetCommitRequestTopic{Topic: name, TopicID: m.topicIDs[name], Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1, LeaderEpoch: -1}}}
	})}
}

func (m *aclTest) addGroupAttempts(add addAttempt) {
	group := oneOf(m.tester, resourceNames...)
	read, describe, describeEach := m.needs(opRead, onGroup, group), m.needs(opDescribe, onGroup, group), m.needsOnEach(0, opDescribe, onGroup)
	add(&kmsg.FindCoordinatorRequest{CoordinatorKey: group, CoordinatorKeys: []string{group}}, describe)
	add(&kmsg.JoinGroupRequest{Group: group}, read) // Its session timeout is invalid.
	add(&kmsg.SyncGroupRequest{Group: group, MemberID: "nobody"}, read)
	add(&kmsg.HeartbeatRequest{Group: group, MemberID: "nobody"}, read)
	add(&kmsg.LeaveGroupRequest{Group: group, MemberID: "nobody"}, read)
	add(&kmsg.ConsumerGroupHeartbeatRequest{Group: group, MemberID: "nobody", MemberEpoch: 9, RebalanceTimeoutMillis: -1, SubscribedTopicNames: resourceNames},
		cmp.Or(m.needsOnEach(read, opDescribe, onTopic)...))
	add(&kmsg.DescribeGroupsRequest{Groups: resourceNames}, describeEach...)
	add(&kmsg.ConsumerGroupDescribeRequest{Groups: resourceNames}, describeEach...)
	add(&kmsg.DeleteGroupsRequest{Groups: resourceNames}, m.needsOnEach(0, opDelete, onGroup)...)
	add(m.offsetCommit(0, group, 9), m.needsOnEach(read, opRead, onTopic)...)

	wholeOrEach := func(whole int16, operation kmsg.ACLOperation) []int16 {
		if whole != 0 {
			return []int16{whole}
		}
		return m.needsOnEach(0, operation, onTopic)
	}
	fetch := &kmsg.OffsetFetchRequest{Version: m.version(kmsg.OffsetFetch), Group: group, Topics: each(func(name string) kmsg.OffsetFetchRequestTopic {
		return kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: []int32{0}}
	}), Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1, Topics: each(func(name string) kmsg.OffsetFetchRequestGroupTopic {
		return kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: m.topicIDs[name], Partitions: []int32{0}}
	})}}}
	if fetch.Version == 1 { // It has no error for the group.
		add(fetch, m.needsOnEach(describe, opDescribe, onTopic)...)
	} else {
		add(fetch, wholeOrEach(describe, opDescribe)...)
	}
	add(&kmsg.OffsetDeleteRequest{Group: group, Topics: each(func(name string) kmsg.OffsetDeleteRequestTopic {
		return kmsg.OffsetDeleteRequestTopic{Topic: name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}
	})}, wholeOrEach(m.needs(opDelete, onGroup, group), opRead)...)
}

func (m *aclTest) addTransactionAttempts(add addAttempt) {
	const nobody = 1 << 40
	id := oneOf(m.tester, resourceNames...)
	write := m.needs(opWrite, onTransaction, id)
	withGroup := cmp.Or(write, m.needs(opRead, onGroup, "t-a"))
	add(&kmsg.FindCoordinatorRequest{Version: m.versionFrom(kmsg.FindCoordinator, 1), CoordinatorType: 1, CoordinatorKey: id, CoordinatorKeys: []string{id}}, m.needs(opDescribe, onTransaction, id))
	add(&kmsg.InitProducerIDRequest{TransactionalID: &id, ProducerID: -1, ProducerEpoch: -1}, write) // Its timeout is invalid.
	add(&kmsg.AddPartitionsToTxnRequest{TransactionalID: id, ProducerID: nobody, Topics: each(func(name string) kmsg.AddPartitionsToTxnRequestTopic {
		return kmsg.AddPartitionsToTxnRequestTopic{Topic: name, Partitions: []int32{0}}
	})}, m.needsOnEach(write, opWrite, onTopic)...)
	add(&kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: nobody, Group: "t-a"}, withGroup)
	add(&kmsg.TxnOffsetCommitRequest{TransactionalID: id, ProducerID: nobody, Group: "t-a", Generation: -1, Topics: each(func(name string) kmsg.TxnOffsetCommitRequestTopic {
		return kmsg.TxnOffsetCommitRequestTopic{Topic: name, TopicID: m.topicIDs[name], Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{LeaderEpoch: -1}}}
	})}, m.needsOnEach(withGroup, opRead, onTopic)...)
	add(&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: nobody}, write)
	add(&kmsg.DescribeTransactionsRequest{TransactionalIDs: resourceNames}, m.needsOnEach(0, opDescribe, onTransaction)...)

	// Whoever may write to any topic, made or not, may be an idempotent producer (KIP-679).
	idempotent := m.needs(opIdempotentWrite, onCluster, clusterName)
	for _, a := range append([]acl{{pattern: prefixed}}, m.acls...) {
		if a.pattern == prefixed {
			a.name += "_"
		}
		if m.may(opWrite, onTopic, a.name) {
			idempotent = 0
		}
	}
	add(&kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}, idempotent)
}
