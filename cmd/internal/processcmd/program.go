package processcmd

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/node/worker"
)

const (
	// maxRunning bounds the attempts that run at once, however many partitions there are, unless --concurrency is higher.
	maxRunning = 128
	// maxKeyBytes keeps a key in base64 within the 128 KiB that Linux allows a variable.
	maxKeyBytes = 64 << 10
	// statusPermanent is EX_DATAERR of sysexits.h: the input was wrong.
	statusPermanent = 65
	// A shell, and env, exit with these if they cannot run or cannot find a command.
	statusCannotRun, statusNotFound = 126, 127
	// pipeGrace is how long a program's output may stay open after it has exited,
	// which happens when it leaves a child in the background.
	pipeGrace = time.Second
	// signalSpread is how much later than its program the worker may get a signal that was sent to both.
	signalSpread = 250 * time.Millisecond
)

// A program is the user's command, as a worker's handler.
type program struct {
	words       []string
	environment []string
	sweeper     *sweeper
	slots       chan struct{}

	timeout time.Duration
	// output is the topic for standard output. If it is empty, that goes to stdout.
	output string
	stdout *relay
	stderr io.Writer
	// rerunnable says that the mode lets a record that has run be left for another worker.
	rerunnable bool
	// stopping is closed when the worker gets Ctrl-C or SIGTERM.
	stopping <-chan struct{}
	// tombstoneWarning is given for the first tombstone for which the command prints a value.
	tombstoneWarning sync.Once
}

func newProgram(words []string, sweeper *sweeper, slots int) *program {
	// A record must not show what it lacks because the worker inherited it. And a command
	// that prints its environment as it fails would put the password in a dead letter.
	environment := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"QUIPU_KEY", "QUIPU_KEY_BASE64", "QUIPU_TOMBSTONE", client.PasswordVariable, client.TokenVariable}, name)
	})
	return &program{words: words, environment: environment, sweeper: sweeper, slots: make(chan struct{}, slots)}
}

func cannotStart(name string, err error) error {
	if failed, ok := errors.AsType[*exec.Error](err); ok {
		err = failed.Err
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	if _, missing := exec.LookPath(name); missing == nil && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot start %q, since the interpreter that it names is missing (a script with CRLF line ends does this): %w", name, err)
	}
	return fmt.Errorf("cannot start %q: %w", name, err)
}

func (p *program) handle(ctx context.Context, m *worker.Message) error {
	if len(m.Key) > maxKeyBytes {
		return worker.Permanent(fmt.Errorf("the key has %d bytes, and a variable takes only %d", len(m.Key), maxKeyBytes))
	}
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if p.timeout > 0 { // it starts here, so that the wait for a slot does not count
		defer time.AfterFunc(p.timeout, func() { cancel(fmt.Errorf("timed out after %v", p.timeout)) }).Stop()
	}
	if p.output == "" {
		err := p.run(ctx, m, p.stdout)
		if lost := p.stdout.failure(); lost != nil && p.rerunnable {
			return worker.Halt(lost)
		}
		return err
	}
	output := &capture{overflowed: cancel}
	if err := p.run(ctx, m, output); err != nil {
		return err
	}
	if m.Value == nil && len(bytes.TrimSpace(output.bytes)) == 0 {
		output.bytes = nil // a command that ends whatever it prints with a newline must not bring the key back
	} else if m.Value == nil && m.Key != nil {
		p.tombstoneWarning.Do(func() {
			_, _ = fmt.Fprintln(p.stderr, "quipu: the command printed a value for a tombstone, so that key is not deleted in --output: print nothing if QUIPU_TOMBSTONE is set")
		})
	}
	if len(output.bytes) > 0 || m.Value == nil {
		m.Emit(&kgo.Record{Topic: p.output, Key: m.Key, Value: output.bytes, Headers: m.Headers})
	}
	return nil
}

// run makes one attempt. If ctx ends first, its cause is the failure.
func (p *program) run(ctx context.Context, m *worker.Message, stdout io.Writer) error {
	reason := &tail{echo: p.stderr}
	cmd := exec.CommandContext(ctx, p.words[0], p.words[1:]...)
	cmd.Env = slices.Concat(p.environment, variables(m))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(m.Value), stdout, reason
	cmd.SysProcAttr, cmd.WaitDelay = ownGroup(), pipeGrace
	cmd.Cancel = func() error { return killGroup(cmd.Process.Pid) }
	if err := cmd.Start(); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return worker.Halt(cannotStart(p.words[0], err))
	}
	defer p.sweeper.watch(cmd.Process.Pid)()

	err := cmd.Wait()
	if cause := context.Cause(ctx); cause != nil && (!cmd.ProcessState.Success() || errors.Is(cause, errOverflow)) {
		err = cause
	} else if cmd.ProcessState.Success() {
		return nil
	}
	_, err = p.failure(err, reason, cmd.ProcessState)
	return err
}

// failure adds the end of standard error to an error, and wraps it as the way that the program ended calls for.
func (p *program) failure(err error, reason *tail, state *os.ProcessState) (halts bool, _ error) {
	if text := reason.String(); text != "" {
		err = fmt.Errorf("%w: %s", err, text)
	}
	switch state.ExitCode() {
	case statusPermanent:
		return false, worker.Permanent(err)
	case statusCannotRun, statusNotFound:
		return true, worker.Halt(fmt.Errorf("cannot run %q, or a command that it calls (a script with CRLF line ends does this): %w", p.words[0], err))
	}
	if p.rerunnable && p.killedByStopSignal(state) {
		return true, worker.Halt(fmt.Errorf("the signal that stops the worker has also ended its command, whose record is left for the next worker: "+
			"signal only the worker, as with systemd's KillMode=mixed: %w", err))
	}
	return false, err
}

// killedByStopSignal reports whether a supervisor has signalled the program along with the worker. That is not the record's fault.
func (p *program) killedByStopSignal(state *os.ProcessState) bool {
	const shellBase = 128 // a shell exits with this plus the signal that ended its command
	signal := syscall.Signal(state.ExitCode() - shellBase)
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		signal = status.Signal()
	}
	if signal != syscall.SIGTERM && signal != syscall.SIGINT {
		return false
	}
	select {
	case <-p.stopping:
		return true
	case <-time.After(signalSpread):
		return false
	}
}

func variables(m *worker.Message) []string {
	set := []string{
		"QUIPU_TOPIC=" + m.Topic, fmt.Sprint("QUIPU_PARTITION=", m.Partition),
		fmt.Sprint("QUIPU_OFFSET=", m.Offset), fmt.Sprint("QUIPU_ATTEMPT=", m.Attempt),
	}
	if m.Value == nil {
		set = append(set, "QUIPU_TOMBSTONE=1")
	}
	if m.Key != nil {
		set = append(set, "QUIPU_KEY_BASE64="+base64.StdEncoding.EncodeToString(m.Key))
		if !bytes.Contains(m.Key, []byte{0}) { // which would end the variable
			set = append(set, "QUIPU_KEY="+string(m.Key))
		}
	}
	return set
}
