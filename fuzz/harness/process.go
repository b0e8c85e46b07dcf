package harness

import (
	"bytes"
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// shownBytes is how much of a process's output a failed test shows.
const shownBytes = 6000

// crashReport finds where a Go program starts to report a race or a panic.
var crashReport = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

// A Process is a program that a test started. It is killed when the test ends.
type Process struct {
	t              testing.TB
	name           string
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

// Spawn starts cmd, and collects what it prints unless cmd already directs that.
func Spawn(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: name, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.SysProcAttr = childAttributes()
	cmd.WaitDelay = 5 * time.Second // for a grandchild that keeps the output open
	spawning.Lock()
	err := cmd.Start()
	spawning.Unlock()
	if err != nil {
		t.Fatalf("starting %s: %v", name, err)
	}
	go func() {
		_ = cmd.Wait() // Wait reads the outcome from cmd.ProcessState
		close(p.exited)
	}()
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	stderr := p.Stderr()
	if at := crashReport.FindStringIndex(stderr); at != nil {
		p.t.Errorf("%s reported:\n%s", p.name, stderr[at[0]:min(len(stderr), at[0]+shownBytes)])
	}
	if p.t.Failed() && stderr != "" {
		p.t.Logf("%s (pid %d) logged:\n%s", p.name, p.Pid(), tail(stderr))
	}
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Stdout returns what the process has written to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Lines returns the whole lines of standard output so far.
func (p *Process) Lines() []string {
	lines := strings.Split(p.Stdout(), "\n")
	return lines[:len(lines)-1]
}

// Running tells whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits until the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Wait returns the exit status: -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT) // Go and Java answer with their stacks
		time.Sleep(time.Second)
		p.t.Fatalf("waited %v for %s to exit; it printed:\n%s", Patience, p.name, tail(p.Stdout()))
	}
	return p.cmd.ProcessState.ExitCode()
}

// OK waits for the process, fails the test unless it exits with 0, and returns
// its standard output.
func (p *Process) OK() string {
	p.t.Helper()
	if status := p.Wait(); status != 0 {
		p.t.Fatalf("%s exited with %d; it printed:\n%s", p.name, status, tail(p.Stdout()))
	}
	return p.Stdout()
}

// Fails waits for the process, and fails the test unless it exits with status
// and its standard error holds each of the phrases.
func (p *Process) Fails(status int, phrases ...string) {
	p.t.Helper()
	if got := p.Wait(); got != status {
		p.t.Errorf("%s exited with %d, want %d", p.name, got, status)
	}
	for _, phrase := range phrases {
		if !strings.Contains(p.Stderr(), phrase) {
			p.t.Errorf("%s did not say %q", p.name, phrase)
		}
	}
}

// Await is [Eventually] for something that the process should bring about: the
// test fails at once if the process exits first.
func (p *Process) Await(what string, check func() error) {
	p.t.Helper()
	Eventually(p.t, what, func() error {
		p.t.Helper()
		running := p.Running()
		err := check()
		if err != nil && !running {
			p.t.Fatalf("%s exited with %d while the test waited for %s: %v", p.name, p.Wait(), what, err)
		}
		return err
	})
}

// AwaitOutput waits until the process has printed phrase, on either stream.
func (p *Process) AwaitOutput(phrase string) {
	p.t.Helper()
	p.Await(p.name+" to print "+phrase, func() error {
		if strings.Contains(p.Stdout(), phrase) || strings.Contains(p.Stderr(), phrase) {
			return nil
		}
		return errors.New("it printed:\n" + tail(p.Stdout()))
	})
}

// Run starts any program with the given standard input.
func Run(t testing.TB, input string, cmd *exec.Cmd) *Process {
	t.Helper()
	cmd.Stdin = strings.NewReader(input)
	return Spawn(t, filepath.Base(cmd.Path)+" "+strings.Join(cmd.Args[1:], " "), cmd)
}

func tail(text string) string {
	if len(text) > shownBytes {
		return "..." + text[len(text)-shownBytes:]
	}
	return text
}

// A buffer may be read while a process writes to it.
type buffer struct {
	mutex sync.Mutex
	bytes bytes.Buffer
}

func (b *buffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.bytes.Write(data)
}

func (b *buffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.bytes.String()
}
