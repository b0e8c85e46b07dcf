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

	"golang.org/x/sys/unix"
)

const (
	// If something else in the process has taken the last descriptor, an open is
	// tried again after each emfilePause, for emfileTimeout.
	emfilePause, emfileTimeout = 10 * time.Millisecond, 5 * time.Second
	// Files that have been removed may keep one in pinnedShare of the descriptors.
	pinnedShare = 4
)

var errUnlinked = errors.New("the file was removed, and the limit on open files left no room to keep it open")

// descriptorCache lets a disk have more files than the process may keep open, as PostgreSQL's
// virtual file descriptors do. Core holds a file for every write in progress and every
// section of a reply, and one request can name thousands of partitions.
//
// A file needs its descriptor only during a system call. When none is free, the least
// recently used file loses its own, and is opened by name at its next use. Nobody waits
// for a descriptor while using another, so every wait ends.
type descriptorCache struct {
	mu sync.Mutex
	// changed follows anything that somebody may be waiting for.
	changed sync.Cond
	// inUse counts the descriptors that are open, or about to be.
	limit, inUse, pinned int
	// lru has the files that have a descriptor, the least recently used first.
	lru list.List
	// byPath has the files that have a name.
	byPath map[string][]*file
	// pathsChanging are the paths that are being renamed or removed. To open one could give another file.
	pathsChanging []string
}

// fileState is the part of a file that its disk's descriptors guard.
type fileState struct {
	path string
	// handle and place are nil while the file has no descriptor.
	handle     *os.File
	lruElement *list.Element
	// descriptor and handle stand still while the file has users.
	descriptor, users int
	opening           bool
	// pinned keeps its descriptor for it. If it is gone, it cannot have another.
	pinned, unlinked bool
}

// reserve waits until one more descriptor may be opened. The caller owes an unreserve.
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
	d.inUse--
	d.changed.Broadcast()
}

// closeLeastRecentlyUsed takes the descriptor of a file that is not using it, if there is one.
// Linux tells a failed writeback to a later fsync on a new descriptor too.
func (d *descriptorCache) closeLeastRecentlyUsed() bool {
	for place := d.lru.Front(); place != nil; place = place.Next() {
		if f := place.Value.(*file); f.users == 0 && !f.pinned {
			d.closeDescriptor(f)
			return true
		}
	}
	return false
}

// closeDescriptor lets go of the lock meanwhile: closing a removed file can take a second.
func (d *descriptorCache) closeDescriptor(f *file) {
	handle := f.handle
	d.lru.Remove(f.lruElement)
	f.handle, f.lruElement = nil, nil
	d.mu.Unlock()
	_ = handle.Close() // whoever needs the bytes to last calls Sync
	d.mu.Lock()
	d.inUse--
	d.changed.Broadcast()
}

// retryOnEMFILE runs a call that opens a reserved descriptor.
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

// openDescriptor gives a file a descriptor, and lets go of the lock meanwhile.
func (d *descriptorCache) openDescriptor(f *file, flags int) error {
	f.opening = true
	d.mu.Unlock()
	d.reserve()
	var descriptor int
	// os.OpenFile would spend five more system calls on finding that a file cannot be polled.
	err := d.retryOnEMFILE(func() (err error) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			descriptor, err = unix.Open(f.path, flags|unix.O_CLOEXEC, filePermissions)
		}
		return err
	})
	var handle *os.File
	if err == nil {
		handle = os.NewFile(uintptr(descriptor), f.path)
	}
	d.mu.Lock()
	f.opening = false
	d.changed.Broadcast()
	if err != nil {
		d.inUse--
		return toEnvError(&fs.PathError{Op: "open", Path: f.path, Err: err})
	}
	f.handle, f.descriptor, f.lruElement = handle, descriptor, d.lru.PushBack(f)
	return nil
}

// borrow keeps the file's descriptor open until giveBack. Unless it may wait, it fails if there is none.
func (d *descriptorCache) borrow(f *file, wait bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for f.handle == nil {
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
	if f.users--; f.users == 0 {
		d.changed.Broadcast()
	}
}

// removeFile closes a file for good.
func (d *descriptorCache) removeFile(f *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for f.opening || f.users > 0 { // it is just being pinned
		d.changed.Wait()
	}
	if f.pinned {
		f.pinned, d.pinned = false, d.pinned-1
	}
	if d.forgetPath(f); f.handle != nil {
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

// pin keeps the files at a path readable after it is removed. Past their share, only
// stalled readers hold so many: such a file lasts until its descriptor is needed.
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

// replacePath runs a call that removes what is at the target, and moves the source there unless that is empty.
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
