package versioncmd

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
)

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func current() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	return b
}

// Line is the version as the command prints it, after the program's name.
func Line() string {
	b := current()
	return fmt.Sprintf("%s %s %s", b.Version, b.Go, b.Platform)
}

// New returns the command.
func New() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "version",
		Short: "Print the version of this program",
		Long: `Print the version of this program, of the Go that built it, and its platform.

The version is the git tag that it was built from, or else has the commit's time and
hash. It ends in +dirty if files had been changed, and is (devel) if the build knew
nothing of git.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if asJSON {
				return client.PrintJSON(command.OutOrStdout(), current())
			}
			_, err := fmt.Fprintln(command.OutOrStdout(), "quipu version", Line())
			return err
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}
