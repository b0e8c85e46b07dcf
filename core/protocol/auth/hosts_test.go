package auth_test

import (
	"testing"

	"quipu/core/protocol/auth"
)

func TestAnACLsHostMayBeACIDRBlock(t *testing.T) {
	acl := auth.Allow("User:a", auth.Read, auth.Topic("t"))
	for _, c := range []struct {
		block, host string
		want        bool
	}{
		{"10.1.0.0/16", "10.1.0.0", true}, {"10.1.0.0/16", "10.1.255.255", true}, {"10.1.0.0/16", "10.2.0.0", false},
		{"10.1.2.3/16", "10.1.9.9", true}, {"10.1.2.3/32", "10.1.2.3", true}, {"10.1.2.3/32", "10.1.2.4", false},
		{"10.1.0.0/16", "::ffff:10.1.2.3", true}, {"0.0.0.0/0", "192.0.2.1", true}, {"0.0.0.0/0", "::1", false}, {"0.0.0.0/0", "", false},
		{"2001:db8::/32", "2001:db8:1::5", true}, {"2001:db8::/32", "2001:db9::5", false}, {"fe80::/10", "fe80::1%eth0", true}, {"::/0", "192.0.2.1", false},
	} {
		if acl.Host = c.block; acl.Check() != nil || acl.MatchesHost(c.host) != c.want {
			t.Errorf("%s at %q: %v, and reaches it: %t", c.block, c.host, acl.Check(), !c.want)
		}
	}
	for _, acl.Host = range []string{"10.0.0.0/33", "10.0.0.0/", "10.0.0/8", "/8", "::/129", "example.test/8", "::ffff:10.0.0.0/104", "10.0.0.0/8/8"} {
		if acl.Check() == nil {
			t.Errorf("the host %q is taken", acl.Host)
		}
	}
}
