package fuzz

import (
	"os"
	"strings"
	"testing"

	"quipu/fuzz/harness"
	"quipu/net/keys"
)

func TestAnIdentityLoadsFromOneFileOrTwoAndABadOneSaysWhy(t *testing.T) {
	authority := harness.NewAuthority(t, "ours")
	halves := func() (key, certificate string) {
		both, err := os.ReadFile(authority.Issue("node"))
		if err != nil {
			t.Fatal(err)
		}
		at := strings.Index(string(both), "-----BEGIN CERTIFICATE")
		return string(both[:at]), string(both[at:])
	}
	key, certificate := halves()
	otherKey, _ := halves()
	for _, c := range []struct{ chain, key, complaint string }{
		{certificate + key, "", ""},
		{"\ufeffBag Attributes\r\n" + strings.ReplaceAll(certificate, "\n", " \r\n  "), key, ""},
		{certificate, "", "there is no private key"},
		{certificate, otherKey, "does not match"},
		{certificate, strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE"), "the key has a password"},
		{"\xfe\xed\xfe\xed", "", "not a PEM file"},
	} {
		keyFile := ""
		if c.key != "" {
			keyFile = harness.File(t, c.key)
		}
		if _, err := keys.Identity(harness.File(t, c.chain), keyFile); (err == nil) != (c.complaint == "") || err != nil && !strings.Contains(err.Error(), c.complaint) {
			t.Errorf("got %v, want %q", err, c.complaint)
		}
	}
	if _, err := keys.Pool(harness.File(t, key)); err == nil {
		t.Error("a file with no certificate passed for a list of authorities")
	}
}
