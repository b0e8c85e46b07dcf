package producecmd

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

func TestLinesAreCutTheSameHoweverTheInputArrives(t *testing.T) {
	long := strings.Repeat("x", 3*readBytes)
	for _, c := range []struct {
		input string
		raw   bool
		want  []string
	}{
		{input: ""},
		{input: "\ufeff"},
		{input: "\n", want: []string{""}},
		{input: "\ufeffa\r\n\r\n b \n\ufeffc", want: []string{"a", "", " b ", "\ufeffc"}},
		{input: "a\rb\n" + long + "\r\n", want: []string{"a\rb", long}},
		{input: "\xff\xfea\x00\r\x00\n\x00\xe4\x00", want: []string{"a", "ä"}},
		{input: "\xfe\xff\x00a\x00\n", want: []string{"a"}},
		{input: "\ufeff\xff\n\x80", want: []string{"\xff", "\x80"}},
		{input: "\x80\xff\n", want: []string{"\x80\xff"}},
		{input: "\ufeffa\r\n", raw: true, want: []string{"\ufeffa\r"}},
		{input: "\xff\xfe\n", raw: true, want: []string{"\xff\xfe"}},
	} {
		for _, in := range []io.Reader{strings.NewReader(c.input), iotest.OneByteReader(strings.NewReader(c.input))} {
			var got []string
			lines := newLineReader(in, 4*readBytes, c.raw)
			line, err := lines.next()
			for ; err == nil; line, err = lines.next() {
				got = append(got, string(line))
			}
			if diff := cmp.Diff(c.want, got); diff != "" || !errors.Is(err, io.EOF) {
				t.Errorf("%.30q ends with %v:\n%s", c.input, err, diff)
			}
		}
	}
}

func TestInputWithoutNewlinesIsRefusedBeforeItIsAllRead(t *testing.T) {
	in := strings.NewReader(strings.Repeat("x", 10*readBytes))
	if _, err := newLineReader(in, readBytes, false).next(); !errors.Is(err, errLongLine) || in.Len() == 0 {
		t.Errorf("got %v with %d bytes unread", err, in.Len())
	}
}

func TestALineBecomesTheRecordThatItsFormatSays(t *testing.T) {
	keyed, deleting, json := format{separator: []byte("::")}, format{separator: []byte(" "), tombstones: true}, format{json: true}
	for _, c := range []struct {
		format format
		line   string
		want   [][]byte // the key and the value; nil if the line is skipped
	}{
		{format{}, "", [][]byte{nil, {}}},
		{format{skipBlank: true}, " \t", nil},
		{keyed, "a::b::c", [][]byte{[]byte("a"), []byte("b::c")}},
		{keyed, "::", [][]byte{{}, {}}},
		{keyed, "  ", nil},
		{deleting, "a ", [][]byte{[]byte("a"), nil}},
		{json, ` {"key": {"base64": "/w=="}, "value": null} `, [][]byte{{0xff}, nil}},
		{json, `{"value": "\ud83d\uDE00 \\ud800 \ud55c"}`, [][]byte{nil, []byte("\U0001F600 \\ud800 \ud55c")}},
		{json, "", nil},
	} {
		record, err := c.format.parse([]byte(c.line))
		var got [][]byte
		if record != nil {
			got = [][]byte{record.Key, record.Value}
		}
		if diff := cmp.Diff(c.want, got); diff != "" || err != nil {
			t.Errorf("%q: %v\n%s", c.line, err, diff)
		}
	}
}

func TestJSONThatWouldLoseSomethingIsRefused(t *testing.T) {
	for _, line := range []string{
		`null`, `"text"`, `{"key": "a"}`, `{"value": 1}`, `{"value": {"name": "a"}}`, `{"value": {"base64": "!"}}`,
		`{"value": "a"} {"value": "b"}`, `{"value": "a", "extra": 1}`, "{\"value\": \"\xff\"}", `{"value": "a"`,
		`{"value": "\ud800"}`, `{"value": "\\\uDCFF"}`, `{"value": "\ud83d\ud83d\ude00"}`,
	} {
		if record, err := (&format{json: true}).parse([]byte(line)); err == nil {
			t.Errorf("%s gives %+v", line, record)
		}
	}
}
