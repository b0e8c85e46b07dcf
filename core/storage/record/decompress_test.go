package record

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
)

func builtWith(codec Codec, records ...Record) Batch {
	h := PlainHeader()
	h.Attributes = Attributes(codec)
	return Build(h, records)
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAnOrdinaryDecompressorLeavesOnlyCostlyBatchesToALargeOne(t *testing.T) {
	withPayload := func(codec Codec, value []byte, compress func(plain []byte) []byte) []byte {
		b := theirBatch(Record{Value: value})
		b.Attributes, b.Records = int16(codec), compress(b.Records)
		return sealed(b)
	}
	wideZstd := func(plain []byte) []byte {
		var out bytes.Buffer
		w, err := zstd.NewWriter(&out, zstd.WithWindowSize(8<<20), zstd.WithEncoderConcurrency(1))
		must(err)
		_, err = w.Write(plain)
		must(errors.Join(err, w.Flush(), w.Close()))
		out.Bytes()[5] = (27 - 10) << 3
		return out.Bytes()
	}
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	long := make([]byte, MaxOrdinaryBytes)
	for name, c := range map[string]struct {
		batch []byte
		large bool
	}{
		"a wide window that is not used": {withPayload(Zstd, noise, wideZstd), false},
		"a match from far back":          {withPayload(Zstd, slices.Concat(noise, long[:5<<20], noise), wideZstd), true},
		"a wide window in a later frame": {withPayload(Zstd, noise, func(plain []byte) []byte { return append(wideZstd(plain[:9]), wideZstd(plain[9:])...) }), true},
		"one long snappy block":          {withPayload(Snappy, long[:5<<20], func(plain []byte) []byte { return snappy.Encode(nil, plain) }), true},
		"much gzip":                      {builtWith(Gzip, Record{Value: long}).Bytes, true},
		"much snappy":                    {builtWith(Snappy, Record{Value: long}).Bytes, true},
		"much lz4":                       {builtWith(LZ4, Record{Value: long}).Bytes, true},
	} {
		batch, err := ValidateUnlessCompressed(c.batch)
		must(err)
		in := GetDecompressor()
		if allocated := allocatedBy(func() { err = in.ValidateRecords(&batch) }); allocated > 2*ordinaryHistory {
			t.Errorf("%s took %d MiB", name, allocated>>20)
		}
		if in.Release(); c.large && !errors.Is(err, ErrNeedsLargeDecompressor) || !c.large && err != nil {
			t.Errorf("%s: an ordinary decompressor gave %v", name, err)
		}
		if _, err := Validate(c.batch); err != nil {
			t.Errorf("%s: a large decompressor gave %v", name, err)
		}
	}
}

func TestFilteringHoldsNoRecordAndTellsLongKeysApart(t *testing.T) {
	key := make([]byte, 8<<20)
	other := append(slices.Clone(key[1:]), 1)
	for _, codec := range []Codec{Gzip, Snappy, LZ4, Zstd} {
		batch := builtWith(codec, Record{Key: key}, Record{Key: other, Value: key, Timestamp: 7}, Record{Key: key})
		var keys []string
		var filtered Batch
		var err error
		allocated := allocatedBy(func() {
			filtered, err = batch.Filter(func(r Record) bool { keys = append(keys, string(r.Key)); return r.Offset == 1 }, 1000)
		})
		if err != nil || allocated > 12<<20 || keys[0] != keys[2] || keys[0] == keys[1] {
			t.Fatalf("%v: filtering took %d MiB, gave %v, or mistook the keys", codec, allocated>>20, err)
		}
		if got := theirReading(t, filtered.Bytes); len(got) != 1 || !bytes.Equal(got[0].Key, other) || !bytes.Equal(got[0].Value, key) || got[0].Timestamp != 7 {
			t.Errorf("%v: the record that was kept has changed", codec)
		}
	}
}

func TestAReaderWithALimitIsNotGivenCountlessHeaders(t *testing.T) {
	var last error
	for _, last = range builtWith(Zstd, Record{Headers: make([]RecordHeader, 100_000)}).RecordsWithin(1 << 20) {
		if last == nil {
			t.Error("a record was given")
		}
	}
	if !errors.Is(last, kerr.MessageTooLarge) {
		t.Errorf("reading ended with %v", last)
	}
}
