package process

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"quipu/fuzz/harness"
)

func TestAPatternGetsATopicOnceAnACLAllowsIt(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1, "offsets.topic.num.partitions=1", "group.consumer.heartbeat.interval.ms=200")
	for _, topic := range []string{"t-open", "t-later"} {
		cluster.CreateTopic(topic, 1)
		cluster.Write(topic, &kgo.Record{Value: []byte(topic)})
	}
	cluster.Quipu("secret\n", "user", "create", "app").OK()
	cluster.Quipu("", "acl", "allow", "app", "read", "--topic", "t-open", "--group", "g").OK()
	var read atomic.Int64
	go consumeAndCommit(t, &read, cluster.ClientAs(plain.Auth{User: "app", Pass: "secret"}.AsMechanism(), kgo.ConsumerGroup("g"), kgo.ServerSideBalancer(),
		kgo.ConsumeRegex(), kgo.ConsumeTopics("t-.*"), kgo.DisableAutoCommit(), kgo.FetchMaxWait(200*time.Millisecond), kgo.MetadataMinAge(100*time.Millisecond)))
	same(t, "what the member is assigned", map[string][]int32{"t-open": {0}}, awaitGroup(t, cluster, 1, 0).Members[0].Partitions)

	cluster.Quipu("", "acl", "allow", "app", "read", "--topic", "t-later").OK()
	harness.Eventually(t, "the second topic's record", func() error {
		if read.Load() != 2 {
			return fmt.Errorf("%d records were read", read.Load())
		}
		return nil
	})
}

func TestAGroupWorksBesideACostlyPatternAndAClientThatHoldsMemory(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1, "offsets.topic.num.partitions=1", "group.coordinator.max.bytes=8000000")
	cluster.CreateTopic("t", 3)
	names := make([]string, 100)
	for i := range names {
		names[i] = fmt.Sprint(strings.Repeat("n", 240), i)
	}
	if _, err := cluster.Admin().CreateTopics(harness.Context(t), 1, 1, nil, names...); err != nil {
		t.Fatal(err)
	}
	client := cluster.Client()

	// Matching this against those names takes many seconds.
	beat := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "costly", MemberID: "m", SubscribedTopicRegex: new(strings.Repeat("(.*){1000}", 4) + "x"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	harness.Eventually(t, "the costly member to join", func() error {
		response, err := beat.RequestWith(harness.Context(t), client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	described, err := cluster.Admin().DescribeConsumerGroups(harness.Context(t), "costly")
	same(t, "the state of a group whose member was answered before its topics were matched", "Assigning <nil>", fmt.Sprint(described["costly"].State, " ", err))

	var refused error
	for i := 0; refused == nil && i < 20; i++ {
		join := &kmsg.JoinGroupRequest{
			Group: fmt.Sprint("greedy-", i), InstanceID: new("i"), SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "x",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "x", Metadata: make([]byte, 1_000_000)}},
		}
		response, err := join.RequestWith(harness.Context(t), client)
		if err != nil {
			t.Fatal(err)
		}
		refused = kerr.ErrorForCode(response.ErrorCode)
	}
	same(t, "the greedy client's last answer", fmt.Sprint(kerr.PolicyViolation), fmt.Sprint(refused))

	writeRound(cluster, "round")
	var read atomic.Int64
	go consumeAndCommit(t, &read, cluster.Client(kgo.ConsumerGroup("g"), kgo.ServerSideBalancer(), kgo.ConsumeRegex(), kgo.ConsumeTopics("^t$"), kgo.DisableAutoCommit()))
	awaitGroup(t, cluster, 1, 0)
	same(t, "records read", int64(3), read.Load())
}

func TestCommandsNameTheSettingWhenGroupsHaveNoMemoryLeft(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1, "offsets.topic.num.partitions=1", "group.coordinator.max.bytes=1048576")
	cluster.CreateTopic("t", 500)
	for i := range 100 {
		reset := cluster.Quipu("", "group", "reset", fmt.Sprint("g", i), "--topic", "t", "--to", "earliest")
		if reset.Wait() != 0 {
			reset.Fails(1, "group.coordinator.max.bytes", "POLICY_VIOLATION")
			return
		}
	}
	t.Error("no commit was refused")
}
