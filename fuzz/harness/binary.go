package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// scratch is a folder that lasts as long as the tests do.
var scratch string

// Main runs a package's tests, and then removes what was built for them.
func Main(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "quipu-harness-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

// Root returns the top folder of the repository.
func Root(t testing.TB) string {
	t.Helper()
	root, err := findRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

var findRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "quipu").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module quipu: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
})

// Binary returns the path of quipu, which it builds on the first call: with the
// race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	if given := os.Getenv("TEST_BINARY"); given != "" {
		return given
	}
	if scratch == "" {
		t.Fatal("this package's TestMain must call harness.Main")
	}
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) { return buildAs("quipu") })

// buildAs builds this tree's quipu under a name, with more flags for `go build`.
func buildAs(name string, flags ...string) (string, error) {
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	// `go test` replays a pass until something that the test opened has changed,
	// and cannot see what a compiler opens. So open the sources' folders here.
	for _, folder := range []string{"cmd", "core", "disk", "invariants", "net", "node", "sim"} {
		_ = filepath.WalkDir(filepath.Join(root, folder), func(string, fs.DirEntry, error) error { return nil })
	}
	path := filepath.Join(scratch, name)
	cmd := exec.Command("go", slices.Concat([]string{"build", fmt.Sprintf("-race=%t", Racing()), "-o", path}, flags, []string{"./cmd/quipu"})...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building quipu: %w\n%s", err, out)
	}
	return path, nil
}

// Racing tells whether the tests were built with the race detector.
func Racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Command prepares a call of quipu. Settings in the caller's environment do not reach it.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return CommandOf(t, "", args...)
}

// CommandOf is [Command] for another build of quipu, or for this tree's if binary is empty.
func CommandOf(t testing.TB, binary string, args ...string) *exec.Cmd {
	t.Helper()
	if binary == "" {
		binary = Binary(t)
	}
	cmd := exec.Command(binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "QUIPU_") })
	// By default a program with the race detector sleeps for a second as it exits.
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	return cmd
}
