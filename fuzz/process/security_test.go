package process

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/fuzz/harness"
)

// as gives the flags with which a command logs in.
func as(t *testing.T, user, password string, args ...string) []string {
	return append(args, "--user", user, "--password-file", harness.File(t, "\ufeff"+password+" \r\n\r\n"))
}

// bare runs a command with no variable that would log it in.
func bare(t *testing.T, cluster *harness.Cluster, input string, args ...string) *harness.Process {
	t.Helper()
	return harness.Run(t, input, harness.Command(t, append(args, "--brokers", cluster.Brokers())...))
}

func fields(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestAUserDoesOnlyWhatItsACLsAllowAndKeepsThemThroughAFailover(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 3)
	cluster.CreateTopic("orders", 1)
	cluster.CreateTopic("salaries", 1)
	same(t, "creating", "Created user shop\n", cluster.Quipu("pä ss\r\n", "user", "create", "shop").OK())
	generated := strings.TrimSpace(cluster.Quipu("", "user", "create", "billing", "--generate").OK())
	shop := func(input string, args ...string) *harness.Process {
		return cluster.Quipu(input, as(t, "shop", "pä ss", args...)...)
	}
	billing := func(args ...string) *harness.Process {
		return cluster.Quipu("", as(t, "billing", generated, args...)...)
	}

	shop("a\n", "produce", "orders").Fails(1, "TOPIC_AUTHORIZATION_FAILED")
	cluster.Quipu("", "acl", "allow", "shop", "write", "--topic", "ord*").OK()
	cluster.Quipu("", "acl", "allow", "billing", "read", "--topic", "orders").OK()
	shop("a\n", "produce", "orders").OK()
	cluster.Quipu("", "acl", "allow", "shop", "create", "--topic", "ordinal*").OK()
	same(t, "creating", "created topic ordinals\n", shop("", "topic", "create", "ordinals").OK())
	shop("a\n", "produce", "ordinal-numbers").OK()
	shop("a\n", "produce", "salaries").Fails(1, "TOPIC_AUTHORIZATION_FAILED")
	shop("", "consume", "orders", "--from", "earliest", "--exit-at-end").Fails(1, "TOPIC_AUTHORIZATION_FAILED")
	shop("", "acl", "allow", "shop", "all", "--cluster").Fails(1, "User:shop is not allowed ALTER on the cluster")
	shop("", "user", "list").Fails(1, "CLUSTER_AUTHORIZATION_FAILED")
	if listed := shop("", "topic", "list").OK(); !strings.Contains(listed, "orders") || strings.Contains(listed, "salaries") {
		t.Errorf("shop sees:\n%s", listed)
	}
	billing("consume", "orders", "--group", "billing", "--from", "earliest", "--exit-at-end").Fails(1, "GROUP_AUTHORIZATION_FAILED")
	cluster.Quipu("", "acl", "allow", "billing", "read", "--group", "billing").OK()

	cluster.Leader("orders", 0).Kill()
	shop("b\n", "produce", "orders").OK()
	same(t, "what billing reads", "a\nb\n", billing("consume", "orders", "--group", "billing", "--from", "earliest", "--exit-at-end").OK())
	billing("topic", "describe", "orders").OK()
	cluster.StartAll()
	cluster.KillAll()
	cluster.StartAll()

	cluster.Quipu("", "acl", "deny", "*", "write", "--topic", "orders", "--host", "127.0.0.1").OK()
	shop("c\n", "produce", "orders").Fails(1, "TOPIC_AUTHORIZATION_FAILED")
	same(t, "the ACLs that bear on shop", "PRINCIPAL PERMISSION OPERATION RESOURCE NAME HOST User:* deny write topic orders 127.0.0.1 User:shop allow write topic ord* *",
		fields(cluster.Quipu("", "acl", "list", "shop", "--topic", "orders").OK()))
	cluster.Quipu("", "acl", "remove", "*", "--dry-run").OK()
	cluster.Quipu("", "acl", "remove", "*", "--topic", "ord*").Fails(1, "no ACL has exactly these names")
	same(t, "what is removed", 1, len(decodeLines[any](t, cluster.Quipu("", "acl", "remove", "*", "write", "--json").OK())))
	shop("c\n", "produce", "orders").OK()

	cluster.Quipu("other\n", "user", "passwd", "shop").OK()
	shop("", "topic", "list").Fails(1, "wrong user name or password")
	deleting := cluster.Quipu("", "user", "delete", "billing")
	deleting.Fails(0, "2 ACLs")
	billing("topic", "list").Fails(1, "wrong user name or password")
	same(t, "the users", "USER MECHANISMS admin SCRAM-SHA-256,SCRAM-SHA-512 shop SCRAM-SHA-256,SCRAM-SHA-512", fields(cluster.Quipu("", "user", "list").OK()))
}

func TestACommandThatCannotGetInSaysWhichFlagWouldHelp(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1, "sasl.enabled.mechanisms=SCRAM-SHA-256")
	trust, admin := []string{"--tls-ca", cluster.Keys.Authority.File}, as(t, harness.Admin, harness.AdminPassword)
	list := func(flags ...[]string) *harness.Process {
		return bare(t, cluster, "", append([]string{"topic", "list"}, slices.Concat(flags...)...)...)
	}
	plainText, anonymous := list(admin), list(trust) // these two keep trying for a second
	list(trust, admin).OK()
	list(admin, []string{"--tls"}).Fails(1, "--tls-ca")
	list(trust, as(t, harness.Admin, "guess")).Fails(1, "wrong user name or password")
	list(trust, admin, []string{"--mechanism", "plain"}).Fails(1, "does not offer")
	list(trust, admin, []string{"--mechanism", "kerberos"}).Fails(2, "--mechanism must be")
	list(trust, []string{"--user", "admin"}).Fails(2, "QUIPU_PASSWORD")
	list([]string{"--tls-ca", harness.File(t, "text")}).Fails(1, "--tls-ca", "not a PEM file")
	plainText.Fails(1, "may need --tls")
	anonymous.Fails(1, "may need --user")

	cluster.Quipu("x\n", "user", "create", "admin").Fails(1, "exists already")
	cluster.Quipu("x\n", "user", "passwd", "nobody").Fails(1, "does not exist")
	cluster.Quipu(" spaced \n", "user", "create", "bob").Fails(1, "spaces at its start or end")
	cluster.Quipu("", "user", "create", "bob").Fails(1, "must hold a password")
	cluster.Quipu("", "user", "delete", "admin").Fails(2, "--force")
	cluster.Quipu("", "acl", "allow", "bob", "write", "--group", "g").Fails(2, "no such operation")
	cluster.Quipu("", "acl", "allow", "bob", "read").Fails(2, "name a resource")
	cluster.Quipu("", "acl", "deny", "bob", "read", "--topic", "*.eu").Fails(2, "can only end a name")
	cluster.Quipu("", "acl", "deny", "bob", "read", "--topic", "t", "--host", "example.test").Fails(2, "IP address")
}

func TestFranzGoWorksOverTLSWithEachMechanismAndNoSecretIsKeptOrShown(t *testing.T) {
	t.Parallel()
	const password, guess = "bobs-own-password", "a-wrong-password"
	cluster := harness.NewSecured(t, 1)
	node := cluster.Nodes[0]
	node.Flags = append(node.Flags, "--verbose")
	cluster.StartAll()
	cluster.CreateTopic("events", 1)
	cluster.Quipu(password, "user", "create", "bob").OK()
	cluster.Quipu("", "acl", "allow", "bob", "read,write", "--topic", "events", "--group", "g", "--transactional-id", "bob-*").OK()
	mechanisms := func(user, password string) []sasl.Mechanism {
		salted := scram.Auth{User: user, Pass: password}
		return []sasl.Mechanism{salted.AsSha256Mechanism(), salted.AsSha512Mechanism(), plain.Auth{User: user, Pass: password}.AsMechanism()}
	}
	ctx, large := harness.Context(t), bytes.Repeat([]byte("0123456789"), 90_000)
	for _, mechanism := range mechanisms("bob", password) {
		client := cluster.ClientAs(mechanism, kgo.TransactionalID("bob-1"), kgo.ProducerBatchCompression(kgo.NoCompression()))
		if err := errors.Join(client.BeginTransaction(), client.ProduceSync(ctx, &kgo.Record{Topic: "events", Value: large}).FirstErr(),
			client.EndTransaction(ctx, kgo.TryCommit)); err != nil {
			t.Errorf("%s: %v", mechanism.Name(), err)
		}
	}
	records := cluster.Read("events", kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if len(records) != 3 || !bytes.Equal(records[2].Value, large) {
		t.Errorf("read %d records, or a changed one", len(records))
	}
	// A password may also be typed where the name belongs.
	for _, mechanism := range slices.Concat(mechanisms(password, guess), mechanisms("bob", guess)) {
		if err := cluster.ClientAs(mechanism).Ping(ctx); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("%s with a wrong password: %v", mechanism.Name(), err)
		}
	}
	described, err := cluster.Admin().DescribeBrokerConfigs(ctx, 1)
	if err != nil || len(described[0].Configs) == 0 {
		t.Fatal(described, err)
	}
	var settings strings.Builder
	for _, setting := range described[0].Configs {
		fmt.Fprintln(&settings, setting.Key, setting.MaybeValue())
	}
	node.Stop()
	refused := harness.Run(t, "", harness.Command(t, "serve", "--data", t.TempDir(), "--set", "ssl.key.password="+guess))
	refused.Fails(1, "ssl.key.password")

	places := map[string]string{"the log": node.Process().Stderr(), "DescribeConfigs": settings.String(), "a refusal": refused.Stderr()}
	if !strings.Contains(places["the log"], "refused a login") {
		t.Error("the log does not tell of the failed logins")
	}
	err = filepath.WalkDir(node.Data, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			places[path] = string(content)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for place, content := range places {
		for _, secret := range []string{password, guess, harness.AdminPassword, harness.PeerSecret, "PRIVATE KEY"} {
			if strings.Contains(content, secret) {
				t.Errorf("%s holds %q", place, secret)
			}
		}
	}
}

func TestACertificateIsAnIdentity(t *testing.T) {
	t.Parallel()
	authority := harness.NewAuthority(t, "ours")
	cluster := harness.New(t, 1, "ssl.keystore.location="+authority.Issue("node"), "ssl.truststore.location="+authority.File,
		"ssl.client.auth=required", "super.users=User:CN=root,O=tests")
	cluster.Nodes[0].Launch()
	cluster.Nodes[0].Process().AwaitOutput("is serving")
	with := func(certificate, input string, args ...string) *harness.Process {
		return bare(t, cluster, input, append(args, "--tls-ca", authority.File, "--tls-cert", certificate)...)
	}
	root, shop := authority.Issue("root"), authority.Issue("shop")
	with(root, "", "topic", "create", "orders").OK()
	with(shop, "a\n", "produce", "orders").Fails(1, "TOPIC_AUTHORIZATION_FAILED")
	with(root, "", "acl", "allow", "CN=shop,O=tests", "write", "--topic", "orders").OK()
	with(shop, "a\n", "produce", "orders").OK()
	with(harness.NewAuthority(t, "ours").Issue("root"), "", "topic", "list").Fails(1, "--tls-cert")
	with("", "", "topic", "list").Fails(1, "--tls-cert")
}

func TestAWorkerNeedsOnlyTheACLsThatTheManualLists(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1)
	cluster.Quipu("1\n13\n2\n", "produce", "orders").OK()
	cluster.Quipu("pass", "user", "create", "billing").OK()
	cluster.Quipu("", "acl", "allow", "billing", "read", "--topic", "orders", "--group", "billing").OK()
	cluster.Quipu("", "acl", "allow", "billing", "create,write,describe-configs", "--topic", "dlq.billing").OK()
	process := as(t, "billing", "pass", "process", "orders", "--group", "billing", "--attempts", "1", "--exit-at-end", "--brokers", cluster.Brokers(), "--tls-ca", cluster.Keys.Authority.File)
	harness.Run(t, "", harness.Command(t, append(process, "--", "grep", "-qvx", "13")...)).OK()
	same(t, "dead letters", 1, len(cluster.Read("dlq.billing")))
}

func TestALockedOutAdministratorCanGetBackIn(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1)
	node := cluster.Nodes[0]
	cluster.Quipu("", "acl", "remove", harness.Admin).OK()
	cluster.Quipu("", "user", "list").Fails(1, "CLUSTER_AUTHORIZATION_FAILED")
	node.Stop()

	secured := node.Flags
	node.Flags = []string{"--listen", node.Address}
	node.Launch()
	node.Process().AwaitOutput("is serving")
	bare(t, cluster, "rescue\n", "user", "create", "rescuer").OK()
	node.Stop()
	node.Flags = append(secured, "--set", "super.users=User:rescuer")
	node.Start()
	cluster.Quipu("", as(t, "rescuer", "rescue", "acl", "allow", harness.Admin, "all", "--cluster")...).OK()
	cluster.Quipu("", "user", "list").OK()
}
