package process

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
)

// longestPause is the longest that a working client may wait beside a costly one. It is
// far above what is measured, since other tests share the machine.
const longestPause = 3 * time.Second

// exchange sends a frame that many times on a new connection, and gives the last reply's
// frame, or nil if the node closes the connection.
func exchange(address string, frame []byte, times int) (reply []byte) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	_, _ = conn.Write(bytes.Repeat(frame, times)) // a failure shows in the read
	for range times {
		var length int32
		if binary.Read(conn, binary.BigEndian, &length) != nil {
			return nil
		}
		reply = slices.Grow(reply[:0], int(length))[:length]
		if _, err := io.ReadFull(conn, reply); err != nil {
			return nil
		}
	}
	return reply
}

// askAtOnce sends a request on each of many connections, that many times, and gives a reply from each that stayed open.
func askAtOnce(t *testing.T, node *harness.Node, request kmsg.Request, connections, times int) (replies []kmsg.Response) {
	frame, frames := frameOf(request), make([][]byte, connections)
	var asking sync.WaitGroup
	for i := range frames {
		asking.Go(func() { frames[i] = exchange(node.Address, frame, times) })
	}
	asking.Wait()
	for _, frame := range frames {
		if frame == nil {
			continue
		}
		reply, body := request.ResponseKind(), frame[4:]
		if request.IsFlexible() {
			body = body[1:]
		}
		if err := reply.ReadFrom(body); err != nil {
			t.Fatal(err)
		}
		replies = append(replies, reply)
	}
	return replies
}

// besideAWorkingClient runs a load, and fails the test if that holds up another client's writes or fills the node's memory.
func besideAWorkingClient(t *testing.T, c *harness.Cluster, load func()) {
	t.Helper()
	client, ctx := c.Client(kgo.DefaultProduceTopic("work"), kgo.ProducerLinger(0)), t.Context()
	write := func() {
		if err := client.ProduceSync(ctx, &kgo.Record{Value: make([]byte, 1000)}).FirstErr(); err != nil && ctx.Err() == nil {
			t.Error(err)
		}
	}
	write()
	var over atomic.Bool
	longest := make(chan time.Duration, 1)
	go func() {
		var pause time.Duration
		for ; !over.Load() && ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			began := time.Now()
			write()
			pause = max(pause, time.Since(began))
		}
		longest <- pause
	}()
	load()
	over.Store(true)
	pause, peak := <-longest, peakMiB(t, c.Nodes[0].Process())
	t.Logf("the slowest write took %v, and the node held at most %d MiB", pause.Round(time.Millisecond), peak)
	if (pause > longestPause || peak > statedMiB) && !harness.Racing() {
		t.Errorf("that is over %v, or %d MiB", longestPause, statedMiB)
	}
}

// wideBatch is a few kilobytes of zstd with the widest window. Its one record has that key and 250 MiB of zeros.
func wideBatch(t *testing.T, key byte, timestamp int64) []byte {
	const mebibytes = 250
	fields := binary.AppendVarint([]byte{0, 0, 0, 2, key}, mebibytes<<20)
	var payload bytes.Buffer
	w, err := zstd.NewWriter(&payload, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	head := append(binary.AppendVarint(nil, int64(len(fields))+mebibytes<<20+1), fields...)
	for _, part := range slices.Concat([][]byte{head}, slices.Repeat([][]byte{make([]byte, 1<<20)}, mebibytes), [][]byte{{0}}) {
		if err == nil {
			_, err = w.Write(part)
		}
	}
	if err != nil || w.Close() != nil {
		t.Fatal("compressing:", err)
	}
	payload.Bytes()[5] = (27 - 10) << 3 // the frame's window
	batch := kmsg.RecordBatch{
		Length: int32(49 + payload.Len()), Magic: 2, Attributes: 4, FirstTimestamp: timestamp, MaxTimestamp: timestamp,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: payload.Bytes(),
	}
	batch.CRC = int32(crc32.Checksum(batch.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}

func produceOf(topic string, batches ...[]byte) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic}}}
	for _, batch := range batches {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Records: batch})
	}
	return request
}

func TestBatchesThatInflateFarAreWrittenSearchedAndCompactedInBoundedMemory(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "log.cleaner.backoff.ms=50")
	node, now := c.Nodes[0], time.Now().UnixMilli()
	c.CreateTopic("work", 1)
	c.CreateTopic("wide", 1)
	c.CreateTopic("plain", 1, "compression.type=uncompressed")
	c.CreateTopic("compacted", 1, "cleanup.policy=compact", "max.compaction.lag.ms=100", "min.cleanable.dirty.ratio=0")
	batch := wideBatch(t, 'k', now)
	write := func(request *kmsg.ProduceRequest, connections int, want ...error) {
		t.Helper()
		replies := askAtOnce(t, node, request, connections, 1)
		if len(replies) != connections {
			t.Fatalf("%d of %d connections were answered", len(replies), connections)
		}
		for _, reply := range replies {
			var got []error
			for _, answer := range reply.(*kmsg.ProduceResponse).Topics[0].Partitions {
				got = append(got, kerr.ErrorForCode(answer.ErrorCode))
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s answered %v, want %v", request.Topics[0].Topic, got, want)
			}
		}
	}
	besideAWorkingClient(t, c, func() {
		write(produceOf("wide", batch), 10, nil)
		write(produceOf("plain", batch), 2, kerr.MessageTooLarge)
		write(produceOf("wide", slices.Repeat([][]byte{batch}, 5)...), 1, nil, nil, nil, nil, kerr.MessageTooLarge)

		search := &kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: "wide", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: now}},
		}}}
		replies := askAtOnce(t, node, search, 4, 1)
		if len(replies) != 4 || replies[3].(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Timestamp != now {
			t.Errorf("the look-ups by time gave %+v", replies)
		}

		write(produceOf("compacted", batch, batch), 1, nil, nil)
		harness.Eventually(t, "compaction to drop the first record", func() error {
			batches, err := node.Batches("compacted", 0)
			if err == nil && batches[0].BaseOffset == 0 && batches[0].Count > 0 {
				err = fmt.Errorf("the log has %d batches", len(batches))
			}
			return err
		})
	})
}

func TestCostlyRequestsHoldUpNoOtherClient(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1)
	node := c.Nodes[0]
	c.CreateTopic("work", 1)
	for i := range 10 {
		id := fmt.Sprint(strings.Repeat("a", 4000), i)
		if _, err := c.Client().Request(harness.Context(t), &kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}); err != nil {
			t.Fatal(err)
		}
	}
	numbers := make([]int32, 1_000_000)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	longName := strings.Repeat("n", 32_000)
	for _, load := range []struct {
		name                         string
		request                      kmsg.Request
		connections, times, answered int
	}{
		{"a long name over many partitions", &kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: longName, Partitions: numbers[:390_000]}}}, 1, 1, 0},
		{"a million partitions", &kmsg.ElectLeadersRequest{Version: 2, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "work", Partitions: numbers}}}, 4, 1, 0},
		{"a slow pattern", &kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: new(strings.Repeat("(a*){1000}", 50) + "b")}, 1, 1, 1},
		{"validations of a large topic", &kmsg.CreateTopicsRequest{Version: 7, ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "large", NumPartitions: 30_000, ReplicationFactor: 1}}}, 100, 1, 100},
		{"many descriptions at once", &kmsg.DescribeConfigsRequest{Version: 4, Resources: groupResources(300)}, 100, 2, 100},
	} {
		t.Run(load.name, func(t *testing.T) {
			besideAWorkingClient(t, c.For(t), func() {
				if replies := askAtOnce(t, node, load.request, load.connections, load.times); len(replies) != load.answered {
					t.Errorf("%d connections were answered, want %d", len(replies), load.answered)
				}
			})
		})
	}
}

func groupResources(count int) (resources []kmsg.DescribeConfigsRequestResource) {
	for i := range count {
		resources = append(resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: fmt.Sprint(i)})
	}
	return resources
}

func TestAClusterServesMorePartitionsThanItMayOpenFiles(t *testing.T) {
	t.Parallel()
	const openFiles, partitions = 256, 300
	c := harness.New(t, 3)
	for _, node := range c.Nodes {
		node.Wrapper = []string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, openFiles), "sh"}
	}
	c.StartAll()
	c.CreateTopic("many", partitions)
	writeAndRead := func(want int) {
		t.Helper()
		records := make([]*kgo.Record, partitions)
		for i := range records {
			records[i] = &kgo.Record{Partition: int32(i), Value: fmt.Appendf(nil, "%d", i)}
		}
		c.Write("many", records...)
		if got := len(c.Read("many")); got != want {
			t.Fatalf("read %d records, want %d", got, want)
		}
		c.AwaitInSync("many")
	}
	writeAndRead(partitions)
	c.KillAll()
	c.StartAll()
	writeAndRead(2 * partitions)

	// Clients that take every connection leave the files their share.
	node, client := c.Leader("many", 0), c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic("many"))
	writeToAll := func() {
		t.Helper()
		var records []*kgo.Record
		for i := range int32(partitions) {
			records = append(records, &kgo.Record{Partition: i})
		}
		if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	writeToAll()
	for range openFiles {
		conn, err := net.Dial("tcp", node.Address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	node.Process().AwaitOutput("too many are open")
	writeToAll()
	for _, node := range c.Nodes {
		if log := node.Process().Stderr(); strings.Contains(log, "too many open files") {
			t.Errorf("node %d ran out of descriptors:\n%s", node.ID, log)
		}
	}
}
