//go:build interop

package interop

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
	"quipu/fuzz/harness"
)

type described = map[string]kmsg.DescribeConfigsResponseResourceConfig

func describeSettings(t *testing.T, cluster *harness.Cluster, kind kmsg.ConfigResourceType, name string) described {
	t.Helper()
	answer, err := cluster.Nodes[0].Ask(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}})
	if err != nil {
		t.Fatal(err)
	}
	all := described{}
	for _, config := range answer.(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
		all[config.Name] = config
	}
	if len(all) == 0 {
		t.Fatalf("%s %s has no settings: %+v", kind, name, answer)
	}
	return all
}

func TestTheTablesOfSettingsAgreeWithApacheKafka(t *testing.T) {
	t.Parallel()
	kafka, quipu := harness.StartKafka(t, 1), harness.Start(t, 1)
	kafka.CreateTopic("orders", 1)
	ofTopic := describeSettings(t, kafka, kmsg.ConfigResourceTypeTopic, "orders")

	t.Run("a topic can be copied", func(t *testing.T) {
		var copied []string
		for name, config := range ofTopic {
			copied = append(copied, name+"="+*config.Value)
		}
		quipu.For(t).CreateTopic("orders", 1, copied...)
		ours := describeSettings(t, quipu, kmsg.ConfigResourceTypeTopic, "orders")
		for name, theirs := range ofTopic {
			if got := ours[name]; got.Value == nil || *got.Value != *theirs.Value || got.ConfigType != theirs.ConfigType {
				t.Errorf("%s is %+v, and in Kafka the %s %q", name, got, theirs.ConfigType, *theirs.Value)
			}
		}
	})

	t.Run("a topic's values are checked alike", func(t *testing.T) {
		compareChecks(t, kafka.For(t), slices.Sorted(maps.Keys(ofTopic)))
	})

	t.Run("every setting of a broker is known", func(t *testing.T) {
		for name, theirs := range describeSettings(t, kafka, kmsg.ConfigResourceTypeBroker, "1") {
			s, err := settings.Nodes.Find(name)
			if err == nil && s.Support == settings.NoEffect {
				err = agrees(s, theirs)
			}
			if err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}

// compareChecks offers values at the edges of the ranges to each of a topic's settings.
func compareChecks(t *testing.T, kafka *harness.Cluster, names []string) {
	admin := kafka.Admin()
	for _, name := range names {
		if s, _ := settings.Topics.Find(name); s.Support == settings.DefaultOnly || name == "segment.bytes" {
			continue // docs/compatibility.md has these differences
		}
		for _, value := range []string{"-3", "-2", "-1", "0", "1", "3", "4", "23", "0.5", "2147483639", "2147483640", "2147483648", "true", "False", "x", ""} {
			answers, err := admin.ValidateCreateTopics(harness.Context(t), 1, 1, map[string]*string{name: &value}, "probe")
			theirs, ours := errors.Join(err, answers.Error()), settings.CheckTopicSettings(map[string]string{name: value})
			if theirs != nil && !errors.Is(theirs, kerr.InvalidConfig) || (theirs == nil) != (ours == nil) {
				t.Errorf("%s=%s: Kafka says %v, and Quipu %v", name, value, theirs, ours)
			}
		}
	}
}

func agrees(s *settings.Setting, theirs kmsg.DescribeConfigsResponseResourceConfig) error {
	switch {
	case kmsg.ConfigType(s.Values.Type) != theirs.ConfigType:
		return fmt.Errorf("in Kafka it is a %s", theirs.ConfigType)
	case theirs.ReadOnly != (s.Scope == settings.AtStart):
		return fmt.Errorf("in Kafka, read-only is %t", theirs.ReadOnly)
	case theirs.Value == nil:
		return nil
	case theirs.Source == kmsg.ConfigSourceDefaultConfig && *theirs.Value != s.Default:
		return fmt.Errorf("in Kafka its default is %q", *theirs.Value)
	}
	return settings.CheckAtStart(s.Name, *theirs.Value)
}
