package auth

import "slices"

// Kafka's first administrator is a super user, and so has no ACL. Quipu's has ACLs, which every
// node knows without a setting. If those counted as covering a resource, they would cover them
// all, and allow.everyone.if.no.acl.found would open nothing.

var everyResource = []Resource{Topic(Wildcard), Group(Wildcard), TransactionalID(Wildcard), Cluster}

// AllowEverything gives the ACLs of a first administrator.
func AllowEverything(principal string) (acls []ACL) {
	for _, r := range everyResource {
		acls = append(acls, Allow(principal, All, r))
	}
	return acls
}

func (p *Policy) initialACLs() ACLs {
	if p.InitialACLs == nil {
		return nil
	}
	return p.InitialACLs()
}

// hasNonInitial reports whether any of a pattern's ACLs is not an initial one.
func (p *Policy) hasNonInitial(acls ACLs) bool {
	initial := p.initialACLs()
	return slices.ContainsFunc(acls, func(a ACL) bool { return !initial.Contains(a) })
}

// CoveringEverything lists the ACLs that look like a first administrator's, but do cover every
// topic, group or transactional id. Those of a cluster that the first release made are such.
func (p *Policy) CoveringEverything() (found ACLs) {
	for _, r := range everyResource {
		for _, a := range p.ACLs().ofType(r.Kind, literal).named(Wildcard) {
			if a == Allow(a.Principal, All, r) && p.hasNonInitial(ACLs{a}) {
				found = append(found, a)
			}
		}
	}
	return found
}
