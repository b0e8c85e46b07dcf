package browser_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/fuzz/browser"
	"quipu/fuzz/harness"
	"quipu/net/deadletter"
)

func TestLagAndLettersShowOnlyWhatAUserMayKnow(t *testing.T) {
	t.Parallel()
	c := &console{t: t, Page: browser.Open(t, "about:blank")}
	password := harness.File(t, "secret")
	c.cluster = harness.New(t, 1, "sasl.enabled.mechanisms=SCRAM-SHA-256", "first.admin.password.file="+password, "offsets.topic.num.partitions=1")
	site := c.cluster.Sites()[0]
	c.cluster.Node(1).Launch()
	site.Await("/readyz", http.StatusOK)
	c.site = site.As("bob", "b")
	c.site.URL = strings.Replace(site.URL, "//", "//bob:b@", 1)
	login, ctx := kgo.SASL(scram.Auth{User: "admin", Pass: "secret"}.AsSha256Mechanism()), harness.Context(t)
	client := c.cluster.Client(login)
	c.admin = kadm.NewClient(client)
	c.check(c.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "bob", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "b"}}))
	allow := func(acl *kadm.ACLBuilder, operation kadm.ACLOperation) {
		t.Helper()
		c.check(c.admin.CreateACLs(ctx, acl.Allow("User:bob").ResourcePatternType(kadm.ACLPatternLiteral).Operations(operation)))
	}
	c.check(c.admin.CreateTopics(ctx, 1, 1, nil, "open", "private", "assigned-private", "dlq.billing"))
	records := []*kgo.Record{{Topic: "open"}, {Topic: "private"}, {Topic: "private"}, {Topic: "assigned-private"}}
	c.check(nil, client.ProduceSync(ctx, records...).FirstErr())
	for _, r := range records[1:3] {
		letter := deadletter.New(r, "billing", 1, "it failed")
		letter.Topic = "dlq.billing"
		c.check(client.ProduceSync(ctx, letter).First())
	}
	c.commit("a", "open", 0, 0)
	c.commit("b", "private", 0, 0)
	c.deleteBefore("private", 0, 1)
	c.cluster.Client(login, kgo.ConsumerGroup("b"), kgo.ConsumeTopics("assigned-private"), kgo.DisableAutoCommit())
	site.As("admin", "secret").Await("/groups", http.StatusOK, "missed 1 record", "no commit in 1 partition")

	// Trouble in a hidden topic shows neither in a group's row nor in its place in the list.
	allow(kadm.NewACLs().Topics("open", "dlq.billing").Groups("a", "b").Clusters(), kadm.OpDescribe)
	c.awaitRows("/groups", "#groups td:nth-child(-n+3)", "a", "Empty", "1", "b", "Stable", "no commits")
	for _, path := range []string{"/groups", "/groups?id=b", "/dead-letters", "/metrics"} {
		if body := c.site.Expect(path, http.StatusOK); strings.Contains(body, "private") {
			t.Errorf("%s names a hidden topic:\n%s", path, body)
		}
	}
	c.awaitRows("/dead-letters", "#topics td:nth-child(-n+3)", "dlq.billing", "?", "?")

	// A search needs READ, and does not tell a hidden topic from one that is not there.
	for _, topic := range []string{"open", "private", "absent"} {
		c.site.Expect("/topics/"+topic+"/search?from=1h", http.StatusForbidden)
	}
	site.Expect("/topics/open/search", http.StatusUnauthorized)
	c.open("/topics/open")
	c.expectRows("#find")

	allow(kadm.NewACLs().Topics("dlq.billing"), kadm.OpRead)
	c.site.Await("/topics/dlq.billing/search?text=failed", http.StatusOK, "2 found")
	c.open("/dead-letters")
	c.Await("#topics", "needs READ on "+deadletter.ProgressTopic)
	c.expectRows("#letters .data:not(.key .data, .value > .data)", "it failed", "it failed")
	c.expectRows("#letters :is(.tag, .remark, .letter a[href^='/topics'])")
	c.Capture("letters-acl")

	allow(kadm.NewACLs().Topics(deadletter.ProgressTopic, "private"), kadm.OpRead)
	c.awaitRows("/dead-letters", "#topics td:nth-child(-n+3)", "dlq.billing", "2", "0")
	c.expectRows("#letters :is(.remark, .letter a[href^='/topics'])", "private, partition 0, offset 1", "the record is gone: the partition now starts at offset 1")
}
