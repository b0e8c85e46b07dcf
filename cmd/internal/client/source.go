package client

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"
)

// sourcePrefix begins the flags of a second cluster, and follows QUIPU_ in their variables.
const sourcePrefix = "from-"

// SourceOptions are the flags for a second cluster, which a command reads from: --from, and those of [Security] as
// --from-user and so on. Their variables begin with QUIPU_FROM_, so the first cluster's secrets never go to the second.
type SourceOptions struct {
	options Options
	flags   *pflag.FlagSet
}

// Register adds the flags.
func (s *SourceOptions) Register(flags *pflag.FlagSet) {
	s.flags, s.options.Security.prefix = flags, sourcePrefix
	flags.StringSliceVar(&s.options.Brokers, "from", nil, "any of the source's brokers, as `HOST:PORT`,...")
	s.options.brokersFlag = flags.Lookup("from")
	s.options.Security.Flags().VisitAll(func(flag *pflag.Flag) {
		renamed := *flag
		renamed.Name, renamed.Usage = sourcePrefix+flag.Name, "at the source, "+inSourceWords(flag.Usage)
		flags.AddFlag(&renamed)
	})
}

// Connect is [Options.Connect] for the source, with the first cluster's timeout.
func (s *SourceOptions) Connect(ctx context.Context, first *Options, extra ...kgo.Opt) (*kgo.Client, error) {
	s.options.Timeout, s.options.brokersFlag.Changed = first.Timeout, true
	s.options.Security.Flags().VisitAll(func(flag *pflag.Flag) { flag.Changed = s.flags.Changed(sourcePrefix + flag.Name) })
	connection, err := s.options.Connect(ctx, extra...)
	if err != nil && !errors.Is(err, context.Canceled) {
		return nil, sourceError{err}
	}
	return connection, err
}

// sourceError is an error of the first cluster's options, with the names of the source's.
type sourceError struct{ error }

func (e sourceError) Error() string {
	return "the source: " + inSourceWords(strings.Replace(e.error.Error(), "start one with `quipu serve`, or name", "name", 1))
}

func (e sourceError) Unwrap() error { return e.error }

// inSourceWords renames the flags and variables that a text names.
func inSourceWords(text string) string {
	names := []string{"--brokers", "--from", "QUIPU_FROM_", "QUIPU_FROM_", "QUIPU_", "QUIPU_FROM_"}
	for _, flag := range []string{"user", "password-file", "token-file", "mechanism", "tls"} {
		names = append(names, "--"+flag, "--"+sourcePrefix+flag)
	}
	return strings.NewReplacer(names...).Replace(text)
}

// variable gives the name that one of the variables has for this cluster.
func (s *Security) variable(name string) string {
	if s.prefix == "" {
		return name
	}
	return inSourceWords(name)
}
