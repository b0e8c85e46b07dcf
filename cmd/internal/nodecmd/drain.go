package nodecmd

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
	"quipu/core/base/settings"
)

type drain struct {
	*mover.Session
	cmd     *cobra.Command
	options *client.Options
	id      int32
}

func newDrain(options *client.Options) *cobra.Command {
	flags, undo := new(mover.Flags), false
	cmd := &cobra.Command{
		Use:   "drain ID",
		Short: "Move every replica off a node, and keep new ones away",
		Long: `Move every replica off a node, running or dead, and keep new topics away from it.
Clients keep working meanwhile. A voter keeps its vote.

It prints the moves, and shows their progress until the node is empty. Ctrl-C stops
the watching, not the moves.`,
		Example: "  quipu node drain 4 --dry-run\n  quipu node drain 4 --throttle 50MB\n  quipu node drain 4 --undo",
		Args:    client.One("node"),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := parseID(args[0])
			if err != nil {
				return err
			}
			return mover.Run(cmd, options, flags, func(s *mover.Session) error {
				d := drain{s, cmd, options, id}
				if undo {
					return d.undo()
				}
				return d.run(flags.DryRun)
			})
		},
	}
	flags.Register(cmd)
	cmd.Flags().BoolVar(&undo, "undo", false, "let the node be given replicas again")
	cmd.MarkFlagsMutuallyExclusive("undo", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("undo", "throttle")
	return cmd
}

// run goes round until the node is empty, since a topic may be made meanwhile.
func (d drain) run(dry bool) error {
	for cordoned := false; ; {
		cluster, err := d.Describe()
		if err != nil {
			return err
		}
		reassignments, err := mover.Drain(cluster, d.id)
		if err != nil {
			return err
		}
		empty := !slices.ContainsFunc(cluster.Partitions, func(p *mover.Partition) bool { return slices.Contains(p.Replicas, d.id) })
		switch node, _ := cluster.Node(d.id); {
		case node.Up && !cordoned && !dry:
			cordoned, err = true, d.cordon(kadm.SetConfig)
		case empty:
			return report(d.cmd, d.options, d.id, "drained", fmt.Sprintf("node %d holds no replica", d.id))
		default:
			err = d.Execute(reassignments)
		}
		if err != nil || dry {
			return err
		}
	}
}

func (d drain) undo() error {
	cluster, err := d.Describe()
	if err != nil {
		return err
	}
	node, err := cluster.Node(d.id)
	if err != nil {
		return err
	}
	if !node.Up {
		return fmt.Errorf("node %d is down: start it first", d.id)
	}
	if err := d.cordon(kadm.DeleteConfig); err != nil {
		return err
	}
	return report(d.cmd, d.options, d.id, "up", fmt.Sprintf("node %d takes replicas again; `quipu rebalance` gives it its share", d.id))
}

func (d drain) cordon(op kadm.IncrementalOp) error {
	err := d.Step(func(ctx context.Context) error {
		edits := []kadm.AlterConfig{{Op: op, Name: settings.Cordon, Value: new("*")}}
		return mover.AlterConfigsError(d.options.Administer(d.Kafka).AlterBrokerConfigs(ctx, edits, d.id))
	})
	if err != nil {
		return fmt.Errorf("changing %s of node %d: %w", settings.Cordon, d.id, err)
	}
	return nil
}
