package worker_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/node/worker"
)

// The worker's promises are tested on real processes, in fuzz/workers.

func succeed(context.Context, *worker.Message) error { return nil }

func TestAWrongConfigIsRefusedBeforeAnyContact(t *testing.T) {
	for phrase, spoil := range map[string]func(*worker.Config){
		"needs brokers":            func(c *worker.Config) { c.Group = "" },
		"there is no mode 7":       func(c *worker.Config) { c.Mode = 7 },
		"cannot be negative":       func(c *worker.Config) { c.Backoff = -1 },
		"its own dead-letter":      func(c *worker.Config) { c.Topics = []string{"dlq.g"} },
		"cannot be a topic's name": func(c *worker.Config) { c.DeadLetterTopic = "a b" },
		"needs an ID function":     func(c *worker.Config) { c.Dedupe = &worker.Dedupe{} },
		"a topic of its own":       func(c *worker.Config) { c.Dedupe = &worker.Dedupe{ID: worker.KeyID, Topic: "t"} },
		"a transactional id":       func(c *worker.Config) { c.ClientOptions = []kgo.Opt{kgo.TransactionalID("x")} },
	} {
		config := worker.Config{Brokers: []string{"127.0.0.1:0"}, Group: "g", Topics: []string{"t"}}
		spoil(&config)
		if err := worker.Run(t.Context(), config, succeed); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("want an error that says %q, got: %v", phrase, err)
		}
	}
}

func login(user, password string) kgo.Opt {
	return kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
}

// startSecuredBroker takes only TLS and SCRAM. Its own clients are the admin's.
func startSecuredBroker(t *testing.T) (b *broker, encrypted kgo.Opt) {
	lender := httptest.NewTLSServer(http.NotFoundHandler()) // of a certificate for loopback
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	check(err)
	keystore, password := filepath.Join(t.TempDir(), "keystore"), filepath.Join(t.TempDir(), "password")
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})
	check(os.WriteFile(keystore, append(chain, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	check(os.WriteFile(password, []byte("the admin's password"), 0o600))
	trusted := x509.NewCertPool()
	trusted.AddCert(lender.Certificate())
	encrypted = kgo.DialTLSConfig(&tls.Config{RootCAs: trusted})
	b = startBrokerWith(map[string]string{"ssl.keystore.location": keystore, "sasl.enabled.mechanisms": "SCRAM-SHA-256", "first.admin.password.file": password},
		encrypted, login("admin", "the admin's password"))
	t.Cleanup(b.stop)
	return b, encrypted
}

func TestAWorkerLogsInOverTLSAndNeedsOnlyTheDocumentedRights(t *testing.T) {
	b, encrypted := startSecuredBroker(t)
	b.write("in", "good", "bad", "last")
	admin := kadm.NewClient(b.client())
	defer admin.Close()
	_, err := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "w", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "the worker's password"}})
	check(err)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	config := worker.Config{
		Brokers: b.addresses, Group: "g", Topics: []string{"in"}, Mode: worker.ExactlyOnce, Attempts: 1,
		Dedupe: &worker.Dedupe{ID: func(r *kgo.Record) string { return string(r.Value) }}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}

	config.ClientOptions = []kgo.Opt{encrypted, login("w", "a wrong password")}
	if err := worker.Run(ctx, config, succeed); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("with a wrong password the worker ended with: %v", err)
	}
	config.ClientOptions = []kgo.Opt{encrypted, login("w", "the worker's password")}
	if err := worker.Run(ctx, config, succeed); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("with no rights the worker ended with: %v", err)
	}

	for _, right := range []*kadm.ACLBuilder{
		kadm.NewACLs().Groups("g").Topics("in", "dedupe.g").Operations(kadm.OpRead).ResourcePatternType(kadm.ACLPatternLiteral),
		kadm.NewACLs().Topics("out", "dlq.g", "dedupe.g").Operations(kadm.OpWrite, kadm.OpCreate).ResourcePatternType(kadm.ACLPatternLiteral),
		kadm.NewACLs().TransactionalIDs("worker.g-").Operations(kadm.OpWrite).ResourcePatternType(kadm.ACLPatternPrefixed),
	} {
		_, err := admin.CreateACLs(ctx, right.Allow("User:w"))
		check(err)
	}
	if err := worker.Run(ctx, config, func(_ context.Context, m *worker.Message) error {
		switch m.Emit(&kgo.Record{Topic: "out", Value: m.Value}); string(m.Value) {
		case "bad":
			return errors.New("bad")
		case "last":
			stop()
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	if outputs, letters := b.read("out", 2), b.read("dlq.g", 1); string(outputs[1].Value) != "last" || string(letters[0].Value) != "bad" {
		t.Errorf("the second output is %q, and the dead letter %q", outputs[1].Value, letters[0].Value)
	}
}
