package meta

import (
	"encoding/binary"
	"time"

	"quipu/core/auth"
	"quipu/core/meta/image"
)

// ChangeUser sets and removes a user's credentials, all or none.
func (m *Member) ChangeUser(change *image.ChangeUser, timeout time.Duration, done func(error)) {
	change.Secret = m.drawSecret()
	m.request(&image.Record{ChangeUser: change}, timeout, done)
}

// ChangeACLs adds and removes ACLs, all or none.
func (m *Member) ChangeACLs(change *image.ChangeACLs, timeout time.Duration, done func(error)) {
	m.request(&image.Record{ChangeACLs: change}, timeout, done)
}

// MakeFirstUser makes the user and the ACLs, and refuses if the cluster has ever
// had a user. It waits for the controller as long as that takes.
func (m *Member) MakeFirstUser(user *auth.User, acls []auth.ACL, done func(error)) {
	first := &image.FirstUser{User: image.ChangeUser{Name: user.Name, Set: user.Credentials, Secret: m.drawSecret()}, ACLs: image.ChangeACLs{Add: acls}}
	m.request(&image.Record{FirstUser: first}, forever, done)
}

// drawSecret gives nil once the cluster has a secret.
func (m *Member) drawSecret() (secret []byte) {
	for len(secret) < auth.SaltBytes && !m.image.Access.Used() {
		secret = binary.BigEndian.AppendUint64(secret, m.env.Rand.Uint64())
	}
	return secret
}
