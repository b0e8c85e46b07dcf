package learncmd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/exit"
	"quipu/sim/learn"
)

type options struct {
	script, report   string
	printScript, web bool
	port             uint16
}

// New makes the command.
func New() *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:   "learn [NAME]",
		Short: "Play a lesson on how a log works, on real brokers in the simulator",
		Long: `Plays a lesson: a short script that asks a question, runs real brokers in the
simulator, and draws their logs step by step. Every number and outcome comes from
the run. With no name, it lists the lessons.

To see what a setting does, save a lesson's script, change it and play your copy.
All that a script can say is in docs/lessons.md.

With --web it serves a playground on this machine. There you write records, break
nodes and step through the lessons by clicking, and each click is a line of a script.`,
		Example: `  quipu learn acks
  quipu learn --web
  quipu learn isr --print-script > mine.lesson
  quipu learn --script mine.lesson --report mine.html`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: learn.Names(),
		RunE:      o.run,
	}
	flags := command.Flags()
	flags.StringVar(&o.script, "script", "", "play the script in `FILE`, or with - the one on standard input")
	flags.BoolVar(&o.printScript, "print-script", false, "print the lesson's script instead of playing it")
	flags.StringVar(&o.report, "report", "", "also write the run's timeline to `FILE.html`")
	flags.BoolVar(&o.web, "web", false, "serve the playground on loopback, and print a link to it, or to the lesson or script")
	flags.Uint16Var(&o.port, "port", defaultPort, "the playground's `PORT`, or 0 for any that is free")
	return command
}

func (o *options) run(command *cobra.Command, args []string) error {
	given, named := command.Flags().Changed, len(args) > 0
	switch {
	case named && given("script"):
		return exit.Usage(errors.New("give a lesson's name or --script, not both"))
	case o.printScript && (!named || given("report")):
		return exit.Usage(errors.New("--print-script goes with a lesson's name, and nothing else"))
	case given("report") && o.report == "", given("script") && o.script == "":
		return exit.Usage(errors.New("the name of a file is empty"))
	case o.web && (o.printScript || given("report")):
		return exit.Usage(errors.New("--web goes with neither --print-script nor --report"))
	case given("port") && !o.web:
		return exit.Usage(errors.New("--port goes with --web"))
	case o.web:
		return o.serve(command, args)
	case given("report") && !named && !given("script"):
		return exit.Usage(errors.New("--report needs a lesson's name or --script"))
	case given("script"):
		source, err := o.readScript(command.InOrStdin())
		if err != nil {
			return exit.Usage(err)
		}
		if o.script == "-" {
			return o.play(command, "standard input", source)
		}
		return o.play(command, o.script, source)
	case !named:
		return listLessons(command.OutOrStdout())
	}
	source, err := learn.Source(args[0])
	if err != nil {
		return exit.Usage(err)
	}
	if o.printScript {
		_, err = command.OutOrStdout().Write(source)
		return err
	}
	if err := o.play(command, args[0], source); err != nil {
		return err
	}
	_, err = io.WriteString(command.ErrOrStderr(), nextStepsHint(args[0]))
	return err
}

func nextStepsHint(name string) string {
	text := "\nGet a copy:   quipu learn " + name + " --print-script > mine.lesson\nPlay it:      quipu learn --script mine.lesson\n"
	names := learn.Names()
	if next := slices.Index(names, name) + 1; next < len(names) {
		text += "Next lesson:  quipu learn " + names[next] + "\n"
	}
	return text
}

func listLessons(out io.Writer) error {
	var text strings.Builder
	for _, name := range learn.Names() {
		script, err := learn.Lesson(name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Fprintf(&text, "%-18s%s\n", name, script.Question)
	}
	_, err := fmt.Fprintf(out, "%s\nPlay one with: quipu learn NAME\nOr in a browser: quipu learn --web\n", &text)
	return err
}

// readScript reads one byte more than a script can have, so that the parser refuses it.
func (o *options) readScript(in io.Reader) ([]byte, error) {
	if o.script != "-" {
		file, err := os.Open(o.script)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // It was only read.
		if o.overwrites(file) {
			return nil, fmt.Errorf("--report would overwrite the script %s", o.script)
		}
		in = file
	}
	return io.ReadAll(io.LimitReader(in, learn.MaxScriptBytes+1))
}

func (o *options) overwrites(script *os.File) bool {
	source, sourceErr := script.Stat()
	target, targetErr := os.Stat(o.report)
	return sourceErr == nil && targetErr == nil && os.SameFile(source, target)
}

func (o *options) play(command *cobra.Command, name string, source []byte) error {
	script, err := learn.Parse(source)
	if err != nil {
		return exit.Usage(fmt.Errorf("%s: %w", name, err))
	}
	result, err := script.Play(command.OutOrStdout(), learn.Options{Timeline: o.report != ""})
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	} else if o.script != "" && slices.ContainsFunc(script.Lines(), isExpectation) {
		_, err = io.WriteString(command.ErrOrStderr(), "\nEvery expectation holds.\n")
	}
	if o.report == "" {
		return err
	}
	// A play that has failed has a timeline too, which shows how it came to that.
	return errors.Join(err, o.writeReport(command, name, result))
}

func isExpectation(line learn.Line) bool { return strings.HasPrefix(line.Text, "expect ") }

func (o *options) writeReport(command *cobra.Command, name string, result learn.Result) error {
	if o.script == "" {
		result.Timeline.Replay = "quipu learn " + name
	}
	var page bytes.Buffer
	if err := result.Timeline.WriteHTML(&page); err != nil {
		return err
	}
	if err := os.WriteFile(o.report, page.Bytes(), 0o666); err != nil {
		return err
	}
	_, err := fmt.Fprintf(command.ErrOrStderr(), "\nThe timeline is in %q.\n", o.report)
	return err
}
