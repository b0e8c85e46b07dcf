package terms

import (
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheDefaultsAreThoseOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	check := func(name, nodeName, value string) {
		if written, special := map[string]string{"": "unset", unlimited: "no limit"}[value]; special {
			value = written
		}
		row := "(?m)^\\| `" + regexp.QuoteMeta(name) + "`[^|]*"
		if nodeName != name {
			row += "`" + regexp.QuoteMeta(nodeName) + "`[^|]*"
		} else { // A node's setting shares the row of the group setting whose default it is.
			row = "(?m)^\\| (?:[^|]*node: )?`" + regexp.QuoteMeta(name) + "`[^|]*"
		}
		if !regexp.MustCompile(row + `\| ` + value + ` \|`).Match(manual) {
			t.Errorf("docs/settings.md has no row for %s (on a node, %s) with the default %s", name, nodeName, value)
		}
	}
	for name, setting := range topicSettings {
		check(name, setting.nodeName, setting.byDefault)
	}
	for name, value := range nodeDefaults {
		check(name, name, value)
	}
}

func TestASettingHasEveryValueThatWasAskedFor(t *testing.T) {
	terms := New(map[string]string{"log.retention.hours": "1"}, 3)
	alter := func(kind kmsg.ConfigResourceType, resource, name string, op kmsg.IncrementalAlterConfigOp, value string, validateOnly bool) {
		terms.Requested(&kmsg.IncrementalAlterConfigsRequest{ValidateOnly: validateOnly, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kind, ResourceName: resource, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}},
		}}})
	}
	want := func(when string, values ...int64) {
		t.Helper()
		if got := terms.Numbers("t", "retention.ms"); !slices.Equal(got, values) {
			t.Errorf("%s, retention.ms may be %v, want %v", when, got, values)
		}
	}
	terms.Requested(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: "t", ReplicationFactor: -1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("500")}},
	}}})
	want("at first", 500)
	alter(kmsg.ConfigResourceTypeTopic, "t", "retention.ms", kmsg.IncrementalAlterConfigOpSet, "1", true)
	alter(kmsg.ConfigResourceTypeBroker, "", "log.retention.ms", kmsg.IncrementalAlterConfigOpSet, "70", false)
	want("after a validation and a new default", 500)
	alter(kmsg.ConfigResourceTypeTopic, "t", "retention.ms", kmsg.IncrementalAlterConfigOpDelete, "", false)
	want("once the topic's own is deleted", 70, 500, time.Hour.Milliseconds())
	if got := terms.ReplicationFactors("t"); !slices.Equal(got, []int{3}) {
		t.Errorf("the default replication factor of three voters is %v", got)
	}
}

func TestTheMinimumISRIsAMajorityAndNeverOverTheReplicationFactor(t *testing.T) {
	terms := New(nil, 3)
	terms.Create("three", 3, map[string]string{"min.insync.replicas": "3"})
	for _, c := range []struct {
		topic        string
		factor, want int
	}{{"unset", 1, 1}, {"unset", 2, 2}, {"unset", 3, 2}, {"unset", 4, 3}, {"three", 2, 2}, {"three", 5, 3}} {
		if got := terms.MinISRs(c.topic, c.factor); !slices.Equal(got, []int{c.want}) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAnInternalTopicIgnoresTheNodesDefaultsForCleanupAndElections(t *testing.T) {
	terms := New(map[string]string{"unclean.leader.election.enable": "true"}, 3)
	if terms.MayBe(OffsetsTopic, "unclean.leader.election.enable", "true") || terms.MayBe(OffsetsTopic, "cleanup.policy", "delete") ||
		!terms.MayBe("t", "unclean.leader.election.enable", "true") {
		t.Error("the internal topic has the settings of any other")
	}
}
