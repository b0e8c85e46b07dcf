package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"quipu/cmd/internal/exit"
	"quipu/net/keys"
)

// TokenVariable has no flag, for the same reason as [PasswordVariable].
const TokenVariable = "QUIPU_TOKEN"

// usesToken reports whether the command logs in with a token. A flag for either way wins over the other's variables.
func (s *Security) usesToken() bool {
	byFlag := s.Flags().Changed("token-file") && s.TokenFile != ""
	return byFlag || !s.Flags().Changed("user") && (s.TokenFile != "" || os.Getenv(s.variable(TokenVariable)) != "")
}

// tokenMechanism reads the file anew for each login, so a command outlives a token that another program renews.
func (s *Security) tokenMechanism() (sasl.Mechanism, error) {
	flags := s.Flags()
	switch {
	case s.User != "" && flags.Changed("user") == flags.Changed("token-file"), flags.Changed("password-file"):
		return nil, exit.Usage(errors.New("a token says who you are: give it or --user, not both, also in their variables"))
	case flags.Changed("mechanism") && !strings.EqualFold(strings.TrimSpace(s.Mechanism), "oauthbearer"):
		return nil, exit.Usage(errors.New("a token needs no --mechanism"))
	case s.TokenFile == "":
		return oauth.Auth{Token: strings.TrimSpace(os.Getenv(s.variable(TokenVariable)))}.AsMechanism(), nil
	}
	token, err := keys.Token(s.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	s.token.Store(&token)
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		// A file that is being written, or a pipe that has been read, leaves the last token in use.
		if info, err := os.Stat(s.TokenFile); err == nil && info.Mode().IsRegular() {
			if token, err := keys.Token(s.TokenFile); err == nil {
				s.token.Store(&token)
			}
		}
		return oauth.Auth{Token: *s.token.Load()}, nil
	}), nil
}
