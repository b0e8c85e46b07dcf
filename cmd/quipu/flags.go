package main

import (
	"fmt"

	"github.com/spf13/pflag"
)

// checkNoneDropped refuses arguments of which the flags would keep only a part: a
// second value for a flag that holds one, and an empty list, which reads as no flag
// at all. It goes through the arguments again, since the flags remember only the outcome.
func checkNoneDropped(parsed *pflag.FlagSet, args []string) error {
	again, given := pflag.NewFlagSet("", pflag.ContinueOnError), map[string]string{}
	again.AddFlagSet(parsed)
	var dropped error
	_ = again.ParseAll(args, func(flag *pflag.Flag, value string) error { // they have been parsed once
		_, isList := flag.Value.(pflag.SliceValue)
		if earlier, repeated := given[flag.Name]; repeated && !isList && earlier != value {
			dropped = fmt.Errorf("--%s is given twice, as %q and as %q: it takes one value", flag.Name, earlier, value)
		} else if isList && value == "" {
			dropped = fmt.Errorf("--%s is empty", flag.Name)
		}
		given[flag.Name] = value
		return nil
	})
	return dropped
}
