package admin_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/sim/rig"
)

func TestAnAutoCreatedTopicIsInTheSameReply(t *testing.T) {
	c := rig.Start(t, 3, "num.partitions=2").Dial(2)
	for v := range int16(14) {
		reply := rig.Ask[*kmsg.MetadataResponse](c, v, rig.Metadata(true, fmt.Sprint("t", v)))
		topic := reply.Topics[0]
		refused(t, fmt.Sprint("v", v), topic.ErrorCode, nil)
		equal(t, "brokers, partitions, ISR", []int{len(reply.Brokers), len(topic.Partitions), len(topic.Partitions[1].ISR)}, []int{3, 2, 3})
		equal(t, "has an id", topic.TopicID != ids.Topic{}, v >= 10)
	}
}

func TestATopicIsMadeOnlyIfBothSidesAllowIt(t *testing.T) {
	willing, unwilling := rig.Start(t, 1).Dial(1), rig.Start(t, 1, "auto.create.topics.enable=false").Dial(1)
	refused(t, "the client says no", metadata(willing, rig.Metadata(false, "t")).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	refused(t, "the node says no", metadata(unwilling, rig.Metadata(true, "t")).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	willing.Create(rig.Topic("a.b", 1, 1))
	for _, topic := range metadata(willing, rig.Metadata(true, "", "../x", "a_b", "__consumer.offsets", "__cluster_metadata")).Topics {
		refused(t, *topic.Topic, topic.ErrorCode, kerr.InvalidTopicException)
	}
	equal(t, "topics", partitionCounts(willing), map[string]int{"a.b": 1})
}

func TestClientsThatRaceToMakeATopicAllGetIt(t *testing.T) {
	cluster := rig.Start(t, 3)
	var conns []*rig.Conn
	for i := range ids.Node(9) {
		conns = append(conns, cluster.Dial(i%3+1))
	}
	request := rig.Metadata(true, "t")
	for _, c := range conns {
		c.Send(13, request)
	}
	seen := map[ids.Topic]int{}
	for _, c := range conns {
		reply, err := c.Receive(request)
		if err != nil {
			t.Fatal(err)
		}
		seen[reply.(*kmsg.MetadataResponse).Topics[0].TopicID]++
	}
	equal(t, "ids", seen, map[ids.Topic]int{cluster.Broker(1).View().Image.Topic("t").ID: 9})
}

func TestAnEmptyListMeansAllTopicsOnlyAtVersionZero(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	count := func(v int16, request *kmsg.MetadataRequest) int {
		return len(rig.Ask[*kmsg.MetadataResponse](c, v, request).Topics)
	}
	equal(t, "topics", []int{count(0, rig.Metadata(false)), count(1, rig.Metadata(false)), count(1, &kmsg.MetadataRequest{})}, []int{1, 0, 1})
}

func TestATopicIsDescribedOnceHoweverItIsAskedFor(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	id := c.Create(rig.Topic("t", 100, 1))
	request := rig.Metadata(false, slices.Repeat([]string{"t", "nope"}, 1000)...)
	request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{TopicID: id}, kmsg.MetadataRequestTopic{TopicID: ids.Topic{9}})
	request.IncludeTopicAuthorizedOperations = true
	var got [][]int
	for _, topic := range metadata(c, request).Topics {
		got = append(got, []int{int(topic.ErrorCode), len(topic.Partitions), int(topic.AuthorizedOperations)})
	}
	const everything = 3576 // what Kafka answers with no authorizer
	equal(t, "code, partitions, operations", got, [][]int{{0, 100, everything}, {3, 0, everything}, {100, 0, everything}})

	request.Topics = []kmsg.MetadataRequestTopic{{TopicID: id}}
	refused(t, "an id at version 11", rig.Ask[*kmsg.MetadataResponse](c, 11, request).Topics[0].ErrorCode, kerr.InvalidRequest)
}

func TestADeadNodeIsOfflineAndNotListed(t *testing.T) {
	cluster := rig.Start(t, 3, "broker.rack=east")
	c := cluster.Dial(1)
	c.Create(assigned(rig.Topic("shared", -1, -1), []int32{0, 3, 1, 2}))
	c.Create(assigned(rig.Topic("alone", -1, -1), []int32{0, 3}))
	cluster.Machine(3).Crash()
	cluster.Await("node 3 to be fenced", func() bool { return cluster.Broker(1).View().Image.Node(3).Fenced })

	reply := metadata(c, rig.Metadata(false, "shared", "alone"))
	var brokers []string
	for _, b := range reply.Brokers {
		brokers = append(brokers, fmt.Sprintf("%d %s:%d %s", b.NodeID, b.Host, b.Port, *b.Rack))
	}
	equal(t, "brokers", brokers, []string{"1 n1:9092 east", "2 n2:9092 east"})
	shared, alone := reply.Topics[0].Partitions[0], reply.Topics[1].Partitions[0]
	equal(t, "leader, replicas, ISR, offline", [][]int32{{shared.Leader}, shared.Replicas, shared.ISR, shared.OfflineReplicas}, [][]int32{{1}, {3, 1, 2}, {1, 2}, {3}})
	refused(t, "with a leader", shared.ErrorCode, nil)
	refused(t, "with none", alone.ErrorCode, kerr.LeaderNotAvailable)

	old := rig.Ask[*kmsg.MetadataResponse](c, 0, rig.Metadata(false, "shared")).Topics[0].Partitions[0]
	refused(t, "at version 0", old.ErrorCode, kerr.ReplicaNotAvailable)
	equal(t, "replicas at version 0", old.Replicas, []int32{1, 2})

	for includeFenced, want := range map[bool][]bool{false: {false, false}, true: {false, false, true}} {
		var fenced []bool
		for _, b := range rig.Ask[*kmsg.DescribeClusterResponse](c, 2, &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: includeFenced}).Brokers {
			fenced = append(fenced, b.IsFenced)
		}
		equal(t, "fenced", fenced, want)
	}
}

func TestDescribeClusterAgreesWithMetadata(t *testing.T) {
	cluster := rig.Start(t, 3)
	c := cluster.Dial(2)
	want := metadata(c, rig.Metadata(false))
	equal(t, "controller", ids.Node(want.ControllerID), cluster.Broker(2).View().Controller)
	for v := range int16(3) {
		got := rig.Ask[*kmsg.DescribeClusterResponse](c, v, &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true})
		const everything = int32(8096) // what Kafka answers with no authorizer
		equal(t, "cluster", []any{got.ClusterID, got.ControllerID, len(got.Brokers), got.ClusterAuthorizedOperations}, []any{*want.ClusterID, want.ControllerID, 3, everything})
	}
	for endpoint, want := range map[int8]*kerr.Error{2: kerr.MismatchedEndpointType, 3: kerr.UnsupportedEndpointType} {
		refused(t, "endpoint", rig.Ask[*kmsg.DescribeClusterResponse](c, 2, &kmsg.DescribeClusterRequest{EndpointType: endpoint}).ErrorCode, want)
	}
}

func TestALoneNodeWithNoHostGivesTheOneAtWhichItWasReached(t *testing.T) {
	cluster := rig.Start(t, 1)
	equal(t, "advertised", cluster.Broker(1).View().Image.Node(1).ClientAddress, ":9092")
	b := metadata(cluster.Dial(1), rig.Metadata(false)).Brokers[0]
	equal(t, "told", fmt.Sprintf("%s:%d", b.Host, b.Port), "n1:9092")
}

func TestAFloodOfNewNamesIsMadeOverSeveralRequests(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	names := make([]string, 1500)
	for i := range names {
		names[i] = fmt.Sprint("t", i)
	}
	for _, want := range []map[int16]int{{0: 1000, kerr.LeaderNotAvailable.Code: 500}, {0: 1500}} {
		codes := map[int16]int{}
		for _, topic := range metadata(c, rig.Metadata(true, names...)).Topics {
			codes[topic.ErrorCode]++
		}
		equal(t, "codes", codes, want)
	}
}

func BenchmarkMetadataOfTenThousandPartitions(b *testing.B) {
	c := rig.Start(b, 3).Dial(1)
	c.Create(rig.Topic("t", 10_000, 3))
	for b.Loop() {
		c.Send(13, rig.Metadata(false, "t"))
		if _, err := c.Read(rig.Timeout); err != nil {
			b.Fatal(err)
		}
	}
}
