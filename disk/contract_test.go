package disk_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/core/env"
	"quipu/disk/osdisk"
	"quipu/disk/simdisk"
)

// onBoth runs a test on each disk, so that a broker cannot tell them apart.
func onBoth(t *testing.T, test func(probe)) {
	t.Run("simulated", func(t *testing.T) { test(probe{t, simdisk.New(rand.New(rand.NewPCG(1, 1))).Mount(nil)}) })
	t.Run("real", func(t *testing.T) { test(probe{t, realFS(t)}) })
}

type probe struct {
	t *testing.T
	env.FS
}

func (p probe) must(errs ...error) {
	p.t.Helper()
	if err := errors.Join(errs...); err != nil {
		p.t.Fatal(err)
	}
}

func (p probe) equal(want, got any) {
	p.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		p.t.Errorf("(-want +got):\n%s", diff)
	}
}

func (p probe) create(path, text string) env.File {
	p.t.Helper()
	f, err := p.Create(path)
	p.must(err)
	p.t.Cleanup(f.Release)
	p.must(f.WriteAt(0, []byte(text)))
	return f
}

func (p probe) read(f env.File) string {
	p.t.Helper()
	size, err := f.Size()
	p.must(err)
	bytes := make([]byte, size)
	_, err = f.ReadAt(bytes, 0)
	p.must(err)
	return string(bytes)
}

func (p probe) list(path string) []env.Entry {
	p.t.Helper()
	entries, err := p.List(path)
	p.must(err)
	return entries
}

func second[T any](_ T, err error) error { return err }

func TestWritesLandWhereTheyAreAimed(t *testing.T) {
	onBoth(t, func(p probe) {
		f := p.create("a", "hello")
		p.must(f.WriteAt(3, []byte("p"), nil, []byte("!?")), f.WriteAt(8, []byte("x")), f.WriteAt(50), f.Sync())
		p.equal("help!?\x00\x00x", p.read(f))
		p.must(f.Truncate(2), f.Truncate(3))
		p.equal("he\x00", p.read(f))
	})
}

func TestReadPastTheEndGivesWhatThereIs(t *testing.T) {
	onBoth(t, func(p probe) {
		f := p.create("a", "hello")
		for position, want := range map[int64]string{3: "lo", 5: "", 9: ""} {
			bytes := make([]byte, 4)
			n, err := f.ReadAt(bytes, position)
			p.equal(want, string(bytes[:n]))
			p.equal(true, errors.Is(err, io.EOF))
		}
	})
}

func TestListIsSortedAndTellsFoldersAndSizes(t *testing.T) {
	onBoth(t, func(p probe) {
		p.must(p.MakeFolder("b"), p.MakeFolder("b"), p.SyncFolder("b"), p.SyncFolder("."))
		p.create("c", "123")
		p.create("a", "")
		p.create("b/inner", "1")
		p.equal([]env.Entry{{Name: "a"}, {Name: "b", Folder: true}, {Name: "c", Size: 3}}, p.list("."))
		p.must(p.Rename("b", "d"))
		p.equal([]env.Entry{{Name: "inner", Size: 1}}, p.list("d"))
	})
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	onBoth(t, func(p probe) {
		replaced := p.create("a", "old")
		p.create("b", "new")
		p.must(p.Rename("b", "a"))
		removed, err := p.Open("a")
		p.must(err, p.Remove("a"))
		removed.Retain()
		removed.Release()
		defer removed.Release()
		p.equal([]any{"old", "new", 0}, []any{p.read(replaced), p.read(removed), len(p.list("."))})
	})
}

func TestErrorsAreToldApart(t *testing.T) {
	onBoth(t, func(p probe) {
		p.must(p.MakeFolder("folder"))
		p.create("folder/a", "1")
		p.equal(true, errors.Is(second(p.Create("folder/a")), env.ErrExist))
		p.equal(true, p.Remove("folder") != nil)
		for call, err := range map[string]error{
			"Open": second(p.Open("none")), "Create": second(p.Create("none/a")), "List": second(p.List("none")),
			"MakeFolder": p.MakeFolder("none/a"), "Remove": p.Remove("none"), "SyncFolder": p.SyncFolder("none"),
			"Rename from": p.Rename("none", "b"), "Rename to": p.Rename("folder/a", "none/a"),
		} {
			if !errors.Is(err, env.ErrNotExist) {
				p.t.Errorf("%s of a missing name gave %v", call, err)
			}
		}
	})
}

func TestSpaceIsWithinTheDisk(t *testing.T) {
	onBoth(t, func(p probe) {
		free, total, err := p.Space()
		p.must(err)
		p.equal(true, 0 < free && free <= total)
	})
}

// realFS holds one job open for the length of the test, and lends its file system.
func realFS(t *testing.T) env.FS {
	d, err := osdisk.Open(t.TempDir(), func(done func()) { done() })
	if err != nil {
		t.Fatal(err)
	}
	lent := make(chan env.FS)
	d.Run(func(fs env.FS) {
		lent <- fs
		<-lent
	}, func() {})
	t.Cleanup(func() {
		close(lent)
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return <-lent
}
