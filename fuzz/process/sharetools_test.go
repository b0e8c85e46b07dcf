package process

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/fuzz/harness"
	"quipu/net/deadletter"
)

func shareMemberOf(cluster *harness.Cluster, topics ...string) *kgo.Client {
	return cluster.Client(kgo.ShareGroup("jobs"), kgo.ConsumeTopics(topics...), kgo.FetchMaxWait(50*time.Millisecond), kgo.MetadataMinAge(50*time.Millisecond))
}

// acquireValue polls for one record, which must have this value.
func acquireValue(t *testing.T, member *kgo.Client, value string) *kgo.Record {
	t.Helper()
	for ctx := harness.Context(t); ctx.Err() == nil; {
		for r := range member.PollRecords(ctx, 1).RecordsAll() {
			same(t, "the record", value, string(r.Value))
			return r
		}
	}
	t.Fatalf("%s never came", value)
	return nil
}

func acknowledgeNow(t *testing.T, member *kgo.Client, r *kgo.Record, status kgo.AckStatus) {
	t.Helper()
	r.Ack(status)
	if err := member.FlushAcks(harness.Context(t)); err != nil {
		t.Fatal(err)
	}
}

func awaitCommand(t *testing.T, cluster *harness.Cluster, command string, phrases ...string) {
	t.Helper()
	harness.Eventually(t, command, func() error {
		printed := strings.Join(strings.Fields(cluster.Quipu("", strings.Fields(command)...).OK()), " ")
		for _, phrase := range phrases {
			if !strings.Contains(printed, phrase) {
				return fmt.Errorf("no %q in: %s", phrase, printed)
			}
		}
		return nil
	})
}

func TestTheCommandsAndTheConsoleShowAShareGroup(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1)
	site := cluster.Sites()[0]
	cluster.StartAll()
	cluster.CreateTopic("mail", 1)
	cluster.Quipu("", "group", "alter", "jobs", "--set", "share.ordering=sideways").Fails(1, "share.ordering")
	cluster.Quipu("", "group", "alter", "jobs", "--unset", "share.order").Fails(1, `no setting "share.order"`)
	cluster.Quipu("", "group", "alter", "jobs", "--set", "share.auto.offset.reset=earliest", "--set", "share.ordering=key").OK()
	cluster.Quipu("x\n", "produce", "mail", "--delay", "-1s").Fails(2, "cannot be negative")
	cluster.Quipu(`{"value": "x"}`, "produce", "mail", "--input", "json", "--delay", "8d").Fails(1, "retention.ms")
	cluster.Quipu("a:later\n", "produce", "mail", "-s", ":", "--delay", "10m").OK()
	cluster.Quipu("a:behind\nb:done\nb:held\n", "produce", "mail", "-s", ":").OK()

	member := shareMemberOf(cluster, "mail")
	acknowledgeNow(t, member, acquireValue(t, member, "done"), kgo.AckAccept)
	acquireValue(t, member, "held")
	awaitCommand(t, cluster, "group list", "jobs Stable share")
	awaitCommand(t, cluster, "group describe jobs", "1 member, backlog 3, 1 in flight, 2 waiting", "share.ordering=key", "1 delayed, 1 behind", "mail 0 0 4 3 1 2 ")
	awaitCommand(t, cluster, "group describe jobs --json", `"backlog":3`, `"in_flight":1`, `"lag_seconds":`)
	site.Await("/groups?id=jobs", http.StatusOK, "Backlog</dt><dd>3<", "In flight</dt><dd>1<", "Waiting</dt><dd>2<", "</html>")
	site.Await("/groups", http.StatusOK, "share group")
	site.Await("/metrics", http.StatusOK, `group="jobs"`)

	cluster.Quipu("", "group", "reset", "jobs", "--to", "latest").Fails(1, "has members")
	member.Close()
	awaitCommand(t, cluster, "group reset jobs --to 3", "mail 0 0 3 1")
	awaitCommand(t, cluster, "group describe jobs", "0 members, backlog 1")
	cluster.Quipu("", "group", "delete", "jobs").OK()
	cluster.Quipu("", "group", "describe", "jobs").Fails(1, "does not exist")
}

func TestTheBrokersDeadLettersAreReplayedAndDiscarded(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("mail", 1)
	cluster.Quipu("", "group", "alter", "jobs", "--set", "share.auto.offset.reset=earliest", "--set", "share.heartbeat.interval.ms=100").OK()
	member := shareMemberOf(cluster, "mail")
	reject := func(value string) {
		cluster.Quipu(value, "produce", "mail").OK()
		acknowledgeNow(t, member, acquireValue(t, member, value), kgo.AckReject)
	}
	for _, value := range []string{"a", "b", "c", "d"} {
		reject(value)
	}
	awaitCommand(t, cluster, "dlq list", "dlq.jobs 4 0 jobs mail")
	cluster.Quipu("", "group", "alter", "jobs", "--set", "errors.deadletterqueue.copy.record.enable=false").OK()
	reject("e")
	awaitCommand(t, cluster, "dlq show dlq.jobs", "Offset rejected by client", "were not copied")
	cluster.Quipu("", "dlq", "replay", "dlq.jobs", "0/4", "--to-source").Fails(1, "lacks its record's key and value")
	cluster.Quipu("", "dlq", "discard", "dlq.jobs", "0/4").OK()

	// A member that does not read the replay topic gets a letter only through its source.
	cluster.Quipu("", "dlq", "replay", "dlq.jobs").Fails(1, "--to-source")
	cluster.Quipu("", "dlq", "replay", "dlq.jobs", "0/0", "--to-source").OK()
	acknowledgeNow(t, member, acquireValue(t, member, "a"), kgo.AckAccept)
	member.Close()
	cluster.Quipu("", "dlq", "replay", "dlq.jobs").Fails(1, "--to-source")

	// Replays wait for a worker, even in a group that starts at the latest record. Until it comes, they can be taken back.
	cluster.Quipu("", "group", "alter", "jobs", "--set", "share.isolation.level=read_committed", "--unset", "share.auto.offset.reset").OK()
	cluster.Quipu("", "dlq", "replay", "dlq.jobs", "0/1", "0/2").OK()
	cluster.Quipu("", "dlq", "discard", "dlq.jobs", "0/1").OK()
	awaitCommand(t, cluster, "dlq list", "dlq.jobs 2 ")
	member = shareMemberOf(cluster, "mail", deadletter.ReplayTopic("jobs", "mail"))
	acknowledgeNow(t, member, acquireValue(t, member, "c"), kgo.AckAccept)
	cluster.Quipu("", "dlq", "replay", "dlq.jobs").OK()
	acknowledgeNow(t, member, acquireValue(t, member, "d"), kgo.AckAccept)
	awaitCommand(t, cluster, "dlq list", "dlq.jobs 0 ")
}

func TestAShareGroupNamesTheRightThatItsDeadLetterLacks(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1)
	cluster.CreateTopic("mail", 1)
	cluster.Quipu("", "group", "alter", "jobs", "--set", "share.auto.offset.reset=earliest").OK()
	cluster.Quipu("a", "produce", "mail").OK()
	cluster.Quipu("ann's password\n", "user", "create", "ann").OK()
	cluster.Quipu("", "acl", "allow", "ann", "read", "--topic", "mail", "--group", "jobs").OK()
	member := cluster.ClientAs(scram.Auth{User: "ann", Pass: "ann's password"}.AsSha512Mechanism(), kgo.ShareGroup("jobs"), kgo.ConsumeTopics("mail"))
	acknowledgeNow(t, member, acquireValue(t, member, "a"), kgo.AckReject)
	awaitCommand(t, cluster, "group describe jobs", "1 for a dead letter to be written", "User:ann", "dlq.jobs")
}
