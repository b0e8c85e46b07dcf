package timetext

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
)

var (
	withDays    = regexp.MustCompile(`^([-+]?)([0-9.]+)d([0-9.].*)?$`)
	errSpelling = errors.New("want a length of time such as 500ms, 90s, 15m, 2h, 7d or 1d12h")
)

// ParseDuration is [time.ParseDuration] with one more unit, d, which is 24 hours and comes first.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	sign, days := "", "0"
	if parts := withDays.FindStringSubmatch(text); parts != nil {
		sign, days, text = parts[1], parts[2], "0s"+parts[3]
	}
	hours, badDays := time.ParseDuration(days + "h")
	rest, badRest := time.ParseDuration(text)
	if badDays != nil || badRest != nil || hours > (math.MaxInt64-max(rest, 0))/24 {
		return 0, errSpelling
	}
	if sign == "-" {
		return -24*hours - rest, nil
	}
	return 24*hours + rest, nil
}

// layouts are the ways to write a time. Each takes a fraction after its seconds.
var layouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly,
}

// ParseTime reads a time (2026-01-31T09:30:00Z, 2026-01-31 09:30, 2026-01-31), or how long before now (15m, 7d).
// A time without a zone is in that of now.
func ParseTime(text string, now time.Time) (_ time.Time, ok bool) {
	text = strings.TrimSpace(text)
	for _, layout := range layouts {
		if at, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return at, true
		}
	}
	ago, err := ParseDuration(strings.TrimPrefix(text, "-"))
	return now.Add(-ago), err == nil && ago >= 0
}
