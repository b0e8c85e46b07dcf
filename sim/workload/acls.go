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

// Administrator is the user of every client, where the nodes authenticate.
var Administrator = client.Login{User: "admin", Password: "first"}

const (
	// changeWait is how long a broker may try to reach the controller.
	changeWait = 2 * time.Second
	// recentPermissions is how many of the latest permissions the client keeps trying, and maxPermissions how many it grants.
	recentPermissions, maxPermissions = 4, 40
)

// subjectSpellings are one certificate's subject as Java, openssl, Quipu's first release and keytool write it.
var subjectSpellings = []string{
	`1.2.840.113549.1.9.1=#1603614062,CN=Zoë\, Z+UID=z,DC=org`,
	`emailAddress=a@b,UID=z+CN=Zo\C3\AB\, Z,DC=org`,
	`1.2.840.113549.1.9.1=#0c03614062,CN=Zoë\, Z+0.9.2342.19200300.100.1.1=#13017a,0.9.2342.19200300.100.1.25=#13036f7267`,
	`EMAILADDRESS=a@b, CN="Zoë, Z" + UID=z, DC=org`,
}

// AddACLClient adds a client that grants passwords and ACLs, revokes them, and tries them at every node.
func (p *Plan) AddACLClient(r *rand.Rand) {
	p.addClient(r, Client{Kind: kindACL, Topics: []string{p.Topics[0].Name}, PaceMs: oneOf(r, 30, 100, 300)})
}

// permission is a password, or else an ACL on a topic.
type permission struct {
	login client.Login
	topic string
	// byCertificate says that the ACL's principal is the certificate's subject, and not the guest user.
	byCertificate bool
	// granted is set from when the grant is confirmed until the revocation is requested.
	granted bool
}

func (perm *permission) String() string {
	if perm.topic != "" {
		return "the ACL on " + perm.topic
	}
	return fmt.Sprintf("the password %q of %s", perm.login.Password, perm.login.User)
}

// aclChecker holds the history of one ACL client.
type aclChecker struct {
	*access.Checker
	name        string
	guest       client.Login
	permissions []*permission
}

func runACLClient(proc *process) {
	if proc.run.Login.User == "" {
		return
	}
	c := sharedChecker(proc.run, proc.plan.Name, func() *aclChecker {
		return &aclChecker{Checker: access.NewChecker(), name: proc.plan.Name, guest: client.Login{User: "guest-of-" + proc.plan.Name, Password: "guest"}}
	})
	c.permissions = []*permission{{topic: proc.plan.Topics[0]}} // This one is never granted, and must never work.
	for proc.working() && c.requestChange(proc, proc.AnyBroker(), setPassword(c.guest)) != nil {
		proc.Backoff()
	}
	guests := c.newGuestClients(proc)
	defer guests.close()
	for ; proc.working(); proc.pause() {
		perm, node := oneOf(proc.Rand(), c.permissions[max(0, len(c.permissions)-recentPermissions):]...), proc.AnyBroker()
		switch draw := proc.Rand().IntN(8); {
		case draw == 0 && len(c.permissions) < maxPermissions:
			next := c.newPermission(chance(proc.Rand(), 3))
			next.byCertificate = chance(proc.Rand(), 2)
			c.grant(proc, node, next)
		case draw == 1 && perm.granted:
			c.revoke(proc, node, perm)
		default:
			c.tryPermission(proc, guests, node, perm)
		}
	}
}

// guestClients try the ACLs. Their connections outlast the changes, so a decision that a node has cached is tested too.
type guestClients struct{ byPassword, byCertificate *client.Client }

func (c *aclChecker) newGuestClients(proc *process) guestClients {
	proc.ShowCertificate(subjectSpellings[0])
	return guestClients{proc.WithLogin(c.guest), proc.WithLogin(client.Login{})}
}

func (g guestClients) clientFor(perm *permission) *client.Client {
	if perm.byCertificate {
		return g.byCertificate
	}
	return g.byPassword
}

func (g guestClients) close() {
	g.byPassword.Close()
	g.byCertificate.Close()
}

func (c *aclChecker) newPermission(password bool) *permission {
	name := fmt.Sprint(c.name, "-", len(c.permissions))
	perm := &permission{topic: name}
	if password {
		perm = &permission{login: client.Login{User: name, Password: "first"}}
	}
	c.permissions = append(c.permissions, perm)
	return perm
}

// acl picks a spelling each time, so an ACL is often revoked under another spelling than it was granted with.
func (c *aclChecker) acl(proc *process, perm *permission) auth.ACL {
	name := c.guest.User
	if perm.byCertificate {
		name = oneOf(proc.Rand(), subjectSpellings...)
	}
	return auth.Allow(auth.UserPrefix+name, auth.Describe, auth.Topic(perm.topic))
}

func setPassword(login client.Login) kmsg.Request {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
		Name: login.User, Mechanism: int8(auth.SHA256), Iterations: auth.MinIterations, Salt: []byte("salt"), SaltedPassword: login.Salted(),
	}}}
}

// grant does not retry. A first request that was still in flight could arrive after the revocation, and undo it.
func (c *aclChecker) grant(proc *process, node string, perm *permission) bool {
	request := setPassword(perm.login)
	if perm.topic != "" {
		request = &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{c.acl(proc, perm).Creation()}}
	}
	c.Requested(perm.String(), access.Granted)
	if perm.granted = c.requestChange(proc, node, request) == nil; perm.granted {
		c.Confirmed(perm.String(), node)
		proc.count("rights_given")
	}
	return perm.granted
}

// revoke deletes an ACL, or deletes a user, or gives the user another password.
func (c *aclChecker) revoke(proc *process, node string, perm *permission) {
	perm.granted = false
	c.Requested(perm.String(), access.Revoked)
	var err error
	switch {
	case perm.topic != "":
		err = c.requestChange(proc, node, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{c.acl(proc, perm).Deletion()}})
	case chance(proc.Rand(), 2):
		err = c.requestChange(proc, node, &kmsg.AlterUserSCRAMCredentialsRequest{
			Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: perm.login.User, Mechanism: int8(auth.SHA256)}},
		})
	default:
		next := c.newPermission(true)
		if next.login = (client.Login{User: perm.login.User, Password: perm.login.Password + "+"}); !c.grant(proc, node, next) {
			return
		}
	}
	if err == nil {
		c.Confirmed(perm.String(), node)
		proc.count("rights_taken_away")
	}
}

// requestChange sends a request for one change to a node, and returns its error.
func (c *aclChecker) requestChange(proc *process, node string, request kmsg.Request) error {
	answer, err := proc.RequestWithWait(node, request, changeWait)
	switch response := answer.(type) {
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	case *kmsg.CreateACLsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	case *kmsg.DeleteACLsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	}
	proc.countOrReport("access_changes", err)
	return err
}

// tryPermission uses a permission at a node, and reports whether the node definitely allowed or denied it.
func (c *aclChecker) tryPermission(proc *process, guests guestClients, node string, perm *permission) (decided bool) {
	var worked bool
	if perm.topic == "" {
		visitor := proc.WithLogin(perm.login)
		defer visitor.Close()
		_, err := visitor.Request(node, &kmsg.DescribeClusterRequest{EndpointType: 1})
		worked, decided = err == nil, err == nil || errors.Is(err, kerr.SaslAuthenticationFailed)
	} else if answer, err := guests.clientFor(perm).Request(node, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: perm.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: client.FromEarliest}},
	}}}); err == nil {
		worked, decided = answer.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].ErrorCode != kerr.TopicAuthorizationFailed.Code, true
	}
	if decided {
		c.Attempted(perm.String(), node, worked, proc.Now())
		proc.count(map[bool]string{true: "rights_that_worked", false: "rights_refused"}[worked])
		if worked && perm.topic != "" && perm.byCertificate {
			proc.count("rights_that_worked_by_certificate")
		}
	}
	return decided
}

// finalRequests has each node confirm a change, after which it must know every earlier one, and tries every permission there.
func (c *aclChecker) finalRequests(proc *process) {
	guests, permissions := c.newGuestClients(proc), c.permissions
	defer guests.close()
	for _, node := range proc.run.brokers {
		for c.requestChange(proc, node, setPassword(c.guest)) != nil || !c.grant(proc, node, c.newPermission(false)) {
			proc.Backoff()
		}
		for _, perm := range permissions {
			for !c.tryPermission(proc, guests, node, perm) {
				proc.Backoff()
			}
		}
	}
}

func (c *aclChecker) check(*Run, *Result, bool) *invariants.Violation { return c.Check() }
