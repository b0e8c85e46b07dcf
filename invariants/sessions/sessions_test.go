package sessions_test

import (
	"strings"
	"testing"
	"time"

	"quipu/invariants/sessions"
)

func TestEachWayToOutliveATokenIsCaught(t *testing.T) {
	const s = time.Second
	token := sessions.Token{User: "ann", Expires: 10 * s}
	for _, c := range []struct {
		complaint string
		then      func(*sessions.Connection)
	}{
		{"", func(c *sessions.Connection) { c.Served(6 * s) }},
		{"", func(c *sessions.Connection) { c.LoggedIn(token, 9*s, 9*s, nil); c.Served(11 * s) }},
		{"had ended by 6s", func(c *sessions.Connection) { c.Served(7 * s) }},
		{"had ended", func(c *sessions.Connection) { c.LoggedIn(token, 2*s, 2*s, nil); c.Served(12 * s) }},
		{"had ended", func(c *sessions.Connection) { c.Refused(); c.Served(2 * s) }},
		{"expired", func(c *sessions.Connection) { c.LoggedIn(token, 12*s, 12*s, nil) }},
		{"session of 0s", func(c *sessions.Connection) { c.LoggedIn(token, 2*s, 2*s, new(0*s)) }},
		{"session of 10s", func(c *sessions.Connection) { c.LoggedIn(token, 2*s, 2*s, new(10*s)) }},
		{"forged", func(c *sessions.Connection) {
			c.LoggedIn(sessions.Token{User: "ann", Expires: 9 * s, Forged: true}, s, s, nil)
		}},
		{"go on as bob", func(c *sessions.Connection) { c.LoggedIn(sessions.Token{User: "bob", Expires: 9 * s}, s, s, nil) }},
	} {
		checker := &sessions.Checker{ClockSkew: s}
		conn := checker.Connect("n1")
		conn.LoggedIn(token, 0, s, new(5*s))
		c.then(conn)
		if v := checker.Check(); (v == nil) != (c.complaint == "") || v != nil && !strings.Contains(v.Detail, c.complaint) {
			t.Errorf("got %v, and wanted %q", v, c.complaint)
		}
	}
}
