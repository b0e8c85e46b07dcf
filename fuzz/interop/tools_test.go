//go:build interop

package interop

import (
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// The classes behind Kafka's kafka-*.sh scripts.
const (
	topicsTool       = "org.apache.kafka.tools.TopicCommand"
	configsTool      = "org.apache.kafka.tools.ConfigCommand"
	consoleProducer  = "org.apache.kafka.tools.ConsoleProducer"
	consoleConsumer  = "org.apache.kafka.tools.consumer.ConsoleConsumer"
	getOffsetsTool   = "org.apache.kafka.tools.GetOffsetShell"
	groupsTool       = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	transactionsTool = "org.apache.kafka.tools.TransactionsCommand"
	dumpLogTool      = "org.apache.kafka.tools.DumpLogSegments"
)

// A toolbox runs Kafka's tools against one cluster.
type toolbox struct {
	t       *testing.T
	cluster *harness.Cluster
}

func newToolbox(t *testing.T) toolbox {
	t.Parallel()
	return toolbox{t, harness.Start(t, 3)}
}

func (b toolbox) start(input, class, args string) *harness.Process {
	b.t.Helper()
	return harness.Run(b.t, input, java(b.t, class, append([]string{"--bootstrap-server", b.cluster.Brokers()}, strings.Fields(args)...)...))
}

// expect runs a tool, which must succeed and print each of the phrases.
func (b toolbox) expect(class, args string, phrases ...string) {
	b.t.Helper()
	expectOutput(b.t, b.start("", class, args), phrases...)
}

// expectOutput takes any run of white space for one space. Some of the tools
// print an exception and exit with 0, so it looks for those too.
func expectOutput(t *testing.T, tool *harness.Process, phrases ...string) {
	t.Helper()
	output := strings.Join(strings.Fields(tool.OK()), " ")
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			t.Errorf("the tool did not print %q, but:\n%s", phrase, tool.Stdout())
		}
	}
	if strings.Contains(output+tool.Stderr(), "Exception") {
		t.Errorf("the tool met an exception:\n%s", tool.Stdout())
	}
}

func TestKafkasTopicsToolWorks(t *testing.T) {
	tools := newToolbox(t)
	tools.expect(topicsTool, "--create --topic orders --partitions 2 --config retention.ms=60000", "Created topic orders")
	tools.expect(topicsTool, "--alter --topic orders --partitions 3")
	tools.expect(topicsTool, "--describe --topic orders", "PartitionCount: 3 ReplicationFactor: 3", "retention.ms=60000", "Partition: 2 Leader:")
	tools.expect(topicsTool, "--list", "orders")
	tools.expect(topicsTool, "--delete --topic orders")
	tools.cluster.Quipu("", "topic", "describe", "orders").Fails(1, "does not exist")
}

func TestKafkasConfigsToolWorks(t *testing.T) {
	tools := newToolbox(t)
	tools.cluster.CreateTopic("orders", 1)
	for entity, setting := range map[string]string{
		"--entity-type topics --entity-name orders":  "max.message.bytes=2000000",
		"--entity-type brokers --entity-default":     "log.retention.ms=7200000",
		"--entity-type brokers --entity-name 1":      "log.cleaner.backoff.ms=5000",
		"--entity-type groups --entity-name billing": "consumer.session.timeout.ms=50000",
	} {
		tools.expect(configsTool, entity+" --alter --add-config "+setting, "Completed updating")
		tools.expect(configsTool, entity+" --describe", setting)
	}
	tools.expect(configsTool, "--entity-type topics --entity-name orders --alter --delete-config max.message.bytes", "Completed updating")
	expectOutput(t, tools.cluster.Quipu("", "topic", "describe", "orders", "--all"), "max.message.bytes 1048588 default", "retention.ms 7200000 cluster")
}

func TestKafkasConsoleOffsetsAndGroupsToolsWork(t *testing.T) {
	tools := newToolbox(t)
	tools.start(scenario.Numbers(0, 10), consoleProducer, "--topic orders").OK()
	scenario.SameText(t, scenario.Numbers(0, 4), tools.start("", consoleConsumer, "--topic orders --group billing --from-beginning --max-messages 4").OK())
	tools.expect(getOffsetsTool, "--topic orders", "orders:0:10")
	tools.expect(getOffsetsTool, "--topic orders --time max-timestamp", "orders:0:")
	tools.expect(groupsTool, "--describe --group billing", "billing orders 0 4 10 6")
	tools.expect(groupsTool, "--reset-offsets --group billing --topic orders --to-offset 7 --execute", "billing orders 0 7")

	member := tools.cluster.Quipu("", "consume", "orders", "--group", "billing")
	member.AwaitOutput("9\n")
	tools.expect(groupsTool, "--list --state", "billing Stable")
	member.Signal(syscall.SIGTERM)
	scenario.SameText(t, scenario.Numbers(7, 10), member.OK())
	tools.expect(groupsTool, "--delete --group billing", "was successful")

	segment := tools.cluster.Leader("orders", 0).Segments("orders", 0)[0]
	expectOutput(t, harness.Run(t, "", java(t, dumpLogTool, "--files", segment, "--print-data-log")), "isvalid: true", "payload: 9")
}

func TestKafkasTransactionsToolLooksAtEveryReplicaOfOneNode(t *testing.T) {
	tools := newToolbox(t)
	tools.cluster.CreateTopic("orders", 3)
	tools.expect(transactionsTool, "find-hanging --broker-id 1", "ProducerId")
}

func TestKeysGoToThePartitionsThatJavaChooses(t *testing.T) {
	tools := newToolbox(t)
	keys := scenario.Numbers(0, 500) + "\nnaïve\n"
	tools.cluster.CreateTopic("ours", 7)
	tools.cluster.CreateTopic("theirs", 7)
	tools.cluster.Quipu(strings.ReplaceAll(keys, "\n", ":\n"), "produce", "ours", "--key-separator", ":").OK()
	harness.Run(t, keys, javaClient(t, "produce", tools.cluster.Brokers(), "theirs")).OK()
	places := func(topic string) []string {
		records := tools.cluster.Read(topic)
		for _, record := range records {
			record.Value = nil
		}
		return asPrinted(records)
	}
	sameLines(t, "the keys' places", places("theirs"), places("ours"))
}
