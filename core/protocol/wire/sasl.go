package wire

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
)

// tokenProtocol reads what follows a SaslHandshake of version 0: the mechanism's messages,
// each with a length and no header. A token becomes a SaslAuthenticate for that API's handler.
type tokenProtocol struct{ authenticate *API }

func (tokenProtocol) Limit(uint16) int { return maxPreAuthBytes }

func (p tokenProtocol) Decode(frame []byte) (any, error) {
	return &Call{api: p.authenticate, request: &kmsg.SASLAuthenticateRequest{SASLAuthBytes: frame}, bareToken: true}, nil
}

// ExpectTokens says whether the connection's next frames are bare SASL tokens.
// Call it before the reply that the client waits for.
func (c *Call) ExpectTokens(expected bool) {
	conn := c.connection.(*connection)
	var protocol env.Protocol
	if expected {
		protocol = tokenProtocol{conn.server.table[kmsg.SASLAuthenticate]}
	}
	if switchable, ok := conn.conn.(env.ProtocolSwitcher); ok {
		switchable.SwitchProtocol(protocol)
	}
}

// writeToken answers a bare token. There is no place for an error, so one only closes the connection.
func (c *connection) writeToken(response *kmsg.SASLAuthenticateResponse) {
	if response.ErrorCode != 0 {
		c.close()
		return
	}
	c.conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(response.SASLAuthBytes))), response.SASLAuthBytes...))
}
