package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/cmd/internal/exit"
	"quipu/net/keys"
)

// PasswordVariable has no flag, since every user of a machine can read a command line.
const PasswordVariable = "QUIPU_PASSWORD"

// Security is the flags with which a command proves who it is, and checks whom it talks to.
type Security struct {
	User, PasswordFile, Mechanism string
	TokenFile                     string
	TLS                           bool
	Authorities, Certificate, Key string

	// prefix is set for the flags of [SourceOptions].
	prefix   string
	flags    *pflag.FlagSet
	password string // kept, so that a person is asked once
	// taken is the name of the mechanism that a node has agreed to, if one has.
	taken *atomic.Pointer[string]
	// token is the last that TokenFile held.
	token *atomic.Pointer[string]
}

// Flags gives the flags. Each that is left out is taken from its variable.
func (s *Security) Flags() *pflag.FlagSet {
	if s.flags == nil {
		s.flags, s.taken = pflag.NewFlagSet("", pflag.ContinueOnError), new(atomic.Pointer[string])
		s.flags.SortFlags, s.token = false, new(atomic.Pointer[string])
		s.flags.StringVar(&s.User, "user", "", "log in as `NAME`, with the password in --password-file or "+PasswordVariable+", or else typed")
		s.flags.StringVar(&s.PasswordFile, "password-file", "", "read the password from `FILE`")
		s.flags.StringVar(&s.Mechanism, "mechanism", "", "log in by `NAME`: scram-sha-512, scram-sha-256 or plain (default: the first that the node offers, but plain only with TLS)")
		s.flags.StringVar(&s.TokenFile, "token-file", "", "log in with the OAuth token in `FILE`, which is read again for each login, or else with that in "+TokenVariable)
		s.flags.BoolVar(&s.TLS, "tls", false, "connect with TLS, and trust the system's authorities")
		s.flags.StringVar(&s.Authorities, "tls-ca", "", "connect with TLS, and trust the authorities in the PEM `FILE`")
		s.flags.StringVar(&s.Certificate, "tls-cert", "", "connect with TLS, and show the certificate in the PEM `FILE`")
		s.flags.StringVar(&s.Key, "tls-key", "", "read that certificate's key from the PEM `FILE`, if it is not beside it")
	}
	return s.flags
}

func variableOf(flag *pflag.Flag) string {
	return "QUIPU_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// IsVariable reports whether client commands read an environment variable of that name.
func IsVariable(name string) bool {
	name = strings.Replace(name, "QUIPU_FROM_", "QUIPU_", 1)
	known := name == PasswordVariable || name == TokenVariable || name == brokersVariable
	new(Security).Flags().VisitAll(func(flag *pflag.Flag) { known = known || name == variableOf(flag) })
	return known
}

func (s *Security) readVariables() (err error) {
	s.Flags().VisitAll(func(flag *pflag.Flag) {
		if value := os.Getenv(s.variable(variableOf(flag))); value != "" && !flag.Changed && flag.Value.Set(value) != nil {
			err = fmt.Errorf("%s must be true or false, not %s", variableOf(flag), strconv.Quote(value))
		}
	})
	return err
}

// Opts gives what a franz-go client needs to get in. It may ask for a password.
func (s *Security) Opts() (opts []kgo.Opt, err error) {
	if err := s.readVariables(); err != nil {
		return nil, exit.Usage(err)
	}
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	} else if config != nil {
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	mechanisms, err := s.mechanisms()
	if len(mechanisms) > 0 {
		opts = append(opts, kgo.SASL(mechanisms...))
	}
	return opts, err
}

// TLSConfig is for a command that speaks HTTP. It is nil if neither flags nor variables ask for TLS.
func (s *Security) TLSConfig() (*tls.Config, error) {
	if err := s.readVariables(); err != nil {
		return nil, exit.Usage(err)
	}
	return s.tlsConfig()
}

func (s *Security) encrypted() bool { return s.TLS || s.Authorities != "" || s.Certificate != "" }

// tlsConfig gives nil if the flags do not ask for TLS.
func (s *Security) tlsConfig() (_ *tls.Config, err error) {
	switch {
	case s.Key != "" && s.Certificate == "":
		return nil, exit.Usage(errors.New("--tls-key also needs --tls-cert"))
	case !s.TLS && s.Flags().Changed("tls") && s.encrypted():
		return nil, exit.Usage(errors.New("--tls=false does not go with --tls-ca or --tls-cert, or their variables"))
	case !s.encrypted():
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.Authorities != "" {
		if config.RootCAs, err = keys.Pool(s.Authorities); err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
	}
	if s.Certificate != "" {
		identity, err := keys.Identity(s.Certificate, s.Key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert: %w", err)
		}
		// Go would hold back a certificate whose authority the node does not name,
		// and the error would then say that the client has none.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity, nil }
	}
	return config, nil
}

// mechanisms lists the ways to log in, best first. There are none without a user or a token.
func (s *Security) mechanisms() ([]sasl.Mechanism, error) {
	switch {
	case s.usesToken():
		mechanism, err := s.tokenMechanism()
		if err != nil {
			return nil, err
		}
		return []sasl.Mechanism{mechanism}, nil
	case s.User == "" && (s.PasswordFile != "" || s.Mechanism != ""):
		return nil, exit.Usage(errors.New("--password-file and --mechanism also need --user"))
	case s.User == "":
		return nil, nil
	}
	if s.password == "" {
		var err error
		if s.password, err = s.readPassword(); err != nil {
			return nil, err
		}
	}
	salted := scram.Auth{User: s.User, Pass: s.password}
	all := []sasl.Mechanism{salted.AsSha512Mechanism(), salted.AsSha256Mechanism(), plain.Auth{User: s.User, Pass: s.password}.AsMechanism()}
	chosen := slices.DeleteFunc(all, func(m sasl.Mechanism) bool {
		if taken := s.taken.Load(); taken != nil {
			return m.Name() != *taken
		} else if s.Mechanism == "" {
			return m.Name() == "PLAIN" && !s.encrypted() // or anyone who answers could ask for the password
		}
		return !strings.EqualFold(m.Name(), strings.TrimSpace(s.Mechanism))
	})
	if len(chosen) == 0 {
		return nil, exit.Usage(fmt.Errorf("--mechanism must be scram-sha-512, scram-sha-256 or plain, not %q", s.Mechanism))
	}
	for i, m := range chosen {
		chosen[i] = recordingMechanism{m, s.taken}
	}
	return chosen, nil
}

// recordingMechanism records which SASL mechanism the node accepted, so that later connections need not negotiate.
type recordingMechanism struct {
	sasl.Mechanism
	taken *atomic.Pointer[string]
}

func (n recordingMechanism) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	n.taken.Store(new(n.Name()))
	return n.Mechanism.Authenticate(ctx, host)
}

func (s *Security) readPassword() (string, error) {
	if s.PasswordFile != "" {
		password, err := keys.Password(s.PasswordFile)
		if err != nil {
			return "", fmt.Errorf("--password-file: %w", err)
		}
		return password, nil
	}
	if password := os.Getenv(s.variable(PasswordVariable)); password != "" {
		return password, nil
	}
	whose := Safe(s.User)
	if s.prefix != "" {
		whose += " at the source"
	}
	password, err := AskPassword(fmt.Sprintf("Password of %s: ", whose))
	if errors.Is(err, ErrNoTerminal) {
		err = exit.Usage(fmt.Errorf("--user needs a password: give --password-file or %s", PasswordVariable))
	}
	return password, err
}

// isAuthFailure reports a TLS or SASL failure, which a retry would not change.
func isAuthFailure(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	return unverified || isTLSAlert(err) ||
		errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, kerr.UnsupportedSaslMechanism) || errors.Is(err, kerr.IllegalSaslState)
}

// isTLSAlert reports that the other side's TLS has refused us. The alert's own type is not exported.
func isTLSAlert(err error) bool {
	operation, ok := errors.AsType[*net.OpError](err)
	return ok && operation.Op == "remote error"
}

// isConnectionClosed reports that the node closed the connection. It does that to an unauthenticated
// client, and when it stops.
func isConnectionClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// explain names the flag that would help a client that failed to authenticate, or whose connection was closed.
func (s *Security) explain(err error) error {
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case s.usesToken() && errors.Is(err, kerr.SaslAuthenticationFailed):
		return APIError(err, "") // the node says what is wrong with the token
	case s.usesToken() && (errors.Is(err, kerr.UnsupportedSaslMechanism) || errors.Is(err, kerr.IllegalSaslState)):
		return errors.New("the node does not take tokens: leave out --token-file and " + TokenVariable)
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("wrong user name or password for %q, or it has no credential for this --mechanism", s.User)
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return errors.New("the node does not offer this way to log in: choose a --mechanism from its sasl.enabled.mechanisms, or --token-file for OAUTHBEARER")
	case errors.Is(err, kerr.IllegalSaslState):
		return errors.New("the node does not take passwords: leave out --user")
	case untrusted:
		return fmt.Errorf("%w: name the authority that signed the node's certificate with --tls-ca", err)
	case isTLSAlert(err):
		return fmt.Errorf("%w: the node needs a --tls-cert from an authority that it trusts", err)
	case !isConnectionClosed(err):
		return err
	case s.encrypted() && s.User == "" && !s.usesToken():
		return connectionClosedError("--user, --token-file or --tls-cert, or not speak TLS")
	case s.encrypted():
		return connectionClosedError("--tls-cert, or not speak TLS")
	case s.User == "" && !s.usesToken():
		return connectionClosedError("--user, --token-file or --tls")
	}
	return connectionClosedError("--tls")
}

// connectionClosedError lists the causes of a silent close. A node at its limit of connections says nothing either.
func connectionClosedError(needs string) error {
	return fmt.Errorf("it hangs up, so it may need %s, or have too many connections open: its log says so if it has", needs)
}
