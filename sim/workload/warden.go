package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/auth"
	"quipu/invariants"
	"quipu/sim/client"
)

// Administrator is who every client is, where the nodes authenticate.
var Administrator = client.Login{User: "admin", Password: "first"}

const (
	wardenKind = "warden"
	// changeWait is how long a broker may try to reach the controller.
	changeWait = 2 * time.Second
	// recentRights is how many of the latest rights a warden keeps trying, and maxRights how many it gives.
	recentRights, maxRights = 4, 40
)

// spellings are those of the subject of a warden's certificate: Java's, openssl's, the first release's and keytool's.
var spellings = []string{
	`1.2.840.113549.1.9.1=#1603614062,CN=Zoë\, Z+UID=z,DC=org`,
	`emailAddress=a@b,UID=z+CN=Zo\C3\AB\, Z,DC=org`,
	`1.2.840.113549.1.9.1=#0c03614062,CN=Zoë\, Z+0.9.2342.19200300.100.1.1=#13017a,0.9.2342.19200300.100.1.25=#13036f7267`,
	`EMAILADDRESS=a@b, CN="Zoë, Z" + UID=z, DC=org`,
}

// A warden needs nodes that authenticate, so it is not drawn with the others.
func init() { register(kind{name: wardenKind, draw: func(*rand.Rand, *Plan) {}, work: keepWard}) }

// AddWarden adds a client that gives passwords and ACLs, takes them away, and tries them at every node.
func (p *Plan) AddWarden(r *rand.Rand) {
	p.add(r, Client{Kind: wardenKind, Topics: []string{p.Topics[0].Name}, PaceMs: oneOf(r, 30, 100, 300)})
}

// right is a password, or else an ACL on a topic.
type right struct {
	login client.Login
	topic string
	// certified says that the ACL is for the certificate, and not for the guest.
	certified bool
	// held is set while its giving has been confirmed, and nothing more asked.
	held bool
}

func (r *right) String() string {
	if r.topic != "" {
		return "the ACL on " + r.topic
	}
	return fmt.Sprintf("the password %q of %s", r.login.Password, r.login.User)
}

// ward is a warden's record.
type ward struct {
	*invariants.Access
	name   string
	guest  client.Login
	rights []*right
}

func keepWard(a *actor) {
	if a.run.Login.User == "" {
		return
	}
	w := judgeOf(a.run, a.plan.Name, func() *ward {
		return &ward{Access: invariants.NewAccess(), name: a.plan.Name, guest: client.Login{User: "guest-of-" + a.plan.Name, Password: "guest"}}
	})
	w.rights = []*right{{topic: a.plan.Topics[0]}} // which is never given
	for a.working() && w.ask(a, a.AnyBroker(), setPassword(w.guest)) != nil {
		a.Backoff()
	}
	guests := w.guestsOf(a)
	defer guests.close()
	for ; a.working(); a.rest() {
		r, node := oneOf(a.Rand(), w.rights[max(0, len(w.rights)-recentRights):]...), a.AnyBroker()
		switch draw := a.Rand().IntN(8); {
		case draw == 0 && len(w.rights) < maxRights:
			next := w.newRight(chance(a.Rand(), 3))
			next.certified = chance(a.Rand(), 2)
			w.give(a, node, next)
		case draw == 1 && r.held:
			w.takeAway(a, node, r)
		default:
			w.try(a, guests, node, r)
		}
	}
}

// guests try the ACLs, over connections that outlast the changes.
type guests struct{ byPassword, byCertificate *client.Client }

func (w *ward) guestsOf(a *actor) guests {
	a.ShowCertificate(spellings[0])
	return guests{a.As(w.guest), a.As(client.Login{})}
}

func (g guests) of(r *right) *client.Client {
	if r.certified {
		return g.byCertificate
	}
	return g.byPassword
}

func (g guests) close() {
	g.byPassword.Close()
	g.byCertificate.Close()
}

func (w *ward) newRight(password bool) *right {
	name := fmt.Sprint(w.name, "-", len(w.rights))
	r := &right{topic: name}
	if password {
		r = &right{login: client.Login{User: name, Password: "first"}}
	}
	w.rights = append(w.rights, r)
	return r
}

// acl draws a spelling each time, so an ACL is often taken away by another than it was given by.
func (w *ward) acl(a *actor, r *right) auth.ACL {
	name := w.guest.User
	if r.certified {
		name = oneOf(a.Rand(), spellings...)
	}
	return auth.Allow(auth.UserPrefix+name, auth.Describe, auth.Topic(r.topic))
}

func setPassword(login client.Login) kmsg.Request {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
		Name: login.User, Mechanism: int8(auth.SHA256), Iterations: auth.MinIterations, Salt: []byte("salt"), SaltedPassword: login.Salted(),
	}}}
}

// give asks once. A second request could overtake the taking away.
func (w *ward) give(a *actor, node string, r *right) bool {
	request := setPassword(r.login)
	if r.topic != "" {
		request = &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{w.acl(a, r).Creation()}}
	}
	w.Asked(r.String(), invariants.Given)
	if r.held = w.ask(a, node, request) == nil; r.held {
		w.Confirmed(r.String(), node)
		a.count("rights_given")
	}
	return r.held
}

// takeAway removes an ACL, or deletes a user, or gives it another password.
func (w *ward) takeAway(a *actor, node string, r *right) {
	r.held = false
	w.Asked(r.String(), invariants.TakenAway)
	var err error
	switch {
	case r.topic != "":
		err = w.ask(a, node, &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{w.acl(a, r).Deletion()}})
	case chance(a.Rand(), 2):
		err = w.ask(a, node, &kmsg.AlterUserSCRAMCredentialsRequest{
			Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: r.login.User, Mechanism: int8(auth.SHA256)}},
		})
	default:
		next := w.newRight(true)
		if next.login = (client.Login{User: r.login.User, Password: r.login.Password + "+"}); !w.give(a, node, next) {
			return
		}
	}
	if err == nil {
		w.Confirmed(r.String(), node)
		a.count("rights_taken_away")
	}
}

// ask sends a request for one change, and gives its outcome.
func (w *ward) ask(a *actor, node string, request kmsg.Request) error {
	answer, err := a.AskPatiently(node, request, changeWait)
	switch response := answer.(type) {
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	case *kmsg.CreateACLsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	case *kmsg.DeleteACLsResponse:
		err = kerr.ErrorForCode(response.Results[0].ErrorCode)
	}
	a.expect("access_changes", err)
	return err
}

// try uses a right at a node, and reports whether the node said yes or no.
func (w *ward) try(a *actor, guests guests, node string, r *right) (decided bool) {
	var worked bool
	if r.topic == "" {
		visitor := a.As(r.login)
		defer visitor.Close()
		_, err := visitor.Ask(node, &kmsg.DescribeClusterRequest{EndpointType: 1})
		worked, decided = err == nil, err == nil || errors.Is(err, kerr.SaslAuthenticationFailed)
	} else if answer, err := guests.of(r).Ask(node, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: r.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: client.FromEarliest}},
	}}}); err == nil {
		worked, decided = answer.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].ErrorCode != kerr.TopicAuthorizationFailed.Code, true
	}
	if decided {
		w.Tried(r.String(), node, worked, a.Now())
		a.count(map[bool]string{true: "rights_that_worked", false: "rights_refused"}[worked])
		if worked && r.topic != "" && r.certified {
			a.count("rights_that_worked_by_certificate")
		}
	}
	return decided
}

// conclude has each node confirm a change, after which it must know every earlier one, and tries them all there.
func (w *ward) conclude(a *actor) {
	guests, rights := w.guestsOf(a), w.rights
	defer guests.close()
	for _, node := range a.run.brokers {
		for w.ask(a, node, setPassword(w.guest)) != nil || !w.give(a, node, w.newRight(false)) {
			a.Backoff()
		}
		for _, r := range rights {
			for !w.try(a, guests, node, r) {
				a.Backoff()
			}
		}
	}
}

func (w *ward) check(*Run, *Result, bool) *invariants.Violation { return w.Check() }
