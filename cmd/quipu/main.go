package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/aclcmd"
	"quipu/cmd/internal/backupcmd"
	"quipu/cmd/internal/benchcmd"
	"quipu/cmd/internal/completioncmd"
	"quipu/cmd/internal/consumecmd"
	"quipu/cmd/internal/dlqcmd"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/groupcmd"
	"quipu/cmd/internal/learncmd"
	"quipu/cmd/internal/logcmd"
	"quipu/cmd/internal/mirrorcmd"
	"quipu/cmd/internal/nodecmd"
	"quipu/cmd/internal/processcmd"
	"quipu/cmd/internal/producecmd"
	"quipu/cmd/internal/quotacmd"
	"quipu/cmd/internal/rebalancecmd"
	"quipu/cmd/internal/recovercmd"
	"quipu/cmd/internal/servecmd"
	"quipu/cmd/internal/simcmd"
	"quipu/cmd/internal/topiccmd"
	"quipu/cmd/internal/txncmd"
	"quipu/cmd/internal/usercmd"
	"quipu/cmd/internal/versioncmd"
)

func commands() []*cobra.Command {
	return []*cobra.Command{
		servecmd.New(),
		servecmd.NewCluster(),
		topiccmd.New(),
		producecmd.New(),
		consumecmd.New(),
		groupcmd.New(),
		processcmd.New(),
		dlqcmd.New(),
		txncmd.New(),
		nodecmd.New(),
		rebalancecmd.New(),
		recovercmd.New(),
		mirrorcmd.New(),
		usercmd.New(),
		aclcmd.New(),
		backupcmd.New(),
		backupcmd.NewRestore(),
		quotacmd.New(),
		benchcmd.New(),
		simcmd.New(),
		learncmd.New(),
		logcmd.New(),
		versioncmd.New(),
		completioncmd.New(),
	}
}

func main() {
	root := &cobra.Command{
		Use:           "quipu",
		Short:         "A replicated streaming log that speaks Apache Kafka's wire protocol",
		Version:       versioncmd.Line(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobra.EnableCommandSorting = false
	root.AddCommand(commands()...)
	started := false
	prepare(root, &started)
	completioncmd.Prepare(root, os.Args[1:])

	command, err := root.ExecuteC()
	if !started {
		err = exit.Usage(err) // cobra refused the flags or the arguments
	}
	os.Exit(exit.Report(os.Stderr, command.CommandPath(), err))
}

// prepare makes every command check its flags and note that it has started, and makes
// those that only group others refuse a word that names none of them.
func prepare(command *cobra.Command, started *bool) {
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			if err := checkNoneDropped(command.Flags(), os.Args[1:]); err != nil {
				return err
			}
			*started = true
			return run(command, args)
		}
	} else if !command.Runnable() {
		command.Args, command.RunE = cobra.ArbitraryArgs, helpOrRefuse
		command.SuggestionsMinimumDistance = 2
	}
	for _, child := range command.Commands() {
		prepare(child, started)
	}
}

func helpOrRefuse(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return command.Help()
	}
	if near := command.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %q", args[0])
}
