package backup

import (
	"context"
	"errors"
	"hash/crc32"
	"iter"
)

const (
	// readBytes is the most that one request reads, unless one section is larger. readsAhead are under way at a time.
	readBytes, readsAhead = 4 << 20, 4
	// maxGap is how much a request reads for nothing, between two sections, to save another request.
	maxGap = 256 << 10
)

// Loaded is a section with its batches.
type Loaded struct {
	*Section
	Batches []byte
	// Damage is an [ErrDamaged] if the batches cannot be had as they were written. There are none then.
	Damage error
}

// load is one request to the store, for sections that lie close together in an object.
type load struct {
	sections []Loaded
	done     chan struct{}
	err      error
}

func (l *load) span() (from, to int64) {
	last := l.sections[len(l.sections)-1]
	return l.sections[0].At, last.At + last.Bytes
}

func (l *load) canTake(s *Section) bool {
	from, to := l.span()
	return s.Object == l.sections[0].Object && s.At >= to && s.At-to <= maxGap && s.At+s.Bytes-from <= readBytes
}

func (r *Repository) load(ctx context.Context, l *load) {
	defer close(l.done)
	from, to := l.span()
	stored, err := r.read(ctx, l.sections[0].Object.String(), from, to-from)
	if !errors.Is(err, ErrDamaged) {
		l.err = err
	}
	for i := range l.sections {
		s := &l.sections[i]
		if s.Damage = err; err != nil {
			continue
		}
		if end := s.At + s.Bytes - from; s.Bytes > 0 && end <= to-from && crc32.Checksum(stored[s.At-from:end], castagnoli) == s.CRC {
			s.Batches = stored[s.At-from : end : end]
		} else {
			s.Damage = damaged("the %d bytes from %d on in %s do not match their checksum", s.Bytes, s.At, s.Object)
		}
	}
}

// Read gives the sections in their order, a few at a time, each checked against its checksum. It reads ahead,
// and takes the sections on the caller's goroutine. It ends with the first error, which damage to a section is not.
func (r *Repository) Read(ctx context.Context, sections iter.Seq2[*Section, error]) iter.Seq2[[]Loaded, error] {
	return func(yield func([]Loaded, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var queue []*load // all but the last have been started
		var queued int64
		deliver := func() bool {
			first := queue[0]
			<-first.done
			from, to := first.span()
			queue[0], queue, queued = nil, queue[1:], queued-(to-from)
			return yield(first.sections, first.err) && first.err == nil
		}
		startLast := func() {
			if len(queue) > 0 {
				from, to := queue[len(queue)-1].span()
				queued += to - from
				go r.load(ctx, queue[len(queue)-1])
			}
		}
		for s, err := range sections {
			if err != nil {
				yield(nil, err)
				return
			}
			if len(queue) == 0 || !queue[len(queue)-1].canTake(s) {
				for startLast(); len(queue) >= 4*readsAhead || queued >= readsAhead*readBytes; {
					if !deliver() {
						return
					}
				}
				queue = append(queue, &load{done: make(chan struct{})})
			}
			queue[len(queue)-1].sections = append(queue[len(queue)-1].sections, Loaded{Section: s})
		}
		for startLast(); len(queue) > 0; {
			if !deliver() {
				return
			}
		}
	}
}
