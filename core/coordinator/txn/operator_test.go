package txn_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/sim/rig"
)

func TestEveryReplicaDescribesItsProducers(t *testing.T) {
	b := start(t, 3)
	p := b.newProducer(true, time.Minute)
	p.put(0, "open")
	b.Dial(1).Create(kmsg.CreateTopicsRequestTopic{Topic: "on-one", NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1}}}})
	b.World.RunFor(time.Second)
	describe := func(node ids.Node, topic string) string {
		request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
		result := rig.Ask[*kmsg.DescribeProducersResponse](b.Dial(node), 0, request).Topics[0].Partitions[0]
		text := fmt.Sprint(result.ErrorCode)
		for _, producer := range result.ActiveProducers {
			text += fmt.Sprintf(", %d open at %d", producer.ProducerID, producer.CurrentTxnStartOffset)
		}
		return text
	}
	for node := range ids.Node(3) {
		b.want(host(node+1), describe(node+1, "t"), fmt.Sprintf("0, %d open at 0", p.id))
	}
	b.want("a node without a replica", describe(2, "on-one"), "6")
	b.want("a missing topic", describe(2, "missing"), "3")
}
