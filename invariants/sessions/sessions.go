package sessions

import (
	"fmt"
	"time"

	"quipu/invariants"
)

// PromiseSessions is the promise about tokens.
const PromiseSessions = "only a valid token logs in, its session ends with it, and a connection never changes its user"

// Token is what a client showed. All times here are on one true clock.
type Token struct {
	User    string
	Expires time.Duration
	Forged  bool
}

// Checker checks each event as it is told of it.
type Checker struct {
	// ClockSkew is how far a node's clock may be from the true one.
	ClockSkew time.Duration
	violation *invariants.Violation
}

// Connection is what is known of one connection's session.
type Connection struct {
	checker    *Checker
	node, user string
	// ends is the latest that the session can end. It is 0 without one.
	ends time.Duration
}

// Connect begins a connection to a node.
func (c *Checker) Connect(node string) *Connection { return &Connection{checker: c, node: node} }

// Check returns the first violation so far, or nil.
func (c *Checker) Check() *invariants.Violation { return c.violation }

func (c *Connection) report(at time.Duration, format string, args ...any) {
	if c.checker.violation == nil {
		c.checker.violation = invariants.Broken(PromiseSessions, "at %v, %s %s", at, c.node, fmt.Sprintf(format, args...))
	}
}

// LoggedIn records that a token, sent at one time, was accepted at another. lifetime is nil if the reply has no place for one.
func (c *Connection) LoggedIn(token Token, sent, answered time.Duration, lifetime *time.Duration) {
	c.ends = token.Expires + c.checker.ClockSkew + time.Millisecond // a time of day has whole milliseconds
	switch {
	case token.Forged:
		c.report(answered, "took a forged token")
	case sent >= c.ends:
		c.report(answered, "took a token that expired at %v", token.Expires)
	case c.user != "" && c.user != token.User:
		c.report(answered, "let the connection of %s go on as %s", c.user, token.User)
	case lifetime != nil && (*lifetime <= 0 || sent+*lifetime > c.ends):
		c.report(answered, "gave a session of %v for a token that expires at %v", *lifetime, token.Expires)
	case lifetime != nil:
		c.ends = min(c.ends, answered+*lifetime)
	}
	c.user = token.User
}

// Refused records that a login was refused, which ends any session.
func (c *Connection) Refused() { c.ends = 0 }

// Served records that a request which needs a login, sent at that time, was answered.
func (c *Connection) Served(sent time.Duration) {
	if sent > c.ends {
		c.report(sent, "was sent a request and answered it, though the session had ended by %v", c.ends)
	}
}
