package node

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"

	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
	"quipu/net/keys"
	"quipu/net/tcp"
)

// security is the certificates and credentials that a node has loaded from the files that its settings name.
type security struct {
	tls        tcp.TLS
	firstAdmin *auth.User
}

func loadSecurity(config Config, s *settings.Security, log *slog.Logger) (loaded security, err error) {
	if len(config.Voters) > 0 && s.Authenticates() && !s.AuthenticatesPeers() && !config.AllowAnonymous {
		return loaded, errors.New("clients must authenticate, but anyone who reaches the peer port could join the cluster and read everything: " +
			"set peer.secret.file or peer.ssl.truststore.location, or add --allow-anonymous")
	}
	if loaded.tls.Clients, err = clientTLS(s, log); err != nil {
		return loaded, err
	}
	if loaded.tls.Peers, err = peerTLS(s, log); err != nil {
		return loaded, err
	}
	if peers := loaded.tls.Peers; peers != nil {
		loaded.tls.Dial = func(host string) *tls.Config {
			config := peers().Clone()
			config.ServerName = host
			return config
		}
	}
	if s.FirstAdminPasswordFile != "" {
		if loaded.firstAdmin, err = loadFirstAdmin(s); err != nil {
			return loaded, fmt.Errorf("first.admin.name and first.admin.password.file: %w", err)
		}
	}
	return loaded, nil
}

func networkLimits(s *settings.Node, files fileLimits) tcp.Limits {
	limits := tcp.DefaultLimits()
	limits.Connections, limits.ConnectionsPerHost = files.clients, s.MaxConnectionsPerIP
	limits.ConnectionsRemedy = files.connectionsRemedy(s.MaxConnections)
	limits.PeerConnections = files.peers
	limits.PortBytes, limits.Idle, limits.Handshake = s.QueuedRequestBytes, s.ConnectionsMaxIdle, s.LoginTimeout
	return limits
}

func loadFirstAdmin(s *settings.Security) (*auth.User, error) {
	password, err := keys.Password(s.FirstAdminPasswordFile)
	if err != nil {
		return nil, err
	}
	salt := make([]byte, auth.SaltBytes)
	_, _ = rand.Read(salt) // documented never to fail
	return auth.NewUser(s.FirstAdmin, password, salt)
}

var clientAuth = map[string]tls.ClientAuthType{"requested": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert}

func clientTLS(s *settings.Security, log *slog.Logger) (func() *tls.Config, error) {
	files := s.ClientTLS
	if files.Keystore == "" {
		return nil, nil
	}
	return keys.Reloading(log, func() (*tls.Config, error) {
		config, err := loadCertificates("ssl", files, clientAuth[s.ClientAuth])
		if err != nil {
			return nil, err
		}
		return config, checkAuthoritiesDiffer(s)
	}, files.Keystore, files.Key, files.Truststore)
}

func peerTLS(s *settings.Security, log *slog.Logger) (func() *tls.Config, error) {
	switch files := s.PeerTLS; {
	case s.PeerSecretFile != "":
		return keys.Reloading(log, func() (*tls.Config, error) {
			config, err := keys.FromSharedSecret(s.PeerSecretFile)
			if err != nil {
				return nil, fmt.Errorf("peer.secret.file: %w", err)
			}
			return tuneForThroughput(config), nil
		}, s.PeerSecretFile)
	case files.Truststore != "":
		return keys.Reloading(log, func() (*tls.Config, error) {
			config, err := loadCertificates("peer.ssl", files, tls.RequireAndVerifyClientCert)
			if err != nil {
				return nil, err
			}
			return config, checkAuthoritiesDiffer(s)
		}, files.Keystore, files.Key, files.Truststore)
	}
	return nil, nil
}

// loadCertificates loads one port's keystore and truststore. The prefix is that of their settings, for errors.
func loadCertificates(prefix string, files settings.TLSFiles, demand tls.ClientAuthType) (*tls.Config, error) {
	identity, err := keys.Identity(files.Keystore, files.Key)
	if err != nil {
		return nil, fmt.Errorf("%s.keystore.location: %w", prefix, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{identity}, ClientAuth: demand}
	if files.Truststore != "" {
		if config.ClientCAs, err = keys.Pool(files.Truststore); err != nil {
			return nil, fmt.Errorf("%s.truststore.location: %w", prefix, err)
		}
		config.RootCAs = config.ClientCAs
	}
	return tuneForThroughput(config), nil
}

// tuneForThroughput sets a TLS configuration up for long-lived connections: full-size records, and no
// session resumption.
func tuneForThroughput(config *tls.Config) *tls.Config {
	config.DynamicRecordSizingDisabled, config.SessionTicketsDisabled = true, true
	return config
}

// checkAuthoritiesDiffer refuses to let a client's certificate pass for a node's.
func checkAuthoritiesDiffer(s *settings.Security) error {
	if s.ClientTLS.Truststore == "" || s.PeerTLS.Truststore == "" {
		return nil
	}
	ofClients, clientErr := keys.Authorities(s.ClientTLS.Truststore)
	ofPeers, peerErr := keys.Authorities(s.PeerTLS.Truststore)
	for _, authority := range ofClients {
		if slices.ContainsFunc(ofPeers, func(other *x509.Certificate) bool {
			return bytes.Equal(other.RawSubjectPublicKeyInfo, authority.RawSubjectPublicKeyInfo) || authority.CheckSignatureFrom(other) == nil
		}) {
			return fmt.Errorf("peer.ssl.truststore.location trusts %q, which signs clients' certificates, so any client could join the cluster: "+
				"give the nodes an authority of their own, or use peer.secret.file", authority.Subject.String())
		}
	}
	return errors.Join(clientErr, peerErr)
}

// warnOfPlainText warns if clients log in beyond loopback without TLS.
func warnOfPlainText(s *settings.Security, clients net.Listener, log *slog.Logger) {
	address, _ := clients.Addr().(*net.TCPAddr)
	if len(s.Mechanisms) > 0 && s.ClientTLS.Keystore == "" && address != nil && !address.IP.IsLoopback() {
		log.Warn("clients log in without TLS, so whoever sees the network can read records, take over connections and learn PLAIN passwords: set ssl.keystore.location")
	}
}
