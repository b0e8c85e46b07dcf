package aging

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
	"quipu/invariants/expiry"
	"quipu/sim/client"
)

// deleteHorizonBit is set in a batch's attributes once compaction has met its tombstone or marker (KIP-534).
const deleteHorizonBit = 0x40

// storedBatch finds the header of the batch at an offset in a node's files. It gives nil if no record of it is left.
func (s *stage) storedBatch(node ids.Node, p ids.Partition, offset int64) *kmsg.RecordBatch {
	for _, segment := range s.Cluster.Node(node).Storage.Segments(p) {
		for at, b := range disklog.Batches(segment.Bytes) {
			if header := new(kmsg.RecordBatch); int64(b.BaseOffset) == offset && header.ReadFrom(segment.Bytes[at:][:b.Size]) == nil && header.NumRecords > 0 {
				return header
			}
		}
	}
	return nil
}

// watchBatch watches a batch of one record in the replicas' files, for as long as it is as wanted.
// A replica that is absent keeps its copy, and holds back tombstones, until it is stale.
func (o *oldAge) watchBatch(p client.Partition, offset int64, count string, item expiry.Item, wanted func(*kmsg.RecordBatch) bool) *watchedItem {
	item.Name = fmt.Sprintf("%s at offset %d of %v", item.Name, offset, p)
	due := item.Due
	item.Due = func() time.Duration {
		if state := o.state(p); o.absent != nil && slices.Contains(state.Replicas, o.absent.ID) && !slices.Contains(state.Stale, o.absent.ID) {
			return expiry.Never
		}
		return max(due(), o.rebuiltAt)
	}
	return o.watch(&watchedItem{Item: item, count: count, mayReturn: true, look: func() (seen expiry.Sighting) {
		state := o.state(p)
		for _, node := range state.Replicas {
			b := o.storedBatch(node, state.ID, offset)
			switch has, up := b != nil && wanted(b), o.Cluster.Node(node).Up(); {
			case slices.Contains(state.ISR, node):
				seen.Present, seen.Missing = seen.Present || has, seen.Missing || !has
			case up || has && !slices.Contains(state.Stale, node): // One that is catching up may yet get the batch.
				seen.Present = true
			}
		}
		return seen
	}})
}

func anyBatch(*kmsg.RecordBatch) bool { return true }

// leaveRecords leaves a record that is kept for ever, and two that retention takes. The second comes
// after segment.ms, so it must not keep the first.
func (o *oldAge) leaveRecords(kept client.Partition) {
	o.watchBatch(kept, o.write(o.newProducer(), kept, keyed("key", "for ever")), "expired_records",
		expiry.Item{Name: "the record", Rule: "retention.ms=-1", KeptUntil: never, Due: never}, anyBatch)

	retention, segmentAge := o.offsetsRetention(), o.offsetsRetention()/4
	topicSettings := map[string]string{"segment.ms": inMilliseconds(segmentAge)}
	if retention != 7*day { // That is the default.
		topicSettings["retention.ms"] = inMilliseconds(retention)
	}
	p := o.createTopic("retained", 1, topicSettings)
	var newest interval
	write := func() {
		var offset int64
		wrote := o.timed(func() { offset = o.write(o.newProducer(), p, keyed("key", "value")) })
		newest = wrote
		o.watchBatch(p, offset, "expired_records", expiry.Item{
			Name: "the record", Rule: fmt.Sprintf("retention is %v, and segments are closed after %v", retention, segmentAge),
			KeptUntil: func() time.Duration { return wrote.sent + retention },
			Due: func() time.Duration {
				if o.rebuiltAt > wrote.answered+skew {
					return newest.answered + retention
				}
				return wrote.answered + retention
			},
		}, anyBatch)
	}
	write()
	o.actions = append(o.actions, action{o.Now() + segmentAge + 2*skew, write})
}

// compaction is the settings of a compacted topic.
type compaction struct {
	client.Partition
	// closedAfter is the age at which its active segment is closed, by segment.ms or by max.compaction.lag.ms.
	minLag, closedAfter, deleteRetention time.Duration
	lastWrite                            time.Duration
}

// leaveCompactedRecords leaves what compaction removes, twice. The second time too little of the log
// may be new for min.cleanable.dirty.ratio, and only max.compaction.lag.ms has it compacted.
func (o *oldAge) leaveCompactedRecords() {
	c := &compaction{minLag: oneOf(o.session, 0, 2*time.Hour, 5*time.Hour), closedAfter: 5 * time.Hour, deleteRetention: day}
	topicSettings := map[string]string{"cleanup.policy": "compact", "min.compaction.lag.ms": inMilliseconds(c.minLag)}
	if o.chance(2) {
		topicSettings["max.compaction.lag.ms"], topicSettings["min.cleanable.dirty.ratio"] = inMilliseconds(c.closedAfter), "0.99"
	} else {
		c.closedAfter = oneOf(o.session, time.Hour, c.closedAfter)
		topicSettings["segment.ms"], topicSettings["min.cleanable.dirty.ratio"] = inMilliseconds(c.closedAfter), "0.01"
	}
	if o.chance(2) {
		c.deleteRetention = 8 * time.Hour
		topicSettings["delete.retention.ms"] = inMilliseconds(c.deleteRetention)
	}
	c.Partition = o.createTopic("compacted", 1, topicSettings)
	o.writeForCompaction(c, "first")
	o.actions = append(o.actions, action{o.Now() + 6*time.Hour, func() { o.writeForCompaction(c, "second") }})
}

// writeForCompaction writes a value and its tombstone, an aborted transaction, and a committed one.
func (o *oldAge) writeForCompaction(c *compaction, round string) {
	var value, tombstone, aborted, final int64
	w, id := o.newProducer(), prefix+"compacted-"+round
	epoch := o.state(c.Partition).LeaderEpoch
	wrote := o.timed(func() {
		value = o.write(w, c.Partition, keyed("deleted in the "+round, "value"))
		tombstone = o.write(w, c.Partition, keyed("deleted in the "+round, ""))
		w = o.initTransactions(id, o.shortTimeout())
		aborted = o.write(w, c.Partition, keyed("kept from the "+round, "aborted"))
		o.endTransaction(w, false)
		final = o.write(w, c.Partition, keyed("kept from the "+round, "committed"))
		o.endTransaction(w, true)
		o.awaitMarkers(id)
	})
	c.lastWrite = wrote.answered
	rule := fmt.Sprintf("records are compacted at an age from %v to %v, and tombstones and markers stay for %v more", c.minLag, max(c.minLag, c.closedAfter), c.deleteRetention)
	// A later write may join the segment, and a replica that is rebuilt starts the segment's time anew.
	mayBeCompacted := func() time.Duration { return wrote.sent + c.minLag }
	isCompacted := func() time.Duration { return max(c.lastWrite, o.rebuiltAt) + max(c.minLag, c.closedAfter) }
	watch := func(name, count string, offset int64, keptUntil, due func() time.Duration, wanted func(*kmsg.RecordBatch) bool) *watchedItem {
		return o.watchBatch(c.Partition, offset, count, expiry.Item{Name: name, Rule: rule, KeptUntil: keptUntil, Due: due}, wanted)
	}
	watch("the last value of a key", "compacted_records", final, never, never, anyBatch)
	watch("the deleted value", "compacted_records", value, mayBeCompacted, isCompacted, anyBatch)
	watch("the aborted record", "compacted_records", aborted, mayBeCompacted, isCompacted, anyBatch)
	watchDeletion := func(name, count string, offset int64) {
		unmet := watch("the uncompacted "+name, "delete_horizons", offset, mayBeCompacted, isCompacted,
			func(b *kmsg.RecordBatch) bool { return b.Attributes&deleteHorizonBit == 0 })
		watch("the "+name, count, offset, func() time.Duration { return mayBeCompacted() + c.deleteRetention },
			func() time.Duration { return max(unmet.GoneAt()+c.deleteRetention, isCompacted()) }, anyBatch)
	}
	watchDeletion("tombstone", "expired_tombstones", tombstone)
	// The first batch of a leader epoch stays, and so does a marker while any batch of its transaction does.
	if o.settle(); o.state(c.Partition).LeaderEpoch == epoch {
		watchDeletion("abort marker", "expired_markers", aborted+1)
	}
}
