package access_test

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"quipu/sim/rig"
	"quipu/sim/world"
)

func framed(token []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...)
}

// logInByTokens uses SaslHandshake version 0, after which messages have no header.
func logInByTokens(t *testing.T, c *rig.Conn, mechanism sasl.Mechanism) error {
	want(t, "the handshake", rig.Ask[*kmsg.SASLHandshakeResponse](c, 0, &kmsg.SASLHandshakeRequest{Mechanism: mechanism.Name()}).ErrorCode, 0)
	session, token, err := mechanism.Authenticate(t.Context(), "")
	for done := false; !done && err == nil; {
		c.Write(framed(token))
		if token, err = c.Read(rig.Timeout); err == nil {
			done, token, err = session.Challenge(token)
		}
	}
	return err
}

func TestALoginByBareTokensLetsInOnlyTheRightPassword(t *testing.T) {
	cluster := rig.Start(t, 1, allMechanisms)
	for _, mechanism := range mechanisms(rig.Admin, rig.Password(rig.Admin)) {
		c := cluster.Dial(1)
		if err := logInByTokens(t, c, mechanism); err != nil || !served(c) {
			t.Errorf("%s with the right password: %v", mechanism.Name(), err)
		}
	}
	for _, mechanism := range append(mechanisms(rig.Admin, "guess")[1:], mechanisms("nobody", "guess")[1:]...) {
		if err := logInByTokens(t, cluster.Dial(1), mechanism); !errors.Is(err, world.ErrReset) {
			t.Errorf("%s with a wrong password: %v", mechanism.Name(), err)
		}
	}
}

func TestWhatIsNoTokenClosesTheConnection(t *testing.T) {
	cluster := rig.Start(t, 1, allMechanisms)
	for what, bytes := range map[string][]byte{
		"a request": kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.MetadataRequest{Version: 12}, 1),
		"no bytes":  framed(nil),
		"too many":  framed(make([]byte, 1<<20)),
		"silence":   nil,
	} {
		c := cluster.Dial(1)
		rig.Ask[*kmsg.SASLHandshakeResponse](c, 0, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		c.Write(bytes)
		if _, err := c.Read(rig.Timeout); !errors.Is(err, world.ErrReset) {
			t.Errorf("after %s: %v", what, err)
		}
	}
}
