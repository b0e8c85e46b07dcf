package fuzz

// The wire_*_test.go files hold corners of the protocol. Unless a comment says
// otherwise, what each expects is what Apache Kafka 4.4 answered. Replies are
// compared as short summaries, which begin with the error code.

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

type wireCluster struct{ *rig.Cluster }

func (c wireCluster) Dial(id ids.Node) wireConn { return wireConn{c.Cluster.Dial(id)} }

type wireConn struct{ *rig.Conn }

func dialLoneNode(t *testing.T) wireConn { return wireConn{rig.Start(t, 1).Dial(1)} }

// wireTopic has both a name and an id, since each version sends only one.
type wireTopic struct {
	name string
	id   ids.Topic
}

var missingTopic = wireTopic{"missing", ids.Topic{7}}

func (c wireConn) topic(partitions int32, settings ...string) wireTopic {
	return wireTopic{"t", c.Create(rig.Topic("t", partitions, 1, append(settings, "retention.ms=-1")...))}
}

// batchAt makes a plain batch with a record at each of the times.
func batchAt(times ...int64) []byte { return batchWith(record.PlainHeader(), times...) }

func batchWith(header record.Header, times ...int64) []byte {
	records := make([]record.Record, len(times))
	for i, at := range times {
		records[i] = record.Record{Timestamp: at, Key: []byte("key"), Value: []byte("value")}
	}
	return record.Build(header, records).Bytes
}

func (t wireTopic) write(partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 5000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}
}

// produce writes to partition 0.
func (c wireConn) produce(version int16, t wireTopic, batch []byte) string {
	return c.write(version, t.write(0, batch))
}

// write gives "CODE at OFFSET".
func (c wireConn) write(version int16, request *kmsg.ProduceRequest) string {
	p := rig.Ask[*kmsg.ProduceResponse](c.Conn, version, request).Topics[0].Partitions[0]
	return fmt.Sprintf("%d at %d", p.ErrorCode, p.BaseOffset)
}

// from fetches without a session or a wait. It takes pairs of a partition and an offset.
func (t wireTopic) from(positions ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.MaxBytes, request.SessionEpoch = -1, 1<<20, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id}}
	for i := 0; i < len(positions); i += 2 {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(positions[i]), positions[i+1], 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

// fetch gives "PARTITION: CODE ends WATERMARK [BASE OFFSETS]" for each partition.
func (c wireConn) fetch(version int16, request *kmsg.FetchRequest) string {
	return summarize(rig.Ask[*kmsg.FetchResponse](c.Conn, version, request))
}

func summarize(reply *kmsg.FetchResponse) string {
	var parts []string
	if reply.ErrorCode != 0 {
		parts = append(parts, fmt.Sprint("refused ", reply.ErrorCode))
	}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			var bases []ids.Offset
			for batch, err := record.Parse(p.RecordBatches); err == nil; batch, err = record.Parse(p.RecordBatches) {
				bases, p.RecordBatches = append(bases, batch.BaseOffset), p.RecordBatches[batch.Size:]
			}
			parts = append(parts, fmt.Sprintf("%d: %d ends %d %v", p.Partition, p.ErrorCode, p.HighWatermark, bases))
		}
	}
	return strings.Join(parts, "; ")
}
