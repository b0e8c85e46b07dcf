package rig

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
)

// Admin is the first user of a cluster that is started with sasl.enabled.mechanisms.
const Admin = "admin"

// Password is the password of a user that the rig has made.
func Password(user string) string { return "secret of " + user }

func (c *Cluster) newUser(name string) *auth.User {
	user, err := auth.NewUser(name, Password(name), []byte("salt"))
	if err != nil {
		c.t.Fatal(err)
	}
	return user
}

// LogIn goes through a mechanism's exchange.
func (c *Conn) LogIn(mechanism sasl.Mechanism) error {
	c.cluster.t.Helper()
	if code := Ask[*kmsg.SASLHandshakeResponse](c, 1, &kmsg.SASLHandshakeRequest{Mechanism: mechanism.Name()}).ErrorCode; code != 0 {
		return kerr.ErrorForCode(code)
	}
	session, message, err := mechanism.Authenticate(c.cluster.t.Context(), "")
	for done := false; !done && err == nil; {
		reply := Ask[*kmsg.SASLAuthenticateResponse](c, 2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message})
		if reply.ErrorCode != 0 {
			return fmt.Errorf("%s: %w", *reply.ErrorMessage, kerr.ErrorForCode(reply.ErrorCode))
		}
		done, message, err = session.Challenge(reply.SASLAuthBytes)
	}
	return err
}

// DialAs connects to a node, and logs in by PLAIN, which must succeed.
func (c *Cluster) DialAs(id ids.Node, user string) *Conn {
	c.t.Helper()
	conn := c.Dial(id)
	if err := conn.LogIn(plain.Auth{User: user, Pass: Password(user)}.AsMechanism()); err != nil {
		c.t.Fatalf("logging in as %s: %v", user, err)
	}
	return conn
}

// Upsertion gives a user a password under one mechanism.
func Upsertion(user, password string, m auth.Mechanism) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	salt := []byte("salt of " + user)
	return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		Name: user, Mechanism: int8(m), Iterations: auth.MinIterations, Salt: salt, SaltedPassword: m.SaltPassword(password, salt, auth.MinIterations),
	}
}

// MakeUser gives a user its [Password] under SCRAM-SHA-256, which must succeed.
func (c *Conn) MakeUser(user string) {
	c.cluster.t.Helper()
	request := &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Upsertion(user, Password(user), auth.SHA256)}}
	if result := Ask[*kmsg.AlterUserSCRAMCredentialsResponse](c, 0, request).Results[0]; result.ErrorCode != 0 {
		c.cluster.t.Fatalf("making user %s: %s", user, *result.ErrorMessage)
	}
}

// Creations is the request that adds the ACLs.
func Creations(acls ...auth.ACL) *kmsg.CreateACLsRequest {
	request := &kmsg.CreateACLsRequest{}
	for _, a := range acls {
		request.Creations = append(request.Creations, a.Creation())
	}
	return request
}

// Grant takes away all of a user's ACLs, and gives it these. That must succeed.
func (c *Conn) Grant(user string, acls ...auth.ACL) {
	c.cluster.t.Helper()
	principal := auth.UserPrefix + user
	removed := Ask[*kmsg.DeleteACLsResponse](c, 3, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		Principal: &principal, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}}).Results[0]
	if removed.ErrorCode != 0 {
		c.cluster.t.Fatalf("removing the ACLs of %s: %s", user, *removed.ErrorMessage)
	}
	request := Creations(acls...)
	for i := range request.Creations {
		request.Creations[i].Principal = principal
	}
	for _, result := range Ask[*kmsg.CreateACLsResponse](c, 3, request).Results {
		if result.ErrorCode != 0 {
			c.cluster.t.Fatalf("adding an ACL for %s: %s", user, *result.ErrorMessage)
		}
	}
}
