package processcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
	"quipu/core/cluster/meta"
	"quipu/net/deadletter"
	"quipu/node/worker"
)

type process struct {
	client.Options
	config       worker.Config
	mode         client.Choice[worker.Mode]
	attemptTime  time.Duration
	output       string
	dedupeHeader string
	dedupeWindow time.Duration
	dedupeScope  string
	exitAtEnd    bool
	stream       bool
	concurrency  int
	sweep        bool
}

// New returns the command.
func New() *cobra.Command {
	p := &process{mode: client.Choice[worker.Mode]{Word: worker.AtLeastOnce.String(), Among: map[string]worker.Mode{}}}
	for _, mode := range []worker.Mode{worker.AtMostOnce, worker.AtLeastOnce, worker.ExactlyOnce} {
		p.mode.Among[mode.String()] = mode
	}
	cmd := &cobra.Command{
		Use:   "process TOPIC --group GROUP [flags] -- COMMAND [ARG]...",
		Short: "Run a command for each record, with retries and dead letters",
		Long: `Run a command for each record, with retries and dead letters, until Ctrl-C.

Partitions run in parallel, each in order. A new group starts at the earliest record.
The command is run directly, with no shell. It gets the value on standard input, and
QUIPU_TOPIC, QUIPU_PARTITION, QUIPU_OFFSET, QUIPU_ATTEMPT, QUIPU_KEY and QUIPU_KEY_BASE64.
A key that holds a NUL byte comes only as QUIPU_KEY_BASE64. QUIPU_TOMBSTONE is 1 if the value
is null, and otherwise unset. The command does not inherit QUIPU_PASSWORD or QUIPU_TOKEN.

Exit status 0 is success. With --output, standard output, unless it is empty, then becomes a
record with the input's key and headers. A tombstone stays one, unless the command prints more
than white space for it. Any other status is a failure, and the end of standard error is its reason.
After the last attempt, or at once after status 65, the record goes to the dead-letter topic: see
quipu dlq. A command that cannot be started, or exits with 126 or 127, stops the worker.

With --queue the group is a share group. Any number of workers then take records from one
partition, each --concurrency at once, and only records of the same key wait for each other.

With --stream the command is started once. It reads a line of JSON for each record, with id, attempt,
topic, partition, offset, timestamp, key, value and headers, and prints and flushes a line for each:
  {"id": 1}                                       success
  {"id": 1, "value": "text"}                      success, with an output
  {"id": 1, "error": "why"}                       a failed attempt
  {"id": 1, "error": "why", "permanent": true}    a dead letter at once
If it exits, passes --timeout or prints any other line, it is started again.`,
		Example: `  quipu process orders --group billing -- ./charge.py
  quipu process words --group upper --mode exactly-once --output shouted --exit-at-end -- tr a-z A-Z
  quipu process mail --group sender --dedupe-header id --timeout 30s -- sh -c 'sendmail "$QUIPU_KEY"'
  quipu process jobs --group resize --queue --concurrency 16 -- ./resize.sh
  quipu process words --group upper --stream --output shouted -- python3 upper.py`,
		Args: p.checkArgs,
		RunE: p.run,
	}
	var shared cobra.Command
	p.Register(&shared)
	flags := cmd.Flags()
	shared.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "timeout" && flag.Name != "json" { // --timeout is the attempt's here, and the output is the command's
			flags.AddFlag(flag)
		}
	})
	flags.StringVarP(&p.config.Group, "group", "g", "", "the consumer `GROUP`, whose workers share the partitions; with --queue, the share group")
	flags.BoolVar(&p.config.Queue, "queue", false, "read as a share group: workers share each partition's records, in order by key; at-least-once only")
	flags.IntVar(&p.concurrency, "concurrency", worker.DefaultConcurrency, "with --queue, run up to `N` records at once")
	flags.BoolVar(&p.stream, "stream", false, "keep one command running, and exchange a line of JSON with it for each record")
	flags.Var(&p.mode, "mode", "at-most-once, at-least-once or exactly-once")
	flags.IntVar(&p.config.Attempts, "attempts", 5, "how often a record is tried in all; at-most-once makes one attempt")
	duration.Var(flags, &p.config.Backoff, "backoff", time.Second, "the pause after a record's first failure; it doubles after each, up to a minute; at-most-once has none")
	duration.Var(flags, &p.attemptTime, "timeout", 0, "kill an attempt that takes longer, and count it as a failure")
	duration.Var(flags, &p.config.StopTimeout, "stop-timeout", 5*time.Minute, "how long running attempts get to finish after Ctrl-C or SIGTERM; then they are killed, and the status is 1")
	duration.Var(flags, &p.config.SessionTimeout, "session-timeout", 10*time.Second, "how long a dead worker keeps its partitions, or in a new queue its records")
	flags.StringVar(&p.config.DeadLetterTopic, "dlq", "", "the dead-letter `TOPIC` (default dlq.GROUP)")
	flags.StringVarP(&p.output, "output", "o", "", "write standard output to this `TOPIC`, instead of printing it")
	flags.StringVar(&p.dedupeHeader, "dedupe-header", "", "skip a record if one with the same value in the header `NAME` has been processed")
	duration.Var(flags, &p.dedupeWindow, "dedupe-window", 24*time.Hour, "how long --dedupe-header remembers a value")
	flags.StringVar(&p.dedupeScope, "dedupe-scope", "", "share --dedupe-header's values with all workers that give this `TEXT` (default: only within the group and the topic)")
	flags.BoolVarP(&p.exitAtEnd, "exit-at-end", "e", false, "exit once the group has passed the end that the topic had when the command started, and has taken the replays that waited then")
	flags.BoolVar(&p.sweep, sweepFlag, false, "be another worker's sweeper")
	flags.Lookup(sweepFlag).Hidden = true
	return cmd
}

func (p *process) checkArgs(cmd *cobra.Command, args []string) error {
	dash := cmd.ArgsLenAtDash()
	switch {
	case p.sweep:
		return nil
	case dash < 0 || dash == len(args):
		return exit.Usage(errors.New("name a command after --, as in: quipu process TOPIC --group GROUP -- cat"))
	}
	return client.One("topic")(cmd, args[:dash])
}

func (p *process) checkFlags(cmd *cobra.Command, topic string) error {
	given := cmd.Flags().Changed
	for _, name := range []string{"dlq", "output", "dedupe-header", "dedupe-scope"} {
		if given(name) && cmd.Flag(name).Value.String() == "" {
			return fmt.Errorf("--%s cannot be empty", name)
		}
	}
	for _, name := range []string{topic, p.config.DeadLetterTopic, p.output} {
		if err := meta.CheckTopicName(name); name != "" && err != nil {
			return err
		}
	}
	switch {
	case p.config.Group == "":
		return errors.New("name a group with --group: it keeps the worker's progress")
	case p.config.Queue && p.mode.Value() != worker.AtLeastOnce:
		return fmt.Errorf("--queue cannot give --mode %v, only %v: leave out one of the two", p.mode.Value(), worker.AtLeastOnce)
	case given("concurrency") && !p.config.Queue:
		return errors.New("--concurrency needs --queue: a consumer group runs one record of each partition at a time")
	case p.concurrency < 1 || p.concurrency > worker.MaxConcurrency:
		return fmt.Errorf("--concurrency is %d: it must be from 1 to %d", p.concurrency, worker.MaxConcurrency)
	case p.config.Attempts < 1:
		return fmt.Errorf("--attempts is %d: it must be at least 1", p.config.Attempts)
	case p.config.Backoff < 0 || p.attemptTime < 0:
		return errors.New("--backoff and --timeout cannot be negative")
	case p.config.StopTimeout <= 0:
		return fmt.Errorf("--stop-timeout is %v: it must be more than 0", p.config.StopTimeout)
	case given("dedupe-scope") && p.dedupeHeader == "":
		return errors.New("--dedupe-scope needs --dedupe-header")
	case p.config.SessionTimeout < time.Second:
		return fmt.Errorf("--session-timeout is %v: it must be at least 1s", p.config.SessionTimeout)
	case p.dedupeWindow <= 0 || given("dedupe-window") && p.dedupeHeader == "":
		return errors.New("--dedupe-window takes a length of time, and needs --dedupe-header")
	case p.output == topic || p.config.DeadLetterTopic == topic:
		return fmt.Errorf("records written to %q would be read again, for ever: name another topic", topic)
	case p.output != "" && p.output == cmp.Or(p.config.DeadLetterTopic, deadletter.Name("dlq", p.config.Group)):
		return errors.New("--output and --dlq must be different topics")
	}
	return nil
}

func (p *process) run(cmd *cobra.Command, args []string) error {
	if p.sweep {
		return sweep(cmd.InOrStdin())
	}
	topic, words := args[0], args[1:]
	if err := p.checkFlags(cmd, topic); err != nil {
		return exit.Usage(err)
	}
	if _, err := exec.LookPath(words[0]); err != nil {
		return cannotStart(words[0], err)
	}
	connection, err := p.Connect(cmd.Context())
	if err != nil {
		return err
	}
	defer connection.Close()
	var end *endWatcher
	if p.exitAtEnd {
		end = &endWatcher{Options: &p.Options, client: connection, topic: topic, group: p.config.Group, queue: p.config.Queue}
		if err := p.WithinTimeout(cmd.Context(), end.findEnds); err != nil {
			return err
		}
	}
	return p.work(cmd, p.workerConfig(cmd, connection, topic), words, end)
}

func (p *process) workerConfig(cmd *cobra.Command, connection *kgo.Client, topic string) worker.Config {
	config := p.config
	config.Brokers, config.Topics, config.Mode = connection.OptValue(kgo.SeedBrokers).([]string), []string{topic}, p.mode.Value()
	config.ClientOptions = connection.Opts()
	if config.Queue {
		config.Concurrency = p.concurrency
	}
	config.Backoff = max(config.Backoff, time.Nanosecond) // zero would ask for the default
	config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	if given := cmd.Flags().Changed; config.Mode == worker.AtMostOnce {
		if config.Attempts > 1 && given("attempts") {
			cmd.PrintErrln("quipu: at-most-once makes one attempt, whatever --attempts allows")
		}
		config.Attempts = 1
	}
	if p.dedupeHeader != "" {
		config.Dedupe = &worker.Dedupe{ID: worker.HeaderID(p.dedupeHeader), Window: p.dedupeWindow, Scope: p.dedupeScope}
		config.Logger = config.Logger.With("dedupe-header", p.dedupeHeader) // for the warning that no record has it
	}
	return config
}

// work runs the worker until it fails, is interrupted, or has passed the end, if there is one.
func (p *process) work(cmd *cobra.Command, config worker.Config, words []string, end *endWatcher) error {
	sweeper, err := startSweeper()
	if err != nil {
		return err
	}
	defer sweeper.close()
	// A closed pipe must not kill us before the commit. Children would inherit signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	interrupt, release := client.Interruptible(cmd.Context())
	defer release()
	running, stop := context.WithCancel(interrupt)
	defer stop()

	program := newProgram(words, sweeper, max(maxRunning, config.Concurrency))
	defer context.AfterFunc(interrupt, func() {
		if len(program.slots) > 0 {
			cmd.PrintErrln("quipu: stopping when the running commands have finished; a second Ctrl-C kills them")
		}
	})()
	program.timeout, program.output, program.rerunnable = p.attemptTime, p.output, config.Mode != worker.AtMostOnce
	program.stopping = interrupt.Done()
	program.stdout, program.stderr = &relay{to: cmd.OutOrStdout(), broken: stop}, cmd.ErrOrStderr()
	handler, reached := worker.Handler(program.handle), false
	if p.stream {
		stream, err := startStream(program)
		if err != nil {
			return err
		}
		defer stream.close()
		handler = stream.handle
	}
	var group errgroup.Group
	if end != nil {
		handler = end.countRunning(handler)
		group.Go(func() (err error) {
			defer stop()
			reached, err = end.await(running)
			return err
		})
	}
	err = worker.Run(running, config, handler)
	stop()
	switch err = errors.Join(err, group.Wait()); {
	case errors.Is(program.stdout.failure(), syscall.EPIPE):
		return nil // the reader has had enough
	case err != nil:
		return err
	case end != nil && !reached && interrupt.Err() != nil:
		return exit.Silent(client.StatusInterrupted)
	}
	return program.stdout.failure()
}
