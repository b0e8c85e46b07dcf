package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func twoRecords() kmsg.RecordBatch {
	return theirBatch(Record{Timestamp: 10, Value: bytes.Repeat([]byte("one"), 100)}, Record{Offset: 1, Timestamp: 20, Value: []byte("two")})
}

// oneRecordOf replaces a batch's records with one that is made of these varints.
func oneRecordOf(numbers ...int64) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		b.NumRecords, b.LastOffsetDelta, b.Records = 1, 0, nil
		for _, n := range numbers {
			b.Records = binary.AppendVarint(b.Records, n)
		}
	}
}

func wantAPIError(t *testing.T, b []byte, want error) {
	t.Helper()
	if _, err := Validate(b); !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func TestEveryInvalidFieldGetsKafkasCodeUnderEveryCodec(t *testing.T) {
	type batch = kmsg.RecordBatch
	for _, c := range []struct {
		name string
		lie  func(*batch)
		want error
	}{
		{"no lie", func(*batch) {}, nil},
		{"the smallest record", oneRecordOf(6, 0, 0, 0, -1, -1, 0), nil},
		{"no producer, but an epoch and a sequence", func(b *batch) { b.ProducerEpoch, b.FirstSequence = 0, 0 }, nil},
		{"more records counted", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 3, 2 }, kerr.InvalidRecord},
		{"two billion records counted", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 2e9, 2e9-1 }, kerr.InvalidRecord},
		{"fewer records counted", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }, kerr.InvalidRecord},
		{"no records", func(b *batch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }, kerr.InvalidRecord},
		{"last offset delta", func(b *batch) { b.LastOffsetDelta = 5 }, kerr.InvalidRecord},
		{"base offset", func(b *batch) { b.FirstOffset = 1 }, kerr.InvalidRecord},
		{"trailing byte", func(b *batch) { b.Records = append(b.Records, 0) }, kerr.InvalidRecord},
		{"last byte missing", func(b *batch) { b.Records = b.Records[:len(b.Records)-1] }, kerr.InvalidRecord},
		{"record length too large", oneRecordOf(7, 0, 0, 0, -1, -1, 0), kerr.InvalidRecord},
		{"record length too small", oneRecordOf(5, 0, 0, 0, -1, -1, 0), kerr.InvalidRecord},
		{"offset delta", oneRecordOf(6, 0, 0, 1, -1, -1, 0), kerr.InvalidRecord},
		{"key length below -1", oneRecordOf(6, 0, 0, 0, -2, -1, 0), kerr.InvalidRecord},
		{"value longer than the batch", oneRecordOf(10, 0, 0, 0, -1, 2e9, 0), kerr.InvalidRecord},
		{"negative header count", oneRecordOf(6, 0, 0, 0, -1, -1, -1), kerr.InvalidRecord},
		{"two billion headers", oneRecordOf(10, 0, 0, 0, -1, -1, 2e9), kerr.InvalidRecord},
		{"null header key", oneRecordOf(8, 0, 0, 0, -1, -1, 1, -1, -1), kerr.InvalidRecord},
		{"length over 32 bits", oneRecordOf(1 << 33), kerr.CorruptMessage},
		{"endless number", func(b *batch) { b.Records = bytes.Repeat([]byte{0xff}, 20) }, kerr.CorruptMessage},
		{"old format", func(b *batch) { b.Magic = 1 }, kerr.InvalidRecord},
		{"future format", func(b *batch) { b.Magic = 3 }, kerr.CorruptMessage},
		{"unknown codec", func(b *batch) { b.Attributes = 7 }, kerr.CorruptMessage},
		{"control", func(b *batch) { b.Attributes = int16(Control) }, kerr.InvalidRecord},
		{"delete horizon", func(b *batch) { b.Attributes = int16(HasDeleteHorizon) }, kerr.InvalidRecord},
		{"log append time", func(b *batch) { b.Attributes = int16(LogAppendTime) }, kerr.InvalidTimestamp},
		{"transaction without a producer", func(b *batch) { b.Attributes = int16(Transactional) }, kerr.InvalidRecord},
		{"producer without a sequence", func(b *batch) { b.ProducerID, b.ProducerEpoch = 1, 0 }, kerr.InvalidRecord},
		{"producer without an epoch", func(b *batch) { b.ProducerID, b.FirstSequence = 1, 0 }, kerr.InvalidRecord},
		{"negative producer", func(b *batch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = -2, 0, 0 }, kerr.InvalidRecord},
	} {
		for codec := None; codec <= Zstd; codec++ {
			t.Run(fmt.Sprintf("%s/%v", c.name, codec), func(t *testing.T) {
				b := twoRecords()
				c.lie(&b)
				wantAPIError(t, sealed(compressed(b, codec)), c.want)
			})
		}
	}
}

func TestOnlyOneWholeUndamagedBatchIsTaken(t *testing.T) {
	whole := sealed(twoRecords())
	for size := range whole {
		wantAPIError(t, whole[:size], kerr.InvalidRecord)
	}
	wantAPIError(t, slices.Concat(whole, whole), kerr.InvalidRecord)
	whole[len(whole)-2]++
	wantAPIError(t, whole, kerr.CorruptMessage)
}

func TestABrokenCompressedStreamIsRefused(t *testing.T) {
	for codec := Gzip; codec <= Zstd; codec++ {
		h := PlainHeader()
		h.Attributes = Attributes(codec)
		ours := Build(h, []Record{{}, {}}).Bytes[HeaderSize:]
		b := compressed(twoRecords(), codec)
		for _, whole := range [][]byte{b.Records, ours} {
			broken := [][]byte{slices.Concat(whole, []byte{1}), slices.Concat(whole, whole)}
			for size := range whole {
				broken = append(broken, whole[:size])
			}
			for _, b.Records = range broken {
				if _, err := Validate(sealed(b)); !errors.Is(err, kerr.CorruptMessage) && !errors.Is(err, kerr.InvalidRecord) {
					t.Errorf("%v, %d bytes in place of %d: %v", codec, len(b.Records), len(whole), err)
				}
			}
			b.Records = whole
			wantAPIError(t, sealed(b), nil)
		}
	}
}

func TestSnappyIsRawOrFramedButNeverS2(t *testing.T) {
	b := theirBatch(Record{Value: bytes.Repeat([]byte("a repeating value "), 9000)})
	plain := b.Records
	b.Attributes = int16(Snappy)
	for _, b.Records = range [][]byte{s2.EncodeSnappy(nil, plain), xerial.Encode(nil, plain)} {
		wantAPIError(t, sealed(b), nil)
	}
	b.Records = s2.Encode(nil, plain) //nolint:staticcheck // the point is that S2 is refused
	wantAPIError(t, sealed(b), kerr.CorruptMessage)
}

func TestAWrongMaxTimestampIsMended(t *testing.T) {
	for _, claimed := range []int64{-1, 15, 99} {
		b := twoRecords()
		b.MaxTimestamp = claimed
		batch, err := Validate(sealed(b))
		if err != nil {
			t.Fatal(err)
		}
		same(t, "bytes", sealed(twoRecords()), batch.Bytes)
		same(t, "max timestamp", 20, batch.MaxTimestamp)
	}
}

func TestABombIsRefusedInLittleMemory(t *testing.T) {
	zeros := twoRecords()
	oneRecordOf(MaxDecompressedBytes+10, 0, 0, 0, -1, MaxDecompressedBytes)(&zeros)
	var payload bytes.Buffer
	w, err := zstd.NewWriter(&payload, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	must(err)
	for _, part := range slices.Concat([][]byte{zeros.Records}, slices.Repeat([][]byte{make([]byte, 1<<20)}, MaxDecompressedBytes>>20), [][]byte{{0}}) {
		_, err = w.Write(part)
		must(err)
	}
	must(w.Close())
	zeros.Attributes, zeros.Records = int16(Zstd), payload.Bytes()
	overstated := twoRecords()
	overstated.Attributes, overstated.Records = int16(Snappy), binary.AppendUvarint(nil, 200<<20)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	wantAPIError(t, sealed(zeros), kerr.MessageTooLarge)
	wantAPIError(t, sealed(overstated), kerr.CorruptMessage)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 16<<20 {
		t.Errorf("refusing them took %d MiB", allocated>>20)
	}
}

func smallRecords(codec Codec) []byte {
	records := make([]Record, 1000)
	for i := range records {
		records[i] = Record{Timestamp: int64(i / 100), Value: fmt.Appendf(nil, "%100d", i*i)}
	}
	records[0].Headers = []RecordHeader{{Key: "a header's key", Value: []byte("and its value")}}
	h := PlainHeader()
	h.Attributes = Attributes(codec)
	return Build(h, records).Bytes
}

func TestValidatingUncompressedRecordsAllocatesNothing(t *testing.T) {
	b := smallRecords(None)
	same(t, "allocations", 0, testing.AllocsPerRun(10, func() {
		if _, err := Validate(b); err != nil {
			t.Fatal(err)
		}
	}))
}

func BenchmarkValidate(b *testing.B) {
	for codec := None; codec <= Zstd; codec++ {
		batch := smallRecords(codec)
		b.Run(codec.String(), func(b *testing.B) {
			b.SetBytes(int64(len(smallRecords(None))))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Validate(batch); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// Only a 32-bit build can fail this: GOARCH=386 go test ./core/storage/record -run LZ4
func TestAnLZ4BlockOfTheLargestLengthIsRefused(t *testing.T) {
	b := compressed(twoRecords(), LZ4)
	b.Records = slices.Concat(b.Records[:7], []byte{0xff, 0xff, 0xff, 0x7f}, make([]byte, 20))
	wantAPIError(t, sealed(b), kerr.CorruptMessage)
}
