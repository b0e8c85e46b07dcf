package usercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/protocol/auth"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{Use: "user", Aliases: []string{"users"}, Short: "Create, list and delete users, and change passwords"}
	options.Register(cmd)
	cmd.AddCommand(newCreate(options), newPasswd(options), newList(options), newDelete(options))
	return cmd
}

// A user is a row of the list, and what the other commands print under --json.
type user struct {
	Name       string   `json:"user"`
	Mechanisms []string `json:"mechanisms"`
	// Password is there only if it has just been generated.
	Password string `json:"password,omitempty"`
}

// describe gives the named user, or all, leaving out one that does not exist.
func describe(ctx context.Context, admin *kadm.Client, names ...string) (found []kadm.DescribedUserSCRAM, _ error) {
	described, err := admin.DescribeUserSCRAMs(ctx, names...)
	for _, u := range described.Sorted() {
		if u.Err == nil {
			found = append(found, u)
		} else if !errors.Is(u.Err, kerr.ResourceNotFound) {
			err = client.APIError(u.Err, u.ErrMessage)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("looking up users: %w", client.APIError(err, ""))
	}
	return found, nil
}

func noUser(name string) error {
	return fmt.Errorf("user %q does not exist: `quipu user list` shows those that do", name)
}

// credentialAdmin is what alter needs of a [kadm.Client].
type credentialAdmin interface {
	AlterUserSCRAMs(context.Context, []kadm.DeleteSCRAM, []kadm.UpsertSCRAM) (kadm.AlteredUserSCRAMs, error)
}

// alter changes a user's credentials. Quipu does so all at once, which leaves no old password working under another
// mechanism, and lets a user delete itself. Apache Kafka takes only one mechanism of a user in a request.
func alter(ctx context.Context, admin credentialAdmin, name string, remove []kadm.DeleteSCRAM, set []kadm.UpsertSCRAM) error {
	send := func(remove []kadm.DeleteSCRAM, set []kadm.UpsertSCRAM) error {
		altered, err := admin.AlterUserSCRAMs(ctx, remove, set)
		return client.APIError(cmp.Or(err, altered[name].Err), altered[name].ErrMessage)
	}
	if err := send(remove, set); !errors.Is(err, kerr.DuplicateResource) {
		return err
	}
	for i, one := range remove {
		if err := send(remove[i:i+1], nil); err != nil {
			return fmt.Errorf("for %s: %w", one.Mechanism, err)
		}
	}
	for i, one := range set {
		if err := send(nil, set[i:i+1]); err != nil {
			return fmt.Errorf("for %s: %w", one.Mechanism, err)
		}
	}
	return nil
}

func newList(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the users", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				found, err := describe(ctx, admin)
				if err != nil {
					return err
				}
				users := make([]user, len(found))
				for i, u := range found {
					users[i].Name = u.User
					for _, credential := range u.CredInfos {
						users[i].Mechanisms = append(users[i].Mechanisms, credential.Mechanism.String())
					}
				}
				return client.PrintRows(cmd, options, users, []any{"USER", "MECHANISMS"}, func(u user) []any {
					return []any{u.Name, strings.Join(u.Mechanisms, ",")}
				})
			})
		},
	}
}

func newDelete(options *client.Options) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a user",
		Long: `Delete a user. Each of its connections is closed at its next request. Its ACLs
stay, and would hold for a later user of that name: ` + "`quipu acl remove NAME`" + ` removes them.`,
		Aliases: []string{"rm"},
		Args:    client.One("user"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				if args[0] == options.Security.User && !force {
					return exit.Usage(errors.New("that is the user who is logged in, and could not make another: add --force if you mean it"))
				}
				return remove(ctx, cmd, options, admin, args[0])
			})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "delete even the user who is logged in")
	return cmd
}

func remove(ctx context.Context, cmd *cobra.Command, options *client.Options, admin *kadm.Client, name string) error {
	found, err := describe(ctx, admin, name)
	if err != nil || len(found) == 0 {
		return cmp.Or(err, noUser(name))
	}
	// This comes first, since a user may be deleting itself. It is only for a remark.
	named, _ := admin.DescribeACLs(ctx, kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Operations().
		Allow(auth.UserPrefix+name).AllowHosts())
	var credentials []kadm.DeleteSCRAM
	for _, credential := range found[0].CredInfos {
		credentials = append(credentials, kadm.DeleteSCRAM{User: name, Mechanism: credential.Mechanism})
	}
	if err := alter(ctx, admin, name, credentials, nil); err != nil {
		return fmt.Errorf("deleting user %q: %w", name, err)
	}
	if len(named) > 0 && len(named[0].Described) > 0 {
		cmd.PrintErrf("A later user of this name would get its %s: see `quipu acl remove`\n", client.Count(len(named[0].Described), "ACL"))
	}
	return report(cmd, options, user{Name: name, Mechanisms: []string{}}, "Deleted user")
}

func report(cmd *cobra.Command, options *client.Options, u user, what string) (err error) {
	switch out := cmd.OutOrStdout(); {
	case options.JSON:
		return client.PrintJSON(out, u)
	case u.Password != "": // alone on standard output, so that it can go to a file
		cmd.PrintErrln(what, client.Safe(u.Name))
		_, err = fmt.Fprintln(out, u.Password)
	default:
		_, err = fmt.Fprintln(out, what, client.Safe(u.Name))
	}
	return err
}
