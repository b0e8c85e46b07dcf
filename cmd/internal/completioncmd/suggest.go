package completioncmd

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quipu/core/base/settings"
)

// Prepare gives every command its suggestions, if the arguments are a shell's request for some.
func Prepare(root *cobra.Command, args []string) {
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		registerCompletions(root)
	}
}

// registerCompletions gives a command, its flags and its subcommands their completion functions.
func registerCompletions(command *cobra.Command) {
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		word, _ := pflag.UnquoteUsage(flag)
		suggest := suggestions(command, word)
		if choice, ok := flag.Value.(interface{ Words() []string }); ok {
			suggest = cobra.FixedCompletions(choice.Words(), cobra.ShellCompDirectiveNoFileComp)
		}
		_ = command.RegisterFlagCompletionFunc(flag.Name, suggest) // it keeps any that the flag has
	})
	if !command.HasSubCommands() && command.ValidArgs == nil && command.ValidArgsFunction == nil {
		command.ValidArgsFunction = suggestArguments
	}
	for _, child := range command.Commands() {
		registerCompletions(child)
	}
}

// suggestArguments goes by the first word after the command's name in its usage.
func suggestArguments(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	word := strings.Trim(append(strings.Fields(command.Use), "")[1], "[]")
	word, many := strings.CutSuffix(word, "...")
	switch {
	case len(args) > 0 && strings.Contains(command.Use, "COMMAND"):
		return nil, cobra.ShellCompDirectiveDefault
	case len(args) > 0 && !many, command.Name() == "create":
		word = ""
	case word == "ID" || word == "NAME": // of what the command above is about
		word = strings.ToUpper(command.Parent().Name())
	}
	names, directive := suggestions(command, word)(command, args, typed)
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(args, name) }), directive
}

// suggestions completes what a word stands for in a command's help.
func suggestions(command *cobra.Command, word string) cobra.CompletionFunc {
	if list, ok := lists[word]; ok {
		return list.suggest
	}
	table := settings.Nodes.All()
	if command.HasParent() && command.Parent().Name() == "topic" {
		table = settings.Topics.All()
	}
	switch {
	case strings.HasPrefix(word, "FILE"):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case word == "DIR":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case word == "key=value" && command.Flags().Lookup("set") != nil: // and not a record's header
		return cobra.FixedCompletions(settingNames(table, "="), cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace)
	case word == "key":
		return cobra.FixedCompletions(settingNames(table, ""), cobra.ShellCompDirectiveNoFileComp)
	}
	return cobra.NoFileCompletions
}

func settingNames(table []*settings.Setting, suffix string) (names []string) {
	for _, setting := range table {
		if setting.Support == settings.Honoured {
			names = append(names, setting.Name+suffix)
		}
	}
	return names
}
