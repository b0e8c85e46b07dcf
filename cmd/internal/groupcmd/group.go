package groupcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/client"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{Use: "group", Aliases: []string{"groups"}, Short: "List, describe, alter, reset and delete consumer groups and share groups"}
	options.Register(cmd)
	cmd.AddCommand(newList(options), newDescribe(options), newAlter(options), newReset(options), newDelete(options))
	return cmd
}

func errNoGroup(group string) error {
	return fmt.Errorf("group %q does not exist: `quipu group list` shows those that do", group)
}

// retryRefusedDial makes a refused dial retriable. The client library gives up a request about a
// group when the node that it happens to ask is down.
func retryRefusedDial(err error) error {
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		err = shards.Errs[0].Err
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		return client.APIError(kerr.CoordinatorNotAvailable, failed.Error())
	}
	return err
}

func newDelete(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "delete GROUP...",
		Short:   "Delete groups that have no members, with their offsets",
		Example: "  quipu group delete billing",
		Args:    client.Some("group"),
		RunE: func(cmd *cobra.Command, groups []string) error {
			groups = slices.Compact(slices.Sorted(slices.Values(groups)))
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				// Only a refused dial is tried again, since that has surely deleted nothing.
				answers, left := kadm.DeleteGroupResponses{}, slices.Clone(groups)
				err := client.Retry(ctx, func() error {
					some, err := admin.DeleteGroups(ctx, left...)
					maps.Copy(answers, some)
					left = slices.DeleteFunc(left, func(group string) bool { _, answered := some[group]; return answered })
					return retryRefusedDial(err)
				})
				var failures []error
				for _, group := range groups {
					if answer, answered := answers[group]; answered {
						failures = append(failures, reportDeletion(cmd, options, group, answer.Err))
					} else {
						failures = append(failures, fmt.Errorf("no answer about group %q: %w", group, err))
					}
				}
				return errors.Join(failures...)
			})
		},
	}
}

func reportDeletion(cmd *cobra.Command, options *client.Options, group string, err error) error {
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		return errNoGroup(group)
	case errors.Is(err, kerr.NonEmptyGroup):
		return fmt.Errorf("group %q has members: stop them first (`quipu group describe` lists them)", group)
	case err != nil:
		return fmt.Errorf("deleting group %q: %w", group, client.APIError(err, ""))
	case options.JSON:
		return client.PrintJSON(cmd.OutOrStdout(), map[string]string{"group": group, "result": "deleted"})
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), "deleted group", client.Safe(group))
	return err
}
