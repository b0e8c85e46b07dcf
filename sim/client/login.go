package client

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/world"
)

// Mechanism is the SASL mechanism of these clients.
const Mechanism = "SCRAM-SHA-256"

// loginWait is how long a broker may hold a login, to catch up with the metadata or to slow down password guessing.
const loginWait = 2 * time.Second

// Login is a user and its password. With the zero value a client does not log in.
type Login struct{ User, Password string }

// Salted stands in for SCRAM's salted password. The real one, PBKDF2, would cost more than the
// rest of a run, and a broker cannot tell the difference.
func (l Login) Salted() []byte { return sign([]byte(l.User), l.Password) }

func sign(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// WithLogin returns a client of the same task that authenticates as another user, over connections of its own.
func (c *Client) WithLogin(login Login) *Client {
	other := New(c.Task, c.options)
	other.Versions.negotiated, other.options.Login = c.Versions.negotiated, login
	return other
}

// logIn goes through SCRAM, before anything else is sent.
func (c *connection) logIn(conn *world.Conn, login Login) error {
	answer, err := c.loginRoundTrip(conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: Mechanism})
	if err != nil {
		return err
	} else if err := kerr.ErrorForCode(answer.(*kmsg.SASLHandshakeResponse).ErrorCode); err != nil {
		return err
	}
	first := fmt.Sprintf("n=%s,r=%x", login.User, c.client.Rand().Uint64())
	challenge, err := c.authenticate(conn, "n,,"+first)
	if err != nil {
		return err
	}
	nonce, _, _ := strings.Cut(challenge, ",")
	last := "c=biws," + nonce
	transcript := first + "," + challenge + "," + last
	proof := sign(login.Salted(), "Client Key")
	stored := sha256.Sum256(proof)
	subtle.XORBytes(proof, proof, sign(stored[:], transcript))
	verifier, err := c.authenticate(conn, last+",p="+base64.StdEncoding.EncodeToString(proof))
	if err == nil && verifier != "v="+base64.StdEncoding.EncodeToString(sign(sign(login.Salted(), "Server Key"), transcript)) {
		c.client.ReportBadResponse("%s let %s in, but does not know its credential", c.address, login.User)
	}
	return err
}

func (c *connection) authenticate(conn *world.Conn, message string) (string, error) {
	answer, err := c.loginRoundTrip(conn, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(message)})
	if err != nil {
		return "", err
	}
	response := answer.(*kmsg.SASLAuthenticateResponse)
	return string(response.SASLAuthBytes), kerr.ErrorForCode(response.ErrorCode)
}

// loginRoundTrip sends a request of a version without tagged fields, and waits for its response.
func (c *connection) loginRoundTrip(conn *world.Conn, request kmsg.Request) (kmsg.Response, error) {
	const correlationBytes = 4
	conn.Write(c.formatter.AppendRequest(nil, request, 0))
	frame, err := conn.Read(c.client.Timeout() + loginWait)
	if err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	if err = response.ReadFrom(frame[min(len(frame), correlationBytes):]); err != nil {
		c.client.ReportBadResponse("%s sent a %s answer that cannot be decoded: %w", c.address, kmsg.NameForKey(request.Key()), err)
	}
	return response, err
}
