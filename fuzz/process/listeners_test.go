package process

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

// giveListeners puts settings in place of a node's --listen.
func giveListeners(node *harness.Node, settings ...string) {
	node.Flags = withoutFlag(node.Flags, "--listen")
	for _, setting := range settings {
		node.Flags = append(node.Flags, "--set", setting)
	}
}

func TestEachListenerHasItsOwnCertificateAndLoginAndAllHaveACLs(t *testing.T) {
	t.Parallel()
	cluster, port := harness.New(t, 1), harness.Ports(t, 3)
	inner, outer, clients := harness.NewAuthority(t, "inner"), harness.NewAuthority(t, "outer"), harness.NewAuthority(t, "clients")
	node, site, password := cluster.Node(1), cluster.Sites()[0], harness.File(t, harness.AdminPassword)
	login, certified, limited := harness.Address(port), harness.Address(port+1), harness.Address(port+2)
	giveListeners(node,
		fmt.Sprintf("listeners=OPEN://%s,LOGIN://%s,CERTIFIED://%s,PASSWORDS://%s", node.Address, login, certified, limited),
		"listener.security.protocol.map=OPEN:PLAINTEXT,LOGIN:SASL_SSL,CERTIFIED:SSL,PASSWORDS:SASL_PLAINTEXT",
		"ssl.keystore.location="+inner.Issue("node"), "listener.name.login.ssl.keystore.location="+outer.Issue("node"),
		"ssl.client.auth=required", "ssl.truststore.location="+clients.File,
		"sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512", "listener.name.passwords.sasl.enabled.mechanisms=PLAIN", "first.admin.password.file="+password)
	node.Start()
	by := func(address string, flags ...string) func(input, command string) *harness.Process {
		return func(input, command string) *harness.Process {
			return harness.Run(t, input, harness.Command(t, append(strings.Fields(command), append(flags, "--brokers", address)...)...))
		}
	}
	asAdmin := []string{"--user", harness.Admin, "--password-file", password}
	admin, anonymous := by(login, append(asAdmin, "--tls-ca", outer.File)...), by(node.Address)
	shop := by(certified, "--tls-ca", inner.File, "--tls-cert", clients.Issue("shop"))

	admin("", "topic create orders").OK()
	anonymous("", "topic create other").Fails(1, "User:ANONYMOUS is not allowed")
	shop("", "topic create other").Fails(1, "User:CN=shop,O=tests is not allowed")
	admin("", "acl allow ANONYMOUS write --topic orders").OK()
	admin("", "acl allow CN=shop,O=tests read --topic orders").OK()
	anonymous("hello\n", "produce orders").OK()
	same(t, "reading by certificate", "hello\n", shop("", "consume orders --exit-at-end").OK())

	by(login, append(asAdmin, "--tls-ca", inner.File)...)("", "topic list").Fails(1, "certificate")
	by(limited, append(asAdmin, "--mechanism", "PLAIN")...)("", "topic list").OK()
	by(limited, append(asAdmin, "--mechanism", "SCRAM-SHA-256")...)("", "topic list").Fails(1)

	site.URL, site.Transport = strings.Replace(site.URL, "http:", "https:", 1), &http.Transport{TLSClientConfig: outer.Trusted()}
	site.Expect("/", http.StatusUnauthorized)
	site.As(harness.Admin, harness.AdminPassword).Expect("/", http.StatusOK, "OPEN://"+node.Address, "LOGIN://"+login, "SASL_SSL")
	site.As(harness.Admin, harness.AdminPassword).Await("/metrics", http.StatusOK, `quipu_listener_connections{listener="CERTIFIED"} 0`)
}

func TestWhileANodeLacksAListenerOnlyItsPartitionsAreOutOfReach(t *testing.T) {
	t.Parallel()
	cluster, port := harness.New(t, 3), harness.Ports(t, 3)
	for i, node := range cluster.Nodes[:2] {
		giveListeners(node, fmt.Sprintf("listeners=INSIDE://%s,OUTSIDE://%s", node.Address, harness.Address(port+i)),
			fmt.Sprintf("advertised.listeners=OUTSIDE://localhost:%d", port+i), "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT")
	}
	cluster.StartAll()
	cluster.CreateTopic("orders", 3)
	outside := func(input string, args ...string) *harness.Process {
		return harness.Run(t, input, harness.Command(t, append(args, "--brokers", harness.Address(port))...))
	}
	inside := cluster.Quipu("", "node", "list", "--wait").OK()
	if want := fmt.Sprintf("INSIDE://%s,OUTSIDE://localhost:%d", cluster.Node(2).Address, port+1); !strings.Contains(inside, "LISTENERS") || !strings.Contains(inside, want) {
		t.Errorf("the list lacks %s:\n%s", want, inside)
	}
	list := outside("", "node", "list", "--json")
	if list.OK(); !strings.Contains(list.Lines()[0], fmt.Sprintf(`"address":"localhost:%d"`, port)) || !strings.Contains(list.Lines()[2], `"state":"unreachable"`) ||
		!strings.Contains(list.Stderr(), "not whole") || !strings.Contains(list.Stderr(), "node 3 lacks the listener") {
		t.Errorf("from outside, the list is:\n%s%s", list.Stdout(), list.Stderr())
	}
	outside("", "rebalance").Fails(1, "node 3 lacks the listener")
	outside("", "node", "drain", "3").Fails(1, "node 3 lacks the listener")
	if described := outside("", "topic", "describe", "orders"); !strings.Contains(described.OK()+described.Stderr(), "node 3 leads it, but has no listener OUTSIDE") {
		t.Errorf("from outside, the topic is:\n%s%s", described.Stdout(), described.Stderr())
	}

	var waiting *harness.Process
	for partition := range int32(3) {
		write := outside(fmt.Sprintln(partition), "produce", "orders", "--partition", fmt.Sprint(partition), "--timeout", harness.Patience.String())
		if cluster.Leader("orders", partition).ID == 3 {
			waiting = write
		} else {
			write.OK()
		}
	}
	three := cluster.Node(3)
	three.Stop()
	giveListeners(three, fmt.Sprintf("listeners=OUTSIDE://%s,INSIDE://%s", harness.Address(port+2), three.Address), "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT")
	three.Start()
	waiting.OK()
	outside("", "node", "list", "--wait", "--timeout", harness.Patience.String()).OK()
	if records := cluster.Read("orders"); len(records) != 3 {
		t.Errorf("the topic has %d records", len(records))
	}
}
