package auth

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/protocol/auth/dn"
)

// Anonymous is the principal of a client that was let in without saying who it is.
const Anonymous = UserPrefix + "ANONYMOUS"

// Policy is the ACLs and super users by which a node authorizes requests.
// Use it on the loop.
type Policy struct {
	// SuperUsers are the principals to whom no ACL applies.
	SuperUsers []string
	// OpenWithoutACLs opens to everyone a resource that no ACL covers.
	OpenWithoutACLs bool
	// ACLs gives the set as it is now.
	ACLs func() ACLs
	// InitialACLs, unless it is nil, gives those of the set that no operator asked for.
	// They allow as any other, but do not count as covering a resource.
	InitialACLs func() ACLs
	// HasUser, unless it is nil, tells whether the cluster has a user of that name.
	HasUser func(name string) bool
	// Denied, unless it is nil, is told of each denial by [Caller.Require].
	Denied func(*Caller, Operation, Resource)

	index subjectIndex
}

// Caller is a client whose identity is known. A node that does not authenticate
// has nil callers, who may do everything.
type Caller struct {
	principal, host string
	// subject is empty unless the caller is known by its certificate.
	subject dn.Key
	super   bool
	policy  *Policy
}

// Caller gives the principal, at a host, the rights that it has under the policy.
func (p *Policy) Caller(principal, host string) *Caller {
	return &Caller{principal: principal, host: host, super: slices.Contains(p.SuperUsers, principal), policy: p}
}

// CertificateCaller is [Policy.Caller] for a client that is known by the subject of its
// certificate. ACLs and super users may spell that in any way that package dn reads.
func (p *Policy) CertificateCaller(subject, host string) *Caller {
	c := p.Caller(UserPrefix+subject, host)
	c.subject = subjectOf(c.principal).Key
	c.super = c.super || p.isSuper(c.subject)
	return c
}

// Principal is who the caller is, such as User:alice.
func (c *Caller) Principal() string {
	if c == nil {
		return Anonymous
	}
	return c.principal
}

// HasCertificate reports whether the caller is known by its certificate.
func (c *Caller) HasCertificate() bool { return c.subject != "" }

// Host is the address that the caller came from.
func (c *Caller) Host() string { return c.host }

// Snapshot gives a caller with the rights that this one has now, for use off the loop.
// denied, unless it is nil, takes the place of [Policy.Denied].
func (c *Caller) Snapshot(denied func(*Caller, Operation, Resource)) *Caller {
	acls, users := c.policy.ACLs(), map[string]bool{}
	for _, s := range c.policy.spellings(acls, c.subject) { // which also brings the index up to date
		users[s.principal] = c.policy.namesUser(s.principal)
	}
	snapshot, policy := *c, *c.policy
	policy.ACLs, policy.Denied = func() ACLs { return acls }, denied
	initial := c.policy.initialACLs()
	policy.InitialACLs = func() ACLs { return initial }
	policy.HasUser = func(name string) bool { return users[UserPrefix+name] }
	snapshot.policy = &policy
	return &snapshot
}

// May reports whether some ACL allows the operation and none denies it.
func (c *Caller) May(operation Operation, r Resource) bool {
	return c == nil || c.super || c.authorize(operation, r)
}

// Require is May for something that the client has asked for. It gives the
// error that Kafka has for that kind of resource.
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
	return apierr.New(code, "%.256s is not allowed %s on %s", c.principal, operation, what)
}

var operationsOf = map[kmsg.ACLResourceType][]Operation{
	kmsg.ACLResourceTypeTopic:   {Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs},
	kmsg.ACLResourceTypeGroup:   {Read, Delete, Describe, DescribeConfigs, AlterConfigs},
	kmsg.ACLResourceTypeCluster: {Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite},

	kmsg.ACLResourceTypeTransactionalId: {Write, Describe, TwoPhaseCommit},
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

// MayWriteAnyTopic reports whether there is a topic, made or not, that the caller may write to.
func (c *Caller) MayWriteAnyTopic() bool {
	// No topic has a space in its name, so only a wildcard, or no ACL at all, decides this one.
	if c.May(Write, Topic(" ")) {
		return true
	}
	acls, own := c.policy.ACLs(), map[string]bool{c.principal: true, Everyone: true}
	for _, s := range c.policy.spellings(acls, c.subject) {
		own[s.principal] = true
	}
	for i := range acls {
		a := &acls[i]
		if a.Kind != kmsg.ACLResourceTypeTopic || a.Permission != allow || !own[a.Principal] {
			continue
		}
		example := a.Name
		if a.Pattern == prefixed {
			example += " "
		}
		if a.appliesTo(Write) && c.May(Write, Topic(example)) {
			return true
		}
	}
	return false
}

// verdict is what the ACLs seen so far have said.
type verdict struct{ covered, allowed, denied bool }

// authorize applies Kafka's rule: among the ACLs whose patterns match the resource, one must
// allow the operation and none deny it. It finds them by binary search in the sorted set.
func (c *Caller) authorize(operation Operation, r Resource) bool {
	all := c.policy.ACLs()
	var v verdict
	spellings := c.policy.spellings(all, c.subject)
	literals := all.ofType(r.Kind, literal)
	c.addVerdict(&v, operation, literals.named(r.Name), spellings)
	c.addVerdict(&v, operation, literals.named(Wildcard), spellings)

	// The last name that sorts no later than this one is its longest prefix, or
	// else shows how long a prefix can be at most.
	prefixes := all.ofType(r.Kind, prefixed)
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
			c.addVerdict(&v, operation, prefixes.named(last), spellings)
			shared--
		}
		name = name[:shared]
	}
	return !v.denied && (v.allowed || !v.covered && c.policy.OpenWithoutACLs)
}

// addVerdict adds to v what the ACLs of one pattern say of the caller.
func (c *Caller) addVerdict(v *verdict, operation Operation, acls ACLs, spellings []spelling) {
	if len(acls) == 0 {
		return
	}
	v.covered = v.covered || c.policy.OpenWithoutACLs && c.policy.hasNonInitial(acls)
	for _, principal := range [...]string{c.principal, Everyone} {
		allowed, denied := c.principalVerdict(operation, acls, principal)
		v.allowed, v.denied = v.allowed || allowed, v.denied || denied
	}
	for _, s := range spellings {
		allowed, denied := c.principalVerdict(operation, acls, s.principal)
		v.allowed, v.denied = v.allowed || allowed && c.policy.isUnambiguous(s), v.denied || denied
	}
}

// principalVerdict tells what one principal's ACLs, among those of a pattern, say at the caller's host.
func (c *Caller) principalVerdict(operation Operation, acls ACLs, principal string) (allowed, denied bool) {
	own := acls.equalRange(func(a *ACL) int { return strings.Compare(a.Principal, principal) })
	for i := range own {
		if a := &own[i]; a.appliesTo(operation) && a.MatchesHost(c.host) {
			allowed, denied = allowed || a.Permission == allow, denied || a.Permission == deny
		}
	}
	return allowed, denied
}

func (all ACLs) ofType(kind kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType) ACLs {
	return all.equalRange(func(a *ACL) int { return cmp.Or(cmp.Compare(a.Kind, kind), cmp.Compare(a.Pattern, pattern)) })
}

func (all ACLs) named(name string) ACLs {
	return all.equalRange(func(a *ACL) int { return strings.Compare(a.Name, name) })
}

// equalRange finds the neighbours for which order gives zero.
func (all ACLs) equalRange(order func(*ACL) int) ACLs {
	rest := all[sort.Search(len(all), func(i int) bool { return order(&all[i]) >= 0 }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return order(&rest[i]) > 0 })]
}
