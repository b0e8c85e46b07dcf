package client

import (
	"math"
	"strconv"
	"strings"
	"unicode"
)

var units = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}

// ParseRate reads a number of bytes a second, such as 50MB or 512KiB/s. It is at least 1.
func ParseRate(text string) (bytes int64, ok bool) {
	text = strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/s"), "b")
	digits := strings.TrimRightFunc(text, unicode.IsLetter)
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	number *= units[text[len(digits):]]
	if err != nil || number < 1 || number >= math.MaxInt64 {
		return 0, false
	}
	return int64(math.Round(number)), true
}
