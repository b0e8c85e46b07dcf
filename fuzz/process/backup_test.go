package process

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

func TestAnExportHasOnlyCommittedRecordsAndSaysWhatIsHeldBack(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("events", 1)
	writer := newTransactor(t, cluster, "writer")
	writer.begin("aborted").end(kgo.TryAbort)
	writer.begin("committed").end(kgo.TryCommit)
	same(t, "the export", "committed\n", cluster.Quipu("", "consume", "events", "--exit-at-end").OK())
	writer.begin("open")
	export := cluster.Quipu("", "consume", "events", "--exit-at-end")
	export.Fails(0, "still open holds back the records from offset 4")
	same(t, "the export beside an open transaction", "committed\n", export.Stdout())
}

func TestAnImportKeepsPartitionsWhereTheTopicHasThem(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	for topic, partitions := range map[string]int32{"old": 4, "wide": 6, "narrow": 2, "pinned": 4} {
		cluster.CreateTopic(topic, partitions)
	}
	cluster.Write("old", &kgo.Record{Partition: 1, Key: []byte("k"), Value: []byte("a")}, &kgo.Record{Partition: 3, Value: []byte("b")}, &kgo.Record{Value: []byte("c")})
	lines := cluster.Quipu("", "consume", "old", "--exit-at-end", "--json").OK()
	places := func(topic string) map[string]int32 {
		found := map[string]int32{}
		for _, r := range cluster.Read(topic) {
			found[string(r.Value)] = r.Partition
		}
		return found
	}
	cluster.Quipu(lines, "produce", "wide", "--input", "json").OK()
	same(t, "in more partitions", places("old"), places("wide"))
	cluster.Quipu(lines, "produce", "narrow", "--input", "json").Fails(0, "names a partition that the topic, with 2 partitions, lacks")
	same(t, "in fewer", map[string]int32{"a": 1, "b": 1, "c": 0}, places("narrow"))
	cluster.Quipu(lines, "produce", "pinned", "--input", "json", "--partition", "2").OK()
	same(t, "with --partition", map[string]int32{"a": 2, "b": 2, "c": 2}, places("pinned"))

	// A line that names no partition goes by its key, as one that --key gives does.
	cluster.Quipu(`{"key": "ada", "value": "d"}`, "produce", "wide", "--input", "json").OK()
	cluster.Quipu("e\n", "produce", "wide", "--key", "ada").OK()
	if found := places("wide"); found["d"] != found["e"] || found["d"] == 0 {
		t.Errorf("the key's records are in %v", found)
	}
}

func TestAnImportTakesBackWhatFittedOnlyCompressedOrOnlyJust(t *testing.T) {
	t.Parallel()
	const limit = 200_000
	cluster := harness.Start(t, 1, fmt.Sprint("message.max.bytes=", limit))
	noise := make([]byte, limit)
	_, _ = rand.Read(noise) // documented never to fail
	values := [][]byte{[]byte("first"), bytes.Repeat([]byte("large "), 500_000), noise[:limit-72], bytes.Repeat(noise[:100_000], 5), []byte("last")}
	cluster.CreateTopic("old", 1, "max.message.bytes=5000000")
	for _, value := range values {
		producer := cluster.Client(kgo.DefaultProduceTopic("old"), kgo.ProducerBatchMaxBytes(5_000_000))
		if err := producer.ProduceSync(harness.Context(t), &kgo.Record{Value: value}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	lines := cluster.Quipu("", "consume", "old", "--exit-at-end", "--json").OK()
	cluster.Quipu(lines, "produce", "new", "--input", "json").Fails(0, "line 2 fits", "gzip", "line 4 fits", "zstd")
	var codecs []kgo.CompressionCodecType
	for i, r := range cluster.Read("new") {
		if codecs = append(codecs, kgo.CompressionCodecType(r.Attrs.CompressionType())); !bytes.Equal(r.Value, values[i]) {
			t.Errorf("record %d has changed", i)
		}
	}
	same(t, "the codecs", []kgo.CompressionCodecType{1: kgo.CodecGzip, 3: kgo.CodecZstd, 4: kgo.CodecNone}, codecs)
	cluster.Quipu(lines, "produce", "plain", "--input", "json", "--compression", "none").Fails(1, "line 2: too long", "wrote 1 record")
	cluster.Quipu(string(values[1]), "produce", "lines", "--compression", "lz4").OK()
}

func TestRecordsThatRetentionWouldDeleteAtOnceAreRefused(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	lines := fmt.Sprintf("{\"key\": \"k\", \"value\": \"new\"}\n{\"key\": \"k\", \"value\": \"old\", \"timestamp\": %d}\n", time.Now().AddDate(0, 0, -8).UnixMilli())
	cluster.Quipu(lines, "produce", "week", "--input", "json").Fails(1, "line 2", "retention.ms", "--no-timestamps", "wrote 1 record")
	cluster.Quipu(lines, "produce", "week", "--input", "json", "--no-timestamps").OK()
	for i, setting := range []string{"retention.ms=-1", "retention.ms=864000000", "cleanup.policy=compact", "message.timestamp.type=LogAppendTime"} {
		cluster.CreateTopic(fmt.Sprint("t", i), 1, setting)
		cluster.Quipu(lines, "produce", fmt.Sprint("t", i), "--input", "json").OK()
	}
}

func TestRequestsStayWithinWhatANodeTakes(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("huge", 1, "max.message.bytes=2000000000")
	line := strings.Repeat("x", 1<<20) + "\n"
	cluster.Quipu(strings.Repeat(line, 105), "produce", "huge", "--linger", "1m").OK()
	cluster.Quipu(strings.Repeat("x", 100<<20), "produce", "huge").Fails(1, "line 1", "100 MiB")
	same(t, "the topic's end", int64(105), cluster.Ends("huge")[0])
}
