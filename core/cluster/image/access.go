package image

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/protocol/auth"
)

// The most users and ACLs in a cluster. Each change copies the list.
const (
	MaxUsers = 50_000
	MaxACLs  = 50_000
)

// Access is who may log in, and what each may do.
type Access struct {
	// Users is sorted by name. A user is replaced, never changed in place.
	Users []*auth.User `cbor:"1,keyasint,omitempty"`
	ACLs  auth.ACLs    `cbor:"2,keyasint,omitempty"`
	// Secret is set with the cluster's first user, and outlives that user. The salts shown for users who do not
	// exist are derived from it, so that a login does not reveal who exists.
	Secret []byte `cbor:"3,keyasint,omitempty"`
	// InitialACLs are those that came with the first user, until an operator removes them or
	// asks for the same. A first user of feature.Initial has none, so an upgrade opens nothing.
	InitialACLs auth.ACLs `cbor:"4,keyasint,omitempty"`
}

// EverHadUser reports whether the cluster has ever had a user.
func (a *Access) EverHadUser() bool { return len(a.Secret) > 0 }

// User returns the user of that name, or nil.
func (a *Access) User(name string) *auth.User {
	if i, found := a.findUser(name); found {
		return a.Users[i]
	}
	return nil
}

func (a *Access) findUser(name string) (int, bool) {
	return slices.BinarySearchFunc(a.Users, name, func(u *auth.User, name string) int { return strings.Compare(u.Name, name) })
}

// AlterUser sets and removes a user's SCRAM credentials (KIP-554). A user exists while it has one.
type AlterUser struct {
	Name   string            `cbor:"1,keyasint"`
	Set    []auth.Credential `cbor:"2,keyasint,omitempty"`
	Remove []auth.Mechanism  `cbor:"3,keyasint,omitempty"`
	// Secret becomes the cluster's, if it has none. It is random, not derived from a password: unauthenticated
	// clients see salts made from it, and could test guesses against them.
	Secret []byte `cbor:"4,keyasint,omitempty"`
}

func (r *AlterUser) apply(t *transition) error {
	a := &t.image.Access
	at, found := a.findUser(r.Name)
	var credentials []auth.Credential
	if found {
		credentials = slices.Clone(a.Users[at].Credentials)
	}
	drop := func(m auth.Mechanism) (had bool) {
		before := len(credentials)
		credentials = slices.DeleteFunc(credentials, func(c auth.Credential) bool { return c.Mechanism == m })
		return len(credentials) < before
	}
	for _, m := range r.Remove {
		if !drop(m) {
			return apierr.New(kerr.ResourceNotFound, "user %q has no credential for %s", r.Name, m)
		}
	}
	for _, credential := range r.Set {
		drop(credential.Mechanism)
		credentials = append(credentials, credential)
	}
	slices.SortFunc(credentials, func(a, b auth.Credential) int { return int(a.Mechanism - b.Mechanism) })

	switch user := (&auth.User{Name: r.Name, Credentials: credentials}); {
	case found && len(credentials) == 0:
		a.Users = slices.Delete(a.Users, at, at+1)
	case found:
		a.Users[at] = user
	case len(a.Users) >= MaxUsers:
		return apierr.New(kerr.PolicyViolation, "a cluster can have at most %d users", MaxUsers)
	case len(credentials) > 0:
		a.Users = slices.Insert(a.Users, at, user)
		if !a.EverHadUser() {
			a.Secret = r.Secret
		}
	}
	return nil
}

// AlterACLs adds and removes ACLs. The sender has validated them.
type AlterACLs struct {
	Add    []auth.ACL `cbor:"1,keyasint,omitempty"`
	Remove []auth.ACL `cbor:"2,keyasint,omitempty"`
}

func (r *AlterACLs) apply(t *transition) error {
	acls := t.image.Access.ACLs.Without(r.Remove...).With(r.Add...)
	if len(acls) > MaxACLs {
		return apierr.New(kerr.PolicyViolation, "a cluster can have at most %d ACLs", MaxACLs)
	}
	t.image.Access.ACLs = acls
	t.image.Access.InitialACLs = t.image.Access.InitialACLs.Without(slices.Concat(r.Remove, r.Add)...)
	return nil
}

// CreateFirstUser makes a user and its ACLs, unless the cluster has ever had a user.
// So a password left in a node's settings never comes back after it is changed.
type CreateFirstUser struct {
	User AlterUser `cbor:"1,keyasint"`
	ACLs AlterACLs `cbor:"2,keyasint"`
}

func (r *CreateFirstUser) apply(t *transition) error {
	if t.image.Access.EverHadUser() {
		return apierr.New(kerr.DuplicateResource, "the cluster has had a user already")
	}
	fresh := auth.ACLs{}.With(r.ACLs.Add...).Without(t.image.Access.ACLs...)
	if err := r.ACLs.apply(t); err != nil {
		return err
	}
	if t.image.Level() >= feature.Durability {
		t.image.Access.InitialACLs = fresh
	}
	return r.User.apply(t)
}
