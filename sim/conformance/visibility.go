package conformance

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// listTopics requires that the guest sees just the topics that it may describe, and is told rightly what it may do (KIP-430).
func (m *aclTest) listTopics() {
	request := &kmsg.MetadataRequest{Version: m.version(kmsg.Metadata), IncludeTopicAuthorizedOperations: true, IncludeClusterAuthorizedOperations: true}
	want := m.anyConn().ask(request).(*kmsg.MetadataResponse)
	want.Topics = slices.DeleteFunc(want.Topics, func(t kmsg.MetadataResponseTopic) bool { return !m.may(opDescribe, onTopic, *t.Topic) })
	for i, t := range want.Topics {
		want.Topics[i].AuthorizedOperations = m.operations(onTopic, *t.Topic)
	}
	if want.AuthorizedOperations = m.operations(onCluster, clusterName); !m.may(opDescribe, onCluster, clusterName) {
		want.AuthorizedOperations = 0
	}
	m.guest.expect(request, want)

	cluster := &kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: true}
	wantCluster := m.anyConn().ask(cluster).(*kmsg.DescribeClusterResponse)
	wantCluster.ClusterAuthorizedOperations = want.AuthorizedOperations
	m.guest.expect(cluster, wantCluster)

	paged := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 100}
	wantPage := m.anyConn().ask(paged).(*kmsg.DescribeTopicPartitionsResponse)
	wantPage.Topics = slices.DeleteFunc(wantPage.Topics, func(t kmsg.DescribeTopicPartitionsResponseTopic) bool { return !m.may(opDescribe, onTopic, *t.Topic) })
	for i, t := range wantPage.Topics {
		wantPage.Topics[i].AuthorizedOperations = m.operations(onTopic, *t.Topic)
	}
	m.guest.expect(paged, wantPage)
}

func (m *aclTest) operations(kind kmsg.ACLResourceType, name string) int32 {
	return operationBits(kind, func(operation kmsg.ACLOperation) bool { return m.may(operation, kind, name) })
}

// listGroups gives both groups offsets in both topics, and requires that the guest sees only what it may describe.
func (m *aclTest) listGroups() {
	for _, group := range resourceNames {
		m.anyConn().mustSucceed(m.offsetCommit(8, group, -1))
	}
	request := &kmsg.ListGroupsRequest{Version: m.version(kmsg.ListGroups)}
	want := m.anyConn().mustSucceed(request).(*kmsg.ListGroupsResponse)
	want.Groups = slices.DeleteFunc(want.Groups, func(g kmsg.ListGroupsResponseGroup) bool {
		return !m.may(opDescribe, onCluster, clusterName) && !m.may(opDescribe, onGroup, g.Group)
	})
	m.guest.expect(request, want)

	for _, group := range resourceNames {
		if !m.may(opDescribe, onGroup, group) {
			continue
		}
		offsets := &kmsg.OffsetFetchRequest{Version: int16(m.between(6, 9)), Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
		wantOffsets := m.anyConn().mustSucceed(offsets).(*kmsg.OffsetFetchResponse)
		wantOffsets.Topics = slices.DeleteFunc(wantOffsets.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return !m.may(opDescribe, onTopic, t.Topic) })
		for i, g := range wantOffsets.Groups {
			wantOffsets.Groups[i].Topics = slices.DeleteFunc(g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return !m.may(opDescribe, onTopic, t.Topic) })
		}
		m.guest.expect(offsets, wantOffsets)

		describe := &kmsg.DescribeGroupsRequest{Version: m.versionFrom(kmsg.DescribeGroups, 3), Groups: []string{group}, IncludeAuthorizedOperations: true}
		wantGroup := m.anyConn().mustSucceed(describe).(*kmsg.DescribeGroupsResponse)
		wantGroup.Groups[0].AuthorizedOperations = m.operations(onGroup, group)
		m.guest.expect(describe, wantGroup)
	}
}

func (m *aclTest) listTransactions() {
	for _, id := range resourceNames {
		given := m.anyConn().mustSucceed(&kmsg.InitProducerIDRequest{Version: 2, TransactionalID: &id, TransactionTimeoutMillis: 60_000}).(*kmsg.InitProducerIDResponse)
		m.anyConn().mustSucceed(&kmsg.AddPartitionsToTxnRequest{TransactionalID: id, ProducerID: given.ProducerID, ProducerEpoch: given.ProducerEpoch,
			Topics: each(func(name string) kmsg.AddPartitionsToTxnRequestTopic {
				return kmsg.AddPartitionsToTxnRequestTopic{Topic: name, Partitions: []int32{0}}
			})})
		if describe := (&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}); m.may(opDescribe, onTransaction, id) {
			want := m.anyConn().mustSucceed(describe).(*kmsg.DescribeTransactionsResponse)
			state := &want.TransactionStates[0]
			state.Topics = slices.DeleteFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
				return !m.may(opDescribe, onTopic, t.Topic)
			})
			m.guest.expect(describe, want)
		}
		m.anyConn().mustSucceed(&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: given.ProducerID, ProducerEpoch: given.ProducerEpoch})
	}
	m.Sleep(Prompt) // for the transactions to be complete
	request := &kmsg.ListTransactionsRequest{Version: m.version(kmsg.ListTransactions), DurationFilterMillis: -1}
	want := m.anyConn().mustSucceed(request).(*kmsg.ListTransactionsResponse)
	want.TransactionStates = slices.DeleteFunc(want.TransactionStates, func(s kmsg.ListTransactionsResponseTransactionState) bool {
		return !m.may(opDescribe, onTransaction, s.TransactionalID)
	})
	m.guest.expect(request, want)
}

// describeConsumerGroup has a member subscribe to both topics. A guest who may not describe them is not shown the group.
func (m *aclTest) describeConsumerGroup() {
	const group = "t-consumers"
	heartbeat := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: "member", RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: resourceNames, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	m.anyConn().mustSucceed(heartbeat)
	request := &kmsg.ConsumerGroupDescribeRequest{Version: m.version(kmsg.ConsumerGroupDescribe), Groups: []string{group}, IncludeAuthorizedOperations: true}
	want := m.anyConn().mustSucceed(request).(*kmsg.ConsumerGroupDescribeResponse)
	want.Groups[0].AuthorizedOperations = m.operations(onGroup, group)
	if denial := cmp.Or(m.needsOnEach(m.needs(opDescribe, onGroup, group), opDescribe, onTopic)...); denial != 0 {
		want.Groups[0] = kmsg.ConsumerGroupDescribeResponseGroup{Group: group, ErrorCode: denial, AuthorizedOperations: notAsked}
	}
	m.guest.expect(request, want)
	m.anyConn().mustSucceed(&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: group, MemberID: "member", MemberEpoch: -1, RebalanceTimeoutMillis: -1})
}

// validateTopic requires that a new topic's configs are shown only to a guest who may describe them.
func (m *aclTest) validateTopic() {
	if !m.may(opCreate, onCluster, clusterName) && !m.may(opCreate, onTopic, absentTopic) {
		return
	}
	request := &kmsg.CreateTopicsRequest{Version: 5, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: absentTopic, NumPartitions: 1, ReplicationFactor: 1}}}
	want := m.anyConn().mustSucceed(request).(*kmsg.CreateTopicsResponse)
	if !m.may(opDescribeConfigs, onTopic, absentTopic) {
		want.Topics[0] = kmsg.CreateTopicsResponseTopic{Topic: absentTopic, ConfigErrorCode: denialOf[onTopic], NumPartitions: -1, ReplicationFactor: -1}
	}
	m.guest.expect(request, want)
}

// takeOverSession has the guest name another user's fetch session, which is unknown to it.
func (m *aclTest) takeOverSession() {
	request := sessionRequest(m.anyConn().ask(sessionRequest(0, 0)).(*kmsg.FetchResponse).SessionID, 1)
	m.guest.expect(request, &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code})
}
