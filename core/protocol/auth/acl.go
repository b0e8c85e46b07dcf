package auth

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
)

// Operation is something that a client does to a resource.
type Operation = kmsg.ACLOperation

// The operations.
const (
	All             = kmsg.ACLOperationAll
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite
	// TwoPhaseCommit is stored and listed, and no request that is served needs it.
	TwoPhaseCommit Operation = 15
)

// OperationName is Kafka's name for an operation, also for the one that kmsg lacks.
func OperationName(operation Operation) string {
	if operation == TwoPhaseCommit {
		return "TWO_PHASE_COMMIT"
	}
	return operation.String()
}

const (
	// Wildcard stands for every name, or every host.
	Wildcard = "*"
	// UserPrefix and a user's name make a principal.
	UserPrefix = "User:"
	// Everyone is the principal that stands for all.
	Everyone = UserPrefix + Wildcard
	// MaxNameBytes bounds a principal and a resource's name, which every node keeps.
	MaxNameBytes = 1024
)

// Resource is a thing that ACLs protect.
type Resource struct {
	Kind kmsg.ACLResourceType
	Name string
}

// Cluster is the one resource of its kind.
var Cluster = Resource{kmsg.ACLResourceTypeCluster, "kafka-cluster"}

// Topic is the resource for a topic.
func Topic(name string) Resource { return Resource{kmsg.ACLResourceTypeTopic, name} }

// Group is the resource for a consumer group.
func Group(id string) Resource { return Resource{kmsg.ACLResourceTypeGroup, id} }

// TransactionalID is the resource for a transactional id.
func TransactionalID(id string) Resource { return Resource{kmsg.ACLResourceTypeTransactionalId, id} }

// ACL allows or denies one principal, at one host or in a CIDR block, an operation on the
// resources that a pattern covers.
type ACL struct {
	Kind       kmsg.ACLResourceType        `cbor:"1,keyasint"`
	Pattern    kmsg.ACLResourcePatternType `cbor:"2,keyasint"`
	Name       string                      `cbor:"3,keyasint"`
	Principal  string                      `cbor:"4,keyasint"`
	Host       string                      `cbor:"5,keyasint"`
	Operation  Operation                   `cbor:"6,keyasint"`
	Permission kmsg.ACLPermissionType      `cbor:"7,keyasint"`
}

// Allow is the ACL that lets a principal do something to one resource, from anywhere.
func Allow(principal string, operation Operation, r Resource) ACL {
	return ACL{r.Kind, literal, r.Name, principal, Wildcard, operation, allow}
}

const (
	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	allow, deny       = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
)

// Check says why the ACL cannot be stored, if it cannot. A principal or a host
// that could never match is refused: a denial with one would protect nothing.
func (a ACL) Check() error {
	invalid := func(format string, args ...any) error { return apierr.New(kerr.InvalidRequest, format, args...) }
	switch {
	case a.Kind < kmsg.ACLResourceTypeTopic || a.Kind > kmsg.ACLResourceTypeUser:
		return invalid("%d is not a type of resource", a.Kind)
	case a.Pattern != literal && a.Pattern != prefixed:
		return invalid("an ACL's pattern must be literal or prefixed")
	case a.Operation < All || a.Operation > TwoPhaseCommit:
		return invalid("%d is not an operation", a.Operation)
	case a.Permission != allow && a.Permission != deny:
		return invalid("an ACL must allow or deny")
	case a.Name == "" || len(a.Name) > MaxNameBytes:
		return invalid("an ACL's resource needs a name of 1 to %d bytes", MaxNameBytes)
	case a.Kind == Cluster.Kind && a.Name != Cluster.Name:
		return invalid("the cluster's name in an ACL is %s", Cluster.Name)
	case !strings.HasPrefix(a.Principal, UserPrefix) || a.Principal == UserPrefix || len(a.Principal) > MaxNameBytes:
		return invalid("a principal is User:NAME or User:*, in at most %d bytes, and not %.80q", MaxNameBytes, a.Principal)
	case a.Host != Wildcard && (!parseHosts(a.Host).IsValid() || len(a.Host) > MaxNameBytes):
		return invalid("an ACL's host is an IP address, a CIDR block such as 10.0.0.0/8, or *, and not %.80q", a.Host)
	}
	return nil
}

// Level gives the feature level that a cluster needs to store the ACL, and the part that
// needs it. To the first release a CIDR block matches nobody, so a denial would not hold there.
func (a ACL) Level() (level feature.Level, part string) {
	switch {
	case strings.Contains(a.Host, "/"):
		return feature.Durability, "an ACL for a CIDR block"
	case a.Operation == TwoPhaseCommit:
		return feature.Durability, "an ACL for " + OperationName(a.Operation)
	}
	return feature.Initial, ""
}

// Creation is the ACL as a client asks for it.
func (a ACL) Creation() kmsg.CreateACLsRequestCreation {
	return kmsg.CreateACLsRequestCreation{
		ResourceType: a.Kind, ResourcePatternType: a.Pattern, ResourceName: a.Name,
		Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
	}
}

// Deletion is the filter with which a client removes this ACL, by any spelling of its principal, and no other.
func (a ACL) Deletion() kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: a.Kind, ResourcePatternType: a.Pattern, ResourceName: &a.Name,
		Principal: &a.Principal, Host: &a.Host, Operation: a.Operation, PermissionType: a.Permission,
	}
}

// Covers reports whether the ACL's pattern takes in the name.
func (a *ACL) Covers(name string) bool {
	if a.Pattern == prefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == Wildcard
}

// appliesTo reports whether the ACL speaks of the operation. Whoever may change or
// use a thing may also see it, but a denial reaches only what it names.
func (a *ACL) appliesTo(operation Operation) bool {
	switch {
	case a.Operation == All || a.Operation == operation:
		return true
	case a.Permission == deny:
		return false
	case operation == Describe:
		return a.Operation == Read || a.Operation == Write || a.Operation == Delete || a.Operation == Alter
	}
	return operation == DescribeConfigs && a.Operation == AlterConfigs
}

// MatchesHost reports whether the ACL holds at the host, or anywhere in a CIDR block.
func (a *ACL) MatchesHost(host string) bool {
	if a.Host == Wildcard || a.Host == host {
		return true
	}
	return parseHosts(a.Host).Overlaps(parseHosts(host))
}

// parseHosts reads a CIDR block, or an address as a block of one. Anything else gives a prefix
// that is not valid. An IPv4 client counts as IPv4 however it came, so none is in a block of ::ffff:0:0/96.
func parseHosts(text string) netip.Prefix {
	if !strings.Contains(text, "/") {
		address, _ := netip.ParseAddr(text)
		return netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
	}
	if block, _ := netip.ParsePrefix(text); !block.Addr().Is4In6() {
		return block
	}
	return netip.Prefix{}
}

func compareACLs(a, b ACL) int {
	return cmp.Or(
		cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Pattern, b.Pattern), strings.Compare(a.Name, b.Name),
		strings.Compare(a.Principal, b.Principal), strings.Compare(a.Host, b.Host),
		cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission),
	)
}

// ACLs is a set, sorted by kind, pattern, name and principal. That order is its
// only index. A set is replaced, never changed in place.
type ACLs []ACL

// With gives the set with more ACLs. It sorts only those: every node applies each change on its loop.
func (all ACLs) With(added ...ACL) ACLs {
	merged := slices.Grow(ACLs(nil), len(all)+len(added))
	for _, acl := range slices.Compact(slices.SortedFunc(slices.Values(added), compareACLs)) {
		at, found := slices.BinarySearchFunc(all, acl, compareACLs)
		if merged, all = append(merged, all[:at]...), all[at:]; !found {
			merged = append(merged, acl)
		}
	}
	return append(merged, all...)
}

// Without gives the set with fewer.
func (all ACLs) Without(removed ...ACL) ACLs {
	if len(removed) == 0 {
		return all
	}
	kept := slices.Grow(ACLs(nil), len(all))
	for _, acl := range slices.SortedFunc(slices.Values(removed), compareACLs) {
		if at, found := slices.BinarySearchFunc(all, acl, compareACLs); found {
			kept, all = append(kept, all[:at]...), all[at+1:]
		}
	}
	return append(kept, all...)
}

// Contains reports whether the set has the ACL.
func (all ACLs) Contains(a ACL) bool {
	_, found := slices.BinarySearchFunc(all, a, compareACLs)
	return found
}

// Filter selects ACLs. A nil text, and each type's Any, match everything.
type Filter struct {
	Kind kmsg.ACLResourceType
	// Pattern may also be Match, for every ACL that bears on the named resource.
	Pattern               kmsg.ACLResourcePatternType
	Name, Principal, Host *string
	Operation             Operation
	Permission            kmsg.ACLPermissionType
}

// Check refuses a filter with a number that means nothing.
func (f *Filter) Check() error {
	if f.Kind < kmsg.ACLResourceTypeAny || f.Kind > kmsg.ACLResourceTypeUser ||
		f.Pattern < kmsg.ACLResourcePatternTypeAny || f.Pattern > prefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > TwoPhaseCommit ||
		f.Permission < kmsg.ACLPermissionTypeAny || f.Permission > allow {
		return apierr.New(kerr.InvalidRequest, "the filter has an unknown resource type, pattern type, operation or permission")
	}
	return nil
}

func (f *Filter) matchesIgnoringPrincipal(a *ACL) bool {
	text := func(wanted *string, actual string) bool { return wanted == nil || *wanted == actual }
	named := text(f.Name, a.Name) && (f.Pattern == kmsg.ACLResourcePatternTypeAny || f.Pattern == a.Pattern)
	if f.Pattern == kmsg.ACLResourcePatternTypeMatch {
		named = f.Name == nil || a.Covers(*f.Name)
	}
	return named && text(f.Host, a.Host) &&
		(f.Kind == kmsg.ACLResourceTypeAny || f.Kind == a.Kind) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == a.Permission)
}
