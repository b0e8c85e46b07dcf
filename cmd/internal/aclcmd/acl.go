package aclcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/protocol/auth"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{
		Use:     "acl",
		Aliases: []string{"acls"},
		Short:   "Say what each user may do",
		Long: `Say what each user may do. Nothing is allowed until an ACL allows it, and a denial wins.

WHO is a user's name, a certificate's subject, or * for everyone. A subject is spelled
as Java or "openssl x509 -subject -nameopt RFC2253" prints it. OPERATIONS is a
list with commas of read, write, create, delete, alter, describe, describe-configs,
alter-configs, idempotent-write, cluster-action, two-phase-commit and all. A resource's
name that ends in * stands for all that begin so.`,
	}
	options.Register(cmd)
	allow := newAdd(options, kmsg.ACLPermissionTypeAllow, "Allow operations on resources", `  quipu acl allow shop write --topic orders
  quipu acl allow billing read --topic orders --group billing
  quipu acl allow billing write --topic 'invoices.*' --transactional-id 'billing-*'
  quipu acl allow ops all --cluster --topic '*' --group '*' --transactional-id '*'`)
	deny := newAdd(options, kmsg.ACLPermissionTypeDeny, "Deny operations on resources, whatever else allows them",
		"  quipu acl deny '*' delete --topic payments")
	cmd.AddCommand(allow, deny, newList(options), newRemove(options))
	return cmd
}

func newAdd(options *client.Options, permission kmsg.ACLPermissionType, short, example string) *cobra.Command {
	var s selection
	return s.register(&cobra.Command{
		Use: word(permission) + " WHO OPERATIONS", Short: short, Example: example, Args: arguments(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			acls, err := s.acls(args[0], args[1], permission)
			if err != nil {
				return exit.Usage(err)
			}
			if err := auth.CheckSubject(principal(args[0])); err != nil {
				cmd.PrintErrf("No certificate has this subject, so only a user of that name would match: %s\n", client.Safe(err.Error()))
			}
			return options.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
				before := askOpenness(ctx, connection)
				if err := create(ctx, connection, acls); err != nil {
					return fmt.Errorf("adding ACLs: %w", err)
				}
				before.warnOfClosed(cmd, acls)
				return printACLs(cmd, options, acls)
			})
		},
	})
}

func newList(options *client.Options) *cobra.Command {
	var s selection
	return s.register(&cobra.Command{
		Use: "list [WHO]", Aliases: []string{"ls"}, Short: "List ACLs", Args: arguments(0, 1),
		Long:    "List ACLs. With a user or a resource, list all that bear on it, by its name or by a *.",
		Example: "  quipu acl list\n  quipu acl list billing --topic orders",
		RunE: func(cmd *cobra.Command, args []string) error {
			return options.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
				all, err := aclsAffecting(ctx, connection, args)
				if err != nil {
					return err
				}
				return printACLs(cmd, options, slices.DeleteFunc(all, func(a auth.ACL) bool { return !s.overlaps(a) }))
			})
		},
	})
}

func newRemove(options *client.Options) *cobra.Command {
	var s selection
	var dryRun bool
	cmd := s.register(&cobra.Command{
		Use: "remove WHO [OPERATIONS]", Aliases: []string{"rm", "delete"}, Short: "Remove ACLs", Args: arguments(1, 2),
		Long: `Remove the ACLs, allowing or denying, that were made with exactly these names, and
print them. What is left out stands for any: with WHO alone, all of that user's go.
A certificate's subject stands for all its spellings.`,
		Example: "  quipu acl remove billing read --topic orders\n  quipu acl remove alice --dry-run",
		RunE: func(cmd *cobra.Command, args []string) error {
			var operations []auth.Operation
			if len(args) > 1 {
				var err error
				if operations, err = parseOperations(args[1]); err != nil {
					return exit.Usage(err)
				}
			}
			return options.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
				all, err := describe(ctx, connection, new(principal(args[0])))
				matching := slices.DeleteFunc(all, func(a auth.ACL) bool {
					return !s.matchesExactly(a) || operations != nil && !slices.Contains(operations, a.Operation)
				})
				if err != nil || len(matching) == 0 {
					return cmp.Or(err, errors.New("no ACL has exactly these names: `quipu acl list` shows those that there are"))
				}
				if !dryRun {
					before := askOpenness(ctx, connection)
					matching, err = remove(ctx, connection, matching)
					before.warnOfOpened(cmd, matching)
				}
				if len(matching) == 0 {
					return err
				}
				return cmp.Or(printACLs(cmd, options, matching), err)
			})
		},
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print what would be removed, and change nothing")
	return cmd
}

// arguments accepts from least to most arguments, none of them empty.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most || slices.Contains(args, "") {
			return exit.Usage(fmt.Errorf("call it as %s, and quote any *", cmd.UseLine()))
		}
		return nil
	}
}

func create(ctx context.Context, connection *kgo.Client, acls []auth.ACL) error {
	request := kmsg.NewPtrCreateACLsRequest()
	for _, a := range acls {
		request.Creations = append(request.Creations, a.Creation())
	}
	response, err := request.RequestWith(ctx, connection)
	if err != nil {
		return err
	}
	for _, result := range response.Results {
		err = cmp.Or(err, client.ErrorForCode(result.ErrorCode, result.ErrorMessage))
	}
	return err
}

// aclsAffecting lists the ACLs of the one who is named and of everyone, or all if nobody is named.
func aclsAffecting(ctx context.Context, connection *kgo.Client, who []string) ([]auth.ACL, error) {
	if len(who) == 0 {
		return describe(ctx, connection, nil)
	}
	own, err := describe(ctx, connection, new(principal(who[0])))
	if err != nil || principal(who[0]) == auth.Everyone {
		return own, err
	}
	shared, err := describe(ctx, connection, new(auth.Everyone))
	return append(own, shared...), err
}

// describe lists one principal's ACLs, or all. The node selects them: it knows which
// spellings of a subject it takes for the same.
func describe(ctx context.Context, connection *kgo.Client, principal *string) (all []auth.ACL, _ error) {
	request := &kmsg.DescribeACLsRequest{
		Principal:    principal,
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	response, err := request.RequestWith(ctx, connection)
	if err == nil {
		err = client.ErrorForCode(response.ErrorCode, response.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("listing ACLs: %w", err)
	}
	for _, r := range response.Resources {
		for _, a := range r.ACLs {
			all = append(all, auth.ACL{
				Kind: r.ResourceType, Pattern: r.ResourcePatternType, Name: r.ResourceName,
				Principal: a.Principal, Host: a.Host, Operation: a.Operation, Permission: a.PermissionType,
			})
		}
	}
	return all, nil
}

// filtersAtOnce is within a node's limit on one request.
const filtersAtOnce = 1000

// remove tells which of the ACLs it has removed, also beside an error.
func remove(ctx context.Context, connection *kgo.Client, acls []auth.ACL) (removed []auth.ACL, _ error) {
	for batch := range slices.Chunk(acls, filtersAtOnce) {
		request := kmsg.NewPtrDeleteACLsRequest()
		for _, a := range batch {
			request.Filters = append(request.Filters, a.Deletion())
		}
		response, err := request.RequestWith(ctx, connection)
		for i := 0; err == nil && i < min(len(batch), len(response.Results)); i++ {
			if err = client.ErrorForCode(response.Results[i].ErrorCode, response.Results[i].ErrorMessage); err == nil {
				removed = append(removed, batch[i])
			}
		}
		if err != nil {
			return removed, fmt.Errorf("removing ACLs: %w", err)
		}
	}
	return removed, nil
}

// word spells one of Kafka's constants as the command line does.
func word(constant fmt.Stringer) string {
	name := constant.String()
	if operation, ok := constant.(auth.Operation); ok {
		name = auth.OperationName(operation)
	}
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}

type row struct {
	Principal  string `json:"principal"`
	Permission string `json:"permission"`
	Operation  string `json:"operation"`
	Kind       string `json:"resource_type"`
	Name       string `json:"resource_name"`
	Prefixed   bool   `json:"prefixed"`
	Host       string `json:"host"`
}

func printACLs(cmd *cobra.Command, options *client.Options, acls []auth.ACL) error {
	rows := make([]row, len(acls))
	for i, a := range acls {
		rows[i] = row{a.Principal, word(a.Permission), word(a.Operation), word(a.Kind), a.Name, a.Pattern == prefixed, a.Host}
	}
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a.Principal, b.Principal) })
	return client.PrintRows(cmd, options, rows, []any{"PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "HOST"}, func(r row) []any {
		if r.Prefixed {
			r.Name += auth.Wildcard
		}
		return []any{r.Principal, r.Permission, r.Operation, r.Kind, r.Name, r.Host}
	})
}
