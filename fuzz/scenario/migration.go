package scenario

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
	imported "quipu/invariants/copies"
)

// What [FillSource] makes.
var (
	SourceTopics = []string{"codecs", "payments", "profiles", "stamped", "trimmed"}
	SourceGroups = []string{"audit", "billing"}
)

// FillSource gives a cluster, Kafka or Quipu, all that a copy could get wrong. Its log cleaner must run often.
func FillSource(t *testing.T, cluster *harness.Cluster) {
	t.Helper()
	ctx, admin := harness.Context(t), cluster.Admin()
	cluster.CreateTopic("codecs", 2, "retention.ms=-1")
	cluster.CreateTopic("payments", 2)
	cluster.CreateTopic("stamped", 1, "message.timestamp.type=LogAppendTime")
	cluster.CreateTopic("trimmed", 3)
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		producer := cluster.Client(kgo.ProducerBatchCompression(codec), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		var records []*kgo.Record
		for n := range 60 {
			r := &kgo.Record{
				Topic: []string{"codecs", "stamped", "trimmed"}[n%3], Timestamp: time.UnixMilli(time.Now().UnixMilli() - int64(n%7)*1000),
				Key: [][]byte{nil, {}, {0xff, 0}, []byte("key")}[n%4], Value: [][]byte{nil, {}, fmt.Appendf(nil, "%d-%d %0300d", i, n, 0)}[min(n%5, 2)],
				Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("b")}, {Key: "h"}, {Key: "h", Value: []byte{}}}[:n%4],
			}
			if r.Topic != "stamped" {
				r.Partition = int32(n % 2)
			}
			records = append(records, r)
		}
		must(t, producer.ProduceSync(ctx, records...).FirstErr())
		producer.Close()
	}
	Transact(t, cluster, "payments", 12)
	fillCompacted(t, cluster)

	// One partition starts inside a batch, one has lost all that it had, and one never had any.
	deleted, err := admin.DeleteRecords(ctx, kadm.Offsets{"trimmed": {0: {Topic: "trimmed", At: 13}, 1: {Topic: "trimmed", Partition: 1, At: -1}}})
	must(t, err, deleted.Error())
	for i, group := range SourceGroups {
		offsets := kadm.Offsets{}
		for _, topic := range SourceTopics {
			for partition, end := range cluster.Ends(topic) {
				offsets.Add(kadm.Offset{Topic: topic, Partition: partition, At: end / int64(i+1), LeaderEpoch: -1, Metadata: "of " + group})
			}
		}
		harness.Eventually(t, "a commit", func() error { return admin.CommitAllOffsets(ctx, group, offsets) })
	}
}

// Transact has two producers end that many transactions each, which overlap in the topic's first two partitions. The last is aborted.
func Transact(t *testing.T, cluster *harness.Cluster, topic string, count int) {
	t.Helper()
	ctx := harness.Context(t)
	var producers []*kgo.Client
	for _, id := range []string{"first", "second"} {
		producer := cluster.Client(kgo.TransactionalID(topic+"-"+id), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerBatchCompression(kgo.GzipCompression())) // the one codec that every client reads without a plug-in
		defer producer.Close() //nolint:gocritic // both are needed to the end
		producers = append(producers, producer)
	}
	for round := range count {
		for _, producer := range producers {
			must(t, producer.BeginTransaction())
			var records []*kgo.Record
			for n := range 2 + round%3*20 {
				records = append(records, &kgo.Record{Partition: int32(n % 2), Key: []byte("payment"), Value: fmt.Append(nil, rand.Uint64())})
			}
			must(t, producer.ProduceSync(ctx, records...).FirstErr())
		}
		for i, producer := range producers {
			must(t, producer.EndTransaction(ctx, kgo.TransactionEndTry(round < count-1 && (round+i)%4 != 0)))
		}
	}
}

// fillCompacted leaves gaps, thinned batches and tombstones, and then stops compaction.
func fillCompacted(t *testing.T, cluster *harness.Cluster) {
	t.Helper()
	cluster.CreateTopic("profiles", 1, "cleanup.policy=compact", "segment.ms=50", "min.cleanable.dirty.ratio=0.01")
	written, rounds := 0, 0
	harness.Eventually(t, "compaction", func() error {
		var records []*kgo.Record
		for n := range 10 {
			r := &kgo.Record{Key: fmt.Append(nil, "user-", n), Value: fmt.Append(nil, written+n)}
			if n == 4 && rounds%2 == 0 {
				r.Key = fmt.Append(nil, "once-", rounds)
			} else if n == 7 {
				r.Value = nil
			}
			records = append(records, r)
		}
		cluster.Write("profiles", records...)
		written, rounds = written+len(records), rounds+1
		if kept := len(cluster.Read("profiles")); kept > written-30 {
			return fmt.Errorf("%d of %d records are there", kept, written)
		}
		return nil
	})
	altered, err := cluster.Admin().AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "min.compaction.lag.ms", Value: new("86400000")}}, "profiles")
	must(t, err, altered[0].Err)
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// Contents describes what a read_committed consumer finds in the topics: their bounds, their records and every group's commits.
func Contents(t *testing.T, cluster *harness.Cluster, topics ...string) (lines []string) {
	t.Helper()
	client := cluster.Client()
	defer client.Close()
	harness.Eventually(t, "the contents of "+strings.Join(topics, ", "), func() (err error) {
		lines, err = contents(t, client, topics)
		return err
	})
	return lines
}

func contents(t *testing.T, client *kgo.Client, topics []string) (lines []string, _ error) {
	ctx, admin := harness.Context(t), kadm.NewClient(client)
	described, err := admin.ListTopics(ctx, topics...)
	if err != nil {
		return nil, err
	}
	starts, err := admin.ListStartOffsets(ctx, topics...)
	if err != nil {
		return nil, err
	}
	for _, topic := range described.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			records, err := partitionContents(ctx, client, topic.ID, p, starts[p.Topic][p.Partition].Offset)
			if err != nil {
				return nil, err
			}
			lines = append(lines, records...)
		}
	}
	groups, err := admin.ListGroupsByType(ctx, []string{"classic", "consumer"})
	for _, group := range groups.Groups() {
		offsets, err := admin.FetchOffsets(ctx, group)
		if err != nil {
			return nil, err
		}
		for _, o := range offsets.Sorted() {
			if described.Has(o.Topic) {
				lines = append(lines, fmt.Sprintf("%s is at %d in %s-%d, with %q", group, o.At, o.Topic, o.Partition, o.Metadata))
			}
		}
	}
	return lines, err
}

func partitionContents(ctx context.Context, client *kgo.Client, id kadm.TopicID, p kadm.PartitionDetail, from int64) (lines []string, _ error) {
	for {
		request, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.Partition, from, 1<<20
		request.IsolationLevel, request.Topics = 1, []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: id, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		response, err := request.RequestWith(ctx, client.Broker(int(p.Leader)))
		if err != nil {
			return nil, err
		}
		answer := &response.Topics[0].Partitions[0]
		records, next, err := imported.Decode(answer, from)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			lines = append(lines, fmt.Sprintf("%s-%d at %d: %s", p.Topic, p.Partition, r.Offset, r.Contents))
		}
		if from = next; from >= answer.HighWatermark {
			return append(lines, fmt.Sprintf("%s-%d is from %d to %d", p.Topic, p.Partition, answer.LogStartOffset, answer.HighWatermark)), nil
		} else if len(answer.RecordBatches) == 0 {
			return nil, fmt.Errorf("%s-%d gives nothing at offset %d", p.Topic, p.Partition, from)
		}
	}
}

// AwaitSameContents waits until a copy has the [Contents] of its source.
func AwaitSameContents(t *testing.T, source, target *harness.Cluster, topics ...string) {
	t.Helper()
	harness.Eventually(t, "the copy to be like its source", func() error {
		if diff := cmp.Diff(Contents(t, source, topics...), Contents(t, target, topics...)); diff != "" {
			return fmt.Errorf("(-source +copy)\n%.3000s", diff)
		}
		return nil
	})
}

// MirrorUnderKills mirrors a topic that takes transactions, with two mirrors at once, and kills them and the target's
// nodes at random. Then it cuts over, and kills that too before it lets it finish.
func MirrorUnderKills(t *testing.T, source, target *harness.Cluster, topic string, rounds int) {
	t.Helper()
	source.CreateTopic(topic, 4)
	args := []string{"mirror", "--from", source.Brokers(), "--topics", topic}
	mirrors := []*harness.Process{target.Quipu("", args...), target.Quipu("", args...)}
	bulk := make([]*kgo.Record, 2000)
	for round := range rounds {
		for i := range bulk {
			bulk[i] = &kgo.Record{Partition: int32(2 + i%2), Value: fmt.Appendf(nil, "%d-%d %0200d", round, i, 0)}
		}
		source.Write(topic, bulk...)
		Transact(t, source, topic, 3)
		offsets := kadm.Offsets{}
		offsets.Add(kadm.Offset{Topic: topic, Partition: 2, At: int64(round * 900), LeaderEpoch: -1})
		must(t, source.Admin().CommitAllOffsets(harness.Context(t), "follower", offsets))
		time.Sleep(rand.N(300 * time.Millisecond))
		if victim := rand.IntN(2); round%2 == 0 {
			if !mirrors[victim].Running() {
				t.Fatalf("a mirror has ended by itself: %s", mirrors[victim].Stderr())
			}
			mirrors[victim].Kill()
			mirrors[victim] = target.Quipu("", args...)
		} else {
			target.Nodes[rand.IntN(len(target.Nodes))].Restart()
		}
	}
	cutover := append(args[:len(args):len(args)], "--cutover", "--quiet-period", "100ms")
	for range rounds / 4 {
		attempt := target.Quipu("", cutover...)
		time.Sleep(rand.N(500 * time.Millisecond))
		attempt.Kill()
	}
	target.Quipu("", cutover...).OK()
	for _, mirror := range mirrors {
		mirror.Kill()
	}
	if diff := cmp.Diff(Contents(t, source, topic), Contents(t, target, topic)); diff != "" {
		t.Errorf("(-source +copy)\n%.3000s", diff)
	}
	target.AwaitInSync(topic)
	target.AwaitSameBatches(topic)
}
