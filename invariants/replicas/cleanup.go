package replicas

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
)

// The promises that compaction and retention are held to.
const (
	PromiseValuesSurvive  = "compaction keeps the committed value of each key"
	PromiseTombstonesStay = "a tombstone stays for delete.retention.ms"
	PromiseCompactionLag  = "compaction takes no record that is younger than min.compaction.lag.ms"
	PromiseRetention      = "retention takes nothing early"
)

// checkCompaction checks a replica that has been compacted since its last check. A consumer must
// build the same table from it as from the committed log. The replica must reach the end of that log.
func (c *Checker) checkCompaction(p *partition, r *replica) *invariants.Violation {
	if !r.log.compactionUnchecked || p.committed.inheritedEnd > 0 || p.compactedLate {
		return nil
	}
	r.log.compactionUnchecked = false
	start, end := max(p.logStartOffset, r.log.StartOffset), p.committed.end
	have, want := readTable(r.log.Batches, start, end), readTable(p.committed.batches, start, end)
	if difference := compareTables(have, want); difference != "" {
		return p.broken(PromiseValuesSurvive, r.node, "%s", difference)
	}
	// Any key that is missing now ended in a tombstone. A consumer that read the old value must
	// have delete.retention.ms to reach that, or it never learns of the deletion.
	var youngest *disklog.Record
	for key, tombstone := range want.values {
		if _, kept := have.values[key]; !kept && (youngest == nil || tombstone.Offset > youngest.Offset) {
			youngest = &tombstone
		}
	}
	if youngest != nil {
		// One node's clock may have started the time, and another's ended it.
		if age := c.wallMs - p.committed.commitTimeMs(youngest.Offset); age+c.skewMs < p.DeleteRetentionMs {
			return p.broken(PromiseTombstonesStay, r.node, "that of key %q at offset %d is gone %d ms after its commit, under delete.retention.ms=%d",
				youngest.Key, youngest.Offset, age, p.DeleteRetentionMs)
		}
	}
	// Unless the plan has producers expire sooner, they last a day from their append, which is less than an hour before its commit.
	const earliestExpiryMs = 23 * 60 * 60 * 1000
	return cmp.Or(p.checkCompactionLag(r, start, c.wallMs), p.checkLastBatches(r, start, c.wallMs-earliestExpiryMs))
}

// checkCompactionLag requires the replica to have, whole, each committed batch from start on that is too young for compaction.
func (p *partition) checkCompactionLag(r *replica, start ids.Offset, wallMs int64) *invariants.Violation {
	if p.MinCompactionLagMs <= 0 {
		return nil
	}
	for _, b := range disklog.From(p.committed.batches, start) {
		age := wallMs - b.MaxTimestamp
		if age >= p.MinCompactionLagMs || b.BaseOffset < start {
			continue
		}
		if rest := disklog.From(r.log.Batches, b.BaseOffset); len(rest) == 0 || rest[0].BaseOffset != b.BaseOffset || len(rest[0].Contents.Records) < len(b.Contents.Records) {
			return p.broken(PromiseCompactionLag, r.node, "records of %v are gone at an age of %d ms, under min.compaction.lag.ms=%d", b, age, p.MinCompactionLagMs)
		}
	}
	return nil
}

// commitMarkerKey is the key of a transaction marker that commits: version 0, type 1.
const commitMarkerKey = "\x00\x00\x00\x01"

// table is what a read_committed consumer makes of a compacted log.
type table struct {
	// values has the last record of each key, which may be a tombstone.
	values map[string]disklog.Record
	// open has the records of each producer's open transaction.
	open map[int64][]disklog.Record
}

// readTable builds the table of the offsets [start, end).
func readTable(batches []disklog.Batch, start, end ids.Offset) table {
	t := table{values: map[string]disklog.Record{}, open: map[int64][]disklog.Record{}}
	for _, b := range disklog.From(batches, start) {
		if b.BaseOffset >= end {
			break
		}
		switch records := b.Contents.Records; {
		case len(records) == 0:
		case b.Control():
			if records[0].Key == commitMarkerKey {
				t.apply(t.open[b.ProducerID])
			}
			delete(t.open, b.ProducerID)
		case b.Transactional():
			t.open[b.ProducerID] = append(t.open[b.ProducerID], records...)
		default:
			t.apply(records)
		}
	}
	return t
}

// apply goes by offsets, since a transaction's records are applied at its marker, after later ones.
func (t table) apply(records []disklog.Record) {
	for _, r := range records {
		if old, ok := t.values[r.Key]; !ok || old.Offset < r.Offset {
			t.values[r.Key] = r
		}
	}
}

func (t table) describeValue(key string) string {
	if r, ok := t.values[key]; ok && !r.Tombstone {
		return fmt.Sprintf("the value from offset %d (CRC %08x)", r.Offset, r.ValueCRC)
	}
	return "no value"
}

// compareTables describes the first difference other than a removed tombstone, or returns "".
func compareTables(have, want table) string {
	if maps.Equal(have.values, want.values) && len(have.open)+len(want.open) == 0 {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(want.values)) {
		h, ok := have.values[key]
		if w := want.values[key]; h != w && (ok || !w.Tombstone) {
			return fmt.Sprintf("key %q has %s, and should have %s", key, have.describeValue(key), want.describeValue(key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(have.values)) {
		if _, ok := want.values[key]; !ok {
			return fmt.Sprintf("key %q has %s, which was never committed", key, have.describeValue(key))
		}
	}
	for _, producer := range slices.Concat(slices.Sorted(maps.Keys(have.open)), slices.Sorted(maps.Keys(want.open))) {
		if h, w := have.open[producer], want.open[producer]; !slices.Equal(h, w) {
			return fmt.Sprintf("producer %d has %d undecided records, and should have %d", producer, len(h), len(w))
		}
	}
	return ""
}

// DeleteRecordsRequested records that a client is about to ask for the records below an offset to be
// deleted, in the partition of that name. They may then go whatever the retention settings say.
func (c *Checker) DeleteRecordsRequested(name string, offset int64) {
	for _, p := range c.partitions {
		if p.Name == name {
			p.deleteRecordsOffset = max(p.deleteRecordsOffset, ids.Offset(offset))
		}
	}
}

// checkLogStartOffset checks a log start offset that is ahead of all others. Each replica runs retention by itself.
func (c *Checker) checkLogStartOffset(p *partition, r *replica) *invariants.Violation {
	if start := r.state.LogStartOffset; start > p.logStartOffset {
		if early := p.describeEarlyDeletion(r, start, c.wallMs); early != "" {
			return p.broken(PromiseRetention, r.node, "%s", early)
		}
		p.logStartOffset = start
	}
	return nil
}

// describeEarlyDeletion checks a replica whose log now begins at start. It describes a deleted
// batch that neither retention.ms nor retention.bytes allowed to go, or returns "".
func (p *partition) describeEarlyDeletion(r *replica, start ids.Offset, wallMs int64) string {
	if start <= p.committed.inheritedEnd {
		return "" // The batches may have been deleted below a high watermark from before the loss.
	}
	if start > p.committed.end {
		return fmt.Sprintf("it has deleted offset %d, but nothing from offset %d on is committed yet", start-1, p.committed.end)
	}
	allowedStart := max(p.logStartOffset, p.deleteRecordsOffset)
	if start <= allowedStart {
		return ""
	}
	batches := slices.Concat(disklog.From(p.committed.batches, allowedStart), disklog.From(r.log.Batches, p.committed.end))
	if p.Compacted && r.log.StartOffset <= allowedStart {
		// Retention goes by the sizes and timestamps that compaction has left.
		batches = disklog.From(r.log.Batches, allowedStart)
	}
	retentionBytes := p.RetentionBytes
	if r.mayHaveHoles() {
		retentionBytes = min(retentionBytes, 0) // The replica counts bytes that a failed fsync has taken from its files.
	}
	var bytesAfter int64
	for _, b := range batches {
		bytesAfter += int64(b.Size)
	}
	for _, b := range batches {
		if b.BaseOffset >= start {
			break
		}
		bytesAfter -= int64(b.Size)
		if p.Compacted && b.Contents != nil && len(b.Contents.Records) == 0 {
			continue
		}
		age := wallMs - b.MaxTimestamp
		tooBig, tooOld := retentionBytes >= 0 && bytesAfter >= retentionBytes, p.RetentionMs >= 0 && age >= p.RetentionMs
		if !tooBig && !tooOld {
			return fmt.Sprintf("it has deleted %v at an age of %d ms with %d bytes after it, which neither retention.ms=%d nor retention.bytes=%d allows",
				b, age, bytesAfter, p.RetentionMs, retentionBytes)
		}
	}
	return ""
}
