package console

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// nameBytes is how much of a name is shown. A topic's always fits.
const nameBytes = 255

// text is a user's bytes, ready to be shown.
type text struct {
	Null  bool
	Spans []span
	// Cut counts the bytes that are left out.
	Cut int
}

// span is a run of characters, or of escapes for what cannot be seen or would be obeyed.
type span struct {
	Text    string
	Escaped bool
}

// newText takes at most limit bytes, and copies them.
func newText(data []byte, limit int) text {
	t := text{Null: data == nil}
	var run strings.Builder
	escaping := false
	flush := func() {
		if run.Len() > 0 {
			t.Spans = append(t.Spans, span{run.String(), escaping})
			run.Reset()
		}
	}
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if limit -= size; limit < 0 {
			break
		}
		escape := escapeOf(r, data[:size])
		if escaping != (escape != "") {
			flush()
			escaping = !escaping
		}
		if escaping {
			run.WriteString(escape)
		} else {
			run.WriteRune(r)
		}
		data = data[size:]
	}
	flush()
	t.Cut = len(data)
	return t
}

// shown is the text as it reads on a page.
func (t text) shown() string {
	if len(t.Spans) == 1 {
		return t.Spans[0].Text
	}
	var whole strings.Builder
	for _, s := range t.Spans {
		whole.WriteString(s.Text)
	}
	return whole.String()
}

// escapeOf is empty for a character that stands for itself.
func escapeOf(r rune, encoded []byte) string {
	const joiner, nonJoiner = '\u200d', '\u200c' // emoji and some scripts need them
	switch {
	case r == '\n' || r == '\t' || r == joiner || r == nonJoiner:
		return ""
	case r == '\r':
		return `\r`
	case len(encoded) == 1 && (r == utf8.RuneError || unicode.IsControl(r)):
		return fmt.Sprintf(`\x%02x`, encoded[0])
	case unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp):
		return fmt.Sprintf(`\u{%x}`, r)
	}
	return ""
}
