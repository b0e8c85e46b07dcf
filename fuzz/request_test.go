package fuzz

import (
	"encoding/binary"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/core/protocol/wire"
	"quipu/core/storage/record"
	"quipu/sim/rig"
	"quipu/sim/world"
)

// FuzzRequest holds that any frame is answered or hung up on, in bounded memory,
// and that the broker goes on serving another client, and starts again afterwards.
func FuzzRequest(f *testing.F) {
	_, target := startWithTopics(f)
	plain := newInventor(target, 1, 0)
	for _, api := range core.APIs() {
		for _, version := range []int16{api.Min, api.Max} {
			f.Add(new(kmsg.RequestFormatter).AppendRequest(nil, plain.request(api.Key, version), 1)[4:])
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		cluster, _ := startWithTopics(t)
		witness, c := cluster.Dial(1), cluster.Dial(1)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		checkOutcome(t, c, frame)
		runtime.ReadMemStats(&after)
		if used, limit := after.TotalAlloc-before.TotalAlloc, memoryFor(frame); used > limit {
			t.Fatalf("a frame of %d bytes allocated %d, and the limit is %d", len(frame), used, limit)
		}
		c.Close()
		checkUndisturbed(t, cluster, witness)
	})
}

// FuzzRequests reaches the states that take many requests to get into. It sends a
// few hundred odd but well-formed ones, which build on earlier replies.
func FuzzRequests(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		cluster, target := startWithTopics(t)
		witness, c := cluster.Dial(1), cluster.Dial(1)
		in := newInventor(target, seed, 0.02+float64(seed%4)/20)
		apis := core.APIs()
		in.rand.Shuffle(len(apis), reflect.Swapper(apis))
		apis = apis[:len(apis)/(1+int(seed%3))] // fewer APIs meet one another more often
		for range 400 {
			api := pick(in, apis...)
			request := in.request(api.Key, api.Min+int16(in.rand.IntN(int(api.Max-api.Min+1))))
			c.Send(request.GetVersion(), request)
			frame, err := c.Read(300 * time.Millisecond)
			if err != nil { // it was hung up on, or it waits: then it is this client that goes away
				c.Close()
				c = cluster.Dial(1)
				continue
			}
			_, response, err := rig.Decode(request, frame)
			if err != nil {
				t.Fatal(err)
			}
			in.learn(reflect.ValueOf(response).Elem(), "")
		}
		c.Close()
		cluster.World.RunFor(rig.Timeout) // for sessions and transactions to time out
		checkUndisturbed(t, cluster, witness)
	})
}

// FuzzShareRequests is FuzzRequests for a member of a share group, whose requests get anywhere only in a session and with offsets that it holds.
func FuzzShareRequests(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(seed)
	}
	keys := []kmsg.Key{
		kmsg.ShareFetch, kmsg.ShareFetch, kmsg.ShareFetch, kmsg.ShareAcknowledge, kmsg.ShareAcknowledge, kmsg.ShareGroupHeartbeat, kmsg.ShareGroupDescribe,
		kmsg.DescribeShareGroupOffsets, kmsg.AlterShareGroupOffsets, kmsg.DeleteShareGroupOffsets, kmsg.DeleteGroups, kmsg.DeleteRecords, kmsg.Produce,
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		cluster, target := startWithTopics(t)
		witness, c := cluster.Dial(1), cluster.Dial(1)
		in := newInventor(target, seed, 0.02+float64(seed%4)/40)
		in.learned["MemberID"] = reflect.ValueOf("m")
		rig.Ask[kmsg.Response](c.Conn, 1, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "t", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
				{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "share.record.lock.duration.ms", Value: new("1000")},
				{Name: "share.ordering", Value: new(pick(in, "none", "key"))},
			},
		}}})
		apis, epoch := core.APIs(), int32(0)
		for range 400 {
			key := pick(in, keys...)
			api := apis[slices.IndexFunc(apis, func(api wire.API) bool { return api.Key == key })]
			in.learned["ShareSessionEpoch"], in.learned["MemberEpoch"] = reflect.ValueOf(epoch), reflect.ValueOf(pick[int32](in, 0, 0, -1))
			in.learned["IsRenewAck"] = reflect.ValueOf(key == kmsg.ShareAcknowledge)
			request := in.request(key, api.Min+int16(in.rand.IntN(int(api.Max-api.Min+1))))
			if fetch, ok := request.(*kmsg.ShareFetchRequest); ok && in.rand.IntN(4) > 0 {
				if fetch.ForgottenTopicsData, fetch.MaxBytes, fetch.MaxRecords = nil, 1<<20, 2; epoch == 0 {
					fetch.Topics = []kmsg.ShareFetchRequestTopic{{TopicID: target.id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{}}}}
				}
			}
			c.Send(request.GetVersion(), request)
			frame, err := c.Read(300 * time.Millisecond)
			if err != nil {
				c.Close()
				c, epoch = cluster.Dial(1), 0
				continue
			}
			_, response, err := rig.Decode(request, frame)
			if err != nil {
				t.Fatal(err)
			}
			if key == kmsg.ShareFetch || key == kmsg.ShareAcknowledge {
				if epoch++; reflect.ValueOf(response).Elem().FieldByName("ErrorCode").Int() != 0 {
					epoch = 0
				}
			}
			learnAcquired(in.learned, response)
		}
		c.Close()
		cluster.World.RunFor(rig.Timeout)
		checkUndisturbed(t, cluster, witness)
	})
}

// learnAcquired has later acknowledgements name the offsets that a ShareFetch was given.
func learnAcquired(learned map[string]reflect.Value, response kmsg.Response) {
	if fetched, ok := response.(*kmsg.ShareFetchResponse); ok && len(fetched.Topics) > 0 {
		for _, acquired := range fetched.Topics[0].Partitions[0].AcquiredRecords {
			learned["FirstOffset"], learned["LastOffset"] = reflect.ValueOf(acquired.FirstOffset), reflect.ValueOf(acquired.LastOffset)
		}
	}
}

func checkUndisturbed(t *testing.T, cluster wireCluster, witness wireConn) {
	cluster.Await("every frame to be released", func() bool { return cluster.Machine(1).UnreleasedFrames() == 0 })
	bystander := wireTopic{name: bystanderTopic}
	wantSame(t, "the other client's write", witness.produce(9, bystander, batchAt(1)), "0 at 0")
	cluster.Restart(1)
	cluster.World.RunFor(time.Second) // for logs to be recovered and coordinators to load
	wantSame(t, "the other client's read", cluster.Dial(1).fetch(12, bystander.from(0, 0)), "0: 0 ends 1 [0]")
}

// bystanderTopic has a name that no mutation will hit on.
const bystanderTopic = "bystander-7f3a9c1e5b"

func startWithTopics(t testing.TB) (wireCluster, wireTopic) {
	cluster := wireCluster{rig.Start(t, 1, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")}
	c := cluster.Dial(1)
	// A frame may change the cluster's defaults, so this topic has its own.
	c.Create(rig.Topic(bystanderTopic, 1, 1, "max.message.bytes=1000", "retention.ms=-1", "retention.bytes=-1", "message.timestamp.type=LogAppendTime"))
	target := c.topic(2)
	c.produce(9, target, batchAt(1, 2))
	rig.Ask[*kmsg.MetadataResponse](c.Conn, 13, rig.Metadata(true, "__consumer_offsets", "__transaction_state"))
	cluster.World.RunFor(100 * time.Millisecond) // for the coordinators to load
	return cluster, target
}

// checkOutcome sends the frame with a second request behind it, which tells a
// request that needs no reply from one that is stuck.
func checkOutcome(t *testing.T, c wireConn, frame []byte) {
	c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	c.Send(0, &kmsg.ApiVersionsRequest{})
	reply, err := c.Read(rig.Timeout)
	request := decodeRequest(frame)
	if fetch, ok := request.(*kmsg.FetchRequest); ok && int64(fetch.MaxWaitMillis) >= rig.Timeout.Milliseconds()/2 {
		return // it asked to wait
	}
	if errors.Is(err, world.ErrTimeout) {
		t.Fatalf("%+v got neither a reply nor a closed connection", request)
	}
	if produce, ok := request.(*kmsg.ProduceRequest); err != nil || request == nil || ok && produce.Acks == 0 {
		return
	}
	correlation, _, err := rig.Decode(request, reply)
	if err != nil {
		t.Fatal(err)
	}
	wantSame(t, "the correlation id", correlation, int32(binary.BigEndian.Uint32(frame[4:])))
}

// decodeRequest gives nil unless the frame is a served request.
func decodeRequest(frame []byte) kmsg.Request {
	const clientIDAt = 10
	if len(frame) < clientIDAt {
		return nil
	}
	number := func(at int) int16 { return int16(binary.BigEndian.Uint16(frame[at:])) }
	for _, api := range core.APIs() {
		if api.Key.Int16() != number(0) || number(2) < api.Min || number(2) > api.Max {
			continue
		}
		request := api.Key.Request()
		request.SetVersion(number(2))
		header := kbin.Reader{Src: frame[clientIDAt:]}
		header.Span(max(int(number(8)), 0))
		if request.IsFlexible() {
			wire.SkipTags(&header)
		}
		if header.Ok() && request.ReadFrom(header.Src) == nil {
			return request
		}
	}
	return nil
}

// memoryFor bounds what a frame may cause to be allocated. A few bytes can ask for
// all the partitions that a cluster holds, or inflate to the largest batch.
func memoryFor(frame []byte) uint64 {
	switch decodeRequest(frame).(type) {
	case *kmsg.CreateTopicsRequest, *kmsg.CreatePartitionsRequest, *kmsg.ProduceRequest:
		return 4 * record.MaxDecompressedBytes
	}
	return 16<<20 + 1000*uint64(len(frame))
}
