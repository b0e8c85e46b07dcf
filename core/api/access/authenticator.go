package access

import (
	"fmt"
	"slices"
	"time"

	"quipu/core/api/audit"
	"quipu/core/base/guard"
	"quipu/core/base/principalmap"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/auth"
)

const (
	// maxConcurrentHashes is how many passwords are hashed at once. The jobs share their
	// workers with the logs, which a flood of logins must not starve.
	maxConcurrentHashes = 2
	// logInterval is the least time between two log lines about failed logins, or about denied requests.
	logInterval = 10 * time.Second
)

// Options are the parts that not every node has.
type Options struct {
	// Tokens is needed where a listener offers OAUTHBEARER.
	Tokens TokenVerifier
	// Audit is nil without an audit log, and Guard outside the simulator.
	Audit audit.Log
	Guard *guard.Guard
}

// Authenticator is a node's [wire.Authenticator]. Use it on the loop.
type Authenticator struct {
	Options
	env      env.Env
	settings *settings.Node
	cluster  *meta.Manager
	catchUp  func(func())
	policy   *auth.Policy
	rules    map[string]principalmap.Rules // by their text

	hashing   int
	hashQueue []func() // password checks that wait for one of the maxConcurrentHashes

	failedLogins, denials logThrottle
}

// New makes an authenticator. catchUp runs a function once the node's metadata is up to
// date, so that a new password counts at once on every node.
func New(e env.Env, node *settings.Node, cluster *meta.Manager, catchUp func(func()), options Options) *Authenticator {
	a := &Authenticator{env: e, settings: node, cluster: cluster, catchUp: catchUp, Options: options, rules: map[string]principalmap.Rules{}}
	a.policy = &auth.Policy{
		SuperUsers: node.SuperUsers, OpenWithoutACLs: node.OpenWithoutACLs,
		ACLs:        func() auth.ACLs { return cluster.Image().Access.ACLs },
		InitialACLs: func() auth.ACLs { return cluster.Image().Access.InitialACLs },
		HasUser:     func(name string) bool { return cluster.Image().Access.User(name) != nil },
		Denied: func(c *auth.Caller, operation auth.Operation, r auth.Resource) {
			a.recordDenial(c, operation, r)
			if a.denials.shouldLog(e.Clock) {
				e.Log.Warn("denied a request", "principal", c.Principal(), "host", c.Host(), "operation", operation.String(),
					"resource", fmt.Sprintf("%s %.300s", r.Kind, r.Name), "denials_so_far", a.denials.count)
			}
		},
	}
	certified := slices.ContainsFunc(node.Listeners, func(l *settings.Listener) bool { return l.ClientAuth != "none" })
	for _, super := range node.SuperUsers {
		if err := auth.CheckSubject(super); err != nil && certified && super != auth.Anonymous {
			e.Log.Warn("a super user is not a certificate's subject, so it can only be a user's name", "principal", super, "cause", err)
		}
	}
	return a
}

// Policy is the ACLs and super users by which requests are authorized.
func (a *Authenticator) Policy() *auth.Policy { return a.policy }

// logThrottle counts events of one kind, and keeps a flood of them out of the log.
type logThrottle struct {
	count int
	next  time.Duration
}

func (t *logThrottle) shouldLog(clock env.Clock) bool {
	if t.count++; t.count > 1 && clock.Now() < t.next {
		return false
	}
	t.next = clock.Now() + logInterval
	return true
}

// Start calls ready once there is somebody who can log in. It makes the first
// user, unless that is nil or the cluster has had one.
func (a *Authenticator) Start(first *auth.User, ready func()) {
	used := a.cluster.Image().Access.EverHadUser()
	if used || first == nil {
		if !used && slices.ContainsFunc(a.settings.Listeners, (*settings.Listener).TakesPasswords) {
			a.env.Log.Warn("the cluster has no user, so nobody can log in with a password: start a node with first.admin.password.file")
		}
		a.warnAboutAllowEveryone()
		ready()
		return
	}
	var acls []auth.ACL
	if principal := auth.UserPrefix + first.Name; !slices.Contains(a.settings.SuperUsers, principal) {
		acls = auth.AllowEverything(principal)
	}
	a.cluster.CreateFirstUser(first, acls, func(err error) {
		if err == nil {
			a.env.Log.Info("made the first administrator", "user", first.Name)
			a.record(audit.Event{Kind: audit.Change, Outcome: audit.Done, Essential: true, Cause: "first.admin.password.file made the user " + first.Name})
		}
		if a.cluster.Image().Access.EverHadUser() { // or else the node is stopping
			a.warnAboutAllowEveryone()
			ready()
		}
	})
}

// credential finds the user's credential for one of the mechanisms. Without one it gives a
// fake, so that a login fails the same way whether or not the user exists.
func (a *Authenticator) credential(name string, mechanisms ...auth.Mechanism) auth.Credential {
	access := &a.cluster.Image().Access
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
func (a *Authenticator) checkPassword(user, password string, abandoned func() bool, done func(error)) {
	a.catchUp(func() {
		a.hashQueue = append(a.hashQueue, func() {
			if abandoned() {
				done(auth.ErrWrongPassword)
				return
			}
			credential, err := a.credential(user, auth.Mechanisms...), auth.ErrWrongPassword
			a.hashing++
			a.env.Disk.Run(func(env.FS) {
				if credential.MatchesPassword(password) {
					err = nil
				}
			}, func() {
				a.hashing--
				done(err)
				a.hashNext()
			})
		})
		a.hashNext()
	})
}

func (a *Authenticator) hashNext() {
	for a.hashing < maxConcurrentHashes && len(a.hashQueue) > 0 {
		next := a.hashQueue[0]
		a.hashQueue[0], a.hashQueue = nil, a.hashQueue[1:]
		next()
	}
}
