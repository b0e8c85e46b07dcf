package completioncmd

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// listTimeout is how long a shell is kept waiting for a cluster.
const listTimeout = 2 * time.Second

// A list is the output of `quipu COMMAND list --json`, of which one field has the names.
type list struct{ command, field string }

var lists = map[string]list{
	"TOPIC": {"topic", "topic"}, "DLQ_TOPIC": {"topic", "topic"}, "GROUP": {"group", "group"},
	"TXN": {"txn", "transactional_id"}, "NODE": {"node", "node"}, "USER": {"user", "user"},
}

// plainName leaves out the names that a shell would obey: anyone can name a group,
// and the scripts pass suggestions through eval.
func plainName(name string) bool {
	return name != "" && name[0] != '-' && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.In(r, unicode.L, unicode.N) && !strings.ContainsRune("_.@+/-", r)
	})
}

// suggest runs the list in a process without a terminal, where it cannot ask for a password.
func (l list) suggest(command *cobra.Command, _ []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	program, err := os.Executable()
	lister, _, findErr := command.Root().Find([]string{l.command, "list"})
	if err != nil || findErr != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	args := []string{l.command, "list", "--json"}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && lister.InheritedFlags().Lookup(flag.Name) != nil && flag.Name != "json" {
			value := flag.Value.String()
			if slice, ok := flag.Value.(pflag.SliceValue); ok {
				value = strings.Join(slice.GetSlice(), ",")
			}
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	ctx, cancel := context.WithTimeout(context.Background(), listTimeout)
	defer cancel()
	process := exec.CommandContext(ctx, program, args...)
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, _ := process.Output() // a cluster that is away has nothing to suggest
	for line := range bytes.Lines(output) {
		var row map[string]json.RawMessage
		if json.Unmarshal(line, &row) != nil {
			continue
		}
		if name := strings.Trim(string(row[l.field]), `"`); strings.HasPrefix(name, typed) && plainName(name) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
