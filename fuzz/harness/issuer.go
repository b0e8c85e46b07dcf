package harness

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

// The audience of an [Issuer]'s tokens, and the secret of each of its clients.
const (
	Audience     = "quipu"
	ClientSecret = "the-clients-secret"
)

// An Issuer is an OAuth server on loopback. It has its keys at /keys, and at /token gives any client a token in that client's name.
// It signs with the standard library, and so shares no code with the node that verifies.
type Issuer struct {
	*httptest.Server
	t testing.TB

	mu    sync.Mutex
	key   *rsa.PrivateKey
	keyID string
}

// NewIssuer starts one whose /token gives tokens of that life. It stops with the test.
func NewIssuer(t testing.TB, life time.Duration) *Issuer {
	i, routes := &Issuer{t: t}, http.NewServeMux()
	i.Rotate()
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		key := map[string]string{"kty": "RSA", "use": "sig", "alg": "RS256", "kid": i.keyID, "e": "AQAB", "n": base64.RawURLEncoding.EncodeToString(i.key.N.Bytes())}
		_ = json.NewEncoder(w).Encode(map[string]any{"keys": []any{key}}) // a client may go away
	})
	routes.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		client, secret, _ := r.BasicAuth()
		if secret != ClientSecret || r.FormValue("grant_type") != "client_credentials" {
			http.Error(w, `{"error":"invalid_client"}`, http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{"access_token": i.Token(client, life, nil), "token_type": "Bearer", "expires_in": int(life.Seconds())})
	})
	i.Server = httptest.NewServer(routes)
	t.Cleanup(i.Close)
	return i
}

// Settings are those with which a node takes the issuer's tokens, and passwords too.
func (i *Issuer) Settings() []string {
	return []string{
		"sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER", "sasl.oauthbearer.jwks.endpoint.url=" + i.URL + "/keys",
		"sasl.oauthbearer.expected.issuer=" + i.URL, "sasl.oauthbearer.expected.audience=" + Audience,
	}
}

// Rotate replaces the issuer's key.
func (i *Issuer) Rotate() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		i.t.Fatal(err)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.key, i.keyID = key, rand.Text()
}

// Token signs one. The other claims are laid over the usual ones.
func (i *Issuer) Token(user string, life time.Duration, other map[string]any) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	claims := map[string]any{"iss": i.URL, "aud": Audience, "sub": user, "iat": time.Now().Unix(), "exp": time.Now().Add(life).Unix()}
	maps.Copy(claims, other)
	encode := func(part any) string {
		text, _ := json.Marshal(part) // it is plain data
		return base64.RawURLEncoding.EncodeToString(text)
	}
	signed := encode(map[string]string{"alg": "RS256", "typ": "JWT", "kid": i.keyID}) + "." + encode(claims)
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])
	if err != nil {
		i.t.Error(err)
	}
	return signed + "." + base64.RawURLEncoding.EncodeToString(signature)
}

// Audited counts the whole lines of an audit log that have all the phrases. Each line must be JSON.
func Audited(t testing.TB, path string, phrases ...string) (count int) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		matches := strings.HasSuffix(line, "\n")
		if matches && !json.Valid([]byte(line)) {
			t.Fatalf("a line of the audit log is not JSON: %s", line)
		}
		for _, phrase := range phrases {
			matches = matches && strings.Contains(line, phrase)
		}
		if matches {
			count++
		}
	}
	return count
}
