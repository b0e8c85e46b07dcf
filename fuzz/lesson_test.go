package fuzz

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"quipu/sim/learn"
)

// FuzzLesson holds that any bytes are a script, or are refused in words that a
// terminal can show, about a line that exists.
func FuzzLesson(f *testing.F) {
	for _, name := range learn.Names() {
		source, err := learn.Source(name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(source)
	}
	f.Add([]byte("\xff\xfes\x00a\x00y\x00"))
	f.Fuzz(func(t *testing.T, source []byte) {
		_, err := learn.Parse(source)
		if err == nil {
			return
		}
		if text := err.Error(); !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			t.Errorf("the error %q cannot be shown", text)
		}
		lines := 1 + bytes.Count(source, []byte("\n")) + bytes.Count(source, []byte("\r"))
		if wrong, ok := errors.AsType[*learn.LineError](err); ok && (wrong.Line < 1 || wrong.Line > lines) {
			t.Errorf("%v, in a script of %d lines", err, lines)
		}
	})
}
