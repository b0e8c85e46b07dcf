package process

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/fuzz/harness"
)

var routes = []string{
	"/", "/topics", "/topics/orders", "/topics/orders/records", "/groups", "/groups?id=billing", "/dead-letters",
	"/metrics", "/healthz", "/readyz", "/static/console.css",
}

func TestTheHTTPPortRefusesWhatItShould(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1)
	site, node := cluster.Sites()[0], cluster.Node(1)
	node.Flags = append(node.Flags, "--http-host", "quipu.test")
	cluster.StartAll()
	cluster.CreateTopic("orders", 1)
	commitOffset(t, cluster.Admin(), "billing", "orders", 0)
	for host, status := range map[string]int{
		"localhost:1": 200, "[::1]:9644": 200, "QUIPU.test.": 200, "other.test": 403, "localhost.other.test": 403, "127.0.0.1.other.test": 403,
	} {
		named := site
		named.Prepare = func(r *http.Request) { r.Host = host } // the connection still goes to loopback
		for _, route := range routes {
			named.Expect(route, status)
		}
	}
	posting := site
	posting.Prepare = func(r *http.Request) { r.Method = http.MethodPost }
	posting.Expect("/topics", http.StatusMethodNotAllowed)
	for path, status := range map[string]int{
		"/nowhere": 404, "/static/..%2fconsole.go": 404, "/topics/absent": 404, "/groups?id=absent": 404, "/topics/orders/records?partition=1": 404,
		"/topics/orders/records?offset=x": 400, "/topics/orders/records?partition=-1": 400, "/topics?page=99999999999999999999": 400,
		"/topics/orders/records?offset=4000000000000000000": 200, "/topics?page=4000000000000000000": 200, "/groups?q=%00": 200,
	} {
		site.Expect(path, status)
	}

	for range 300 {
		silent, err := net.Dial("tcp", strings.TrimPrefix(site.URL, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = silent.Close() })
	}
	site.Expect("/healthz", http.StatusOK)
	node.Stop()

	for phrase, flags := range map[string][]string{
		"--allow-anonymous": {"--http", fmt.Sprintf("0.0.0.0:%d", harness.Ports(t, 1))},
		"--http must be":    {"--http", "9644"},
		"also needs --http": {"--http-host", "a"},
		"without a scheme":  {"--http", "127.0.0.1:0", "--http-host", "http://a"},
	} {
		expectOneLine(t, launch(t, append([]string{"serve", "--data", t.TempDir(), "--listen", node.Address}, flags...)...), phrase)
	}
}

func TestTheHTTPPortObeysUsersAndACLs(t *testing.T) {
	t.Parallel()
	file := harness.File(t, "the first password\n")
	cluster := harness.New(t, 1, "sasl.enabled.mechanisms=SCRAM-SHA-256", "first.admin.password.file="+file, "connection.failed.authentication.delay.ms=0")
	site := cluster.Sites()[0]
	root, bob := site.As("admin", "the first password"), site.As("bob", "b")
	cluster.Node(1).Launch()
	root.Await("/readyz", http.StatusOK)
	client := cluster.Client(kgo.SASL(scram.Auth{User: "admin", Pass: "the first password"}.AsSha256Mechanism()))
	admin, ctx := kadm.NewClient(client), harness.Context(t)
	check := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(admin.CreateTopics(ctx, 1, 1, nil, "orders", "dlq.private"))
	check(admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "bob", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "b"}}))
	for _, topic := range []string{"orders", "dlq.private"} {
		letter := &kgo.Record{Topic: topic, Value: []byte("the value"), Headers: []kgo.RecordHeader{{Key: "__dlq.errors.topic", Value: []byte("t")}}}
		check(client.ProduceSync(ctx, letter).First())
		commitOffset(t, admin, "billing", topic, 0)
	}
	commitOffset(t, admin, "private", "orders", 0)
	for _, route := range routes {
		root.Expect(route, http.StatusOK)
		for _, intruder := range []harness.Site{site, site.As("admin", "wrong"), site.As("nobody", "b"), site.As("", "")} {
			if route == "/healthz" || route == "/readyz" {
				intruder.Expect(route, http.StatusOK)
			} else {
				intruder.Expect(route, http.StatusUnauthorized)
			}
		}
	}
	root.Expect("/dead-letters", http.StatusOK, "dlq.private", "the value")

	neverShows := func(words ...string) {
		t.Helper()
		for _, route := range routes {
			_, body := bob.Get(route)
			for _, word := range words {
				if strings.Contains(body, word) {
					t.Errorf("%s shows %q to a user who may not see it", route, word)
				}
			}
		}
	}
	allow := func(acl *kadm.ACLBuilder, operation kadm.ACLOperation) {
		t.Helper()
		check(admin.CreateACLs(ctx, acl.Allow("User:bob").ResourcePatternType(kadm.ACLPatternLiteral).Operations(operation)))
	}
	neverShows("private", "orders", "billing", "the value", "quipu_", " free<")
	for _, route := range []string{"/metrics", "/topics/orders", "/topics/absent", "/groups?id=billing", "/groups?id=absent"} {
		bob.Expect(route, http.StatusForbidden)
	}
	allow(kadm.NewACLs().Topics("orders").Groups("billing").Clusters(), kadm.OpDescribe)
	neverShows("private", "the value", "__consumer")
	bob.Expect("/metrics", http.StatusOK, `quipu_group_lag{group="billing",topic="orders",partition="0"} 1`)
	bob.Expect("/groups", http.StatusOK, "<b>1</b>")
	root.Expect("/groups?q=billing", http.StatusOK, "<b>2</b>")
	bob.Expect("/topics/orders/records", http.StatusForbidden)
	allow(kadm.NewACLs().Topics("orders"), kadm.OpRead)
	bob.Expect("/topics/orders/records", http.StatusOK, "the value")
	check(admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: "bob", Mechanism: kadm.ScramSha256}}, nil))
	bob.Expect("/topics/orders/records", http.StatusUnauthorized)
}

func TestTheRecordBrowserPagesThroughAnyLogWithinBounds(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1)
	site := cluster.Sites()[0]
	cluster.StartAll()
	cluster.CreateTopic("orders", 1, "max.message.bytes=30000000")
	cluster.Write("orders", numbered(120)...)
	var seen, want []string
	for link := "?offset=0"; link != ""; {
		body := site.Expect("/topics/orders/records"+link, http.StatusOK)
		seen, link = append(seen, regexp.MustCompile(`record \d+`).FindAllString(body, -1)...), ""
		if next := regexp.MustCompile(`rel="next" href="(.*?)"`).FindStringSubmatch(body); next != nil {
			link = strings.ReplaceAll(next[1], "&amp;", "&")
		}
	}
	for _, r := range numbered(120) {
		want = append(want, string(r.Value))
	}
	same(t, "the pages' records", want, seen)

	for _, c := range []struct {
		bytes int
		codec kgo.CompressionCodec
	}{{1 << 20, kgo.GzipCompression()}, {17 << 20, kgo.Lz4Compression()}, {17 << 20, kgo.NoCompression()}, {3, kgo.SnappyCompression()}} {
		client := cluster.Client(kgo.ProducerBatchMaxBytes(20<<20), kgo.ProducerBatchCompression(c.codec))
		if err := client.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Value: make([]byte, c.bytes)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	body := site.Expect("/topics/orders/records?offset=120", http.StatusOK, "1 MiB more", "inflates to more than 16 MiB", "a batch of 17 MiB", `<mark>\x00\x00\x00</mark>`)
	if len(body) > 20_000 {
		t.Errorf("the page has %d bytes", len(body))
	}
	site.Expect("/topics/orders/records?offset=120&alone", http.StatusOK, "768 KiB more")
}

func TestEachNodeOfALocalClusterHasAConsole(t *testing.T) {
	t.Parallel()
	port := harness.Ports(t, 107)
	cluster := launchCluster(t, t.TempDir(), port)
	urls := regexp.MustCompile(`http://\S+`).FindAllString(cluster.Stdout(), -1)
	same(t, "the number of consoles", 3, len(urls))
	for i, url := range urls {
		harness.NewSite(t, url).Expect("/", http.StatusOK, fmt.Sprintf("seen from node %d", i+1))
	}
	other := []string{"cluster", "--data", t.TempDir(), "--port", strconv.Itoa(port + 3), "--nodes", "1", "--http"}
	expectOneLine(t, launch(t, append(other, strings.TrimPrefix(urls[0], "http://"))...), "already in use", "--http")
	launch(t, append(other, "9644")...).Fails(2, "127.0.0.1:PORT")
}

func TestTheHTTPPortTakesTheClientPortsCertificates(t *testing.T) {
	t.Parallel()
	authority := harness.NewAuthority(t, "clients")
	for _, c := range []struct {
		clientAuth, mechanisms string
		// The statuses of /metrics with nothing, a super user's certificate, another user's, and an unknown authority's. 0 is a failed handshake.
		want []int
	}{
		{"required", "", []int{0, 200, 403, 0}},
		{"requested", "", []int{403, 200, 403, 0}},
		{"requested", "PLAIN", []int{401, 200, 403, 0}},
		{"required", "PLAIN", []int{0, 401, 401, 0}},
	} {
		cluster := harness.New(t, 1, "ssl.keystore.location="+authority.Issue("node"), "ssl.truststore.location="+authority.File,
			"ssl.client.auth="+c.clientAuth, "sasl.enabled.mechanisms="+c.mechanisms, "super.users=User:CN=root,O=tests")
		plain := cluster.Sites()[0]
		cluster.Node(1).Launch()
		cluster.Node(1).Process().AwaitOutput("serving at")
		var got []int
		for _, file := range []string{"", authority.Issue("root"), authority.Issue("bob"), harness.NewAuthority(t, "clients").Issue("root")} {
			site := harness.NewSite(t, strings.Replace(plain.URL, "http:", "https:", 1))
			site.Transport = &http.Transport{TLSClientConfig: authority.Trusted()}
			if identity, err := tls.LoadX509KeyPair(file, file); err == nil {
				site.Transport.TLSClientConfig.Certificates = []tls.Certificate{identity}
			}
			status, _ := site.Get("/metrics")
			got = append(got, status)
		}
		same(t, "ssl.client.auth="+c.clientAuth+" with mechanisms "+c.mechanisms, c.want, got)
		if status, _ := plain.Get("/metrics"); status != http.StatusBadRequest && status != 0 {
			t.Errorf("a request without TLS got status %d", status)
		}
		cluster.Node(1).Stop()
	}
}
