package filter

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Filter is what a record must all have. The zero value takes every record.
type Filter struct {
	// A record's timestamp is not before From, and is before Until. Either may be zero.
	From, Until time.Time

	keys  [][]byte
	texts []needle
}

// needle is a text to look for. If it is folded, it is in upper case, and case is ignored.
type needle struct {
	bytes  []byte
	folded bool
}

// SetKey takes only records whose whole key is this one. A null key is not the empty one, and matches nothing.
func (f *Filter) SetKey(key string) {
	f.keys = [][]byte{[]byte(key)}
	if spelled := unescape(key); spelled != key {
		f.keys = append(f.keys, []byte(spelled))
	}
}

// SetText takes only records that have the text, in any case, in their key, their value, or a header's name or value.
func (f *Filter) SetText(text string) {
	f.texts = []needle{{bytes: []byte(text)}}
	// Folding turns every byte that is not UTF-8 into U+FFFD, so that one such byte would match any other.
	if !strings.ContainsRune(text, utf8.RuneError) {
		f.texts[0] = needle{bytes.ToUpper([]byte(text)), true} // not lower: σ and ς have one capital
	}
	if spelled := unescape(text); spelled != text {
		f.texts = append(f.texts, needle{bytes: []byte(spelled)})
	}
}

// TakesAll reports that nothing has been set.
func (f *Filter) TakesAll() bool {
	return f.keys == nil && f.texts == nil && f.From.IsZero() && f.Until.IsZero()
}

// header is a record's, as both the broker and franz-go have it.
type header = struct {
	Key   string
	Value []byte
}

// Match reports whether the filter takes a record. A timestamp is in milliseconds, or negative if the record has none.
func Match[H ~header](f *Filter, timestamp int64, key, value []byte, headers []H) bool {
	switch {
	case !f.From.IsZero() && (timestamp < 0 || timestamp < f.From.UnixMilli()):
		return false
	case !f.Until.IsZero() && (timestamp < 0 || timestamp >= f.Until.UnixMilli()):
		return false
	case f.keys != nil && (key == nil || !slices.ContainsFunc(f.keys, func(wanted []byte) bool { return bytes.Equal(wanted, key) })):
		return false
	}
	return f.texts == nil || f.hasText(key) || f.hasText(value) || slices.ContainsFunc(headers, func(h H) bool {
		return f.hasText([]byte(header(h).Key)) || f.hasText(header(h).Value)
	})
}

func (f *Filter) hasText(data []byte) bool {
	return slices.ContainsFunc(f.texts, func(n needle) bool {
		if n.folded {
			return bytes.Contains(bytes.ToUpper(data), n.bytes)
		}
		return bytes.Contains(data, n.bytes)
	})
}

// escapes are the console's and a terminal's.
var escapes = regexp.MustCompile(`\\(x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|u\{[[:xdigit:]]{1,6}\}|[abfnrtv])`)

func unescape(text string) string {
	return escapes.ReplaceAllStringFunc(text, func(escape string) string {
		quoted := escape
		if digits, braced := strings.CutPrefix(strings.TrimSuffix(escape, "}"), `\u{`); braced {
			quoted = `\U` + strings.Repeat("0", 8-len(digits)) + digits
		}
		if spelled, err := strconv.Unquote(`"` + quoted + `"`); err == nil {
			return spelled
		}
		return escape // it names no character
	})
}
