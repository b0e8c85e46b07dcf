package worker

import (
	"testing"
	"time"
)

// SetOverdueTime shortens the wait for a handler that ignores its timeout, for a test that runs alone.
func SetOverdueTime(t *testing.T, d time.Duration) {
	before := overdueTime
	overdueTime = d
	t.Cleanup(func() { overdueTime = before })
}
