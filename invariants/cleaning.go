package invariants

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

// PromiseTombstonesStay is what lets a slow reader of a compacted partition learn of a deletion.
const PromiseTombstonesStay = "a tombstone stays for delete.retention.ms"

// Bits of a batch's attributes.
const codecBits, transactionalBit, controlBit = 0x07, 0x10, 0x20

// contents is what a batch does to the keys of a compacted partition.
type contents struct {
	producer               int64
	transactional, control bool
	updates                []update
}

// update is one record. A key's value is told by the update that set it.
type update struct {
	key       string
	offset    ids.Offset
	valueCRC  uint32
	tombstone bool
}

// contentsOf decodes a batch only once, however many replicas and compactions copy it.
func (p *watchedPartition) contentsOf(b storedBatch, bytes []byte) *contents {
	if p.decoded == nil {
		p.decoded = map[storedBatch]*contents{}
	}
	if p.decoded[b] == nil {
		p.decoded[b] = readContents(bytes)
	}
	return p.decoded[b]
}

// readContents decodes a batch with franz-go. Records that cannot be read are
// left out, and so show up as missing.
func readContents(batch []byte) *contents {
	attributes := binary.BigEndian.Uint16(batch[atAttributes:])
	c := &contents{
		producer:      int64(binary.BigEndian.Uint64(batch[atProducer:])),
		transactional: attributes&transactionalBit != 0, control: attributes&controlBit != 0,
	}
	base := ids.Offset(binary.BigEndian.Uint64(batch))
	records, _ := decompressor.Decompress(batch[atRecords:], kgo.CompressionCodecType(attributes&codecBits))
	for range binary.BigEndian.Uint32(batch[atCount:]) {
		length, prefix := binary.Varint(records)
		var r kmsg.Record
		if prefix <= 0 || length < 0 || length > int64(len(records)-prefix) || r.ReadFrom(records[:prefix+int(length)]) != nil {
			break
		}
		records = records[prefix+int(length):]
		c.updates = append(c.updates, update{
			key: string(r.Key), offset: base + ids.Offset(r.OffsetDelta), valueCRC: crc32.ChecksumIEEE(r.Value), tombstone: r.Value == nil,
		})
	}
	return c
}

var decompressor = kgo.DefaultDecompressor()

// commitKey is the key of a marker that commits: version 0, type 1.
const commitKey = "\x00\x00\x00\x01"

// table is what a reader of committed records makes of a compacted log.
type table struct {
	values map[string]update
	// open holds the records of each producer's undecided transaction.
	open map[int64][]update
}

// readTable reads the batches from start to end.
func readTable(batches []storedBatch, start, end ids.Offset) table {
	t := table{values: map[string]update{}, open: map[int64][]update{}}
	for _, b := range from(batches, start) {
		switch c := b.contents; {
		case b.base >= end:
			return t
		case len(c.updates) == 0:
		case c.control:
			if c.updates[0].key == commitKey {
				t.apply(t.open[c.producer])
			}
			delete(t.open, c.producer)
		case c.transactional:
			t.open[c.producer] = append(t.open[c.producer], c.updates...)
		default:
			t.apply(c.updates)
		}
	}
	return t
}

func (t table) apply(updates []update) {
	for _, u := range updates {
		if old, ok := t.values[u.key]; !ok || old.offset < u.offset {
			t.values[u.key] = u
		}
	}
}

func (t table) describe(key string) string {
	if u, ok := t.values[key]; ok && !u.tombstone {
		return fmt.Sprintf("the value from offset %d (CRC %08x)", u.offset, u.valueCRC)
	}
	return "no value"
}

// compareTables describes the first way in which a reader would be misled, or gives "".
func compareTables(have, want table) string {
	if maps.Equal(have.values, want.values) && len(have.open)+len(want.open) == 0 {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(want.values)) {
		h, ok := have.values[key]
		if w := want.values[key]; h != w && (ok || !w.tombstone) {
			return fmt.Sprintf("key %q has %s, and should have %s", key, have.describe(key), want.describe(key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(have.values)) {
		if _, ok := want.values[key]; !ok {
			return fmt.Sprintf("key %q has %s, which was never committed", key, have.describe(key))
		}
	}
	for _, producer := range slices.Concat(slices.Sorted(maps.Keys(have.open)), slices.Sorted(maps.Keys(want.open))) {
		if h, w := have.open[producer], want.open[producer]; !slices.Equal(h, w) {
			return fmt.Sprintf("producer %d has %d undecided records, and should have %d", producer, len(h), len(w))
		}
	}
	return ""
}

// checkCompaction judges a copy that has all of the ledger's offsets, if it has been compacted since the last look.
func (c *Replicas) checkCompaction(p *watchedPartition, held *watchedCopy) *Violation {
	g, log := &p.ledger, &held.log
	if !log.thinned || g.inherited > 0 {
		return nil
	}
	log.thinned = false
	start := max(p.start, log.start)
	have, want := readTable(log.batches, start, g.end), readTable(g.batches, start, g.end)
	if difference := compareTables(have, want); difference != "" {
		return p.broken(PromiseValuesSurvive, held.node, "%s", difference)
	}
	// A reader that saw the value just before its tombstone was committed is owed
	// that long to get to it. One clock may start the time and another end it.
	var early *update
	for key, u := range want.values {
		if _, kept := have.values[key]; !kept && (early == nil || u.offset > early.offset) {
			early = &u
		}
	}
	if early != nil {
		if age := c.wall - from(g.batches, early.offset)[0].committedAt; age+c.skew < p.DeleteRetentionMs {
			return p.broken(PromiseTombstonesStay, held.node, "that of key %q at offset %d is gone %d ms after its commit, under delete.retention.ms=%d",
				early.key, early.offset, age, p.DeleteRetentionMs)
		}
	}
	return p.checkLastBatches(held, start)
}

// DeleteRecordsRequested says that a client asks for a partition's records below the offset to go.
func (c *Replicas) DeleteRecordsRequested(name string, below int64) {
	for _, p := range c.partitions {
		if p.Name == name {
			p.deleted = max(p.deleted, ids.Offset(below))
		}
	}
}

// checkRetention judges a copy whose start has moved up, on a node with that time
// of day. It describes what went early, or gives "".
func (p *watchedPartition) checkRetention(start ids.Offset, held *watchedCopy, wall int64) string {
	g, log, terms, old := &p.ledger, &held.log, p.TopicConfig, max(p.start, p.deleted)
	if start <= g.inherited {
		return "" // It may have gone under the watermark of a history that has ended.
	}
	if start > g.end {
		return fmt.Sprintf("it starts at offset %d, and only those below %d are committed", start, g.end)
	}
	batches := slices.Concat(from(g.batches, old), from(log.batches, g.end))
	if p.Compacted && log.start <= old {
		// Retention goes by the sizes and times that compaction has left.
		batches = from(log.batches, old)
	}
	if held.unreadable() {
		terms.RetentionBytes = min(terms.RetentionBytes, 0) // It counts bytes that a failed sync has taken.
	}
	var after int64
	for _, b := range batches {
		after += int64(b.size)
	}
	for _, b := range batches {
		if b.base >= start || start <= old {
			break
		}
		after -= int64(b.size)
		if p.Compacted && len(b.contents.updates) == 0 {
			continue
		}
		age := wall - b.maxTimestamp
		if (terms.RetentionBytes < 0 || after < terms.RetentionBytes) && (terms.RetentionMs < 0 || age < terms.RetentionMs) {
			return fmt.Sprintf("it has dropped %v at an age of %d ms with %d bytes after it, under retention.ms=%d and retention.bytes=%d",
				b, age, after, terms.RetentionMs, terms.RetentionBytes)
		}
	}
	return ""
}
