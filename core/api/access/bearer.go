package access

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// TokenVerifier checks tokens off the loop, where it can fetch keys. net/jwks is the real one.
type TokenVerifier interface {
	// Verify checks a token's signature, issuer and audience, and later calls done on the loop.
	// Its error is from [auth.RefuseToken].
	Verify(trust settings.Tokens, token string, done func(auth.Claims, error))
}

var (
	errLongToken = auth.RefuseToken(fmt.Sprintf("is over %d bytes", auth.MaxTokenBytes))
	errExpired   = auth.RefuseToken("has expired")
)

// checkToken gives the claims of a token that counts now. The principal is empty unless the issuer has vouched for it.
//
// The allowance for clock skew does not keep a token alive: its session would be over before it began.
func (a *Authenticator) checkToken(trust settings.Tokens, token string, done func(principal string, claims auth.Claims, err error)) {
	if len(token) > auth.MaxTokenBytes {
		done("", auth.Claims{}, errLongToken)
		return
	}
	a.Tokens.Verify(trust, token, func(claims auth.Claims, err error) {
		if err != nil {
			done("", claims, err)
		} else if err := auth.CheckUserName(claims.User); err != nil {
			done("", claims, auth.RefuseToken(fmt.Sprintf("names no user in its claim %s: %v", trust.SubjectClaim, err)))
		} else if claims.Expires <= a.env.Clock.Wall() {
			done(auth.UserPrefix+claims.User, claims, errExpired)
		} else {
			done(auth.UserPrefix+claims.User, claims, nil)
		}
	})
}

// handleBearer takes the one message of OAUTHBEARER (KIP-255).
func (s *session) handleBearer(call *wire.Call, message string) {
	token, actingAs, err := auth.ReadBearer(message)
	if err != nil {
		s.failLogin(call, "", err)
		return
	}
	s.authenticator.checkToken(s.listener.Tokens, token, func(principal string, claims auth.Claims, err error) {
		if err != nil {
			s.refuseToken(call, principal, err)
		} else if err := claims.CheckActingAs(actingAs); err != nil {
			s.failLogin(call, principal, err)
		} else {
			s.finishLogin(call, principal, "", claims.Expires)
		}
	})
}

// refuseToken sends a challenge that says so. Whatever the client answers, it then gets the cause.
func (s *session) refuseToken(call *wire.Call, principal string, err error) {
	s.refuse(call, principal, err, func() {
		challenge := &kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(auth.InvalidToken)}
		if call.IsBare() { // there is no place for the cause
			call.ReplyAndClose(challenge)
			return
		}
		s.nextStep = func(call *wire.Call, _ string) { call.ReplyAndClose(saslFailure(err)) }
		call.Reply(challenge)
	})
}
