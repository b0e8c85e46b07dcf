package invariants

import (
	"fmt"
	"io"
)

// Violation is a broken promise, with the evidence.
type Violation struct {
	// Promise is the text of one of the Promise constants. The shrinker takes two
	// runs that break the same promise for the same failure.
	Promise string `json:"promise"`
	// Detail names the operations or the bytes that contradict the promise.
	Detail string `json:"detail"`
	// Draw, unless nil, writes porcupine's page of the history that is not linearizable.
	Draw func(io.Writer) error `json:"-"`
}

// Broken returns a violation of the promise, with a detail formatted as by [fmt.Sprintf].
func Broken(promise, format string, args ...any) *Violation {
	return &Violation{Promise: promise, Detail: fmt.Sprintf(format, args...)}
}

// About returns a copy whose detail begins with the name of a partition or a group.
func (v *Violation) About(subject string) *Violation {
	return &Violation{Promise: v.Promise, Detail: subject + ": " + v.Detail, Draw: v.Draw}
}

func (v *Violation) Error() string { return v.Promise + ": " + v.Detail }
