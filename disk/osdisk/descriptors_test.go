package osdisk

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"quipu/core/env"
)

func limitedDisk(t *testing.T, limit int) *Disk {
	d := openDisk(t)
	d.LimitDescriptors(limit)
	return d
}

// createWithName makes a file that holds its own name.
func createWithName(t *testing.T, d *Disk, name string) env.File {
	f := create(t, d, name)
	check(t, f.WriteAt(0, []byte(name)))
	return f
}

func expectContent(t *testing.T, f env.File, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := f.ReadAt(got, 0); err != nil || string(got) != want {
		t.Errorf("read %q, %v; want %q", got, err, want)
	}
}

// crowdOut takes the descriptor of every file that can lose it.
func crowdOut(t *testing.T, d *Disk, prefix string) {
	for i := range d.descriptors.limit {
		create(t, d, fmt.Sprint(prefix, i))
	}
}

func TestManyJobsShareFewDescriptors(t *testing.T) {
	const limit = 4
	d := limitedDisk(t, limit)
	var jobs sync.WaitGroup
	for i := range 60 {
		jobs.Add(1)
		d.Run(func(fs env.FS) {
			name := fmt.Sprint("file", i)
			f, err := fs.Create(name)
			if err != nil {
				t.Error(err)
				return
			}
			defer f.Release()
			check(t, errors.Join(f.WriteAt(0, []byte(name)), f.Sync(), fs.Rename(name, name+".new"), fs.SyncFolder(".")))
			_, err = fs.List(".")
			check(t, err)
			expectContent(t, f, name)
			d.descriptors.mu.Lock()
			defer d.descriptors.mu.Unlock()
			if open := d.descriptors.lru.Len(); open > limit {
				t.Errorf("%d files have a descriptor", open)
			}
		}, jobs.Done)
	}
	jobs.Wait()
}

func TestAFileWithoutADescriptorKeepsItsBytesWhateverHappensToItsName(t *testing.T) {
	d := limitedDisk(t, 8)
	runJob(d, func(fs env.FS) { check(t, fs.MakeFolder("folder")) })
	files := map[string]env.File{}
	for _, name := range []string{"removed", "replaced", "renamed", "folder/moved", "folder2"} {
		files[name] = createWithName(t, d, name)
	}
	crowdOut(t, d, "before")
	if _, err := files["renamed"].(*file).Borrow(false); err == nil {
		t.Fatal("the file has kept its descriptor, so this test shows nothing")
	}
	runJob(d, func(fs env.FS) {
		check(t, errors.Join(fs.Remove("removed"), fs.Rename("renamed", "replaced"), fs.Rename("folder", "aside")))
	})
	create(t, d, "removed")
	create(t, d, "renamed")
	crowdOut(t, d, "after")
	for name, f := range files {
		expectContent(t, f, name)
	}
}

func TestRemovedFilesCannotTakeEveryDescriptor(t *testing.T) {
	d := limitedDisk(t, pinnedShare)
	first, second := createWithName(t, d, "first"), createWithName(t, d, "second")
	runJob(d, func(fs env.FS) { check(t, errors.Join(fs.Remove("first"), fs.Remove("second"))) })
	createWithName(t, d, "second")
	crowdOut(t, d, "other")
	expectContent(t, first, "first")
	if _, err := second.ReadAt(make([]byte, 1), 0); !errors.Is(err, errUnlinked) {
		t.Errorf("reading a removed file whose name another has taken gave %v", err)
	}
}

func TestADescriptorCannotBeGivenBackUnlessItIsBorrowed(t *testing.T) {
	defer func() {
		if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "broken invariant") {
			t.Errorf("got %s, and not a broken invariant", got)
		}
	}()
	new(descriptorCache).giveBack(&file{})
}
