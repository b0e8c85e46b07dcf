package simdisk_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/core/env"
	"quipu/disk/simdisk"
)

func random(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, fs env.FS, path, text string) env.File {
	t.Helper()
	f, err := fs.Create(path)
	must(t, err)
	must(t, f.WriteAt(0, []byte(text)), f.Sync())
	return f
}

// start gives a disk with one durable file, named "a".
func start(t *testing.T, text string) (*simdisk.Disk, env.FS, env.File) {
	d := simdisk.New(random(1))
	fs := d.Mount(nil)
	f := create(t, fs, "a", text)
	must(t, fs.SyncFolder("."))
	return d, fs, f
}

func describe(d *simdisk.Disk, folder string) string {
	var files []string
	for _, f := range d.Files(folder) {
		files = append(files, folder+"/"+f.Name+"="+string(f.Bytes))
	}
	for _, name := range d.Folders(folder) {
		files = append(files, describe(d, folder+"/"+name))
	}
	return strings.TrimSpace(strings.Join(files, " "))
}

// outcomes cuts the power on many copies of the disk.
func outcomes(d *simdisk.Disk) map[string]bool {
	seen := map[string]bool{}
	for seed := range uint64(300) {
		clone := d.Clone(random(seed))
		clone.PowerOff()
		seen[describe(clone, ".")] = true
	}
	return seen
}

func wantOutcomes(t *testing.T, d *simdisk.Disk, list ...string) {
	t.Helper()
	want := map[string]bool{}
	for _, outcome := range list {
		want[outcome] = true
	}
	if diff := cmp.Diff(want, outcomes(d)); diff != "" {
		t.Errorf("after a power cut (-want +got):\n%s", diff)
	}
}

func TestPowerCutKeepsSyncedBytesAndTearsTheRest(t *testing.T) {
	d, _, f := start(t, "safe")
	tail := strings.Repeat("x", 2000)
	must(t, f.WriteAt(4, []byte(tail)))
	kinds := map[string]bool{}
	for outcome := range outcomes(d) {
		switch rest, ok := strings.CutPrefix(outcome, "./a=safe"); {
		case !ok:
			t.Fatalf("synced bytes were lost: %q", outcome)
		case rest == "":
			kinds["nothing"] = true
		case rest == tail:
			kinds["all"] = true
		case strings.Contains(rest, "\x00x"):
			kinds["hole"] = true
		case strings.HasPrefix(tail, rest):
			kinds["prefix"] = true
		}
	}
	if len(kinds) != 4 {
		t.Errorf("only these outcomes came up: %v", kinds)
	}
}

func TestNamesCountOnlyOnceTheirFolderIsSynced(t *testing.T) {
	d, fs, _ := start(t, "1")
	create(t, fs, "b", "2")
	must(t, fs.Remove("a"))
	wantOutcomes(t, d, "./a=1", "./a=1 ./b=2", "./b=2", "")
	must(t, fs.SyncFolder("."))
	wantOutcomes(t, d, "./b=2")
}

func TestASyncedFolderVanishesWithItsUnsyncedName(t *testing.T) {
	d, fs, _ := start(t, "1")
	must(t, fs.MakeFolder("f"))
	create(t, fs, "f/b", "2")
	must(t, fs.SyncFolder("f"))
	wantOutcomes(t, d, "./a=1", "./a=1 ./f/b=2")
}

func TestRenameIsKeptOrLostWhole(t *testing.T) {
	d, fs, _ := start(t, "old")
	create(t, fs, "b", "new")
	must(t, fs.Rename("b", "a"))
	wantOutcomes(t, d, "./a=old", "./a=old ./b=new", "./a=new")
}

func TestSyncOfOneFolderSettlesARenameBetweenTwo(t *testing.T) {
	d, fs, _ := start(t, "1")
	must(t, fs.MakeFolder("f"), fs.SyncFolder("."))
	create(t, fs, "b", "2")
	must(t, fs.Rename("b", "f/c"), fs.SyncFolder("f"))
	wantOutcomes(t, d, "./a=1 ./f/c=2")
}

func TestUnsyncedTruncationCanBeUndone(t *testing.T) {
	d, _, f := start(t, "1234")
	must(t, f.Truncate(1))
	wantOutcomes(t, d, "./a=1234", "./a=1")
}

func TestSecondSyncSucceedsWithTheDataGone(t *testing.T) {
	d, _, f := start(t, "1")
	must(t, f.WriteAt(1, []byte("23")))
	d.Fail(simdisk.Sync, 1)
	if err := f.Sync(); !errors.Is(err, simdisk.ErrIO) {
		t.Fatalf("the sync gave %v", err)
	}
	must(t, f.Sync())
	wantOutcomes(t, d, "./a=1\x00\x00")
}

func TestCrashAtAnOperationKeepsEarlierOnesAndStopsLaterOnes(t *testing.T) {
	d, fs, f := start(t, "1")
	d.AtOperation(2, d.Crash)
	must(t, f.WriteAt(1, []byte("2")))
	for _, err := range []error{f.WriteAt(2, []byte("3")), fs.Remove("a")} {
		if !errors.Is(err, simdisk.ErrCrashed) {
			t.Errorf("a call after the crash gave %v", err)
		}
	}
	if got := describe(d, "."); got != "./a=12" {
		t.Errorf("the disk holds %q", got)
	}
}

func TestFullDiskTakesAPrefixAndRecoversWithRoom(t *testing.T) {
	d, fs, f := start(t, "1234")
	d.SetCapacity(6)
	if err := f.WriteAt(4, []byte("5678")); !errors.Is(err, env.ErrNoSpace) || describe(d, ".") != "./a=123456" {
		t.Fatalf("the write gave %v and left %q", err, describe(d, "."))
	}
	must(t, fs.Remove("a"))
	if free, total, _ := fs.Space(); free != 6 || total != 6 {
		t.Errorf("%d of %d bytes are free", free, total)
	}
}

func TestVersionChangesUnlessTheFileOnlyGrows(t *testing.T) {
	d, _, f := start(t, "1234")
	first := d.Files(".")[0].Version
	must(t, f.WriteAt(4, []byte("5")))
	if d.Files(".")[0].Version != first {
		t.Error("an append changed the version")
	}
	must(t, d.FlipBit("a", 2))
	if view := d.Files(".")[0]; view.Version == first || bytes.Equal(view.Bytes, []byte("12345")) {
		t.Errorf("a flipped byte went unseen: %+v", view)
	}
	d.Wipe()
	wantOutcomes(t, d, "")
}

func TestUseAfterTheLastReleasePanics(t *testing.T) {
	for name, use := range map[string]func(env.File){
		"release": env.File.Release, "retain": env.File.Retain, "sync": func(f env.File) { _ = f.Sync() },
	} {
		t.Run(name, func(t *testing.T) {
			d, _, f := start(t, "1")
			f.Release()
			defer func() {
				if recover() == nil || d.OpenFiles() != 0 {
					t.Errorf("no panic, with %d files open", d.OpenFiles())
				}
			}()
			use(f)
		})
	}
}
