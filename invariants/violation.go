package invariants

import (
	"fmt"
	"io"
)

// Violation is a broken promise.
type Violation struct {
	// Promise is the same words for every failure of one kind.
	Promise string `json:"promise"`
	// Detail is the evidence.
	Detail string `json:"detail"`
	// Draw, unless nil, writes porcupine's page of the history that is not linearizable.
	Draw func(io.Writer) error `json:"-"`
}

// Broken makes a violation.
func Broken(promise, format string, args ...any) *Violation {
	return &Violation{Promise: promise, Detail: fmt.Sprintf(format, args...)}
}

func (v *Violation) Error() string { return v.Promise + ": " + v.Detail }
