package fuzz

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/sim/rig"
	"quipu/sim/world"
)

// lookUp gives "CODE: OFFSET at TIME".
func (c wireConn) lookUp(version int16, t wireTopic, partition int32, times ...int64) string {
	asked := kmsg.ListOffsetsRequestTopic{Topic: t.name}
	for _, at := range times {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: partition, Timestamp: at, CurrentLeaderEpoch: -1})
	}
	p := rig.Ask[*kmsg.ListOffsetsResponse](c.Conn, version, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}}).Topics[0].Partitions[0]
	return fmt.Sprintf("%d: %d at %d", p.ErrorCode, p.Offset, p.Timestamp)
}

func TestEachSpecialTimeIsKnownFromItsVersionOn(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.filledTopic()
	const none, start = "0: -1 at -1", "0: 0 at -1"
	for _, look := range []struct {
		time          int64
		since         int16
		filled, empty string
	}{
		{-1, 1, "0: 5 at -1", start}, {-2, 1, start, start}, {-3, 7, "0: 1 at 30", none}, {-4, 8, start, start},
		{-5, 9, none, none}, {-6, 11, none, none}, {-7, 99, "", ""},
		{0, 1, "0: 0 at 10", none}, {15, 1, "0: 1 at 30", none}, {30, 1, "0: 1 at 30", none}, {31, 1, none, none},
	} {
		for v := int16(1); v <= 11; v++ {
			want := []string{look.filled, look.empty}
			if v < look.since {
				want = []string{"35: -1 at -1", "35: -1 at -1"}
			}
			wantSame(t, fmt.Sprintf("time %d at v%d", look.time, v), []string{c.lookUp(v, topic, 0, look.time), c.lookUp(v, topic, 2, look.time)}, want)
		}
	}
	wantSame(t, "a partition named twice", c.lookUp(7, topic, 0, -1, -2), "42: -1 at -1")
	wantSame(t, "a missing partition", c.lookUp(7, topic, 9, -1), "3: -1 at -1")
	wantSame(t, "a missing topic", c.lookUp(7, missingTopic, 0, -1), "3: -1 at -1")
}

func TestAnEpochsEndIsToldOnlyForEpochsThatHaveBegun(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.filledTopic()
	for want, asked := range map[string][]kmsg.OffsetForLeaderEpochRequestTopicPartition{
		"0: epoch 0 ends at 5":    {{CurrentLeaderEpoch: -1}, {}},
		"0: epoch 0 ends at 0":    {{Partition: 2}},
		"0: epoch -1 ends at -1":  {{LeaderEpoch: -1}, {LeaderEpoch: 3}},
		"75: epoch -1 ends at -1": {{CurrentLeaderEpoch: 3}},
		"3: epoch -1 ends at -1":  {{Partition: 9}},
	} {
		for i := range asked {
			for v := int16(2); v <= 4; v++ {
				request := &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: topic.name, Partitions: asked[i : i+1]}}}
				p := rig.Ask[*kmsg.OffsetForLeaderEpochResponse](c.Conn, v, request).Topics[0].Partitions[0]
				wantSame(t, fmt.Sprintf("%+v", asked[i]), fmt.Sprintf("%d: epoch %d ends at %d", p.ErrorCode, p.LeaderEpoch, p.EndOffset), want)
			}
		}
	}
}

func TestEveryVersionOfFindCoordinatorNamesTheNode(t *testing.T) {
	c := dialLoneNode(t)
	find := func(version int16, kind int8) string {
		reply := rig.Ask[*kmsg.FindCoordinatorResponse](c.Conn, version, &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKey: "g", CoordinatorKeys: []string{"g"}})
		if version < 4 {
			return fmt.Sprintf("%d: %d %s", reply.ErrorCode, reply.NodeID, reply.Host)
		}
		return fmt.Sprintf("%d: %d %s", reply.Coordinators[0].ErrorCode, reply.Coordinators[0].NodeID, reply.Coordinators[0].Host)
	}
	for v := range int16(7) {
		wantSame(t, fmt.Sprint("a group at v", v), find(v, 0), "0: 1 n1") // Kafka would first say 15, while it makes the topic
	}
	for _, v := range []int16{3, 6} {
		wantSame(t, "an unknown kind", find(v, 9), "42: -1 ")
	}
}

func TestAVersionThatIsNotServedClosesTheConnection(t *testing.T) {
	cluster := rig.Start(t, 1)
	for _, api := range core.APIs() {
		for _, version := range []int16{api.Min - 1, api.Max + 1} {
			c := cluster.Dial(1)
			c.Send(version, api.Key.Request())
			// ApiVersions is how a client learns what is served, so it always answers.
			if _, err := c.Read(rig.Timeout); (err == nil) != (api.Key == kmsg.ApiVersions) || errors.Is(err, world.ErrTimeout) {
				t.Errorf("%s v%d: %v", api.Key.Name(), version, err)
			}
		}
	}
}

func TestDeleteRecordsMovesTheStartOnlyForwardsAndWithinTheLog(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.filledTopic()
	c.Create(rig.Topic("compacted", 1, 1, "cleanup.policy=compact"))
	deleteBefore := func(name string, offset int64) string {
		asked := kmsg.DeleteRecordsRequestTopic{Topic: name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}}
		p := rig.Ask[*kmsg.DeleteRecordsResponse](c.Conn, 2, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{asked}, TimeoutMillis: 5000}).Topics[0].Partitions[0]
		return fmt.Sprintf("%d: starts at %d", p.ErrorCode, p.LowWatermark)
	}
	wantSame(t, "past the end", deleteBefore(topic.name, 6), "1: starts at -1")
	wantSame(t, "a negative offset", deleteBefore(topic.name, -2), "1: starts at -1")
	wantSame(t, "a missing topic", deleteBefore(missingTopic.name, 0), "3: starts at -1")
	wantSame(t, "a compacted topic", deleteBefore("compacted", 0), "44: starts at -1")

	wantSame(t, "into a batch", deleteBefore(topic.name, 2), "0: starts at 2")
	wantSame(t, "backwards", deleteBefore(topic.name, 1), "0: starts at 2")
	wantSame(t, "a fetch below the start", c.fetch(12, topic.from(0, 1)), "0: 1 ends -1 []")
	wantSame(t, "a fetch at it", c.fetch(12, topic.from(0, 2)), "0: 0 ends 5 [0 3]")
	wantSame(t, "the time of a deleted record", c.lookUp(11, topic, 0, 0), "0: 2 at 20")

	wantSame(t, "everything", deleteBefore(topic.name, -1), "0: starts at 5")
	wantSame(t, "any time", c.lookUp(11, topic, 0, 0), "0: -1 at -1")
	wantSame(t, "the next write", c.produce(9, topic, batchAt(1)), "0 at 5")
}
