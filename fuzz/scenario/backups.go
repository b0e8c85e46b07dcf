package scenario

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
)

// Backups is a place for backups.
type Backups struct {
	URL string
	// Variables are the endpoint and the keys for S3.
	Variables []string
}

// Run starts `quipu backup` or `quipu restore` with more arguments. The cluster may be nil for a command that needs none.
func (b Backups) Run(t testing.TB, cluster *harness.Cluster, args ...string) *harness.Process {
	t.Helper()
	flag := "--from"
	if args[0] == "backup" && cluster != nil {
		flag = "--to"
	}
	cmd := harness.Command(t, slices.Concat(args, []string{flag, b.URL})...)
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(entry string) bool { return strings.HasPrefix(entry, "AWS_") }), b.Variables...)
	if cluster != nil {
		cmd.Args, cmd.Env = append(cmd.Args, "--brokers", cluster.Brokers()), append(cmd.Env, cluster.Variables()...)
	}
	return harness.Run(t, "", cmd)
}

// Saved is what `quipu backup` says of a backup.
type Saved struct {
	Backup         string
	Records, Bytes int64
	Added          int64 `json:"added_bytes"`
	// Remarks is its standard error.
	Remarks string
}

// Save takes a backup.
func (b Backups) Save(t testing.TB, cluster *harness.Cluster, flags ...string) (saved Saved) {
	t.Helper()
	run := b.Run(t, cluster, append([]string{"backup", "--json"}, flags...)...)
	if err := json.Unmarshal([]byte(run.OK()), &saved); err != nil {
		t.Fatal(err)
	}
	saved.Remarks = run.Stderr()
	return saved
}

// Held is what a client sees of a partition.
type Held struct {
	Start, End int64
	// Records has a line for each committed record. A long value is there as its hash.
	Records []string
	// Commits are by group.
	Commits map[string]string
}

// HeldBy reads a topic's partitions with bare requests, and so takes no gap for the end.
func HeldBy(t testing.TB, cluster *harness.Cluster, topic string) (partitions []Held) {
	t.Helper()
	client := cluster.For(t).Client()
	defer client.Close()
	harness.Eventually(t, "the contents of "+topic, func() (err error) {
		partitions, err = readHeld(harness.Context(t), client, topic)
		return err
	})
	return partitions
}

func readHeld(ctx context.Context, client *kgo.Client, topic string) ([]Held, error) {
	admin := kadm.NewClient(client)
	metadata, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}).RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	starts, err := admin.ListStartOffsets(ctx, topic)
	if err != nil || starts.Error() != nil {
		return nil, fmt.Errorf("listing the starts: %w, %w", err, starts.Error())
	}
	ends, err := admin.ListCommittedOffsets(ctx, topic)
	if err != nil || ends.Error() != nil {
		return nil, fmt.Errorf("listing the ends: %w, %w", err, ends.Error())
	}
	partitions := make([]Held, len(metadata.Topics[0].Partitions))
	for _, p := range metadata.Topics[0].Partitions {
		held := Held{Start: starts[topic][p.Partition].Offset, End: ends[topic][p.Partition].Offset, Commits: map[string]string{}}
		if err := held.read(ctx, client.Broker(int(p.Leader)), &metadata.Topics[0], p.Partition); err != nil {
			return nil, err
		}
		partitions[p.Partition] = held
	}
	groups, err := admin.ListGroupsByType(ctx, []string{"classic", "consumer"})
	for name, group := range admin.FetchManyOffsets(ctx, groups.Groups()...) {
		if group.Err != nil {
			return nil, group.Err
		}
		for index, o := range group.Fetched[topic] {
			partitions[index].Commits[name] = strings.TrimSpace(fmt.Sprint(o.At, " ", o.Metadata))
		}
	}
	return partitions, err
}

func (h *Held) read(ctx context.Context, leader kmsg.Requestor, topic *kmsg.MetadataResponseTopic, index int32) error {
	for next := h.Start; next < h.End; {
		request, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes, request.IsolationLevel = index, next, 4<<20, 1
		request.Topics = []kmsg.FetchRequestTopic{{Topic: *topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		response, err := request.RequestWith(ctx, leader)
		if err != nil || len(response.Topics) == 0 {
			return fmt.Errorf("fetching: %w, %w", err, kerr.LeaderNotAvailable)
		}
		fetched, after := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: next, IsolationLevel: kgo.ReadCommitted()}, &response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		if fetched.Err != nil || after <= next {
			return fmt.Errorf("partition %d gives nothing at offset %d of %d: %w", index, next, h.End, fetched.Err)
		}
		for _, r := range fetched.Records {
			if r.Offset < h.End {
				h.Records = append(h.Records, describeHeld(r))
			}
		}
		next = after
	}
	return nil
}

func describeHeld(r *kgo.Record) string {
	show := func(field []byte) string {
		if field == nil {
			return "null"
		} else if len(field) > 100 {
			return fmt.Sprintf("%x", sha256.Sum256(field))
		}
		return fmt.Sprintf("%q", field)
	}
	line := fmt.Sprintf("%d %s=%s at %d of type %d", r.Offset, show(r.Key), show(r.Value), r.Timestamp.UnixMilli(), r.Attrs.TimestampType())
	for _, header := range r.Headers {
		line += fmt.Sprintf(" %q:%s", header.Key, show(header.Value))
	}
	return line
}

// SameHeld fails the test unless a topic of a cluster is as wanted.
func SameHeld(t testing.TB, want []Held, cluster *harness.Cluster, topic string) {
	t.Helper()
	if diff := cmp.Diff(want, HeldBy(t, cluster, topic)); diff != "" {
		t.Errorf("topic %s (-want +got):\n%.3000s", topic, diff)
	}
}

// BackupsSurviveKills kills backups, restores and both clusters' nodes at random. Meanwhile a pipeline's transactions write
// to all partitions, some are aborted, and a group commits what it has seen. Every backup that counts must be sound, and the restored cluster the source's equal.
func BackupsSurviveKills(t *testing.T, backups Backups) {
	const topic, partitions = "events", 4
	rounds, megabytes := harness.Size(3, 25), harness.Size(24, 150)
	source, target := harness.Start(t, harness.Size(1, 3)), harness.Start(t, 3)
	source.CreateTopic(topic, partitions)
	writer := source.Client(kgo.TransactionalID("writer"), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	admin := source.Admin()
	write := func(bytes int) {
		for value := make([]byte, 32<<10); bytes > 0 && t.Context().Err() == nil; bytes -= 8 * partitions * len(value) {
			_, _ = rand.Read(value) // documented never to fail
			var records []*kgo.Record
			for i := range int32(8 * partitions) {
				records = append(records, &kgo.Record{Partition: i % partitions, Value: slices.Clone(value)})
			}
			// Errors come with the kills. What was written is read from the source in the end.
			commit := writer.BeginTransaction() == nil && writer.ProduceSync(t.Context(), records...).FirstErr() == nil && mathrand.IntN(5) > 0
			if writer.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)) == nil && commit {
				_ = admin.CommitAllOffsets(t.Context(), "readers", kadm.OffsetsFromRecords(*records[len(records)-1]))
			}
		}
	}
	write(megabytes << 20 / 2)
	backups.Save(t, source)
	began := time.Now()
	backups.Save(t, source)
	killed, longest := 0, 2*time.Since(began)
	for range rounds {
		var writing sync.WaitGroup
		write(megabytes << 20 / 4 / rounds)
		writing.Go(func() { write(megabytes << 20 / 4 / rounds) })
		beside, run := backups.Run(t, source, "backup"), backups.Run(t, source, "backup")
		if time.Sleep(mathrand.N(longest)); killRun(t, run, source) {
			killed, longest = killed+1, longest*5/4
		} else {
			longest /= 2
		}
		writing.Wait()
		beside.OK()
		backups.Run(t, nil, "backup", "verify").OK()
	}
	want := HeldBy(t, source, topic)
	backups.Save(t, source)
	backups.Run(t, nil, "backup", "prune", "--older-than", "0s").OK()
	backups.Run(t, nil, "backup", "verify").OK()

	restores, watcher := 0, target.Admin()
	for round := range int64(rounds) {
		run := backups.Run(t, target, "restore")
		harness.Eventually(t, "the restore to get further", func() error {
			ends, err := watcher.ListEndOffsets(t.Context(), topic)
			if reached := ends[topic][0].Offset; run.Running() && (err != nil || reached < want[0].End*round/int64(rounds)) {
				return fmt.Errorf("it is at offset %d: %w", reached, err)
			}
			return nil
		})
		if killRun(t, run, target) {
			restores++
		}
	}
	backups.Run(t, target, "restore").OK()
	t.Logf("of %d backups and as many restores, %d and %d were killed before their end", rounds, killed, restores)
	SameHeld(t, want, target, topic)
	target.AwaitInSync(topic)
	target.Write(topic, &kgo.Record{Value: []byte("after")})
	if end := target.Ends(topic)[0]; end != want[0].End+1 || len(want[0].Records) == 0 || len(want[partitions-1].Commits) == 0 {
		t.Errorf("after a write the copy ends at %d, and the source had %d records up to %d", end, len(want[0].Records), want[0].End)
	}
}

// killRun kills a command, and most often one of several nodes a moment before. It reports whether the command was still at work.
func killRun(t *testing.T, run *harness.Process, cluster *harness.Cluster) bool {
	node, killsNode := cluster.Nodes[mathrand.IntN(len(cluster.Nodes))], len(cluster.Nodes) > 1 && mathrand.IntN(3) > 0
	if killsNode {
		node.Kill()
		time.Sleep(mathrand.N(100 * time.Millisecond))
	}
	if run.Kill(); killsNode {
		node.Start()
	}
	if run.Wait() > 0 {
		t.Fatalf("a run has failed by itself, with status %d", run.Wait())
	}
	return run.Wait() < 0
}
