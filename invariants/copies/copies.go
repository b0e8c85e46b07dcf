package copies

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
)

// The promises of an import.
const (
	PromiseNothingInvented = "a copy has only its source's committed records, unchanged and at their offsets"
	PromiseNothingMissed   = "a copy has every committed record that its source has"
	PromiseSameBounds      = "a copy starts and ends where its source does"
	PromiseNoProducerIDs   = "no producer id of the source reaches the copy"
	PromiseClosed          = "a topic that is being imported takes no producer's records"
	PromiseFinalOffsets    = "a cutover's group offsets are the last that an importer commits"
	PromiseFinishes        = "after healing, an import catches up"
)

// Record is one that a read_committed consumer is given.
type Record struct {
	Offset int64
	// Contents is its timestamp with its type, and its key, value and headers, as text that tells null from empty.
	Contents   string
	ProducerID int64
	// Produced says that it has [ProducedKey].
	Produced bool
}

// ProducedKey is the key of the records that a producer sends to the copy itself.
const ProducedKey = "not imported"

var decompressor = kgo.DefaultDecompressor()

// Decode gives the records of a read_committed fetch from an offset, and the offset to go on from.
func Decode(answer *kmsg.FetchResponseTopicPartition, from int64) (records []Record, next int64, _ error) {
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}, answer, decompressor, nil)
	text := func(bytes []byte) string {
		if bytes == nil {
			return "null"
		}
		return `"` + string(bytes) + `"`
	}
	for _, r := range fetched.Records {
		contents := fmt.Sprintf("time %d of type %d, key %s, value %s", r.Timestamp.UnixMilli(), r.Attrs.TimestampType(), text(r.Key), text(r.Value))
		for _, h := range r.Headers {
			contents += ", " + h.Key + "=" + text(h.Value)
		}
		records = append(records, Record{Offset: r.Offset, Contents: contents, ProducerID: r.ProducerID, Produced: string(r.Key) == ProducedKey})
	}
	return records, next, fetched.Err
}

// Log is a final read of a partition.
type Log struct {
	Start, End int64
	Records    []Record
}

// Partition is what is known of one copy and its source.
type Partition struct {
	Name string
	// Offered has the contents of each committed record that the source has given an importer. After a loss there, an offset may have had two.
	Offered map[int64][]string
	// HighestStart and HighestStable are the most that the source has given as its log start offset and its last stable offset.
	HighestStart, HighestStable int64
	// Through is the furthest that the copy has told an importer that it is, and Started the highest start that it has confirmed.
	Through, Started int64
	Source, Copy     Log

	// Opened says that a cutover was asked for before the final read. Compacted says that the copy may have been compacted since.
	Opened, Compacted bool
	// SourceRewritten says that the source may have lost records, and that no importer has since found it to be the same.
	SourceRewritten bool
}

// Offer notes what a fetch from the source has given.
func (p *Partition) Offer(records []Record, start, stable int64) {
	p.HighestStart, p.HighestStable = max(p.HighestStart, start), max(p.HighestStable, stable)
	for _, r := range records {
		if !slices.Contains(p.Offered[r.Offset], r.Contents) {
			p.Offered[r.Offset] = append(p.Offered[r.Offset], r.Contents)
		}
	}
}

// Check compares the final reads.
func (p *Partition) Check() *invariants.Violation {
	broken := func(promise, format string, args ...any) *invariants.Violation {
		return invariants.Broken(promise, "%s: %s", p.Name, fmt.Sprintf(format, args...))
	}
	switch c := p.Copy; {
	case c.Start > p.HighestStart || c.Start < p.Started:
		return broken(PromiseSameBounds, "it starts at offset %d. It has confirmed the start %d, and its source's was never past %d", c.Start, p.Started, p.HighestStart)
	case c.End < p.Through || c.End > p.HighestStable && !p.Opened:
		return broken(PromiseSameBounds, "it ends at offset %d. It has confirmed the end %d, and its source was never stable past %d", c.End, p.Through, p.HighestStable)
	}
	copied, produced := map[int64]string{}, false
	for _, r := range p.Copy.Records {
		switch copied[r.Offset] = r.Contents; {
		case r.Produced && p.Opened:
			produced = true
		case r.Produced || produced:
			return broken(PromiseClosed, "a producer's record is at or before offset %d, and the import had not ended there", r.Offset)
		case r.ProducerID != -1:
			return broken(PromiseNoProducerIDs, "offset %d has producer id %d", r.Offset, r.ProducerID)
		case !slices.Contains(p.Offered[r.Offset], r.Contents):
			return broken(PromiseNothingInvented, "offset %d has %.200s, and the source has given %.200q there", r.Offset, r.Contents, p.Offered[r.Offset])
		}
	}
	if p.SourceRewritten || p.Compacted {
		return nil
	}
	for _, r := range p.Source.Records {
		if have, found := copied[r.Offset]; r.Offset >= p.HighestStart && r.Offset < p.Through && have != r.Contents {
			return broken(PromiseNothingMissed, "the source has %.200s at offset %d, and the copy, which is at %d, has a record there: %t %.200s", r.Contents, r.Offset, p.Through, found, have)
		}
	}
	return nil
}
