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

// How many system calls of each kind run at once. Their sum bounds the threads that wait for the disk.
const (
	// Writes go to the page cache, and wait only when the kernel holds them back.
	maxConcurrentWrites = 32
	// Reads that miss the page cache: enough to fill a solid-state disk's queue.
	maxConcurrentReads = 64
	// A file system serves concurrent fsyncs with one commit of its own log, so the more run at once, the
	// cheaper each is.
	maxConcurrentSyncs = 128
	// Opening, closing, truncating, renaming and removing.
	maxConcurrentMetadataOps = 32
	// A job that lists a folder is about to read all of it, with buffers and open files. It holds its
	// permit until it ends, so 10,000 log recoveries use the memory of only this many.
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

// A semaphore limits how many goroutines do one kind of work at once.
type semaphore chan struct{}

func (l semaphore) acquire() { l <- struct{}{} }
func (l semaphore) release() { <-l }

// A task is a job, and the callback that the loop runs when the job has ended.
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
		root: filepath.Clean(path), lock: lock, post: post, tasks: make(chan task),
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

// makeFolderDurably makes a folder and its parents, and fsyncs the parent of each. Otherwise a power
// cut could lose the folder's name, and with it every file that was synced inside.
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

// Worker returns a function that runs a job on the calling goroutine. It is for one goroutine,
// whose last call must have returned before Close.
func (d *Disk) Worker() func(job func(env.FS)) { return (&jobFS{disk: d}).run }

// runWorker runs one task, and then waits for more unless enough workers are idle already.
func (d *Disk) runWorker(t task) {
	jobFiles := &jobFS{disk: d}
	for more := true; more; {
		jobFiles.run(t.job)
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
