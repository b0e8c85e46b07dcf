//go:build interop

package interop

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

const aclsTool = "org.apache.kafka.tools.AclCommand"

// javaLogin gives the flag with which one of Kafka's tools logs in over TLS.
func javaLogin(t *testing.T, cluster *harness.Cluster, mechanism, user, password string) string {
	module := "scram.ScramLoginModule"
	if mechanism == "PLAIN" {
		module = "plain.PlainLoginModule"
	}
	return "--command-config " + harness.File(t, fmt.Sprintf(`security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=%s
sasl.jaas.config=org.apache.kafka.common.security.%s required username=%q password=%q;
`, cluster.Keys.Authority.File, mechanism, module, user, password)) + " "
}

func TestKafkasToolsMakeAUserAndItsACLsAndTheJavaClientObeysThem(t *testing.T) {
	t.Parallel()
	tools := toolbox{t, harness.StartSecured(t, 3)}
	tools.cluster.CreateTopic("orders", 1)
	tools.cluster.CreateTopic("salaries", 1)
	admin := javaLogin(t, tools.cluster, "PLAIN", harness.Admin, harness.AdminPassword)
	const bob = "--entity-type users --entity-name bob "
	tools.expect(configsTool, admin+bob+"--alter --add-config SCRAM-SHA-256=[iterations=8192,password=secret],SCRAM-SHA-512=[password=secret]", "Completed updating")
	tools.expect(configsTool, admin+bob+"--describe", "SCRAM-SHA-256=iterations=8192", "SCRAM-SHA-512=iterations=4096")
	tools.expect(aclsTool, admin+"--add --allow-principal User:bob --producer --consumer --topic ord --group bill --resource-pattern-type prefixed")
	tools.expect(aclsTool, admin+"--add --allow-principal User:bob --allow-host 127.0.0.0/8 --operation TwoPhaseCommit --transactional-id bob")
	tools.expect(aclsTool, admin+"--list --topic orders --transactional-id bob --resource-pattern-type match", "name=ord, patternType=PREFIXED",
		"principal=User:bob, host=*, operation=WRITE", "host=127.0.0.0/8, operation=TWO_PHASE_COMMIT")

	writer, reader := javaLogin(t, tools.cluster, "SCRAM-SHA-256", "bob", "secret"), javaLogin(t, tools.cluster, "SCRAM-SHA-512", "bob", "secret")
	tools.start(scenario.Numbers(0, 100), consoleProducer, writer+"--topic orders").OK()
	scenario.SameText(t, scenario.Numbers(0, 100), tools.start("", consoleConsumer, reader+"--topic orders --group billing --from-beginning --max-messages 100").OK())

	tools.start("x\n", consoleProducer, writer+"--topic salaries").AwaitOutput("TopicAuthorizationException")
	tools.start("", consoleConsumer, reader+"--topic orders --group other").AwaitOutput("GroupAuthorizationException")
	tools.start("", topicsTool, javaLogin(t, tools.cluster, "SCRAM-SHA-512", "bob", "guess")+"--list").AwaitOutput("wrong user name or password")
	if ends := tools.cluster.Ends("salaries"); ends[0] != 0 {
		t.Errorf("the forbidden topic ends at %v", ends)
	}

	tools.expect(aclsTool, admin+"--remove --force --allow-principal User:bob --operation WRITE --topic ord --resource-pattern-type prefixed")
	tools.cluster.Quipu("x\n", "produce", "orders", "--user", "bob", "--password-file", harness.File(t, "secret")).Fails(1, "no ACL allows writing")
	tools.expect(configsTool, admin+bob+"--alter --delete-config SCRAM-SHA-256,SCRAM-SHA-512", "Completed updating")
	if users := tools.cluster.Quipu("", "user", "list").OK(); strings.Contains(users, "bob") {
		t.Errorf("the users are still:\n%s", users)
	}
}

func TestTheJavaClientIsKnownByItsCertificate(t *testing.T) {
	t.Parallel()
	clients := harness.NewAuthority(t, "clients")
	tools := toolbox{t, harness.StartSecured(t, 1, "ssl.client.auth=requested", "ssl.truststore.location="+clients.File)}
	tools.cluster.Quipu("", "acl", "allow", "CN=shop,O=tests", "create", "--topic", "orders").OK()
	login := "--command-config " + harness.File(t, fmt.Sprintf(
		"security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=%s\nssl.keystore.type=PEM\nssl.keystore.location=%s\n",
		tools.cluster.Keys.Authority.File, clients.Issue("shop")))
	tools.expect(topicsTool, login+" --create --topic orders", "Created topic orders")
	tools.start("", topicsTool, login+" --create --topic salaries").AwaitOutput("User:CN=shop,O=tests is not allowed CREATE")
}

func TestKcatWorksOverTLSWithEachMechanism(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 3)
	cluster.CreateTopic("orders", 1)
	cluster.CreateTopic("salaries", 1)
	cluster.Quipu("secret", "user", "create", "bob").OK()
	cluster.Quipu("", "acl", "allow", "bob", "read,write", "--topic", "orders", "--group", "billing").OK()
	run := func(mechanism, password, input, args string) *harness.Process {
		return harness.Run(t, input, exec.Command("kcat", append([]string{
			"-b", cluster.Brokers(), "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location=" + cluster.Keys.Authority.File,
			"-X", "sasl.mechanism=" + mechanism, "-X", "sasl.username=bob", "-X", "sasl.password=" + password,
		}, strings.Fields(args)...)...))
	}
	for i, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"} {
		numbers := scenario.Numbers(100*i, 100*i+100)
		run(mechanism, "secret", numbers, "-P -t orders -X enable.idempotence=true").OK()
		scenario.SameText(t, numbers, run(mechanism, "secret", "", "-G billing -X auto.offset.reset=earliest -e orders").OK())
		run(mechanism, "guess", "", "-L").AwaitOutput("wrong user name or password")
	}
	for _, args := range []string{"-P -t salaries", "-C -t salaries -e"} {
		// On a fatal error kcat exits with its TLS threads running, and may crash as it does: any failing status will do.
		kcat := run("SCRAM-SHA-512", "secret", "x\n", args)
		if status := kcat.Wait(); status == 0 || !strings.Contains(kcat.Stderr(), "Topic authorization failed") {
			t.Errorf("kcat %s exited with %d, and should have failed for want of an ACL", args, status)
		}
	}
	if ends := cluster.Ends("salaries"); ends[0] != 0 {
		t.Errorf("the forbidden topic ends at %v", ends)
	}
}

func TestASubjectAsKeytoolAndOpensslPrintItAppliesThroughKafkasACLTool(t *testing.T) {
	t.Parallel()
	clients := harness.NewAuthority(t, "clients")
	tools := toolbox{t, harness.StartSecured(t, 1, "ssl.client.auth=requested", "ssl.truststore.location="+clients.File)}
	certificate := clients.IssueTo(pkix.RDNSequence{
		{{Type: asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}, Value: "org"}},
		{{Type: asn1.ObjectIdentifier{2, 5, 4, 5}, Value: "7"}, {Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: "Doe,J=#"}},
		{{Type: asn1.ObjectIdentifier{2, 5, 4, 17}, Value: "80331"}},
		{{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: "a@b"}},
	})
	pem := harness.Run(t, "", exec.Command("openssl", "x509", "-in", certificate)).OK()
	printed := func(prefix string, cmd *exec.Cmd) string {
		_, rest, _ := strings.Cut(harness.Run(t, pem, cmd).OK(), prefix)
		line, _, _ := strings.Cut(rest, "\n")
		return line
	}
	byOpenssl := printed("subject=", exec.Command("openssl", "x509", "-noout", "-subject", "-nameopt", "RFC2253"))
	byKeytool := printed("Owner: ", exec.Command("keytool", "-J-Duser.language=en", "-printcert"))
	admin := javaLogin(t, tools.cluster, "PLAIN", harness.Admin, harness.AdminPassword)
	login := "--command-config " + harness.File(t, fmt.Sprintf(
		"security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=%s\nssl.keystore.type=PEM\nssl.keystore.location=%s\n",
		tools.cluster.Keys.Authority.File, certificate))

	tools.expect(aclsTool, admin+"--add --allow-principal User:"+byOpenssl+" --operation CREATE --topic *")
	tools.cluster.Quipu("", "acl", "deny", byKeytool, "create", "--topic", "salaries").OK()
	tools.expect(topicsTool, login+" --create --topic orders", "Created topic orders")
	tools.start("", topicsTool, login+" --create --topic salaries").AwaitOutput("is not allowed CREATE")

	tools.expect(aclsTool, admin+"--remove --force --deny-principal User:"+byOpenssl+" --operation CREATE --topic salaries")
	tools.expect(topicsTool, login+" --create --topic salaries", "Created topic salaries")
}
