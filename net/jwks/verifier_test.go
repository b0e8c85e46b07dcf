package jwks

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"

	"quipu/core/base/settings"
)

var (
	trust = settings.Tokens{Issuer: "us", Audiences: "other,quipu", SubjectClaim: "sub", ClockSkew: 30 * time.Second}
	quiet = slog.New(slog.DiscardHandler)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func edKey(name string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(fmt.Appendf(nil, "%32s", name))
}

// jwk gives a public key as JSON, with further fields.
func jwk(id string, public crypto.PublicKey, more string) string {
	text := must(json.Marshal(must(jwkset.NewJWKFromKey(public, jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{KID: id}})).Marshal()))
	return strings.TrimSuffix(string(text), "}") + more + "}"
}

func set(keys ...string) string { return `{"keys":[` + strings.Join(keys, ",") + `]}` }

// sign makes a token for ann. A change to nil takes a claim out.
func sign(method jwt.SigningMethod, private any, header, changes map[string]any) string {
	claims := jwt.MapClaims{"iss": "us", "aud": "quipu", "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(method, claims)
	maps.Copy(token.Header, header)
	return must(token.SignedString(private))
}

func kid(id string) map[string]any { return map[string]any{"kid": id} }

func TestATokenIsTakenOnlyIfAllOfItIsRight(t *testing.T) {
	type claims = map[string]any
	ed, ec := edKey("ed"), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	strong, weak := must(rsa.GenerateKey(rand.Reader, 2048)), must(rsa.GenerateKey(rand.Reader, 1024))
	keys := must(readKeys(strings.NewReader("\ufeff" + set(
		`{"kty":"future"}`, `7`, `{"kty":"RSA","n":"","e":""}`, `{"kty":"oct","kid":"secret","k":"c2VjcmV0"}`, jwk("weak", weak.Public(), ""),
		jwk("ed", ed.Public(), ""), jwk("ec", ec.Public(), `,"x5c":["broken"],"x5t":"x"`), jwk("rsa", strong.Public(), `,"key_ops":["verify"]`),
		jwk("rs256", strong.Public(), `,"alg":"RS256"`), jwk("enc", strong.Public(), `,"use":"enc"`)) + "\r\n")))
	byEd := func(changes claims) string { return sign(jwt.SigningMethodEdDSA, ed, kid("ed"), changes) }
	in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }
	for i, c := range [][2]string{
		{"", byEd(nil)},
		{"", byEd(claims{"aud": []string{"mail", "quipu"}, "nbf": in(20 * time.Second), "iat": in(time.Hour)})},
		{"", sign(jwt.SigningMethodES256, ec, kid("ec"), nil)},
		{"", sign(jwt.SigningMethodPS512, strong, kid("rsa"), nil)},
		{"", sign(jwt.SigningMethodRS256, strong, nil, nil)},
		{"has expired", byEd(claims{"exp": in(-time.Minute)})},
		{"not valid yet", byEd(claims{"nbf": in(time.Minute)})},
		{"another issuer", byEd(claims{"iss": "us/"})},
		{"another audience", byEd(claims{"aud": "other,quipu"})},
		{"lacks", byEd(claims{"exp": nil})},
		{"lacks", byEd(claims{"iss": nil})},
		{"lacks", byEd(claims{"aud": nil})},
		{"lacks", byEd(claims{"aud": []string{}})},
		{"wrong type", byEd(claims{"exp": "never"})},
		{"wrong signature", sign(jwt.SigningMethodEdDSA, edKey("thief"), kid("ed"), nil)},
		{"wrong signature", sign(jwt.SigningMethodEdDSA, edKey("thief"), claims{"jwk": json.RawMessage(jwk("", edKey("thief").Public(), ""))}, nil)},
		{"is not signed", sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, kid("ed"), nil)},
		{"is not signed", sign(jwt.SigningMethodHS256, []byte("secret"), kid("secret"), nil)},
		{"is not signed", sign(jwt.SigningMethodHS256, []byte(ed.Public().(ed25519.PublicKey)), kid("ed"), nil)},
		{"key that is not at", sign(jwt.SigningMethodRS256, weak, kid("weak"), nil)},
		{"key that is not at", sign(jwt.SigningMethodRS256, strong, kid("enc"), nil)},
		{"key that is not at", sign(jwt.SigningMethodPS256, strong, kid("rs256"), nil)},
		{"crit", sign(jwt.SigningMethodEdDSA, ed, claims{"crit": []string{"b64"}}, nil)},
		{"not a JSON Web Token", "an-opaque-token"},
	} {
		_, err := parse(keys, trust, c[1])
		if c[0] == "" && err != nil || c[0] != "" && (err == nil || !strings.Contains(explain(err).Error(), c[0])) {
			t.Errorf("token %d: got %v, and wanted %q", i, err, c[0])
		}
	}
}

// issuer serves a cache in a bubble. A fetch takes a second.
type issuer struct {
	answer  atomic.Pointer[string] // nil while it is down
	fetches atomic.Int32
	cache   *cache
}

func startIssuer(t *testing.T) *issuer {
	i := &issuer{}
	i.cache = newCache(settings.JWKS{RetryBackoff: time.Second, MaxRetryBackoff: time.Minute}, func(context.Context) ([]key, error) {
		i.fetches.Add(1)
		if time.Sleep(time.Second); i.answer.Load() == nil {
			return nil, errors.New("it is down")
		}
		return readKeys(strings.NewReader(*i.answer.Load()))
	}, time.Hour, quiet)
	var running sync.WaitGroup
	running.Go(func() { i.cache.run(t.Context()) })
	t.Cleanup(running.Wait)
	return i
}

func (i *issuer) publish(id string) { i.answer.Store(new(set(jwk(id, edKey(id).Public(), "")))) }

func (i *issuer) takes(t *testing.T, id string) bool {
	claims, err := verify(t.Context(), i.cache, trust, sign(jwt.SigningMethodEdDSA, edKey(id), kid(id), nil))
	return err == nil && claims.User == "ann" && claims.Expires > time.Now().UnixMilli()
}

func TestAnUnknownKeyIsFetchedAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := startIssuer(t)
		if i.publish("first"); !i.takes(t, "first") {
			t.Error("a login does not wait for the first fetch")
		}
		i.publish("second")
		var logins sync.WaitGroup
		for range 20 {
			logins.Go(func() {
				if !i.takes(t, "second") {
					t.Error("a login does not share the fetch of a new key")
				}
			})
		}
		if logins.Wait(); i.fetches.Load() != 2 || i.takes(t, "first") {
			t.Errorf("after %d fetches, the withdrawn key works or the logins did not share one", i.fetches.Load())
		}
		before := i.fetches.Load()
		for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			i.takes(t, "unknown")
		}
		if fetches := i.fetches.Load() - before; fetches < 10 || fetches > 13 {
			t.Errorf("a minute's flood caused %d fetches", fetches)
		}
		i.answer.Store(new(set()))
		if time.Sleep(time.Hour + time.Minute); i.takes(t, "second") {
			t.Error("a withdrawn key outlasts the refresh")
		}
	})
}

func TestKnownKeysWorkAtOnceWhileTheAddressIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := startIssuer(t)
		if _, err := verify(t.Context(), i.cache, trust, sign(jwt.SigningMethodEdDSA, edKey("key"), kid("key"), nil)); err == nil || !strings.Contains(err.Error(), "cannot fetch") {
			t.Errorf("without any keys: %v", err)
		}
		i.publish("key")
		time.Sleep(time.Minute)
		for _, answer := range []*string{nil, new(`{"error":"busy"}`), new("<html>"), new(set() + strings.Repeat(" ", MaxSetBytes))} {
			i.answer.Store(answer)
			time.Sleep(time.Hour)
			if start := time.Now(); !i.takes(t, "key") || time.Since(start) > 0 {
				t.Errorf("the known key is refused, or waits for %v", time.Since(start))
			}
			i.publish("key")
			time.Sleep(2 * time.Minute)
		}
	})
}

func TestKeysComeOnlyFromWhereNobodyCanChangeThem(t *testing.T) {
	keys := set(jwk("key", edKey("key").Public(), ""))
	routes := http.NewServeMux()
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(keys)) })
	plain, secure := httptest.NewServer(routes), httptest.NewTLSServer(routes)
	defer plain.Close()
	defer secure.Close()
	routes.Handle("/moved", http.RedirectHandler("/keys", http.StatusFound))
	routes.Handle("/downgraded", http.RedirectHandler(plain.URL+"/keys", http.StatusFound))
	file, authority := filepath.Join(t.TempDir(), "keys.json"), filepath.Join(t.TempDir(), "ca.pem")
	if err := errors.Join(os.WriteFile(file, []byte(keys), 0o600),
		os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600)); err != nil {
		t.Fatal(err)
	}
	for config, cause := range map[settings.JWKS]string{
		{URL: "file://" + file}:                                  "",
		{URL: "file:" + file}:                                    "",
		{URL: plain.URL + "/keys"}:                               "",
		{URL: secure.URL + "/moved", Truststore: authority}:      "",
		{URL: secure.URL + "/keys"}:                              "certificate",
		{URL: secure.URL + "/downgraded", Truststore: authority}: "leaves https",
		{URL: plain.URL + "/absent"}:                             "404",
		{URL: file}:                                              "must begin with",
		{URL: "file://keys.json"}:                                "file:///",
		{URL: strings.Replace(plain.URL, "//", "//a:b@", 1)}:     "password",
	} {
		e, err := newEndpoint(config)
		var found []key
		if err == nil {
			found, err = e.fetch(t.Context())
		}
		if cause == "" && len(found) != 1 || cause != "" && (err == nil || !strings.Contains(err.Error(), cause)) {
			t.Errorf("%s gives %d keys and %v", config.URL, len(found), err)
		}
	}
	if beyond := must(url.Parse("http://issuer.invalid/keys")); checkURL(beyond, false) == nil || checkURL(beyond, true) != nil {
		t.Error("plain HTTP beyond loopback does not depend on its setting")
	}
}

func FuzzOnlyWhatWasSignedIsTaken(f *testing.F) {
	keys := must(readKeys(strings.NewReader(set(jwk("key", edKey("key").Public(), "")))))
	signature := strings.Split(sign(jwt.SigningMethodEdDSA, edKey("key"), nil, nil), ".")[2]
	f.Add(`{"alg":"EdDSA","kid":7}`, `{"iss":"us","aud":"quipu","exp":1e30}`, `{"keys":[{"kty":"EC","crv":"P-256","x":"AA","y":"AA"}]}`)
	f.Add(`{"alg":"ES256"}`, `null`, `{"keys":[{"kty":"EC","crv":"P-256","x":"AQ","y":"AQ"},{"kty":"OKP","crv":"Ed25519","x":"AA"}]}`)
	f.Fuzz(func(t *testing.T, header, claims, more string) {
		others, _ := readKeys(strings.NewReader(more))
		encode := base64.RawURLEncoding.EncodeToString
		if _, err := parse(append(others, keys...), trust, encode([]byte(header))+"."+encode([]byte(claims))+"."+signature); err == nil {
			t.Error("it was taken")
		}
	})
}
