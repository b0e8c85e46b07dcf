package process

import (
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

// kafkaTuning sets what Kafka's sample server.properties sets, but for the node's id, addresses and folder.
const kafkaTuning = `num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600

num.partitions=2
num.recovery.threads.per.data.dir=2
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1

log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
`

func TestANodeStartsWithKafkasTuningAndNamesWhatHasNoEffectInOneLine(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1)
	node := cluster.Nodes[0]
	node.Flags = append(node.Flags, "--config", harness.File(t, "\ufeff"+strings.ReplaceAll(kafkaTuning, "\n", " \r\n")))
	cluster.StartAll()
	var named []string
	for line := range strings.Lines(node.Process().Stderr()) {
		if _, names, found := strings.Cut(line, `no effect here" settings=`); found {
			named = append(named, strings.TrimSpace(names))
		}
	}
	same(t, "the settings without effect", []string{"num.io.threads,num.network.threads,num.recovery.threads.per.data.dir," +
		"share.coordinator.state.topic.min.isr,share.coordinator.state.topic.replication.factor," +
		"socket.receive.buffer.bytes,socket.request.max.bytes,socket.send.buffer.bytes"}, named)

	configs, err := cluster.Admin().DescribeBrokerConfigs(harness.Context(t), 1)
	if err != nil {
		t.Fatal(err)
	}
	shown := map[string]string{}
	for _, config := range configs[0].Configs {
		shown[config.Key] = config.MaybeValue()
	}
	for _, line := range strings.Fields(kafkaTuning) {
		name, value, _ := strings.Cut(line, "=")
		same(t, name, value, shown[name])
	}
}

func TestEachFaultOfAFileGetsALineOfItsOwn(t *testing.T) {
	t.Parallel()
	file := harness.File(t, "process.roles=broker,controller\n"+kafkaTuning+"log.dirs=/tmp/logs\nnum.replica.fetchers=0\n")
	for _, command := range []string{"serve", "cluster"} {
		p := harness.Run(t, "", harness.Command(t, command, "--data", t.TempDir(), "--config", file))
		p.Fails(1, "quipu: "+file+":1: process.roles", "\nquipu: "+file+":19: log.dirs", "\nquipu: "+file+":20: num.replica.fetchers")
		same(t, "lines", 3, strings.Count(p.Stderr(), "\n"))
	}
}

func TestATopicKeepsKafkasTuningThroughARestart(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	tuning := []string{"segment.jitter.ms=60000", "preallocate=true", "local.retention.ms=1", "max.decompressed.message.bytes=1000"}
	cluster.CreateTopic("orders", 1, tuning...)
	cluster.Quipu("", "topic", "alter", "orders", "--set", "file.delete.delay.ms=0").OK()
	cluster.Quipu("", "topic", "alter", "orders", "--set", "remote.storage.enable=true", "--set", "segment.index.bytes=3").
		Fails(1, "no tiered storage", "segment.index.bytes must be")
	cluster.Quipu("a\n", "produce", "orders").OK()
	cluster.Quipu(strings.Repeat("a", 2000)+"\n", "produce", "orders", "--compression", "gzip").Fails(1, "INVALID_RECORD")

	cluster.KillAll()
	cluster.StartAll()
	described := fields(cluster.Quipu("", "topic", "describe", "orders").OK())
	for _, setting := range append(tuning, "file.delete.delay.ms=0") {
		if !strings.Contains(described, strings.Replace(setting, "=", " ", 1)) {
			t.Errorf("%s is not in: %s", setting, described)
		}
	}
	same(t, "records", 1, len(cluster.Read("orders")))
}
