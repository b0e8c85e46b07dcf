package auth

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/refusal"
)

// Anonymous is the principal of a client that was let in without saying who it is.
const Anonymous = UserPrefix + "ANONYMOUS"

// Policy is what a node decides by.
type Policy struct {
	// SuperUsers are the principals to whom no ACL applies.
	SuperUsers []string
	// OpenWithoutACLs opens to everyone a resource that no ACL covers.
	OpenWithoutACLs bool
	// ACLs gives the set as it is now.
	ACLs func() ACLs
	// Denied, unless it is nil, hears of each refusal by [Caller.Require].
	Denied func(*Caller, Operation, Resource)
}

// Caller is a client whose identity is known. A node that does not authenticate
// has nil callers, who may do everything.
type Caller struct {
	principal, host string
	super           bool
	policy          *Policy
}

// Caller gives the principal, at a host, the rights that it has under the policy.
func (p *Policy) Caller(principal, host string) *Caller {
	return &Caller{principal: principal, host: host, super: slices.Contains(p.SuperUsers, principal), policy: p}
}

// Principal is who the caller is, such as User:alice.
func (c *Caller) Principal() string {
	if c == nil {
		return Anonymous
	}
	return c.principal
}

// Host is the address that the caller came from.
func (c *Caller) Host() string { return c.host }

// Frozen gives a caller with the rights that this one has now, for use off the loop.
func (c *Caller) Frozen() *Caller {
	acls, policy := c.policy.ACLs(), *c.policy
	policy.ACLs, policy.Denied = func() ACLs { return acls }, nil
	return policy.Caller(c.principal, c.host)
}

// May reports whether some ACL allows the operation and none denies it.
func (c *Caller) May(operation Operation, r Resource) bool {
	return c == nil || c.super || c.decide(operation, r)
}

// Require is May for something that the client has asked for. It gives the
// refusal that Kafka has for that kind of resource.
func (c *Caller) Require(operation Operation, r Resource) error {
	if c == nil {
		return nil
	}
	return c.require(operation, r)
}

func (c *Caller) require(operation Operation, r Resource) error {
	if c.May(operation, r) {
		return nil
	}
	if c.policy.Denied != nil {
		c.policy.Denied(c, operation, r)
	}
	// The message leaves the name out: a client that asked by id may not know it.
	code, what := kerr.ClusterAuthorizationFailed, "the cluster"
	switch r.Kind {
	case kmsg.ACLResourceTypeTopic:
		code, what = kerr.TopicAuthorizationFailed, "this topic"
	case kmsg.ACLResourceTypeGroup:
		code, what = kerr.GroupAuthorizationFailed, "this group"
	case kmsg.ACLResourceTypeTransactionalId:
		code, what = kerr.TransactionalIDAuthorizationFailed, "this transactional id"
	}
	return refusal.New(code, "%.100s is not allowed %s on %s", c.principal, operation, what)
}

var operationsOf = map[kmsg.ACLResourceType][]Operation{
	kmsg.ACLResourceTypeTopic:   {Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs},
	kmsg.ACLResourceTypeGroup:   {Read, Delete, Describe, DescribeConfigs, AlterConfigs},
	kmsg.ACLResourceTypeCluster: {Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite},

	kmsg.ACLResourceTypeTransactionalId: {Write, Describe},
}

// OperationsOf lists what can be done to a kind of resource.
func OperationsOf(kind kmsg.ACLResourceType) []Operation { return operationsOf[kind] }

// Operations has a bit for each thing that the caller may do to a topic, a group or the cluster.
func (c *Caller) Operations(r Resource) (bits int32) {
	for _, operation := range operationsOf[r.Kind] {
		if c.May(operation, r) {
			bits |= 1 << operation
		}
	}
	return bits
}

// MayWriteSomewhere reports whether there is a topic, made or not, that the caller may write to.
func (c *Caller) MayWriteSomewhere() bool {
	// No topic has a space in its name, so only a wildcard, or no ACL at all, decides this one.
	if c.May(Write, Topic(" ")) {
		return true
	}
	acls := c.policy.ACLs()
	for i := range acls {
		a := &acls[i]
		if a.Kind != kmsg.ACLResourceTypeTopic || a.Permission != allow || a.Principal != c.principal && a.Principal != Everyone {
			continue
		}
		example := a.Name
		if a.Pattern == prefixed {
			example += " "
		}
		if a.decides(Write) && c.May(Write, Topic(example)) {
			return true
		}
	}
	return false
}

// verdict is what the ACLs seen so far have said.
type verdict struct{ covered, allowed, denied bool }

func (c *Caller) decide(operation Operation, r Resource) bool {
	all := c.policy.ACLs()
	var v verdict
	literals := all.section(r.Kind, literal)
	c.weigh(&v, operation, literals.named(r.Name))
	c.weigh(&v, operation, literals.named(Wildcard))

	// The last name that sorts no later than this one is its longest prefix, or
	// else shows how long a prefix can be at most.
	prefixes := all.section(r.Kind, prefixed)
	for name := r.Name; name != ""; {
		prefixes = prefixes[:sort.Search(len(prefixes), func(i int) bool { return prefixes[i].Name > name })]
		if len(prefixes) == 0 {
			break
		}
		last := prefixes[len(prefixes)-1].Name
		shared := 0
		for shared < min(len(name), len(last)) && name[shared] == last[shared] {
			shared++
		}
		if shared == len(last) {
			c.weigh(&v, operation, prefixes.named(last))
			shared--
		}
		name = name[:shared]
	}
	return !v.denied && (v.allowed || !v.covered && c.policy.OpenWithoutACLs)
}

// weigh takes in the ACLs of one pattern.
func (c *Caller) weigh(v *verdict, operation Operation, acls ACLs) {
	if len(acls) == 0 {
		return
	}
	v.covered = true
	for _, principal := range [...]string{c.principal, Everyone} {
		own := acls.run(func(a *ACL) int { return strings.Compare(a.Principal, principal) })
		for i := range own {
			if a := &own[i]; a.decides(operation) && a.Reaches(c.host) {
				v.allowed, v.denied = v.allowed || a.Permission == allow, v.denied || a.Permission == deny
			}
		}
	}
}

func (all ACLs) section(kind kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType) ACLs {
	return all.run(func(a *ACL) int { return cmp.Or(cmp.Compare(a.Kind, kind), cmp.Compare(a.Pattern, pattern)) })
}

func (all ACLs) named(name string) ACLs {
	return all.run(func(a *ACL) int { return strings.Compare(a.Name, name) })
}

// run finds the neighbours for which order gives zero.
func (all ACLs) run(order func(*ACL) int) ACLs {
	rest := all[sort.Search(len(all), func(i int) bool { return order(&all[i]) >= 0 }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return order(&rest[i]) > 0 })]
}
