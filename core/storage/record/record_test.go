package record

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

// The tests use franz-go as a second opinion: it encodes what this package
// reads, and reads what this package encodes.

func theirRecord(r Record, firstTimestamp int64) kmsg.Record {
	theirs := kmsg.Record{TimestampDelta64: r.Timestamp - firstTimestamp, OffsetDelta: int32(r.Offset), Key: r.Key, Value: r.Value}
	for _, header := range r.Headers {
		theirs.Headers = append(theirs.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
	}
	theirs.Length = int32(len(theirs.AppendTo(nil)) - 1)
	return theirs
}

// theirBatch is a batch without a producer, not yet compressed or sealed.
func theirBatch(records ...Record) kmsg.RecordBatch {
	b := kmsg.RecordBatch{
		Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, MaxTimestamp: -1,
		NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1), FirstTimestamp: records[0].Timestamp,
	}
	for _, r := range records {
		theirs := theirRecord(r, b.FirstTimestamp)
		b.Records, b.MaxTimestamp = theirs.AppendTo(b.Records), max(b.MaxTimestamp, r.Timestamp)
	}
	return b
}

var theirCompressors = func() (all [Zstd + 1]kgo.Compressor) {
	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		compressor, err := kgo.DefaultCompressor(codec)
		must(err)
		all[i+1] = compressor
	}
	return all
}()

var theirDecompressor = kgo.DefaultDecompressor()

func compressed(b kmsg.RecordBatch, codec Codec) kmsg.RecordBatch {
	if codec != None {
		b.Records, _ = theirCompressors[codec].Compress(new(bytes.Buffer), b.Records)
		b.Attributes |= int16(codec)
	}
	return b
}

func sealed(b kmsg.RecordBatch) []byte {
	b.Length = int32(49 + len(b.Records))
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b.AppendTo(nil)
}

// theirReading decodes a batch as a franz-go consumer does, CRC and all.
func theirReading(t rapid.TB, b []byte) []Record {
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{KeepControlRecords: true},
		&kmsg.FetchResponseTopicPartition{RecordBatches: b}, theirDecompressor, nil)
	if fetched.Err != nil {
		t.Fatalf("franz-go cannot read the batch: %v", fetched.Err)
	}
	var records []Record
	for _, theirs := range fetched.Records {
		r := Record{Offset: ids.Offset(theirs.Offset), Timestamp: theirs.Timestamp.UnixMilli(), Key: theirs.Key, Value: theirs.Value}
		for _, header := range theirs.Headers {
			r.Headers = append(r.Headers, RecordHeader{Key: header.Key, Value: header.Value})
		}
		records = append(records, r)
	}
	return records
}

func ourReading(t rapid.TB, b []byte) (Batch, []Record) {
	batch, err := Parse(b)
	if err != nil {
		t.Fatal(err)
	}
	var records []Record
	for r, err := range batch.Records() {
		if err != nil {
			t.Fatal(err)
		}
		records = append(records, r)
	}
	return batch, records
}

func same[T any](t rapid.TB, what string, want, got T) {
	t.Helper()
	sameBytes := cmp.Comparer(func(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) })
	if diff := cmp.Diff(want, got, sameBytes); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

var anyCodec = rapid.SampledFrom([]Codec{None, Gzip, Snappy, LZ4, Zstd})

// anyField is null, empty, short, or long enough to straddle Validate's window.
var anyField = rapid.Custom(func(t *rapid.T) []byte {
	switch rapid.IntRange(0, 15).Draw(t, "kind") {
	case 0, 1:
		return nil
	case 2:
		return bytes.Repeat([]byte("x"), windowSize+rapid.IntRange(-60, 20).Draw(t, "excess"))
	}
	return append([]byte{}, rapid.SliceOfN(rapid.Byte(), 0, 80).Draw(t, "bytes")...)
})

var anyRecords = rapid.Custom(func(t *rapid.T) []Record {
	records := make([]Record, rapid.IntRange(1, 8).Draw(t, "count"))
	for i := range records {
		records[i] = Record{
			Offset: ids.Offset(i), Timestamp: rapid.Int64Range(0, 1<<42).Draw(t, "time"),
			Key: anyField.Draw(t, "key"), Value: anyField.Draw(t, "value"),
		}
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			records[i].Headers = append(records[i].Headers, RecordHeader{rapid.String().Draw(t, "name"), anyField.Draw(t, "header")})
		}
	}
	return records
})

func TestAClientsBatchIsTakenUnchangedAndReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := anyRecords.Draw(t, "records")
		sent := sealed(compressed(theirBatch(records...), anyCodec.Draw(t, "codec")))
		batch, err := Validate(slices.Clone(sent))
		if err != nil {
			t.Fatal(err)
		}
		same(t, "bytes", sent, batch.Bytes)
		_, got := ourReading(t, batch.Bytes)
		same(t, "records", records, got)
		same(t, "missing key", slices.ContainsFunc(records, func(r Record) bool { return r.Key == nil }), batch.MissingKey)
		earliest := slices.MinFunc(records, func(a, b Record) int { return int(a.Timestamp - b.Timestamp) })
		same(t, "earliest time", earliest.Timestamp, batch.MinTimestamp)
	})
}

func TestABuiltBatchIsWhatAClientWouldSend(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records, codec, h := anyRecords.Draw(t, "records"), anyCodec.Draw(t, "codec"), PlainHeader()
		h.Attributes = Attributes(codec)
		built := Build(h, records)
		same(t, "records", records, theirReading(t, built.Bytes))
		if codec == None {
			same(t, "bytes", sealed(theirBatch(records...)), built.Bytes)
		}
		validated, err := Validate(slices.Clone(built.Bytes))
		if err != nil {
			t.Fatal(err)
		}
		same(t, "batch", built, validated)
	})
}

func TestRecompressingKeepsEveryRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records, codec := anyRecords.Draw(t, "records"), anyCodec.Draw(t, "to")
		batch, _ := ourReading(t, sealed(compressed(theirBatch(records...), anyCodec.Draw(t, "from"))))
		batch, err := NewLargeDecompressor().Recompress(batch, codec, rapid.IntRange(-3, 22).Draw(t, "level"), MaxDecompressedBytes)
		if err != nil {
			t.Fatal(err)
		}
		same(t, "records", records, theirReading(t, batch.Bytes))
		validated, err := Validate(batch.Bytes)
		if err != nil {
			t.Fatal(err)
		}
		same(t, "codec", codec, validated.Codec())
	})
}

func TestFilteringKeepsOffsetsTimesAndTheProducer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := Header{BaseOffset: 1000, LeaderEpoch: 3, Producer: 7, ProducerEpoch: 2, BaseSequence: 40}
		h.Attributes = Attributes(anyCodec.Draw(t, "codec")) | Transactional
		original := Build(h, anyRecords.Draw(t, "records"))
		if rapid.Bool().Draw(t, "append time") {
			original.SetAppendTime(12345)
			original.UpdateCRC()
		}
		batch, want, wantHorizon := original, theirReading(t, original.Bytes), NoTimestamp
		for range 2 {
			dropped, horizon := rapid.Uint8().Draw(t, "dropped"), rapid.Int64Range(NoTimestamp, 1<<42).Draw(t, "horizon")
			drop := func(r Record) bool { return dropped>>(r.Offset-h.BaseOffset)&1 == 1 }
			filtered, err := batch.Filter(func(r Record) bool { return !drop(r) }, horizon)
			if err != nil {
				t.Fatal(err)
			}
			batch, _ = ourReading(t, filtered.Bytes)
			want = append([]Record(nil), slices.DeleteFunc(want, drop)...)
			same(t, "records", want, theirReading(t, batch.Bytes))
			if wantHorizon == NoTimestamp {
				wantHorizon = horizon
			}
			gotHorizon, _ := batch.DeleteHorizon()
			same(t, "horizon", wantHorizon, gotHorizon)
		}
		identity := func(b Batch) []any {
			return []any{b.BaseOffset, b.NextOffset(), b.LeaderEpoch, b.Producer, b.ProducerEpoch, b.LastSequence(), b.Transactional()}
		}
		same(t, "identity", identity(original), identity(batch))
		if len(want) == 0 {
			same(t, "size of an empty batch", HeaderSize, len(batch.Bytes))
		} else {
			same(t, "codec", original.Codec(), batch.Codec())
		}
	})
}

func TestPlacingABatchKeepsItReadable(t *testing.T) {
	batch := Build(PlainHeader(), []Record{{Timestamp: 5}, {Timestamp: 9}})
	batch.Assign(100, 4)
	same(t, "after Assign", []Record{{Offset: 100, Timestamp: 5}, {Offset: 101, Timestamp: 9}}, theirReading(t, batch.Bytes))
	batch.SetAppendTime(7)
	batch.UpdateCRC()
	same(t, "after SetAppendTime", []Record{{Offset: 100, Timestamp: 7}, {Offset: 101, Timestamp: 7}}, theirReading(t, batch.Bytes))
	parsed, _ := ourReading(t, batch.Bytes)
	same(t, "header", batch.Header, parsed.Header)
}

func TestAMarkerIsInKafkasLayoutAndSurvivesItsHorizon(t *testing.T) {
	for kind, marker := range []Marker{{Commit: false, CoordinatorEpoch: 9}, {Commit: true, CoordinatorEpoch: 9}} {
		built := BuildMarker(7, 2, marker, 1000)
		key := kmsg.ControlRecordKey{Type: kmsg.ControlRecordKeyType(kind)}
		value := kmsg.EndTxnMarker{CoordinatorEpoch: 9}
		want := []Record{{Timestamp: 1000, Key: key.AppendTo(nil), Value: value.AppendTo(nil)}}
		same(t, "record", want, theirReading(t, built.Bytes))
		for _, keep := range []bool{true, false} {
			filtered, err := built.Filter(func(Record) bool { return keep }, 5000)
			if err != nil {
				t.Fatal(err)
			}
			parsed, _ := ourReading(t, filtered.Bytes)
			same(t, "marker", map[bool]Marker{true: marker}[keep], parsed.Marker)
			same(t, "marker before parsing", parsed.Marker, filtered.Marker)
		}
	}
}

func TestParseTellsACutFromDamage(t *testing.T) {
	whole := Build(PlainHeader(), []Record{{Value: []byte("one")}, {Value: []byte("two")}}).Bytes
	for size := range whole {
		if _, err := Parse(whole[:size]); !errors.Is(err, ErrTruncated) {
			t.Errorf("cut at %d: %v", size, err)
		}
	}
	for at := atMagic; at < len(whole); at++ {
		damaged := slices.Clone(whole)
		damaged[at] ^= 0x10
		if _, err := Parse(damaged); !errors.Is(err, ErrCorrupt) {
			t.Errorf("a bit flipped at %d: %v", at, err)
		}
	}
	if _, err := Parse(make([]byte, 100)); !errors.Is(err, ErrCorrupt) {
		t.Errorf("zeros: %v", err)
	}
}

func TestSequencesWrapToZero(t *testing.T) {
	same(t, "last sequence", 1, Header{BaseSequence: math.MaxInt32 - 1, LastOffsetDelta: 3}.LastSequence())
}
