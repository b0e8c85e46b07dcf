package aclcmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/protocol/auth"
)

const literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed

// A selection is the flags that name resources, and a host.
type selection struct {
	topics, groups, transactionalIDs []string
	cluster                          bool
	host                             string
}

func (s *selection) register(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&s.topics, "topic", nil, "the topic `NAME`; may be repeated")
	flags.StringArrayVar(&s.groups, "group", nil, "the consumer group `NAME`; may be repeated")
	flags.StringArrayVar(&s.transactionalIDs, "transactional-id", nil, "the transactional id `NAME`; may be repeated")
	flags.BoolVar(&s.cluster, "cluster", false, "the cluster: its users, ACLs, nodes and settings")
	flags.StringVar(&s.host, "host", "", "only for clients at the `IP` address, or in a CIDR block such as 10.0.0.0/8")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if flags.Changed("host") && s.host == "" { // which would stand for every host
			return errors.New("--host is empty")
		}
		return nil
	}
	return cmd
}

// patterns gives an ACL for each resource, with nothing but that filled in.
func (s *selection) patterns() (all []auth.ACL) {
	add := func(resource func(string) auth.Resource, names ...string) {
		for _, name := range names {
			pattern := auth.ACL{Kind: resource(name).Kind, Pattern: literal, Name: name}
			if prefix, starred := strings.CutSuffix(name, auth.Wildcard); starred && prefix != "" {
				pattern.Pattern, pattern.Name = prefixed, prefix
			}
			all = append(all, pattern)
		}
	}
	for _, topic := range s.topics {
		add(auth.Topic, strings.TrimSpace(topic))
	}
	add(auth.Group, s.groups...)
	add(auth.TransactionalID, s.transactionalIDs...)
	if s.cluster {
		add(func(string) auth.Resource { return auth.Cluster }, auth.Cluster.Name)
	}
	return all
}

// acls pairs each operation with each of the resources that has it, so that
// "read,write --topic t --group g" does what it seems to.
func (s *selection) acls(who, operationList string, permission kmsg.ACLPermissionType) (acls []auth.ACL, _ error) {
	operations, err := parseOperations(operationList)
	patterns := s.patterns()
	if err != nil || len(patterns) == 0 {
		return nil, cmp.Or(err, errors.New("name a resource with --topic, --group, --transactional-id or --cluster"))
	}
	for _, a := range patterns {
		a.Principal, a.Host, a.Permission = principal(who), cmp.Or(s.host, auth.Wildcard), permission
		before := len(acls)
		for _, a.Operation = range operations {
			if a.Operation == auth.All || slices.Contains(auth.OperationsOf(a.Kind), a.Operation) {
				acls = append(acls, a)
			}
		}
		switch err := a.Check(); {
		case err != nil:
			return nil, err
		case a.Kind == kmsg.ACLResourceTypeTopic && a.Name != auth.Wildcard && strings.Contains(a.Name, auth.Wildcard):
			return nil, fmt.Errorf("no topic could match %q: a * can only end a name", a.Name)
		case len(acls) == before:
			return nil, fmt.Errorf("a %s has no such operation, only %s", word(a.Kind), words(auth.OperationsOf(a.Kind)))
		}
	}
	for _, operation := range operations {
		if !slices.ContainsFunc(acls, func(a auth.ACL) bool { return a.Operation == operation }) {
			return nil, fmt.Errorf("%s is not an operation on any of these resources", word(operation))
		}
	}
	return acls, nil
}

// matchesExactly reports whether the ACL was made for one of the resources, spelled just so.
func (s *selection) matchesExactly(a auth.ACL) bool {
	patterns := s.patterns()
	return (s.host == "" || a.Host == s.host) &&
		(len(patterns) == 0 || slices.Contains(patterns, auth.ACL{Kind: a.Kind, Pattern: a.Pattern, Name: a.Name}))
}

// overlaps reports whether the ACL has a say over any of the resources.
func (s *selection) overlaps(a auth.ACL) bool {
	patterns := s.patterns()
	return (s.host == "" || a.MatchesHost(s.host)) && (len(patterns) == 0 || slices.ContainsFunc(patterns, func(p auth.ACL) bool {
		return p.Kind == a.Kind && (a.Covers(p.Name) || p.Covers(a.Name))
	}))
}

func principal(who string) string { return auth.UserPrefix + strings.TrimPrefix(who, auth.UserPrefix) }

func parseOperations(list string) (operations []auth.Operation, _ error) {
	known := slices.Concat([]auth.Operation{auth.All}, auth.OperationsOf(kmsg.ACLResourceTypeTopic), []auth.Operation{auth.IdempotentWrite, auth.ClusterAction, auth.TwoPhaseCommit})
	for item := range strings.SplitSeq(list, ",") {
		operation, _ := kmsg.ParseACLOperation(strings.TrimSpace(item))
		if strings.EqualFold(strings.NewReplacer("-", "", "_", "", " ", "").Replace(item), "TwoPhaseCommit") { // which kmsg lacks
			operation = auth.TwoPhaseCommit
		}
		if !slices.Contains(known, operation) {
			return nil, fmt.Errorf("%q is not one of %s", item, words(known))
		}
		if !slices.Contains(operations, operation) {
			operations = append(operations, operation)
		}
	}
	return operations, nil
}

func words(operations []auth.Operation) string {
	spelled := make([]string, len(operations))
	for i, operation := range operations {
		spelled[i] = word(operation)
	}
	return strings.Join(spelled, ", ")
}
