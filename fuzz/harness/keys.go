package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The secrets of a cluster from [NewSecured].
const (
	Admin         = "admin"
	AdminPassword = "the-first-password"
	PeerSecret    = "what-only-the-nodes-know"
)

// Keys is what guards a secured cluster.
type Keys struct {
	// Authority has signed the certificate in NodeFile, which every node shows to clients.
	Authority *Authority
	NodeFile  string
	// SecretFile holds the peers' secret.
	SecretFile string
}

// NewSecured is [New] with TLS, every SASL mechanism and a secret for the peers.
// The cluster's clients and commands log in as [Admin]. Later settings win.
func NewSecured(t testing.TB, size int, settings ...string) *Cluster {
	t.Helper()
	keys := &Keys{Authority: NewAuthority(t, "authority"), SecretFile: File(t, PeerSecret+"\n")}
	keys.NodeFile = keys.Authority.Issue("node")
	c := New(t, size, append([]string{
		"ssl.keystore.location=" + keys.NodeFile, "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"first.admin.password.file=" + File(t, AdminPassword+"\n"), "peer.secret.file=" + keys.SecretFile,
	}, settings...)...)
	c.Keys = keys
	for _, node := range c.Nodes {
		node.keys = keys
	}
	return c
}

// StartSecured starts such a cluster.
func StartSecured(t testing.TB, size int, settings ...string) *Cluster {
	t.Helper()
	c := NewSecured(t, size, settings...)
	c.StartAll()
	return c
}

// MoveTo has the cluster's later clients, commands and checks use another listener of each node, as [Admin].
func (c *Cluster) MoveTo(keys *Keys, addresses []string) {
	c.Keys = keys
	for i, node := range c.Nodes {
		node.keys, node.Address = keys, addresses[i]
	}
}

// ClientAs returns a franz-go client of a secured cluster that logs in by the mechanism. It closes with the test.
func (c *Cluster) ClientAs(mechanism sasl.Mechanism, options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	anonymous := &Cluster{Nodes: c.Nodes, t: c.t}
	return anonymous.Client(append(options, kgo.DialTLSConfig(c.Keys.Authority.Trusted()), kgo.SASL(mechanism))...)
}

func (k *Keys) options() []kgo.Opt {
	if k == nil {
		return nil
	}
	return []kgo.Opt{kgo.DialTLSConfig(k.Authority.Trusted()), kgo.SASL(scram.Auth{User: Admin, Pass: AdminPassword}.AsSha256Mechanism())}
}

func (k *Keys) variables() []string {
	if k == nil {
		return nil
	}
	return []string{"QUIPU_TLS_CA=" + k.Authority.File, "QUIPU_USER=" + Admin, "QUIPU_PASSWORD=" + AdminPassword}
}

// Variables are those by which a command logs in as [Admin], if the cluster is secured.
func (c *Cluster) Variables() []string { return c.Keys.variables() }

// File writes a file that lasts as long as the test, and gives its path.
func File(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// An Authority signs certificates for loopback.
type Authority struct {
	// File holds its own certificate.
	File string

	t           testing.TB
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority makes one that nobody trusts yet.
func NewAuthority(t testing.TB, name string) *Authority {
	t.Helper()
	a := &Authority{t: t}
	a.certificate, a.key = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	a.File = File(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})))
	return a
}

// Issue gives the path of a PEM file with a key, and a certificate whose subject is CN=name,O=tests.
func (a *Authority) Issue(name string) string {
	a.t.Helper()
	return a.IssueTo(pkix.Name{CommonName: name, Organization: []string{"tests"}}.ToRDNSequence())
}

// IssueTo is [Authority.Issue] for any subject.
func (a *Authority) IssueTo(subject pkix.RDNSequence) string {
	a.t.Helper()
	der, err := asn1.Marshal(subject)
	if err != nil {
		a.t.Fatal(err)
	}
	certificate, key := a.sign(&x509.Certificate{
		RawSubject:  der,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"localhost"},
	})
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		a.t.Fatal(err)
	}
	return File(a.t, string(slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))))
}

// Trusted configures a client that trusts the authority and no other.
func (a *Authority) Trusted() *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(a.certificate)
	return config
}

// sign makes a key and its certificate. The authority's first signs itself.
func (a *Authority) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	a.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		a.t.Fatal(err)
	}
	parent, signer := a.certificate, a.key
	if parent == nil {
		parent, signer = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	signed, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		a.t.Fatal(err)
	}
	certificate, err := x509.ParseCertificate(signed)
	if err != nil {
		a.t.Fatal(err)
	}
	return certificate, key
}
