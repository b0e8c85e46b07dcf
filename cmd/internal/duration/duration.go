package duration

import (
	"time"

	"github.com/spf13/pflag"

	"quipu/net/timetext"
)

// Parse is [timetext.ParseDuration].
func Parse(text string) (time.Duration, error) { return timetext.ParseDuration(text) }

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
