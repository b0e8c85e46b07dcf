package settings

import (
	"fmt"
	"strings"
)

const (
	// MaxProblems bounds the faults that are looked for in one set of values. Finding
	// the nearest name to each of a million unknown ones would hold a node's loop.
	MaxProblems = 50
	// explainedBytes is how long a message grows before it only names the remaining
	// settings. A reply's message is cut at 2 KiB.
	explainedBytes = 1200
)

// Problem is one thing that is wrong with a set of values.
type Problem struct {
	// Names has the setting at fault, or those that contradict one another.
	Names []string
	Err   error
}

// Problems is all that is wrong with a set of values, so that it can be mended in one go.
type Problems []Problem

// Add notes an error about the named settings, unless it is nil.
func (f *Problems) Add(err error, names ...string) {
	if err != nil {
		*f = append(*f, Problem{names, err})
	}
}

// Full reports whether the search for more faults should end.
func (f Problems) Full() bool { return len(f) >= MaxProblems }

// Err gives the faults as one error, or nil if there are none.
func (f Problems) Err() error {
	if len(f) == 0 {
		return nil
	}
	return f
}

// Error gives a lone fault in its own words. The metadata keeps the text of a refusal,
// so other words would have an old Raft log replay to another image.
func (f Problems) Error() string {
	if len(f) == 1 {
		return f[0].Err.Error()
	}
	text, joint := fmt.Sprintf("%d faults", len(f)), ": "
	if f.Full() {
		text = "at least " + text
	}
	for ; len(f) > 0 && len(text) < explainedBytes; f, joint = f[1:], "; " {
		text += joint + strings.TrimSuffix(f[0].Err.Error(), ".")
	}
	for joint = "; the others are in "; len(f) > 0; f, joint = f[1:], ", " {
		text += fmt.Sprintf("%s%.*q", joint, comparedBytes, f[0].Names[0])
	}
	return text
}

// Unwrap lets errors.Is and errors.As see each fault, the first one first.
func (f Problems) Unwrap() []error {
	errs := make([]error, len(f))
	for i, fault := range f {
		errs[i] = fault.Err
	}
	return errs
}
