package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
)

// Mechanism is a kind of SCRAM, numbered as on Kafka's wire.
type Mechanism int8

// The mechanisms.
const (
	SHA256 Mechanism = 1
	SHA512 Mechanism = 2
)

// Mechanisms lists them.
var Mechanisms = []Mechanism{SHA256, SHA512}

// Plain is the name of the mechanism in which the client sends its password.
const Plain = "PLAIN"

const (
	// MinIterations is the fewest rounds of hashing that a credential has, as in Kafka.
	MinIterations = 4096
	// MaxIterations is the most.
	MaxIterations = 16384
	// SaltBytes is the length of the salts that Quipu draws.
	SaltBytes = 32
	// MaxUserBytes bounds a user's name, and maxSaltBytes a salt that a client has drawn.
	MaxUserBytes, maxSaltBytes = 255, 256
)

func (m Mechanism) String() string {
	switch m {
	case SHA256:
		return "SCRAM-SHA-256"
	case SHA512:
		return "SCRAM-SHA-512"
	}
	return "UNKNOWN"
}

// Check refuses a number that is no mechanism.
func (m Mechanism) Check() error {
	if m != SHA256 && m != SHA512 {
		return apierr.New(kerr.UnsupportedSaslMechanism, "%d is not a SCRAM mechanism", m)
	}
	return nil
}

func (m Mechanism) newHash() hash.Hash {
	if m == SHA256 {
		return sha256.New()
	}
	return sha512.New()
}

func (m Mechanism) sum(data []byte) []byte {
	h := m.newHash()
	h.Write(data)
	return h.Sum(nil)
}

func (m Mechanism) sign(key []byte, text string) []byte {
	h := hmac.New(m.newHash, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// SaltPassword hashes a password, slowly on purpose: keep it off the loop. It
// gives nil where FIPS rules forbid the salt, and nil is no valid result.
func (m Mechanism) SaltPassword(password string, salt []byte, iterations int32) []byte {
	salted, _ := pbkdf2.Key(m.newHash, password, salt, int(iterations), m.newHash().Size())
	return salted
}

// Credential is enough to check a password, and not enough to log in with.
type Credential struct {
	Mechanism  Mechanism `cbor:"1,keyasint"`
	Iterations int32     `cbor:"2,keyasint"`
	Salt       []byte    `cbor:"3,keyasint"`
	StoredKey  []byte    `cbor:"4,keyasint"`
	ServerKey  []byte    `cbor:"5,keyasint"`
}

// NewCredential derives what is stored from a salted password.
func NewCredential(m Mechanism, iterations int32, salt, salted []byte) (Credential, error) {
	if err := m.checkParameters(iterations, salt); err != nil {
		return Credential{}, err
	} else if len(salted) != m.newHash().Size() {
		return Credential{}, apierr.New(kerr.UnacceptableCredential, "a salted password for %s has %d bytes", m, m.newHash().Size())
	}
	return Credential{
		Mechanism: m, Iterations: iterations, Salt: append([]byte(nil), salt...),
		StoredKey: m.sum(m.sign(salted, "Client Key")), ServerKey: m.sign(salted, "Server Key"),
	}, nil
}

func (m Mechanism) checkParameters(iterations int32, salt []byte) error {
	switch err := m.Check(); {
	case err != nil:
		return err
	case iterations < MinIterations || iterations > MaxIterations:
		return apierr.New(kerr.UnacceptableCredential, "a credential needs %d to %d iterations, not %d", MinIterations, MaxIterations, iterations)
	case len(salt) == 0 || len(salt) > maxSaltBytes:
		return apierr.New(kerr.UnacceptableCredential, "a salt needs 1 to %d bytes", maxSaltBytes)
	}
	return nil
}

// FakeCredential is a credential that no password fits, for a user who does not exist.
// It is the same at every asking, and looks like one that [NewUser] makes, so that
// a client cannot find out which users exist.
func FakeCredential(m Mechanism, secret []byte, user string) Credential {
	return Credential{Mechanism: m, Iterations: MinIterations, Salt: SHA256.sign(secret, user)}
}

// MatchesPassword reports whether the password is the right one. Keep it off the loop.
func (c Credential) MatchesPassword(password string) bool {
	m := c.Mechanism
	return hmac.Equal(c.StoredKey, m.sum(m.sign(m.SaltPassword(password, c.Salt, c.Iterations), "Client Key")))
}

// User is a name and its credentials, at most one for each mechanism.
type User struct {
	Name        string       `cbor:"1,keyasint"`
	Credentials []Credential `cbor:"2,keyasint"`
}

// NewUser gives a user the password under every mechanism. Keep it off the loop.
func NewUser(name, password string, salt []byte) (*User, error) {
	user := &User{Name: name}
	for _, m := range Mechanisms {
		credential, err := NewCredential(m, MinIterations, salt, m.SaltPassword(password, salt, MinIterations))
		if err != nil {
			return nil, err
		}
		user.Credentials = append(user.Credentials, credential)
	}
	return user, CheckUserName(name)
}

// CheckUserName says why no user can have the name, if none can.
func CheckUserName(name string) error {
	switch {
	case name == "" || len(name) > MaxUserBytes:
		return apierr.New(kerr.UnacceptableCredential, "a user needs a name of 1 to %d bytes", MaxUserBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return apierr.New(kerr.UnacceptableCredential, "a user's name must be UTF-8 without control characters")
	case name == Wildcard || UserPrefix+name == Anonymous:
		return apierr.New(kerr.UnacceptableCredential, "%s has a meaning in ACLs, so no user can have that name", name)
	}
	return nil
}
