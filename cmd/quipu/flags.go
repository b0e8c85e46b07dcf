package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// checkNoneDropped refuses arguments of which the flags would keep only a part: a
// second value for a flag that holds one, and an empty list, which reads as no flag
// at all. It goes through the arguments again, since the flags remember only the outcome.
func checkNoneDropped(parsed *pflag.FlagSet, args []string) error {
	again, given := pflag.NewFlagSet("", pflag.ContinueOnError), map[string]string{}
	again.AddFlagSet(parsed)
	again.Usage = func() {}
	var dropped error
	_ = again.ParseAll(args, func(flag *pflag.Flag, value string) error { // they have been parsed once
		name := "--" + flag.Name
		_, isList := flag.Value.(pflag.SliceValue)
		switch {
		case isList && value == "":
			dropped = fmt.Errorf("%s is empty", name)
		case flag.Name == "set":
			setting, to, _ := strings.Cut(value, "=")
			name, value = name+" "+strings.TrimSpace(setting), strings.TrimSpace(to)
		case isList:
			return nil
		}
		if earlier, repeated := given[name]; repeated && earlier != value {
			dropped = fmt.Errorf("%s is given twice, as %q and as %q: it takes one value", name, earlier, value)
		}
		given[name] = value
		return nil
	})
	return dropped
}
