package process

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"quipu/fuzz/harness"
)

func awaitAudited(t *testing.T, path string, phrases ...string) {
	t.Helper()
	harness.Eventually(t, "a line in the audit log", func() error {
		if harness.Audited(t, path, phrases...) == 0 {
			return fmt.Errorf("none has %q", phrases)
		}
		return nil
	})
}

func TestOnlyAGoodTokenGetsInAndNoneIsLogged(t *testing.T) {
	t.Parallel()
	issuer, audit := harness.NewIssuer(t, time.Hour), filepath.Join(t.TempDir(), "audit")
	cluster := harness.NewSecured(t, 1, append(issuer.Settings(), "audit.log.file="+audit)...)
	node, site := cluster.Nodes[0], cluster.Sites()[0]
	node.Flags = append(node.Flags, "--verbose")
	site.URL, site.Transport = strings.Replace(site.URL, "http", "https", 1), &http.Transport{TLSClientConfig: cluster.Keys.Authority.Trusted()}
	cluster.StartAll()
	cluster.Quipu("", "acl", "allow", "shop", "create", "--topic", "orders").OK()
	var tokens []string
	with := func(token string, args ...string) *harness.Process {
		tokens = append(tokens, token)
		return cluster.Quipu("", append(args, "--token-file", harness.File(t, "\ufeff"+token+" \r\n"))...)
	}
	bearing := func(token string) harness.Site {
		site.Prepare = func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) }
		return site
	}

	large := issuer.Token("shop", time.Hour, map[string]any{"groups": strings.Repeat("a-group ", 2500)})
	with(large, "topic", "create", "orders").OK()
	with(large, "topic", "create", "salaries").Fails(1, "User:shop is not allowed CREATE")
	with(large, "topic", "list", "--user", "admin").Fails(2, "not both")
	bearing(large).Expect("/topics", http.StatusOK, "User:shop")
	bearing(large).Expect("/metrics", http.StatusForbidden)
	site.As("", large).Expect("/topics", http.StatusOK, "User:shop")
	if err := cluster.ClientAs(oauth.Auth{Token: large}.AsMechanism(), kgo.MaxVersions(bareSASL())).Ping(harness.Context(t)); err != nil {
		t.Errorf("with SaslHandshake version 0: %v", err)
	}
	claims := strings.Split(large, ".")[1]
	for cause, token := range map[string]string{
		"has expired":      issuer.Token("shop", -time.Second, nil),
		"another issuer":   issuer.Token("shop", time.Hour, map[string]any{"iss": "them"}),
		"another audience": issuer.Token("shop", time.Hour, map[string]any{"aud": "mail"}),
		"is not signed":    "eyJhbGciOiJub25lIn0." + claims + ".",
		"names no user":    issuer.Token("", time.Hour, nil),
	} {
		with(token, "topic", "list").Fails(1, cause)
		bearing(token).Expect("/topics", http.StatusUnauthorized, cause)
		awaitAudited(t, audit, `"login_refused"`, `"listener":"http"`, cause)
	}

	issuer.Rotate()
	renewed := issuer.Token("shop", time.Hour, nil)
	with(renewed, "topic", "list").OK()
	with(large, "topic", "list").Fails(1, "signed by a key that is not at")
	issuer.Close()
	with(large, "topic", "list").Fails(1, "the token is signed by")
	with(renewed, "topic", "list").OK()

	node.Stop()
	for _, phrases := range [][]string{
		{`"change"`, `"principal":"User:admin"`, `"api":"CreateACLs"`, `"outcome":"done"`, `"principal":"User:shop"`, `"operation":"CREATE"`},
		{`"change"`, `"principal":"User:shop"`, `"api":"CreateTopics"`, `"outcome":"done"`, `"topic":"orders"`},
		{`"denied"`, `"principal":"User:shop"`, `"resource":"salaries"`},
		{`"denied"`, `"principal":"User:shop"`, `"operation":"DESCRIBE"`, `"resource_type":"CLUSTER"`},
		{`"login"`, `"principal":"User:shop"`, `"listener":"http"`},
	} {
		awaitAudited(t, audit, phrases...)
	}
	for _, token := range tokens {
		if part := strings.Split(token, ".")[1][:40]; strings.Contains(node.Process().Stderr(), part) || harness.Audited(t, audit, part) > 0 {
			t.Errorf("a log has %s", part)
		}
	}
}

func TestEachListenerHasItsOwnAudienceAndSessions(t *testing.T) {
	t.Parallel()
	issuer, audit, port := harness.NewIssuer(t, time.Hour), filepath.Join(t.TempDir(), "audit"), harness.Ports(t, 2)
	inside, outside := harness.Address(port), harness.Address(port+1)
	args := []string{"serve", "--data", t.TempDir()}
	for _, setting := range append(issuer.Settings(), "audit.log.file="+audit, "listeners=IN://"+inside+",OUT://"+outside,
		"listener.security.protocol.map=IN:SASL_PLAINTEXT,OUT:SASL_PLAINTEXT",
		"listener.name.out.oauthbearer.sasl.oauthbearer.expected.audience=partners", "listener.name.out.oauthbearer.connections.max.reauth.ms=60000") {
		args = append(args, "--set", setting)
	}
	harness.Spawn(t, "the node", harness.Command(t, args...)).AwaitOutput("is serving")
	list := func(address, audience string) *harness.Process {
		token := harness.File(t, issuer.Token("shop", time.Hour, map[string]any{"aud": audience}))
		return harness.Run(t, "", harness.Command(t, "topic", "list", "--brokers", address, "--token-file", token))
	}
	list(inside, harness.Audience).OK()
	list(inside, "partners").Fails(1, "another audience")
	list(outside, harness.Audience).Fails(1, "another audience")
	list(outside, "partners").OK()
	awaitAudited(t, audit, `"listener":"OUT"`, `"session_ms":60000`)
	same(t, "short sessions inside", 0, harness.Audited(t, audit, `"listener":"IN"`, `"session_ms":60000`))
}

func bareSASL() *kversion.Versions {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.SASLHandshake.Int16(), 0)
	return versions
}

func TestClientsOutliveATokenOnlyIfTheyGetAnother(t *testing.T) {
	t.Parallel()
	const life = 4 * time.Second
	issuer, audit := harness.NewIssuer(t, life), filepath.Join(t.TempDir(), "audit")
	cluster := harness.StartSecured(t, 1, append(issuer.Settings(), "audit.log.file="+audit, "allow.everyone.if.no.acl.found=true")...)
	cluster.CreateTopic("events", 1)
	ctx, file := harness.Context(t), harness.File(t, issuer.Token("worker", life, nil))
	write := func(client *kgo.Client, value string) {
		if err := client.ProduceSync(ctx, &kgo.Record{Topic: "events", Value: []byte(value)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	var renewals sync.WaitGroup
	t.Cleanup(renewals.Wait)
	renewals.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(200 * time.Millisecond) {
			if err := os.WriteFile(file, []byte(issuer.Token("worker", life, nil)), 0o600); err != nil {
				t.Error(err)
			}
		}
	})
	worker := harness.Spawn(t, "the worker", harness.Command(t, "process", "events", "--group", "g", "--brokers", cluster.Brokers(),
		"--tls-ca", cluster.Keys.Authority.File, "--token-file", file, "--", "sh", "-c", "cat >&2"))
	renewing := cluster.ClientAs(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		return oauth.Auth{Token: issuer.Token("renewing", life, nil)}, nil
	}))
	token := issuer.Token("once", life, nil)
	once := oauth.Auth{Token: token}.AsMechanism()
	consume := harness.Command(t, "consume", "events", "--brokers", cluster.Brokers(), "--tls-ca", cluster.Keys.Authority.File)
	consume.Env = append(consume.Env, "QUIPU_TOKEN="+token)
	consumer := harness.Spawn(t, "the consumer", consume)
	stale := cluster.ClientAs(once, kgo.ConsumeTopics("events"), kgo.FetchMaxWait(time.Minute))
	old := cluster.ClientAs(once, kgo.ConsumeTopics("events"), kgo.FetchMaxWait(time.Minute), kgo.MaxVersions(bareSASL()))
	write(renewing, "early")
	for _, client := range []*kgo.Client{stale, old} {
		same(t, "what is read in time", 1, client.PollFetches(ctx).NumRecords())
	}
	for end := time.Now().Add(life); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if err := renewing.Ping(ctx); err != nil {
			t.Fatal(err)
		}
	}
	write(renewing, "late")
	worker.AwaitOutput("late")
	consumer.AwaitOutput(harness.Size("early", "the token has expired")) // the notice takes some seconds
	if err := stale.Ping(ctx); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("with an expired token: %v", err)
	}
	for _, client := range []*kgo.Client{stale, old} {
		brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		same(t, "what is read after the token's end", 0, client.PollFetches(brief).NumRecords())
		cancel()
	}
	awaitAudited(t, audit, `"login"`, `"User:renewing"`, `"reauthentication":true`)
	awaitAudited(t, audit, `"login"`, `"User:worker"`, `"reauthentication":true`)
	awaitAudited(t, audit, `"session_ended"`, `"User:once"`)
}

func TestMappingRulesNameACertificatesUser(t *testing.T) {
	t.Parallel()
	clients, audit := harness.NewAuthority(t, "clients"), filepath.Join(t.TempDir(), "audit")
	cluster := harness.StartSecured(t, 1, "ssl.client.auth=requested", "ssl.truststore.location="+clients.File, "audit.log.file="+audit,
		`ssl.principal.mapping.rules=RULE:^CN=app-(\w+),O=tests$/$1/L`)
	cluster.Quipu("", "acl", "allow", "shop", "create", "--topic", "orders").OK()
	create := func(certificate, topic string) *harness.Process {
		return bare(t, cluster, "", "topic", "create", topic, "--tls-ca", cluster.Keys.Authority.File, "--tls-cert", certificate)
	}
	unmapped := create(clients.Issue("shop"), "orders")
	create(harness.NewAuthority(t, "others").Issue("app-Shop"), "orders").Fails(1)
	unmapped.Fails(1, "hangs up")
	create(clients.Issue("app-Shop"), "orders").OK()
	create(clients.Issue("app-Shop"), "salaries").Fails(1, "User:shop is not allowed")
	awaitAudited(t, audit, `"login"`, `"principal":"User:shop"`, `"subject":"CN=app-Shop,O=tests"`)
	awaitAudited(t, audit, `"login_refused"`, `"mechanism":"certificate"`, "unknown authority")
}

func TestANodeDoesNotStartWithUnsafeOrBrokenLoginSettings(t *testing.T) {
	t.Parallel()
	const url = "sasl.oauthbearer.jwks.endpoint.url="
	issuer := harness.NewIssuer(t, time.Hour)
	for setting, cause := range map[string]string{
		"sasl.oauthbearer.expected.audience=":  "also needs sasl.oauthbearer.expected.audience",
		"sasl.oauthbearer.expected.issuer=":    "also needs sasl.oauthbearer.expected.issuer",
		"sasl.enabled.mechanisms=PLAIN":        "OAUTHBEARER",
		url + "file://" + harness.File(t, "{"): "not a JSON Web Key Set",
		"audit.log.file=" + t.TempDir():        "audit.log.file",
		"ssl.principal.mapping.rules=RULE:a":   "RULE:pattern/replacement/",
	} {
		node := harness.New(t, 1, "sasl.enabled.mechanisms=OAUTHBEARER", url+issuer.URL+"/keys", "sasl.oauthbearer.expected.issuer=us",
			"sasl.oauthbearer.expected.audience=quipu", setting).Nodes[0]
		node.Launch()
		node.Refuses(cause)
	}
}
