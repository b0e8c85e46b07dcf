package web

import (
	"errors"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core"
	"quipu/core/api/access"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/net/tcp"
	"quipu/node/internal/handle"
)

// authenticate finds out who is calling, or else answers the request. It asks the broker
// every time, so a changed password or ACL counts from the next request.
func (s *server) authenticate(w http.ResponseWriter, r *http.Request) (*auth.Caller, bool) {
	proof := access.Credentials{Host: wire.Host(r.RemoteAddr)}
	proof.User, proof.Password, _ = r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		proof.Token = strings.TrimSpace(token)
	} else if proof.User == "" { // a browser has only the field for a password to paste it in
		proof.Token = strings.TrimSpace(proof.Password)
	}
	if r.TLS != nil {
		proof.Subject = tcp.Subject(*r.TLS)
	}
	type login struct {
		caller *auth.Caller
		err    error
	}
	result, err := handle.Await(r.Context(), s.broker, func(b *core.Broker, done func(login)) {
		b.Login(proof, func(caller *auth.Caller, err error) { done(login{caller, err}) })
	})
	switch err = errors.Join(err, result.err); {
	case err == nil:
		return result.caller, true
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		w.Header().Set("WWW-Authenticate", `Basic realm="Quipu", charset="UTF-8"`)
		if s.takesTokens {
			w.Header().Add("WWW-Authenticate", `Bearer realm="Quipu"`)
		}
		http.Error(w, err.Error(), http.StatusUnauthorized)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
	return nil, false
}
