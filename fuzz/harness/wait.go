package harness

import (
	"context"
	"os"
	"testing"
	"time"
)

const pollInterval = 20 * time.Millisecond

// Patience is how long anything may take before a test gives up on it. It is no
// measure of speed: it turns a hang into a failure that says what hung.
// TEST_PATIENCE=10s shortens it, for someone who is chasing a hang.
var Patience = func() time.Duration {
	if given, err := time.ParseDuration(os.Getenv("TEST_PATIENCE")); err == nil {
		return given
	}
	return Size(90*time.Second, 5*time.Minute)
}()

// Size returns full if the environment has SOAK=1, and quick otherwise.
func Size[T any](quick, full T) T {
	if os.Getenv("SOAK") == "1" {
		return full
	}
	return quick
}

// Context returns a context that ends with the test or with its patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually calls check until it returns nil. If patience runs out first, the
// test fails with what it waited for and the last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > Patience {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
	}
}
