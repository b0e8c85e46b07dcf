package settings

import (
	"fmt"
	"strings"
)

const (
	// MaxProblems bounds the problems that are looked for in one set of values. Finding
	// the nearest name to each of a million unknown ones would hold a node's loop.
	MaxProblems = 50
	// explainedBytes is how long a message grows before it only names the remaining
	// settings. A reply's message is cut at 2 KiB.
	explainedBytes = 1200
)

// Problem is one thing that is wrong with a set of values.
type Problem struct {
	// Names has the setting that is wrong, or those that contradict one another.
	Names []string
	Err   error
}

// Problems is all that is wrong with a set of values, so that it can be mended in one go.
type Problems []Problem

// Add notes an error about the named settings, unless it is nil.
func (p *Problems) Add(err error, names ...string) {
	if err != nil {
		*p = append(*p, Problem{names, err})
	}
}

// Full reports whether the search for more problems should end.
func (p Problems) Full() bool { return len(p) >= MaxProblems }

// Err gives the problems as one error, or nil if there are none.
func (p Problems) Err() error {
	if len(p) == 0 {
		return nil
	}
	return p
}

// Error gives a lone problem in its own words. The metadata keeps the text of a rejected change,
// so other words would have an old Raft log replay to another image.
func (p Problems) Error() string {
	if len(p) == 1 {
		return p[0].Err.Error()
	}
	text, joint := fmt.Sprintf("%d faults", len(p)), ": "
	if p.Full() {
		text = "at least " + text
	}
	for ; len(p) > 0 && len(text) < explainedBytes; p, joint = p[1:], "; " {
		text += joint + strings.TrimSuffix(p[0].Err.Error(), ".")
	}
	for joint = "; the others are in "; len(p) > 0; p, joint = p[1:], ", " {
		text += fmt.Sprintf("%s%.*q", joint, comparedBytes, p[0].Names[0])
	}
	return text
}

// Unwrap lets errors.Is and errors.As see each problem, the first one first.
func (p Problems) Unwrap() []error {
	errs := make([]error, len(p))
	for i, problem := range p {
		errs[i] = problem.Err
	}
	return errs
}
