package wire

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/core/protocol/auth"
)

// tokenProtocol reads what follows a SaslHandshake of version 0: the mechanism's messages,
// each with a length and no header. A token becomes a SaslAuthenticate for that API's handler.
type tokenProtocol struct {
	authenticate *API
	limit        int
}

func (p tokenProtocol) Limit(uint16) int { return p.limit }

func (p tokenProtocol) Decode(frame []byte) (any, error) {
	return &Call{api: p.authenticate, request: &kmsg.SASLAuthenticateRequest{SASLAuthBytes: frame}, bareToken: true}, nil
}

// maxBearerBytes is the largest frame before a login by OAUTHBEARER, with room for extensions beside the token.
const maxBearerBytes = auth.MaxTokenBytes + maxPreAuthBytes

// bearerProtocol reads what follows a later SaslHandshake for OAUTHBEARER.
type bearerProtocol struct{ preAuthTable }

func (p bearerProtocol) Limit(key uint16) int {
	if kmsg.Key(key) == kmsg.SASLAuthenticate {
		return maxBearerBytes
	}
	return p.LimitBeforeAuth(key)
}

// ExpectSASL says that the connection's next frames are a first login's messages: bare ones or
// not, and of OAUTHBEARER or a mechanism whose messages are short. Call it before the reply that the client waits for.
func (c *Call) ExpectSASL(bare, bearer bool) {
	table := c.connection.(*connection).server.table
	switch {
	case bare && bearer:
		c.switchProtocol(tokenProtocol{table[kmsg.SASLAuthenticate], maxBearerBytes})
	case bare:
		c.switchProtocol(tokenProtocol{table[kmsg.SASLAuthenticate], maxPreAuthBytes})
	case bearer:
		c.switchProtocol(bearerProtocol{preAuthTable{table}})
	}
}

// IsBare reports whether the call is a SASL message without a header.
func (c *Call) IsBare() bool { return c.bareToken }

// EndSASL undoes ExpectSASL. Call it before the last reply of a login.
func (c *Call) EndSASL() { c.switchProtocol(nil) }

func (c *Call) switchProtocol(protocol env.Protocol) {
	if switchable, ok := c.connection.(*connection).conn.(env.ProtocolSwitcher); ok {
		switchable.SwitchProtocol(protocol)
	}
}

// ConnectionInUse gives a function that tells, at any later time, whether the call's connection
// has a call in progress, or state that would go with it: see [Call.OnDisconnect].
func (c *Call) ConnectionInUse() func() bool {
	conn := c.connection.(*connection)
	return func() bool { return conn.started > 0 || conn.onDisconnect.Len() > 0 }
}

// writeToken answers a bare token. There is no place for an error, so one only closes the connection.
func (c *connection) writeToken(response *kmsg.SASLAuthenticateResponse) {
	if response.ErrorCode != 0 {
		c.close()
		return
	}
	c.conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(response.SASLAuthBytes))), response.SASLAuthBytes...))
}
