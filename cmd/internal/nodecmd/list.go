package nodecmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
)

// waitInterval is the pause between two looks of --wait.
const waitInterval = 250 * time.Millisecond

type row struct {
	ID      int32  `json:"node"`
	Address string `json:"address"`
	Rack    string `json:"rack"`
	// Role is empty while there is no controller.
	Role      string `json:"role"`
	State     string `json:"state"`
	Replicas  int    `json:"replicas"`
	Leads     int    `json:"leads"`
	OutOfSync int    `json:"out_of_sync"`
	// Bytes is null for a node that is down.
	Bytes *int64 `json:"bytes"`
}

func (r row) cells() []any {
	size := ""
	if r.Bytes != nil {
		size = mover.Bytes(*r.Bytes)
	}
	return []any{r.ID, r.Address, r.Rack, r.Role, r.State, r.Replicas, r.Leads, r.OutOfSync, size}
}

// listing is the nodes at one moment.
type listing struct {
	rows []row
	// flaws are the reasons not to stop or wipe a node now.
	flaws []string
}

func newList(options *client.Options) *cobra.Command {
	wait := false
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the nodes, and say whether the cluster is whole",
		Long: `List the nodes, their roles and what they hold, and say whether the cluster is whole:
every voter votes and is up to date, and every replica is in sync. Stop or wipe a node
only then.

A voter whose data folder is new is "joining" until it has its vote back.`,
		Example: "  quipu node list\n  quipu node list --wait --timeout 30m",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return options.Run(cmd, func(ctx context.Context, kafka *kgo.Client) error {
				if wait {
					return awaitWhole(ctx, kafka).print(cmd, options, true)
				}
				cluster, err := mover.Look(ctx, kafka)
				if err != nil {
					return err
				}
				return list(cluster, callRoll(ctx, kafka)).print(cmd, options, false)
			})
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the cluster is whole, and fail if --timeout comes first")
	return cmd
}

// awaitWhole gives the first listing without a flaw, or the last before the time was up.
func awaitWhole(ctx context.Context, kafka *kgo.Client) (last listing) {
	for ; ; time.Sleep(waitInterval) {
		// A survey is never from before the call, as a node that is cut off might give.
		cluster, err := mover.Survey(ctx, kafka)
		if err != nil && last.rows == nil {
			return listing{flaws: []string{err.Error()}}
		} else if err != nil {
			return last
		}
		now := list(cluster, callRoll(ctx, kafka))
		if len(now.flaws) == 0 {
			return now
		}
		if ctx.Err() == nil || last.rows == nil { // a look that was cut short sees every node as down
			last = now
		}
	}
}

func (l listing) print(cmd *cobra.Command, options *client.Options, mustBeWhole bool) error {
	if len(l.rows) > 0 {
		headings := []any{"NODE", "ADDRESS", "RACK", "ROLE", "STATE", "REPLICAS", "LEADS", "OUT OF SYNC", "SIZE"}
		if err := client.PrintRows(cmd, options, l.rows, headings, row.cells); err != nil {
			return err
		}
	}
	verdict := "the cluster is not whole, so stop or wipe no other node: " + strings.Join(l.flaws, "; ")
	switch {
	case len(l.flaws) == 0:
		cmd.PrintErrln("the cluster is whole: every voter votes, and every replica is in sync")
	case mustBeWhole:
		return errors.New(verdict)
	default:
		cmd.PrintErrln(verdict)
	}
	return nil
}

// list takes the roll from after the cluster was seen. A node that answered there has
// a seat by then, so a new folder cannot be taken for the voter that it replaces.
func list(cluster *mover.Cluster, quorum roll) listing {
	l := listing{flaws: quorum.flaws}
	for _, node := range cluster.Nodes {
		r := describe(cluster, node, quorum.roles[node.ID])
		l.rows = append(l.rows, r)
		switch {
		case !node.Up && (r.Replicas > 0 || slices.Contains(quorum.voters, node.ID)):
			l.flaws = append(l.flaws, fmt.Sprintf("node %d is down", r.ID))
		case r.OutOfSync > 0:
			l.flaws = append(l.flaws, fmt.Sprintf("node %d has %s out of sync", r.ID, client.Count(r.OutOfSync, "replica")))
		case quorum.behind[node.ID] != "":
			l.flaws = append(l.flaws, fmt.Sprintf("node %d %s", r.ID, quorum.behind[node.ID]))
		}
	}
	for _, id := range quorum.voters {
		if _, err := cluster.Node(id); err != nil {
			l.flaws = append(l.flaws, fmt.Sprintf("node %d has never registered", id))
		}
	}
	return l
}

func describe(cluster *mover.Cluster, node *mover.Node, role string) row {
	r := row{ID: node.ID, Address: node.Address, Rack: node.Rack, Role: role, State: "down"}
	for _, p := range cluster.Partitions {
		if slices.Contains(p.Replicas, node.ID) {
			if r.Replicas++; p.Leader == node.ID {
				r.Leads++
			} else if !slices.Contains(p.ISR, node.ID) {
				r.OutOfSync++
			}
		}
	}
	if !node.Up {
		return r
	}
	r.State, r.Bytes = "up", new(int64)
	for _, bytes := range node.Sizes {
		*r.Bytes += bytes
	}
	if node.Draining && r.Replicas > 0 {
		r.State = "draining"
	} else if node.Draining {
		r.State = "drained"
	}
	return r
}
