package workload

import (
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/invariants/sessions"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// AddTokenClient adds a client that logs in with tokens that soon expire, and re-authenticates in time, late, wrongly or never.
func (p *Plan) AddTokenClient(r *rand.Rand) {
	p.addClient(r, Client{Kind: kindToken, Topics: []string{p.Topics[0].Name}, PaceMs: oneOf(r, 30, 100, 300)})
}

type sessionChecker struct{ sessions.Checker }

func (*sessionChecker) finalRequests(*process) {}

func (c *sessionChecker) check(*Run, *Result, bool) *invariants.Violation { return c.Check() }

// tokenConn is one connection of that client. Each method reports whether it is worth going on with.
type tokenConn struct {
	*process
	conn    *world.Conn
	session *sessions.Connection
	token   sessions.Token // the last that was taken
}

func runTokenClient(proc *process) {
	c := sharedChecker(proc.run, proc.plan.Name, func() *sessionChecker { return &sessionChecker{sessions.Checker{ClockSkew: proc.run.ClockSkew}} })
	for ; proc.working(); proc.pause() {
		node := proc.AnyBroker()
		conn, err := proc.DialWithin(node, proc.Timeout())
		if err != nil {
			continue
		}
		t := &tokenConn{process: proc, conn: conn, session: c.Connect(node)}
		for open := t.logIn(); open && proc.working(); {
			if proc.pause(); chance(proc.Rand(), 3) {
				open = t.logIn()
			} else {
				open = t.request()
			}
		}
		conn.Close()
	}
}

// ask sends a request of a version without tagged fields. It gives nil if there is no answer.
func (t *tokenConn) ask(request kmsg.Request) kmsg.Response {
	const correlationBytes = 4
	t.conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, 0))
	frame, err := t.conn.Read(t.Timeout())
	response := request.ResponseKind()
	if err != nil || response.ReadFrom(frame[min(len(frame), correlationBytes):]) != nil {
		return nil
	}
	return response
}

func (t *tokenConn) request() bool {
	sent := t.Now()
	if t.ask(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}}) == nil {
		if sent > t.token.Expires {
			t.count("requests_refused_after_a_session")
		}
		return false
	}
	t.session.Served(sent)
	t.count("requests_in_a_session")
	return true
}

func (t *tokenConn) logIn() bool {
	handshake, _ := t.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"}).(*kmsg.SASLHandshakeResponse)
	if handshake == nil || handshake.ErrorCode != 0 {
		return false
	}
	sent, life := t.Now(), oneOf[int64](t.Rand(), -5000, 0, 1, 50, 300, 300, 1000, 1000)
	token := sessions.Token{User: oneOf(t.Rand(), "ann", "ann", "ann", "ann", "ann", "bob"), Expires: sent + time.Duration(life)*time.Millisecond, Forged: chance(t.Rand(), 10)}
	text := cluster.Token(token.User, t.Wall()+life)
	if token.Forged {
		text = "un" + text
	}
	answer, _ := t.ask(&kmsg.SASLAuthenticateRequest{Version: oneOf[int16](t.Rand(), 0, 1, 1), SASLAuthBytes: cluster.BearerMessage(text)}).(*kmsg.SASLAuthenticateResponse)
	switch {
	case answer == nil:
		return false
	case answer.ErrorCode != 0 || len(answer.SASLAuthBytes) > 0:
		t.session.Refused()
		t.count("tokens_refused")
		return t.request()
	case t.token.User != "":
		t.count("reauthentications")
	}
	var lifetime *time.Duration
	if answer.Version > 0 {
		lifetime = new(time.Duration(answer.SessionLifetimeMillis) * time.Millisecond)
	}
	t.session.LoggedIn(token, sent, t.Now(), lifetime)
	t.token = token
	return true
}
