package completioncmd

import (
	"github.com/spf13/cobra"
)

// New returns the command.
func New() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print a script that makes a shell complete quipu's commands",
		Long: `Print a script that makes a shell complete commands, flags and settings, and the
names of topics, groups, transactions, nodes and users. It asks the cluster for those,
with the --brokers and the login that are on the line so far.

Put one of the lines below in the shell's start-up file. Bash also needs the package
bash-completion.`,
		Example: `  source <(quipu completion bash)
  source <(quipu completion zsh)
  quipu completion fish | source`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(command *cobra.Command, args []string) error {
			switch root, out := command.Root(), command.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return root.GenPowerShellCompletionWithDesc(out)
			}
		},
	}
}
