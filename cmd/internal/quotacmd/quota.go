package quotacmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/mover"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/quota"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{
		Use: "quota", Aliases: []string{"quotas"}, Short: "Limit how fast users and client ids may produce, consume and send requests",
	}
	options.Register(cmd)
	cmd.AddCommand(newSet(options), newRemove(options), newList(options), newDescribe(options))
	return cmd
}

// entityFlags say whom a quota is for. --user is taken: it says who logs in.
type entityFlags struct{ quota.Entity }

func (f *entityFlags) register(cmd *cobra.Command, defaults bool) {
	flags := cmd.Flags()
	flags.StringVar(&f.User.Text, "for-user", "", "the user `NAME`, without "+auth.UserPrefix+". One who has not logged in is ANONYMOUS")
	flags.StringVar(&f.ClientID.Text, "client-id", "", "clients whose client.id is `ID`")
	if defaults {
		flags.BoolVar(&f.User.Default, "default-user", false, "each user that has no quota of its own")
		flags.BoolVar(&f.ClientID.Default, "default-client-id", false, "each client id that has no quota of its own")
		cmd.MarkFlagsMutuallyExclusive("for-user", "default-user")
		cmd.MarkFlagsMutuallyExclusive("client-id", "default-client-id")
	}
}

// check refuses an empty name. As from a variable that is not set, it would widen the quota to others.
func (f *entityFlags) check(cmd *cobra.Command, required bool) error {
	for _, name := range []string{"for-user", "client-id"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return exit.Usage(fmt.Errorf("--%s is empty", name))
		}
	}
	switch {
	case strings.HasPrefix(f.User.Text, auth.UserPrefix):
		return exit.Usage(fmt.Errorf("a quota names its user without %s", auth.UserPrefix))
	case required && f.Entity == quota.Entity{} && cmd.Flags().Changed("user"):
		return exit.Usage(errors.New("--user says who logs in: the user whom the quota is for is --for-user"))
	case required && f.Entity == quota.Entity{}:
		return exit.Usage(errors.New("say whom the quota is for: --for-user or --default-user, --client-id or --default-client-id, or one of each"))
	}
	return nil
}

func newList(options *client.Options) *cobra.Command {
	var flags entityFlags
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the quotas, or those that name a user or a client id", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.check(cmd, false); err != nil {
				return err
			}
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				table, err := readTable(ctx, admin)
				if err != nil {
					return err
				}
				var rows []row
				for _, entry := range table.Entries {
					if (!flags.User.Given() || flags.User == entry.Entity.User) && (!flags.ClientID.Given() || flags.ClientID == entry.Entity.ClientID) {
						rows = append(rows, rowsOf(entry)...)
					}
				}
				return printRows(cmd, options, rows)
			})
		},
	}
	flags.register(cmd, true)
	return cmd
}

func newDescribe(options *client.Options) *cobra.Command {
	var flags entityFlags
	cmd := &cobra.Command{
		Use: "describe", Short: "Show which quotas apply to a client", Args: cobra.NoArgs,
		Long:    "Show which quotas apply to a client, and the entity that each is set for.\nWithout --for-user, the client is one that has not logged in.",
		Example: "  quipu quota describe --for-user alice --client-id billing",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.check(cmd, false); err != nil {
				return err
			}
			user := flags.User.Text
			if user == "" {
				user = strings.TrimPrefix(auth.Anonymous, auth.UserPrefix)
			}
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				table, err := readTable(ctx, admin)
				if err != nil {
					return err
				}
				var rows []row
				for kind := range quota.Kinds {
					if entity, value := table.Resolve(kind, user, flags.ClientID.Text); value > 0 {
						rows = append(rows, newRow(entity, kind, value))
					}
				}
				return printRows(cmd, options, rows)
			})
		},
	}
	flags.register(cmd, false)
	return cmd
}

// readTable reads all quotas, apart from those of Apache Kafka's that Quipu does not have.
func readTable(ctx context.Context, admin *kadm.Client) (*quota.Table, error) {
	described, err := admin.DescribeClientQuotas(ctx, false, nil)
	if err != nil {
		return nil, fmt.Errorf("looking up quotas: %w", client.APIError(err, ""))
	}
	table := new(quota.Table)
	for _, d := range described {
		entry := new(quota.Entry)
		for _, given := range d.Entity {
			if part := entry.Entity.Part(given.Type); part != nil {
				*part = quota.NameOf(given.Name)
			}
		}
		for _, value := range d.Values {
			if kind, err := quota.KindOf(value.Key); err == nil {
				entry.Values[kind] = value.Value
			}
		}
		table.Entries = append(table.Entries, entry)
	}
	slices.SortFunc(table.Entries, func(a, b *quota.Entry) int { return a.Entity.Compare(b.Entity) })
	return table, nil
}

// A row is one quota, as the commands print it.
type row struct {
	User            string  `json:"user,omitempty"`
	DefaultUser     bool    `json:"default_user,omitempty"`
	ClientID        string  `json:"client_id,omitempty"`
	DefaultClientID bool    `json:"default_client_id,omitempty"`
	Key             string  `json:"key"`
	Value           float64 `json:"value"`
}

func newRow(e quota.Entity, kind quota.Kind, value float64) row {
	return row{User: e.User.Text, DefaultUser: e.User.Default, ClientID: e.ClientID.Text, DefaultClientID: e.ClientID.Default, Key: kind.String(), Value: value}
}

func rowsOf(entry *quota.Entry) (rows []row) {
	for kind := range quota.Kinds {
		if value := entry.Values[kind]; value > 0 {
			rows = append(rows, newRow(entry.Entity, kind, value))
		}
	}
	return rows
}

func printRows(cmd *cobra.Command, options *client.Options, rows []row) error {
	return client.PrintRows(cmd, options, rows, []any{"USER", "CLIENT ID", "QUOTA", "VALUE", "ON EACH NODE"}, func(r row) []any {
		value := strconv.FormatFloat(r.Value, 'f', -1, 64)
		words := value + "% of a thread"
		if r.Key != quota.Request.String() {
			words = mover.Bytes(int64(min(r.Value, 1<<62))) + "/s"
		}
		return []any{quota.Name{Text: r.User, Default: r.DefaultUser}, quota.Name{Text: r.ClientID, Default: r.DefaultClientID}, r.Key, value, words}
	})
}
