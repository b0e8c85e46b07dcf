package exit

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// The statuses of a command that did not succeed.
const (
	failed      = 1
	calledWrong = 2
)

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

type silentError struct{ status int }

func (e silentError) Error() string { return fmt.Sprintf("exit status %d", e.status) }

// Usage wraps err as a wrong call, which exits with status 2. It gives nil for nil.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// Silent ends a command that has already said all there is to say.
func Silent(status int) error { return silentError{status} }

// Report writes what a person needs to know of err to w, and gives the status
// to exit with. The command is the words that were used to call it.
func Report(w io.Writer, command string, err error) int {
	var silent silentError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &silent):
		return silent.status
	case errors.As(err, &usageError{}):
		_, _ = fmt.Fprintf(w, "quipu: %s (see '%s --help')\n", oneLine(err.Error()), command)
		return calledWrong
	default:
		_, _ = fmt.Fprintf(w, "quipu: %s\n", oneLine(err.Error()))
		return failed
	}
}

// oneLine joins the lines of a message, and spells out whatever a terminal
// would obey rather than show: a message may quote a user's text.
func oneLine(message string) string {
	var line strings.Builder
	for _, r := range strings.Join(strings.Split(strings.TrimSpace(message), "\n"), "; ") {
		if strconv.IsGraphic(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}
