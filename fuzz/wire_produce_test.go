package fuzz

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/sim/rig"
	"quipu/sim/world"
)

func TestEveryVersionOfProduceAppendsAndKnowsAMissingPartition(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.topic(1)
	for v := int16(3); v <= 13; v++ {
		wantSame(t, fmt.Sprint("v", v), c.produce(v, topic, batchAt(1)), fmt.Sprint("0 at ", v-3))
		wantSame(t, "a partition too high", c.write(v, topic.write(9, batchAt(1))), "3 at -1")
		wantSame(t, "a negative partition", c.write(v, topic.write(-1, batchAt(1))), "3 at -1")
	}
	wantSame(t, "a missing name", c.produce(12, missingTopic, batchAt(1)), "3 at -1")
	wantSame(t, "a missing id", c.produce(13, missingTopic, batchAt(1)), "100 at -1")
}

func TestARecordOfACompressedBatchIsBoundedOnceDecompressed(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.topic(1, "max.decompressed.message.bytes=1000")
	with := func(codec record.Codec, valueBytes int) []byte {
		header := record.PlainHeader()
		header.Attributes = record.Attributes(codec)
		return record.Build(header, []record.Record{{Value: make([]byte, valueBytes)}, {Offset: 1, Value: make([]byte, 900)}}).Bytes
	}
	// A record's other fields take 7 bytes here.
	for i, codec := range []record.Codec{record.Gzip, record.Snappy, record.LZ4, record.Zstd} {
		wantSame(t, fmt.Sprint(codec, " over the limit"), c.produce(9, topic, with(codec, 994)), "87 at -1")
		wantSame(t, fmt.Sprint(codec, " at the limit"), c.produce(9, topic, with(codec, 993)), fmt.Sprint("0 at ", 2*i))
	}
	wantSame(t, "not compressed", c.produce(9, topic, with(record.None, 2000)), "0 at 8")
}

func TestARefusedWriteAppendsNothing(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.topic(1, "max.message.bytes=200", "cleanup.policy=compact", "compression.type=uncompressed")
	with := func(attributes record.Attributes, times ...int64) []byte {
		header := record.PlainHeader()
		header.Attributes = attributes
		return batchWith(header, times...)
	}
	good := batchAt(1)
	flipped := slices.Clone(good)
	flipped[len(flipped)-2]++
	for _, write := range []struct {
		what    string
		version int16
		batch   []byte
		want    string
	}{
		{"no bytes", 9, []byte{}, "87 at -1"},
		{"two batches", 9, slices.Concat(good, good), "87 at -1"},
		{"a wrong checksum", 9, flipped, "2 at -1"},
		{"no key", 9, record.Build(record.PlainHeader(), []record.Record{{Timestamp: 1}}).Bytes, "87 at -1"},
		{"a time two hours ahead", 9, batchAt(world.Epoch + 2*time.Hour.Milliseconds()), "32 at -1"},
		{"too large", 9, batchAt(make([]int64, 20)...), "10 at -1"},
		{"too large once inflated", 9, record.Build(record.Header{Attributes: record.Attributes(record.Gzip), Producer: ids.NoProducer, ProducerEpoch: -1, BaseSequence: -1},
			[]record.Record{{Key: []byte("k"), Value: make([]byte, 500)}}).Bytes, "10 at -1"},
		{"zstd before it was allowed", 6, with(record.Attributes(record.Zstd), 1), "76 at -1"},
		{"transactional with no transactional id", 9, batchWith(record.Header{Attributes: record.Transactional}, 1), "53 at -1"},
		{"a marker", 9, record.BuildMarker(1, 0, record.Marker{}, 1).Bytes, "87 at -1"},
	} {
		wantSame(t, write.what, c.produce(write.version, topic, write.batch), write.want)
	}
	request := topic.write(0, good)
	request.Acks = 2
	wantSame(t, "acks=2", c.write(9, request), "21 at -1")
	wantSame(t, "the next good write", c.produce(9, topic, good), "0 at 0")

	rig.Ask[*kmsg.MetadataResponse](c.Conn, 13, rig.Metadata(true, "__consumer_offsets"))
	wantSame(t, "an internal topic", c.produce(9, wireTopic{name: "__consumer_offsets"}, good), "17 at -1")
}

func TestAWriteThatWaitsForNoFollowerNeedsNoTimeout(t *testing.T) {
	c := dialLoneNode(t)
	request := c.topic(1).write(0, batchAt(1))
	for i, timeout := range []int32{0, -1} {
		request.TimeoutMillis = timeout
		wantSame(t, fmt.Sprint("timeout ", timeout), c.write(9, request), fmt.Sprint("0 at ", i))
	}
}

func TestAClientThatReadsNoRepliesLearnsOfAFailureByAClosedConnection(t *testing.T) {
	c := dialLoneNode(t)
	request := missingTopic.write(0, batchAt(1))
	request.Acks = 0
	c.Send(9, request)
	_, err := c.Read(rig.Timeout)
	wantSame(t, "the connection", fmt.Sprint(err), world.ErrReset.Error())
}

func TestSequencesAndEpochsAreCheckedAsKafkaDoes(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.topic(1)
	for _, step := range []struct {
		epoch             ids.ProducerEpoch
		sequence, records int32
		want              string
	}{
		{0, 0, 2, "0 at 0"}, {0, 0, 2, "0 at 0"},
		{0, 0, 1, "45 at -1"}, {0, 1, 1, "45 at -1"}, {0, 3, 1, "45 at -1"}, // part of a batch, and a gap
		{0, 2, 1, "0 at 2"},
		{1, 3, 1, "45 at -1"}, {1, 0, 1, "0 at 3"}, // a new epoch starts at 0
		{0, 3, 1, "47 at -1"}, {0, 2, 1, "47 at -1"},
		{1, 1, 1, "0 at 4"}, {1, 2, 1, "0 at 5"}, {1, 3, 1, "0 at 6"}, {1, 4, 1, "0 at 7"}, {1, 5, 1, "0 at 8"},
		{1, 0, 1, "45 at -1"}, {1, 1, 1, "0 at 4"}, // five batches are remembered
	} {
		batch := batchWith(record.Header{Producer: 77, ProducerEpoch: step.epoch, BaseSequence: step.sequence}, make([]int64, step.records)...)
		wantSame(t, fmt.Sprint(step), c.produce(9, topic, batch), step.want)
	}
}

func TestEachIdempotentProducerGetsAnIDOfItsOwn(t *testing.T) {
	c := dialLoneNode(t)
	seen := map[int64]bool{}
	for v := range int16(6) {
		reply := rig.Ask[*kmsg.InitProducerIDResponse](c.Conn, v, kmsg.NewPtrInitProducerIDRequest())
		wantSame(t, "code, epoch, seen before", fmt.Sprint(reply.ErrorCode, reply.ProducerEpoch, seen[reply.ProducerID]), "0 0 false")
		seen[reply.ProducerID] = true
	}
	for what, request := range map[string]*kmsg.InitProducerIDRequest{
		"an id with no epoch":       {ProducerID: 3, ProducerEpoch: -1},
		"an epoch with no id":       {ProducerID: -1},
		"an empty transactional id": {TransactionalID: new(""), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1},
	} {
		reply := rig.Ask[*kmsg.InitProducerIDResponse](c.Conn, 4, request)
		wantSame(t, what, fmt.Sprint(reply.ErrorCode, reply.ProducerID, reply.ProducerEpoch), "42 -1 -1")
	}
}

// This follows KIP-951, and was not compared with Kafka, which ran as one node.
func TestAFollowerSendsWritersAndReadersToTheLeader(t *testing.T) {
	cluster := wireCluster{rig.Start(t, 3)}
	topic := wireTopic{"t", cluster.Dial(1).Create(rig.Topic("t", 1, 3))}
	leader := cluster.Broker(1).View().Image.Partition(ids.Partition{Topic: topic.id}).Leader
	cluster.Await("the follower to know the topic", func() bool { return cluster.Broker(leader%3+1).View().Image.Topic("t") != nil })
	c := cluster.Dial(leader%3 + 1)
	want := fmt.Sprintf("6: %d at n%d:9092", leader, leader)

	written := rig.Ask[*kmsg.ProduceResponse](c.Conn, 13, topic.write(0, batchAt(1)))
	w := written.Topics[0].Partitions[0]
	wantSame(t, "a write", fmt.Sprintf("%d: %d at %s:%d", w.ErrorCode, w.CurrentLeader.LeaderID, written.Brokers[0].Host, written.Brokers[0].Port), want)
	read := rig.Ask[*kmsg.FetchResponse](c.Conn, 16, topic.from(0, 0))
	r := read.Topics[0].Partitions[0]
	wantSame(t, "a read", fmt.Sprintf("%d: %d at %s:%d", r.ErrorCode, r.CurrentLeader.LeaderID, read.Brokers[0].Host, read.Brokers[0].Port), want)
	wantSame(t, "a look-up", c.lookUp(11, topic, 0, -1), "6: -1 at -1")
}
