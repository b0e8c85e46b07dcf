package upgrade

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/fuzz/harness"
)

// longAgo is the time of records whose time is checked. Their topics keep them for ever.
var longAgo = time.Date(2020, 2, 2, 0, 0, 0, 0, time.UTC)

// allCodecs are in the order of their numbers in a batch.
var allCodecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}

// codecBatch is worth compressing, and has a null and an empty key and value.
func codecBatch(codec int) []*kgo.Record {
	headers := []kgo.RecordHeader{{Key: "codec", Value: []byte{byte(codec)}}, {Key: "null"}}
	return []*kgo.Record{
		{Key: []byte("key"), Value: []byte(strings.Repeat(fmt.Sprintf("codec %d\r\n", codec), 40)), Headers: headers, Timestamp: longAgo},
		{Key: []byte{}, Timestamp: longAgo.Add(time.Second)},
		{Value: []byte{}, Timestamp: longAgo.Add(-time.Second)},
	}
}

var codecs = fact{
	name: "a batch in each codec",
	write: func(s *stage) {
		s.CreateTopic("codecs", 1, "retention.ms=-1")
		for number, codec := range allCodecs {
			client := s.Client(kgo.DefaultProduceTopic("codecs"), kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
			for _, r := range codecBatch(number) {
				client.Produce(s.ctx(), r, nil)
			}
			s.check(client.Flush(s.ctx()))
		}
	},
	find: func(s *stage) {
		describe := func(offset int64, codec int, r *kgo.Record) string {
			return fmt.Sprintf("%d in codec %d at %d: %#v %#v %q", offset, codec, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers)
		}
		var want, got []string
		for codec := range allCodecs {
			for _, r := range codecBatch(codec) {
				want = append(want, describe(int64(len(want)), codec, r))
			}
		}
		for _, r := range s.Read("codecs") {
			got = append(got, describe(r.Offset, int(r.Attrs.CompressionType()), r))
		}
		same(s.T, "the records", want, got)
	},
}

var compaction = fact{
	name: "a compacted topic with a tombstone",
	write: func(s *stage) {
		s.CreateTopic("compacted", 1, "cleanup.policy=compact", "segment.bytes=1", "min.cleanable.dirty.ratio=0")
		s.put("compacted", kgo.KeyStringRecord("a", "1"), kgo.KeyStringRecord("b", "1"), kgo.KeyStringRecord("c", "1"),
			kgo.KeyStringRecord("a", "2"), &kgo.Record{Key: []byte("b")}, kgo.KeyStringRecord("d", "1"))
		awaitCompacted(s, "2:c=1", "3:a=2", "4:b=null", "5:d=1")
	},
	find: func(s *stage) { s.holds("compacted", "2:c=1", "3:a=2", "4:b=null", "5:d=1") },
	use: func(s *stage) {
		s.put("compacted", kgo.KeyStringRecord("c", "2"), kgo.KeyStringRecord("e", "1"))
		awaitCompacted(s, "3:a=2", "4:b=null", "5:d=1", "6:c=2", "7:e=1")
	},
}

func awaitCompacted(s *stage, want ...string) {
	harness.Eventually(s.T, fmt.Sprint("compaction to leave ", want), func() error {
		if got := spell(s.Read("compacted")); !slices.Equal(want, got) {
			return fmt.Errorf("there are %v", got)
		}
		return nil
	})
}

// The start lies within a segment, and whole segments before it have gone.
const segmentsStart, segmentsEnd = 25, 60

var segments = fact{
	name: "several segments, and a start that has moved",
	write: func(s *stage) {
		s.CreateTopic("segments", 1, "retention.ms=-1", "segment.bytes=1024", "index.interval.bytes=200")
		var records []*kgo.Record
		for i := range segmentsEnd {
			records = append(records, &kgo.Record{Value: fmt.Append(nil, i), Timestamp: longAgo.Add(time.Duration(i) * time.Second)})
		}
		s.put("segments", records...)
		deleteBefore(s, "segments", segmentsStart)
		if files := s.Node(1).Segments("segments", 0); len(files) < 3 {
			s.Fatalf("there are only the segments %v", files)
		}
	},
	find: func(s *stage) {
		var want []string
		for i := segmentsStart; i < segmentsEnd; i++ {
			want = append(want, fmt.Sprintf("%d:=%d", i, i))
		}
		s.holds("segments", want...)
		admin := s.Admin()
		for second, want := range map[int]int64{0: segmentsStart, 33: 33, 50: 50, 59: 59} {
			listed, err := admin.ListOffsetsAfterMilli(s.ctx(), longAgo.Add(time.Duration(second)*time.Second).UnixMilli(), "segments")
			s.check(err, listed.Error())
			same(s.T, fmt.Sprint("the offset at second ", second), want, listed["segments"][0].Offset)
		}
	},
}

func deleteBefore(s *stage, topic string, offset int64) {
	deleted, err := s.Admin().DeleteRecords(s.ctx(), kadm.OffsetsList{{Topic: topic, At: offset}}.Offsets())
	s.check(err, deleted.Error())
}

var leaderEpochs = fact{
	name: "records of two leader epochs",
	write: func(s *stage) {
		s.CreateTopic("epochs", 1)
		s.put("epochs", kgo.StringRecord("before"), kgo.StringRecord("before"))
		s.Node(1).Stop()
		s.Node(1).Start()
		s.put("epochs", kgo.StringRecord("after"))
		s.note("epochs", epochsOf(s))
	},
	find: func(s *stage) {
		epochs := noted[[]int32](s, "epochs")
		same(s.T, "the records' epochs", epochs, epochsOf(s))
		var request kadm.OffsetForLeaderEpochRequest
		request.Add("epochs", 0, epochs[0])
		ends, err := s.Admin().OffsetForLeaderEpoch(s.ctx(), request)
		s.check(err, ends["epochs"][0].Err)
		same(s.T, "the end of the first epoch", 2, ends["epochs"][0].EndOffset)
	},
	use: func(s *stage) {
		s.put("epochs", kgo.StringRecord("upgraded"))
		if epochs := epochsOf(s); len(epochs) != 4 || epochs[3] <= epochs[2] {
			s.Errorf("the records have the epochs %v", epochs)
		}
	},
}

func epochsOf(s *stage) (epochs []int32) {
	for _, r := range s.Read("epochs") {
		epochs = append(epochs, r.LeaderEpoch)
	}
	return epochs
}

// The producer's first two batches are deleted, so only a snapshot remembers them.
var idempotence = fact{
	name: "an idempotent producer's sequence numbers",
	write: func(s *stage) {
		s.CreateTopic("idempotent", 1, "segment.bytes=1")
		s.note("idempotent producer", newProducerID(s))
		for sequence := range int32(3) {
			sendAs(s, sequence, int64(sequence), nil)
		}
		deleteBefore(s, "idempotent", 2)
	},
	find: func(s *stage) {
		for sequence := range int32(3) { // retries, which get their first offsets
			sendAs(s, sequence, int64(sequence), nil)
		}
		s.holds("idempotent", "2:=sequence 2")
	},
	use: func(s *stage) {
		sendAs(s, 4, -1, kerr.OutOfOrderSequenceNumber)
		sendAs(s, 3, 3, nil)
		if id, last := newProducerID(s), noted[producer](s, "open transaction").ID; id <= last {
			s.Errorf("a new producer gets id %d, and the release had come to %d", id, last)
		}
	},
}

func newProducerID(s *stage) int64 {
	id, _, err := s.Client().ProducerID(s.ctx())
	s.check(err)
	return id
}

// sendAs sends the idempotent producer's batch of that number, and checks the answer.
func sendAs(s *stage, sequence int32, offset int64, wantErr error) {
	s.Helper()
	header := record.Header{Producer: ids.Producer(noted[int64](s, "idempotent producer")), BaseSequence: sequence}
	batch := record.Build(header, []record.Record{{Timestamp: s.now().UnixMilli(), Value: fmt.Append(nil, "sequence ", sequence)}})
	s.Leader("idempotent", 0)
	metadata, err := s.Node(1).Metadata("idempotent")
	s.check(err)
	response, err := s.Client().Broker(1).Request(s.ctx(), &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "idempotent", TopicID: metadata.Topics[0].TopicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch.Bytes}},
	}}})
	s.check(err)
	answer := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	same(s.T, fmt.Sprint("the answer to batch ", sequence), fmt.Sprint(offset, wantErr), fmt.Sprint(answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)))
}
