package exit_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"quipu/cmd/internal/exit"
)

func TestEachKindOfErrorHasItsStatusAndAtMostOneLine(t *testing.T) {
	for _, c := range []struct {
		err    error
		status int
		text   string
	}{
		{nil, 0, ""},
		{exit.Usage(nil), 0, ""},
		{errors.New("no luck"), 1, "quipu: no luck\n"},
		{errors.Join(errors.New("one"), errors.New("two")), 1, "quipu: one; two\n"},
		{errors.New("topic \x1b[2J\r" + "é"), 1, "quipu: topic \\x1b[2J\\ré\n"},
		{fmt.Errorf("--acks: %w", exit.Usage(errors.New("bad"))), 2, "quipu: --acks: bad (see 'quipu produce --help')\n"},
		{exit.Silent(3), 3, ""},
	} {
		var text strings.Builder
		if status := exit.Report(&text, "quipu produce", c.err); status != c.status || text.String() != c.text {
			t.Errorf("%v: got status %d and %q, want %d and %q", c.err, status, text.String(), c.status, c.text)
		}
	}
}
