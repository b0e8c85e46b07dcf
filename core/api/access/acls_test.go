package access_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
	"quipu/sim/rig"
)

const openWithoutACLs = "allow.everyone.if.no.acl.found=true"

// sees lists those of the topics that a connection may describe.
func sees(c *rig.Conn, topics ...string) (seen string) {
	for _, topic := range rig.Ask[*kmsg.MetadataResponse](c, 12, rig.Metadata(false, topics...)).Topics {
		if topic.ErrorCode != kerr.TopicAuthorizationFailed.Code {
			seen += *topic.Topic
		}
	}
	return seen
}

func TestWhatOnlyTheFirstAdministratorsACLsCoverIsOpen(t *testing.T) {
	cluster := rig.Start(t, 3, allMechanisms, openWithoutACLs, "metadata.log.max.entries.between.snapshots=3")
	admin := cluster.DialAs(1, rig.Admin)
	admin.MakeUser("app")
	admin.Grant("other", auth.Allow("", auth.Read, auth.Topic("b")))
	warnings := cluster.Logged("WARN allow.everyone")
	cluster.Restart(1, 2, 3)
	for node := range ids.Node(3) {
		want(t, "what a user sees", sees(cluster.DialAs(node+1, "app"), "a", "b"), "a")
		want(t, "what the administrator sees", sees(cluster.DialAs(node+1, rig.Admin), "a", "b"), "ab")
	}
	if len(*warnings) != 3 || !strings.Contains((*warnings)[0], "every client may change users and ACLs") {
		t.Errorf("the warnings of three nodes: %q", *warnings)
	}

	// The same ACLs count once an operator has asked for them.
	rig.Ask[*kmsg.CreateACLsResponse](cluster.DialAs(1, rig.Admin), 3, rig.Creations(auth.AllowEverything(auth.UserPrefix+rig.Admin)...))
	want(t, "what a user sees then", sees(cluster.DialAs(1, "app"), "a", "b"), "")
}

func TestAClusterThatBeganAtTheFirstLevelStaysClosedAndWarns(t *testing.T) {
	cluster := rig.Start(t, 1, allMechanisms, openWithoutACLs, "max.feature.level=1")
	cluster.DialAs(1, rig.Admin).MakeUser("app")
	warnings := cluster.Logged("WARN allow.everyone")
	cluster.Restart(1)
	want(t, "what a user sees", sees(cluster.DialAs(1, "app"), "a"), "")
	if len(*warnings) != 1 || !strings.Contains((*warnings)[0], "ALLOW User:admin ALL on TOPIC *; ALLOW User:admin ALL on GROUP *; ALLOW User:admin ALL on TRANSACTIONAL_ID *") {
		t.Errorf("the warnings: %q", *warnings)
	}
}

func TestACLsOfNewFormsWaitForTheirFeatureLevel(t *testing.T) {
	plain, block := auth.Allow("User:app", auth.Read, auth.Topic("a")), auth.Allow("User:app", auth.Read, auth.Topic("b"))
	block.Host = "10.0.0.0/8"
	request := rig.Creations(block, auth.Allow("User:app", auth.TwoPhaseCommit, auth.TransactionalID("id")), plain)
	for level, taken := range map[string][]bool{"1": {false, false, true}, "2": {true, true, true}} {
		cluster := rig.Start(t, 3, allMechanisms, "max.feature.level="+level)
		cluster.World.RunFor(time.Second)
		var got []bool
		results := rig.Ask[*kmsg.CreateACLsResponse](cluster.DialAs(1, rig.Admin), 3, request).Results
		for _, result := range results {
			got = append(got, result.ErrorCode == 0)
		}
		want(t, "what level "+level+" takes", got, taken)
		if message := results[0].ErrorMessage; message != nil && !strings.Contains(*message, "upgrade, or start, node") {
			t.Errorf("the error names no node: %s", *message)
		}
	}
}
