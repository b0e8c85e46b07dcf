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
