package servecmd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// nodeProcesses is the processes of a local cluster.
type nodeProcesses struct {
	children      []*child
	running       int // children that have not been taken from exited
	ready, exited chan *child
}

type child struct {
	id      int
	address string
	args    []string
	process *exec.Cmd
}

func newNodeProcesses(size int) *nodeProcesses {
	return &nodeProcesses{ready: make(chan *child, size), exited: make(chan *child, size)}
}

func (f *nodeProcesses) start(id int, address string, args []string, log io.Writer) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	process := exec.Command(program, append(slices.Clone(args), "--"+childFlag)...)
	process.Stderr = log
	// In a process group of its own, the child does not get the terminal's Ctrl-C
	// as well as our SIGTERM, which would be two signals.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The command keeps this pipe open for as long as both processes live.
	if _, err := process.StdinPipe(); err != nil {
		return err
	}
	output, err := process.StdoutPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return fmt.Errorf("starting node %d: %w", id, err)
	}
	c := &child{id: id, address: address, args: args, process: process}
	f.children = append(f.children, c)
	f.running++
	go func() {
		if bufio.NewScanner(output).Scan() { // a node's only line says that it serves
			f.ready <- c
		}
		_ = process.Wait() // the outcome is in ProcessState
		f.exited <- c
	}()
	return nil
}

// stop asks every child to shut down, and waits until all have.
func (f *nodeProcesses) stop() error {
	for _, c := range f.children {
		// These fail for a child that has ended, which is as good.
		_ = c.process.Process.Signal(syscall.SIGTERM)
		_ = c.process.Process.Signal(syscall.SIGCONT) // someone may have tried a pause
	}
	var err error
	for ; f.running > 0; f.running-- {
		// A child that the signal found still starting has no exit code, and no data at risk.
		if c := <-f.exited; c.process.ProcessState.ExitCode() > 0 {
			err = errors.Join(err, fmt.Errorf("node %d did not stop cleanly (%v)", c.id, c.process.ProcessState))
		}
	}
	return err
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// commandLine is what starts the node from a shell.
func (c *child) commandLine() string {
	words := append([]string{os.Args[0]}, c.args...)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
