package assign

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/catalog"
)

func topic(number int, partitions int32) catalog.Topic {
	return catalog.Topic{ID: ids.Topic{byte(number >> 8), byte(number)}, Name: fmt.Sprint(number), Partitions: partitions}
}

func alike(count int, topics ...catalog.Topic) []Member {
	return slices.Repeat([]Member{{Subscription: &Subscription{Topics: topics}}}, count)
}

func after(members []Member, targets [][]ids.Partition) []Member {
	members = slices.Clone(members)
	for i := range min(len(members), len(targets)) {
		members[i].Previous = targets[i]
	}
	return members
}

func drawGroup(t *rapid.T) []Member {
	var topics []catalog.Topic
	for i := range rapid.IntRange(1, 5).Draw(t, "topics") {
		topics = append(topics, topic(i, rapid.Int32Range(1, 12).Draw(t, "partitions")))
	}
	subscriptions := make([]*Subscription, rapid.IntRange(1, 4).Draw(t, "subscriptions"))
	for i := range subscriptions {
		some := slices.DeleteFunc(slices.Clone(topics), func(catalog.Topic) bool { return rapid.Bool().Draw(t, "skip") })
		subscriptions[i] = &Subscription{Topics: some}
	}
	members := make([]Member, rapid.IntRange(1, 9).Draw(t, "members"))
	for i := range members {
		members[i].Subscription = rapid.SampledFrom(subscriptions).Draw(t, "subscription")
	}
	for _, known := range append(topics, topic(99, 2)) {
		for index := range known.Partitions + 1 {
			if owner := rapid.IntRange(-3, len(members)-1).Draw(t, "owner"); owner >= 0 {
				members[owner].Previous = append(members[owner].Previous, ids.Partition{Topic: known.ID, Index: index})
			}
		}
	}
	return members
}

func subscribes(m Member, p ids.Partition) bool {
	return slices.ContainsFunc(m.Subscription.Topics, func(t catalog.Topic) bool { return t.ID == p.Topic && t.Has(p.Index) })
}

func TestEveryPartitionGoesToOneSubscriberAndStaysThere(t *testing.T) {
	for name, assignor := range map[string]Assignor{"uniform": Uniform, "range": Range} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			members := drawGroup(t)
			targets := assignor(members)
			want, got := map[ids.Partition]int{}, map[ids.Partition]int{}
			for i, m := range members {
				for _, topic := range m.Subscription.Topics {
					for index := range topic.Partitions {
						want[ids.Partition{Topic: topic.ID, Index: index}] = 1
					}
				}
				for _, p := range targets[i] {
					if got[p]++; !subscribes(m, p) {
						t.Fatalf("member %d got %v without subscribing", i, p)
					}
				}
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("owners of each partition (-want +got):\n%s", diff)
			}
			if diff := cmp.Diff(targets, assignor(after(members, targets))); diff != "" {
				t.Fatalf("a second run moved partitions:\n%s", diff)
			}
		}))
	}
}

func TestUniformLeavesNoMoveThatWouldHelp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := drawGroup(t)
		targets := Uniform(members)
		for more := range members {
			for fewer, m := range members {
				takes := func(p ids.Partition) bool { return subscribes(m, p) }
				if len(targets[more]) >= len(targets[fewer])+2 && slices.ContainsFunc(targets[more], takes) {
					t.Fatalf("member %d has %d partitions, and %d could add one to its %d", more, len(targets[more]), fewer, len(targets[fewer]))
				}
			}
		}
	})
}

func TestUniformMovesOnlyWhatAJoinOrALeaveMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 20).Draw(t, "members")
		members := alike(count+1, topic(1, rapid.Int32Range(1, 50).Draw(t, "a")), topic(2, rapid.Int32Range(1, 50).Draw(t, "b")))
		before := Uniform(members[:count])
		joined := Uniform(after(members, before))
		left := Uniform(after(members[:count], joined))
		for i := range count {
			for _, p := range joined[i] {
				if !slices.Contains(before[i], p) || !slices.Contains(left[i], p) {
					t.Fatalf("member %d had %v, then %v, then %v", i, before[i], joined[i], left[i])
				}
			}
		}
	})
}

func TestRangeCutsEqualTopicsAlike(t *testing.T) {
	a, b := topic(1, 3), topic(2, 3)
	want := [][]ids.Partition{
		{{Topic: a.ID, Index: 0}, {Topic: a.ID, Index: 1}, {Topic: b.ID, Index: 0}, {Topic: b.ID, Index: 1}},
		{{Topic: a.ID, Index: 2}, {Topic: b.ID, Index: 2}},
	}
	if diff := cmp.Diff(want, Range(alike(2, a, b))); diff != "" {
		t.Error(diff)
	}
}

func BenchmarkUniformAfterAJoin(b *testing.B) {
	for _, count := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprintf("members=%d", count), func(b *testing.B) {
			members := alike(count, topic(1, int32(5*count)))
			members = after(members, Uniform(members[1:]))
			b.ReportAllocs()
			for b.Loop() {
				Uniform(members)
			}
		})
	}
}
