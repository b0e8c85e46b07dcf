package deadletter

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

func TestAnyGroupAndTopicGetLegalNamesOfTheirOwn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		group := rapid.OneOf(rapid.StringN(1, 300, -1), rapid.StringMatching(`[a-z]{1,300}`)).Draw(t, "group")
		topic := rapid.StringMatching(`[a-z]{1,240}`).Draw(t, "topic")
		for _, pair := range [][2]string{
			{Name("dlq", group+"/"), Name("dlq", group+" ")},
			{FallbackName("dlq", group+"."), FallbackName("dlq", group+"_")},
			{ReplayTopic(group+".", topic), ReplayTopic(group+"_", topic)},
			{ReplayTopic(group+".a", topic), ReplayTopic(group, "a."+topic)},
			{ReplayTopic(group, topic+"a"), ReplayTopic(group, topic+"b")},
		} {
			collide := strings.ReplaceAll(pair[0], ".", "_") == strings.ReplaceAll(pair[1], ".", "_")
			if collide || len(pair[0]) > MaxTopicName || IllegalInTopic.MatchString(pair[0]) {
				t.Fatalf("the names are %q", pair)
			}
		}
		if !IsReplayTopic(group, ReplayTopic(group, topic)) || IsReplayTopic(group, topic) {
			t.Fatalf("%q is not told from %q", ReplayTopic(group, topic), topic)
		}
	})
}

// Existing topics have these names.
func TestNamesStayAsTheyWere(t *testing.T) {
	got := []string{Name("dlq", "pay_v1"), Name("dedupe", "a b"), ReplayTopic("billing", "orders")}
	if diff := cmp.Diff([]string{"dlq.pay_v1", "dedupe.a-b-806c5cd3", "replay.billing.orders.f98ac1f07970"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestEachTierKeepsTheOriginAndGetsBackWhatItRead(t *testing.T) {
	origin := Place{"orders", 2, 7}
	read := &kgo.Record{Topic: "orders", Partition: 2, Offset: 7, Timestamp: time.UnixMilli(1000), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "trace"}}}
	own := read.Headers
	for tier, group := range []string{"first", "second", "third"} {
		letter := New(read, group, tier+1, "")
		letter.Topic, letter.Offset, letter.Timestamp = "dlq."+group, int64(tier), time.UnixMilli(int64(2000+tier))
		f := FailureOf(letter)
		if f.Place != origin || f.Group != group || f.Attempts != int64(tier+1) || f.Input() != (Place{read.Topic, read.Partition, read.Offset}) {
			t.Fatalf("the letter of %s says %+v", group, f)
		}
		back, id := FromReplay(f.Replay(letter, [16]byte{9}))
		restored := f.Restore(back)
		// What a letter of a letter says of the one before goes no further, or headers would pile up.
		read.Headers = slices.DeleteFunc(read.Headers, func(h kgo.RecordHeader) bool { return strings.HasPrefix(h.Key, previousPrefix) })
		want, got := []any{letter, read, own, [16]byte{9}}, []any{back, restored, f.Original(letter).Headers, id}
		if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(kgo.RecordAttrs{})); diff != "" {
			t.Errorf("%s:\n%s", group, diff)
		}
		read = letter
	}
}
