// Package osdisk is [env.Disk] on the operating system's files.
//
// A job is an opaque function, so nobody can tell beforehand whether it will
// append a hundred bytes or recover a gigabyte. In a fixed pool of workers, a
// few slow fsyncs would take every worker and the appends would queue behind
// them. So every job starts at once, on a new worker if none is idle, and what
// is rationed is the system calls: each kind has a lane with a fixed number of
// places. The lanes bound the threads that the kernel can hold up, and a full
// lane delays only calls of its own kind.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package osdisk

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"quipu/core/env"
)

// The widths of the lanes. Together they are the most threads that wait for the disk.
const (
	// Writes go to the page cache, and wait only when the kernel holds them back.
	maxConcurrentWrites = 32
	// Reads that miss the page cache: enough to fill a solid-state disk's queue.
	maxConcurrentReads = 64
	// A file system serves the fsyncs that wait together with one journal
	// commit, so a wide lane makes each of them cheaper.
	maxConcurrentSyncs = 128
	// Opening, closing, renaming and removing.
	maxConcurrentMetadataOps = 32
	// A job that lists a folder is about to work through it, with buffers and
	// open files. It keeps its place until it ends, so that 10,000 recoveries
	// hold the memory of only this many.
	maxConcurrentScans = 32
)

// maxIdleWorkers are kept between jobs. A new goroutine has to grow its stack,
// which costs more than a small append does.
const maxIdleWorkers = 32

// lockName is the file whose lock says that a process is using the folder. The
// kernel drops the lock when the process ends, however it ends.
const lockName = ".lock"

// ErrLocked says that another process is using the data folder.
var ErrLocked = errors.New("in use by another process")

type semaphore chan struct{}

func (l semaphore) acquire() { l <- struct{}{} }
func (l semaphore) release() { <-l }

type task struct {
	job  func(env.FS)
	done func()
}

// Disk is one data folder, locked for this process.
type Disk struct {
	root    string
	lock    *os.File
	post    func(func())
	running sync.WaitGroup // jobs, and files being closed
	workers sync.WaitGroup
	tasks   chan task // idle workers wait here
	idle    atomic.Int32

	writes, reads, syncs, metadataOps, scans semaphore

	descriptors descriptorCache
}

// Open locks the data folder at path, making it first if need be. The post
// function hands a finished job's callback to the loop, from any goroutine.
func Open(path string, post func(func())) (*Disk, error) {
	lock, err := lockFolder(path)
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", path, err)
	}
	d := &Disk{
		root: path, lock: lock, post: post, tasks: make(chan task),
		writes: make(semaphore, maxConcurrentWrites), reads: make(semaphore, maxConcurrentReads), syncs: make(semaphore, maxConcurrentSyncs),
		metadataOps: make(semaphore, maxConcurrentMetadataOps), scans: make(semaphore, maxConcurrentScans),
	}
	d.descriptors.limit, d.descriptors.byPath, d.descriptors.changed.L = math.MaxInt, map[string][]*file{}, &d.descriptors.mu
	return d, nil
}

// LimitDescriptors bounds how many files and folders are open at once. Call it before the first job.
func (d *Disk) LimitDescriptors(limit int) {
	d.descriptors.limit = limit
	// Slow fsyncs must not hold every descriptor, or reads and writes would wait for them.
	d.syncs = make(semaphore, min(maxConcurrentSyncs, max(limit/2, 1)))
}

func lockFolder(path string) (*os.File, error) {
	if err := makeFolderDurably(filepath.Clean(path)); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(path, lockName), os.O_RDWR|os.O_CREATE, filePermissions)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, fmt.Errorf("locking it: %w", err)
	}
	return lock, nil
}

// makeFolderDurably makes a folder and those above it. A synced file is worth nothing
// if a power cut can take away the name of the folder that it is in.
func makeFolderDurably(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) || parent == path {
		return err
	}
	if err := makeFolderDurably(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, folderPermissions); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return syncFolder(parent)
}

// Run implements [env.Disk].
func (d *Disk) Run(job func(env.FS), done func()) {
	d.running.Add(1)
	select {
	case d.tasks <- task{job, done}:
	default:
		d.workers.Go(func() { d.runWorker(task{job, done}) })
	}
}

func (d *Disk) runWorker(t task) {
	view := &jobFS{disk: d}
	for more := true; more; {
		t.job(view)
		if view.scanning {
			view.scanning = false
			d.scans.release()
		}
		d.post(t.done)
		d.running.Done()
		if more = d.idle.Add(1) <= maxIdleWorkers; more {
			t, more = <-d.tasks
		}
		d.idle.Add(-1)
	}
}

// Close waits for the jobs, closes the files that are still open and unlocks
// the folder. It syncs nothing. Call it when the loop and the network have stopped.
func (d *Disk) Close() error {
	d.running.Wait()
	close(d.tasks)
	d.workers.Wait()
	for d.descriptors.lru.Len() > 0 {
		d.descriptors.lru.Front().Value.(*file).close()
	}
	return d.lock.Close()
}
