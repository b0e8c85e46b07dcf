package duration

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

var (
	withDays    = regexp.MustCompile(`^([-+]?)([0-9.]+)d([0-9.].*)?$`)
	errSpelling = errors.New("want a length of time such as 500ms, 90s, 15m, 2h, 7d or 1d12h")
)

// Parse is [time.ParseDuration] with one more unit, d, which is 24 hours and comes first.
func Parse(text string) (time.Duration, error) {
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

// Var adds a flag that [Parse] reads.
func Var(flags *pflag.FlagSet, target *time.Duration, name string, preset time.Duration, usage string) {
	*target = preset
	flags.Var((*value)(target), name, usage)
}

type value time.Duration

func (v *value) Set(text string) error {
	parsed, err := Parse(text)
	*v = value(parsed)
	return err
}

func (v *value) String() string {
	if *v == 0 {
		return "0" // which the help takes for no default
	}
	return time.Duration(*v).String()
}

func (*value) Type() string { return "duration" }
