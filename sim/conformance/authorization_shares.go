package conformance

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// addShareAttempts has the APIs of share groups. None makes a group, which would take its id from the other attempts.
func (m *aclTest) addShareAttempts(add addAttempt) {
	group := oneOf(m.tester, resourceNames...)
	read, describe := m.needs(opRead, onGroup, group), m.needs(opDescribe, onGroup, group)
	add(&kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: "guest", MemberEpoch: 1, SubscribedTopicNames: resourceNames},
		cmp.Or(m.needsOnEach(read, opDescribe, onTopic)...))
	add(&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{group}}, describe)
	add(&kmsg.ShareAcknowledgeRequest{GroupID: &group, MemberID: new("guest"), ShareSessionEpoch: -1}, read)

	// Without the right to the group, the request as a whole is denied.
	eachUnless := func(whole int16) []int16 {
		if whole != 0 {
			return []int16{whole}
		}
		return m.needsOnEach(0, opRead, onTopic)
	}
	add(&kmsg.ShareFetchRequest{GroupID: &group, MemberID: new("guest"), MaxRecords: 1, MaxBytes: 1, Topics: each(func(name string) kmsg.ShareFetchRequestTopic {
		return kmsg.ShareFetchRequestTopic{TopicID: m.topicIDs[name], Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}
	})}, eachUnless(read)...)
	if denials := eachUnless(read); denials[0] != 0 && denials[len(denials)-1] != 0 {
		add(&kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: each(func(name string) kmsg.AlterShareGroupOffsetsRequestTopic {
			return kmsg.AlterShareGroupOffsetsRequestTopic{Topic: name, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}}}
		})}, denials...)
	}
	add(&kmsg.DeleteShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: resourceNames[0]}}}, eachUnless(m.needs(opDelete, onGroup, group))[0])
	if describe != 0 {
		add(&kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group}}}, describe)
	}
}

// describeShareGroup has a member subscribe to both topics. A guest is shown neither a group nor offsets that name a topic which it may not describe.
func (m *aclTest) describeShareGroup() {
	const group = "t-sharers"
	heartbeat := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: group, MemberID: "member", SubscribedTopicNames: resourceNames}
	m.anyConn().mustSucceed(heartbeat)
	denial := m.needs(opDescribe, onGroup, group)
	request := &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{group}, IncludeAuthorizedOperations: true}
	want := m.anyConn().mustSucceed(request).(*kmsg.ShareGroupDescribeResponse)
	want.Groups[0].AuthorizedOperations = m.operations(onGroup, group)
	if denial := cmp.Or(m.needsOnEach(denial, opDescribe, onTopic)...); denial != 0 {
		want.Groups[0] = kmsg.ShareGroupDescribeResponseGroup{GroupID: group, ErrorCode: denial, AuthorizedOperations: notAsked}
	}
	m.guest.expect(request, want)

	for _, named := range [][]kmsg.DescribeShareGroupOffsetsRequestGroupTopic{nil, each(func(name string) kmsg.DescribeShareGroupOffsetsRequestGroupTopic {
		return kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: name, Partitions: []int32{0}}
	})} {
		offsets := &kmsg.DescribeShareGroupOffsetsRequest{Version: 1, Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group, Topics: named}}}
		shown := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: group, ErrorCode: denial}
		for _, topic := range m.anyConn().mustSucceed(offsets).(*kmsg.DescribeShareGroupOffsetsResponse).Groups[0].Topics {
			hidden := m.needs(opDescribe, onTopic, topic.Topic)
			if topic.Partitions[0].ErrorCode = hidden; hidden != 0 {
				topic.TopicID = [16]byte{}
			}
			if denial == 0 && (hidden == 0 || named != nil) {
				shown.Topics = append(shown.Topics, topic)
			}
		}
		m.guest.expect(offsets, &kmsg.DescribeShareGroupOffsetsResponse{Groups: []kmsg.DescribeShareGroupOffsetsResponseGroup{shown}})
	}
}
