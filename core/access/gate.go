package access

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/auth"
	"quipu/core/env"
	"quipu/core/meta"
	"quipu/core/refusal"
	"quipu/core/settings"
)

const (
	// hashers is how many passwords are hashed at once. The jobs share their
	// workers with the logs, which a flood of logins must not starve.
	hashers = 2
	// quietTime is the least time between two log lines about one kind of refusal.
	quietTime = 10 * time.Second
)

// Gate is a node's [wire.Gate]. Use it on the loop.
type Gate struct {
	env      env.Env
	settings *settings.Node
	cluster  *meta.Member
	freshen  func(func())
	policy   *auth.Policy

	hashing  int
	unhashed []func() // checks of passwords that wait their turn

	failedLogins, denials complaints
}

// New makes a gate. Freshen runs a function once the node's metadata is up to
// date, so that a new password counts at once on every node.
func New(e env.Env, node *settings.Node, cluster *meta.Member, freshen func(func())) *Gate {
	g := &Gate{env: e, settings: node, cluster: cluster, freshen: freshen}
	g.policy = &auth.Policy{
		SuperUsers: node.SuperUsers, OpenWithoutACLs: node.OpenWithoutACLs,
		ACLs:        func() auth.ACLs { return cluster.Image().Access.ACLs },
		InitialACLs: func() auth.ACLs { return cluster.Image().Access.InitialACLs },
		HasUser:     func(name string) bool { return cluster.Image().Access.User(name) != nil },
		Denied: func(c *auth.Caller, operation auth.Operation, r auth.Resource) {
			if g.denials.due(e.Clock) {
				e.Log.Warn("denied a request", "principal", c.Principal(), "host", c.Host(), "operation", operation.String(),
					"resource", fmt.Sprintf("%s %.300s", r.Kind, r.Name), "denials_so_far", g.denials.count)
			}
		},
	}
	for _, super := range node.SuperUsers {
		if err := auth.CheckSubject(super); err != nil && node.ClientAuth != "none" {
			e.Log.Warn("a super user is not a certificate's subject, so it can only be a user's name", "principal", super, "cause", err)
		}
	}
	return g
}

// Policy is what the gate decides by.
func (g *Gate) Policy() *auth.Policy { return g.policy }

// complaints counts refusals, and keeps a flood of them out of the log.
type complaints struct {
	count int
	next  time.Duration
}

func (c *complaints) due(clock env.Clock) bool {
	if c.count++; c.count > 1 && clock.Now() < c.next {
		return false
	}
	c.next = clock.Now() + quietTime
	return true
}

// Open calls ready once there is somebody who can log in. It makes the first
// user, unless that is nil or the cluster has had one.
func (g *Gate) Open(first *auth.User, ready func()) {
	used := g.cluster.Image().Access.Used()
	if used || first == nil {
		if !used && len(g.settings.Mechanisms) > 0 {
			g.env.Log.Warn("the cluster has no user, so nobody can log in with a password: start a node with first.admin.password.file")
		}
		g.warnOfOpenness()
		ready()
		return
	}
	var acls []auth.ACL
	if principal := auth.UserPrefix + first.Name; !slices.Contains(g.settings.SuperUsers, principal) {
		acls = auth.AllowEverything(principal)
	}
	g.cluster.MakeFirstUser(first, acls, func(err error) {
		if err == nil {
			g.env.Log.Info("made the first administrator", "user", first.Name)
		}
		if g.cluster.Image().Access.Used() { // or else the node is stopping
			g.warnOfOpenness()
			ready()
		}
	})
}

// credential finds the user's credential for the first of the mechanisms that it
// has one for, or makes one up.
func (g *Gate) credential(name string, mechanisms ...auth.Mechanism) auth.Credential {
	access := &g.cluster.Image().Access
	if user := access.User(name); user != nil {
		for _, credential := range user.Credentials {
			if slices.Contains(mechanisms, credential.Mechanism) {
				return credential
			}
		}
	}
	return auth.Decoy(mechanisms[0], access.Secret, name)
}

// checkPassword hashes a password in a job, unless by its turn nobody wants the answer.
func (g *Gate) checkPassword(user, password string, abandoned func() bool, done func(error)) {
	g.freshen(func() {
		g.unhashed = append(g.unhashed, func() {
			if abandoned() {
				done(auth.ErrWrongPassword)
				return
			}
			credential, err := g.credential(user, auth.Mechanisms...), auth.ErrWrongPassword
			g.hashing++
			g.env.Disk.Run(func(env.FS) {
				if credential.Fits(password) {
					err = nil
				}
			}, func() {
				g.hashing--
				done(err)
				g.hashNext()
			})
		})
		g.hashNext()
	})
}

func (g *Gate) hashNext() {
	for g.hashing < hashers && len(g.unhashed) > 0 {
		next := g.unhashed[0]
		g.unhashed[0], g.unhashed = nil, g.unhashed[1:]
		next()
	}
}

// refuseLogin logs a failure, and runs answer after the delay that slows guessing.
// A name that is no user's may be a password in the wrong field, and is left out.
func (g *Gate) refuseLogin(user, host string, cause error, answer func()) {
	if g.failedLogins.due(g.env.Clock) {
		if g.cluster.Image().Access.User(user) == nil {
			user = "(unknown)"
		}
		g.env.Log.Warn("refused a login", "user", user, "host", host, "cause", cause, "failures_so_far", g.failedLogins.count)
	}
	g.env.Clock.After(g.settings.FailedLoginDelay, answer)
}

// Proof is what a caller shows at something other than the client port.
type Proof struct {
	// User is empty if there is no password.
	User, Password string
	// Subject is that of a certificate that the transport has checked, or empty.
	Subject, Host string
}

var errNoProof = refusal.New(kerr.SaslAuthenticationFailed, "this node wants a user name and a password")

// Login decides by the rules of the client port. The caller is frozen, so it may
// be used off the loop.
func (g *Gate) Login(proof Proof, done func(*auth.Caller, error)) {
	if proof.User == "" || len(g.settings.Mechanisms) == 0 {
		if caller := g.withoutPassword(proof.Subject, proof.Host); caller != nil {
			done(caller.Frozen(), nil)
		} else {
			done(nil, errNoProof)
		}
		return
	}
	deadline := g.env.Clock.Now() + g.settings.LoginTimeout
	g.checkPassword(proof.User, proof.Password, func() bool { return g.env.Clock.Now() > deadline }, func(err error) {
		if err != nil {
			g.refuseLogin(proof.User, proof.Host, err, func() { done(nil, err) })
			return
		}
		done(g.policy.Caller(auth.UserPrefix+proof.User, proof.Host).Frozen(), nil)
	})
}

// withoutPassword gives the caller for a client that has shown only a certificate
// of this subject, or nothing. It is nil if that is not enough.
func (g *Gate) withoutPassword(subject, host string) *auth.Caller {
	switch sasl, required := len(g.settings.Mechanisms) > 0, g.settings.ClientAuth == "required"; {
	case subject != "" && (!sasl || !required):
		return g.policy.CertifiedCaller(subject, host)
	case !sasl && !required:
		return g.policy.Caller(auth.Anonymous, host)
	}
	return nil
}
