package console

import (
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestTextLosesNothingAndHidesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")) + "\u202e\r"
		limit := rapid.IntRange(0, len(data)).Draw(t, "limit")
		shown, restored := newText([]byte(data), limit), ""
		for _, s := range shown.Spans {
			if !utf8.ValidString(s.Text) || strings.ContainsFunc(s.Text, func(r rune) bool {
				return unicode.In(r, unicode.Cc, unicode.Bidi_Control) && r != '\n' && r != '\t'
			}) {
				t.Fatalf("it shows %q", s.Text)
			}
			if !s.Escaped {
				restored += s.Text
				continue
			}
			for _, escape := range strings.Split(s.Text, `\`)[1:] {
				n, _ := strconv.ParseInt(strings.Trim(escape[1:], "{}"), 16, 32)
				restored += map[byte]string{'r': "\r", 'x': string([]byte{byte(n)}), 'u': string(rune(n))}[escape[0]]
			}
		}
		if restored != data[:len(data)-shown.Cut] || len(restored) > limit || len(restored) <= limit-utf8.UTFMax {
			t.Fatalf("it stands for %q, with %d bytes cut", restored, shown.Cut)
		}
	})
}

func TestNumbersAreWrittenForPeople(t *testing.T) {
	want := []string{"0", "999", "-100", "1,234,567", "0 B", "0.98 KiB", "1.5 MiB", "0.2", "1k", "12.3M", "0–2, 7, 9–10"}
	got := []string{
		count(0), count(999), count(-100), count(1234567), size(0), size(1000), size(3 << 19),
		short(0.2), short(999.7), short(12345678), ranges([]int32{0, 1, 2, 7, 9, 10}),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
