package backup

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"hash/crc32"
	"io"
	"iter"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// maxPageBytes bounds a page once it is decompressed. A full one has about 1 MB.
const maxPageBytes = 64 << 20

// Page is an object that holds a part of the index: a list of sections, in CBOR and then gzip.
type Page struct {
	Object Object            `cbor:"1,keyasint"`
	Bytes  int64             `cbor:"2,keyasint"`
	SHA256 [sha256.Size]byte `cbor:"3,keyasint"`
}

// Section is some whole batches of one partition, one after another in an object. They are as an import takes them:
// committed, without producers, and with the source's leader epochs.
type Section struct {
	Topic ids.Topic `cbor:"1,keyasint"`
	Index int32     `cbor:"2,keyasint,omitempty"`
	// End is the offset after the last batch, and Epoch the source's leader epoch of that batch.
	End   ids.Offset      `cbor:"3,keyasint"`
	Epoch ids.LeaderEpoch `cbor:"4,keyasint,omitempty"`

	Object   Object `cbor:"5,keyasint"`
	At       int64  `cbor:"6,keyasint,omitempty"`
	CRC      uint32 `cbor:"7,keyasint"`
	Contents `cbor:"8,keyasint"`
}

// Partition is the id of the section's partition in the cluster that was saved.
func (s *Section) Partition() ids.Partition { return ids.Partition{Topic: s.Topic, Index: s.Index} }

func encodePage(sections []Section) []byte {
	var page bytes.Buffer
	compressor, _ := gzip.NewWriterLevel(&page, gzip.BestSpeed) // the level is a valid one
	_, _ = compressor.Write(codec.Marshal(sections))            // a buffer takes everything
	_ = compressor.Close()
	return page.Bytes()
}

func decodePage(stored []byte) (sections []Section, _ error) {
	decompressor, err := gzip.NewReader(bytes.NewReader(stored))
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(io.LimitReader(decompressor, maxPageBytes))
	if err != nil {
		return nil, err
	}
	err = codec.Unmarshal(plain, &sections)
	return sections, err
}

func (r *Repository) readPage(ctx context.Context, page Page) ([]Section, error) {
	stored, err := r.read(ctx, page.Object.String(), 0, page.Bytes)
	if err != nil {
		return nil, err
	} else if sha256.Sum256(stored) != page.SHA256 {
		return nil, damaged("%s, a page of its index, does not match its checksum", page.Object)
	}
	sections, err := decodePage(stored)
	if err != nil {
		return nil, damaged("%s, a page of its index, cannot be decoded: %w", page.Object, err)
	}
	return sections, nil
}

// Sections gives those of a backup's sections that wanted accepts, each partition's in order. It ends with the first error.
func (r *Repository) Sections(ctx context.Context, m *Manifest, wanted func(*Section) bool) iter.Seq2[*Section, error] {
	return func(yield func(*Section, error) bool) {
		for _, page := range m.Index {
			sections, err := r.readPage(ctx, page)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, s := range sections {
				if wanted(&s) && !yield(&s, nil) {
					return
				}
			}
		}
	}
}

// All wants every section.
func All(*Section) bool { return true }
