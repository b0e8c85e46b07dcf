package visibility

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/cluster/image"
	"quipu/core/protocol/auth"
)

// maxKnownHosts bounds the hosts whose class is remembered.
const maxKnownHosts = 50_000

// Viewer is a client as ACLs know it. One without a principal sees every topic.
type Viewer struct {
	Principal string
	// Certified says that the principal is a certificate's subject.
	Certified bool
	Host      string
}

// Class is equal for viewers that see the same topics, until the version rises.
// Members on a thousand hosts can then share one subscription.
type Class struct {
	principal string
	certified bool
	// hosts lists the hosts in ACLs that match the viewer's.
	hosts string
}

// Rules follows the cluster's ACLs.
type Rules struct {
	// Policy is nil on a node that does not authenticate.
	Policy *auth.Policy

	access  func() *image.Access
	version uint64
	// The state of the ACLs and users when version last rose.
	acls           auth.ACLs
	initial, users int
	// byHost has one ACL for each host that the ACLs of topics name.
	byHost  []*auth.ACL
	classes map[string]string
}

// New makes rules under which everyone sees everything, until Policy is set.
func New(access func() *image.Access) *Rules {
	return &Rules{access: access, classes: map[string]string{}}
}

// Version rises whenever a viewer may have come to see other topics.
func (r *Rules) Version() uint64 {
	if r.Policy == nil {
		return 0
	}
	// Each change of the ACLs makes a new slice, so comparing addresses is enough.
	now := r.access()
	sameACLs := len(now.ACLs) == len(r.acls) && (len(r.acls) == 0 || &now.ACLs[0] == &r.acls[0])
	if !sameACLs || len(now.InitialACLs) != r.initial || len(now.Users) != r.users {
		r.version++
		r.acls, r.initial, r.users = now.ACLs, len(now.InitialACLs), len(now.Users)
		r.listHosts()
	}
	return r.version
}

func (r *Rules) listHosts() {
	r.byHost, r.classes = nil, map[string]string{}
	listed := map[string]bool{}
	for i := range r.acls {
		if a := &r.acls[i]; a.Kind == kmsg.ACLResourceTypeTopic && !listed[a.Host] {
			r.byHost, listed[a.Host] = append(r.byHost, a), true
		}
	}
}

// ClassOf gives a viewer's class.
func (r *Rules) ClassOf(v Viewer) Class {
	if r.Policy == nil || v.Principal == "" {
		return Class{}
	}
	r.Version()
	hosts, known := r.classes[v.Host]
	if !known {
		for _, a := range r.byHost {
			if a.Host != auth.Wildcard && a.MatchesHost(v.Host) {
				hosts += a.Host + " "
			}
		}
		if len(r.classes) >= maxKnownHosts {
			clear(r.classes)
		}
		r.classes[v.Host] = hosts
	}
	return Class{v.Principal, v.Certified, hosts}
}

// CanDescribe gives a test for whether the viewer may describe a topic.
func (r *Rules) CanDescribe(v Viewer) func(topic string) bool {
	var caller *auth.Caller
	switch {
	case r.Policy == nil || v.Principal == "":
	case v.Certified:
		caller = r.Policy.CertificateCaller(strings.TrimPrefix(v.Principal, auth.UserPrefix), v.Host)
	default:
		caller = r.Policy.Caller(v.Principal, v.Host)
	}
	return func(topic string) bool { return caller.May(auth.Describe, auth.Topic(topic)) }
}
