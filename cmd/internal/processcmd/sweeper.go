package processcmd

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// sweepFlag makes `quipu process` a sweeper.
const sweepFlag = "sweep"

// A sweeper is a process that kills the attempts that a dead worker leaves running.
// It reads a line "N" as process group N starts and "-N" as it ends. Its input
// closes when the worker exits, however that happens.
type sweeper struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startSweeper() (*sweeper, error) {
	self, err := os.Executable()
	s := &sweeper{cmd: exec.Command(self, "process", "--"+sweepFlag)}
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of Ctrl-C's reach
	if err == nil {
		s.input, err = s.cmd.StdinPipe()
	}
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the process that cleans up after a killed worker: %w", err)
	}
	return s, nil
}

// watch reports a group's start, and returns what reports its end. If someone has
// killed the sweeper, the worker goes on without.
func (s *sweeper) watch(group int) (ended func()) {
	_, _ = fmt.Fprintln(s.input, group)
	return func() { _, _ = fmt.Fprintln(s.input, -group) }
}

func (s *sweeper) close() {
	_ = s.input.Close()
	_ = s.cmd.Wait()
}

// sweep is the sweeper's whole life.
func sweep(input io.Reader) error {
	running, lines := map[int]bool{}, bufio.NewScanner(input)
	for lines.Scan() {
		if group, _ := strconv.Atoi(lines.Text()); group > 1 {
			running[group] = true
		} else {
			delete(running, -group)
		}
	}
	for group := range running {
		_ = killGroup(group) // it may have ended by itself
	}
	return lines.Err()
}

func killGroup(group int) error { return syscall.Kill(-group, syscall.SIGKILL) }
