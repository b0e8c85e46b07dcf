package harness

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/storage/record"
)

// Write produces the records to the partitions that they name, and
// fails the test unless all are acknowledged.
func (c *Cluster) Write(topic string, records ...*kgo.Record) {
	c.t.Helper()
	client := c.Client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	if err := client.ProduceSync(Context(c.t), records...).FirstErr(); err != nil {
		c.t.Fatalf("writing to %s: %v", topic, err)
	}
}

// Ends returns the latest offset of each of the topic's partitions.
func (c *Cluster) Ends(topic string) map[int32]int64 {
	c.t.Helper()
	admin := c.Admin()
	defer admin.Close()
	ends := make(map[int32]int64)
	Eventually(c.t, "the latest offsets of "+topic, func() error {
		listed, err := admin.ListEndOffsets(Context(c.t), topic)
		if err != nil {
			return err
		}
		listed.Each(func(offset kadm.ListedOffset) { ends[offset.Partition] = offset.Offset })
		return listed.Error()
	})
	return ends
}

// Read returns all that the topic holds now, each partition's records in order.
// Under [kgo.ReadCommitted] it waits for open transactions to end.
func (c *Cluster) Read(topic string, options ...kgo.Opt) []*kgo.Record {
	c.t.Helper()
	ends := c.Ends(topic)
	maps.DeleteFunc(ends, func(_ int32, end int64) bool { return end == 0 })
	client := c.Client(append(options, kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond))...)
	defer client.Close()
	var records []*kgo.Record
	for ctx := Context(c.t); len(ends) > 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			c.t.Fatalf("reading %s up to %v, after %d records: %v", topic, ends, len(records), err)
		}
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset+1 >= ends[record.Partition] {
				delete(ends, record.Partition)
			}
		}
	}
	return records
}

// Segments returns the paths of the node's files of records for one partition,
// oldest first.
func (n *Node) Segments(topic string, partition int32) []string {
	n.t.Helper()
	metadata, err := n.Metadata(topic)
	if err != nil {
		n.t.Fatal(err)
	}
	paths, _ := fs.Glob(os.DirFS(n.Data), fmt.Sprintf("logs/*-%d-%x/*.log", partition, metadata.Topics[0].TopicID)) // the pattern is sound
	for i, path := range paths {
		paths[i] = filepath.Join(n.Data, path)
	}
	return paths
}

// Batches returns the headers of the batches in the node's files for one
// partition, each checked against its CRC. It may fail if they are being written.
func (n *Node) Batches(topic string, partition int32) ([]record.Header, error) {
	n.t.Helper()
	var headers []record.Header
	for _, path := range n.Segments(topic, partition) {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for len(data) > 0 {
			batch, err := record.Parse(data)
			if err != nil {
				return nil, fmt.Errorf("%s, %d bytes from its end: %w", path, len(data), err)
			}
			headers, data = append(headers, batch.Header), data[batch.Size:]
		}
	}
	return headers, nil
}

// AwaitSameBatches waits until every node's files hold the same batches of the
// topic: the same offsets, epochs and checksums.
func (c *Cluster) AwaitSameBatches(topic string) {
	c.t.Helper()
	for partition, end := range c.Ends(topic) {
		Eventually(c.t, fmt.Sprintf("the replicas of %s/%d to hold the same batches", topic, partition), func() error {
			want, err := c.Nodes[0].Batches(topic, partition)
			if err != nil {
				return err
			}
			if end > 0 && (len(want) == 0 || int64(want[len(want)-1].NextOffset()) != end) {
				return fmt.Errorf("the %d batches of node 1 do not end at offset %d", len(want), end)
			}
			for _, node := range c.Nodes[1:] {
				got, err := node.Batches(topic, partition)
				if err != nil {
					return err
				}
				if !slices.Equal(want, got) {
					return fmt.Errorf("(-node 1 +node %d)\n%s", node.ID, tail(cmp.Diff(want, got)))
				}
			}
			return nil
		})
	}
}
