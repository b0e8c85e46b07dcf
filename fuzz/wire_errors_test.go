package fuzz

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/sim/rig"
	"quipu/sim/world"
)

// These follow the protocol's documents and the clients' code, and were not compared with Kafka.

// batchOf has a record for each letter: k is valid, n has no key, and t is from the future.
func batchOf(codec record.Codec, letters string) []byte {
	header, records := record.PlainHeader(), make([]record.Record, len(letters))
	header.Attributes = record.Attributes(codec)
	for i, letter := range letters {
		records[i] = record.Record{Offset: ids.Offset(i), Timestamp: world.Epoch, Key: []byte("key")}
		switch letter {
		case 'n':
			records[i].Key = nil
		case 't':
			records[i].Timestamp += 2 * time.Hour.Milliseconds()
		}
	}
	return record.Build(header, records).Bytes
}

// writeEach sends one batch to each of the topic's first partitions.
func (c wireConn) writeEach(version int16, t wireTopic, batches ...[]byte) []kmsg.ProduceResponseTopicPartition {
	request := t.write(0, batches[0])
	for i, batch := range batches[1:] {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i + 1), Records: batch})
	}
	return rig.Ask[*kmsg.ProduceResponse](c.Conn, version, request).Topics[0].Partitions
}

func TestABatchRefusedForSomeOfItsRecordsListsThem(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.topic(4, "cleanup.policy=compact")
	summary := func(results []kmsg.ProduceResponseTopicPartition) (all []string) {
		for _, result := range results {
			text := fmt.Sprint(result.ErrorCode)
			for _, listed := range result.ErrorRecords {
				text += fmt.Sprintf(" %d:%.9s", listed.RelativeOffset, *listed.ErrorMessage)
			}
			all = append(all, text)
		}
		return all
	}
	for _, codec := range []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		batches := [][]byte{batchOf(codec, "knkn"), batchOf(codec, "kk"), batchOf(codec, "kkt"), batchOf(codec, "nkt")}
		want := []string{"87 1:the topic 3:the topic", "0", "32 2:timestamp", "32 0:the topic 2:timestamp"}
		wantSame(t, fmt.Sprint(codec), summary(c.writeEach(9, topic, batches...)), want)
	}
	wantSame(t, "a version without the list", summary(c.writeEach(7, topic, batchOf(record.None, "kn"))), []string{"87"})
	wantSame(t, "the next good write", c.produce(9, topic, batchOf(record.None, "k")), "0 at 0")

	var counts []string
	long, bad := batchOf(record.Zstd, strings.Repeat("k", 12_000)+"n"), batchOf(record.Zstd, strings.Repeat("n", 12_000))
	for _, result := range c.writeEach(9, topic, long, long, bad, long) {
		counts = append(counts, fmt.Sprint(result.ErrorCode, len(result.ErrorRecords)))
	}
	wantSame(t, "a reply that reaches its limit", counts, []string{"87 1", "87 1", "87 9998", "87 0"})
}

func sequenced(producer ids.Producer, sequence int32, records int) []byte {
	return batchWith(record.Header{Producer: producer, BaseSequence: sequence}, make([]int64, records)...)
}

// UNKNOWN_PRODUCER_ID would end a librdkafka producer that has retried the batch.
func TestBatchesBehindARefusedFirstOneGetAnErrorThatIsRetried(t *testing.T) {
	cluster := wireCluster{rig.Start(t, 1)}
	c, disk := cluster.Dial(1), cluster.Machine(1).Disk()
	topic := c.topic(1, "max.message.bytes=200")
	wantSame(t, "a first batch that is too large", c.produce(9, topic, sequenced(5, 0, 20)), "10 at -1")
	wantSame(t, "the one behind it", c.produce(9, topic, sequenced(5, 20, 1)), "45 at -1")
	wantSame(t, "another producer's", c.produce(9, topic, sequenced(6, 20, 1)), "59 at -1")
	wantSame(t, "a producer that starts in time", c.produce(9, topic, sequenced(7, 0, 1)), "0 at 0")

	const capacity = 1 << 20
	filler := wireTopic{"filler", c.Create(rig.Topic("filler", 1, 1, "retention.ms=-1"))}
	disk.SetCapacity(capacity)
	cluster.World.RunFor(time.Minute)
	for c.produce(9, filler, batchAt(make([]int64, 500)...)) != "56 at -1" {
		if disk.Used() >= capacity {
			t.Fatal("the node keeps no reserve")
		}
	}
	for _, batch := range [][]byte{sequenced(8, 1, 1), sequenced(8, 0, 1), sequenced(7, 1, 1), sequenced(7, 2, 1)} {
		wantSame(t, "on a full disk", c.produce(9, topic, batch), "56 at -1")
	}
	wantSame(t, "to a client that does not know that code", c.produce(3, topic, batchAt(1)), "6 at -1")

	disk.SetCapacity(0)
	cluster.World.RunFor(time.Minute)
	wantSame(t, "a second batch that is the first to find room", c.produce(9, topic, sequenced(8, 1, 1)), "45 at -1")
	wantSame(t, "the first again", c.produce(9, topic, sequenced(8, 0, 1)), "0 at 1")
	wantSame(t, "the second again", c.produce(9, topic, sequenced(8, 1, 1)), "0 at 2")
}

func TestACoordinatorThatIsLoadingDoesNotSaySoToSyncGroupOrHeartbeat(t *testing.T) {
	cluster := wireCluster{rig.Start(t, 1, "offsets.topic.num.partitions=1")}
	c := cluster.Dial(1)
	c.topic(1)
	rig.Ask[*kmsg.FindCoordinatorResponse](c.Conn, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	cluster.World.RunFor(time.Second)
	rig.Ask[*kmsg.OffsetCommitResponse](c.Conn, 8, &kmsg.OffsetCommitRequest{Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}},
	}}})
	cluster.Restart(1)
	cluster.Machine(1).DiskTime = 2 * time.Second
	c = cluster.Dial(1)
	codes := []int16{
		rig.Ask[*kmsg.SyncGroupResponse](c.Conn, 3, &kmsg.SyncGroupRequest{Group: "g", MemberID: "m"}).ErrorCode,
		rig.Ask[*kmsg.HeartbeatResponse](c.Conn, 3, &kmsg.HeartbeatRequest{Group: "g", MemberID: "m"}).ErrorCode,
		rig.Ask[*kmsg.OffsetFetchResponse](c.Conn, 7, &kmsg.OffsetFetchRequest{Group: "g"}).ErrorCode,
	}
	wantSame(t, "SyncGroup, Heartbeat, OffsetFetch", codes, []int16{kerr.RebalanceInProgress.Code, 0, kerr.CoordinatorLoadInProgress.Code})
}

func TestARequestThatIsNotServedIsLoggedAtABoundedRate(t *testing.T) {
	cluster := wireCluster{rig.Start(t, 1)}
	lines := cluster.Logged("WARN closed a connection")
	send := func(clientID string, version int16, request kmsg.Request) {
		request.SetVersion(version)
		c := cluster.Dial(1)
		c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, request, 1))
		_, err := c.Read(rig.Timeout)
		wantSame(t, "the connection", fmt.Sprint(err), world.ErrReset.Error())
	}
	for range 5 {
		send("telegraf", 3, &kmsg.FetchRequest{})
		send("streams", 0, &kmsg.StreamsGroupHeartbeatRequest{})
		send("future", 99, &kmsg.MetadataRequest{})
	}
	for _, want := range []string{"api=Fetch version=3 served=4 to 18", "client=telegraf remote=", "api=StreamsGroupHeartbeat version=0 served=none", "api=Metadata version=99"} {
		if len(*lines) != 3 || !slices.ContainsFunc(*lines, func(line string) bool { return strings.Contains(line, want) }) {
			t.Errorf("want three lines, and %q in one: %q", want, *lines)
		}
	}
	for i := range 100 {
		send(fmt.Sprint("client-", i), 3, &kmsg.FetchRequest{})
	}
	wantSame(t, "the lines after a flood", len(*lines), 10)
	cluster.World.RunFor(time.Minute)
	send(strings.Repeat("x", 30_000), 3, &kmsg.FetchRequest{})
	if last := (*lines)[len(*lines)-1]; len(last) > 500 || !strings.HasSuffix(last, "closed_so_far=116") {
		t.Errorf("a minute later, the log has %.600q", last)
	}
}
