package jwks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/golang-jwt/jwt/v5"

	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
)

// maxKeysTried bounds the work on a token that names no key, or one whose id several keys have.
const maxKeysTried = 16

var (
	errNoUsableKey = errors.New("the key set has no key for signatures that is RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519")
	errUnknownKey  = errors.New("unknown key")
	errAlgorithm   = errors.New("unsupported algorithm")
	errCritical    = errors.New("critical header")
)

// causes say why a token is refused. The library's own messages may quote it.
var causes = []struct {
	err  error
	text string
}{
	{jwt.ErrTokenMalformed, "is not a JSON Web Token"},
	{errCritical, "has a crit header, and no extension is supported"},
	{errUnknownKey, "is signed by a key that is not at sasl.oauthbearer.jwks.endpoint.url"},
	{jwt.ErrTokenUnverifiable, "is not signed with RSA, ECDSA or EdDSA"},
	{jwt.ErrTokenSignatureInvalid, "has a wrong signature"},
	{jwt.ErrTokenInvalidIssuer, "is from another issuer than sasl.oauthbearer.expected.issuer"},
	{jwt.ErrTokenInvalidAudience, "is for another audience than sasl.oauthbearer.expected.audience"},
	{jwt.ErrTokenExpired, "has expired"},
	{jwt.ErrTokenNotValidYet, "is not valid yet"},
	{jwt.ErrTokenRequiredClaimMissing, "lacks one of the claims iss, aud and exp"},
}

// Verifier verifies tokens against the key sets that it was started with.
type Verifier struct {
	caches  map[settings.JWKS]*cache
	post    func(func())
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start begins to fetch the key sets. post runs a function on the loop. A file must load at once. An address
// need not, or a node could not restart, and serve those who have passwords, while the issuer is down.
func Start(sets []settings.JWKS, post func(func()), log *slog.Logger) (*Verifier, error) {
	v := &Verifier{caches: map[settings.JWKS]*cache{}, post: post}
	for _, config := range sets {
		e, err := newEndpoint(config)
		interval := config.Refresh
		if err == nil && e.isFile() {
			interval, err = min(interval, fileInterval), checkFile(e)
		}
		if err != nil {
			return nil, fmt.Errorf("sasl.oauthbearer.jwks.endpoint.url: %w", err)
		}
		v.caches[config] = newCache(config, e.fetch, interval, log)
	}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	for _, c := range v.caches {
		v.running.Go(func() { c.run(v.ctx) })
	}
	return v, nil
}

func checkFile(e *endpoint) error {
	keys, err := e.fetch(context.Background())
	if err == nil && len(keys) == 0 {
		return errNoUsableKey
	}
	return err
}

// Close leaves no goroutine behind. Call it when the loop has ended.
func (v *Verifier) Close() {
	v.cancel()
	v.running.Wait()
}

// Verify implements access.TokenVerifier.
func (v *Verifier) Verify(trust settings.Tokens, token string, done func(auth.Claims, error)) {
	v.running.Go(func() {
		claims, err := verify(v.ctx, v.caches[trust.JWKS], trust, token)
		v.post(func() { done(claims, err) })
	})
}

func verify(ctx context.Context, c *cache, trust settings.Tokens, text string) (auth.Claims, error) {
	keys, failing := c.current()
	token, err := parse(keys, trust, text)
	// A token without a key id shows only by its signature that the key is new.
	if errors.Is(err, errUnknownKey) || errors.Is(err, jwt.ErrTokenSignatureInvalid) && token.Header["kid"] == nil {
		c.awaitFetch(ctx)
		keys, failing = c.current()
		token, err = parse(keys, trust, text)
	}
	if failing && errors.Is(err, errUnknownKey) {
		return auth.Claims{}, auth.RefuseToken("is signed by an unknown key, and the node cannot fetch the issuer's keys: its log says why")
	} else if err != nil {
		return auth.Claims{}, explain(err)
	}
	user, _ := token.Claims.(jwt.MapClaims)[trust.SubjectClaim].(string)
	expires, err := token.Claims.GetExpirationTime()
	if err != nil {
		return auth.Claims{}, explain(err)
	}
	return auth.Claims{User: user, Expires: expires.UnixMilli()}, nil
}

// parse checks the signature, and then the issuer, the audience and the times.
func parse(keys []key, trust settings.Tokens, text string) (*jwt.Token, error) {
	return jwt.Parse(text, func(token *jwt.Token) (any, error) {
		if !slices.Contains(algorithms, token.Method.Alg()) {
			return nil, errAlgorithm
		} else if token.Header["crit"] != nil {
			return nil, errCritical
		}
		id, _ := token.Header["kid"].(string)
		var fitting jwt.VerificationKeySet
		for _, k := range keys {
			if (id == "" || id == k.id) && slices.Contains(k.algorithms, token.Method.Alg()) && len(fitting.Keys) < maxKeysTried {
				fitting.Keys = append(fitting.Keys, k.public)
			}
		}
		if len(fitting.Keys) == 0 {
			return nil, errUnknownKey
		}
		return fitting, nil
	}, jwt.WithIssuer(trust.Issuer), jwt.WithAudience(settings.Items(trust.Audiences)...), jwt.WithExpirationRequired(), jwt.WithLeeway(trust.ClockSkew))
}

func explain(err error) error {
	for _, cause := range causes {
		if errors.Is(err, cause.err) {
			return auth.RefuseToken(cause.text)
		}
	}
	return auth.RefuseToken("has a claim of the wrong type")
}
