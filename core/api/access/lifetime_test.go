package access_test

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"quipu/sim/cluster"
	"quipu/sim/rig"
	"quipu/sim/world"
)

func startWithTokens(t *testing.T, more ...string) *rig.Cluster {
	for name, value := range cluster.TokenSettings {
		more = append(more, name+"="+value)
	}
	return rig.Start(t, 1, append(more, allMechanisms+",OAUTHBEARER")...)
}

func bearer(c *rig.Cluster, life time.Duration) sasl.Mechanism {
	return oauth.Auth{Token: cluster.Token(rig.Admin, c.World.Wall()+life.Milliseconds())}.AsMechanism()
}

func TestEachMechanismReauthenticatesAsItsOwnUserOnly(t *testing.T) {
	c := startWithTokens(t, "connections.max.reauth.ms=5000")
	c.DialAs(1, rig.Admin).MakeUser("bob")
	for _, mechanism := range append(mechanisms(rig.Admin, rig.Password(rig.Admin)), bearer(c, time.Hour)) {
		conn := c.Dial(1)
		for range 3 {
			if err := conn.LogIn(mechanism); err != nil || !served(conn) {
				t.Errorf("%s: %v", mechanism.Name(), err)
			}
			c.World.RunFor(6 * time.Second)
		}
		want(t, mechanism.Name()+" after its session", served(conn), false)
	}
	conn := c.DialAs(1, "bob")
	if err := conn.LogIn(mechanisms(rig.Admin, rig.Password(rig.Admin))[0]); !errors.Is(err, kerr.SaslAuthenticationFailed) || served(conn) {
		t.Errorf("as another user: %v", err)
	}
}

func TestASessionEndsWithItsTokenWhateverTheClockDoes(t *testing.T) {
	c := startWithTokens(t)
	back, forward := c.Dial(1), c.Dial(1)
	want(t, "the logins", errors.Join(back.LogIn(bearer(c, time.Second)), forward.LogIn(bearer(c, time.Hour))), nil)
	c.Machine(1).ShiftWall(-time.Hour)
	c.World.RunFor(time.Second)
	want(t, "after the clock went back", []bool{served(back), served(forward)}, []bool{false, true})
	c.Machine(1).ShiftWall(2 * time.Hour)
	want(t, "after the clock went forward", served(forward), false)

	conn := c.Dial(1)
	rig.Ask[*kmsg.SASLHandshakeResponse](conn, 1, &kmsg.SASLHandshakeRequest{Mechanism: "OAUTHBEARER"})
	reply := rig.Ask[*kmsg.SASLAuthenticateResponse](conn, 2, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: cluster.BearerMessage(cluster.Token("ann", 1<<62))})
	want(t, "the session of a token that all but never expires", reply.SessionLifetimeMillis, (24 * 24 * time.Hour).Milliseconds())
}

func TestAJoinThatOutlastsItsSessionIsStillAnswered(t *testing.T) {
	c := startWithTokens(t, "group.initial.rebalance.delay.ms=30000", "offsets.topic.num.partitions=1")
	conn := c.Dial(1)
	want(t, "the login", conn.LogIn(bearer(c, 5*time.Second)), nil)
	rig.Ask[*kmsg.FindCoordinatorResponse](conn, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	c.World.RunFor(time.Second)
	joined := rig.Ask[*kmsg.JoinGroupResponse](conn, 3, &kmsg.JoinGroupRequest{
		Group: "g", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "any", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "any"}},
	})
	want(t, "the generation", joined.Generation, 1)
	if _, err := conn.Read(11 * time.Second); !errors.Is(err, world.ErrReset) {
		t.Errorf("once the connection is idle: %v", err)
	}
}

func TestARequestThatAQuotaHoldsDoesNotOutliveItsSession(t *testing.T) {
	c := startWithTokens(t)
	admin := c.DialAs(1, rig.Admin)
	admin.Create(rig.Topic("t", 1, 1))
	rig.Ask[*kmsg.AlterClientQuotasResponse](admin, 1, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user"}}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 100}},
	}}})
	produce := &kmsg.ProduceRequest{Acks: 1, Topics: []kmsg.ProduceRequestTopic{{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, 3000)}}}}}
	conn := c.Dial(1)
	want(t, "the login", conn.LogIn(bearer(c, 2*time.Second)), nil)
	rig.Ask[*kmsg.ProduceResponse](admin, 8, produce)
	conn.Send(8, produce)
	if _, err := conn.Receive(produce); !errors.Is(err, world.ErrReset) {
		t.Errorf("the request that waited for the quota got %v", err)
	}
}
