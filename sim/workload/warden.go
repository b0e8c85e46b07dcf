package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/protocol/auth"
	"quipu/invariants"
	"quipu/invariants/access"
	"quipu/sim/client"
)

// Administrator is who every client is, where the nodes authenticate.
var Administrator = client.Login{User: "admin", Password: "first"}

const (
	kindACL = "warden"
	// changeWait is how long a broker may try to reach the controller.
	changeWait = 2 * time.Second
	// recentPermissions is how many of the latest rights a warden keeps trying, and maxPermissions how many it gives.
	recentPermissions, maxPermissions = 4, 40
)

// subjectSpellings are those of the subject of a warden's certificate: Java's, openssl's, the first release's and keytool's.
var subjectSpellings = []string{
	`1.2.840.113549.1.9.1=#1603614062,CN=Zoë\, Z+UID=z,DC=org`,
	`emailAddress=a@b,UID=z+CN=Zo\C3\AB\, Z,DC=org`,
	`1.2.840.113549.1.9.1=#0c03614062,CN=Zoë\, Z+0.9.2342.19200300.100.1.1=#13017a,0.9.2342.19200300.100.1.25=#13036f7267`,
	`EMAILADDRESS=a@b, CN="Zoë, Z" + UID=z, DC=org`,
}

// A warden needs nodes that authenticate, so it is not drawn with the others.
func init() { register(kind{name: kindACL, generate: func(*rand.Rand, *Plan) {}, run: runACLClient}) }

// AddACLClient adds a client that gives passwords and ACLs, takes them away, and tries them at every node.
func (p *Plan) AddACLClient(r *rand.Rand) {
	p.addClient(r, Client{Kind: kindACL, Topics: []string{p.Topics[0].Name}, PaceMs: oneOf(r, 30, 100, 300)})
}

// permission is a password, or else an ACL on a topic.
type permission struct {
	login client.Login
	topic string
	// byCertificate says that the ACL is for the certificate, and not for the guest.
	byCertificate bool
	// granted is set while its giving has been confirmed, and nothing more asked.
	granted bool
}

func (r *permission) String() string {
	if r.topic != "" {
		return "the ACL on " + r.topic
	}
	return fmt.Sprintf("the password %q of %s", r.login.Password, r.login.User)
}

// aclChecker is a warden's record.
type aclChecker struct {
	*access.Checker
	name        string
	guest       client.Login
	permissions []*permission
}

func runACLClient(a *process) {
	if a.run.Login.User == "" {
		return
	}
	w := sharedChecker(a.run, a.plan.Name, func() *aclChecker {
		return &aclChecker{Checker: access.NewChecker(), name: a.plan.Name, guest: client.Login{User: "guest-of-" + a.plan.Name, Password: "guest"}}
	})
	w.permissions = []*permission{{topic: a.plan.Topics[0]}} // which is never given
	for a.working() && w.requestChange(a, a.AnyBroker(), setPassword(w.guest)) != nil {
		a.Backoff()
	}
	guests := w.newGuestClients(a)
	defer guests.close()
	for ; a.working(); a.pause() {
		r, node := oneOf(a.Rand(), w.permissions[max(0, len(w.permissions)-recentPermissions):]...), a.AnyBroker()
		switch draw := a.Rand().IntN(8); {
		case draw == 0 && len(w.permissions) < maxPermissions:
			next := w.newPermission(chance(a.Rand(), 3))
			next.byCertificate = chance(a.Rand(), 2)
			w.grant(a, node, next)
		case draw == 1 && r.granted:
			w.revoke(a, node, r)
		default:
			w.tryPermission(a, guests, node, r)
		}
	}
}

// guestClients try the ACLs, over connections that outlast the changes.
type guestClients struct{ byPassword, byCertificate *client.Client }

func (w *aclChecker) newGuestClients(a *process) guestClients {
	a.ShowCertificate(subjectSpellings[0])
	return guestClients{a.WithLogin(w.guest), a.WithLogin(client.Login{})}
}

func (g guestClients) clientFor(r *permission) *client.Client {
	if r.byCertificate {
		return g.byCertificate
	}
	return g.byPassword
}

func (g guestClients) close() {
	g.byPassword.Close()
	g.byCertificate.Close()
}

func (w *aclChecker) newPermission(password bool) *permission {
	name := fmt.Sprint(w.name, "-", len(w.permissions))
	r := &permission{topic: name}
	if password {
		r = &permission{login: client.Login{User: name, Password: "first"}}
	}
	w.permissions = append(w.permissions, r)
	return r
}

// acl draws a spelling each time, so an ACL is often taken away by another than it was given by.
func (w *aclChecker) acl(a *process, r *permission) auth.ACL {
	name := w.guest.User
	if r.byCertificate {
		name = oneOf(a.Rand(), subjectSpellings...)
	}
	return auth.Allow(auth.UserPrefix+name, auth.Describe, auth.Topic(r.topic))
}

func setPassword(login client.Login) kmsg.Request {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
		Name: login.User, Mechanism: int8(auth.SHA256), Iterations: auth.MinIterations, Salt: []byte("salt"), SaltedPassword: login.Salted(),
	}}}
}

// grant asks once. A second request could overtake the taking away.
func (w *aclChecker) grant(a *process, node string, r *permission) bool {
	request := setPassword(r.login)
	if r.topic != "" {
		request = &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{w.acl(a, r).Creation()}}
	}
	w.Requested(r.String(), access.Granted)
	if r.granted = w.requestChange(a, node, request) == nil; r.granted {
		w.Confirmed(r.String(), node)
		a.count("rights_given")
	}
	return r.granted
}

// revoke removes an ACL, or deletes a user, or gives it another password.
func (w *aclChecker) revoke(a *process, node string, r *permission) {
	r.granted = false
	w.Requested(r.String(), access.Revoked)
	var err error
	switch {
	case r.topic != "":
		err = w.requestChange(a, node, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{w.acl(a, r).Deletion()}})
	case chance(a.Rand(), 2):
		err = w.requestChange(a, node, &kmsg.AlterUserSCRAMCredentialsRequest{
			Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: r.login.User, Mechanism: int8(auth.SHA256)}},
		})
	default:
		next := w.newPermission(true)
		if next.login = (client.Login{User: r.login.User, Password: r.login.Password + "+"}); !w.grant(a, node, next) {
			return
		}
	}
	if err == nil {
		w.Confirmed(r.String(), node)
		a.count("rights_taken_away")
	}
}

// requestChange sends a request for one change, and gives its outcome.
func (w *aclChecker) requestChange(a *process, node string, request kmsg.Request) error {
	answer, err := a.RequestWithWait(node, request, changeWait)
	switch response := answer.(type) {
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	case *kmsg.CreateACLsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	case *kmsg.DeleteACLsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	}
	a.countOrReport("access_changes", err)
	return err
}

// tryPermission uses a right at a node, and reports whether the node said yes or no.
func (w *aclChecker) tryPermission(a *process, guests guestClients, node string, r *permission) (decided bool) {
	var worked bool
	if r.topic == "" {
		visitor := a.WithLogin(r.login)
		defer visitor.Close()
		_, err := visitor.Request(node, &kmsg.DescribeClusterRequest{EndpointType: 1})
		worked, decided = err == nil, err == nil || errors.Is(err, kerr.SaslAuthenticationFailed)
	} else if answer, err := guests.clientFor(r).Request(node, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: r.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: client.FromEarliest}},
	}}}); err == nil {
		worked, decided = answer.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].ErrorCode != kerr.TopicAuthorizationFailed.Code, true
	}
	if decided {
		w.Attempted(r.String(), node, worked, a.Now())
		a.count(map[bool]string{true: "rights_that_worked", false: "rights_refused"}[worked])
		if worked && r.topic != "" && r.byCertificate {
			a.count("rights_that_worked_by_certificate")
		}
	}
	return decided
}

// finalRequests has each node confirm a change, after which it must know every earlier one, and tries them all there.
func (w *aclChecker) finalRequests(a *process) {
	guests, rights := w.newGuestClients(a), w.permissions
	defer guests.close()
	for _, node := range a.run.brokers {
		for w.requestChange(a, node, setPassword(w.guest)) != nil || !w.grant(a, node, w.newPermission(false)) {
			a.Backoff()
		}
		for _, r := range rights {
			for !w.tryPermission(a, guests, node, r) {
				a.Backoff()
			}
		}
	}
}

func (w *aclChecker) check(*Run, *Result, bool) *invariants.Violation { return w.Check() }
