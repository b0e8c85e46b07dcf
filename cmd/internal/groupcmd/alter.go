package groupcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

func newAlter(options *client.Options) *cobra.Command {
	var set, unset []string
	cmd := &cobra.Command{
		Use:   "alter GROUP",
		Short: "Change a group's settings, such as share.ordering",
		Long: `Change a group's settings. If the broker refuses any, none changes.

The group need not exist yet. share.auto.offset.reset counts only in partitions that the group has not
fetched from, so set it first.`,
		Example: `  quipu group alter jobs --set share.auto.offset.reset=earliest --set share.ordering=key
  quipu group alter jobs --unset share.retry.backoff.ms`,
		Args: client.One("group"),
		RunE: func(cmd *cobra.Command, args []string) error {
			edits, changes, err := client.SettingEdits(set, unset)
			if err != nil {
				return err
			} else if len(edits) == 0 {
				return exit.Usage(errors.New("nothing to change: give --set or --unset"))
			}
			return options.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
				if err := client.Retry(ctx, func() error { return configure(ctx, connection, args[0], edits) }); err != nil {
					return fmt.Errorf("altering group %q: %w", args[0], err)
				}
				if options.JSON {
					return client.PrintJSON(cmd.OutOrStdout(), map[string]string{"group": args[0], "result": "altered"})
				}
				_, err := fmt.Fprintln(cmd.OutOrStdout(), client.Safe(fmt.Sprintf("altered group %s: %s", args[0], strings.Join(changes, ", "))))
				return err
			})
		},
	}
	cmd.Flags().StringArrayVar(&set, "set", nil, "a group setting as `key=value`; may be repeated")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "the `key` of a setting to return to its default; may be repeated")
	return cmd
}

func configure(ctx context.Context, connection *kgo.Client, group string, edits []kadm.AlterConfig) error {
	known, _, err := client.GroupSettings(ctx, connection, group)
	if err != nil {
		return err
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, edit := range edits {
		config := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: edit.Name, Value: edit.Value}
		if edit.Op == kadm.DeleteConfig {
			if _, exists := known[edit.Name]; !exists { // brokers take the removal of any name, so a misspelt one would pass for done
				return fmt.Errorf("groups have no setting %q", edit.Name)
			}
			config.Op = kmsg.IncrementalAlterConfigOpDelete
		}
		resource.Configs = append(resource.Configs, config)
	}
	response, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}).RequestWith(ctx, connection)
	for i := 0; err == nil && i < len(response.Resources); i++ {
		err = client.ErrorForCode(response.Resources[i].ErrorCode, response.Resources[i].ErrorMessage)
	}
	return client.RetriableIfUnanswered(err)
}
