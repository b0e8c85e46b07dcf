package segment

import (
	"strings"
	"testing"

	"quipu/core/base/ids"
)

func TestFolderNamesFitAndParse(t *testing.T) {
	for _, topic := range []string{"a", "a-1-b", "-", strings.Repeat("x", 249)} {
		want := ids.Partition{Topic: ids.Topic{0xab}, Index: 1<<31 - 1}
		name := DirName(want, topic)
		if got, short, ok := ParseDirName(name); !ok || got != want || !strings.HasPrefix(topic, short) || len(name) > 255 {
			t.Errorf("%s parses as %v, %q, %v", name, got, short, ok)
		}
	}
	for _, name := range []string{"lost+found", "orders-1", "orders-x-" + (ids.Topic{1}).String(), DirName(ids.Partition{}, "a") + ".bak"} {
		if _, _, ok := ParseDirName(name); ok {
			t.Errorf("%s is taken for a log", name)
		}
	}
}
