package conformance

import (
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/world"
)

func TestEverySubjectPassesAndRepeats(t *testing.T) {
	for _, name := range Subjects() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(10) {
				var hashes [2]string
				for i := range hashes {
					w := world.New(seed)
					result := Run(w, name, nil)
					hashes[i] = w.Hash()
					if w.Close(); result.Violation != nil || len(result.Judged) == 0 {
						t.Fatalf("seed %d judges %v, and finds %v", seed, result.Judged, result.Violation)
					}
				}
				if hashes[0] != hashes[1] {
					t.Errorf("seed %d gives two different runs", seed)
				}
			}
		})
	}
}

func TestAProducerWhoseRetriesAreWrittenTwiceIsFound(t *testing.T) {
	for seed := range uint64(20) {
		w := world.New(seed)
		v := Run(w, "log", []string{"retry-dedupe"}).Violation
		if w.Close(); v != nil && v.Promise == PromiseExact && strings.Contains(v.Detail, "BaseOffset is") {
			return
		}
	}
	t.Error("no seed notices that a retry gets a new offset")
}

// Recovery can leave sealed segments whose last sync is in the write-ahead log alone. About one seed in eight has those.
func TestAQuietLogIsCompactedAfterAPowerCut(t *testing.T) {
	for seed := range uint64(40) {
		w := world.New(seed)
		v := Run(w, "compaction", nil).Violation
		if w.Close(); v != nil {
			t.Fatalf("seed %d: %v", seed, v)
		}
	}
}

// With this seed, a last lock expires while another record's dead letter waits for its retry.
func TestANewDeadLetterDoesNotPutOffTheRetryOfAnother(t *testing.T) {
	w := world.New(53023615)
	defer w.Close()
	if v := Run(w, "queues", nil).Violation; v != nil {
		t.Error(v)
	}
}

// With this seed, a log is still at work on its files after a power cut when its node is ready.
func TestAReadErrorWaitsForTheEndOfARecovery(t *testing.T) {
	w := world.New(53031707)
	defer w.Close()
	if v := Run(w, "disk", nil).Violation; v != nil {
		t.Error(v)
	}
}

// With this seed, a group without dead letters gives up two records that DeleteRecords has taken, and a scan meets one first.
func TestARecordThatIsGivenUpAfterItsRemovalCountsAsRemoved(t *testing.T) {
	w := world.New(53032216)
	defer w.Close()
	if v := Run(w, "queues", nil).Violation; v != nil {
		t.Error(v)
	}
}

func TestDifference(t *testing.T) {
	type topic = kmsg.CreatePartitionsResponseTopic
	type result = kmsg.CreateACLsResponseResult
	for _, c := range []struct {
		got, want any
		text      string
	}{
		{[]topic{{Topic: "a"}, {Topic: "b"}}, []topic{{Topic: "b"}, {Topic: "a", ErrorMessage: new("words")}}, ""},
		{[]topic{{Topic: "a"}, {Topic: "b"}}, []topic{{Topic: "b", ErrorCode: 3}, {Topic: "a"}}, "[b].ErrorCode is NONE, and should be UNKNOWN_TOPIC_OR_PARTITION"},
		{[]topic{{Topic: "a"}, {Topic: "a"}}, []topic{{Topic: "a"}, {Topic: "b"}}, "[a].Topic is a, and should be b"},
		{[]result{{}, {ErrorCode: 42}}, []result{{ErrorCode: 42}, {}}, "[0].ErrorCode is NONE, and should be INVALID_REQUEST"},
		{[]int32{1, 2}, []int32{2, 1}, " is [1 2], and should be [2 1]"},
	} {
		if text := difference(reflect.ValueOf(c.got), reflect.ValueOf(c.want)); text != c.text {
			t.Errorf("%+v and %+v differ by %q, want %q", c.got, c.want, text, c.text)
		}
	}
}
