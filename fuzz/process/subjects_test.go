package process

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

var alice = pkix.RDNSequence{
	{{Type: asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}, Value: asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("org")}}},
	{{Type: asn1.ObjectIdentifier{2, 5, 4, 5}, Value: "7"}, {Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: "Alïce; A"}},
	{{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("a@b")}}},
}

const (
	aliceByJava         = `1.2.840.113549.1.9.1=#1603614062,2.5.4.5=#130137+CN=Alïce\; A,DC=org`
	aliceByOpenSSL      = `emailAddress=a@b,CN=Al\C3\AFce\; A+serialNumber=7,DC=org`
	aliceByFirstRelease = `1.2.840.113549.1.9.1=#0c03614062,SERIALNUMBER=7+CN=Alïce\; A,0.9.2342.19200300.100.1.25=#13036f7267`
)

// certified is a secured node that also knows clients by their certificates.
type certified struct {
	*harness.Cluster
	t       *testing.T
	clients *harness.Authority
	site    harness.Site
}

func startCertified(t *testing.T, settings ...string) certified {
	t.Parallel()
	clients := harness.NewAuthority(t, "clients")
	cluster := harness.NewSecured(t, 1, append(settings, "ssl.client.auth=requested", "ssl.truststore.location="+clients.File)...)
	site := harness.NewSite(t, strings.Replace(cluster.Sites()[0].URL, "http:", "https:", 1))
	cluster.StartAll()
	return certified{cluster, t, clients, site}
}

func (c certified) produce(certificate, topic string) *harness.Process {
	return bare(c.t, c.Cluster, "a\n", "produce", topic, "--tls-ca", c.Keys.Authority.File, "--tls-cert", certificate)
}

func (c certified) metricsStatus(certificate string) int {
	identity, err := tls.LoadX509KeyPair(certificate, certificate)
	if err != nil {
		c.t.Fatal(err)
	}
	c.site.Transport = &http.Transport{TLSClientConfig: c.Keys.Authority.Trusted()}
	c.site.Transport.TLSClientConfig.Certificates = []tls.Certificate{identity}
	status, _ := c.site.Get("/metrics")
	return status
}

func reversed(subject pkix.RDNSequence) pkix.RDNSequence {
	subject = slices.Clone(subject)
	slices.Reverse(subject)
	return subject
}

func TestACLsApplyToACertificateAndAreListedAndRemovedByEachSpelling(t *testing.T) {
	c := startCertified(t)
	hers, another := c.clients.IssueTo(alice), c.clients.IssueTo(reversed(alice))
	spellings := []string{aliceByJava, aliceByOpenSSL, aliceByFirstRelease}
	for i, spelling := range spellings {
		topic, other := fmt.Sprint("t", i), spellings[(i+1)%len(spellings)]
		c.CreateTopic(topic, 1)
		c.Quipu("", "acl", "allow", spelling, "write,describe", "--topic", topic, "--cluster").OK()
		c.produce(hers, topic).OK()
		c.produce(another, topic).Fails(1, "AUTHORIZATION_FAILED")
		same(t, "/metrics, allowed", []int{200, 403}, []int{c.metricsStatus(hers), c.metricsStatus(another)})

		c.Quipu("", "acl", "remove", other).OK()
		c.Quipu("", "acl", "allow", "*", "write,describe", "--topic", topic, "--cluster").OK()
		c.Quipu("", "acl", "deny", spelling, "all", "--topic", topic, "--cluster").OK()
		c.produce(hers, topic).Fails(1, "AUTHORIZATION_FAILED")
		c.produce(another, topic).OK()
		same(t, "/metrics, denied", []int{403, 200}, []int{c.metricsStatus(hers), c.metricsStatus(another)})

		type row struct{ Principal string }
		same(t, "listed as it was written", []row{{"User:*"}, {"User:" + spelling}}, decodeLines[row](t, c.Quipu("", "acl", "list", other, "--cluster", "--json").OK()))
		same(t, "removed", 2, len(decodeLines[row](t, c.Quipu("", "acl", "remove", other, "--json").OK())))
		c.produce(hers, topic).OK()
		c.Quipu("", "acl", "remove", "*").OK()
	}
	bare(t, c.Cluster, "", "acl", "list", "--tls-ca", c.Keys.Authority.File, "--tls-cert", hers).Fails(1, "User:"+aliceByJava+" is not allowed")
	c.Quipu("", "acl", "deny", "CN=Doe, John", "all", "--cluster").Fails(0, "No certificate has this subject", "needs a backslash")
}

func TestASuperUsersSubjectGivesNothingToAUserWhoIsNamedLikeIt(t *testing.T) {
	c := startCertified(t, "super.users=User:"+aliceByOpenSSL+";User:CN=Doe, John")
	hers := c.clients.IssueTo(alice)
	c.CreateTopic("orders", 1)
	c.Quipu("secret", "user", "create", aliceByJava).OK()
	c.produce(hers, "orders").OK()
	same(t, "/metrics", []int{200, 403}, []int{c.metricsStatus(hers), c.metricsStatus(c.clients.IssueTo(reversed(alice)))})
	c.Quipu("a\n", as(t, aliceByJava, "secret", "produce", "orders")...).Fails(1, "AUTHORIZATION_FAILED")

	c.Quipu("secret", "user", "create", "cn=shop,o=tests").OK()
	c.Quipu("", "acl", "allow", "cn=shop,o=tests", "write", "--topic", "orders").OK()
	c.Quipu("a\n", as(t, "cn=shop,o=tests", "secret", "produce", "orders")...).OK()
	c.produce(c.clients.Issue("shop"), "orders").Fails(1, "AUTHORIZATION_FAILED")
	c.Nodes[0].Process().AwaitOutput(`can only be a user's name" principal="User:CN=Doe, John"`)
}
