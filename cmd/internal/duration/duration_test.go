package duration

import (
	"testing"
	"time"
)

func TestDaysAreReadBesideGosUnits(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "-2h": -2 * time.Hour, "7d": 7 * day, " 1.5d ": 36 * time.Hour, "1d12h30m": day + 750*time.Minute, "-1d1h": -25 * time.Hour,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "7", "d", "1d5", "1d-1h", "1h1d", "1..5d", "7days", "200000d"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q passes for %v", text, got)
		}
	}
}
