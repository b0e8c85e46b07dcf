package node_test

import (
	"encoding/binary"
	"io"
	"net"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
	"quipu/node/nodetest"
)

// The hot paths from socket to socket, with what one request may allocate on all
// nodes together. A request that comes alone shares no write and no message.
var hotPaths = []struct {
	name        string
	nodes       int
	request     kmsg.Request
	allocations float64
}{
	{"produce", 1, produceRequest(), 11},
	{"replicated produce", 3, produceRequest(), 60},
	{"fetch", 1, fetchRequest(), 22},
}

const hotTopic = "hot"

func TestTheHotPathsAllocateNoMoreThanTheyDid(t *testing.T) {
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties pools at random")
	}
	for _, path := range hotPaths {
		t.Run(path.name, func(t *testing.T) {
			exchange := repeater(t, path.nodes, path.request)
			// Heartbeats allocate too, and more of them fall into a slow round.
			rounds := make([]float64, 5)
			for i := range rounds {
				rounds[i] = testing.AllocsPerRun(100, exchange)
			}
			if got := slices.Min(rounds); got > path.allocations {
				t.Errorf("a request allocates %v times, want at most %v", got, path.allocations)
			}
		})
	}
}

func BenchmarkHotPaths(b *testing.B) {
	for _, path := range hotPaths {
		b.Run(path.name, func(b *testing.B) {
			exchange := repeater(b, path.nodes, path.request)
			b.ReportAllocs()
			for b.Loop() {
				exchange()
			}
		})
	}
}

// repeater gives a function that sends the request to the leader of a partition
// with a record in it, and reads the reply. It allocates nothing itself.
func repeater(t testing.TB, nodes int, request kmsg.Request) func() {
	t.Helper()
	cluster := nodetest.Start(t, nodetest.Nodes(nodes))
	cluster.CreateTopic(hotTopic, 1)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", cluster.Addrs()[cluster.Leader(hotTopic, 0)-1])
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })

	buffer := make([]byte, 4096)
	exchange := func(frame []byte) []byte {
		_, err := conn.Write(frame)
		if err == nil {
			_, err = io.ReadFull(conn, buffer[:4])
		}
		reply := buffer[:binary.BigEndian.Uint32(buffer)]
		if err == nil {
			_, err = io.ReadFull(conn, reply)
		}
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
	succeeds := func(request kmsg.Request) (frame []byte) {
		frame = new(kmsg.RequestFormatter).AppendRequest(nil, request, 1)
		const header = 5 // the correlation id, and no tagged fields
		response := request.ResponseKind()
		if err := response.ReadFrom(exchange(frame)[header:]); err != nil || !movedRecords(response) {
			t.Fatalf("got %+v, %v", response, err)
		}
		return frame
	}
	succeeds(produceRequest())
	frame := succeeds(request)
	return func() { exchange(frame) }
}

func movedRecords(response kmsg.Response) bool {
	if fetched, ok := response.(*kmsg.FetchResponse); ok {
		return len(fetched.Topics[0].Partitions[0].RecordBatches) > 0
	}
	return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode == 0
}

func produceRequest() kmsg.Request {
	batch := record.Build(record.PlainHeader(), []record.Record{{Value: make([]byte, 100)}})
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: hotTopic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Bytes}}},
	}}
}

func fetchRequest() kmsg.Request {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.MinBytes, request.MaxWaitMillis = 12, -1, 1, 30_000
	request.Topics = []kmsg.FetchRequestTopic{{Topic: hotTopic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return request
}
