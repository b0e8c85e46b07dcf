package conformance

import (
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/cluster"
)

const (
	bearer = "OAUTHBEARER"
	// slack covers a round trip, the verifying of a token, and a time of day in whole milliseconds.
	slack = 10 * time.Millisecond
)

// sessionsTest is the model of tokens (KIP-255) and of re-authentication (KIP-368).
type sessionsTest struct {
	*tester
	// maxReauth is connections.max.reauth.ms.
	maxReauth time.Duration
}

// session is a connection that has logged in.
type session struct {
	*conn
	byToken bool
	// ends is when its session does, give or take the slack.
	ends time.Duration
}

func testSessions(t *tester) {
	m := &sessionsTest{t, oneOf(t, 0, 0, time.Second)}
	t.user = credential{name: "admin", password: "first", mechanism: 1, iterations: minIterations}
	own := map[string]string{
		"sasl.enabled.mechanisms": "SCRAM-SHA-256," + bearer, "sasl.login.timeout.ms": fmt.Sprint(loginTimeout.Milliseconds()),
		"connections.max.reauth.ms": fmt.Sprint(m.maxReauth.Milliseconds()),
	}
	maps.Copy(own, cluster.TokenSettings)
	t.startCluster(1, false, own)
	t.createTopic("events", 1, t.running(), nil)
	t.takeSteps(12, step{3, m.outliveSession}, step{2, m.leaveIdle}, step{3, m.reauthenticate}, step{3, m.reauthenticateWrongly}, step{2, m.waitForRecords}, step{2, m.showBadToken})
}

func (m *sessionsTest) token(user string, life time.Duration) []byte {
	return cluster.BearerMessage(cluster.Token(user, m.Wall()+life.Milliseconds()))
}

// open logs in with a token, or with a password if that too gives a session with an end.
func (m *sessionsTest) open() *session {
	s := &session{conn: m.dial(m.running()[0]), byToken: m.maxReauth == 0 || m.chance(2)}
	m.logIn(s, m.chance(4))
	return s
}

// logIn begins a session. With bare, a token goes as it does after SaslHandshake v0, and the client is not told of the session's end.
func (m *sessionsTest) logIn(s *session, bare bool) {
	if !s.byToken {
		s.logIn(m.user, true)
		s.ends = m.Now() + m.maxReauth
		return
	}
	life := time.Duration(m.between(200, 2000)) * time.Millisecond
	message, length := m.token(m.user.name, life), life
	if m.maxReauth > 0 {
		length = min(life, m.maxReauth)
	}
	s.ends = m.Now() + length
	if bare {
		s.expect(&kmsg.SASLHandshakeRequest{Mechanism: bearer}, &kmsg.SASLHandshakeResponse{SupportedMechanisms: m.enabledMechanisms()})
		s.socket.Write(kbin.AppendBytes(nil, message))
		if reply, err := s.socket.Read(Prompt); err != nil || len(reply) > 0 {
			m.fail(PromiseExact, "a valid token without a header is answered with %q, %v", reply, err)
		}
		return
	}
	s.handshake(bearer)
	request := &kmsg.SASLAuthenticateRequest{Version: m.version(kmsg.SASLAuthenticate), SASLAuthBytes: message}
	got := s.mustSucceed(request).(*kmsg.SASLAuthenticateResponse)
	told := time.Duration(got.SessionLifetimeMillis) * time.Millisecond
	if len(got.SASLAuthBytes) > 0 || request.Version > 0 && (told > length || told < length-slack) {
		s.wrong(request, "a valid token is answered with %q and a session of %v, which should be %v", got.SASLAuthBytes, told, length)
	}
}

func (m *sessionsTest) sleepUntil(at time.Duration) { m.Sleep(max(at-m.Now(), 0)) }

func (m *sessionsTest) outliveSession() { m.useToItsEnd(m.open()) }

func (m *sessionsTest) useToItsEnd(s *session) {
	m.sleepUntil(s.ends - slack)
	s.mustSucceed(&kmsg.DescribeClusterRequest{})
	m.sleepUntil(s.ends + slack)
	s.send(oneOf[kmsg.Request](m.tester, &kmsg.DescribeClusterRequest{}, &kmsg.ApiVersionsRequest{}, &kmsg.ProduceRequest{Version: 3, Acks: 1}))
	s.expectClosed("a request that came after its session's end")
}

func (m *sessionsTest) leaveIdle() {
	s := m.open()
	m.sleepUntil(s.ends + loginTimeout)
	s.expectClosed("it has been without a session for sasl.login.timeout.ms")
}

// reauthenticate does so before the session's end, or after it like a client that had nothing to send.
func (m *sessionsTest) reauthenticate() {
	s := m.open()
	for range m.between(1, 3) {
		m.sleepUntil(s.ends + oneOf(m.tester, -100*time.Millisecond, 0, loginTimeout-2*slack))
		m.logIn(s, false)
	}
	m.useToItsEnd(s)
}

func (m *sessionsTest) reauthenticateWrongly() {
	s, refused := m.open(), &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.SaslAuthenticationFailed.Code}
	switch {
	case !s.byToken && m.chance(2):
		s.logIn(credential{name: "admin", password: "guess", mechanism: 1, iterations: minIterations}, false)
	case !s.byToken: // another mechanism
		s.handshake(bearer)
		s.expectRefusal(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: m.token(m.user.name, time.Hour)}, refused)
	case m.chance(2):
		s.handshake(bearer)
		s.expectRefusal(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: m.token("another", time.Hour)}, refused)
	default:
		m.expectBadToken(s.conn)
	}
}

func (m *sessionsTest) showBadToken() { m.expectBadToken(m.dial(m.running()[0])) }

// expectBadToken wants the error as a challenge, and the failure once the client has acknowledged that. No request is served between.
func (m *sessionsTest) expectBadToken(c *conn) {
	c.handshake(bearer)
	message := oneOf(m.tester, cluster.BearerMessage("forged"), m.token("admin", 0), m.token("admin", -time.Second), m.token("*", time.Hour))
	c.expectTimeout(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: message}, failedLoginDelay, &kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(`{"status":"invalid_token"}`)})
	if m.chance(3) {
		c.send(&kmsg.DescribeClusterRequest{})
	} else {
		next := oneOf(m.tester, []byte{1}, m.token("admin", time.Hour))
		c.expect(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: next}, &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.SaslAuthenticationFailed.Code})
	}
	c.expectClosed("a token was refused")
}

// waitForRecords asks for a wait far beyond the session's end. The fetch, and a request behind it, must be answered within the session.
func (m *sessionsTest) waitForRecords() {
	s, fetch := m.open(), kmsg.NewPtrFetchRequest()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1000
	fetch.Version, fetch.ReplicaID, fetch.MaxWaitMillis, fetch.MinBytes = 12, -1, 60_000, 1
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "events", Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	behind, left := &kmsg.DescribeClusterRequest{}, s.ends-m.Now()
	s.send(fetch)
	s.send(behind)
	s.receive(fetch, left)
	if s.receive(behind, 0); m.Now() > s.ends || m.Now() < s.ends-left/2 {
		s.wrong(fetch, "the answer came at %v, in a session that ends at %v", m.Now(), s.ends)
	}
	m.useToItsEnd(s)
}
