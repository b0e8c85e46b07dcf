package fetch

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"quipu/core/env"
)

func drawPartition(t *rapid.T) kmsg.FetchResponseTopicPartition {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.ErrorCode = rapid.Int32().Draw(t, "index"), rapid.Int16().Draw(t, "code")
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = rapid.Int64().Draw(t, "high"), rapid.Int64().Draw(t, "stable"), rapid.Int64().Draw(t, "start")
	p.RecordBatches = append([]byte{}, rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "records")...)
	if n := rapid.IntRange(-1, 2).Draw(t, "aborted"); n >= 0 {
		p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, n)
		for i := range n {
			p.AbortedTransactions[i].ProducerID, p.AbortedTransactions[i].FirstOffset = int64(i+7), int64(i+9)
		}
	}
	if rapid.Bool().Draw(t, "diverged") {
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 3, 4
	}
	if rapid.Bool().Draw(t, "leader hint") {
		p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = 5, 6
	}
	return p
}

func TestASplicedReplyIsWhatKmsgWouldSendAtEveryVersion(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		response := &kmsg.FetchResponse{SessionID: rapid.Int32().Draw(t, "session")}
		var sections []env.Section
		var file []byte
		for range rapid.IntRange(0, 3).Draw(t, "topics") {
			topic := kmsg.FetchResponseTopic{Topic: rapid.String().Draw(t, "name"), TopicID: [16]byte{rapid.Byte().Draw(t, "id")}}
			topic.Partitions = rapid.SliceOfN(rapid.Custom(drawPartition), 0, 3).Draw(t, "partitions")
			for _, p := range topic.Partitions {
				sections = append(sections, env.Section{Position: int64(len(file)), Length: len(p.RecordBatches)})
				file = append(file, p.RecordBatches...)
			}
			response.Topics = append(response.Topics, topic)
			response.Brokers = append(response.Brokers, kmsg.FetchResponseBroker{NodeID: 1, Host: topic.Topic, Port: 2, Rack: rapid.Ptr(rapid.String(), true).Draw(t, "rack")})
		}
		for response.Version = 4; response.Version <= response.MaxVersion(); response.Version++ {
			body, splices := encodeResponse(response, sections)
			var got []byte
			at := 0
			for _, splice := range splices {
				got = append(append(got, body[at:splice.At]...), file[splice.Section.Position:][:splice.Section.Length]...)
				at = splice.At
			}
			if diff := cmp.Diff(response.AppendTo(nil), append(got, body[at:]...)); diff != "" {
				t.Fatalf("version %d: %s", response.Version, diff)
			}
		}
	})
}
