package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quipu/cmd/internal/client"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

const commandsPage = "../../docs/commands.md"

const introduction = `# Commands

This page is written from the commands' own help, by ` + "`go test ./cmd/quipu -update`" + `.

A command exits with 0 when it did its job, with 1 and one line on standard error when it could not, and with 2 when it
was called wrongly. One that Ctrl-C stops before its work is done exits with 130. Results go to standard output and
remarks to standard error. With ` + "`--json`" + `, results are JSON objects, one a line.

A flag that takes one value is refused if it is given two. A duration is written as 500ms, 90s, 15m, 2h, 7d or 1d12h.

`

const loggingIn = "Every command with `--brokers` also takes these flags. One that is left out is read from its variable, as `--tls-ca` is\n" +
	"from `QUIPU_TLS_CA`. See [security](security.md).\n"

const flagHeadings = "\n| Flag | Default | Meaning |\n|---|---|---|\n"

var loginFlags = new(client.Security).Flags()

func TestTheCommandsPageSaysWhatTheHelpSays(t *testing.T) {
	root := &cobra.Command{Use: "quipu"}
	cobra.EnableCommandSorting = false
	root.AddCommand(commands()...)
	page := introduction + "| Command | What it does |\n|---|---|\n"
	for _, command := range root.Commands() {
		page += fmt.Sprintf("| [`%s`](#quipu-%s) | %s |\n", command.CommandPath(), command.Name(), command.Short)
	}
	page += "\n## Logging in\n\n" + loggingIn + flagHeadings
	loginFlags.VisitAll(func(option *pflag.Flag) { page += row(option) })
	for _, command := range root.Commands() {
		page += section(command, "##")
	}
	if *update {
		if err := os.WriteFile(commandsPage, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	written, err := os.ReadFile(commandsPage)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(written), page); diff != "" {
		t.Errorf("run `go test ./cmd/quipu -update` (-the page +the help):\n%s", diff)
	}
}

// section describes a command, and then those under it.
func section(command *cobra.Command, heading string) string {
	text := fmt.Sprintf("\n%s %s\n\n", heading, command.CommandPath())
	if command.Runnable() {
		text += fmt.Sprintf("`%s %s`\n\n", command.Parent().CommandPath(), command.Use)
	}
	if command.Long != "" {
		text += prose(command.Long) + "\n"
	} else {
		text += command.Short + ".\n"
	}
	if command.Example != "" {
		text += "\n```sh\n" + regexp.MustCompile(`(?m)^  `).ReplaceAllString(command.Example, "") + "\n```\n"
	}
	if flags := command.LocalFlags(); flags.HasAvailableFlags() {
		text += flagHeadings
		flags.VisitAll(func(option *pflag.Flag) {
			if shared := loginFlags.Lookup(option.Name); shared == nil || shared.Usage != option.Usage {
				text += row(option)
			}
		})
	}
	for _, child := range command.Commands() {
		text += section(child, heading+"#")
	}
	return text
}

func row(option *pflag.Flag) string {
	if option.Hidden {
		return ""
	}
	value, usage := pflag.UnquoteUsage(option)
	name := strings.TrimSpace("--" + option.Name + " " + value)
	if option.Shorthand != "" {
		name = "-" + option.Shorthand + ", " + name
	}
	preset := "`" + strings.Trim(option.DefValue, "[]") + "`"
	if slices.Contains([]string{"", "[]", "0", "0s", "false"}, option.DefValue) {
		preset = ""
	}
	pipes := strings.NewReplacer("|", `\|`)
	return fmt.Sprintf("| `%s` | %s | %s |\n", pipes.Replace(name), preset, pipes.Replace(prose(usage)))
}

// codeWords finds what is code in a help text: quoted commands, flags and
// variables. The first branch steps over what is in backquotes already.
var codeWords = regexp.MustCompile("`[^`]*`" + `|"quipu [^"]*"|\B--[a-z][a-z-]*|\bQUIPU_[A-Z0-9_*]*`)

// prose marks up a help text. An indented line is already code.
func prose(help string) string {
	var text strings.Builder
	for line := range strings.Lines(help) {
		if strings.HasPrefix(line, "  ") {
			text.WriteString("  " + line)
			continue
		}
		text.WriteString(codeWords.ReplaceAllStringFunc(line, func(word string) string { return "`" + strings.Trim(word, "`\"") + "`" }))
	}
	return text.String()
}
