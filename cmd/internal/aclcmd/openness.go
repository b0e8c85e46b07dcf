package aclcmd

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/core/protocol/auth"
)

const (
	openSetting = "allow.everyone.if.no.acl.found"
	// opennessTimeout bounds the questions that only a remark depends on.
	opennessTimeout = time.Second
)

// openness is the ACLs, before a change, of a cluster with allow.everyone.if.no.acl.found. There the
// first ACL on a resource closes it to everyone else, and removing the last opens it, so the command
// warns of both.
type openness struct {
	// initial are the ACLs that seem to be the first administrator's, which close no resource. No reply
	// says which those are. covering are all the others.
	covering, initial []auth.ACL
}

// askOpenness returns nil if the setting is off, or if the user cannot find out.
func askOpenness(ctx context.Context, connection *kgo.Client) *openness {
	ctx, cancel := context.WithTimeout(ctx, opennessTimeout)
	defer cancel()
	admin := kadm.NewClient(connection)
	metadata, err := admin.BrokerMetadata(ctx)
	if err != nil || metadata.Controller < 0 {
		return nil
	}
	nodes, _ := admin.DescribeBrokerConfigs(ctx, metadata.Controller)
	if len(nodes) == 0 || !slices.ContainsFunc(nodes[0].Configs, func(c kadm.Config) bool { return c.Key == openSetting && c.MaybeValue() == "true" }) {
		return nil
	}
	all, err := describe(ctx, connection, nil)
	if err != nil {
		return nil
	}
	o := new(openness)
	for _, a := range all {
		// If several principals have such ACLs, the first stands for the administrator, and the others cover.
		if slices.Contains(auth.AllowEverything(a.Principal), a) && o.initial == nil && containsAll(all, auth.AllowEverything(a.Principal)) {
			o.initial = auth.AllowEverything(a.Principal)
		}
	}
	o.covering = without(all, o.initial)
	return o
}

func containsAll(all, some []auth.ACL) bool { return len(without(some, all)) == 0 }

func without(acls, unwanted []auth.ACL) []auth.ACL {
	return slices.DeleteFunc(slices.Clone(acls), func(a auth.ACL) bool { return slices.Contains(unwanted, a) })
}

// warnOfClosed names the resources to which the added ACLs are the first.
func (o *openness) warnOfClosed(cmd *cobra.Command, added []auth.ACL) {
	if o == nil {
		return
	}
	if names := uncovered(added, o.covering); names != "" {
		cmd.PrintErrf("now closed to everyone whom no ACL allows, since %s opens only what has no ACL: %s\n", openSetting, names)
	}
}

// warnOfOpened names the resources to which the removed ACLs were the last.
func (o *openness) warnOfOpened(cmd *cobra.Command, removed []auth.ACL) {
	if o == nil {
		return
	}
	unless := ""
	if left := without(o.initial, removed); len(left) > 0 {
		unless = fmt.Sprintf(", unless the ACLs of %s count as covering", client.Safe(left[0].Principal))
	}
	if names := uncovered(without(removed, o.initial), without(o.covering, removed)); names != "" {
		cmd.PrintErrf("now open to every user by %s%s: %s\n", openSetting, unless, names)
	}
}

// uncovered lists the patterns of the changed ACLs that none of the others takes in whole.
func uncovered(changed, others []auth.ACL) string {
	var names []string
	for _, a := range changed {
		name := word(a.Kind) + " " + a.Name
		if a.Pattern == prefixed {
			name += auth.Wildcard
		}
		if a.Kind == auth.Cluster.Kind {
			name = "the cluster"
		}
		covered := slices.ContainsFunc(others, func(b auth.ACL) bool {
			return b.Kind == a.Kind && b.Covers(a.Name) && (a.Pattern == literal || b.Pattern == prefixed || b.Name == auth.Wildcard)
		})
		if !covered && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return client.Safe(strings.Join(names, ", "))
}
