// Package apierr makes API errors: one of Kafka's error codes, with a message that names
// the cause. A bare *kerr.Error is an API error too.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package apierr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxMessageBytes keeps a message that quotes a client's input within what the
// protocol's strings can hold.
const maxMessageBytes = 2048

type apiError struct {
	code    *kerr.Error
	message string
}

func (e *apiError) Error() string { return e.message }
func (e *apiError) Unwrap() error { return e.code }

// New makes an API error. errors.Is matches it with its code.
func New(code *kerr.Error, format string, args ...any) error {
	return &apiError{code: code, message: fmt.Sprintf(format, args...)}
}

// Code is err's code on the wire: 0 for nil, and UNKNOWN_SERVER_ERROR for an
// error that has no code.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	return kerr.UnknownServerError.Code
}

// Message is err's message on the wire, or nil for no error.
func Message(err error) *string {
	if err == nil {
		return nil
	}
	message := err.Error()
	if len(message) > maxMessageBytes {
		message = strings.ToValidUTF8(message[:maxMessageBytes], "") + "..."
	}
	return &message
}
