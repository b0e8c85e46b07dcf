package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// releasing keeps parallel tests from building the same release twice.
var releasing sync.Mutex

// Release returns the path of quipu as it was at a commit of this repository. It is
// built once, and kept in the user's cache folder. The test is skipped in a tree that
// has no history, and fails in one whose whole history lacks the commit.
func Release(t testing.TB, commit string) string {
	t.Helper()
	root := Root(t)
	hash, err := output(root, "git", "rev-parse", "--verify", commit+"^{commit}")
	if err != nil {
		// The prefix is not empty if the tree only lies inside some other repository.
		if state, _ := output(root, "git", "rev-parse", "--is-shallow-repository", "--show-prefix"); state != "false" {
			t.Skipf("this test builds commit %s, and the git history is missing: clone the repository, or run `git fetch --unshallow`", commit)
		}
		t.Fatalf("this test builds commit %s, which the git history lacks: %v", commit, err)
	}
	releasing.Lock()
	defer releasing.Unlock()
	folder := scratch
	if cache, err := os.UserCacheDir(); err == nil && os.MkdirAll(filepath.Join(cache, "quipu-releases"), 0o755) == nil {
		folder = filepath.Join(cache, "quipu-releases")
	}
	path := filepath.Join(folder, "quipu-"+hash)
	if _, err := os.Stat(path); err != nil {
		if err := buildCommit(root, hash, t.TempDir(), path); err != nil {
			t.Fatalf("building commit %s: %v", commit, err)
		}
	}
	return path
}

func buildCommit(root, hash, work, path string) error {
	// Tests in another process must not find half a binary.
	archive, partial := filepath.Join(work, "source.tar"), fmt.Sprintf("%s.%d", path, os.Getpid())
	if _, err := output(root, "git", "archive", "--output", archive, hash); err != nil {
		return err
	}
	if _, err := output(work, "tar", "-xf", archive); err != nil {
		return err
	}
	// With -trimpath, the packages that have not changed since come from Go's build cache.
	if _, err := output(work, "env", "CGO_ENABLED=0", "GOWORK=off", "go", "build", "-trimpath", "-buildvcs=false", "-o", partial, "./cmd/quipu"); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

// output runs a program in a folder, and gives what it printed.
func output(folder string, command ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Stderr = folder, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, stderr.String())
	}
	return strings.TrimSpace(string(out)), nil
}
