package osdisk

import (
	"container/list"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"quipu/core/base/assert"

	"golang.org/x/sys/unix"
)

const (
	// If something else in the process has taken the last descriptor, open fails with EMFILE. It is then
	// tried again after each emfilePause, until emfileTimeout.
	emfilePause, emfileTimeout = 10 * time.Millisecond, 5 * time.Second
	// Files that are removed while they are open may hold one in pinnedShare of the descriptors.
	pinnedShare = 4
)

var errUnlinked = errors.New("the file was removed, and the limit on open files left no room to keep it open")

// descriptorCache lets a disk have more files than the process may keep open, as PostgreSQL's virtual
// file descriptors do. Core holds a file for every write in progress and every section of a reply, and
// one request can name thousands of partitions.
//
// A file needs its descriptor only during a system call. When none is free, the least recently used
// file is closed, and is reopened by name at its next use. No goroutine waits for one descriptor while
// it uses another, so the waits cannot deadlock.
//
// Invariants: 0 ≤ inUse ≤ limit, and a file whose descriptor is borrowed has users > 0. A count that is
// too low would let a descriptor be closed, and its number reused for another file, in the middle of a
// write.
type descriptorCache struct {
	mu sync.Mutex
	// changed is broadcast whenever a descriptor is freed, an open ends, or a rename or removal ends.
	changed sync.Cond
	// inUse counts the descriptors that are open or being opened, and pinned the files that cannot be
	// closed because they have been removed.
	limit, inUse, pinned int
	// lru has the files that have a descriptor, the least recently used first.
	lru list.List
	// byPath has the files that can still be opened by name.
	byPath map[string][]*file
	// pathsChanging are being renamed or removed. Opening one meanwhile could give another file.
	pathsChanging []string
}

// fileState is the part of a file that descriptorCache.mu guards.
type fileState struct {
	path string
	// lruElement is nil while the file has no descriptor.
	lruElement *list.Element
	// users counts the borrowers. While there are any, descriptor does not change.
	descriptor, users int
	opening           bool
	// A pinned file is never closed to make room. An unlinked one has lost its name, and cannot be reopened.
	pinned, unlinked bool
}

// reserve waits until one more descriptor may be opened. The caller must call unreserve.
func (d *descriptorCache) reserve() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.inUse >= d.limit {
		if !d.closeLeastRecentlyUsed() {
			d.changed.Wait()
		}
	}
	d.inUse++
}

func (d *descriptorCache) unreserve() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inUse <= 0 {
		assert.Failf("a descriptor was freed while none was in use")
	}
	d.inUse--
	d.changed.Broadcast()
}

// closeLeastRecentlyUsed closes the descriptor of an idle file, and reports whether there was one. That
// hides no write error: Linux reports a failed writeback to a later fsync on a new descriptor too.
func (d *descriptorCache) closeLeastRecentlyUsed() bool {
	for element := d.lru.Front(); element != nil; element = element.Next() {
		if f := element.Value.(*file); f.users == 0 && !f.pinned {
			d.closeDescriptor(f)
			return true
		}
	}
	return false
}

// closeDescriptor releases the lock during the system call, since closing a removed file can take a second.
func (d *descriptorCache) closeDescriptor(f *file) {
	descriptor := f.descriptor
	d.lru.Remove(f.lruElement)
	f.lruElement = nil
	d.mu.Unlock()
	_ = unix.Close(descriptor) // durability comes from Sync, not from Close
	d.mu.Lock()
	d.inUse--
	d.changed.Broadcast()
}

// retryOnEMFILE calls open for a descriptor that has been reserved, and retries while the process has none left.
func (d *descriptorCache) retryOnEMFILE(open func() error) error {
	for waited := time.Duration(0); ; {
		err := open()
		if !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) || waited >= emfileTimeout {
			return err
		}
		d.mu.Lock()
		closed := d.closeLeastRecentlyUsed()
		if d.mu.Unlock(); !closed {
			time.Sleep(emfilePause)
			waited += emfilePause
		}
	}
}

// withTemporaryDescriptor runs a call that opens one descriptor and closes it again.
func (d *descriptorCache) withTemporaryDescriptor(call func() error) error {
	d.reserve()
	defer d.unreserve()
	return d.retryOnEMFILE(call)
}

// addFile opens a new file at its path.
func (d *descriptorCache) addFile(f *file, flags int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.isChanging(f.path) {
		d.changed.Wait()
	}
	d.byPath[f.path] = append(d.byPath[f.path], f)
	err := d.openDescriptor(f, flags)
	if err != nil {
		d.forgetPath(f)
	}
	return err
}

// openDescriptor gives a file a descriptor. It releases the lock during the system call.
func (d *descriptorCache) openDescriptor(f *file, flags int) error {
	f.opening = true
	d.mu.Unlock()
	d.reserve()
	var descriptor int
	err := d.retryOnEMFILE(func() (err error) {
		descriptor, err = open(f.path, flags)
		return err
	})
	d.mu.Lock()
	f.opening = false
	d.changed.Broadcast()
	if err != nil {
		d.inUse--
		return toEnvError(&fs.PathError{Op: "open", Path: f.path, Err: err})
	}
	f.descriptor, f.lruElement = descriptor, d.lru.PushBack(f)
	return nil
}

// open gives a bare descriptor. os.OpenFile would spend five more system calls on finding that a file cannot be polled.
func open(path string, flags int) (descriptor int, err error) {
	err = ignoringEINTR(func() (err error) {
		descriptor, err = unix.Open(path, flags|unix.O_CLOEXEC, filePermissions)
		return err
	})
	return descriptor, err
}

func ignoringEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// borrow keeps the file's descriptor open until giveBack. If the file has none, borrow reopens it, or
// fails if wait is false.
func (d *descriptorCache) borrow(f *file, wait bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for f.lruElement == nil {
		switch {
		case !wait:
			return unix.EWOULDBLOCK
		case f.unlinked:
			return &fs.PathError{Op: "open", Path: f.path, Err: errUnlinked}
		case f.opening || d.isChanging(f.path):
			d.changed.Wait()
		default:
			if err := d.openDescriptor(f, os.O_RDWR); err != nil {
				return err
			}
		}
	}
	f.users++
	d.lru.MoveToBack(f.lruElement)
	return nil
}

func (d *descriptorCache) giveBack(f *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.users <= 0 {
		assert.Failf("the descriptor of %s was given back, but not borrowed", f.path)
	}
	if f.users--; f.users == 0 {
		d.changed.Broadcast()
	}
}

// removeFile closes a file for good.
func (d *descriptorCache) removeFile(f *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for f.opening || f.users > 0 { // only pin can still be using it
		d.changed.Wait()
	}
	if f.pinned {
		f.pinned, d.pinned = false, d.pinned-1
	}
	if d.forgetPath(f); f.lruElement != nil {
		d.closeDescriptor(f)
	}
}

func (d *descriptorCache) forgetPath(f *file) {
	f.unlinked = true
	if d.byPath[f.path] = slices.DeleteFunc(d.byPath[f.path], func(other *file) bool { return other == f }); len(d.byPath[f.path]) == 0 {
		delete(d.byPath, f.path)
	}
}

func (d *descriptorCache) isChanging(path string) bool {
	return slices.ContainsFunc(d.pathsChanging, func(changing string) bool { return isWithin(path, changing) })
}

// isWithin reports whether a path is another, or lies in that folder.
func isWithin(path, other string) bool {
	rest, found := strings.CutPrefix(path, other)
	return found && (rest == "" || rest[0] == os.PathSeparator)
}

// pin keeps the open files at a path readable after the path is removed, since a reply may still be
// sending them. Only stalled clients hold more than pinnedShare allows. A file beyond that stays
// readable until its descriptor is needed for another.
func (d *descriptorCache) pin(path string) {
	d.mu.Lock()
	var pinned []*file
	for _, f := range d.byPath[path] {
		if !f.pinned && d.pinned < d.limit/pinnedShare {
			f.pinned, d.pinned, pinned = true, d.pinned+1, append(pinned, f)
		}
	}
	d.mu.Unlock()
	for _, f := range pinned {
		if d.borrow(f, true) == nil {
			d.giveBack(f)
		}
	}
}

// replacePath runs a call that removes target, or renames source over it if source is not empty. It
// then updates the paths of the open files, so that each is reopened under its new name.
func (d *descriptorCache) replacePath(target, source string, call func() error) error {
	d.pin(target)
	paths, folder := []string{target}, false
	if source != "" {
		info, err := os.Lstat(source)
		paths, folder = append(paths, source), err == nil && info.IsDir()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pathsChanging = append(d.pathsChanging, paths...)
	for slices.ContainsFunc(slices.Concat(d.byPath[target], d.filesAt(source, folder)), func(f *file) bool { return f.opening }) {
		d.changed.Wait()
	}
	d.mu.Unlock()
	err := call()
	d.mu.Lock()
	if err == nil && source != target {
		for _, f := range slices.Clone(d.byPath[target]) {
			d.forgetPath(f)
		}
		for _, f := range d.filesAt(source, folder) {
			d.forgetPath(f)
			f.path, f.unlinked = target+f.path[len(source):], false
			d.byPath[f.path] = append(d.byPath[f.path], f)
		}
	}
	for _, path := range paths {
		i := slices.Index(d.pathsChanging, path)
		d.pathsChanging = slices.Delete(d.pathsChanging, i, i+1)
	}
	d.changed.Broadcast()
	return toEnvError(err)
}

// filesAt lists the files at a path, or in it if it is a folder.
func (d *descriptorCache) filesAt(path string, folder bool) (found []*file) {
	if !folder {
		return slices.Clone(d.byPath[path])
	}
	for other, files := range d.byPath {
		if isWithin(other, path) {
			found = append(found, files...)
		}
	}
	return found
}
