package cluster

import (
	"fmt"
	"time"

	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/protocol/auth"
)

// TokenSettings are those that OAUTHBEARER needs. A simulated node fetches no keys.
var TokenSettings = map[string]string{
	"sasl.oauthbearer.jwks.endpoint.url": "file:keys.json", "sasl.oauthbearer.expected.issuer": "issuer", "sasl.oauthbearer.expected.audience": "quipu",
}

// Token gives a token that simulated nodes take for signed. It expires at a time of day, in Unix milliseconds.
func Token(user string, expires int64) string { return fmt.Sprintf("signed.%d.%s", expires, user) }

// BearerMessage is what a client sends for OAUTHBEARER.
func BearerMessage(token string) []byte { return []byte("n,,\x01auth=Bearer " + token + "\x01\x01") }

// tokenVerifier stands in for net/jwks. It does not look at the time, so the broker alone has to refuse a token that has expired.
type tokenVerifier struct{ env.Env }

func (v tokenVerifier) Verify(_ settings.Tokens, token string, done func(auth.Claims, error)) {
	var claims auth.Claims
	_, err := fmt.Sscanf(token, "signed.%d.%s", &claims.Expires, &claims.User)
	if err != nil {
		err = auth.RefuseToken("has a wrong signature")
	}
	v.Clock.After(time.Duration(v.Rand.Int64N(int64(2*time.Millisecond))), func() { done(claims, err) })
}
