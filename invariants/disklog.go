package invariants

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"quipu/core/base/ids"
)

// Where things are in the header of a batch, by Kafka's description of format 2.
const (
	atLength, atEpoch, atMagic              = 8, 12, 16
	atCRC, atAttributes                     = 17, 21
	atLastOffsetDelta, atMaxTimestamp       = 23, 35
	atProducer, atProducerEpoch, atSequence = 43, 51, 53
	atCount, atRecords                      = 57, 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// storedBatch is a batch as found in a file.
type storedBatch struct {
	base, next    ids.Offset
	epoch         ids.LeaderEpoch
	crc           uint32
	size          int
	maxTimestamp  int64
	producer      int64
	producerEpoch int16
	sequence      int32
	attributes    uint16
	// committedAt is the time of day at which a ledger took it.
	committedAt int64
	// contents is read only for a compacted partition.
	contents *contents
}

func (b storedBatch) String() string {
	return fmt.Sprintf("offsets %d-%d of epoch %d with CRC %08x", b.base, b.next-1, b.epoch, b.crc)
}

// parseBatch reads the batch at the start of bytes, if a whole and sound one is there.
func parseBatch(bytes []byte) (b storedBatch, ok bool) {
	if len(bytes) < atRecords || bytes[atMagic] != 2 {
		return b, false
	}
	u32, u64 := binary.BigEndian.Uint32, binary.BigEndian.Uint64
	b.size, b.crc = atEpoch+int(u32(bytes[atLength:])), u32(bytes[atCRC:])
	if b.size < atRecords || b.size > len(bytes) || crc32.Checksum(bytes[atAttributes:b.size], castagnoli) != b.crc {
		return b, false
	}
	b.base = ids.Offset(u64(bytes))
	b.next = b.base + ids.Offset(u32(bytes[atLastOffsetDelta:])) + 1
	b.epoch, b.maxTimestamp = ids.LeaderEpoch(u32(bytes[atEpoch:])), int64(u64(bytes[atMaxTimestamp:]))
	b.producer, b.attributes = int64(u64(bytes[atProducer:])), binary.BigEndian.Uint16(bytes[atAttributes:])
	b.producerEpoch, b.sequence = int16(binary.BigEndian.Uint16(bytes[atProducerEpoch:])), int32(u32(bytes[atSequence:]))
	return b, true
}

// diskLog is what one replica's files hold, up to the first damage or gap. It
// reads each byte once, unless a file changes other than by growing.
type diskLog struct {
	batches    []storedBatch
	start, end ids.Offset
	// files are those read so far. Reading goes on in the last of them.
	files   []readFile
	changes uint64
	// flips let the log be read as it was before it was damaged on purpose.
	flips []flip

	// compared counts the batches that are known to be the committed ones.
	compared int
	// thinned is set when compaction has been seen to change something, until
	// the keys' values have been checked.
	thinned bool
}

type readFile struct {
	edition  uint64
	position int
}

func (l *diskLog) refresh(storage Storage, p *watchedPartition) {
	changes := storage.Changes(p.ID)
	if changes == l.changes {
		return
	}
	segments := storage.Segments(p.ID)
	// A power cut can bring back any of the files that retention has deleted.
	for len(segments) > 1 && segments[1].BaseOffset <= p.start {
		segments = segments[1:]
	}
	if !l.onlyGrew(segments) {
		*l = diskLog{flips: l.flips}
	}
	l.changes = changes
	for i := max(len(l.files)-1, 0); i < len(segments); i++ {
		if i == len(l.files) && !l.begin(segments[i], p.Compacted) {
			return
		}
		if !l.read(&l.files[i], segments[i].Bytes, p) {
			return
		}
	}
}

func (l *diskLog) onlyGrew(segments []Segment) bool {
	for i, f := range l.files {
		if i >= len(segments) || segments[i].Edition != f.edition {
			return false
		}
		if i < len(l.files)-1 && len(segments[i].Bytes) != f.position {
			return false
		}
	}
	return true
}

// begin takes on the next file, unless there is a gap before it.
func (l *diskLog) begin(s Segment, compacted bool) bool {
	if len(l.files) == 0 {
		l.start = s.BaseOffset
	} else if s.BaseOffset > l.end && !compacted {
		return false
	}
	l.files, l.end = append(l.files, readFile{edition: s.Edition}), max(l.end, s.BaseOffset)
	return true
}

// read takes the file's new batches, and reports whether it got to the end.
func (l *diskLog) read(f *readFile, bytes []byte, p *watchedPartition) bool {
	for f.position < len(bytes) {
		rest := bytes[f.position:]
		b, ok := parseBatch(rest)
		if !ok {
			rest = unflip(l.flips, rest)
			b, ok = parseBatch(rest)
		}
		if !ok || b.base < l.end || b.base > l.end && !p.Compacted {
			return false
		}
		if p.Compacted {
			b.contents = p.contentsOf(b, rest[:b.size])
		}
		l.batches, l.end = append(l.batches, b), b.next
		f.position += b.size
	}
	return true
}

// hasHole reports whether a file does not reach to where the next one begins. Recovery ends
// there, also if the offsets in the hole had been compacted away or had expired.
func hasHole(segments []Segment) bool {
	for i := 1; i < len(segments); i++ {
		end, rest := segments[i-1].BaseOffset, segments[i-1].Bytes
		for b, ok := parseBatch(rest); ok; b, ok = parseBatch(rest) {
			end, rest = b.next, rest[b.size:]
		}
		if end < segments[i].BaseOffset {
			return true
		}
	}
	return false
}
