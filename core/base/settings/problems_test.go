package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func namesIn(err error) (names []string) {
	problems, _ := errors.AsType[Problems](err)
	for _, problem := range problems {
		names = append(names, strings.Join(problem.Names, " "))
	}
	return names
}

func TestEveryWrongSettingOfATopicIsNamedWithinOneMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		given, bad := values{}, map[string]bool{}
		for _, s := range Topics.All() {
			if s.Name != ImportSource && rapid.Bool().Draw(t, s.Name) { // that one takes any text
				given[s.Name], bad[s.Name] = "no such value", true
			} else if s.Default != "" {
				given[s.Name] = s.Default
			}
		}
		err := CheckTopicSettings(given)
		if diff := cmp.Diff(slices.Sorted(maps.Keys(bad)), namesIn(err)); diff != "" {
			t.Fatal(diff)
		}
		for name := range bad {
			if message := err.Error(); !strings.Contains(message, name) || len(message) > 2048 {
				t.Fatalf("%s is not in the first 2 KiB of: %s", name, message)
			}
		}
	})
}

func TestConflictsAreNamedBesideOtherProblemsUnlessTheyMayFollowFromThem(t *testing.T) {
	_, err := NewNode(values{
		"num.partitions": "0", "super.users": "User:a", "peer.ssl.key.location": "key.pem",
		"log.cleaner.min.compaction.lag.ms": "2", "log.cleaner.max.compaction.lag.ms": "1",
		"broker.heartbeat.interval.ms": "20000", "broker.session.timeout.ms": "30s", // and so 9000, but not once it is mended
	})
	if diff := cmp.Diff([]string{
		"broker.session.timeout.ms", "num.partitions", "peer.ssl.key.location peer.ssl.keystore.location",
		"super.users sasl.enabled.mechanisms ssl.client.auth", "log.cleaner.min.compaction.lag.ms log.cleaner.max.compaction.lag.ms",
	}, namesIn(err)); diff != "" {
		t.Error(diff)
	}
}

func TestTheSearchForProblemsHasAnEnd(t *testing.T) {
	given := values{}
	for i := range 10 * MaxProblems {
		given[fmt.Sprint("unknown.", i)] = "1"
	}
	err := CheckTopicSettings(given)
	if _, unknown := errors.AsType[*UnknownError](err); !unknown || len(namesIn(err)) != MaxProblems || !strings.HasPrefix(err.Error(), "at least 50 faults: ") {
		t.Errorf("got %v", err)
	}
}
