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
	"quipu/core/base/ids"
)

// waitInterval is the pause between two polls of --wait.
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
	// Spare says that the node can be stopped or wiped now, and NeededFor why not.
	Spare           bool     `json:"spare"`
	NeededFor       []string `json:"needed_for"`
	WipeMayLoseData bool     `json:"wipe_may_lose_data"`
	HoldsLevelBack  bool     `json:"holds_feature_level_back"`
	// Listeners is left out for a node that was started with --listen.
	Listeners []listener `json:"listeners,omitempty"`
}

type listener struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Address  string `json:"address"`
}

// cellsWithListeners is for a cluster in which some node has named ones.
func (r row) cellsWithListeners() []any {
	var all []string
	for _, l := range r.Listeners {
		all = append(all, l.Name+"://"+l.Address)
	}
	return append(r.cells(), strings.Join(all, ","))
}

func (r row) cells() []any {
	size, spare := "", "no"
	if r.Bytes != nil {
		size = mover.Bytes(*r.Bytes)
	}
	if r.Spare {
		spare = "yes"
	}
	return []any{r.ID, r.Address, r.Rack, r.Role, r.State, r.Replicas, r.Leads, r.OutOfSync, size, spare}
}

// view is all that the cluster has said of itself at one moment.
type view struct {
	cluster *mover.Cluster
	quorum  quorumStatus
	minISRs minISRs
	levels  levels
}

// newView asks for the quorum status after the cluster was described. A node that answered then is in
// the quorum status by now, so a wiped node cannot be mistaken for the voter that it replaces.
func newView(ctx context.Context, kafka *kgo.Client, cluster *mover.Cluster) view {
	v := view{cluster: cluster, levels: askLevels(ctx, kafka, cluster), quorum: askQuorumStatus(ctx, kafka)}
	if v.quorum.roles != nil {
		v.minISRs = askMinISRs(ctx, kafka, cluster)
	}
	return v
}

// listing is the nodes at one moment.
type listing struct {
	rows []row
	// problems are the reasons why the cluster is not whole.
	problems []string
	// spare are the nodes that can be spared, other than those with a problem of their own.
	spare []int32
	// remarks are the lines before the verdict.
	remarks []string
}

func newList(options *client.Options) *cobra.Command {
	wait := false
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the nodes, and say whether the cluster is whole and which nodes can be spared",
		Long: `List the nodes, their roles and what they hold, and say whether the cluster is whole:
every voter votes and is up to date, and every replica is in sync.

Stop or wipe a node only if SPARE says yes, and only one at a time. Without such a node
the voters keep their majority, and each partition keeps min.insync.replicas in sync.
Of any other node, a remark says why it is needed, and whether wiping it may lose data.
Another remark names the nodes that hold the feature level back.

A voter whose data folder is new is "joining" until it has its vote back.

ADDRESS is that of the listener by which the command came, and a node without that listener
is "unreachable". If nodes have named listeners, a last column lists them all.`,
		Example: "  quipu node list\n  quipu node list --wait --timeout 30m",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return options.Run(cmd, func(ctx context.Context, kafka *kgo.Client) error {
				if wait {
					return awaitWhole(ctx, kafka).print(cmd, options, true)
				}
				cluster, err := mover.Describe(ctx, kafka)
				if err != nil {
					return err
				}
				return list(newView(ctx, kafka, cluster)).print(cmd, options, false)
			})
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the cluster is whole, and fail if --timeout comes first")
	return cmd
}

// awaitWhole gives the first listing without a problem, or the last before the time was up.
func awaitWhole(ctx context.Context, kafka *kgo.Client) (last listing) {
	for ; ; time.Sleep(waitInterval) {
		// Listing the reassignments takes a controller, so a node that is cut off cannot give an old answer.
		cluster, err := mover.DescribeWithReassignments(ctx, kafka)
		if err != nil && last.rows == nil {
			return listing{problems: []string{err.Error()}}
		} else if err != nil {
			return last
		}
		now := list(newView(ctx, kafka, cluster))
		if len(now.problems) == 0 {
			return now
		}
		if ctx.Err() == nil || last.rows == nil { // a poll that was cut short sees every node as down
			last = now
		}
	}
}

func (l listing) print(cmd *cobra.Command, options *client.Options, mustBeWhole bool) error {
	if len(l.rows) > 0 {
		headings := []any{"NODE", "ADDRESS", "RACK", "ROLE", "STATE", "REPLICAS", "LEADS", "OUT OF SYNC", "SIZE", "SPARE"}
		cells := row.cells
		if slices.ContainsFunc(l.rows, func(r row) bool { return len(r.Listeners) > 0 }) {
			headings, cells = append(headings, "LISTENERS"), row.cellsWithListeners
		}
		if err := client.PrintRows(cmd, options, l.rows, headings, cells); err != nil {
			return err
		}
	}
	for _, remark := range l.remarks {
		cmd.PrintErrln(remark)
	}
	if mustBeWhole && len(l.problems) > 0 {
		return errors.New(l.verdict())
	}
	cmd.PrintErrln(l.verdict())
	return nil
}

func (l listing) verdict() string {
	const whole = "the cluster is whole: every voter votes, and every replica is in sync"
	problems := strings.Join(l.problems, "; ")
	switch {
	case problems == "" && len(l.spare) == len(l.rows):
		return whole + "; any one node can be spared"
	case problems == "" && len(l.spare) == 0:
		return whole + "; but no node can be spared"
	case problems == "":
		return whole + "; but " + only(l.spare)
	case len(l.spare) == 0:
		return "the cluster is not whole, so stop or wipe no other node: " + problems
	}
	return "the cluster is not whole: " + problems + "; of the others, " + only(l.spare)
}

func only(spare []int32) string {
	if len(spare) == 1 {
		return "only " + nodes(spare) + " can be spared"
	}
	return "only one of " + nodes(spare) + " can be spared"
}

// nodes gives "node 1", or "nodes 1 and 2".
func nodes(numbers []int32) string {
	var list []ids.Node
	for _, number := range numbers {
		list = append(list, ids.Node(number))
	}
	return ids.FormatNodes(list)
}

func list(v view) listing {
	l := listing{problems: v.quorum.problems}
	for _, node := range v.cluster.Nodes {
		r, need := describe(v.cluster, node, v.quorum.roles[node.ID]), needOf(node.ID, v)
		r.Spare, r.NeededFor, r.WipeMayLoseData = len(need.reasons) == 0, need.reasons, need.loss
		r.HoldsLevelBack = v.levels.heldBackBy(node.ID)
		l.rows = append(l.rows, r)
		if problem := problemOf(r, v.quorum); problem != "" {
			l.problems = append(l.problems, fmt.Sprintf("node %d %s", r.ID, problem))
		} else if r.Spare {
			l.spare = append(l.spare, r.ID)
		}
		if !r.Spare && v.quorum.roles != nil { // without a quorum status, the verdict says it once for all
			l.remarks = append(l.remarks, need.remark(r.ID))
		}
	}
	for _, id := range v.quorum.voters {
		if _, err := v.cluster.Node(id); err != nil {
			l.problems = append(l.problems, fmt.Sprintf("node %d has never registered", id))
		}
	}
	if v.minISRs.assumed != nil {
		l.remarks = append(l.remarks, fmt.Sprintf("%s is taken to be a majority where it could not be read: %v", minISRSetting, v.minISRs.assumed))
	}
	if remark := v.levels.remark(v.cluster); remark != "" {
		l.remarks = append(l.remarks, remark)
	}
	return l
}

// problemOf says how a node keeps the cluster from being whole, if it does.
func problemOf(r row, quorum quorumStatus) string {
	switch {
	case r.State == "down" && (r.Replicas > 0 || slices.Contains(quorum.voters, r.ID)):
		return "is down"
	case r.State == "unreachable":
		return "lacks the listener that --brokers leads to, so ask by one that all nodes have"
	case r.OutOfSync > 0:
		return fmt.Sprintf("has %s out of sync", client.Count(r.OutOfSync, "replica"))
	}
	return quorum.behind[r.ID]
}

func describe(cluster *mover.Cluster, node *mover.Node, role string) row {
	r := row{ID: node.ID, Address: node.Address, Rack: node.Rack, Role: role, State: "down"}
	if node.LacksListener {
		r.State = "unreachable"
	}
	for _, e := range node.Endpoints {
		r.Listeners = append(r.Listeners, listener{e.Listener, e.Protocol, e.Address})
	}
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
