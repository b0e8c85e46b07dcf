package rebalancecmd

import (
	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
)

// New returns the command.
func New() *cobra.Command {
	options, flags, cancel := new(client.Options), new(mover.Flags), false
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "Spread replicas, bytes and leaders evenly over the nodes and racks",
		Long: `Spread replicas and leaders evenly over the running nodes, and each partition over
the racks. Where one node holds over a tenth more bytes than another, they trade large
replicas for small. Run it after adding a node. Clients keep working meanwhile.

It prints the moves, and shows their progress until they have ended. Ctrl-C stops the
watching, not the moves.`,
		Example: "  quipu rebalance --dry-run\n  quipu rebalance --throttle 50MB\n  quipu rebalance --cancel",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return mover.Run(cmd, options, flags, func(s *mover.Session) error {
				if !cancel {
					return rebalance(cmd, s)
				}
				count, err := s.Cancel()
				if err == nil {
					cmd.PrintErrf("cancelled %s\n", client.Count(count, "move"))
				}
				return err
			})
		},
	}
	options.Register(cmd)
	flags.Register(cmd)
	cmd.Flags().BoolVar(&cancel, "cancel", false, "take back every move that has not ended")
	cmd.MarkFlagsMutuallyExclusive("cancel", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("cancel", "throttle")
	return cmd
}

func rebalance(cmd *cobra.Command, s *mover.Session) error {
	cluster, err := s.Describe()
	if err != nil {
		return err
	}
	for _, node := range cluster.Nodes {
		if !node.Up {
			cmd.PrintErrf("node %d is down, and keeps what it has; if it is gone for good, run `quipu node drain %[1]d`\n", node.ID)
		}
	}
	reassignments, err := mover.Balance(cluster)
	if err != nil {
		return err
	}
	if len(reassignments) == 0 {
		cmd.PrintErrln("no new move is needed")
	}
	return s.Execute(reassignments)
}
