package process

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/core/storage/record"
	"quipu/fuzz/harness"
)

func atMost(key kmsg.Key, version int16) kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(key), version)
	return kgo.MaxVersions(versions)
}

func TestAClientLogsInWithTheFirstVersionOfSaslHandshake(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1)
	cluster.CreateTopic("events", 1)
	salted := scram.Auth{User: harness.Admin, Pass: harness.AdminPassword}
	for _, mechanism := range []sasl.Mechanism{plain.Auth{User: salted.User, Pass: salted.Pass}.AsMechanism(), salted.AsSha256Mechanism(), salted.AsSha512Mechanism()} {
		client := cluster.ClientAs(mechanism, atMost(kmsg.SASLHandshake, 0))
		mustSucceed(t, client.ProduceSync(harness.Context(t), &kgo.Record{Topic: "events"}).FirstErr())
	}
	if cluster.ClientAs(plain.Auth{User: harness.Admin, Pass: "guess"}.AsMechanism(), atMost(kmsg.SASLHandshake, 0)).Ping(harness.Context(t)) == nil {
		t.Error("a wrong password is taken")
	}
}

func TestAClientThatIsTooOldIsNamedInTheLog(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	// Like sarama, this client goes by the version that it is set to, and does not ask the node.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.ApiVersions), -1)
	versions.SetMaxKeyVersion(int16(kmsg.Fetch), 3)
	old := cluster.Client(kgo.MaxVersions(versions), kgo.ClientID("telegraf"))
	if _, err := old.SeedBrokers()[0].Request(harness.Context(t), kmsg.NewPtrFetchRequest()); err == nil {
		t.Error("Fetch 3 is answered")
	}
	cluster.Node(1).Process().AwaitOutput("client=telegraf remote=127.0.0.1:")
	cluster.Node(1).Process().AwaitOutput(`api=Fetch version=3 served="4 to 18"`)
}

func TestWhatNoACLCoversIsOpenAndAnACLReachesACIDRBlock(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1, "allow.everyone.if.no.acl.found=true")
	cluster.Quipu("secret", "user", "create", "app").OK()
	app := func(input, args string) *harness.Process {
		return cluster.Quipu(input, as(t, "app", "secret", strings.Fields(args)...)...)
	}
	acl := func(args string) string { return fields(cluster.Quipu("", strings.Fields("acl "+args)...).OK()) }
	app("", "topic create orders").OK()
	app("a\n", "produce orders").OK()
	same(t, "what is read", "a\n", app("", "consume orders --group g --from earliest --exit-at-end").OK())

	acl("allow admin all --cluster")
	app("", "acl allow app all --cluster").Fails(1, "not allowed ALTER on the cluster")
	acl("allow app write --topic orders --host 10.0.0.0/8")
	app("b\n", "produce orders").Fails(1, "TOPIC_AUTHORIZATION_FAILED")
	acl("allow app write --topic orders --host 127.0.0.0/8")
	app("b\n", "produce orders").OK()
	acl("deny app write --topic orders --host 127.0.0.0/30")
	app("c\n", "produce orders").Fails(1, "TOPIC_AUTHORIZATION_FAILED")

	acl("allow app two-phase-commit --transactional-id id --host 2001:db8::/32")
	cluster.Node(1).Restart()
	same(t, "the list", "PRINCIPAL PERMISSION OPERATION RESOURCE NAME HOST User:app allow two-phase-commit transactional-id id 2001:db8::/32", acl("list app --transactional-id id"))
}

func TestRefusedRecordsAreListedAndEveryReplicaDescribesItsProducers(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("t", 1, "cleanup.policy=compact")
	cluster.Write("t", kgo.KeyStringRecord("k", "v"))
	for _, node := range cluster.Nodes {
		response, err := node.Ask(&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: []int32{0}}}})
		mustSucceed(t, err)
		same(t, fmt.Sprint("the producers on node ", node.ID), 1, len(response.(*kmsg.DescribeProducersResponse).Topics[0].Partitions[0].ActiveProducers))
	}

	batch := record.Build(record.PlainHeader(), []record.Record{{Key: []byte("k")}, {Offset: 1}})
	response, err := cluster.Client(atMost(kmsg.Produce, 12)).Broker(int(cluster.Leader("t", 0).ID)).Request(harness.Context(t), &kmsg.ProduceRequest{
		Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Bytes}}}},
	})
	mustSucceed(t, err)
	if p := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]; p.ErrorCode != kerr.InvalidRecord.Code || len(p.ErrorRecords) != 1 || p.ErrorRecords[0].RelativeOffset != 1 {
		t.Errorf("a batch whose second record has no key gets %+v", p)
	}
}

func TestARecordExpiresSoonAfterARestart(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1, "log.initial.task.delay.ms=600000")
	cluster.CreateTopic("t", 1, "retention.ms=1")
	cluster.Write("t", kgo.StringRecord("old"))
	node := cluster.Node(1)
	node.Flags = append(node.Flags, "--set", "log.initial.task.delay.ms=200")
	node.Restart()
	harness.Eventually(t, "the record to go", func() error {
		if left := cluster.Quipu("", "consume", "t", "--exit-at-end").OK(); left != "" {
			return fmt.Errorf("the topic has %q", left)
		}
		return nil
	})
}

func TestAChangeOfACLsSaysWhatItClosesAndOpens(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1, "allow.everyone.if.no.acl.found=true")
	for _, step := range [][2]string{
		{"allow app read --topic orders", "now closed"},
		{"deny app write --topic orders", ""},
		{"remove app read --topic orders", ""},
		{"remove app write --topic orders", "now open"},
	} {
		command := cluster.Quipu("", strings.Fields("acl "+step[0])...)
		command.OK()
		remark, _, _ := strings.Cut(command.Stderr(), " to ")
		same(t, "the remark on "+step[0], step[1], remark)
	}
}
