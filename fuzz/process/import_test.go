package process

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestAnImportTakesVastGapsAndRefusesBatchesThatAreOutOfPlace(t *testing.T) {
	t.Parallel()
	const far = ids.Offset(1) << 50
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("copy", 1, "quipu.import.state=importing", "max.message.bytes=50", "compression.type=lz4")
	cluster.CreateTopic("open", 1)
	client := cluster.Client()
	send := func(topic string, from, to, start ids.Offset, batches ...[]byte) (ids.Offset, error) {
		leader := cluster.Leader(topic, 0)
		metadata, err := leader.Metadata(topic)
		if err != nil {
			t.Fatal(err)
		}
		request, chunk := imports.NewRequest(60_000), imports.Chunk{From: imports.Beginning, To: imports.Beginning, LogStart: start, Batches: slices.Concat(batches...)}
		chunk.From.Offset, chunk.To.Offset = from, to
		imports.AddChunk(request, topic, ids.Partition{Topic: metadata.Topics[0].TopicID}, chunk)
		response, err := request.RequestWith(t.Context(), client.Broker(int(leader.ID)))
		if err != nil {
			t.Fatal(err)
		}
		position, _ := imports.PositionOf(&response.Topics[0].Partitions[0])
		return position.Offset, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	}
	batch := func(codec record.Codec, next ids.Offset, offsets ...ids.Offset) []byte {
		var records []record.Record
		for _, offset := range offsets { // a producer could write neither this time nor this header
			records = append(records, record.Record{Offset: offset, Timestamp: 1 << 45, Value: []byte("v"), Headers: []record.RecordHeader{{Key: record.DeliverAtHeader}}})
		}
		b := record.BuildAtOffsets(record.Header{Attributes: record.Attributes(codec)}, records, next)
		b.MarkImported(ids.NoEpoch)
		return b.Bytes
	}
	sound := batch(record.None, 3, 1, 2)
	for name, c := range map[string]struct {
		batches [][]byte
		want    error
	}{
		"twice":                {[][]byte{sound, sound}, kerr.InvalidRecord},
		"past the chunk's end": {[][]byte{batch(record.None, 11, 10)}, kerr.InvalidRecord},
		"out of order":         {[][]byte{batch(record.None, 9, 1, 5, 3)}, kerr.InvalidRecord},
		"and compressed":       {[][]byte{sound, batch(record.Zstd, 9, 4, 6, 6)}, kerr.InvalidRecord},
		"a producer's":         {[][]byte{record.Build(record.PlainHeader(), make([]record.Record, 1)).Bytes}, kerr.InvalidRecord},
		"a marker":             {[][]byte{record.BuildMarker(1, 0, record.Marker{}, 1).Bytes}, kerr.InvalidRecord},
		"cut off":              {[][]byte{sound[:len(sound)-1]}, kerr.CorruptMessage},
	} {
		if _, err := send("copy", 0, 10, 0, c.batches...); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := send("open", 0, 3, 0, sound); !errors.Is(err, kerr.FencedStateEpoch) {
		t.Errorf("an import into an open topic gets %v", err)
	}
	for _, step := range []struct {
		from, to, start, end ids.Offset
		batch                []byte
	}{
		{1, 3, 0, 0, sound}, // it would leave a hole
		{0, 3, 0, 3, sound},
		{0, 3, 0, 3, sound}, // a retry
		{3, far + 9, 2, far + 9, batch(record.Gzip, far+5, far, far+3)},
	} {
		if end, err := send("copy", step.from, step.to, step.start, step.batch); err != nil || end != step.end {
			t.Fatalf("from %d to %d: it ends at %d, %v", step.from, step.to, end, err)
		}
	}
	deleted, _ := cluster.Admin().DeleteRecords(t.Context(), kadm.Offsets{"copy": {0: {Topic: "copy", At: 3}}})
	same(t, "whether DeleteRecords is refused", true, errors.Is(deleted.Error(), kerr.PolicyViolation))

	cluster.AwaitSameBatches("copy")
	cluster.KillAll()
	cluster.StartAll()
	want := []int64{2, int64(far), int64(far + 3)}
	cluster.Quipu("", "group", "alter", "queue", "--set", "share.auto.offset.reset=earliest").OK()
	for _, options := range [][]kgo.Opt{nil, {kgo.ShareGroup("queue")}} {
		var got []int64
		for consumer, ctx := cluster.Client(append(options, kgo.ConsumeTopics("copy"))...), harness.Context(t); len(got) < len(want) && ctx.Err() == nil; {
			consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, r.Offset) })
		}
		same(t, "the offsets", want, got)
	}
}

func TestACutoverLeavesAGroupThatHasMovedAloneAndCanBeForced(t *testing.T) {
	t.Parallel()
	source, target := harness.Start(t, 1), harness.Start(t, 1)
	source.Quipu(scenario.Numbers(0, 10), "produce", "orders").OK()
	for _, group := range []string{"moved", "stays"} {
		source.Quipu("", "consume", "orders", "--group", group, "--count", "4").OK()
	}
	mirrorOnce(t, source, target, "orders")
	same(t, "what the group reads in the copy", scenario.Numbers(4, 10), target.Quipu("", "consume", "orders", "--group", "moved", "--exit-at-end").OK())
	source.Quipu("", "group", "reset", "stays", "--to", "2").OK()

	open := source.Client(kgo.TransactionalID("open"))
	if err := errors.Join(open.BeginTransaction(), open.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr()); err != nil {
		t.Fatal(err)
	}
	forced := cutOver(source, target, "--force")
	if forced.OK(); !strings.Contains(forced.Stderr(), "open transaction in orders-0") || !strings.Contains(forced.Stderr(), "group moved") {
		t.Errorf("the cutover says: %s", forced.Stderr())
	}
	target.Quipu("10\n", "produce", "orders").OK()
	for group, from := range map[string]int{"moved": 10, "stays": 2} {
		same(t, "what "+group+" reads", scenario.Numbers(from, 11), target.Quipu("", "consume", "orders", "--group", group, "--exit-at-end").OK())
	}
}
