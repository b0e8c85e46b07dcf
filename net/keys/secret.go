package keys

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// minSecretBytes is the shortest secret allowed. Anyone who connects sees the public key, and can test
	// guesses against it offline.
	minSecretBytes = 16
	// secretRounds makes each such guess cost a few milliseconds.
	secretRounds = 20_000
	// maxSecrets lets a file hold an old secret and a new one.
	maxSecrets = 2
)

var errOtherSecret = errors.New("the other side does not have the cluster's secret")

// FromSharedSecret makes a TLS configuration, for both ends, that accepts only peers which have one of
// the file's secrets.
//
// Every node derives the same key pair from the secret, and accepts only a peer that shows that public
// key. TLS then does what a challenge and response would, and more: the secret never travels, a
// recorded handshake cannot be replayed, and nobody can read or take over the connection afterwards.
//
// A node presents the secret on the file's first line and accepts any line's, so that the secret can be
// rotated while the cluster runs.
func FromSharedSecret(path string) (*tls.Config, error) {
	secrets, err := readFileLines(path)
	if err != nil {
		return nil, err
	}
	if len(secrets) == 0 || len(secrets) > maxSecrets || slices.ContainsFunc(secrets, func(s string) bool { return len(s) < minSecretBytes }) {
		return nil, fmt.Errorf("%s must hold a line of at least %d characters, or two while the secret is changed: make one with `openssl rand -hex 32`",
			path, minSecretBytes)
	}
	var keys []ed25519.PrivateKey
	for _, secret := range secrets {
		seed, err := pbkdf2.Key(sha256.New, secret, []byte("quipu: the peers' key"), secretRounds, ed25519.SeedSize)
		if err != nil {
			return nil, err
		}
		keys = append(keys, ed25519.NewKeyFromSeed(seed))
	}
	template := &x509.Certificate{NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, keys[0].Public(), keys[0])
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: keys[0]}},
		// There is no authority and no host name. VerifyConnection takes their place.
		InsecureSkipVerify: true,
		ClientAuth:         tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, key := range keys {
				if len(state.PeerCertificates) > 0 && key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
					return nil
				}
			}
			return errOtherSecret
		},
	}, nil
}
