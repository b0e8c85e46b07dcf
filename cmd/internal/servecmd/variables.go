package servecmd

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"quipu/cmd/internal/exit"
)

const flagVariablesHelp = `A flag that is left out is taken from its variable, unless that is empty: --peer-listen
is QUIPU_PEER_LISTEN. Only --set has none.`

// variableOf names the variable that stands in for a flag of `quipu serve`, if it has one.
func variableOf(flag *pflag.Flag) (name string, has bool) {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")), !flag.Hidden && flag.Name != "set" && flag.Name != "help"
}

// isFlagVariable reports whether a variable stands in for a flag of `quipu serve`.
func isFlagVariable(variable string) (is bool) {
	New().Flags().VisitAll(func(flag *pflag.Flag) {
		name, has := variableOf(flag)
		is = is || has && name == variable
	})
	return is
}

// warnOfFlagVariables is for `quipu cluster`, which gives its nodes their flags itself.
func warnOfFlagVariables(environment []string, log *slog.Logger) {
	for _, pair := range environment {
		if variable, value, _ := strings.Cut(pair, "="); value != "" && strings.HasPrefix(variable, variablePrefix) && isFlagVariable(variable) {
			log.Warn("ignoring a variable that only quipu serve reads", "variable", variable)
		}
	}
}

// variableFlags are the flags that were taken from their variables.
type variableFlags []*pflag.Flag

// readFlagVariables sets each flag that was left out, and whose variable has a value.
func readFlagVariables(flags *pflag.FlagSet, getenv func(string) string) (taken variableFlags, err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name, has := variableOf(flag)
		value := strings.TrimSpace(getenv(name))
		if !has || flag.Changed || value == "" || err != nil {
			return
		}
		if taken = append(taken, flag); flags.Set(flag.Name, value) != nil {
			want := map[string]string{"bool": "true or false", "int32": "a whole number"}[flag.Value.Type()]
			if want == "" {
				want = "what --" + flag.Name + " takes"
			}
			err = exit.Usage(fmt.Errorf("%s must be %s, not %q", name, want, value))
		}
	})
	return taken, err
}

var flagInText = regexp.MustCompile(`--[a-z-]+`)

// explain adds to an error that names flags which variables they came from: its reader has typed no such flag.
func (taken variableFlags) explain(err error) error {
	if err == nil {
		return nil
	}
	named := flagInText.FindAllString(err.Error(), -1)
	var sources []string
	for _, flag := range taken {
		if name, _ := variableOf(flag); slices.Contains(named, "--"+flag.Name) {
			sources = append(sources, fmt.Sprintf("--%s is from %s", flag.Name, name))
		}
	}
	if len(sources) == 0 {
		return err
	}
	return fmt.Errorf("%w (%s)", err, strings.Join(sources, ", "))
}

var (
	serviceLinkName    = regexp.MustCompile(`_(SERVICE_(HOST|PORT(_\w+)?)|PORT_\d+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?)$`)
	serviceLinkAddress = regexp.MustCompile(`^(tcp|udp|sctp)://`)
)

// isServiceLink reports whether Kubernetes has set a variable. It gives each pod several for every Service
// in its namespace, and those of a Service named quipu or quipu-outside begin as ours do.
func isServiceLink(variable, value string) bool {
	return serviceLinkName.MatchString(variable) || strings.HasSuffix(variable, "_PORT") && serviceLinkAddress.MatchString(value)
}
