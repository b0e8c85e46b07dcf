package mover

import (
	"errors"
	"fmt"
	"strings"

	"quipu/cmd/internal/client"
)

// off is the --throttle that lifts the throttle.
const off = "off"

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
	bytes, ok := client.ParseRate(text)
	if !ok {
		return errors.New("want bytes a second, such as 50MB or 512KiB, or off")
	}
	*r = rate{given: true, bytes: bytes}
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
