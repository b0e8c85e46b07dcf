//go:build interop

package interop

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

const shareGroupsTool = "org.apache.kafka.tools.consumer.group.ShareGroupCommand"

func TestJavasShareConsumerAndKafkasShareGroupsToolWork(t *testing.T) {
	tools := newToolbox(t)
	cluster := tools.cluster
	cluster.CreateTopic("orders", 1)
	var records []*kgo.Record
	for _, value := range []string{"accept", "release", "renew", "reject", "accept"} {
		records = append(records, &kgo.Record{Key: []byte("key"), Value: []byte(value)})
	}
	cluster.Write("orders", records...)
	consume := func(count string) string {
		return harness.Run(t, "", java(t, "Queue", cluster.Brokers(), "orders", "jobs", count)).OK()
	}
	tools.expect(configsTool, "--entity-type groups --entity-name jobs --alter --add-config share.auto.offset.reset=earliest,share.ordering=key", "Completed updating")
	scenario.SameText(t, "0 1 accept\n1 1 release\n1 2 accept\n2 1 renew\n2 1 accept\n3 1 reject\n4 1 accept\n", consume("5"))
	if letters := cluster.Read("dlq.jobs"); len(letters) != 1 || string(letters[0].Value) != "reject" {
		t.Errorf("the dead letters are %v", letters)
	}
	tools.expect(shareGroupsTool, "--list --state", "jobs Empty")
	tools.expect(shareGroupsTool, "--reset-offsets --group jobs --topic orders --to-earliest --execute", "jobs orders 0 0")
	tools.expect(shareGroupsTool, "--describe --group jobs", "jobs orders 0 0 5")
	tools.expect(shareGroupsTool, "--delete-offsets --group jobs --topic orders", "orders Successful")
	tools.expect(shareGroupsTool, "--delete --group jobs", "was successful")
}
