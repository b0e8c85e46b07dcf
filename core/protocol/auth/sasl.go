package auth

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
)

// ErrWrongPassword does not say which of the two was wrong.
var ErrWrongPassword = apierr.New(kerr.SaslAuthenticationFailed, "wrong user name or password")

var errImpersonation = apierr.New(kerr.SaslAuthenticationFailed, "a user cannot act as another: leave the authorization id empty")

// malformed never quotes the message, which may hold a password.
func malformed(what string) error {
	return apierr.New(kerr.SaslAuthenticationFailed, "%s is malformed", what)
}

// ReadPlain takes apart the one message of PLAIN (RFC 4616).
func ReadPlain(message string) (user, password string, err error) {
	parts := strings.Split(message, "\x00")
	switch {
	case len(parts) != 3 || parts[1] == "" || parts[2] == "":
		return "", "", malformed("the PLAIN message")
	case parts[0] != "" && parts[0] != parts[1]:
		return "", "", errImpersonation
	}
	return parts[1], parts[2], nil
}

// SCRAM is the server's side of one exchange (RFC 5802), without channel
// binding. The client proves that it knows the password and the server that it
// knows the credential, and neither is sent.
//
// It is written here because librdkafka before 2.6.1 puts its own nonce twice in
// the last message. Kafka accepts that, and Go's SCRAM libraries do not.
type SCRAM struct {
	// User is who the client claims to be.
	User string

	header, nonce string
	transcript    string // what both sides sign, so far
	credential    Credential
}

var unescapeName = strings.NewReplacer("=2C", ",", "=3D", "=")

// BeginSCRAM reads the client's first message.
func BeginSCRAM(message string) (*SCRAM, error) {
	fields := strings.Split(message, ",")
	if len(fields) < 4 || fields[0] != "n" && fields[0] != "y" {
		return nil, malformed("the first SCRAM message")
	}
	name, hasName := strings.CutPrefix(fields[2], "n=")
	nonce, hasNonce := strings.CutPrefix(fields[3], "r=")
	escapes := strings.Count(name, "=2C") + strings.Count(name, "=3D")
	if !hasName || !hasNonce || name == "" || nonce == "" || strings.Count(name, "=") != escapes {
		return nil, malformed("the first SCRAM message")
	}
	if fields[1] != "" && fields[1] != "a="+name {
		return nil, errImpersonation
	}
	header := fields[0] + "," + fields[1] + ","
	return &SCRAM{User: unescapeName.Replace(name), header: header, nonce: nonce, transcript: message[len(header):]}, nil
}

// Challenge gives the server's first message. The nonce must be unpredictable.
func (s *SCRAM) Challenge(credential Credential, nonce string) string {
	s.credential, s.nonce = credential, s.nonce+nonce
	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, base64.StdEncoding.EncodeToString(credential.Salt), credential.Iterations)
	s.transcript += "," + challenge
	return challenge
}

// Finish checks the client's proof, and gives the server's.
func (s *SCRAM) Finish(message string) (string, error) {
	signed, encodedProof, _ := strings.Cut(message, ",p=")
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	fields, m := strings.Split(signed, ","), s.credential.Mechanism
	if err != nil || len(proof) != m.newHash().Size() || len(fields) < 2 ||
		fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(s.header)) ||
		!strings.HasPrefix(fields[1], "r=") || !strings.HasSuffix(fields[1], s.nonce) {
		return "", malformed("the last SCRAM message")
	}
	transcript := s.transcript + "," + signed
	clientKey := make([]byte, len(proof))
	subtle.XORBytes(clientKey, proof, m.sign(s.credential.StoredKey, transcript))
	if !hmac.Equal(m.sum(clientKey), s.credential.StoredKey) {
		return "", ErrWrongPassword
	}
	return "v=" + base64.StdEncoding.EncodeToString(m.sign(s.credential.ServerKey, transcript)), nil
}
