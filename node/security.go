package node

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"quipu/core/api/audit"
	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
	"quipu/net/keys"
	"quipu/net/tcp"
)

// security is the certificates and credentials that a node has loaded from the files that its settings name.
type security struct {
	// listeners has the TLS of those that speak it, and peers is nil if they do not.
	listeners  map[*settings.Listener]func() *tls.Config
	peers      func() *tls.Config
	firstAdmin *auth.User
}

func loadSecurity(config Config, node *settings.Node, log *slog.Logger) (loaded security, err error) {
	s := &node.Security
	if len(config.Voters) > 0 && s.PeerTLSMode != "require" {
		if !config.AllowAnonymous && node.Authenticates() {
			return loaded, fmt.Errorf("clients must authenticate, but with peer.ssl.mode=%s anyone who reaches the peer port could join the cluster and read everything: "+
				"keep --allow-anonymous until the mode is require", s.PeerTLSMode)
		}
		log.Warn("the peer port still takes nodes that prove nothing: go on to peer.ssl.mode=require", "mode", s.PeerTLSMode)
	}
	if len(config.Voters) > 0 && node.Authenticates() && !s.AuthenticatesPeers() && !config.AllowAnonymous {
		return loaded, errors.New("clients must authenticate, but anyone who reaches the peer port could join the cluster and read everything: " +
			"set peer.secret.file or peer.ssl.truststore.location, or add --allow-anonymous")
	}
	if len(config.Voters) > 0 && node.Authenticates() && s.PeerTLSMode == "require" && !s.AuthenticatesPeers() {
		// The flag is needed for an open listener too, which ACLs still guard. They do not guard the peer port.
		log.Warn("--allow-anonymous also leaves the peer port open, where anyone can join the cluster and read everything, whatever the ACLs: " +
			"set peer.secret.file or peer.ssl.truststore.location")
	}
	loaded.listeners = map[*settings.Listener]func() *tls.Config{}
	for _, l := range node.Listeners {
		if loaded.listeners[l], err = clientTLS(&l.Security, log); err != nil && l.Name != "" {
			return loaded, fmt.Errorf("listener %s: %w", l.Name, err)
		} else if err != nil {
			return loaded, err
		}
	}
	if loaded.peers, err = peerTLS(node, log); err != nil {
		return loaded, err
	}
	if s.FirstAdminPasswordFile != "" {
		if loaded.firstAdmin, err = loadFirstAdmin(s); err != nil {
			return loaded, fmt.Errorf("first.admin.name and first.admin.password.file: %w", err)
		}
	}
	return loaded, nil
}

// newNetwork hands the sockets to a network, each with its TLS.
func newNetwork(events tcp.Loop, s *settings.Node, files fileLimits, ports *ports, loaded security, audited audit.Log, log *slog.Logger) *tcp.Network {
	var clients, peers []tcp.Listener
	for _, l := range ports.clients {
		clients = append(clients, tcp.Listener{
			Listener: l.socket, TLS: loaded.listeners[l.Listener], MaxConnections: l.MaxConnections, OnRefused: auditHandshakes(audited, l.Listener),
		})
	}
	if ports.peers != nil {
		peers = append(peers, tcp.Listener{Listener: ports.peers, TLS: loaded.peers, AlsoPlain: !s.AuthenticatesPeers()})
	}
	network := tcp.New(events, log, networkLimits(s, files), clients, peers)
	if loaded.peers != nil && s.PeerTLSMode != "allow" {
		network.EncryptDials(func(host string) *tls.Config {
			config := loaded.peers().Clone()
			config.ServerName = host
			return config
		})
	}
	return network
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

func peerTLS(s *settings.Node, log *slog.Logger) (func() *tls.Config, error) {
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
			for _, l := range s.Listeners {
				if err := checkAuthoritiesDiffer(&l.Security); err != nil {
					return nil, err
				}
			}
			return config, nil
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
