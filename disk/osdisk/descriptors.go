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
	// tried again after each shortagePause, for shortageTime.
	shortagePause, shortageTime = 10 * time.Millisecond, 5 * time.Second
	// Files that have been removed may keep one in pinnedShare of the descriptors.
	pinnedShare = 4
)

var errGone = errors.New("the file was removed, and the limit on open files left no room to keep it open")

// descriptors lets a disk have more files than the process may keep open, as PostgreSQL's
// virtual file descriptors do. Core holds a file for every write in progress and every
// section of a reply, and one request can name thousands of partitions.
//
// A file needs its descriptor only during a system call. When none is free, the least
// recently used file loses its own, and is opened by name at its next use. Nobody waits
// for a descriptor while using another, so every wait ends.
type descriptors struct {
	mu sync.Mutex
	// changed follows anything that somebody may be waiting for.
	changed sync.Cond
	// taken counts the descriptors that are open, or about to be.
	limit, taken, pinned int
	// byUse has the files that have a descriptor, the least recently used first.
	byUse list.List
	// byPath has the files that have a name.
	byPath map[string][]*file
	// changing are the paths that are being renamed or removed. To open one could give another file.
	changing []string
}

// fileState is the part of a file that its disk's descriptors guard.
type fileState struct {
	path string
	// handle and place are nil while the file has no descriptor.
	handle *os.File
	place  *list.Element
	// descriptor and handle stand still while the file has users.
	descriptor, users int
	opening           bool
	// pinned keeps its descriptor for it. If it is gone, it cannot have another.
	pinned, gone bool
}

// reserve waits until one more descriptor may be opened. The caller owes an unreserve.
func (d *descriptors) reserve() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.taken >= d.limit {
		if !d.closeOldest() {
			d.changed.Wait()
		}
	}
	d.taken++
}

func (d *descriptors) unreserve() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.taken--
	d.changed.Broadcast()
}

// closeOldest takes the descriptor of a file that is not using it, if there is one.
// Linux tells a failed writeback to a later fsync on a new descriptor too.
func (d *descriptors) closeOldest() bool {
	for place := d.byUse.Front(); place != nil; place = place.Next() {
		if f := place.Value.(*file); f.users == 0 && !f.pinned {
			d.closeDescriptor(f)
			return true
		}
	}
	return false
}

// closeDescriptor lets go of the lock meanwhile: closing a removed file can take a second.
func (d *descriptors) closeDescriptor(f *file) {
	handle := f.handle
	d.byUse.Remove(f.place)
	f.handle, f.place = nil, nil
	d.mu.Unlock()
	_ = handle.Close() // whoever needs the bytes to last calls Sync
	d.mu.Lock()
	d.taken--
	d.changed.Broadcast()
}

// retryShortage runs a call that opens a reserved descriptor.
func (d *descriptors) retryShortage(open func() error) error {
	for waited := time.Duration(0); ; {
		err := open()
		if !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) || waited >= shortageTime {
			return err
		}
		d.mu.Lock()
		closed := d.closeOldest()
		if d.mu.Unlock(); !closed {
			time.Sleep(shortagePause)
			waited += shortagePause
		}
	}
}

// briefly runs a call that opens one descriptor and closes it again.
func (d *descriptors) briefly(call func() error) error {
	d.reserve()
	defer d.unreserve()
	return d.retryShortage(call)
}

// add opens a new file at its path.
func (d *descriptors) add(f *file, flags int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.isChanging(f.path) {
		d.changed.Wait()
	}
	d.byPath[f.path] = append(d.byPath[f.path], f)
	err := d.open(f, flags)
	if err != nil {
		d.forgetPath(f)
	}
	return err
}

// open gives a file a descriptor, and lets go of the lock meanwhile.
func (d *descriptors) open(f *file, flags int) error {
	f.opening = true
	d.mu.Unlock()
	d.reserve()
	var descriptor int
	// os.OpenFile would spend five more system calls on finding that a file cannot be polled.
	err := d.retryShortage(func() (err error) {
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
		d.taken--
		return translate(&fs.PathError{Op: "open", Path: f.path, Err: err})
	}
	f.handle, f.descriptor, f.place = handle, descriptor, d.byUse.PushBack(f)
	return nil
}

// borrow keeps the file's descriptor open until giveBack. Unless it may wait, it fails if there is none.
func (d *descriptors) borrow(f *file, wait bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for f.handle == nil {
		switch {
		case !wait:
			return unix.EWOULDBLOCK
		case f.gone:
			return &fs.PathError{Op: "open", Path: f.path, Err: errGone}
		case f.opening || d.isChanging(f.path):
			d.changed.Wait()
		default:
			if err := d.open(f, os.O_RDWR); err != nil {
				return err
			}
		}
	}
	f.users++
	d.byUse.MoveToBack(f.place)
	return nil
}

func (d *descriptors) giveBack(f *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.users--; f.users == 0 {
		d.changed.Broadcast()
	}
}

// remove closes a file for good.
func (d *descriptors) remove(f *file) {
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

func (d *descriptors) forgetPath(f *file) {
	f.gone = true
	if d.byPath[f.path] = slices.DeleteFunc(d.byPath[f.path], func(other *file) bool { return other == f }); len(d.byPath[f.path]) == 0 {
		delete(d.byPath, f.path)
	}
}

func (d *descriptors) isChanging(path string) bool {
	return slices.ContainsFunc(d.changing, func(changing string) bool { return within(path, changing) })
}

// within reports whether a path is another, or lies in that folder.
func within(path, other string) bool {
	rest, found := strings.CutPrefix(path, other)
	return found && (rest == "" || rest[0] == os.PathSeparator)
}

// pin keeps the files at a path readable after it is removed. Past their share, only
// stalled readers hold so many: such a file lasts until its descriptor is needed.
func (d *descriptors) pin(path string) {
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

// replace runs a call that removes what is at the target, and moves the source there unless that is empty.
func (d *descriptors) replace(target, source string, call func() error) error {
	d.pin(target)
	paths, folder := []string{target}, false
	if source != "" {
		info, err := os.Lstat(source)
		paths, folder = append(paths, source), err == nil && info.IsDir()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.changing = append(d.changing, paths...)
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
			f.path, f.gone = target+f.path[len(source):], false
			d.byPath[f.path] = append(d.byPath[f.path], f)
		}
	}
	for _, path := range paths {
		i := slices.Index(d.changing, path)
		d.changing = slices.Delete(d.changing, i, i+1)
	}
	d.changed.Broadcast()
	return translate(err)
}

// filesAt lists the files at a path, or in it if it is a folder.
func (d *descriptors) filesAt(path string, folder bool) (found []*file) {
	if !folder {
		return slices.Clone(d.byPath[path])
	}
	for other, files := range d.byPath {
		if within(other, path) {
			found = append(found, files...)
		}
	}
	return found
}
