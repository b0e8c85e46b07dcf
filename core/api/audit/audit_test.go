package audit_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/core/api/audit"
	"quipu/core/protocol/auth"
	"quipu/sim/rig"
)

func start(t *testing.T) *rig.Cluster {
	return rig.Start(t, 1, "sasl.enabled.mechanisms=PLAIN", "audit.log.file=audit")
}

// since gives the events of a kind that do causes, as lines of JSON.
func since(t *testing.T, cluster *rig.Cluster, kind audit.Kind, do func()) (lines string) {
	cluster.Audit = nil
	do()
	for _, e := range cluster.Audit {
		line, err := json.Marshal(e)
		if err != nil {
			t.Fatal(err)
		} else if e.Kind == kind {
			lines += string(line) + "\n"
		}
	}
	return lines
}

func has(t *testing.T, lines string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if absent, not := strings.CutPrefix(phrase, "!"); strings.Contains(lines, absent) == not {
			t.Errorf("%s does not hold of %.2000s", phrase, lines)
		}
	}
}

func TestAChangeSaysWhoAskedForWhatAndWhatCameOfIt(t *testing.T) {
	cluster := start(t)
	admin := cluster.DialAs(1, rig.Admin)
	ask := func(c *rig.Conn, version int16, request kmsg.Request) string {
		return since(t, cluster, audit.Change, func() { rig.Ask[kmsg.Response](c, version, request) })
	}
	upsertion := rig.Upsertion("bob", rig.Password("bob"), auth.SHA256)
	has(t, ask(admin, 0, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{upsertion}}),
		`"principal":"User:admin"`, `"outcome":"done","request":{"upsertions":[{"name":"bob","mechanism":1,"iterations":4096}]}`)
	admin.Grant("bob", auth.Allow("", auth.All, auth.Topic("mine")), auth.Allow("", auth.All, auth.Topic("auto")), auth.Allow("", auth.Read, auth.Group("g")))
	bob := cluster.DialAs(1, "bob")

	create := &kmsg.CreateTopicsRequest{ValidateOnly: true, Topics: []kmsg.CreateTopicsRequestTopic{rig.Topic("mine", 1, 1, "retention.ms=5"), rig.Topic("theirs", 1, 1)}}
	has(t, ask(bob, 7, create), "!change")
	create.ValidateOnly = false
	has(t, ask(bob, 7, create), `"principal":"User:bob"`, `"outcome":"partial"`, `{"name":"retention.ms","value":"5"}`,
		`{"topic":"theirs","num_partitions":1`, `{"topic":"theirs","error":"TOPIC_AUTHORIZATION_FAILED"`, "!segment.bytes")
	has(t, ask(bob, 7, create), `"outcome":"refused"`)
	has(t, since(t, cluster, audit.Denied, func() { rig.Ask[kmsg.Response](bob, 7, create) }), `"operation":"CREATE","resource_type":"TOPIC","resource":"theirs"`, "!mine")
	has(t, ask(bob, 12, rig.Metadata(true, "auto", "mine")), `"api":"Metadata","outcome":"done","request":{"topics":[{"topic":"auto"}]}`, "!mine")

	has(t, ask(admin, 1, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "ssl.key.password", Value: new("hunter2")}, {Name: "mistyped", Value: new("hunter2")}, {Name: "log.retention.ms", Value: new("9")},
		},
	}}}), `"resource_type":"BROKER"`, `"ssl.key.password","op":"SET","value":"(hidden)"`, `"value":"9"`, "!hunter2")

	commit := &kmsg.OffsetCommitRequest{Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "mine", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}}}}}
	has(t, ask(bob, 8, commit), `"group":"g"`, `"partition":0,"offset":0`)
	commit.MemberID = "a-member"
	has(t, ask(bob, 8, commit), "!change")
}

func TestAChangeCannotBeHiddenBehindPartsThatFail(t *testing.T) {
	cluster := start(t)
	admin := cluster.DialAs(1, rig.Admin)
	admin.MakeUser("bob")
	admin.Create(rig.Topic("victim", 1, 1))
	admin.Grant("bob", auth.Allow("", auth.Delete, auth.Topic("victim")))
	deletion := func() string {
		request := &kmsg.DeleteTopicsRequest{}
		for i := range 1000 {
			request.TopicNames = append(request.TopicNames, fmt.Sprint(i, strings.Repeat("\x00", 1000)))
		}
		request.TopicNames = append(request.TopicNames, "victim")
		return since(t, cluster, audit.Change, func() { rig.Ask[kmsg.Response](cluster.DialAs(1, "bob"), 5, request) })
	}
	has(t, deletion(), `"outcome":"partial"`, `"response":{"topics":[{"topic":"victim"`, `"truncated":true`)
	has(t, deletion(), `"outcome":"refused","truncated":true`)
}

func TestAnExportSaysWhoGotWhoseKeys(t *testing.T) {
	cluster := start(t)
	admin := cluster.DialAs(1, rig.Admin)
	admin.MakeUser("bob")
	admin.Grant("bob", auth.Allow("", auth.Describe, auth.Cluster))
	request := &kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: "bob"}, {Name: "nobody"}}}
	ask := func(c *rig.Conn, kind audit.Kind) string {
		return since(t, cluster, kind, func() { rig.Ask[kmsg.Response](c, 0, request) })
	}
	has(t, ask(admin, audit.Export), "!export")
	request.UnknownTags.Set(auth.KeysTag, nil)
	has(t, ask(admin, audit.Export), `"event":"export","principal":"User:admin"`, `"response":{"users":["bob"]}}`)
	has(t, ask(cluster.DialAs(1, "bob"), audit.Export), "!export")
	has(t, ask(cluster.DialAs(1, "bob"), audit.Denied), `"operation":"CLUSTER_ACTION"`)
}

func TestEveryAPIThatNeedsARightToChangeIsCovered(t *testing.T) {
	for _, api := range core.APIs() {
		changes := slices.ContainsFunc([]string{"ALTER", "DELETE", "CREATE"}, func(right string) bool { return strings.Contains(api.Access.Needs, right) })
		if changes && !audit.Covers(api.Key) && api.Key != kmsg.Metadata {
			t.Errorf("%s needs %s, and is not audited", api.Key.Name(), api.Access.Needs)
		}
	}
}
