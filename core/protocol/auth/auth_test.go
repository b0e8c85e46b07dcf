package auth_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"quipu/core/protocol/auth"
)

const (
	literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	allow, deny       = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
)

func bob(open bool, acls ...auth.ACL) *auth.Caller {
	set := auth.ACLs(nil).With(acls...)
	return (&auth.Policy{OpenWithoutACLs: open, ACLs: func() auth.ACLs { return set }}).Caller("User:bob", "::1")
}

var (
	names      = rapid.StringMatching(`[ab]{1,4}`)
	operations = rapid.SampledFrom([]auth.Operation{auth.Read, auth.Write, auth.Create, auth.Describe, auth.DescribeConfigs, auth.AlterConfigs})
	anyACL     = rapid.Custom(func(t *rapid.T) auth.ACL {
		return auth.ACL{
			Kind:       rapid.SampledFrom([]kmsg.ACLResourceType{kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup}).Draw(t, "kind"),
			Pattern:    rapid.SampledFrom([]kmsg.ACLResourcePatternType{literal, prefixed}).Draw(t, "pattern"),
			Name:       rapid.OneOf(names, names, rapid.Just("*")).Draw(t, "name"),
			Principal:  rapid.SampledFrom([]string{"User:bob", "User:*", "User:bobby"}).Draw(t, "principal"),
			Host:       rapid.SampledFrom([]string{"*", "0:0:0:0:0:0:0:1", "10.0.0.1"}).Draw(t, "host"),
			Operation:  rapid.OneOf(operations, rapid.Just(auth.All)).Draw(t, "operation"),
			Permission: rapid.SampledFrom([]kmsg.ACLPermissionType{allow, allow, deny}).Draw(t, "permission"),
		}
	})
)

// byTheBook reads every ACL, as Kafka's documentation tells it.
func byTheBook(acls []auth.ACL, open bool, operation auth.Operation, topic string) bool {
	implied := map[auth.Operation][]auth.Operation{auth.Describe: {auth.Read, auth.Write}, auth.DescribeConfigs: {auth.AlterConfigs}}
	covered, allowed := false, false
	for _, a := range acls {
		byName := a.Pattern == literal && (a.Name == topic || a.Name == "*") || a.Pattern == prefixed && strings.HasPrefix(topic, a.Name)
		if a.Kind != kmsg.ACLResourceTypeTopic || !byName {
			continue
		}
		covered = true
		if a.Principal == "User:bobby" || a.Host == "10.0.0.1" {
			continue
		}
		named := a.Operation == operation || a.Operation == auth.All
		if named && a.Permission == deny {
			return false
		}
		allowed = allowed || a.Permission == allow && (named || slices.Contains(implied[operation], a.Operation))
	}
	return allowed || open && !covered
}

func TestTheSortedSetDecidesAsReadingEveryACLWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		acls, open := rapid.SliceOfN(anyACL, 0, 40).Draw(t, "acls"), rapid.Bool().Draw(t, "open")
		caller := bob(open, acls...)
		for range 30 {
			operation, topic := operations.Draw(t, "asked"), names.Draw(t, "topic")
			want := byTheBook(acls, open, operation, topic)
			if got := caller.May(operation, auth.Topic(topic)); got != want {
				t.Fatalf("%s on %s: got %v", operation, topic, got)
			}
			if operation == auth.Write && want && !caller.MayWriteAnyTopic() {
				t.Fatalf("may write to %s, and yet nowhere", topic)
			}
		}
	})
}

func TestADenialCanLeaveNowhereToWriteButNotForASuperUser(t *testing.T) {
	denial := auth.Allow("User:*", auth.All, auth.Topic("or"))
	denial.Pattern, denial.Permission = prefixed, deny
	if bob(false, auth.Allow("User:bob", auth.Write, auth.Topic("orders")), denial).MayWriteAnyTopic() {
		t.Error("the only topic allowed is denied")
	}
	policy := &auth.Policy{SuperUsers: []string{"User:bob"}, ACLs: func() auth.ACLs { return auth.ACLs{denial} }}
	if !policy.Caller("User:bob", "").May(auth.Write, auth.Topic("orders")) {
		t.Error("a super user was denied")
	}
}

func TestFiltersSelectAsKafkasDo(t *testing.T) {
	prefix := auth.Allow("User:a", auth.Read, auth.Topic("or"))
	prefix.Pattern = prefixed
	acls := auth.ACLs(nil).With(prefix, prefix, auth.Allow("User:a", auth.All, auth.Topic("orders")), auth.Allow("User:*", auth.Read, auth.Topic("*")))
	for _, c := range []struct {
		pattern   kmsg.ACLResourcePatternType
		name      *string
		operation auth.Operation
		want      string
	}{
		{kmsg.ACLResourcePatternTypeAny, nil, kmsg.ACLOperationAny, "* orders or "},
		{kmsg.ACLResourcePatternTypeAny, new("orders"), kmsg.ACLOperationAny, "orders "},
		{kmsg.ACLResourcePatternTypeMatch, new("orders"), kmsg.ACLOperationAny, "* orders or "},
		{kmsg.ACLResourcePatternTypeMatch, new("orders"), auth.Read, "* or "},
		{literal, new("or"), kmsg.ACLOperationAny, ""},
		{prefixed, nil, kmsg.ACLOperationAny, "or "},
	} {
		got := ""
		for _, a := range (&auth.Policy{ACLs: func() auth.ACLs { return acls }}).Matching(auth.Filter{Kind: kmsg.ACLResourceTypeAny, Pattern: c.pattern, Name: c.name, Operation: c.operation, Permission: allow}) {
			got += a.Name + " "
		}
		if got != c.want {
			t.Errorf("%+v selects %q", c, got)
		}
	}
}

func TestAnACLThatCouldNeverMatchIsRefused(t *testing.T) {
	for i, spoil := range []func(*auth.ACL){
		func(a *auth.ACL) { a.Principal = "bob" },
		func(a *auth.ACL) { a.Host = "example.com" },
		func(a *auth.ACL) { a.Name = "" },
		func(a *auth.ACL) { a.Kind = kmsg.ACLResourceTypeCluster },
		func(a *auth.ACL) { a.Pattern = kmsg.ACLResourcePatternTypeMatch },
		func(a *auth.ACL) { a.Operation = kmsg.ACLOperationAny },
		func(a *auth.ACL) { a.Permission = kmsg.ACLPermissionTypeAny },
	} {
		acl := auth.Allow("User:bob", auth.Read, auth.Topic("t"))
		if err := acl.Check(); err != nil {
			t.Fatal(err)
		}
		if spoil(&acl); acl.Check() == nil {
			t.Errorf("case %d was taken: %+v", i, acl)
		}
	}
}

// The example in RFC 7677.
const (
	clientNonce, serverNonce = "rOprNGfwEbeRWgbNEkqO", "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
	clientFirst              = "n,,n=user,r=" + clientNonce
	serverFirst              = "r=" + clientNonce + serverNonce + ",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"
	clientFinal              = "c=biws,r=" + clientNonce + serverNonce + ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
)

func example(t testing.TB) (credential auth.Credential, salted []byte) {
	salt, _ := base64.StdEncoding.DecodeString("W22ZaJ0SNY7soEsUEjb6gQ==")
	salted = auth.SHA256.SaltPassword("pencil", salt, 4096)
	credential, err := auth.NewCredential(auth.SHA256, 4096, salt, salted)
	if err != nil {
		t.Fatal(err)
	}
	return credential, salted
}

func TestSCRAMFollowsTheRFCAndBearsWithOldLibrdkafka(t *testing.T) {
	credential, salted := example(t)
	begin := func(nonce string) *auth.SCRAM {
		exchange, err := auth.BeginSCRAM(clientFirst)
		if err != nil {
			t.Fatal(err)
		}
		if challenge := exchange.Challenge(credential, nonce); nonce == serverNonce && challenge != serverFirst {
			t.Errorf("the challenge is %q", challenge)
		}
		return exchange
	}
	if proof, err := begin(serverNonce).Finish(clientFinal); err != nil || proof != "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=" {
		t.Errorf("the server's proof is %q, %v", proof, err)
	}
	if _, err := begin("another").Finish(clientFinal); err == nil {
		t.Error("a recorded exchange was taken again")
	}

	sign := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	doubled, proof := "c=biws,r="+clientNonce+clientNonce+serverNonce, sign(salted, "Client Key")
	subtle.XORBytes(proof, proof, sign(credential.StoredKey, clientFirst[3:]+","+serverFirst+","+doubled))
	if _, err := begin(serverNonce).Finish(doubled + ",p=" + base64.StdEncoding.EncodeToString(proof)); err != nil {
		t.Error(err)
	}
}

// FuzzSASL holds that no message but the right one logs in.
func FuzzSASL(f *testing.F) {
	credential, _ := example(f)
	f.Add(clientFirst, clientFinal)
	f.Add("n,a=user,n=user,r=x,tokenauth=false", "c=,r=,p=")
	f.Add("\x00user\x00pencil", ",p=")
	f.Fuzz(func(t *testing.T, first, last string) {
		if user, password, err := auth.ReadPlain(first); err == nil && !strings.HasSuffix(first, "\x00"+user+"\x00"+password) {
			t.Errorf("read %q and %q", user, password)
		}
		exchange, err := auth.BeginSCRAM(first)
		if err != nil {
			return
		}
		exchange.Challenge(credential, serverNonce)
		if _, err := exchange.Finish(last); err == nil && (first != clientFirst || !strings.HasPrefix(last, clientFinal[:len(clientFinal)-44])) {
			t.Errorf("logged in with %q and %q", first, last)
		}
	})
}

func BenchmarkOneDecisionAmong50000ACLs(b *testing.B) {
	var acls []auth.ACL
	for i := range 50_000 {
		acl := auth.Allow(fmt.Sprint("User:", i%100), auth.Read, auth.Topic(fmt.Sprint("team-", i/10)))
		acl.Pattern += kmsg.ACLResourcePatternType(i % 2)
		acls = append(acls, acl)
	}
	caller := bob(false, append(acls, auth.Allow("User:bob", auth.Write, auth.Topic("team-2500")))...)
	for b.Loop() {
		if !caller.May(auth.Write, auth.Topic("team-2500")) {
			b.Fatal("denied")
		}
	}
}
