package core_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/protocol/auth"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

// zstdWrite has one record of that many zeros, for partition 0.
func zstdWrite(topic string, zeros int) *kmsg.ProduceRequest {
	h := record.PlainHeader()
	h.Attributes = record.Attributes(record.Zstd)
	batch := record.Build(h, []record.Record{{Timestamp: record.NoTimestamp, Value: make([]byte, zeros)}})
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Bytes}},
	}}}
}

// pipeline sends all the writes before it reads any answer.
func pipeline(t *testing.T, conn *rig.Conn, writes ...*kmsg.ProduceRequest) (answers []string) {
	t.Helper()
	for _, write := range writes {
		conn.Send(9, write)
	}
	for _, write := range writes {
		reply, err := conn.Receive(write)
		if err != nil {
			t.Fatal(err)
		}
		answer := reply.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
		if answer.ErrorCode != 0 {
			answers = append(answers, kerr.TypedErrorForCode(answer.ErrorCode).Message)
		} else {
			answers = append(answers, fmt.Sprint(answer.BaseOffset))
		}
	}
	return answers
}

func TestCompressedWritesKeepTheirOrderWhicheverInflaterTheyNeed(t *testing.T) {
	conn := rig.Start(t, 1).Dial(1)
	conn.Create(rig.Topic("t", 1, 1))
	small, large, broken := zstdWrite("t", 10), zstdWrite("t", record.MaxOrdinaryBytes), zstdWrite("t", 10)
	batch, _ := record.Parse(broken.Topics[0].Partitions[0].Records)
	batch.Bytes[record.HeaderSize]++
	batch.UpdateCRC()
	got := pipeline(t, conn, large, small, broken, large, small, small, small)
	if want := []string{"0", "1", "CORRUPT_MESSAGE", "2", "3", "4", "5"}; !slices.Equal(got, want) {
		t.Errorf("the answers are %v, want %v", got, want)
	}
}

func TestNothingIsDecompressedForAClientThatMayNotWrite(t *testing.T) {
	cluster := rig.Start(t, 1, "sasl.enabled.mechanisms=PLAIN")
	admin := cluster.DialAs(1, rig.Admin)
	admin.Create(rig.Topic("own", 1, 1))
	admin.Create(rig.Topic("other", 1, 1))
	admin.MakeUser("ann")
	admin.Grant("ann", auth.Allow("", auth.Write, auth.Topic("own")))
	conn := cluster.DialAs(1, "ann")
	send := func(topic string) (answers []string, allocatedMiB uint64) {
		wide := zstdWrite(topic, record.MaxOrdinaryBytes)
		batch, _ := record.Parse(wide.Topics[0].Partitions[0].Records)
		batch.Bytes[record.HeaderSize+5] = (27 - 10) << 3 // a window of 128 MiB
		batch.UpdateCRC()
		writes := []*kmsg.ProduceRequest{wide, zstdWrite("own", 10), wide}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		answers = pipeline(t, conn, writes...)
		runtime.ReadMemStats(&after)
		return answers, (after.TotalAlloc - before.TotalAlloc) >> 20
	}
	const denied = "TOPIC_AUTHORIZATION_FAILED"
	if answers, allocated := send("other"); !slices.Equal(answers, []string{denied, "0", denied}) || allocated >= 128 {
		t.Errorf("forbidden writes were answered with %v, and took %d MiB", answers, allocated)
	}
	if answers, allocated := send("own"); !slices.Equal(answers, []string{"1", "2", "3"}) || allocated < 128 {
		t.Errorf("allowed writes were answered with %v, and took %d MiB", answers, allocated)
	}
}

func TestAFetchSessionKeepsNoNameThatIsTooLongForATopic(t *testing.T) {
	conn := rig.Start(t, 1).Dial(1)
	fetch := func(name string, session, epoch int32) *kmsg.FetchResponse {
		request := kmsg.NewPtrFetchRequest()
		request.ReplicaID, request.SessionID, request.SessionEpoch = -1, session, epoch
		request.Topics = []kmsg.FetchRequestTopic{{Topic: name, Partitions: make([]kmsg.FetchRequestTopicPartition, 1)}}
		return rig.Ask[*kmsg.FetchResponse](conn, 12, request)
	}
	long, session := strings.Repeat("n", 250), fetch("short", 0, 0).SessionID
	if session == 0 || fetch(long, 0, 0).SessionID != 0 {
		t.Error("only the short name should have got a session")
	}
	if code := fetch(long, session, 1).ErrorCode; code != kerr.FetchSessionIDNotFound.Code {
		t.Errorf("adding the long name to a session gave code %d", code)
	}
}

func TestTransactionalIDsFillOnlyTheirMemory(t *testing.T) {
	cluster := rig.Start(t, 1, "transaction.coordinator.max.bytes=1048576", "transaction.state.log.num.partitions=1")
	conn := cluster.Dial(1)
	rig.Ask[*kmsg.FindCoordinatorResponse](conn, 3, &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: "any"})
	initialize := func(n int) error {
		request := kmsg.NewPtrInitProducerIDRequest()
		request.TransactionalID, request.TransactionTimeoutMillis = new(fmt.Sprintf("%4000d", n)), 1000
		return kerr.ErrorForCode(rig.Ask[*kmsg.InitProducerIDResponse](conn, 4, request).ErrorCode)
	}
	const fit = 1 << 20 / 4400
	for n := range fit {
		if err := initialize(n); err != nil {
			t.Fatalf("id %d: %v", n, err)
		}
	}
	for range 2 {
		if fresh, known := initialize(fit), initialize(0); !errors.Is(fresh, kerr.PolicyViolation) || known != nil {
			t.Fatalf("a new id got %v, and a known one %v", fresh, known)
		}
		cluster.Restart(1)
		conn = cluster.Dial(1)
		for range 100 {
			if initialize(0) == nil {
				break
			}
		}
	}
}

func TestTopicsWithTheSameSettingsShareADescriptionAndOthersDoNot(t *testing.T) {
	conn := rig.Start(t, 1).Dial(1)
	request := &kmsg.DescribeConfigsRequest{}
	values := []string{"1000", "2000", "1000"}
	for i, value := range values {
		conn.Create(rig.Topic(fmt.Sprint("t", i), 1, 1, "retention.ms="+value))
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: fmt.Sprint("t", i), ConfigNames: []string{"retention.ms"},
		})
	}
	for i, resource := range rig.Ask[*kmsg.DescribeConfigsResponse](conn, 4, request).Resources {
		if len(resource.Configs) != 1 || *resource.Configs[0].Value != values[i] {
			t.Errorf("topic %d is described as %+v", i, resource.Configs)
		}
	}
}
