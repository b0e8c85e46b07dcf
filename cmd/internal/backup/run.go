package backup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

const (
	// ObjectBytes is the most that an object holds, unless one section is larger.
	ObjectBytes = 8 << 20
	// uploads is how many objects are written at a time.
	uploads = 4
	// pageSections is how many sections make a page full.
	pageSections = 8192
)

// Run writes one backup. Its methods may be called from any goroutine, but a partition's batches must come in order.
type Run struct {
	// ID is that of the backup to be, and Parent that of the newest so far, or empty.
	ID, Parent ID

	repository *Repository
	// ctx ends when an upload fails.
	ctx       context.Context
	uploading *errgroup.Group
	free      chan []byte
	// objectBytes and pageSections are smaller in tests.
	objectBytes, pageSections int

	mutex sync.Mutex
	// open is the object that is being filled, and buffer what it has so far. Its number is taken, as are all below next.
	open   Object
	buffer []byte
	next   int32
	// The run's sections are those of pages, and then the rest.
	pages []Page
	rest  []Section
	added int64
}

// Begin starts a run. The context is that of all its writes.
func (r *Repository) Begin(ctx context.Context, now time.Time) (*Run, error) {
	run := &Run{repository: r, free: make(chan []byte, uploads+1), objectBytes: ObjectBytes, pageSections: pageSections, next: 2}
	// Prune spares the parent of a run whose object 0 it sees. If it has looked too early for that, and
	// removes the parent, there was a newer backup by then: so look again once that object is there.
	for run.ID == "" || run.Parent != r.Newest() {
		run.Parent = r.Newest()
		run.ID = newID(run.Parent, now)
		if err := r.store.Put(ctx, Object{run.ID, 0}.String(), []byte("unfinished\n")); err != nil {
			return nil, err
		}
		if err := r.list(ctx); err != nil {
			return nil, err
		}
	}
	run.open = Object{run.ID, 1}
	run.uploading, run.ctx = errgroup.WithContext(ctx)
	run.uploading.SetLimit(uploads)
	return run, nil
}

// Add stores whole batches of a partition, and keeps no pointer into them. It tells which was the last.
func (run *Run) Add(partition ids.Partition, batches []byte) (*Batch, error) {
	s, last, err := describe(batches)
	if err != nil {
		return nil, err
	}
	s.Topic, s.Index = partition.Topic, partition.Index

	run.mutex.Lock()
	defer run.mutex.Unlock()
	if len(run.buffer)+len(batches) > run.objectBytes {
		run.closeObject()
	}
	if run.buffer == nil {
		select {
		case run.buffer = <-run.free:
		default:
			run.buffer = make([]byte, 0, run.objectBytes)
		}
	}
	s.Object, s.At = run.open, int64(len(run.buffer))
	run.buffer, run.rest, run.added = append(run.buffer, batches...), append(run.rest, s), run.added+s.Bytes
	if len(run.rest) >= run.pageSections {
		page, stored := run.newPage(run.rest)
		run.uploading.Go(func() error { return run.repository.store.Put(run.ctx, page.Object.String(), stored) })
		run.pages, run.rest = append(run.pages, page), run.rest[:0]
	}
	return last, context.Cause(run.ctx)
}

// describe makes a section of at least one batch, but for its partition and its place.
func describe(batches []byte) (s Section, last *Batch, _ error) {
	s.CRC = crc32.Checksum(batches, castagnoli)
	for {
		h, err := record.ParseHeader(batches)
		if err != nil {
			return s, nil, err
		} else if int(h.Size) > len(batches) {
			return s, nil, record.ErrTruncated
		} else if h.BaseOffset < s.End {
			return s, nil, fmt.Errorf("a batch at offset %d follows one that ends at %d", h.BaseOffset, s.End)
		}
		s.Add(Contents{Bytes: int64(h.Size), Records: int64(h.Count), Oldest: h.MaxTimestamp, Newest: h.MaxTimestamp})
		s.End = h.NextOffset()
		s.Epoch, _ = h.SourceEpoch()
		if int(h.Size) == len(batches) {
			return s, Identify(record.Batch{Header: h, Bytes: batches}), nil
		}
		batches = batches[h.Size:]
	}
}

// Identify describes a batch by what an import leaves as it is.
func Identify(b record.Batch) *Batch {
	return &Batch{Offset: b.BaseOffset, Count: b.Count, Newest: b.MaxTimestamp, CRC: crc32.Checksum(b.Bytes[record.HeaderSize:], castagnoli)}
}

// closeObject sends the open object off, if it holds anything. It waits while too many others are under way.
func (run *Run) closeObject() {
	name, data := run.open.String(), run.buffer
	if len(data) == 0 {
		return
	}
	run.buffer, run.open = nil, run.takeNumber()
	run.uploading.Go(func() error {
		err := run.repository.store.Put(run.ctx, name, data)
		if err == nil && cap(data) == run.objectBytes {
			select {
			case run.free <- data[:0]:
			default:
			}
		}
		return err
	})
}

func (run *Run) takeNumber() Object {
	run.next++
	return Object{run.ID, run.next - 1}
}

func (run *Run) newPage(sections []Section) (Page, []byte) {
	stored := encodePage(sections)
	return Page{run.takeNumber(), int64(len(stored)), sha256.Sum256(stored)}, stored
}

// Fresh gives the [Partition.Since] of a partition that is saved from now on, without anything that was saved of it before.
func (run *Run) Fresh() Object {
	run.mutex.Lock()
	defer run.mutex.Unlock()
	run.closeObject()
	return run.open
}

// Finish makes the backup count. It fills in the manifest's id, index and contents. Parent, unless it is
// nil, is the manifest of [Run.Parent]; those of its sections that the new one has a use for are taken over.
func (run *Run) Finish(ctx context.Context, m, parent *Manifest) error {
	run.Fresh()
	if err := run.uploading.Wait(); err != nil {
		return err
	}
	pages := run.pages
	if m.ID, m.Added = run.ID, run.added; parent != nil {
		m.Parent, pages = parent.ID, slices.Concat(parent.Index, pages)
	}
	if err := run.writeIndex(ctx, m, pages); err != nil {
		return err
	}
	if err := run.repository.store.Put(ctx, m.ID.manifestName(), m.encode()); err != nil {
		return err
	}
	_ = run.repository.store.Delete(ctx, Object{run.ID, 0}.String()) // keys that may only add objects are enough for a backup
	return nil
}

// writeIndex keeps the sections that count, of the pages and then of the run's rest. A page that loses none, and is
// at least half full, stays as it is. It also makes sure that every section's object is there.
func (run *Run) writeIndex(ctx context.Context, m *Manifest, pages []Page) error {
	inventory, err := run.repository.Inventory(ctx)
	if err != nil {
		return err
	}
	partitions := m.Partitions()
	for _, p := range partitions {
		p.Contents = Contents{}
	}
	var pending []Section
	var missing error
	filter := func(sections []Section) []Section {
		return slices.DeleteFunc(sections, func(s Section) bool {
			p := partitions[s.Partition()]
			if p == nil || s.Object.before(p.Since) || s.End <= p.Start {
				return true
			}
			if p.Contents.Add(s.Contents); missing == nil {
				missing = inventory.Check(&s)
			}
			return false
		})
	}
	flush := func() error {
		if missing != nil || len(pending) == 0 {
			return missing
		}
		page, stored := run.newPage(pending)
		m.Index, pending = append(m.Index, page), nil
		return run.repository.store.Put(ctx, page.Object.String(), stored)
	}
	for _, page := range pages {
		sections, err := run.repository.readPage(ctx, page)
		if err != nil {
			return err
		}
		if kept := filter(sections); len(kept) == len(sections) && 2*len(kept) >= run.pageSections {
			err = flush()
			m.Index = append(m.Index, page)
		} else if pending = append(pending, kept...); 2*len(pending) >= run.pageSections {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	pending = append(pending, filter(run.rest)...)
	return flush()
}
