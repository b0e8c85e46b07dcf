package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/url"
	"time"
)

// slowestRate is the bytes a second that a deadline allows for, beside the timeout.
const slowestRate = 64 << 10

// listPage is how many objects a listing gives within one deadline. S3 sends as many in one reply.
const listPage = 1000

// The errors of [Store.ReadAt] that say what is stored, and not that the store has failed.
var (
	ErrNotFound = errors.New("it does not exist")
	ErrShort    = errors.New("it is cut short")
)

// Object is an entry of a listing.
type Object struct {
	Name string
	Size int64
	// Written is by the store's clock.
	Written time.Time
}

// backend is a kind of store. Its calls need not return when their context ends.
type backend interface {
	put(ctx context.Context, name string, data []byte) error
	readAt(ctx context.Context, name string, offset int64, into []byte) error
	list(ctx context.Context, folder string) iter.Seq2[Object, error]
	delete(ctx context.Context, name string) error
}

// Store is a folder, or a prefix in a bucket. Names are paths with slashes, such as data/7. It is safe for concurrent use.
//
// A call that has failed may still be at work, so its buffer must not be used again.
type Store struct {
	backend backend
	url     string
	timeout time.Duration
}

// Open reads a URL: file:///FOLDER or s3://BUCKET/PREFIX. It does not contact the store.
// Each call may take the timeout, and a second more for every 64 KiB that it moves.
func Open(address string, timeout time.Duration) (*Store, error) {
	u, err := url.Parse(address)
	if failure, is := errors.AsType[*url.Error](err); is {
		return nil, fmt.Errorf("the URL cannot be read: %w", failure.Err) // without the URL, which may hold a secret
	}
	s := &Store{url: u.Scheme + "://" + u.Host + u.Path, timeout: timeout}
	switch {
	case u.User != nil:
		return nil, errors.New("the URL must not hold keys, which other users could read in the list of processes: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case u.Fragment != "":
		return nil, errors.New("the URL has a #: write it as %23")
	case u.Scheme == "file":
		s.backend, err = openFolder(u)
	case u.Scheme == "s3":
		s.backend, err = openBucket(u)
	default:
		err = fmt.Errorf("%q is neither file:///FOLDER nor s3://BUCKET/PREFIX", address)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// String gives the URL, without its options.
func (s *Store) String() string { return s.url }

// Put stores an object durably. If it fails, the object is either whole or not there.
func (s *Store) Put(ctx context.Context, name string, data []byte) error {
	return s.call(ctx, "writing", name, len(data), func(ctx context.Context) error { return s.backend.put(ctx, name, data) })
}

// ReadAt fills into, which must not be empty, with an object's bytes from offset on.
func (s *Store) ReadAt(ctx context.Context, name string, offset int64, into []byte) error {
	return s.call(ctx, "reading", name, len(into), func(ctx context.Context) error { return s.backend.readAt(ctx, name, offset, into) })
}

// Delete removes an object. One that is not there is no error.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.call(ctx, "deleting", name, 0, func(ctx context.Context) error { return s.backend.delete(ctx, name) })
}

// List shows visit every object under a folder, at any depth and in any order. In a store
// of files, that includes what an interrupted Put has left, under a name that ends in .tmp.
func (s *Store) List(ctx context.Context, folder string, visit func(Object)) error {
	listing, cancel := context.WithCancel(ctx)
	defer cancel()
	pages, failure := make(chan []Object), error(nil)
	go func() {
		defer close(pages)
		failure = s.listPages(listing, folder, pages)
	}()
	for more := true; more; {
		var page []Object
		err := s.call(ctx, "listing", folder, 0, func(context.Context) error {
			if page, more = <-pages; !more {
				return failure
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, object := range page {
			visit(object)
		}
	}
	return ctx.Err() // a listing that was cancelled may just end early
}

func (s *Store) listPages(ctx context.Context, folder string, pages chan<- []Object) error {
	var page []Object
	send := func() error {
		select {
		case pages <- page:
			page = nil
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for object, err := range s.backend.list(ctx, folder) {
		if page = append(page, object); err == nil && len(page) == listPage {
			err = send()
		}
		if err != nil {
			return err
		}
	}
	return send()
}

// call gives work its deadline. Work runs on a goroutine of its own, since nothing interrupts a call to a file system that hangs.
func (s *Store) call(ctx context.Context, doing, name string, bytes int, work func(context.Context) error) error {
	if !fs.ValidPath(name) || name == "." {
		return fmt.Errorf("%q is no name for an object", name)
	}
	limit := s.timeout + time.Duration(bytes/slowestRate)*time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the store has not answered in %v", limit))
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		return nil
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("%s %s in %s: %w", doing, name, s, err)
}
