package conformance

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/assert"
	"quipu/core/protocol/auth"
)

const (
	minIterations, maxIterations = 4096, 16384
	salt                         = "sixteen bytes of salt"
	// failedLoginDelay is the default of connection.failed.authentication.delay.ms.
	failedLoginDelay = 100 * time.Millisecond
)

// mechanisms are by their numbers in KIP-554, and PLAIN has none.
var mechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}

// credential is a user's password under one of SCRAM's mechanisms.
type credential struct {
	name, password string
	mechanism      int8
	iterations     int32
	// replayed has a login prove the password for another nonce than the server's.
	replayed bool
}

func (c credential) hash() hash.Hash {
	if c.mechanism == 2 {
		return sha512.New()
	}
	return sha256.New()
}

func (c credential) sign(key []byte, text string) []byte {
	h := hmac.New(c.hash, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// saltedPasswords keeps the results of PBKDF2, each of which would cost as much as a whole run.
var saltedPasswords sync.Map

func (c credential) salted() []byte {
	c.name, c.replayed = "", false
	known, ok := saltedPasswords.Load(c)
	if !ok {
		known, _ = pbkdf2.Key(c.hash, c.password, []byte(salt), int(c.iterations), c.hash().Size()) // It fails only for a short salt.
		saltedPasswords.Store(c, known)
	}
	return known.([]byte)
}

func (c credential) upsertion() kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: c.name, Mechanism: c.mechanism, Iterations: c.iterations, Salt: []byte(salt), SaltedPassword: c.salted()}
}

// asFirstAdmin gives the user as nodes are told of it, or nil if it has no name.
func (c credential) asFirstAdmin() *auth.User {
	if c.name == "" {
		return nil
	}
	stored, err := auth.NewCredential(auth.Mechanism(c.mechanism), c.iterations, []byte(salt), c.salted())
	if err != nil {
		assert.Failf("the first administrator's credential is valid: %v", err)
	}
	return &auth.User{Name: c.name, Credentials: []auth.Credential{stored}}
}

func (c *conn) handshake(mechanism string) {
	c.expect(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}, &kmsg.SASLHandshakeResponse{SupportedMechanisms: c.enabledMechanisms()})
}

func (t *tester) enabledMechanisms() []string {
	return strings.Split(t.settings["sasl.enabled.mechanisms"], ",")
}

// logIn goes through SCRAM (RFC 5802). Unless the credential is right, that must fail at the last step.
func (c *conn) logIn(user credential, right bool) {
	encode := base64.StdEncoding.EncodeToString
	bare := right && c.sent == 0 && c.chance(4)
	if bare {
		c.expect(&kmsg.SASLHandshakeRequest{Mechanism: mechanisms[user.mechanism]}, &kmsg.SASLHandshakeResponse{SupportedMechanisms: c.enabledMechanisms()})
	} else {
		c.handshake(mechanisms[user.mechanism])
	}
	nonce := fmt.Sprintf("r=%x", c.Rand().Uint64())
	first := "n=" + strings.NewReplacer("=", "=3D", ",", "=2C").Replace(user.name) + "," + nonce
	request := &kmsg.SASLAuthenticateRequest{Version: c.version(kmsg.SASLAuthenticate), SASLAuthBytes: []byte("n,," + first)}
	var challenge string
	if bare {
		challenge = c.exchangeTokens("n,," + first)
	} else {
		challenge = string(c.mustSucceed(request).(*kmsg.SASLAuthenticateResponse).SASLAuthBytes)
	}
	longer, parameters, _ := strings.Cut(challenge, ",")
	if !strings.HasPrefix(longer, nonce) || longer == nonce || right && parameters != fmt.Sprintf("s=%s,i=%d", encode([]byte(salt)), user.iterations) {
		c.wrong(request, "the challenge %q does not extend the nonce %s, or lacks the salt and the %d iterations of %s", challenge, nonce, user.iterations, user.name)
	}
	last := "c=biws," + longer
	if user.replayed {
		last = "c=biws," + nonce + "0"
	}
	transcript, proof, h := first+","+challenge+","+last, user.sign(user.salted(), "Client Key"), user.hash()
	h.Write(proof)
	subtle.XORBytes(proof, proof, user.sign(h.Sum(nil), transcript))
	message, verifier := last+",p="+encode(proof), "v="+encode(user.sign(user.sign(user.salted(), "Server Key"), transcript))
	if !bare {
		c.finishLogin(message, verifier, right)
	} else if got := c.exchangeTokens(message); got != verifier {
		c.wrong(request, "the last token of a login is %q, and should be %q", got, verifier)
	}
}

// exchangeTokens sends a message as it goes after SaslHandshake v0, in a frame with no header.
func (c *conn) exchangeTokens(message string) string {
	c.socket.Write(kbin.AppendBytes(nil, []byte(message)))
	token, err := c.socket.Read(Prompt)
	if err != nil {
		c.fail(PromiseExact, "node %d does not answer the SASL token %q of a valid login: %v", c.to, message, err)
	}
	return string(token)
}

// finishLogin sends a mechanism's last message. A failure must come late, to slow down guessing, and end the connection.
func (c *conn) finishLogin(message, answer string, right bool) {
	request := &kmsg.SASLAuthenticateRequest{Version: c.version(kmsg.SASLAuthenticate), SASLAuthBytes: []byte(message)}
	if right {
		lifetime, _ := strconv.ParseInt(c.settings["connections.max.reauth.ms"], 10, 64) // 0 if it is not set
		c.expect(request, &kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(answer), SessionLifetimeMillis: lifetime})
	} else {
		c.expectRefusal(request, &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.SaslAuthenticationFailed.Code})
	}
}

func (c *conn) expectRefusal(request kmsg.Request, want kmsg.Response) {
	c.expectTimeout(request, failedLoginDelay, want)
	c.expectClosed("a failed login")
}
