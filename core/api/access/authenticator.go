package access

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/auth"
)

const (
	// maxConcurrentHashes is how many passwords are hashed at once. The jobs share their
	// workers with the logs, which a flood of logins must not starve.
	maxConcurrentHashes = 2
	// logInterval is the least time between two log lines about one kind of refusal.
	logInterval = 10 * time.Second
)

// Authenticator is a node's [wire.Gate]. Use it on the loop.
type Authenticator struct {
	env      env.Env
	settings *settings.Node
	cluster  *meta.Member
	catchUp  func(func())
	policy   *auth.Policy

	hashing   int
	hashQueue []func() // checks of passwords that wait their turn

	failedLogins, denials logThrottle
}

// New makes a gate. Freshen runs a function once the node's metadata is up to
// date, so that a new password counts at once on every node.
func New(e env.Env, node *settings.Node, cluster *meta.Member, freshen func(func())) *Authenticator {
	g := &Authenticator{env: e, settings: node, cluster: cluster, catchUp: freshen}
	g.policy = &auth.Policy{
		SuperUsers: node.SuperUsers, OpenWithoutACLs: node.OpenWithoutACLs,
		ACLs:        func() auth.ACLs { return cluster.Image().Access.ACLs },
		InitialACLs: func() auth.ACLs { return cluster.Image().Access.InitialACLs },
		HasUser:     func(name string) bool { return cluster.Image().Access.User(name) != nil },
		Denied: func(c *auth.Caller, operation auth.Operation, r auth.Resource) {
			if g.denials.shouldLog(e.Clock) {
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
func (g *Authenticator) Policy() *auth.Policy { return g.policy }

// logThrottle counts refusals, and keeps a flood of them out of the log.
type logThrottle struct {
	count int
	next  time.Duration
}

func (c *logThrottle) shouldLog(clock env.Clock) bool {
	if c.count++; c.count > 1 && clock.Now() < c.next {
		return false
	}
	c.next = clock.Now() + logInterval
	return true
}

// Start calls ready once there is somebody who can log in. It makes the first
// user, unless that is nil or the cluster has had one.
func (g *Authenticator) Start(first *auth.User, ready func()) {
	used := g.cluster.Image().Access.EverHadUser()
	if used || first == nil {
		if !used && len(g.settings.Mechanisms) > 0 {
			g.env.Log.Warn("the cluster has no user, so nobody can log in with a password: start a node with first.admin.password.file")
		}
		g.warnAboutAllowEveryone()
		ready()
		return
	}
	var acls []auth.ACL
	if principal := auth.UserPrefix + first.Name; !slices.Contains(g.settings.SuperUsers, principal) {
		acls = auth.AllowEverything(principal)
	}
	g.cluster.CreateFirstUser(first, acls, func(err error) {
		if err == nil {
			g.env.Log.Info("made the first administrator", "user", first.Name)
		}
		if g.cluster.Image().Access.EverHadUser() { // or else the node is stopping
			g.warnAboutAllowEveryone()
			ready()
		}
	})
}

// credential finds the user's credential for the first of the mechanisms that it
// has one for, or makes one up.
func (g *Authenticator) credential(name string, mechanisms ...auth.Mechanism) auth.Credential {
	access := &g.cluster.Image().Access
	if user := access.User(name); user != nil {
		for _, credential := range user.Credentials {
			if slices.Contains(mechanisms, credential.Mechanism) {
				return credential
			}
		}
	}
	return auth.FakeCredential(mechanisms[0], access.Secret, name)
}

// checkPassword hashes a password in a job, unless by its turn nobody wants the answer.
func (g *Authenticator) checkPassword(user, password string, abandoned func() bool, done func(error)) {
	g.catchUp(func() {
		g.hashQueue = append(g.hashQueue, func() {
			if abandoned() {
				done(auth.ErrWrongPassword)
				return
			}
			credential, err := g.credential(user, auth.Mechanisms...), auth.ErrWrongPassword
			g.hashing++
			g.env.Disk.Run(func(env.FS) {
				if credential.MatchesPassword(password) {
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

func (g *Authenticator) hashNext() {
	for g.hashing < maxConcurrentHashes && len(g.hashQueue) > 0 {
		next := g.hashQueue[0]
		g.hashQueue[0], g.hashQueue = nil, g.hashQueue[1:]
		next()
	}
}

// failLogin logs a failure, and runs answer after the delay that slows guessing.
// A name that is no user's may be a password in the wrong field, and is left out.
func (g *Authenticator) failLogin(user, host string, cause error, answer func()) {
	if g.failedLogins.shouldLog(g.env.Clock) {
		if g.cluster.Image().Access.User(user) == nil {
			user = "(unknown)"
		}
		g.env.Log.Warn("refused a login", "user", user, "host", host, "cause", cause, "failures_so_far", g.failedLogins.count)
	}
	g.env.Clock.After(g.settings.FailedLoginDelay, answer)
}

// Credentials is what a caller shows at something other than the client port.
type Credentials struct {
	// User is empty if there is no password.
	User, Password string
	// Subject is that of a certificate that the transport has checked, or empty.
	Subject, Host string
}

var errNoCredentials = apierr.New(kerr.SaslAuthenticationFailed, "this node wants a user name and a password")

// Login decides by the rules of the client port. The caller is frozen, so it may
// be used off the loop.
func (g *Authenticator) Login(proof Credentials, done func(*auth.Caller, error)) {
	if proof.User == "" || len(g.settings.Mechanisms) == 0 {
		if caller := g.callerWithoutPassword(proof.Subject, proof.Host); caller != nil {
			done(caller.Snapshot(), nil)
		} else {
			done(nil, errNoCredentials)
		}
		return
	}
	deadline := g.env.Clock.Now() + g.settings.LoginTimeout
	g.checkPassword(proof.User, proof.Password, func() bool { return g.env.Clock.Now() > deadline }, func(err error) {
		if err != nil {
			g.failLogin(proof.User, proof.Host, err, func() { done(nil, err) })
			return
		}
		done(g.policy.Caller(auth.UserPrefix+proof.User, proof.Host).Snapshot(), nil)
	})
}

// callerWithoutPassword gives the caller for a client that has shown only a certificate
// of this subject, or nothing. It is nil if that is not enough.
func (g *Authenticator) callerWithoutPassword(subject, host string) *auth.Caller {
	switch sasl, required := len(g.settings.Mechanisms) > 0, g.settings.ClientAuth == "required"; {
	case subject != "" && (!sasl || !required):
		return g.policy.CertificateCaller(subject, host)
	case !sasl && !required:
		return g.policy.Caller(auth.Anonymous, host)
	}
	return nil
}
