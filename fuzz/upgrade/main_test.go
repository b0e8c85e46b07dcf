package upgrade

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quipu/fuzz/harness"
)

// releases are the commits that were released, oldest first.
var releases = []string{"7ae53cb"}

func TestMain(m *testing.M) { harness.Main(m) }

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// checksums gives the start of each file's SHA-256, by its path within the folder.
func checksums(t *testing.T, folder string) map[string]string {
	t.Helper()
	sums, files := map[string]string{}, os.DirFS(folder)
	check(t, fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, path)
		sums[path] = fmt.Sprintf("%.8x", sha256.Sum256(content))
		return err
	}))
	return sums
}
