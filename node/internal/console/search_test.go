package console

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/node/internal/survey"
)

// A cursor comes from a URL, and its numbers index a topic's partitions.
func FuzzParseCursor(f *testing.F) {
	topic := ids.Topic{1}
	whole := formatCursor(&survey.Cursor{Begun: []survey.Place{{Partition: 0, Offset: 7}, {Partition: 2}}, Next: 3}, topic)
	if _, ok := parseCursor(whole, topic, 0, 3); !ok {
		f.Fatalf("%s is refused", whole)
	}
	if _, ok := parseCursor(whole, ids.Topic{2}, 0, 3); ok {
		f.Fatal("another topic's cursor is taken")
	}
	for _, rest := range []string{"", "_", "_4", "_5", "_-1", "_3_0.7_2.0", "_3_2.0_0.7", "_3_1.0_1.0", "_2_2.0", "_3_-1.0", "_3_0.-1", "_3_9223372036854775807.0"} {
		f.Add(rest)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		c, ok := parseCursor(topic.String()+rest, topic, 0, 3)
		before := -1
		for _, place := range append(c.Begun, survey.Place{Partition: c.Next}) {
			if ok && (place.Partition <= before || place.Partition > 4 || place.Offset < 0) {
				t.Fatalf("%q is taken for %+v", rest, c)
			}
			before = place.Partition
		}
	})
}
