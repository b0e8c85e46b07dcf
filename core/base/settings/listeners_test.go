package settings

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// fromLines reads name=value pairs with spaces between.
func fromLines(text string) map[string]string {
	given := map[string]string{}
	for _, pair := range strings.Fields(text) {
		name, value, _ := strings.Cut(pair, "=")
		given[name] = value
	}
	return given
}

func TestEachListenerTakesWhatItsProtocolHasAUseFor(t *testing.T) {
	n := startedWith(t, fromLines(`
		listeners=plaintext://:1,Certified://[::1]:2,OUT_SIDE://0.0.0.0:3,BOTH://:4, advertised.listeners=out_side://far.example:33
		listener.security.protocol.map=CERTIFIED:ssl,OUT_SIDE:SASL_SSL,BOTH:SASL_SSL,UNUSED:SSL
		ssl.keystore.location=node.pem ssl.key.location=node.key ssl.client.auth=required ssl.truststore.location=ca.pem
		sasl.enabled.mechanisms=SCRAM-SHA-512 super.users=User:admin
		listener.name.out.side.ssl.keystore.location=far.pem listener.name.out_side.sasl.enabled.mechanisms=PLAIN
		listener.name.out_side.max.connections=7 listener.name.out_side.num.network.threads=3 listener.name.both.ssl.client.auth=requested`))
	for i, want := range []string{
		"PLAINTEXT PLAINTEXT :1  {  } none [] 0",
		"CERTIFIED SSL [::1]:2  {node.pem node.key ca.pem} required [] 0",
		"OUT_SIDE SASL_SSL 0.0.0.0:3 far.example:33 {far.pem  } none [PLAIN] 7",
		"BOTH SASL_SSL :4  {node.pem node.key ca.pem} requested [SCRAM-SHA-512] 0",
	} {
		l := n.Live(nil).Listeners[i]
		if got := fmt.Sprintln(l.Name, l.Protocol, l.Address, l.Advertised, l.ClientTLS, l.ClientAuth, l.Mechanisms, l.MaxConnections); got != want+"\n" {
			t.Errorf("got %swant %s", got, want)
		}
	}
	if !n.Authenticates() || n.HTTPListener().Name != "CERTIFIED" || fmt.Sprint(n.WithoutEffect()) != "[listener.name.out_side.num.network.threads]" {
		t.Errorf("the HTTP port goes by %s, and %v have no effect", n.HTTPListener().Name, n.WithoutEffect())
	}
	if started := n.StartedIn(nil).Values; len(n.ListenerSettings()) != 5 || started["listener.name.both.ssl.client.auth"] != "requested" {
		t.Errorf("%v are described, of %v", n.ListenerSettings(), started)
	}
}

func TestANodeWithoutTheSettingHasOneListenerWithoutAName(t *testing.T) {
	for text, want := range map[string]string{
		"": Plaintext, "ssl.keystore.location=a": SSL, "sasl.enabled.mechanisms=PLAIN listeners=": SASLPlaintext, "ssl.keystore.location=a sasl.enabled.mechanisms=PLAIN": SASLSSL,
	} {
		if all := startedWith(t, fromLines(text)).Listeners; len(all) != 1 || all[0].Name != "" || all[0].Protocol != want {
			t.Errorf("%s: got %+v", text, all[0])
		}
	}
}

func TestAMechanismMayHaveASessionLifetimeOfItsOwn(t *testing.T) {
	const name = "listener.name.sasl_plaintext.scram-sha-256.connections.max.reauth.ms"
	n := startedWith(t, fromLines("listeners=SASL_PLAINTEXT://:1 sasl.enabled.mechanisms=SCRAM-SHA-256 "+name+"=5000"))
	if got := n.Listeners[0].MechanismReauth; len(got) != 1 || got["SCRAM-SHA-256"] != 5*time.Second {
		t.Errorf("got %v", got)
	}
}

func TestTokensAndMappingRulesCountOnlyWhereTheyAreUsed(t *testing.T) {
	rules := strings.Repeat("RULE:^CN=(.*)$/$1/,", 100) + "DEFAULT"
	n := startedWith(t, fromLines(`
		listeners=A://:1,B://:2,C://:3,SSL://:4 listener.security.protocol.map=A:SASL_PLAINTEXT,B:SASL_PLAINTEXT,C:SASL_PLAINTEXT
		sasl.enabled.mechanisms=OAUTHBEARER listener.name.c.sasl.enabled.mechanisms=PLAIN
		sasl.oauthbearer.jwks.endpoint.url=file:keys sasl.oauthbearer.expected.issuer=us sasl.oauthbearer.expected.audience=log
		listener.name.b.oauthbearer.sasl.oauthbearer.expected.issuer=them
		ssl.keystore.location=k ssl.truststore.location=ca ssl.client.auth=required listener.name.ssl.ssl.principal.mapping.rules=`+rules))
	for i, want := range [][2]string{{"us", "DEFAULT"}, {"them", "DEFAULT"}, {"", "DEFAULT"}, {"", rules}} {
		if l := n.Listeners[i]; l.Tokens.Issuer != want[0] || l.PrincipalRules != want[1] {
			t.Errorf("listener %s has the issuer %q and the rules %.40q", l.Name, l.Tokens.Issuer, l.PrincipalRules)
		}
	}
}

func TestWhatIsWrongWithListenersIsNamed(t *testing.T) {
	const two = "listeners=A://:1,B://:2 listener.security.protocol.map=A:PLAINTEXT,B:SSL ssl.keystore.location=k "
	var many []string
	for i := range MaxListeners + 1 {
		many = append(many, fmt.Sprintf("L%d://:%[1]d", i+1))
	}
	for text, want := range map[string]string{
		"listeners=PLAINTEXT://:1,INSIDE://:2":                             "listener INSIDE has no security protocol",
		two + "advertised.listeners=A://a:1,C://c:1":                       "advertised.listeners names listener C, but listeners has only A, B",
		"advertised.listeners=PLAINTEXT://a:1":                             "advertised.listeners is for the listeners",
		"listener.security.protocol.map=PLAINTEXT:SSL":                     "listener.security.protocol.map is for the listeners",
		"listener.name.a.ssl.client.auth=required":                         "listener.name.a.ssl.client.auth is for the listeners",
		"listeners=PLAINTEXT://a:1,SSL://b:1 super.users=User:a":           "both PLAINTEXT and SSL on port 1",
		"listeners=PLAINTEXT://:1,plaintext://:2":                          "names listener PLAINTEXT twice",
		"listeners=localhost:9092":                                         `must list NAME://HOST:PORT with commas between and ports up to 65535, not "localhost:9092"`,
		"listeners=PLAINTEXT://:70000":                                     "ports up to 65535",
		"listeners=PLAINTEXT://9092":                                       "NAME://HOST:PORT",
		"listeners=,":                                                      "from 1 to 10",
		"listeners=" + strings.Join(many, ","):                             "names 11 listeners",
		"listeners=A://:1 listener.security.protocol.map=A:TLS":            `not "A:TLS"`,
		"listeners=A://:1 listener.security.protocol.map=A:SSL,a:SASL_SSL": "gives listener A two protocols",
		"listeners=SSL://:1":                                               "listener SSL is SSL, and needs ssl.keystore.location or listener.name.ssl.ssl.keystore.location",
		"listeners=SASL_PLAINTEXT://:1":                                    "needs sasl.enabled.mechanisms",

		two + "sasl.enabled.mechanisms=PLAIN":                                           "sasl.enabled.mechanisms applies to no listener",
		two + "ssl.truststore.location=ca":                                              "ssl.truststore.location applies to no listener",
		two + "super.users=User:a":                                                      "super.users also needs",
		two + "listener.name.a.ssl.client.auth=required":                                "the protocol of listener A is PLAINTEXT",
		two + "listener.name.b.sasl.enabled.mechanisms=PLAIN":                           "the protocol of listener B is SSL",
		two + "listener.name.b.ssl.client.auth=required":                                "listener B: ssl.client.auth also needs ssl.truststore.location",
		two + "listener.name.b.ssl.client.auth=yes":                                     "listener.name.b.ssl.client.auth must be one of",
		two + "listener.name.c.ssl.key.location=k":                                      "names listener C, but listeners has only A, B",
		two + "listener.name.b.ssl.client.aut=required":                                 "ends in no setting that is known",
		two + "listener.name.b.super.users=User:a":                                      "the same for all listeners",
		two + "listener.name.b.plain.sasl.jaas.config=x":                                "Users are kept in the cluster",
		two + "listener.name.b.plain.sasl.enabled.mechanisms=PLAIN":                     "leave the mechanism out",
		two + "listener.name.b.ssl.key.location=one listener.name.B.ssl.key.location=2": "are one setting",
		"peer.ssl.mode=allow":                                                           "peer.ssl.mode also needs peer.secret.file",

		"listeners=SASL_SSL://:1 ssl.keystore.location=k sasl.enabled.mechanisms=PLAIN ssl.client.auth=required": "takes it only as listener.name.NAME.ssl.client.auth",
	} {
		if _, err := NewNode(fromLines(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "faults") {
			t.Errorf("%s: got %v, want only %s", text, err, want)
		}
	}
}

func FuzzListeners(f *testing.F) {
	f.Add("A://:1,b.c://[::1]:2", "A://a:1", "A:PLAINTEXT,B.C:SSL", "b_c.ssl.keystore.location", "k")
	f.Add("SASL_PLAINTEXT://:0", "", "", "sasl.plaintext.sasl.enabled.mechanisms", "PLAIN")
	f.Fuzz(func(t *testing.T, listeners, advertised, protocols, name, value string) {
		n, err := NewNode(map[string]string{listenersName: listeners, advertisedName: advertised, protocolsName: protocols, listenerPrefix + name: value})
		if err != nil {
			return
		}
		n.StartedIn(nil)
		for _, l := range n.Listeners {
			if l.Encrypts() != (l.ClientTLS.Keystore != "") || l.usesSASL() != (len(l.Mechanisms) > 0) {
				t.Errorf("the settings of %+v are not those of its protocol", l)
			}
		}
	})
}
