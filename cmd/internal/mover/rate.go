package mover

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// off is the --throttle that lifts the throttle.
const off = "off"

var units = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}

// rate is the value of --throttle.
type rate struct {
	given bool
	// bytes is for each second, and 0 for no limit.
	bytes int64
}

func (r *rate) Type() string   { return "RATE" }
func (r *rate) String() string { return "" }

func (r *rate) Set(text string) error {
	if text = strings.ToLower(strings.TrimSpace(text)); text == off {
		*r = rate{given: true}
		return nil
	}
	text = strings.TrimSuffix(strings.TrimSuffix(text, "/s"), "b")
	digits := strings.TrimRightFunc(text, unicode.IsLetter)
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	bytes := number * units[text[len(digits):]]
	if err != nil || bytes < 1 || bytes >= math.MaxInt64 {
		return errors.New("want bytes a second, such as 50MB or 512KiB, or off")
	}
	*r = rate{given: true, bytes: int64(bytes)}
	return nil
}

// Bytes spells a size for people.
func Bytes(n int64) string {
	size, unit := float64(n), "B"
	for _, larger := range []string{"kB", "MB", "GB", "TB"} {
		if size >= 1000 {
			size, unit = size/1000, larger
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + unit
}
