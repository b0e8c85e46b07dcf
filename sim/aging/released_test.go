package aging

import (
	"bytes"
	"io/fs"
	"os"
	"testing"
)

func TestTheReleasedFoldersAreThoseThatTheReleaseWrote(t *testing.T) {
	originals := os.DirFS("../../fuzz/upgrade/testdata/7ae53cb")
	if _, err := fs.Stat(originals, "."); err != nil {
		t.Skip("the module of tests from outside is not here")
	}
	for _, folder := range []string{"stopped", "killed"} {
		err := fs.WalkDir(originals, folder, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || entry.Name() == ".lock" {
				return err
			}
			want, err := fs.ReadFile(originals, name)
			if got, missing := released.ReadFile("released/" + name); missing != nil || !bytes.Equal(got, want) {
				t.Errorf("the copy of %s differs (%v)", name, missing)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
