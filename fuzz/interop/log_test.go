//go:build interop

package interop

import (
	"os/exec"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestSourceCodeComesBackThroughKcatWithEachCodec(t *testing.T) {
	t.Parallel()
	scenario.CorpusRoundTrip(t, func(t *testing.T, cluster *harness.Cluster, topic, codec, text string) {
		harness.Run(t, text, exec.Command("kcat", "-P", "-b", cluster.Brokers(), "-t", topic, "-z", codec)).OK()
	}, func(t *testing.T, cluster *harness.Cluster, topic string) string {
		return harness.Run(t, "", exec.Command("kcat", "-C", "-b", cluster.Brokers(), "-t", topic, "-e", "-q", "-X", "check.crcs=true")).OK()
	})
}

// withEachProducer plays a scenario with Kafka's own producer and with librdkafka's.
func withEachProducer(t *testing.T, play func(*testing.T, scenario.StartProducer)) {
	t.Parallel()
	t.Run("java", func(t *testing.T) { play(t, asProducer(javaClient)) })
	t.Run("confluent-kafka", func(t *testing.T) { play(t, asProducer(confluentClient)) })
}

func TestNothingAcknowledgedIsLostWhenTheLeaderIsKilled(t *testing.T) {
	withEachProducer(t, scenario.KillTheLeader)
}

func TestNothingAcknowledgedIsLostWhenEveryNodeIsKilledAtOnce(t *testing.T) {
	withEachProducer(t, scenario.KillEveryNode)
}

func TestAProducerGoesOnWhenItsTopicIsMadeAgain(t *testing.T) {
	withEachProducer(t, scenario.RemakeTheTopic)
}
