package client

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

func TestATableCannotDriveTheTerminal(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out, "NAME", "IDS")
	table.Row("a\x1b[2J\tb\n", []int32{1, 2})
	table.Row("é\u202e\u009b\xff", []int32{})
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
	want := `NAME               IDS
a\x1b[2J\tb\n      1,2
é\u202e\u009b\xff  -
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestAnyRecordSurvivesJSONAsOneSafeLine(t *testing.T) {
	text := rapid.Map(rapid.StringOf(rapid.RuneFrom([]rune("a\"\\\n\x1b\x7f\u009b\u202e\u2028\ufffd😀"))), func(s string) []byte { return []byte(s) })
	field := rapid.OneOf(rapid.Just([]byte(nil)), text, rapid.SliceOfN(rapid.Byte(), 1, 9))
	rapid.Check(t, func(t *rapid.T) {
		want := &kgo.Record{
			Key: field.Draw(t, "key"), Value: field.Draw(t, "value"), Timestamp: time.UnixMilli(rapid.Int64Range(0, 1<<50).Draw(t, "time")),
			Headers: []kgo.RecordHeader{{Key: string(field.Draw(t, "header")), Value: field.Draw(t, "header's value")}},
		}
		var out strings.Builder
		if err := PrintJSON(&out, NewRecord(want)); err != nil {
			t.Fatal(err)
		}
		line := strings.TrimSuffix(out.String(), "\n")
		if !utf8.ValidString(line) || strings.ContainsFunc(line, isTerminalControl) {
			t.Fatalf("%q is not safe to print", line)
		}
		var parsed Record
		if err := json.Unmarshal([]byte(line), &parsed); err != nil {
			t.Fatal(err)
		}
		got, err := parsed.Content()
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff([]any{want.Key, want.Value, want.Headers, want.Timestamp}, []any{got.Key, got.Value, got.Headers, got.Timestamp}); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestAPositionIsReadInEachOfItsSpellings(t *testing.T) {
	morning := time.Date(2026, 1, 31, 9, 30, 0, 0, time.Local)
	for text, want := range map[string]time.Time{
		"2026-01-31T09:30:00Z":   time.Date(2026, 1, 31, 9, 30, 0, 0, time.UTC),
		"2026-01-31T10:30+01:00": time.Date(2026, 1, 31, 9, 30, 0, 0, time.UTC),
		"2026-01-31 09:30:00":    morning,
		" 2026-01-31T09:30 ":     morning,
		"2026-01-31":             time.Date(2026, 1, 31, 0, 0, 0, 0, time.Local),
		"90m":                    time.Now().Add(-90 * time.Minute),
		"-2h":                    time.Now().Add(-2 * time.Hour),
		"7d":                     time.Now().AddDate(0, 0, -7),
	} {
		var got Position
		if err := got.Set(text); err != nil || got.kind != atTime || got.time.Sub(want).Abs() > 10*time.Minute {
			t.Errorf("%q gives %v, %v; want %v", text, got.time, err, want)
		}
	}
	for _, text := range []string{"", "-1", "1.5", "soon", "2026-13-01", "d", "99999999999999999999"} {
		if err := new(Position).Set(text); err == nil {
			t.Errorf("%q passes for a position", text)
		}
	}
}
