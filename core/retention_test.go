package core_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
	"quipu/sim/rig"
)

func TestRetentionIsFirstCheckedSoonAfterAStart(t *testing.T) {
	for setting, due := range map[string]time.Duration{
		"log.retention.check.interval.ms=300000": 30 * time.Second,
		"log.retention.check.interval.ms=10000":  10 * time.Second,
		"log.initial.task.delay.ms=5000":         5 * time.Second,
		"log.initial.task.delay.ms=400000":       400 * time.Second,
	} {
		cluster := rig.Start(t, 1, setting)
		c := cluster.Dial(1)
		c.Create(rig.Topic("t", 1, 1, "retention.ms=1000"))
		batch := record.Build(record.PlainHeader(), []record.Record{{Timestamp: cluster.World.Wall()}})
		rig.Ask[*kmsg.ProduceResponse](c, 9, &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 5000, Topics: []kmsg.ProduceRequestTopic{{
			Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Bytes}},
		}}})
		cluster.Restart(1)
		startAfter := func(wait time.Duration) int64 {
			cluster.World.RunFor(wait)
			return rig.Ask[*kmsg.ListOffsetsResponse](cluster.Dial(1), 1, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
				Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -2}},
			}}}).Topics[0].Partitions[0].Offset
		}
		if before, after := startAfter(due-time.Second), startAfter(2*time.Second); before != 0 || after != 1 {
			t.Errorf("with %s the log starts at %d just before %v, and at %d just after", setting, before, due, after)
		}
	}
}
