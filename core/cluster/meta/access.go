package meta

import (
	"encoding/binary"
	"time"

	"quipu/core/cluster/image"
	"quipu/core/protocol/auth"
)

// AlterUser sets and removes a user's credentials, all or none.
func (m *Manager) AlterUser(change *image.AlterUser, timeout time.Duration, done func(error)) {
	change.Secret = m.drawSecret()
	m.submit(&image.Record{AlterUser: change}, timeout, done)
}

// AlterACLs adds and removes ACLs, all or none.
func (m *Manager) AlterACLs(change *image.AlterACLs, timeout time.Duration, done func(error)) {
	m.submit(&image.Record{AlterACLs: change}, timeout, done)
}

// CreateFirstUser makes the user and the ACLs, and refuses if the cluster has ever
// had a user. It waits for the controller as long as that takes.
func (m *Manager) CreateFirstUser(user *auth.User, acls []auth.ACL, done func(error)) {
	first := &image.CreateFirstUser{User: image.AlterUser{Name: user.Name, Set: user.Credentials, Secret: m.drawSecret()}, ACLs: image.AlterACLs{Add: acls}}
	m.submit(&image.Record{CreateFirstUser: first}, noTimeout, done)
}

// drawSecret makes a value for image.Access.Secret, or nil if the cluster has one.
func (m *Manager) drawSecret() (secret []byte) {
	for len(secret) < auth.SaltBytes && !m.image.Access.EverHadUser() {
		secret = binary.BigEndian.AppendUint64(secret, m.env.Rand.Uint64())
	}
	return secret
}
