package backup

import (
	"context"
	"errors"
	"fmt"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// Verifier reads backups against their checksums. Given them from old to new, it reads once what they share.
type Verifier struct {
	repository *Repository
	// Bytes counts the batches that it has read.
	Bytes int64
	// read has the backups of which every section has been read, and bad the sections that were not sound.
	read map[ID]bool
	bad  map[place]error
}

type place struct {
	object Object
	at     int64
}

// NewVerifier makes a verifier that has read nothing.
func NewVerifier(r *Repository) *Verifier {
	return &Verifier{repository: r, read: map[ID]bool{}, bad: map[place]error{}}
}

// Verify gives the first damage in each partition that has any. The error is for a backup whose index is damaged, or a store that fails.
func (v *Verifier) Verify(ctx context.Context, m *Manifest) (map[ids.Partition]error, error) {
	damage, sums, ends := map[ids.Partition]error{}, map[ids.Partition]Contents{}, map[ids.Partition]ids.Offset{}
	note := func(p ids.Partition, err error) {
		if damage[p] == nil && err != nil {
			damage[p] = err
		}
	}
	unread := func(s *Section) bool {
		p := s.Partition()
		if s.End <= ends[p] {
			note(p, damaged("its index goes back from offset %d to %d", ends[p], s.End))
		}
		sum := sums[p]
		sum.Add(s.Contents)
		sums[p], ends[p] = sum, s.End
		note(p, v.bad[place{s.Object, s.At}])
		return s.Object.Run == m.ID || !v.read[m.Parent]
	}
	for loaded, err := range v.repository.Read(ctx, v.repository.Sections(ctx, m, unread)) {
		if err != nil {
			return nil, fmt.Errorf("backup %s: %w", m.ID, err)
		}
		for _, s := range loaded {
			v.Bytes += s.Bytes
			if err := s.check(); err != nil {
				v.bad[place{s.Object, s.At}] = err
				note(s.Partition(), err)
			}
		}
	}
	for id, p := range m.Partitions() {
		if sums[id] != p.Contents || ends[id] > p.End {
			note(id, damaged("its index has %d records up to offset %d, and its manifest %d up to %d", sums[id].Records, ends[id], p.Contents.Records, p.End))
		}
	}
	v.read[m.ID] = true
	return damage, nil
}

// check goes beyond the section's checksum: the batches must be what the index says, and fit their own CRCs.
func (s Loaded) check() error {
	if s.Damage != nil {
		return s.Damage
	}
	found, _, err := describe(s.Batches)
	if err == nil && (found.Contents != s.Contents || found.End != s.End || found.Epoch != s.Epoch) {
		err = errors.New("the index describes other batches")
	}
	for rest := s.Batches; err == nil && len(rest) > 0; {
		var batch record.Batch
		batch, err = record.Parse(rest)
		rest = rest[len(batch.Bytes):]
	}
	if err != nil {
		return damaged("from byte %d on in %s: %w", s.At, s.Object, err)
	}
	return nil
}
