package quotacmd

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/base/apierr"
	"quipu/core/protocol/quota"
)

func newSet(options *client.Options) *cobra.Command {
	var flags entityFlags
	cmd := &cobra.Command{
		Use:   "set KEY=VALUE...",
		Short: "Set quotas of a user, a client id or both",
		Long: `Set quotas of a user, a client id or both. Each node holds clients to them by itself.

  producer_byte_rate   bytes produced a second, such as 1MB or 512KiB
  consumer_byte_rate   bytes fetched a second
  request_percentage   time spent on requests, as a percentage of one thread's`,
		Example: "  quipu quota set --client-id backfill producer_byte_rate=1MB\n  quipu quota set --default-user producer_byte_rate=10MB consumer_byte_rate=20MB",
		Args:    client.Some("quota"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := flags.check(cmd, true); err != nil {
				return err
			}
			entry := &quota.Entry{Entity: flags.Entity}
			for _, arg := range args {
				if err := readValue(entry, arg); err != nil {
					return exit.Usage(err)
				}
			}
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				if err := alter(ctx, admin, entry, false); err != nil {
					return fmt.Errorf("setting quotas of %s: %w", client.Safe(entry.Entity.String()), err)
				}
				return printRows(cmd, options, rowsOf(entry))
			})
		},
	}
	flags.register(cmd, true)
	return cmd
}

func readKind(key string) (quota.Kind, error) {
	kind, err := quota.KindOf(strings.TrimSpace(key))
	if err != nil {
		return 0, fmt.Errorf("%s", *apierr.Message(err))
	}
	return kind, nil
}

// readValue adds a KEY=VALUE to the entry.
func readValue(entry *quota.Entry, arg string) error {
	key, text, _ := strings.Cut(arg, "=")
	kind, err := readKind(key)
	switch {
	case err != nil:
		return err
	case entry.Values[kind] > 0:
		return fmt.Errorf("%s is given twice", kind)
	case kind == quota.Request:
		value, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimSpace(text), "%"), 64)
		if entry.Values[kind] = value; err != nil || kind.Check(value) != nil {
			return fmt.Errorf("%s must be a number greater than 0, such as 25, not %q", kind, text)
		}
	default:
		bytes, ok := client.ParseRate(text)
		if entry.Values[kind] = float64(bytes); !ok {
			return fmt.Errorf("%s must be bytes a second, such as 1MB or 512KiB, not %q", kind, text)
		}
	}
	return nil
}

func newRemove(options *client.Options) *cobra.Command {
	var flags entityFlags
	cmd := &cobra.Command{
		Use: "remove [KEY...]", Aliases: []string{"rm", "delete"},
		Short:   "Remove some quotas of a user, a client id or both, or without a KEY all",
		Example: "  quipu quota remove --client-id backfill\n  quipu quota remove --default-user consumer_byte_rate",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := flags.check(cmd, true); err != nil {
				return err
			}
			kinds := make([]quota.Kind, len(args))
			for i, key := range args {
				if kinds[i], err = readKind(key); err != nil {
					return exit.Usage(err)
				}
			}
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				return remove(ctx, cmd, options, admin, flags.Entity, kinds)
			})
		},
	}
	flags.register(cmd, true)
	return cmd
}

func remove(ctx context.Context, cmd *cobra.Command, options *client.Options, admin *kadm.Client, entity quota.Entity, kinds []quota.Kind) error {
	table, err := readTable(ctx, admin)
	if err != nil {
		return err
	}
	entry, whose := &quota.Entry{Entity: entity}, client.Safe(entity.String())
	for kind := range quota.Kinds {
		if len(kinds) == 0 || slices.Contains(kinds, kind) {
			entry.Values[kind] = table.Value(entity, kind)
		}
	}
	rows := rowsOf(entry)
	if len(rows) == 0 {
		return fmt.Errorf("no such quota is set for %s: `quipu quota list` shows those that are", whose)
	}
	if err := alter(ctx, admin, entry, true); err != nil {
		return fmt.Errorf("removing quotas of %s: %w", whose, err)
	}
	cmd.PrintErrln("Removed", client.Count(len(rows), "quota"))
	return printRows(cmd, options, rows)
}

// alter sets or removes the quotas that the entry has values for.
func alter(ctx context.Context, admin *kadm.Client, entry *quota.Entry, remove bool) error {
	var change kadm.AlterClientQuotaEntry
	for _, entityType := range []string{quota.UserType, quota.ClientIDType} {
		if part := entry.Entity.Part(entityType); part.Given() {
			change.Entity = append(change.Entity, kadm.ClientQuotaEntityComponent{Type: entityType, Name: part.Wire()})
		}
	}
	for _, r := range rowsOf(entry) {
		change.Ops = append(change.Ops, kadm.AlterClientQuotaOp{Key: r.Key, Value: r.Value, Remove: remove})
	}
	results, err := admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{change})
	for _, result := range results {
		err = client.APIError(result.Err, result.ErrMessage)
	}
	return err
}
