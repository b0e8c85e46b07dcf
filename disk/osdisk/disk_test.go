package osdisk

import (
	"bytes"
	"errors"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"quipu/core/env"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func call(f func()) { f() }

func openDisk(t *testing.T) *Disk {
	t.Helper()
	d, err := Open(t.TempDir(), call)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func runJob(d *Disk, job func(env.FS)) {
	done := make(chan struct{})
	d.Run(job, func() { close(done) })
	<-done
}

func create(t *testing.T, d *Disk, name string) (f env.File) {
	t.Helper()
	var err error
	if runJob(d, func(fs env.FS) { f, err = fs.Create(name) }); err != nil {
		t.Fatal(err)
	}
	return f
}

// fill takes every permit of a semaphore, as calls that block in the kernel would.
func fill(l semaphore) (empty func()) {
	for range cap(l) {
		l.acquire()
	}
	return func() {
		for range cap(l) {
			l.release()
		}
	}
}

func TestAFolderHasOneUserAtATime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "not", "yet", "there")
	first, err := Open(path, call)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path, call); !errors.Is(err, ErrLocked) {
		t.Errorf("the second user got %v, want %v", err, ErrLocked)
	}
	check(t, first.Close())
	next, err := Open(path, call)
	if err != nil {
		t.Fatalf("after the first user left: %v", err)
	}
	check(t, next.Close())
}

func TestWritesPassStuckSyncsAndRecoveries(t *testing.T) {
	d := openDisk(t)
	f := create(t, d, "log")
	endSyncs, endScans := fill(d.syncs), fill(d.scans)
	var stuck sync.WaitGroup
	for range 1000 {
		stuck.Add(2)
		d.Run(func(env.FS) { check(t, f.Sync()) }, stuck.Done)
		d.Run(func(fs env.FS) { _, err := fs.List("."); check(t, err) }, stuck.Done)
	}
	runJob(d, func(env.FS) { check(t, f.WriteAt(0, []byte("through"))) })
	if size, _ := f.Size(); size != 7 {
		t.Errorf("the file has %d bytes, want 7", size)
	}
	endSyncs()
	endScans()
	stuck.Wait()
}

func TestReleaseReturnsWhileClosingIsStuck(t *testing.T) {
	d := openDisk(t)
	f := create(t, d, "log")
	unstick := fill(d.metadataOps)
	f.Release()
	unstick()
	d.running.Wait()
	if _, err := f.Size(); err == nil {
		t.Error("the file is still open after its last release")
	}
}

func TestAWriteTakesMoreBuffersThanOneSystemCallDoes(t *testing.T) {
	f := create(t, openDisk(t), "log")
	var buffers [][]byte
	for i := range 3*maxBuffers + 1 {
		buffers = append(buffers, bytes.Repeat([]byte{byte(i)}, i%5))
	}
	check(t, f.WriteAt(0, buffers...))
	want := bytes.Join(buffers, nil)
	got := make([]byte, len(want)+1)
	if n, _ := f.ReadAt(got, 0); !bytes.Equal(got[:n], want) {
		t.Errorf("read %d bytes that differ from the %d written", n, len(want))
	}
}
