package sharefetch_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/coordinator/share"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

// queue is one node with the topic t, and the share group g, which starts at the earliest record.
type queue struct {
	*rig.Cluster
	t      *testing.T
	topic  ids.Topic
	secure bool
	// partition is the one that produce and ack act on. A fetch is of all up to last.
	partition, last int32
}

func startQueue(t *testing.T, nodeSettings []string, topicSettings ...string) *queue {
	q := &queue{Cluster: rig.Start(t, 1, append(nodeSettings, "offsets.topic.num.partitions=1")...), t: t, secure: strings.Contains(fmt.Sprint(nodeSettings), "sasl")}
	q.topic = q.admin().Create(rig.Topic("t", 1, 1, topicSettings...))
	rig.Ask[kmsg.Response](q.admin(), 4, &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"g"}})
	q.wait(time.Second)
	return q
}

func (q *queue) admin() *rig.Conn {
	if q.secure {
		return q.DialAs(1, rig.Admin)
	}
	return q.Dial(1)
}

func (q *queue) wait(d time.Duration) { q.World.RunUntil(func() bool { return false }, d) }

func (q *queue) same(what string, got, want any) {
	q.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		q.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func nameOf(code int16) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message
}

func (q *queue) alter(kind kmsg.ConfigResourceType, name string, settings ...string) string {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, setting := range settings {
		var config kmsg.IncrementalAlterConfigsRequestResourceConfig
		config.Name, config.Value = rig.Setting(setting)
		resource.Configs = append(resource.Configs, config)
	}
	request := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	return nameOf(rig.Ask[*kmsg.IncrementalAlterConfigsResponse](q.admin(), 1, request).Resources[0].ErrorCode)
}

func (q *queue) set(settings ...string) {
	q.t.Helper()
	q.same("setting the group", q.alter(kmsg.ConfigResourceTypeGroupConfig, "g", append([]string{"share.auto.offset.reset=earliest"}, settings...)...), "ok")
}

// produce writes one batch, with a record for each letter of keys. A dash stands for no key.
func (q *queue) produce(keys string, value []byte, headers ...record.RecordHeader) string {
	var records []record.Record
	for _, key := range []byte(keys) {
		r := record.Record{Timestamp: q.World.Wall(), Value: value, Headers: headers}
		if key != '-' {
			r.Key = []byte{key}
		}
		records = append(records, r)
	}
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: q.partition, Records: record.Build(record.PlainHeader(), records).Bytes}},
	}}}
	return nameOf(rig.Ask[*kmsg.ProduceResponse](q.admin(), 9, request).Topics[0].Partitions[0].ErrorCode)
}

// addPartition gives the topic its second partition.
func (q *queue) addPartition() {
	request := &kmsg.CreatePartitionsRequest{TimeoutMillis: 1000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}}
	q.same("adding a partition", nameOf(rig.Ask[*kmsg.CreatePartitionsResponse](q.admin(), 3, request).Topics[0].ErrorCode), "ok")
	q.wait(time.Second)
}

func (q *queue) in(d time.Duration) record.RecordHeader {
	return record.RecordHeader{Key: record.DeliverAtHeader, Value: fmt.Append(nil, q.World.Wall()+d.Milliseconds())}
}

func (q *queue) status() (status share.Status) {
	request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: "g"}}}
	request.UnknownTags.Set(share.StatusTag, nil)
	rig.Ask[*kmsg.DescribeShareGroupOffsetsResponse](q.admin(), 1, request).Groups[0].Topics[0].Partitions[0].UnknownTags.Each(func(_ uint32, encoded []byte) {
		q.same("decoding the status", codec.Unmarshal(encoded, &status), nil)
	})
	return status
}

// letters gives the source offset of each letter in a topic, and the length of its value.
func (q *queue) letters(topic string) (found []string) {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.Topics = -1, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, PartitionMaxBytes: 1 << 20}}}}
	for rest := rig.Ask[*kmsg.FetchResponse](q.admin(), 11, request).Topics[0].Partitions[0].RecordBatches; len(rest) > 0; {
		batch, err := record.Parse(rest)
		q.same("parsing letters", err, nil)
		for r := range batch.Records() {
			for _, h := range r.Headers {
				if h.Key == "__dlq.errors.offset" {
					found = append(found, fmt.Sprintf("%s:%d", h.Value, len(r.Value)))
				}
			}
		}
		rest = rest[batch.Size:]
	}
	return found
}

type member struct {
	*queue
	conn  *rig.Conn
	id    string
	epoch int32
}

func heartbeat(conn *rig.Conn, group, id string) string {
	return nameOf(rig.Ask[*kmsg.ShareGroupHeartbeatResponse](conn, 1, &kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: id, SubscribedTopicNames: []string{"t"}}).ErrorCode)
}

func (q *queue) join(id string) *member { return q.joinOn(q.Dial(1), id) }

func (q *queue) joinOn(conn *rig.Conn, id string) *member {
	q.t.Helper()
	q.same("joining", heartbeat(conn, "g", id), "ok")
	return &member{queue: q, conn: conn, id: id}
}

// fetch gives the acquired ranges, as FIRST-LASTxCOUNT after a + for partition 1, or an error's name.
func (m *member) fetch(most int32, wait time.Duration) string {
	var partitions []kmsg.ShareFetchRequestTopicPartition
	for index := range m.last + 1 {
		partitions = append(partitions, kmsg.ShareFetchRequestTopicPartition{Partition: index})
	}
	response := rig.Ask[*kmsg.ShareFetchResponse](m.conn, 2, &kmsg.ShareFetchRequest{
		GroupID: new("g"), MemberID: &m.id, ShareSessionEpoch: m.epoch, MaxWaitMillis: int32(wait.Milliseconds()), MaxBytes: 1 << 20, MaxRecords: most, ShareAcquireMode: 1,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topic, Partitions: partitions}},
	})
	m.epoch++
	code, ranges := response.ErrorCode, []string{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			code = cmp.Or(code, p.ErrorCode)
			for _, r := range p.AcquiredRecords {
				ranges = append(ranges, fmt.Sprintf("%s%d-%dx%d", strings.Repeat("+", int(p.Partition)), r.FirstOffset, r.LastOffset, r.DeliveryCount))
			}
		}
	}
	if code != 0 {
		return nameOf(code)
	}
	return strings.Join(ranges, " ")
}

func (m *member) ack(first, last int64, types ...int8) string {
	response := rig.Ask[*kmsg.ShareAcknowledgeResponse](m.conn, 2, &kmsg.ShareAcknowledgeRequest{
		GroupID: new("g"), MemberID: &m.id, ShareSessionEpoch: m.epoch, IsRenewAck: true,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.topic, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
			Partition:              m.partition,
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}},
		}}}},
	})
	if m.epoch++; response.ErrorCode != 0 {
		return nameOf(response.ErrorCode)
	}
	return nameOf(response.Topics[0].Partitions[0].ErrorCode)
}
