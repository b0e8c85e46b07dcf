package upgrade

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// In the first release the first administrator's ACLs kept allow.everyone.if.no.acl.found from opening anything.
func TestAnUpgradeOpensNothingUntilTheNamedACLsAreRemoved(t *testing.T) {
	t.Parallel()
	s := open(t, filepath.Join("testdata", "7ae53cb", "stopped"), "allow.everyone.if.no.acl.found=true", "super.users=User:admin")
	s.Node(1).Restart() // at the new level
	expectWrite := func(topic string, want error) {
		t.Helper()
		shop := s.ClientAs(plain.Auth{User: "shop", Pass: "second password"}.AsMechanism())
		if err := shop.ProduceSync(s.ctx(), &kgo.Record{Topic: topic}).FirstErr(); !errors.Is(err, want) {
			t.Errorf("a write to %s gets %v, want %v", topic, err, want)
		}
	}
	expectWrite("grown", kerr.TopicAuthorizationFailed)

	log := s.Node(1).Process().Stderr()
	warning := regexp.MustCompile(`WARN msg="allow.everyone.*User:admin ALL on TOPIC \*.* command="quipu (.*)"`).FindStringSubmatch(log)
	if warning == nil {
		t.Fatalf("no warning names the ACLs:\n%s", log)
	}
	s.quipu("", strings.Fields(strings.ReplaceAll(warning[1], "'", ""))...)
	expectWrite("grown", nil)
	expectWrite("shop.secrets", kerr.TopicAuthorizationFailed)
}
