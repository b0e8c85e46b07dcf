package process

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

type describedTopic struct {
	Topic      string
	Partitions int
	Replicas   int `json:"replication_factor"`
	Health     string
	Settings   map[string]string
}

func TestATopicIsCreatedAlteredAndDeletedAsEveryNodeSeesIt(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	describe := func() []describedTopic {
		return decodeLines[describedTopic](t, cluster.Quipu("", "topic", "describe", "orders", "--json").OK())
	}
	same(t, "create", "created topic orders: 2 partitions, replication factor 3\ncreated topic bills: 2 partitions, replication factor 3\n",
		cluster.Quipu("", "topic", "create", "orders", "bills", "orders", "--partitions", "2", "--set", "retention.ms = 5000").OK())
	same(t, "list", "TOPIC   PARTITIONS  REPLICAS  HEALTH\nbills   2           3         ok\norders  2           3         ok\n",
		cluster.Quipu("", "topic", "list").OK())
	same(t, "as created", []describedTopic{{"orders", 2, 3, "ok", map[string]string{"retention.ms": "5000"}}}, describe())

	cluster.Quipu("", "topic", "alter", "orders", "--partitions", "5", "--set", "cleanup.policy=compact,delete", "--unset", "retention.ms").OK()
	altered := []describedTopic{{"orders", 5, 3, "ok", map[string]string{"cleanup.policy": "compact,delete"}}}
	same(t, "as altered", altered, describe())
	cluster.Quipu("", "topic", "alter", "orders", "--partitions", "9", "--set", "retention.ms=soon").Fails(1, "retention.ms", "INVALID_CONFIG")
	cluster.Quipu("", "topic", "alter", "orders", "--partitions", "4", "--set", "retention.ms=1").Fails(1, "can only be added")
	same(t, "after refused changes", altered, describe())

	cluster.Quipu("", "topic", "delete", "orders", "missing", "bills").Fails(1, `"missing" does not exist`)
	same(t, "the list at the end", "", cluster.Quipu("", "topic", "list").OK())
}

func TestTopicCommandsSayWhyTheyFail(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("taken", 1)
	for call, phrase := range map[string]string{
		"create taken":                       "already exists",
		"create ../x":                        "INVALID_TOPIC_EXCEPTION",
		"create new --replication-factor 2":  "INVALID_REPLICATION_FACTOR",
		"create new --set retension.ms=1":    "retention.ms",
		"describe new":                       "does not exist",
		"alter new --partitions 2":           "does not exist",
		"alter taken --unset no.such.thing ": "no.such.thing",
	} {
		cluster.Quipu("", append([]string{"topic"}, strings.Fields(call)...)...).Fails(1, phrase)
	}
	cluster.Quipu("", "topic", "create", "taken", "--if-not-exists").OK()
	cluster.Quipu("", "topic", "delete", "new", "--if-exists").OK()
}

func TestDescribeShowsWhatItCanOfATopicInTrouble(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.Quipu("", "topic", "create", "single", "--partitions", "3", "--replication-factor", "1").OK()
	cluster.Quipu("a\nb\n", "produce", "single", "--partition", "1").OK()
	cluster.Leader("single", 0).Stop()

	var text string
	harness.Eventually(t, "the partition to show as leaderless", func() error {
		if text = cluster.Quipu("", "topic", "describe", "single").OK(); !strings.Contains(text, "1 partition without a leader") {
			return errors.New(text)
		}
		return nil
	})
	rows := strings.Split(text, "\n")[3:]
	lost, kept := strings.Fields(rows[0]), strings.Fields(rows[1])
	same(t, "the leader and offsets of the lost partition", []string{"none", "?", "?"}, []string{lost[1], lost[5], lost[6]})
	same(t, "the offsets of another", []string{"0", "2"}, kept[5:])
	same(t, "what can still be read", "a\nb\n", cluster.Quipu("", "consume", "single", "--partition", "1", "--exit-at-end").OK())
	cluster.Quipu("", "consume", "single", "--exit-at-end", "--timeout", "1s").Fails(1, "partition 0", "--timeout")
	cluster.Quipu("x\n", "produce", "single", "--partition", "0", "--timeout", "2s").Fails(1, "without a leader", "wrote 0 records")
}

func TestAWrongCallIsRefusedBeforeAnyBrokerIsAsked(t *testing.T) {
	t.Parallel()
	nobody := harness.Address(harness.Ports(t, 1))
	for call, phrase := range map[string]string{
		"topic create":                             "name a topic",
		"topic create a --partitions 0":            "at least 1",
		"topic create a --set retention.ms":        "key=value",
		"topic create a --set k=1 --set k=2":       "twice",
		"topic alter a":                            "nothing to change",
		"topic alter a --set k=1 --unset k":        "both",
		"topic list --brokers nowhere":             "HOST:PORT",
		"produce a b":                              "takes one topic",
		"produce a --acks 2":                       "want one of",
		"produce a --compression brotli":           "zstd",
		"produce a --linger -1s":                   "--linger",
		"produce a --tombstones":                   "--key-separator",
		"produce a --header plain":                 "key=value",
		"produce a --input json --key-separator :": "own key",
		"consume a --from yesterday":               "earliest, latest",
		"consume a --count 0":                      "at least 1",
		"consume a --group g --partition 0":        "drop --partition",
		"consume a --isolation serializable":       "read-committed",
	} {
		harness.Run(t, "", harness.Command(t, append(strings.Fields(call), "--brokers", nobody)...)).Fails(2, phrase)
	}
	harness.Run(t, "", harness.Command(t, "topic", "list", "--brokers", nobody)).Fails(1, "no broker answers at "+nobody, "refused", "quipu serve")
}

func TestACommandWorksWhileItsFirstBrokerHangs(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "broker.session.timeout.ms=2000", "broker.heartbeat.interval.ms=200")
	cluster.CreateTopic("events", 3)
	cluster.Node(1).Pause()
	harness.Run(t, "", harness.Command(t, "topic", "list", "--brokers", cluster.Node(1).Address, "--timeout", "1s")).Fails(1, "silence")
	for partition := range int32(3) {
		cluster.Leader("events", partition)
	}
	cluster.Quipu("a\n", "produce", "events", "--timeout", "8s").OK()
	same(t, "what was written", "a\n", cluster.Quipu("", "consume", "events", "--exit-at-end", "--timeout", "8s").OK())
}

func TestDescriptionsGoOnWithoutSilentNodesAndSaySo(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("t", 3)
	cluster.AwaitInSync("t")
	cluster.Node(3).Pause()
	list := cluster.Quipu("", "node", "list", "--timeout", "5s")
	list.OK()
	if !strings.Contains(list.Stderr(), "node 3 is down") {
		t.Errorf("the list does not name the frozen node:\n%s", list.Stderr())
	}

	cluster.Node(3).Kill()
	cluster.Node(2).Kill()
	harness.Eventually(t, "a remark, once the survivor cannot be the controller", func() error {
		described := cluster.Quipu("", "topic", "describe", "t")
		if text := described.OK(); strings.Contains(text, ", ok\n") || !strings.Contains(described.Stderr(), "may be old") {
			return fmt.Errorf("the description is:\n%s%s", text, described.Stderr())
		}
		return nil
	})
}
