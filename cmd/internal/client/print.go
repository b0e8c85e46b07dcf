package client

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Safe returns text as one line that a terminal shows and does not obey. Control
// characters, marks that reverse the direction of writing, and bytes that are
// not UTF-8 become escapes such as \x1b.
func Safe(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		broken := r == utf8.RuneError && size == 1
		if broken || isTerminalControl(r) {
			safe.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

func isTerminalControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// IsTerminal tells whether a command's input or output is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// PrintJSON writes value as one line of JSON.
func PrintJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(safeJSON{out})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// safeJSON escapes what JSON allows in a string but a terminal would obey.
type safeJSON struct{ out io.Writer }

func (w safeJSON) Write(line []byte) (int, error) {
	var safe []byte
	for rest := line; ; {
		at := bytes.IndexFunc(rest, func(r rune) bool { return r > '~' && isTerminalControl(r) })
		if at < 0 {
			if safe != nil {
				rest = append(safe, rest...)
			}
			_, err := w.out.Write(rest)
			return len(line), err
		}
		r, size := utf8.DecodeRune(rest[at:])
		safe, rest = fmt.Appendf(append(safe, rest[:at]...), `\u%04x`, r), rest[at+size:]
	}
}

// A Table prints rows in aligned columns. Every cell goes through [Safe], and an
// empty one shows as "-", so that each row has the same number of fields.
type Table struct {
	out     *bufio.Writer
	columns *tabwriter.Writer
}

// NewTable starts a table with a row of headings.
func NewTable(out io.Writer, headings ...any) *Table {
	table := &Table{out: bufio.NewWriter(out)}
	table.columns = tabwriter.NewWriter(table.out, 0, 0, 2, ' ', 0)
	table.Row(headings...)
	return table
}

// Row adds a row. A list of ids, as []int32, shows as 1,2,3.
func (t *Table) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		text := fmt.Sprint(cell)
		if _, isList := cell.([]int32); isList {
			text = strings.ReplaceAll(strings.Trim(text, "[]"), " ", ",")
		}
		if text == "" {
			text = "-"
		}
		texts[i] = Safe(text)
	}
	_, _ = fmt.Fprintln(t.columns, strings.Join(texts, "\t")) // out keeps any error for Flush
}

// Flush prints the table.
func (t *Table) Flush() error {
	if err := t.columns.Flush(); err != nil {
		return err
	}
	return t.out.Flush()
}

// Count returns "1 record" or "2 records".
func Count[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
