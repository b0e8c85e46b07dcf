package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"quipu/fuzz/harness"
)

// isolatedVariable tells the test that it is the copy which runs in namespaces of its own.
const isolatedVariable = "TEST_README_ISOLATED"

// TestTheReadmesCommandsWork types the README's shell blocks, in order and as they
// stand. They use fixed ports and kill a process, so they get a network and a set of
// process ids of their own, in which there is nothing but what they start.
func TestTheReadmesCommandsWork(t *testing.T) {
	if os.Getenv(isolatedVariable) == "" || os.Getpid() != 1 {
		runIsolated(t)
		return
	}
	raiseLoopback(t)
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	r := arrive(t, root)
	for _, command := range shellCommands(string(readme)) {
		t.Log("$", command)
		r.follow(command)
	}
	for command := range readmeResults {
		if !r.checked[command] {
			t.Errorf("the README no longer has a command with %q", command)
		}
	}
}

// readmeResults has what the README's text leads one to expect of the commands that have these words.
var readmeResults = map[string]string{
	"consume greetings": "hello\n",
	"| wc -l":           "1000\n",
	"dlq show":          "13",
}

func runIsolated(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"bash", "make"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip(err)
		}
	}
	var output strings.Builder
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	again.Env = append(harness.Command(t).Env, isolatedVariable+"=1", "TEST_BINARY="+harness.Binary(t))
	again.Stdout, again.Stderr = &output, &output
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := again.Start(); err != nil {
		t.Skipf("this system gives a user no namespaces: %v", err)
	}
	switch err := again.Wait(); {
	case err != nil:
		t.Fatalf("%v\n%s", err, &output)
	case strings.Contains(output.String(), "--- SKIP"):
		t.Skip(output.String())
	}
	t.Log(output.String())
}

func raiseLoopback(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		t.Fatal(err)
	}
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request); err != nil {
		t.Skipf("this system gives a user no say in a network namespace: %v", err)
	}
}

var (
	shellBlock   = regexp.MustCompile("(?ms)^```sh\r?\n(.*?)^```")
	shellComment = regexp.MustCompile(`(^|\s)#.*`)
	// serverCommand finds those that run until they are stopped.
	serverCommand = regexp.MustCompile(`^(make run|bin/quipu (serve|cluster|learn --web))\b`)
	// A target that takes minutes, as `make test` does, only has to exist.
	quickTarget     = regexp.MustCompile(`^make (run|sim|build)\b`)
	describeCommand = regexp.MustCompile(`topic describe (\S+)`)
)

func shellCommands(page string) (commands []string) {
	for _, block := range shellBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[1], "\\\n", " ")) {
			if command := strings.TrimSpace(shellComment.ReplaceAllString(line, "")); command != "" {
				commands = append(commands, command)
			}
		}
	}
	return commands
}

// newcomer is someone with a fresh clone, in which the binary is already built.
type newcomer struct {
	t       *testing.T
	folder  string
	server  *harness.Process
	topic   string // the last that was described
	checked map[string]bool
}

func arrive(t *testing.T, root string) *newcomer {
	r := &newcomer{t: t, folder: t.TempDir(), checked: map[string]bool{}}
	if err := os.Mkdir(filepath.Join(r.folder, "bin"), 0o755); err != nil {
		t.Fatal(err)
	}
	links := map[string]string{"bin/quipu": harness.Binary(t)}
	for _, name := range []string{"Makefile", "docs", "fuzz", "sim"} {
		links[name] = filepath.Join(root, name)
	}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(r.folder, name)); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func (r *newcomer) start(command string) *harness.Process {
	if rest, isMake := strings.CutPrefix(command, "make "); quickTarget.MatchString(command) {
		command = "make --old-file=build " + rest
	} else if isMake {
		command = "make --dry-run " + rest
	}
	shell := exec.Command("bash", "-o", "pipefail", "-c", command)
	shell.Dir = r.folder
	return harness.Spawn(r.t, command, shell)
}

func (r *newcomer) follow(command string) {
	program := strings.Fields(command)[0]
	if _, err := exec.LookPath(program); program == "go" || program == "git" || err != nil && slices.Contains([]string{"kcat", "curl", "jq"}, program) {
		r.t.Log("  left out: it needs the internet, or a program that is not here")
		return
	}
	if serverCommand.MatchString(command) {
		r.serve(command)
		return
	}
	if found := describeCommand.FindStringSubmatch(command); found != nil {
		r.topic = found[1]
	}
	if strings.HasPrefix(command, "kill ") {
		command = strings.ReplaceAll(command, "PID", r.leadersPid())
	}
	process := r.start(command)
	if strings.Contains(command, "--without") { // a checker is meant to catch that
		process.Fails(1)
		return
	}
	output := process.OK()
	for words, want := range readmeResults {
		if strings.Contains(command, words) {
			if r.checked[words] = true; !strings.Contains(output, want) {
				r.t.Errorf("%s printed %q, without %q", command, output, want)
			}
		}
	}
}

// serve stops what was serving, as the README says to, and waits for the next.
func (r *newcomer) serve(command string) {
	if r.server != nil {
		r.server.Signal(syscall.SIGTERM) // make passes it on, and waits
		r.server.Wait()
	}
	if r.server = r.start(command); strings.Contains(command, "quipu cluster") {
		r.server.AwaitOutput("The cluster is up")
	} else if strings.Contains(command, "learn --web") {
		harness.NewSite(r.t, "http://127.0.0.1:9640").Await("/", 200)
	} else {
		r.server.Await("the node to answer", func() error { return exec.Command(harness.Binary(r.t), "topic", "list").Run() })
	}
}

// leadersPid looks where the README says to.
func (r *newcomer) leadersPid() string {
	leader := decodeLines[struct {
		Partitions []struct{ Leader int } `json:"partition_details"`
	}](r.t, r.start("bin/quipu topic describe --json "+r.topic).OK())[0].Partitions[0].Leader
	found := regexp.MustCompile(fmt.Sprintf(`Node %d .*\(pid (\d+)\)`, leader)).FindStringSubmatch(r.server.Stdout())
	if found == nil {
		r.t.Fatalf("the cluster printed no process id for node %d:\n%s", leader, r.server.Stdout())
	}
	return found[1]
}
