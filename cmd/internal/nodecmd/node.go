package nodecmd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{Use: "node", Aliases: []string{"nodes"}, Short: "List, promote, demote, drain and remove nodes"}
	options.Register(cmd)
	cmd.AddCommand(newList(options), newPromote(options), newDemote(options), newDrain(options), newRemove(options), newReady(options))
	return cmd
}

func parseID(text string) (int32, error) {
	id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil || id < 0 {
		return 0, exit.Usage(fmt.Errorf("a node is named by its id, as `quipu node list` shows it, not by %q", text))
	}
	return int32(id), nil
}

func newRemove(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "remove ID",
		Short: "Make the cluster forget a node that has been drained and stopped",
		Long: `Make the cluster forget a node that has been drained and stopped. If it is started
again, it joins as a new node. A voter must be demoted first.`,
		Example: "  quipu node remove 4",
		Args:    client.One("node"),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := parseID(args[0])
			if err != nil {
				return err
			}
			return options.Run(cmd, func(ctx context.Context, kafka *kgo.Client) error {
				if err := remove(ctx, kafka, id); err != nil {
					return err
				}
				return report(cmd, options, id, "removed", fmt.Sprintf("removed node %d", id))
			})
		},
	}
}

func remove(ctx context.Context, kafka *kgo.Client, id int32) error {
	unanswered := false
	return client.Retry(ctx, func() error {
		response, err := (&kmsg.UnregisterBrokerRequest{BrokerID: id}).RequestWith(ctx, kafka)
		if err == nil {
			err = client.ErrorForCode(response.ErrorCode, response.ErrorMessage)
		}
		if unanswered && errors.Is(err, kerr.BrokerIDNotRegistered) {
			return nil // the attempt that timed out has done it
		}
		unanswered = true
		return err
	})
}

// report prints what has become of a node.
func report(cmd *cobra.Command, options *client.Options, id int32, state, text string) error {
	if options.JSON {
		return client.PrintJSON(cmd.OutOrStdout(), map[string]any{"node": id, "state": state})
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}
