package fuzz

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/core/protocol/auth"
	"quipu/sim/rig"
	"quipu/sim/world"
)

// locked is a node that authenticates. It has a topic, a group and a
// transactional id that are all named t, and a user bob with no ACL.
type locked struct {
	wireCluster
	admin  wireConn
	target wireTopic
}

func startLocked(t testing.TB) locked {
	cluster := rig.Start(t, 1, "sasl.enabled.mechanisms=PLAIN", "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")
	l := locked{wireCluster: wireCluster{cluster}, admin: wireConn{cluster.DialAs(1, rig.Admin)}}
	l.admin.MakeUser("bob")
	l.target = l.admin.topic(2)
	l.admin.produce(9, l.target, batchAt(1, 2))
	rig.Ask[*kmsg.MetadataResponse](l.admin.Conn, 13, rig.Metadata(true, "__consumer_offsets", "__transaction_state"))
	cluster.World.RunFor(100 * time.Millisecond) // for the coordinators to load
	l.commit("t", l.target)
	rig.Ask[*kmsg.InitProducerIDResponse](l.admin.Conn, 5, &kmsg.InitProducerIDRequest{
		TransactionalID: new("t"), TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1,
	})
	return l
}

func (l locked) commit(group string, topic wireTopic) {
	rig.Ask[*kmsg.OffsetCommitResponse](l.admin.Conn, 9, &kmsg.OffsetCommitRequest{Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: topic.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}},
	}}})
}

// plausible makes a request about the things named t.
func (l locked) plausible(key kmsg.Key, version int16) kmsg.Request {
	request := newInventor(l.target, 1, 0).request(key, version)
	switch r := request.(type) {
	case *kmsg.FetchRequest:
		r.SessionEpoch, r.ForgottenTopics = -1, nil
	case *kmsg.ShareFetchRequest:
		r.GroupID, r.MemberID, r.ShareSessionEpoch, r.ShareAcquireMode, r.IsRenewAck = new("t"), new("t"), 0, 0, false
		r.MaxRecords, r.MaxBytes, r.ForgottenTopicsData, r.Topics[0].Partitions[0].AcknowledgementBatches = 1, 1, nil, nil
	case *kmsg.ShareAcknowledgeRequest:
		r.GroupID = new("t")
	case *kmsg.WriteTxnMarkersRequest:
		r.Markers[0].Committed = false
	case *kmsg.MetadataRequest:
		r.Topics[0].TopicID = [16]byte{}
	case *kmsg.DeleteTopicsRequest:
		r.Topics[0].Topic = nil
	case *kmsg.FindCoordinatorRequest:
		r.CoordinatorType = 0
	case *kmsg.DescribeConfigsRequest:
		r.Resources[0].ResourceType, r.Resources[0].ResourceName = kmsg.ConfigResourceTypeTopic, "t"
	case *kmsg.AlterConfigsRequest:
		r.Resources[0].ResourceType, r.Resources[0].ResourceName = kmsg.ConfigResourceTypeTopic, "t"
	case *kmsg.IncrementalAlterConfigsRequest:
		r.Resources[0].ResourceType, r.Resources[0].ResourceName = kmsg.ConfigResourceTypeTopic, "t"
	case *kmsg.ListGroupsRequest, *kmsg.ListTransactionsRequest:
		request = key.Request() // with no filter
	case *kmsg.DescribeClusterRequest:
		r.EndpointType, r.IncludeClusterAuthorizedOperations = 1, true
	}
	return request
}

// errorCodes finds every error in a reply, however deep.
func errorCodes(v reflect.Value, field string) (codes []int16) {
	switch {
	case field == "ErrorCode" && v.Int() != 0:
		return []int16{int16(v.Int())}
	case v.Kind() == reflect.Struct && field != "UnknownTags":
		for i := range v.NumField() {
			codes = append(codes, errorCodes(v.Field(i), v.Type().Field(i).Name)...)
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, errorCodes(v.Index(i), "")...)
		}
	}
	return codes
}

// withheld reports whether a reply refuses for want of an ACL, or leaves out all that was asked for.
func withheld(response kmsg.Response) bool {
	switch r := response.(type) {
	case *kmsg.ListGroupsResponse:
		return len(r.Groups) == 0
	case *kmsg.ListTransactionsResponse:
		return len(r.TransactionStates) == 0
	case *kmsg.DescribeLogDirsResponse: // its oldest versions have no place for the error
		return len(r.Dirs) == 0
	case *kmsg.DescribeClusterResponse: // every client needs the nodes
		return r.ClusterAuthorizedOperations == 0
	}
	return slices.ContainsFunc(errorCodes(reflect.ValueOf(response).Elem(), ""), func(code int16) bool {
		return slices.Contains([]error{
			kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
		}, kerr.ErrorForCode(code))
	})
}

// state is all that a request could have changed: the metadata, and how far each log reaches.
func (l locked) state() string {
	view := l.Broker(1).View()
	state := fmt.Sprintf("%x", view.Image.Snapshot())
	for _, topic := range view.Image.Topics() {
		state += l.admin.fetch(12, wireTopic{name: topic.Name}.from(0, 0))
	}
	return state
}

func TestEveryAPIRefusesAnAnonymousClientAndACallerWithoutAnACL(t *testing.T) {
	l := startLocked(t)
	bob, before := l.DialAs(1, "bob"), l.state()
	var open []kmsg.Key
	for _, api := range core.APIs() {
		if api.Access.Needs == "" {
			t.Errorf("the row of %s does not say who may call it: add .Needs", api.Key.Name())
			continue
		} else if api.Access.BeforeLogin {
			open = append(open, api.Key)
			continue
		}
		for version := api.Min; version <= api.Max; version++ {
			request, anonymous := l.plausible(api.Key, version), l.Dial(1)
			anonymous.Send(version, request)
			if _, err := anonymous.Read(time.Second); !errors.Is(err, world.ErrReset) {
				t.Errorf("%s v%d before login: %v, and not a closed connection", api.Key.Name(), version, err)
			}
			if reply := rig.Ask[kmsg.Response](bob, version, request); !withheld(reply) {
				t.Errorf("%s v%d without an ACL: %+v", api.Key.Name(), version, reply)
			}
		}
	}
	wantSame(t, "what may be called before login", open, []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate})
	wantSame(t, "the node's state", l.state(), before)
}

// needed is what Kafka asks for each API, written down apart from the rules that enforce it.
func needed() map[kmsg.Key][]auth.ACL {
	topic, group, transaction := auth.Topic("t"), auth.Group("t"), auth.TransactionalID("t")
	needs := map[kmsg.Key][]auth.ACL{}
	add := func(operation auth.Operation, r auth.Resource, keys ...kmsg.Key) {
		for _, key := range keys {
			needs[key] = append(needs[key], auth.Allow("", operation, r))
		}
	}
	add(auth.Write, topic, kmsg.Produce, kmsg.AddPartitionsToTxn)
	add(auth.Read, topic, kmsg.Fetch, kmsg.OffsetCommit, kmsg.OffsetDelete, kmsg.TxnOffsetCommit, kmsg.DescribeProducers)
	add(auth.Describe, topic, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.Metadata, kmsg.OffsetFetch, kmsg.ConsumerGroupHeartbeat, kmsg.DescribeTopicPartitions)
	add(auth.Delete, topic, kmsg.DeleteRecords, kmsg.DeleteTopics)
	add(auth.Create, topic, kmsg.CreateTopics)
	add(auth.Alter, topic, kmsg.CreatePartitions)
	add(auth.DescribeConfigs, topic, kmsg.DescribeConfigs)
	add(auth.AlterConfigs, topic, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs)
	add(auth.Read, group, kmsg.OffsetCommit, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.ConsumerGroupHeartbeat,
		kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit)
	add(auth.Describe, group, kmsg.FindCoordinator, kmsg.OffsetFetch, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe, kmsg.ListGroups)
	add(auth.Delete, group, kmsg.OffsetDelete, kmsg.DeleteGroups)
	add(auth.Read, group, kmsg.ShareGroupHeartbeat, kmsg.ShareFetch, kmsg.ShareAcknowledge, kmsg.AlterShareGroupOffsets)
	add(auth.Describe, group, kmsg.ShareGroupDescribe, kmsg.DescribeShareGroupOffsets)
	add(auth.Delete, group, kmsg.DeleteShareGroupOffsets)
	add(auth.Read, topic, kmsg.ShareFetch, kmsg.AlterShareGroupOffsets, kmsg.DeleteShareGroupOffsets)
	add(auth.Describe, topic, kmsg.ShareGroupHeartbeat, kmsg.DescribeShareGroupOffsets)
	add(auth.Write, transaction, kmsg.Produce, kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn)
	add(auth.Describe, transaction, kmsg.DescribeTransactions, kmsg.ListTransactions)
	add(auth.Describe, auth.Cluster, kmsg.DescribeCluster, kmsg.DescribeACLs, kmsg.DescribeUserSCRAMCredentials, kmsg.ListPartitionReassignments,
		kmsg.DescribeLogDirs, kmsg.DescribeQuorum)
	add(auth.Alter, auth.Cluster, kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials, kmsg.AlterPartitionAssignments, kmsg.ElectLeaders,
		kmsg.UnregisterBroker, kmsg.AddRaftVoter, kmsg.RemoveRaftVoter, kmsg.WriteTxnMarkers)
	add(auth.DescribeConfigs, auth.Cluster, kmsg.ListConfigResources, kmsg.DescribeClientQuotas)
	add(auth.AlterConfigs, auth.Cluster, kmsg.AlterClientQuotas)
	return needs
}

func TestEachAPINeedsTheACLsThatKafkaAsksForAndNoOthers(t *testing.T) {
	for _, api := range core.APIs() {
		needs := needed()[api.Key]
		if api.Access.BeforeLogin {
			continue
		} else if len(needs) == 0 {
			t.Errorf("this test does not know what %s needs", api.Key.Name())
			continue
		}
		l := startLocked(t)
		bob, request := l.DialAs(1, "bob"), l.plausible(api.Key, api.Max)
		everything := []auth.ACL{auth.Allow("", auth.All, auth.Topic("*")), auth.Allow("", auth.All, auth.Group("*")), auth.Allow("", auth.All, auth.TransactionalID("*"))}
		for _, denial := range needs {
			denial.Permission = kmsg.ACLPermissionTypeDeny
			l.admin.Grant("bob", slices.Concat(everything, needs, []auth.ACL{denial})...)
			if reply := rig.Ask[kmsg.Response](bob, api.Max, request); !withheld(reply) {
				t.Errorf("%s, denied %s on the %s: %+v", api.Key.Name(), denial.Operation, denial.Kind, reply)
			}
		}
		l.admin.Grant("bob", needs...)
		if reply := rig.Ask[kmsg.Response](bob, api.Max, request); withheld(reply) {
			t.Errorf("%s, with all that it needs: %+v", api.Key.Name(), reply)
		}
	}
}

// FuzzAccess sends odd requests of every API from a user with rights only on
// the things named t. No reply may tell of any other, and no other may change.
func FuzzAccess(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		l := startLocked(t)
		hidden := wireTopic{bystanderTopic, l.admin.Create(rig.Topic(bystanderTopic, 1, 1, "retention.ms=-1"))}
		l.admin.produce(9, hidden, batchAt(1))
		l.commit("t", hidden)
		l.commit(bystanderTopic, hidden)
		l.admin.Grant("bob", auth.Allow("", auth.All, auth.Topic("t")), auth.Allow("", auth.All, auth.Group("t")), auth.Allow("", auth.All, auth.TransactionalID("t")))

		bob, in := l.DialAs(1, "bob"), newInventor(l.target, seed, 0.02+float64(seed%4)/10)
		for range 500 {
			api := pick(in, core.APIs()...)
			in.learned["TopicID"] = reflect.ValueOf([16]byte(pick(in, l.target.id, hidden.id)))
			request := in.request(api.Key, api.Min+int16(in.rand.IntN(int(api.Max-api.Min+1))))
			bob.Send(request.GetVersion(), request)
			frame, err := bob.Read(300 * time.Millisecond)
			if err != nil {
				bob.Close()
				bob = l.DialAs(1, "bob")
			} else if _, reply, err := rig.Decode(request, frame); err != nil || bytes.Contains(frame, []byte(bystanderTopic)) {
				t.Fatalf("%+v got %+v (%v)", request, reply, err)
			}
		}
		wantSame(t, "the hidden topic", l.admin.fetch(13, hidden.from(0, 0)), "0: 0 ends 1 [0]")
		wantSame(t, "the users and their ACLs", fmt.Sprint(len(l.Broker(1).View().Image.Access.Users), len(l.Broker(1).View().Image.Access.ACLs)), "2 7")
	})
}

func TestARequestIsRefusedPartByPartAndWithoutTellingWhatExists(t *testing.T) {
	l := startLocked(t)
	hidden := wireTopic{"hidden", l.admin.Create(rig.Topic("hidden", 1, 1))}
	l.admin.Grant("bob", auth.Allow("", auth.Write, auth.Topic("t")), auth.Allow("", auth.Describe, auth.Topic("new")))
	bob := l.DialAs(1, "bob")
	describe := func(version int16, request *kmsg.MetadataRequest) (topics []string) {
		request.IncludeTopicAuthorizedOperations = true
		for _, topic := range rig.Ask[*kmsg.MetadataResponse](bob, version, request).Topics {
			topics = append(topics, fmt.Sprintf("%s: %d, %d partitions, may %b", *topic.Topic, topic.ErrorCode, len(topic.Partitions), max(topic.AuthorizedOperations, 0)))
		}
		return topics
	}
	wantSame(t, "all topics", describe(12, &kmsg.MetadataRequest{}), []string{"t: 0, 2 partitions, may 100010000"})
	wantSame(t, "named topics", describe(12, rig.Metadata(true, "absent", "hidden", "new", "t")), []string{
		"t: 0, 2 partitions, may 100010000", "absent: 29, 0 partitions, may 0", "hidden: 29, 0 partitions, may 0", "new: 29, 0 partitions, may 0",
	})
	wantSame(t, "version 0 with nothing left", describe(0, rig.Metadata(false, "hidden")), []string{"hidden: 29, 0 partitions, may 0"})
	wantSame(t, "a topic that is not made", describe(12, rig.Metadata(false, "new")), []string{"new: 3, 0 partitions, may 100000000"})

	write := l.target.write(0, batchAt(3))
	write.Topics = slices.Concat(write.Topics, hidden.write(0, batchAt(3)).Topics, missingTopic.write(0, batchAt(3)).Topics)
	wantSame(t, "a write to three topics", errorCodes(reflect.ValueOf(*rig.Ask[*kmsg.ProduceResponse](bob, 9, write)), ""), []int16{29, 29})
	wantSame(t, "what was written", l.admin.fetch(12, l.target.from(0, 2))+", "+l.admin.fetch(12, hidden.from(0, 0)), "0: 0 ends 3 [2], 0: 0 ends 0 []")
	id := rig.Ask[*kmsg.InitProducerIDResponse](bob, 5, &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1})
	wantSame(t, "a producer id for one who may write somewhere", id.ErrorCode, 0)
}

func TestAFetchSessionOutlivesNeitherItsACLNorItsOwner(t *testing.T) {
	l := startLocked(t)
	l.admin.Grant("bob", auth.Allow("", auth.Read, auth.Topic("t")))
	bob, first := wireConn{l.DialAs(1, "bob")}, l.target.from(0, 2)
	first.SessionEpoch = 0
	next := l.target.from()
	next.Topics, next.SessionID, next.SessionEpoch = nil, rig.Ask[*kmsg.FetchResponse](bob.Conn, 13, first).SessionID, 1
	wantSame(t, "another user in the session", l.admin.fetch(13, next), "refused 70")

	next.MaxWaitMillis, next.MinBytes = 30_000, 1
	bob.Send(13, next)
	l.admin.Grant("bob")
	l.admin.produce(9, l.target, batchAt(3))
	reply, err := bob.Receive(next)
	if err != nil {
		t.Fatal(err)
	}
	wantSame(t, "a poll that was waiting", summarize(reply.(*kmsg.FetchResponse)), "0: 29 ends -1 []")
}
