package fuzz

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

// filledTopic has batches at offsets 0 and 3 of partition 0, which ends at 5, one
// record in partition 1, and none in partition 2.
func (c wireConn) filledTopic() wireTopic {
	topic := c.topic(3)
	c.produce(9, topic, batchAt(10, 30, 20))
	c.produce(9, topic, batchAt(5, 30))
	c.write(9, topic.write(1, batchAt(1)))
	return topic
}

func TestEveryVersionOfFetchGivesWholeBatchesAndKnowsWhatIsMissing(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.filledTopic()
	for v := int16(4); v <= 18; v++ {
		wantSame(t, fmt.Sprint("v", v), c.fetch(v, topic.from(0, 1, 1, 1, 2, 1, 9, 0)), "0: 0 ends 5 [0 3]; 1: 0 ends 1 []; 2: 1 ends -1 []; 9: 3 ends -1 []")
	}
	wantSame(t, "a negative offset", c.fetch(12, topic.from(0, -1)), "0: 1 ends -1 []")
	wantSame(t, "a partition named twice", c.fetch(12, topic.from(0, 0, 0, 3)), "0: 0 ends 5 [3]")
	wantSame(t, "a missing name", c.fetch(12, missingTopic.from(0, 0)), "0: 3 ends -1 []")
	wantSame(t, "a missing id", c.fetch(13, missingTopic.from(0, 0)), "0: 100 ends -1 []")
}

func TestOddLimitsAndEpochsInAFetch(t *testing.T) {
	c := dialLoneNode(t)
	topic := c.filledTopic()
	type (
		request   = kmsg.FetchRequest
		partition = kmsg.FetchRequestTopicPartition
	)
	const other = "; 1: 0 ends 1 [0]"
	// The cases that wait for ever if they wait at all would fail by the rig's patience.
	forever := func(r *request) { r.MaxWaitMillis, r.MinBytes = math.MaxInt32, 1<<20 }
	for _, odd := range []struct {
		what   string
		change func(*request, *partition)
		want   string
	}{
		{"no room at all", func(r *request, _ *partition) { r.MaxBytes = 0 }, "0: 0 ends 5 [0]; 1: 0 ends 1 []"},
		{"no room in a partition", func(_ *request, p *partition) { p.PartitionMaxBytes = 0 }, "0: 0 ends 5 [0]" + other},
		{"a negative wait", func(r *request, _ *partition) { r.MaxWaitMillis, r.MinBytes = -1, 1<<20 }, "0: 0 ends 5 [0 3]" + other},
		{"a minimum over the maximum", func(r *request, _ *partition) { forever(r); r.MaxBytes = 100 }, "0: 0 ends 5 [0]; 1: 0 ends 1 []"},
		{"an error ends the wait", func(r *request, p *partition) { forever(r); p.FetchOffset = 99 }, "0: 1 ends -1 []" + other},
		{"nothing to wait for", func(r *request, _ *partition) { forever(r); r.Topics = nil }, ""},
		{"a later leader epoch", func(_ *request, p *partition) { p.CurrentLeaderEpoch = 5 }, "0: 75 ends -1 []" + other},
		{"records of a later epoch", func(_ *request, p *partition) { p.LastFetchedEpoch = 5 }, "0: 1 ends -1 []" + other},
		{"an unknown session", func(r *request, _ *partition) { r.SessionID, r.SessionEpoch = 5, 1 }, "refused 70"},
		{"closing an unknown session", func(r *request, _ *partition) { r.SessionID = 5 }, "0: 0 ends 5 [0 3]" + other},
	} {
		r := topic.from(0, 0, 1, 0)
		odd.change(r, &r.Topics[0].Partitions[0])
		wantSame(t, odd.what, c.fetch(12, r), odd.want)
	}

	diverged := topic.from(0, 9)
	diverged.Topics[0].Partitions[0].LastFetchedEpoch = 0
	p := rig.Ask[*kmsg.FetchResponse](c.Conn, 12, diverged).Topics[0].Partitions[0]
	wantSame(t, "a reader past its epoch's end", fmt.Sprint(p.ErrorCode, p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset), "0 0 5")
}

func TestAFetchSessionTellsOnlyNewsAndTrouble(t *testing.T) {
	for _, version := range []int16{7, 16} {
		c := dialLoneNode(t)
		topic := c.topic(3)
		first := topic.from(0, 0, 1, 0)
		first.SessionEpoch = 0
		id, epoch := rig.Ask[*kmsg.FetchResponse](c.Conn, version, first).SessionID, int32(0)
		next := func(what string, request *kmsg.FetchRequest, want string) {
			t.Helper()
			epoch++
			request.SessionID, request.SessionEpoch = id, epoch
			wantSame(t, fmt.Sprintf("v%d, %s", version, what), c.fetch(version, request), want)
		}
		forget := func(partitions ...int32) *kmsg.FetchRequest {
			request := topic.from()
			request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: topic.name, TopicID: topic.id, Partitions: partitions}}
			return request
		}

		next("quiet", topic.from(), "")
		c.write(9, topic.write(1, batchAt(1)))
		next("a record", topic.from(), "1: 0 ends 1 [0]")
		next("the reader has not moved", topic.from(), "1: 0 ends 1 [0]")
		next("it has", topic.from(1, 1), "")
		next("two more partitions", topic.from(2, 0, 7, 0), "2: 0 ends 0 []; 7: 3 ends -1 []")
		next("trouble is told again", topic.from(), "7: 3 ends -1 []")
		c.write(9, topic.write(2, batchAt(1)))
		next("forgotten", forget(2, 7, 55), "")
		next("out of range", topic.from(0, 4), "0: 1 ends -1 []")
		next("in range again", topic.from(0, 0), "0: 0 ends 0 []")
		epoch--
		next("a repeated epoch", topic.from(), "refused 71")
		next("the session goes on", topic.from(), "")
		next("the last partitions go", forget(0, 1), "")
		next("and the session with them", topic.from(), "refused 70")
	}
}
