package jwks

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/MicahParks/jwkset"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxSetBytes bounds a key set. The largest issuers' have some tens of KiB.
	MaxSetBytes = 1 << 20
	// minRSABits is the least that RFC 7518 allows.
	minRSABits = 2048
)

// key is a public key that may sign tokens.
type key struct {
	id         string
	algorithms []string
	public     any
}

// algorithms are all that a token may name. There is no HS256 among them: a key set is public, so anyone could sign with a secret from it.
var (
	rsaAlgorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
	ecAlgorithms  = map[string][]string{"P-256": {"ES256"}, "P-384": {"ES384"}, "P-521": {"ES512"}}
	algorithms    = slices.Concat(rsaAlgorithms, []string{"ES256", "ES384", "ES512", "EdDSA"})
)

// readKeys reads a key set, and passes over the keys that cannot sign a token, as RFC 7517 asks.
func readKeys(text io.Reader) (keys []key, err error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(text, unicode.BOMOverride(transform.Nop)), MaxSetBytes+1))
	if err != nil {
		return nil, err
	} else if len(data) > MaxSetBytes {
		return nil, fmt.Errorf("the key set is over %d bytes", MaxSetBytes)
	}
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(data, &set) != nil || set.Keys == nil {
		return nil, errors.New(`it is not a JSON Web Key Set, which is an object with a list named "keys"`)
	}
	for _, encoded := range set.Keys {
		if k := readKey(encoded); len(k.algorithms) > 0 {
			keys = append(keys, k)
		}
	}
	return keys, nil
}

// readKey gives a key without algorithms for one that cannot sign a token.
func readKey(encoded []byte) (k key) {
	var m jwkset.JWKMarshal
	if json.Unmarshal(encoded, &m) != nil || m.USE != "" && m.USE != jwkset.UseSig || m.KEYOPS != nil && !slices.Contains(m.KEYOPS, jwkset.KeyOpsVerify) {
		return k
	}
	// Trust comes from where the set was fetched, so a key's certificates are left out.
	bare := jwkset.JWKMarshal{KTY: m.KTY, CRV: m.CRV, X: m.X, Y: m.Y, N: m.N, E: m.E}
	parsed, err := jwkset.NewJWKFromMarshal(bare, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
	if err != nil {
		return k
	}
	k = key{id: m.KID, public: parsed.Key()}
	switch public := k.public.(type) {
	case *rsa.PublicKey:
		if public.N.BitLen() >= minRSABits {
			k.algorithms = rsaAlgorithms
		}
	case *ecdsa.PublicKey:
		k.algorithms = ecAlgorithms[string(m.CRV)]
	case ed25519.PublicKey:
		k.algorithms = []string{"EdDSA"}
	}
	k.algorithms = slices.DeleteFunc(slices.Clone(k.algorithms), func(name string) bool { return m.ALG != "" && name != string(m.ALG) })
	return k
}
