package access_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/core/api/access"
	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
	"quipu/sim/rig"
	"quipu/sim/world"
)

const allMechanisms = "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"

type (
	upsertions = []kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	deletions  = []kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

func mechanisms(user, password string) []sasl.Mechanism {
	salted := scram.Auth{User: user, Pass: password}
	return []sasl.Mechanism{plain.Auth{User: user, Pass: password}.AsMechanism(), salted.AsSha256Mechanism(), salted.AsSha512Mechanism()}
}

func want[T any](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// served reports whether the connection answers a request that needs a login.
func served(c *rig.Conn) bool {
	request := rig.Metadata(false)
	c.Send(12, request)
	_, err := c.Receive(request)
	return err == nil
}

func alter(c *rig.Conn, set upsertions, remove deletions) (outcomes []string) {
	for _, r := range rig.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](c, 0, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: set, Deletions: remove}).Results {
		outcomes = append(outcomes, fmt.Sprint(r.User, ": ", r.ErrorCode))
	}
	return outcomes
}

func TestEachMechanismLetsInOnlyTheRightPassword(t *testing.T) {
	cluster := rig.Start(t, 1, allMechanisms)
	const odd = "a=b,c ü"
	alter(cluster.DialAs(1, rig.Admin), upsertions{rig.Upsertion(odd, "pä ss", auth.SHA256), rig.Upsertion(odd, "pä ss", auth.SHA512)}, nil)
	for _, mechanism := range mechanisms(odd, "pä ss") {
		c := cluster.Dial(1)
		if err := c.LogIn(mechanism); err != nil || !served(c) {
			t.Errorf("%s with the right password: %v", mechanism.Name(), err)
		}
		if err := c.LogIn(mechanism); !errors.Is(err, kerr.IllegalSaslState) || !served(c) {
			t.Errorf("%s a second time: %v", mechanism.Name(), err)
		}
	}
	for _, mechanism := range append(mechanisms(odd, "wrong"), mechanisms("nobody", "wrong")...) {
		c, start := cluster.Dial(1), cluster.World.Now()
		err := c.LogIn(mechanism)
		if !errors.Is(err, kerr.SaslAuthenticationFailed) || !strings.HasPrefix(err.Error(), "wrong user name or password") {
			t.Errorf("%s with a wrong password: %v", mechanism.Name(), err)
		}
		if _, err := c.Read(time.Second); !errors.Is(err, world.ErrReset) || cluster.World.Now()-start < 100*time.Millisecond {
			t.Errorf("%s: after a failure the connection gave %v, within %v", mechanism.Name(), err, cluster.World.Now()-start)
		}
	}
}

func TestAClientCannotSkipOrRepeatAStep(t *testing.T) {
	cluster := rig.Start(t, 1, "sasl.enabled.mechanisms=PLAIN")
	handshake := &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}
	token := func(text string) kmsg.Request {
		return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(text)}
	}
	right := token("\x00admin\x00" + rig.Password(rig.Admin))
	create := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{rig.Topic("t", 1, 1)}}
	made := func(requests ...kmsg.Request) bool {
		c := cluster.Dial(1)
		var frames []byte // all at once, so that they are read before the first is refused
		for i, request := range append(requests, create) {
			frames = append(frames, new(kmsg.RequestFormatter).AppendRequest(nil, request, int32(i))...)
		}
		c.Write(frames)
		cluster.World.RunFor(time.Second)
		return cluster.Broker(1).View().Image.Topic("t") != nil
	}
	for what, requests := range map[string][]kmsg.Request{
		"no handshake":         {right},
		"no password":          {handshake},
		"a second guess":       {handshake, token("\x00admin\x00guess"), right},
		"a second handshake":   {handshake, token("\x00admin\x00guess"), handshake, right},
		"another mechanism":    {&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"}, right},
		"acting as another":    {handshake, token("root\x00admin\x00" + rig.Password(rig.Admin))},
		"a request in between": {rig.Metadata(false), handshake, right},
	} {
		if made(requests...) {
			t.Fatalf("a client got in with %s", what)
		}
	}
	want(t, "with every step", made(handshake, right), true)
}

func TestAConnectionThatDoesNotLogInIsClosed(t *testing.T) {
	cluster := rig.Start(t, 1, allMechanisms, "sasl.login.timeout.ms=2000")
	anonymous, admin := cluster.Dial(1), cluster.DialAs(1, rig.Admin)
	if _, err := anonymous.Read(3 * time.Second); !errors.Is(err, world.ErrReset) || !served(admin) {
		t.Errorf("the client without a login got %v, or the user was thrown out too", err)
	}
}

func TestTheChallengeDoesNotTellWhoIsAUser(t *testing.T) {
	cluster := rig.Start(t, 3, allMechanisms)
	challenge := func(node ids.Node, user string) string {
		c := cluster.Dial(node)
		rig.Ask[*kmsg.SASLHandshakeResponse](c, 1, &kmsg.SASLHandshakeRequest{Mechanism: "SCRAM-SHA-512"})
		reply := rig.Ask[*kmsg.SASLAuthenticateResponse](c, 2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=" + user + ",r=nonce")})
		_, rest, _ := strings.Cut(string(reply.SASLAuthBytes), ",")
		return rest
	}
	if first := challenge(1, "nobody"); !strings.HasSuffix(first, ",i=4096") || first != challenge(2, "nobody") || first == challenge(1, "other") {
		t.Errorf("an unknown user's salt, %q, must be the same on each node and its own", first)
	}
	// If it followed from the administrator's password, any client could check guesses at home.
	access := &cluster.Broker(1).View().Image.Access
	twin := rig.Start(t, 1, allMechanisms).Broker(1).View().Image.Access
	if cmp.Equal(twin.Secret, access.Secret) || !cmp.Equal(twin.Users, access.Users) {
		t.Errorf("two clusters with the same first user have the secrets %x and %x", access.Secret, twin.Secret)
	}
}

func TestUsersAndACLsHoldOnEveryNodeAtOnceAndAfterARestart(t *testing.T) {
	cluster := rig.Start(t, 3, allMechanisms, "metadata.log.max.entries.between.snapshots=2")
	admin := cluster.DialAs(1, rig.Admin)
	admin.MakeUser("bob")
	bob := cluster.DialAs(3, "bob")
	admin.Grant("bob", auth.Allow("", auth.Create, auth.Topic("t")))
	admin.MakeUser("eve")
	eve := cluster.DialAs(1, "eve")
	alter(admin, upsertions{rig.Upsertion(rig.Admin, "changed", auth.SHA256), rig.Upsertion(rig.Admin, "changed", auth.SHA512)}, deletions{{Name: "eve", Mechanism: 1}})
	want(t, "a deleted user's connection, and another's", []bool{served(eve), served(bob)}, []bool{false, true})

	cluster.Restart(1, 2, 3)
	cluster.DialAs(2, "bob").Create(rig.Topic("t", 1, 1))
	if err := cluster.Dial(2).LogIn(mechanisms(rig.Admin, rig.Password(rig.Admin))[0]); err == nil {
		t.Error("the first password came back with the restart")
	}
	if err := cluster.Dial(2).LogIn(mechanisms(rig.Admin, "changed")[2]); err != nil {
		t.Error(err)
	}
}

func TestEachUsersChangesAreMadeOrRefusedTogether(t *testing.T) {
	c := rig.Start(t, 1).Dial(1) // users can be made before authentication is turned on
	with := func(user string, change func(*kmsg.AlterUserSCRAMCredentialsRequestUpsertion)) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
		u := rig.Upsertion(user, "p", auth.SHA256)
		change(&u)
		return u
	}
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	good := func(user string) upsertion { return rig.Upsertion(user, "p", auth.SHA512) }
	want(t, "outcomes", alter(c, upsertions{
		good("ok"), good("weak"), with("weak", func(u *upsertion) { u.Iterations = 4095 }), with("slow", func(u *upsertion) { u.Iterations = 16385 }),
		with("odd", func(u *upsertion) { u.Mechanism = 3 }), with("short", func(u *upsertion) { u.SaltedPassword = []byte("p") }),
		good("twice"), good("twice"), good(""), good("*"), good("a\nb"), good("absent"),
	}, deletions{{Name: "absent", Mechanism: 1}}), []string{"absent: 91", "ok: 0", "weak: 93", "slow: 93", "odd: 33", "short: 93", "twice: 92", ": 93", "*: 93", "a\nb: 93"})
	results := rig.Ask[*kmsg.DescribeUserSCRAMCredentialsResponse](c, 0, &kmsg.DescribeUserSCRAMCredentialsRequest{}).Results
	if len(results) != 1 || results[0].User != "ok" || results[0].CredentialInfos[0].Mechanism != 2 {
		t.Errorf("the users are %+v", results)
	}
	refused := rig.Ask[*kmsg.CreateACLsResponse](c, 3, rig.Creations(auth.Allow("User:ok", auth.Read, auth.Topic("t")))).Results[0]
	want(t, "an ACL that nothing would enforce", refused.ErrorCode, kerr.SecurityDisabled.Code)
}

func TestALoginForAWebPageGivesTheSameRights(t *testing.T) {
	cluster := rig.Start(t, 1, allMechanisms)
	admin := cluster.DialAs(1, rig.Admin)
	admin.MakeUser("bob")
	admin.Grant("bob", auth.Allow("", auth.Read, auth.Topic("t")))
	login := func(password string) (caller *auth.Caller, err error) {
		answered := false
		cluster.Machine(1).Do(func() {
			cluster.Broker(1).Login(access.Credentials{User: "bob", Password: password, Host: "::1"}, func(c *auth.Caller, e error) { caller, err, answered = c, e, true })
		})
		cluster.Await("the login", func() bool { return answered })
		return caller, err
	}
	if _, err := login("wrong"); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a wrong password gave %v", err)
	}
	if bob, err := login(rig.Password("bob")); err != nil || !bob.May(auth.Read, auth.Topic("t")) || bob.May(auth.Read, auth.Topic("u")) {
		t.Errorf("the right password gave %+v, %v", bob, err)
	}
}
