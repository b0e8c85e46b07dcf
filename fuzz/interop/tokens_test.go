//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// A tokenClient prepares a program that fetches its own tokens, by OAuth's client credentials. As the
// user "writer" it writes its input's lines to the topic "events", and as "reader" it prints them.
type tokenClient func(t *testing.T, cluster *harness.Cluster, tokenURL, user string) *exec.Cmd

func javaWithTokens(t *testing.T, cluster *harness.Cluster, tokenURL, user string) *exec.Cmd {
	// Tokens of a few seconds have to be renewed early, if a busy machine is to do it in time.
	config := harness.File(t, fmt.Sprintf(`security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=OAUTHBEARER
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
sasl.oauthbearer.token.endpoint.url=%s
sasl.oauthbearer.client.credentials.client.id=%s
sasl.oauthbearer.client.credentials.client.secret=%s
sasl.login.refresh.window.factor=0.5
`, cluster.Keys.Authority.File, tokenURL, user, harness.ClientSecret))
	class, args := consoleProducer, []string{"--bootstrap-server", cluster.Brokers(), "--command-config", config, "--topic", "events"}
	if user == "reader" {
		class, args = consoleConsumer, append(args, "--group", "readers", "--from-beginning")
	}
	cmd := java(t, class, args...)
	cmd.Args = slices.Insert(cmd.Args, 1, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+tokenURL)
	return cmd
}

func librdkafkaWithTokens(t *testing.T, cluster *harness.Cluster, tokenURL, user string) *exec.Cmd {
	cmd := confluentClient(t, "produce", cluster.Brokers(), "events")
	if user == "reader" {
		cmd = confluentClient(t, "consume", cluster.Brokers(), "events", "readers", "classic")
	}
	login, _ := json.Marshal(map[string]string{ // it is plain data
		"security.protocol": "SASL_SSL", "ssl.ca.location": cluster.Keys.Authority.File, "sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.method": "oidc",
		"sasl.oauthbearer.token.endpoint.url": tokenURL, "sasl.oauthbearer.client.id": user, "sasl.oauthbearer.client.secret": harness.ClientSecret,
	})
	cmd.Env = append(os.Environ(), "LOGIN_SETTINGS="+string(login))
	return cmd
}

func TestClientsLogInWithTokensFromAnIssuerAndOutliveTheirFirst(t *testing.T) {
	t.Parallel()
	for name, client := range map[string]tokenClient{"java": javaWithTokens, "librdkafka": librdkafkaWithTokens} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			outliveTokens(t, client)
		})
	}
}

func outliveTokens(t *testing.T, client tokenClient) {
	life, audit := harness.Size(8*time.Second, 20*time.Second), filepath.Join(t.TempDir(), "audit")
	issuer := harness.NewIssuer(t, life)
	cluster := harness.StartSecured(t, 1, append(issuer.Settings(), "audit.log.file="+audit, "group.initial.rebalance.delay.ms=0")...)
	cluster.CreateTopic("events", 1)
	cluster.Quipu("", "acl", "allow", "writer", "write", "--topic", "events").OK()
	cluster.Quipu("", "acl", "allow", "reader", "read", "--topic", "events", "--group", "readers").OK()
	producer := client(t, cluster, issuer.URL+"/token", "writer")
	input, err := producer.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	writer, reader := harness.Spawn(t, "the writer", producer), harness.Spawn(t, "the reader", client(t, cluster, issuer.URL+"/token", "reader"))

	// Both clients have had a token by the time that a record has been read, and it has expired one life later.
	written := 0
	write := func() {
		_, _ = fmt.Fprintln(input, written) // if the writer has died, the record is missed below
		written++
		time.Sleep(50 * time.Millisecond)
	}
	reader.Await("a first record", func() error {
		if write(); reader.Stdout() == "" {
			return fmt.Errorf("none of %d has been read", written)
		}
		return nil
	})
	for firstRead := time.Now(); time.Since(firstRead) < harness.Size(life+time.Second/2, 3*life); {
		write()
	}
	if err := input.Close(); err != nil {
		t.Fatal(err)
	}
	writer.OK()
	reader.AwaitOutput(fmt.Sprintln(written - 1))
	var values strings.Builder
	for _, line := range reader.Lines() {
		fmt.Fprintln(&values, line[strings.LastIndexByte(line, ' ')+1:])
	}
	scenario.SameText(t, scenario.Numbers(0, written), values.String())
	for _, user := range []string{`"User:writer"`, `"User:reader"`} {
		again := harness.Audited(t, audit, `"event":"login"`, user, `"mechanism":"OAUTHBEARER"`, `"reauthentication":true`)
		if t.Logf("%s re-authenticated %d times over %d records, and lost %d connections", user, again, written, harness.Audited(t, audit, user, `"cause"`)); again == 0 {
			t.Errorf("%s never re-authenticated", user)
		}
	}
}
