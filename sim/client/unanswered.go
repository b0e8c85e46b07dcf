package client

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Unanswered reports whether a request that failed so may still be on its way.
func Unanswered(err error) bool {
	_, answered := errors.AsType[*kerr.Error](err)
	return err != nil && !answered && !errors.Is(err, ErrNotSent)
}
