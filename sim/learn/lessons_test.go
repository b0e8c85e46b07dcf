package learn

import (
	"strings"
	"testing"
)

func TestEveryLessonPlays(t *testing.T) {
	for _, name := range Names() {
		script, err := Lesson(name)
		if err != nil {
			t.Fatal(name, err)
		}
		var out strings.Builder
		if _, err := script.Play(&out, Options{}); err != nil || !strings.Contains(out.String(), "The rule") {
			t.Errorf("%s: %v\n%s", name, err, &out)
		}
	}
}
