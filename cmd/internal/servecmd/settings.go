package servecmd

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/base/settings"
)

const (
	variablePrefix = "QUIPU_"
	// maxErrors is more than Kafka has settings. A file with more is no file of settings.
	maxErrors = 500
)

const settingsHelp = `Settings have Kafka's names. --set wins over a variable (num.partitions is
QUIPU_NUM_PARTITIONS), and a variable wins over the --config file. A later --set
of one setting wins over an earlier, with a warning.`

// settingSources is where a node's settings come from, besides the environment.
type settingSources struct {
	file  string
	pairs []string
}

func (s *settingSources) register(command *cobra.Command) {
	command.Flags().StringVar(&s.file, "config", "", "read settings from the properties `FILE`")
	command.Flags().StringArrayVar(&s.pairs, "set", nil, "give a setting, as `key=value`; may be repeated")
	command.PreRun = s.warnOfOverrides
}

// warnOfOverrides names each --set that a later one replaces.
func (s *settingSources) warnOfOverrides(command *cobra.Command, _ []string) {
	given := map[string]string{}
	for _, pair := range s.pairs {
		name, _, _ := strings.Cut(pair, "=")
		if name = strings.TrimSpace(name); given[name] != "" && given[name] != pair {
			newLog(command.ErrOrStderr(), false).Warn("--set names a setting twice, and the last counts", "ignored", given[name], "used", pair)
		}
		given[name] = pair
	}
}

// entry is one value that was given to a setting.
type entry struct {
	// source is a file's name and line, a variable, or --set.
	source, name, value string
	// unreadable is set, in place of the name and the value, for a line that has neither.
	unreadable error
}

func newEntry(source, name, value string) entry {
	return entry{source: source, name: strings.TrimSpace(name), value: strings.TrimSpace(value)}
}

func (e entry) check() error {
	if e.unreadable != nil {
		return e.unreadable
	}
	return settings.CheckAtStart(e.name, e.value)
}

// read merges the sources. Its error joins one for each bad setting, which says where that is.
func (s *settingSources) read(environment []string, log *slog.Logger) (map[string]string, error) {
	entries, err := readProperties(s.file)
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	entries = append(withoutReplaced(entries), variables(environment, log)...)
	for _, pair := range s.pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, exit.Usage(fmt.Errorf("--set takes key=value, not %q", pair))
		}
		entries = append(entries, newEntry("--set", name, value))
	}

	var errs []error
	values, sources := map[string]string{}, map[string]string{}
	for _, e := range entries {
		if err := e.check(); err != nil && len(errs) == maxErrors {
			return nil, errors.Join(append(errs, fmt.Errorf("%s: more than %d faults, so the rest is not checked", e.source, maxErrors))...)
		} else if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", e.source, err))
		}
		values[e.name], sources[e.name] = e.value, e.source
	}
	for _, conflict := range settings.ConflictsAtStart(values) {
		var places []string
		for _, name := range conflict.Names {
			if source, given := sources[name]; given {
				places = append(places, source)
			}
		}
		errs = append(errs, fmt.Errorf("%s: %w", strings.Join(slices.Compact(places), " and "), conflict.Err))
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return values, nil
}

// withoutReplaced drops a file's entries for which a later line gives a valid value.
// As in Java, the last line for a name is the one that counts.
func withoutReplaced(entries []entry) []entry {
	last := map[string]entry{}
	for _, e := range entries {
		last[e.name] = e
	}
	return slices.DeleteFunc(entries, func(e entry) bool {
		return e != last[e.name] && settings.Nodes.Has(e.name) && last[e.name].check() == nil
	})
}

// variables gives the settings in the environment. A name that is no setting's only gets
// a warning, since other programs may use the prefix too.
func variables(environment []string, log *slog.Logger) (entries []entry) {
	for _, pair := range environment {
		variable, value, _ := strings.Cut(pair, "=")
		words, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours || client.IsVariable(variable) || isFlagVariable(variable) || isServiceLink(variable, value) {
			continue
		}
		e := newEntry(variable, strings.ToLower(strings.ReplaceAll(words, "_", ".")), value)
		if unknown, ok := errors.AsType[*settings.UnknownError](e.check()); ok {
			nearest := variablePrefix + strings.ToUpper(strings.ReplaceAll(unknown.Nearest, ".", "_"))
			log.Warn("ignoring a variable that names no setting", "variable", variable, "nearest", nearest)
		} else {
			entries = append(entries, e)
		}
	}
	return entries
}

// reportEach gives each of read's errors a line of its own, and ends the command.
func reportEach(command *cobra.Command, err error) error {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return err
	}
	status := 0
	for _, err := range joined.Unwrap() {
		status = exit.Report(command.ErrOrStderr(), command.CommandPath(), err)
	}
	return exit.Silent(status)
}
