package auth

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
)

// MaxTokenBytes is the longest token taken. One that lists a few hundred groups has a third of that.
const MaxTokenBytes = 32 << 10

// InvalidToken is the challenge with which a server refuses a token (RFC 7628, section 3.2.2).
// The client acknowledges it, and only then does the exchange fail.
const InvalidToken = `{"status":"invalid_token"}`

// Claims are what a node uses of a token that has been verified.
type Claims struct {
	User string
	// Expires is the time of day, in Unix milliseconds, from which the token no longer counts.
	Expires int64
}

// RefuseToken is the error for a token that is not taken. The cause follows "the token", and must quote nothing from it.
func RefuseToken(cause string) error {
	return apierr.New(kerr.SaslAuthenticationFailed, "the token %s", cause)
}

// ReadBearer takes apart the client's message of OAUTHBEARER (RFC 7628). actingAs is the authorization
// id, which is usually empty. Extensions (KIP-342) are not signed, and are passed over.
func ReadBearer(message string) (token, actingAs string, err error) {
	header, pairs, _ := strings.Cut(message, "\x01")
	fields := strings.Split(header, ",")
	pairs, ended := strings.CutSuffix(pairs, "\x01\x01")
	if !ended || len(fields) != 3 || fields[0] != "n" && fields[0] != "y" || fields[1] != "" && !strings.HasPrefix(fields[1], "a=") || fields[2] != "" {
		return "", "", malformed("the OAUTHBEARER message")
	}
	var found []string
	for pair := range strings.SplitSeq(pairs, "\x01") {
		if value, isAuth := strings.CutPrefix(pair, "auth="); isAuth {
			found = append(found, strings.Fields(value)...)
		}
	}
	if len(found) != 2 || !strings.EqualFold(found[0], "Bearer") {
		return "", "", malformed("the OAUTHBEARER message")
	}
	return found[1], unescapeName.Replace(strings.TrimPrefix(fields[1], "a=")), nil
}

// CheckActingAs refuses an authorization id that is not the token's own user.
func (c Claims) CheckActingAs(name string) error {
	if name != "" && name != c.User {
		return errImpersonation
	}
	return nil
}
