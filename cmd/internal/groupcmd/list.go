package groupcmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
)

// A summary is a group's row in the list, and the head of its description.
type summary struct {
	Group string `json:"group"`
	State string `json:"state"`
	// Protocol is classic, consumer or share.
	Protocol string `json:"protocol"`
	// Kind is what the members are: consumer, connect. A group of offsets alone has none.
	Kind string `json:"kind"`
}

func newList(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the groups and their states",
		Example: "  quipu group list --json | jq -r .group",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return options.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
				var groups []summary
				failure := client.Retry(ctx, func() error {
					some, err := list(ctx, connection)
					if err == nil || len(some) > len(groups) {
						groups = some
					}
					return err
				})
				if len(groups) == 0 {
					if failure == nil && !options.JSON {
						cmd.PrintErrln("no groups yet: `quipu consume TOPIC --group NAME` makes one")
					}
					return failure
				}
				return cmp.Or(client.PrintRows(cmd, options, groups, []any{"GROUP", "STATE", "PROTOCOL", "KIND"}, func(g summary) []any {
					return []any{g.Group, g.State, g.Protocol, g.Kind}
				}), failure)
			})
		},
	}
}

// list asks every broker. Beside an error it returns the groups that it did learn of.
func list(ctx context.Context, connection *kgo.Client) (_ []summary, failure error) {
	groups := map[string]summary{}
	for _, shard := range connection.RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		response, _ := shard.Resp.(*kmsg.ListGroupsResponse)
		err := client.RetriableIfUnanswered(shard.Err)
		if err == nil {
			err = client.APIError(kerr.ErrorForCode(response.ErrorCode), "")
		}
		if err != nil {
			failure = fmt.Errorf("the groups of node %d are missing: %w", shard.Meta.NodeID, err)
			continue
		}
		for _, g := range response.Groups {
			groups[g.Group] = summary{g.Group, g.GroupState, strings.ToLower(g.GroupType), g.ProtocolType}
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b summary) int { return cmp.Compare(a.Group, b.Group) }), failure
}
