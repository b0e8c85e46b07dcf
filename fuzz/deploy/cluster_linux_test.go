package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/fuzz/harness"
)

// probe is the kubelet's, which checks no certificate.
func (e *engine) probe(url string) error {
	site := harness.NewSite(e.t, url)
	site.Transport = &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext:     func(ctx context.Context, _, address string) (net.Conn, error) { return e.host.dial(ctx, address) },
	}
	if status, body := site.Get(""); status != http.StatusOK {
		return fmt.Errorf("%s: %d %s", url, status, body)
	}
	return nil
}

func (d *deployment) secret(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(d.secrets, name))
	check(t, err)
	return content
}

// outsideDialer reaches only what the manifest publishes, and trusts only the authority that make-secrets has made.
func (d *deployment) outsideDialer(e *engine) func(ctx context.Context, network, address string) (net.Conn, error) {
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(d.secret(e.t, "ca.pem"))
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		to, published := d.published[address]
		if !published {
			e.t.Errorf("a client outside is sent to %s", address)
			return nil, fmt.Errorf("%s is not published", address)
		}
		conn, err := e.host.dial(ctx, to.node.port(to.number))
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(address)
		return tls.Client(conn, &tls.Config{RootCAs: trusted, ServerName: host}), nil
	}
}

func (d *deployment) awaitReady(nodes ...*container) {
	for _, node := range nodes {
		node.process.Await("its probes to pass", func() error { return d.ready(node) })
	}
}

// runDeployment starts the first three nodes, and uses the cluster from inside and from outside, across restarts.
// It returns the container of the client inside.
func runDeployment(t *testing.T, e *engine, d *deployment) (inside *container) {
	nodes := d.nodes[:3]
	inside = &container{names: []string{"application"}, secrets: nodes[0].secrets, env: map[string]string{"QUIPU_BROKERS": d.inside}}
	for _, name := range []string{"QUIPU_TLS_CA", "QUIPU_USER", "QUIPU_PASSWORD_FILE"} {
		inside.env[name] = nodes[0].env[name]
	}
	e.create(append(d.nodes, inside)...)
	e.start(nodes[0])
	nodes[0].process.Await("its HTTP port", func() error { return e.probe("https://" + nodes[0].port(9644) + "/healthz") })
	if err := d.ready(nodes[0]); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("the probes of a node that has no cluster yet give %v", err)
	}
	e.start(nodes[1])
	e.start(nodes[2])
	d.awaitReady(nodes...)
	e.exec(nodes[0], "", "quipu", "node", "list", "--wait").OK()
	e.exec(inside, "", "quipu", "topic", "create", "orders", "--partitions", "3").OK()

	password := strings.TrimSpace(string(d.secret(t, "admin.password")))
	options := []kgo.Opt{
		kgo.SeedBrokers(d.outside), kgo.Dialer(d.outsideDialer(e)), kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}
	outside, err := kgo.NewClient(append(options, kgo.SASL(scram.Auth{User: "admin", Pass: password}.AsSha512Mechanism()))...)
	check(t, err)
	defer outside.Close()
	write := func() {
		check(t, outside.ProduceSync(harness.Context(t), &kgo.Record{Partition: 0}, &kgo.Record{Partition: 1}, &kgo.Record{Partition: 2}).FirstErr())
	}
	write()
	restarted := nodes[:harness.Size(1, 3)]
	for _, node := range restarted {
		e.stop(node)
		write()
		e.start(node)
		d.awaitReady(node)
		if _, err := os.Stat(filepath.Join(node.root, node.volume, "logs")); err != nil {
			t.Errorf("the data is not on the volume: %v", err)
		}
		if log := node.process.Stderr(); strings.Contains(log, "ignoring a variable") {
			t.Errorf("a node warns of its variables:\n%s", log)
		}
	}
	if got := strings.Count(e.exec(inside, "", "quipu", "consume", "orders", "--exit-at-end").OK(), "\n"); got != 3+3*len(restarted) {
		t.Errorf("a client inside reads %d records after %d restarts", got, len(restarted))
	}

	stranger, err := kgo.NewClient(append(options, kgo.RequestRetries(0))...)
	check(t, err)
	defer stranger.Close()
	if stranger.Ping(harness.Context(t)) == nil {
		t.Error("a client outside gets in without a password")
	}
	e.exec(inside, "", "quipu", "topic", "list", "--password-file", filepath.Dir(inside.env["QUIPU_TLS_CA"])+"/peer.secret").Fails(1, "password")
	if err := e.probe("https://" + nodes[0].port(9644) + "/metrics"); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("/metrics without a login gives %v", err)
	}
	return inside
}

func TestTheComposeFileRunsAClusterForClientsInsideAndOutside(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	d := readCompose(t, e)
	runDeployment(t, e, d)

	// As README.md has it.
	password := e.exec(d.nodes[0], "", "quipu", "user", "create", "prometheus", "--generate").OK()
	e.exec(d.nodes[0], "", "quipu", "acl", "allow", "prometheus", "describe", "--cluster", "--topic", "*", "--group", "*").OK()
	for _, target := range scrapeTargets(t) {
		site := harness.NewSite(t, "https://"+target).As("prometheus", strings.TrimSpace(password))
		site.Transport = &http.Transport{DialTLSContext: d.outsideDialer(e)}
		site.Await("/metrics", http.StatusOK, `topic="orders"`)
	}
}

func TestTheStatefulSetRunsAClusterThatAFourthPodJoins(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	d := readKubernetes(t, e, 1)
	inside := runDeployment(t, e, d)
	e.start(d.nodes[3])
	d.awaitReady(d.nodes[3])
	e.exec(inside, "", "quipu", "rebalance").OK()
	if list := e.exec(inside, "", "quipu", "node", "list", "--wait").OK(); !strings.Contains(list, d.nodes[3].names[0]+":9092") || !strings.Contains(list, "\n0 ") {
		t.Errorf("node 0 or node 3 is missing:\n%s", list)
	}
}

func TestTheImageAloneIsOpenToOthersOnlyIfToldSo(t *testing.T) {
	t.Parallel()
	e := newEngine(t)
	lone, client := &container{names: []string{"lone"}, env: map[string]string{"QUIPU_LISTEN": ":9092"}}, &container{names: []string{"client"}}
	e.create(lone, client)
	e.start(lone)
	lone.process.Fails(1, "has no authentication", "--listen is from QUIPU_LISTEN")
	lone.env["QUIPU_ALLOW_ANONYMOUS"] = "true"
	e.start(lone)
	lone.process.AwaitOutput("serving at")
	e.exec(client, "hello\n", "quipu", "produce", "greetings", "--brokers", "lone:9092").OK()
	if got := e.exec(lone, "", "quipu", "consume", "greetings", "--exit-at-end").OK(); got != "hello\n" {
		t.Errorf("read %q", got)
	}
	e.stop(lone)
}
