package admin_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/sim/rig"
)

// assigned takes rows of a partition's index and then its replicas.
func assigned(topic kmsg.CreateTopicsRequestTopic, rows ...[]int32) kmsg.CreateTopicsRequestTopic {
	for _, row := range rows {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: row[0], Replicas: row[1:]})
	}
	return topic
}

func TestABadTopicIsRefusedWithKafkasCodeAndNothingIsMade(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("a.b", 1, 1))
	byHand := rig.Topic("t", -1, -1)
	for want, topics := range map[*kerr.Error][]kmsg.CreateTopicsRequestTopic{
		kerr.InvalidTopicException: {
			rig.Topic("", 1, 1), rig.Topic("..", 1, 1), rig.Topic("../x", 1, 1), rig.Topic("é", 1, 1), rig.Topic(strings.Repeat("x", 250), 1, 1),
			rig.Topic("a_b", 1, 1), rig.Topic("__consumer.offsets", 1, 1),
		},
		kerr.TopicAlreadyExists:       {rig.Topic("a.b", 1, 1), rig.Topic("a.b", 0, 9, "x=y")},
		kerr.InvalidPartitions:        {rig.Topic("t", 0, 1), rig.Topic("t", -2, 1), rig.Topic("t", math.MaxInt32, 1)},
		kerr.InvalidReplicationFactor: {rig.Topic("t", 1, 0), rig.Topic("t", 1, -2), rig.Topic("t", 1, 2)},
		kerr.InvalidConfig: {
			rig.Topic("t", 1, 1, "retention.ms"), rig.Topic("t", 1, 1, "retention.ms="), rig.Topic("t", 0, 9, "nope=1"),
			rig.Topic("t", 1, 1, "remote.storage.enable=true"), rig.Topic("t", 1, 1, "min.compaction.lag.ms=5", "max.compaction.lag.ms=4"),
		},
		kerr.InvalidRequest: {
			assigned(rig.Topic("t", 1, -1), []int32{0, 1}), assigned(rig.Topic("t", -1, 1), []int32{0, 1}),
			rig.Topic("__cluster_metadata", 1, 1), rig.Topic(meta.OffsetsTopic, 1, 1),
		},
		kerr.InvalidReplicaAssignment: {
			assigned(byHand, []int32{1, 1}), assigned(byHand, []int32{-1, 1}), assigned(byHand, []int32{0, 1}, []int32{0, 1}),
			assigned(byHand, []int32{0, 1, 1}), assigned(byHand, []int32{0, 7}), assigned(byHand, []int32{0}),
		},
	} {
		for _, topic := range topics {
			got := create(c, topic)[0]
			refused(t, fmt.Sprint(topic), got.ErrorCode, want)
			if got.ErrorMessage == nil {
				t.Errorf("%v was refused with no message", topic)
			}
		}
	}
	equal(t, "topics", partitionCounts(c), map[string]int{"a.b": 1})
}

func TestEachTopicOfARequestHasItsOwnOutcome(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	var codes []int16
	for _, topic := range create(c, rig.Topic("twice", 1, 1), rig.Topic("a.b", 2, 1), rig.Topic("twice", 2, 1), rig.Topic("a_b", 1, 1)) {
		codes = append(codes, topic.ErrorCode)
	}
	equal(t, "codes", codes, []int16{kerr.InvalidRequest.Code, 0, kerr.InvalidTopicException.Code})
	equal(t, "topics", partitionCounts(c), map[string]int{"a.b": 2})
}

func TestEveryVersionMakesGrowsAndDeletesWithDefaultsAndNoTimeout(t *testing.T) {
	c := rig.Start(t, 3, "num.partitions=2").Dial(2)
	for v := range int16(6) {
		made := rig.Ask[*kmsg.CreateTopicsResponse](c, v+2, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{rig.Topic("t", -1, -1)}})
		refused(t, "create", made.Topics[0].ErrorCode, nil)
		partitions := metadata(c, rig.Metadata(false, "t")).Topics[0].Partitions
		equal(t, "partitions and replicas", []int{len(partitions), len(partitions[0].Replicas)}, []int{2, 3})

		grown := rig.Ask[*kmsg.CreatePartitionsResponse](c, min(v, 3), &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 5}}, TimeoutMillis: -1})
		refused(t, "grow", grown.Topics[0].ErrorCode, nil)
		equal(t, "after growing", partitionCounts(c), map[string]int{"t": 5})

		deleted := rig.Ask[*kmsg.DeleteTopicsResponse](c, v+1, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}, Topics: []kmsg.DeleteTopicsRequestTopic{named("t")}})
		refused(t, "delete", deleted.Topics[0].ErrorCode, nil)
		equal(t, "after deleting", partitionCounts(c), map[string]int{})
	}
}

func TestValidateOnlyDescribesButChangesNothing(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("old", 1, 1))
	would := rig.Ask[*kmsg.CreateTopicsResponse](c, 7, &kmsg.CreateTopicsRequest{
		Topics: []kmsg.CreateTopicsRequestTopic{rig.Topic("new", 4, -1, "retention.ms=5")}, ValidateOnly: true,
	}).Topics[0]
	got := []string{fmt.Sprint(would.NumPartitions, would.ReplicationFactor)}
	for _, config := range would.Configs {
		if strings.HasPrefix(config.Name, "retention.") {
			got = append(got, fmt.Sprintf("%s=%s from %d", config.Name, *config.Value, config.Source))
		}
	}
	equal(t, "description", got, []string{"4 1", "retention.bytes=-1 from 5", "retention.ms=5 from 1"})

	grown := rig.Ask[*kmsg.CreatePartitionsResponse](c, 3, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "old", Count: 2}}, ValidateOnly: true})
	refused(t, "grow", grown.Topics[0].ErrorCode, nil)
	request := editRequest(topicType, "old", "set retention.ms=5")
	request.ValidateOnly = true
	refused(t, "edit", rig.Ask[*kmsg.IncrementalAlterConfigsResponse](c, 1, request).Resources[0].ErrorCode, nil)

	equal(t, "topics", partitionCounts(c), map[string]int{"old": 1})
	equal(t, "retention", setting(c, topicType, "old", "retention.ms"), "604800000 from 5")
}

func TestReplicasChosenByHandAreKeptInOrder(t *testing.T) {
	c := rig.Start(t, 3).Dial(1)
	c.Create(assigned(rig.Topic("t", -1, -1), []int32{1, 3, 1}, []int32{0, 2, 3}))
	more := kmsg.CreatePartitionsRequestTopic{Topic: "t", Count: 3, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{1, 2}}}}
	refused(t, "grow", grow(c, more)[0].ErrorCode, nil)
	var got [][]int32
	for _, p := range metadata(c, rig.Metadata(false, "t")).Topics[0].Partitions {
		got = append(got, append([]int32{p.Leader}, p.Replicas...))
	}
	equal(t, "leaders and replicas", got, [][]int32{{2, 2, 3}, {3, 3, 1}, {1, 1, 2}})
}

func TestBadGrowthIsRefused(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 2, 1))
	type replicas = []kmsg.CreatePartitionsRequestTopicAssignment
	for want, requests := range map[*kerr.Error][][]kmsg.CreatePartitionsRequestTopic{
		kerr.UnknownTopicOrPartition: {{{Topic: "nope", Count: 3}}, {{Topic: "a b", Count: 3}}},
		kerr.InvalidPartitions:       {{{Topic: "t", Count: 2}}, {{Topic: "t", Count: math.MinInt32}}, {{Topic: "t", Count: math.MaxInt32}}},
		kerr.InvalidRequest:          {{{Topic: "t", Count: 3}, {Topic: "t", Count: 4}}},
		kerr.InvalidReplicaAssignment: {
			{{Topic: "t", Count: 3, Assignment: replicas{}}}, {{Topic: "t", Count: 3, Assignment: replicas{{}}}},
			{{Topic: "t", Count: 3, Assignment: replicas{{Replicas: []int32{7}}}}}, {{Topic: "t", Count: 4, Assignment: replicas{{Replicas: []int32{1}}}}},
		},
	} {
		for _, topics := range requests {
			refused(t, fmt.Sprint(topics), grow(c, topics...)[0].ErrorCode, want)
		}
	}
	equal(t, "topics", partitionCounts(c), map[string]int{"t": 2})
}

func TestOnlyAnUnambiguousDeletionDeletes(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	id := c.Create(rig.Topic("t", 1, 1))
	byID := kmsg.DeleteTopicsRequestTopic{TopicID: id}
	for want, requests := range map[*kerr.Error][][]kmsg.DeleteTopicsRequestTopic{
		kerr.UnknownTopicOrPartition: {{named("nope")}, {named("")}},
		kerr.UnknownTopicID:          {{{TopicID: ids.Topic{9}}}},
		kerr.InvalidRequest:          {{{}}, {{Topic: new("t"), TopicID: id}}, {named("t"), named("t")}, {byID, byID}, {named("t"), byID}},
	} {
		for _, topics := range requests {
			for _, got := range remove(c, topics...) {
				refused(t, fmt.Sprint(topics), got.ErrorCode, want)
			}
		}
	}
	got := remove(c, byID)[0]
	refused(t, "by id", got.ErrorCode, nil)
	equal(t, "its name", *got.Topic, "t")
	if c.Create(rig.Topic("t", 1, 1)) == id {
		t.Error("a new topic has the id of a deleted one")
	}
}

func TestDeletionCanBeTurnedOff(t *testing.T) {
	c := rig.Start(t, 1, "delete.topic.enable=false").Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	refused(t, "delete", remove(c, named("t"))[0].ErrorCode, kerr.TopicDeletionDisabled)
	equal(t, "topics", partitionCounts(c), map[string]int{"t": 1})
}

func TestANodeThatLagsStillFindsATopicMadeThroughAnother(t *testing.T) {
	cluster := rig.Start(t, 3)
	controller := cluster.Broker(1).View().Controller
	behind := controller%3 + 1
	first, second := cluster.Dial(controller), cluster.Dial(behind)
	lag := func(name string) {
		cluster.World.Network().Stall(cluster.Machine(controller).Name(), cluster.Machine(behind).Name(), 100*time.Millisecond)
		first.Create(rig.Topic(name, 1, 1))
		if cluster.Broker(behind).View().Image.Topic(name) != nil {
			t.Fatal("the node does not lag")
		}
	}
	lag("a")
	refused(t, "metadata", metadata(second, rig.Metadata(false, "a")).Topics[0].ErrorCode, nil)
	lag("b")
	refused(t, "describe", describe(second, topicType, "b").ErrorCode, nil)
	lag("c")
	refused(t, "delete", remove(second, named("c"))[0].ErrorCode, nil)
}

func TestWithNoMajorityChangesTimeOutAndDescriptionsGoOn(t *testing.T) {
	cluster := rig.Start(t, 3)
	c := cluster.Dial(1)
	c.Create(rig.Topic("t", 1, 3))
	cluster.Machine(2).Crash()
	cluster.Machine(3).Crash()
	refused(t, "create", create(c, rig.Topic("u", 1, 1))[0].ErrorCode, kerr.RequestTimedOut)
	refused(t, "delete", remove(c, named("t"))[0].ErrorCode, kerr.RequestTimedOut)
	refused(t, "auto-create", metadata(c, rig.Metadata(true, "v")).Topics[0].ErrorCode, kerr.LeaderNotAvailable)
	equal(t, "retention", setting(c, topicType, "t", "retention.ms"), "604800000 from 5")
	equal(t, "controller", metadata(c, rig.Metadata(false)).ControllerID, 1)

	cluster.Restart(2, 3)
	counts := partitionCounts(c)
	equal(t, "t and u", []int{counts["t"], counts["u"]}, []int{1, 0})
}

func TestOneRequestMakesThousandsOfTopics(t *testing.T) {
	c := rig.Start(t, 3).Dial(3)
	topics := make([]kmsg.CreateTopicsRequestTopic, 2000)
	for i := range topics {
		topics[i] = rig.Topic(fmt.Sprint("t", i), 1, 1)
	}
	for _, made := range rig.Ask[*kmsg.CreateTopicsResponse](c, 4, &kmsg.CreateTopicsRequest{Topics: topics}).Topics {
		refused(t, made.Topic, made.ErrorCode, nil)
	}
	equal(t, "topics", len(partitionCounts(c)), len(topics))
}

func TestOneRequestIsHeldToSoManyTopicsAndPartitions(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	for allowed, partitions := range map[int]int32{2: 70_000, 20_000: 1} {
		request := &kmsg.CreateTopicsRequest{ValidateOnly: true}
		for i := range allowed + 1 {
			request.Topics = append(request.Topics, rig.Topic(fmt.Sprint("t", i), partitions, 1))
		}
		got := rig.Ask[*kmsg.CreateTopicsResponse](c, 4, request).Topics
		refused(t, "the last that fits", got[allowed-1].ErrorCode, nil)
		refused(t, "the next", got[allowed].ErrorCode, kerr.PolicyViolation)
	}
}

func TestClientsCanTuneAnInternalTopicButNotBreakIt(t *testing.T) {
	c := rig.Start(t, 1, "offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=2").Dial(1)
	for _, topic := range metadata(c, rig.Metadata(true, meta.OffsetsTopic, meta.TransactionsTopic)).Topics {
		name := *topic.Topic
		equal(t, "internal", topic.IsInternal, true)
		refused(t, "create", create(c, rig.Topic(name, 1, 1))[0].ErrorCode, kerr.TopicAlreadyExists)
		refused(t, "delete", remove(c, named(name))[0].ErrorCode, kerr.InvalidRequest)
		refused(t, "delete by id", remove(c, kmsg.DeleteTopicsRequestTopic{TopicID: topic.TopicID})[0].ErrorCode, kerr.InvalidRequest)
		refused(t, "grow", grow(c, kmsg.CreatePartitionsRequestTopic{Topic: name, Count: 9})[0].ErrorCode, kerr.InvalidRequest)
		for _, harmful := range []string{"set cleanup.policy=delete", "append cleanup.policy=delete", "subtract cleanup.policy=compact", "delete cleanup.policy"} {
			refused(t, harmful, edit(c, topicType, name, harmful), kerr.InvalidConfig)
		}
		refused(t, "replace", replace(c, topicType, name, "flush.messages=1"), nil)
		equal(t, "flush", setting(c, topicType, name, "flush.messages"), "1 from 1")
		equal(t, "policy", setting(c, topicType, name, "cleanup.policy"), "compact from 1")
	}
	equal(t, "topics", partitionCounts(c), map[string]int{meta.OffsetsTopic: 3, meta.TransactionsTopic: 2})
}

func TestTheLoserOfARaceToDeleteIsToldThatTheNameIsUnknown(t *testing.T) {
	cluster := rig.Start(t, 3)
	conns := []*rig.Conn{cluster.Dial(1), cluster.Dial(2), cluster.Dial(3)}
	conns[0].Create(rig.Topic("t", 1, 3))
	request := &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}}
	for _, c := range conns {
		c.Send(4, request)
	}
	codes := map[int16]int{}
	for _, c := range conns {
		reply, err := c.Receive(request)
		if err != nil {
			t.Fatal(err)
		}
		codes[reply.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode]++
	}
	equal(t, "codes", codes, map[int16]int{0: 1, kerr.UnknownTopicOrPartition.Code: 2})
}

func TestAChangeWaitsOutTheLossOfTheController(t *testing.T) {
	cluster := rig.Start(t, 3)
	controller := cluster.Broker(1).View().Controller
	c := cluster.Dial(controller%3 + 1)
	cluster.Machine(controller).PowerOff()
	c.Create(rig.Topic("t", 3, 3))
	equal(t, "topics", partitionCounts(c), map[string]int{"t": 3})
}
