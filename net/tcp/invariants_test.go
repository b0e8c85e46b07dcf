package tcp

import (
	"fmt"
	"strings"
	"testing"
)

func expectBrokenInvariant(t *testing.T, breakIt func()) {
	t.Helper()
	defer func() {
		if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "broken invariant") {
			t.Errorf("got %s, and not a broken invariant", got)
		}
	}()
	breakIt()
}

func TestMemoryCannotBeReleasedTwice(t *testing.T) {
	var budget memoryBudget
	budget.init(100)
	f := &frame{}
	if !budget.tryAcquire(f, 60) {
		t.Fatal("an unused budget had no room")
	}
	budget.release(f)
	expectBrokenInvariant(t, func() { budget.release(f) })
}

func TestAFrameCannotBeReleasedTwice(t *testing.T) {
	expectBrokenInvariant(t, (&frame{}).Release) // a released frame has no connection
}
