package process

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
)

// runIn runs a program in a folder, and gives its output.
func runIn(t *testing.T, folder string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Dir = folder
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

// expectServing runs a binary in an empty folder, with nothing of the source at hand.
func expectServing(t *testing.T, binary string) {
	t.Helper()
	port, folder := harness.Ports(t, 2), t.TempDir()
	address, site := harness.Address(port), harness.NewSite(t, "http://"+harness.Address(port+1))
	quipu := func(input string, args ...string) *harness.Process {
		command := exec.Command(binary, args...)
		command.Dir, command.Env = folder, []string{}
		return harness.Run(t, input, command)
	}
	server := quipu("", "serve", "--listen", address, "--http", harness.Address(port+1))
	site.Await("/readyz", http.StatusOK)
	quipu("hello\n", "produce", "greetings", "--brokers", address).OK()
	same(t, "what is read", "hello\n", quipu("", "consume", "greetings", "--from", "earliest", "--exit-at-end", "--brokers", address).OK())
	site.Expect("/topics/greetings/records", http.StatusOK, "hello")
	site.Expect("/static/console.css", http.StatusOK)
	quipu("", "learn", "acks").OK()
	server.Signal(syscall.SIGTERM)
	server.OK()
}

// It tests the last commit, and not changes since.
func TestQuipuWorksOutsideItsCheckout(t *testing.T) {
	if harness.Size(true, false) {
		t.Skip("this builds everything three times; SOAK=1 runs it")
	}
	top := t.TempDir()
	clone, shop, unpacked := filepath.Join(top, "quipu"), filepath.Join(top, "shop"), t.TempDir()
	runIn(t, top, "git", "clone", "--quiet", "file://"+harness.Root(t), clone)
	commit := runIn(t, clone, "git", "rev-parse", "HEAD")[:12]
	runIn(t, clone, "env", "GOBIN="+filepath.Join(top, "bin"), "go", "install", "./cmd/quipu")
	runIn(t, clone, "make", "dist")
	same(t, "what git makes of the clone afterwards", "", runIn(t, clone, "git", "status", "--porcelain"))
	archives, _ := filepath.Glob(filepath.Join(clone, "dist", "quipu-*.tar.gz"))
	if len(archives) != 1 {
		t.Fatalf("make dist left %v", archives)
	}
	runIn(t, unpacked, "tar", "-xzf", archives[0], "--strip-components=1")

	manual, err := os.ReadFile(filepath.Join(unpacked, "docs", "testing.md"))
	if err != nil {
		t.Fatal(err)
	}
	block := func(language string) []byte {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(manual)[1]
	}
	if err := os.Mkdir(shop, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(shop, "shop_test.go"), block("go"), 0o600); err != nil {
		t.Fatal(err)
	}
	runIn(t, shop, "go", "mod", "init", "shop")
	runIn(t, shop, "sh", "-ec", string(block("sh")))
	if output := runIn(t, shop, "go", "test", "-v", "."); !strings.Contains(output, "--- PASS: TestOrdersSurviveAFailover") {
		t.Errorf("the manual's test did not run:\n%s", output)
	}

	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	expectServing(t, filepath.Join(top, "bin", "quipu"))
	expectServing(t, filepath.Join(unpacked, "quipu"))
	if version := runIn(t, unpacked, "./quipu", "version", "--json"); !strings.Contains(version, commit) {
		t.Errorf("the archive's binary does not know its commit, %s: %s", commit, version)
	}
}
