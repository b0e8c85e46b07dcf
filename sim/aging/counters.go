package aging

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/assert"
	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
	"quipu/core/env"
	"quipu/core/storage/record"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

// lastProducerEpoch is the highest that a producer is given, as in Kafka.
const lastProducerEpoch = math.MaxInt16 - 1

// counters is a partition, a transactional id and a group whose numbers are near their ends.
type counters struct {
	*stage
	p client.Partition
	// values are those that are committed in p from the offset first on.
	values []string
	first  int64
}

// passEndsOfCounters takes offsets past 2^31 or 2^32, sequence numbers past their largest, and a producer's
// epochs to their end. Billions of requests would be needed, so the logs are given what those would have left.
func (s *stage) passEndsOfCounters() {
	const id, group = prefix + "epochs", prefix + "generations"
	// A producer from before a topic was deleted may begin at any sequence number in the next of its name.
	old := s.newProducer()
	s.deleteTopic(s.createTopic("counters", 1, nil).Topic)
	c := &counters{stage: s, p: s.createTopic("counters", 1, map[string]string{"retention.ms": "-1", "segment.bytes": oneOf(s.session, "200", "100000")})}
	s.write(s.newProducer(), c.p, keyed("key", "at offset 0"))
	w := s.initTransactions(id, s.shortTimeout())
	s.commit(group, client.NoMembership, client.CommittedOffset{Partition: c.p})
	s.settle()

	s.stop(true, s.Cluster.Nodes...)
	c.first = oneOf[int64](s.session, 1<<31, 1<<32) - 1 - s.Rand().Int64N(8)
	if !c.skipOffsets() {
		c.first = 1
	}
	epochsSkipped, generation := c.skipProducerEpochs(w), c.skipGenerations(group)
	s.start(s.Cluster.Nodes...)

	end := s.listOffset(c.p, client.Latest)
	s.require(end == c.first, "the logs of %v end at offset %d, and its latest offset is %d", c.p, c.first, end)
	c.wrapSequence(old)
	if epochsSkipped {
		c.exhaustEpochs(id)
	}
	m := s.join(group, oneOf(s.session, classicConsumer, namedConsumer), c.p.Topic, patience)
	s.require(m.Epoch > generation, "group %s was at epoch %d, and its next member is given %d", group, generation, m.Epoch)
	end = s.listOffset(c.p, client.Latest)
	s.commit(group, m.Membership, client.CommittedOffset{Partition: c.p, Offset: end})
	s.leave(m)
	s.restartAny()
	got := s.fetchOffsets(group, c.p)[0].Offset
	s.require(got == end, "group %s committed offset %d, and is given %d", group, end, got)
	s.requireCommitted(c.p, c.first, c.values)
}

// skipOffsets appends batches that each span many offsets and hold one record, as compaction leaves them.
func (c *counters) skipOffsets() bool {
	const atLastOffsetDelta = 23
	state := c.state(c.p)
	for next := int64(1); next < c.first; {
		span := min(c.first-next, math.MaxInt32)
		if !c.appendToFiles(state, keyed("key", "prepared"), func(b *record.Batch) { binary.BigEndian.PutUint32(b.Bytes[atLastOffsetDelta:], uint32(span-1)) }) {
			return false
		}
		next += span
	}
	c.Counts["offsets_past_int32"]++
	return true
}

// skipProducerEpochs stores a transactional id as it would be after some 32,000 transactions.
func (c *counters) skipProducerEpochs(w *producer) bool {
	type fields = map[int]any
	const empty = 1
	epoch := lastProducerEpoch - c.Rand().IntN(3)
	status := fields{1: empty, 2: fields{1: w.ID, 2: epoch}, 3: fields{1: -1, 2: -1}, 5: c.shortTimeout().Milliseconds(), 6: -1, 7: c.Wall()}
	return c.appendBeside("__transaction_state", *w.transactionalID, record.Record{Key: codec.Marshal(fields{1: *w.transactionalID}), Value: codec.Marshal(fields{1: status})})
}

// skipGenerations stores an empty group as it would be after two billion rebalances, and gives its generation.
func (c *counters) skipGenerations(group string) int32 {
	metadata := membership.GroupMetadata{Type: membership.Classic, Epoch: math.MaxInt32 - 1000, EmptySince: c.Wall(), State: "Empty"}
	if !c.appendBeside("__consumer_offsets", group, grouprecord.Key{Kind: grouprecord.KindGroupMetadata, Group: group}.Record(metadata)) {
		return 0
	}
	return metadata.Epoch
}

// appendBeside appends a record to the partition of an internal topic whose files mention the key.
func (c *counters) appendBeside(topic, key string, r record.Record) bool {
	for _, state := range c.Watcher.Checker.LatestMetadata().Partitions {
		for _, segment := range c.Cluster.Node(state.Replicas[0]).Storage.Segments(state.ID) {
			if strings.HasPrefix(state.Name, topic) && bytes.Contains(segment.Bytes, []byte(key)) {
				return c.appendToFiles(state, r, func(*record.Batch) {})
			}
		}
	}
	return false
}

// appendToFiles appends a batch to every replica of a partition, while their nodes are stopped. It
// does nothing if one did not stop cleanly, or if they differ, as they do if a coordinator wrote meanwhile.
func (c *counters) appendToFiles(state replicas.PartitionState, r record.Record, edit func(*record.Batch)) bool {
	var last disklog.Batch
	for i, node := range state.Replicas {
		var own disklog.Batch
		for _, segment := range c.Cluster.Node(node).Storage.Segments(state.ID) {
			for _, b := range disklog.Batches(segment.Bytes) {
				own = b
			}
		}
		if !c.Faults.Status(node).StoppedCleanly || own.Size == 0 || i > 0 && (own.NextOffset != last.NextOffset || own.LeaderEpoch != last.LeaderEpoch) {
			return false
		}
		last = own
	}
	r.Timestamp = c.Wall()
	batch := record.Build(record.Header{BaseOffset: last.NextOffset, LeaderEpoch: last.LeaderEpoch, Producer: ids.NoProducer, ProducerEpoch: -1, BaseSequence: -1}, []record.Record{r})
	edit(&batch)
	batch.UpdateCRC()
	for _, node := range state.Replicas {
		n := c.Cluster.Node(node)
		segments := n.Storage.Segments(state.ID)
		active := segments[len(segments)-1]
		writeFile(n, n.Storage.Folder(state.ID), fmt.Sprintf("%020d.log", active.BaseOffset), int64(len(active.Bytes)), batch.Bytes)
	}
	return true
}

// writeFile writes into a file of a stopped node, which it creates if need be, and syncs it.
func writeFile(n *cluster.Node, folder, name string, position int64, content []byte) {
	fs, path := n.Disk().Mount(nil), strings.TrimPrefix(folder+"/"+name, "./")
	file, err := fs.Open(path)
	if errors.Is(err, env.ErrNotExist) {
		file, err = fs.Create(path)
	}
	if err == nil {
		defer file.Release()
		err = errors.Join(file.WriteAt(position, content), file.Sync(), fs.SyncFolder(folder))
	}
	if err != nil {
		assert.Failf("a sound disk takes %s: %v", path, err)
	}
}

// wrapSequence writes across the largest sequence number, after which comes 0. Retries must still be recognized.
func (c *counters) wrapSequence(w *producer) {
	w.sequence = math.MaxInt32 - c.Rand().Int32N(6)
	next, restartAt := c.first, c.Rand().IntN(10)
	for i := range 7 {
		var records []record.Record
		for range 1 + c.Rand().IntN(3) {
			c.values = append(c.values, fmt.Sprint("value ", len(c.values)))
			records = append(records, keyed("key", c.values[len(c.values)-1]))
		}
		sequence, request := w.sequence, c.produceRequest(w, c.p, records...)
		expires := c.Wall() + c.producerExpiration().Milliseconds()
		for attempt := range 2 {
			offset, _ := c.send(c.p, request)
			for ; next < offset && c.Wall() >= expires; next += int64(len(records)) {
				c.values = append(c.values, c.values[len(c.values)-len(records):]...) // A forgotten producer's retry is a new batch.
			}
			c.require(offset == next, "%v ended at offset %d, and attempt %d of the batch with sequence %d gets offset %d", c.p, next, attempt+1, sequence, offset)
			if i == restartAt && attempt == 0 {
				c.restartAny()
			}
		}
		next += int64(len(records))
		known, last := c.describeProducer(c.p, w.ID), (w.sequence-1)&math.MaxInt32
		c.require(known != nil && known.LastSequence == last || known == nil && c.Wall() >= expires, "producer %d has written up to sequence %d in %v, and is described as %+v", w.ID, last, c.p, known)
	}
	c.Counts["sequences_wrapped"]++
}

// exhaustEpochs ends transactions in every way, until the id has had to take a new producer id.
func (c *counters) exhaustEpochs(id string) {
	described := c.describeTransaction(id)
	w := &producer{Identity: client.Identity{ID: described.ProducerID, Epoch: described.ProducerEpoch}, transactionalID: &id}
	first, restartAt := w.Identity, c.Rand().IntN(8)
	for i := range 4 {
		value := fmt.Sprint("in transaction ", i)
		c.write(w, c.p, keyed("key", value))
		before := *w
		if i == restartAt {
			c.restartAny()
		}
		if c.chance(3) {
			w = c.initTransactions(id, c.shortTimeout())
		} else {
			commit := !c.chance(3)
			c.endTransaction(w, commit)
			retried := before
			c.endTransaction(&retried, commit)
			c.require(retried.Identity == w.Identity, "the end of a transaction of %v gives %v, and its retry %v", before.Identity, w.Identity, retried.Identity)
			if c.awaitMarkers(id); commit { // Until its marker is there, a partition cannot know of the next epoch.
				c.values = append(c.values, value)
			}
		}
		c.require(w.Epoch >= 0 && w.Epoch <= lastProducerEpoch && (w.ID == before.ID && w.Epoch > before.Epoch || w.ID != before.ID && before.ID == first.ID),
			"%s goes from producer and epoch %v to %v", id, before.Identity, w.Identity)
		_, err := c.send(c.p, c.produceRequest(&before, c.p, keyed("key", "too late")), kerr.InvalidProducerEpoch, kerr.ProducerFenced, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState)
		c.require(err != nil, "%s has moved on to %v, and a write of %v is taken", id, w.Identity, before.Identity)
	}
	c.require(w.ID != first.ID, "%s was at %v, and is at %v after four transactions", id, first, w.Identity)
	c.Counts["producer_epochs_exhausted"]++
}
