package servecmd

import (
	"encoding/binary"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "node.properties")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFlagsBeatVariablesAndVariablesBeatTheFile(t *testing.T) {
	sources := settingSources{
		file:  writeFile(t, "num.partitions=1\nbroker.rack=file\ngroup.max.size=1\n"),
		pairs: []string{"num.partitions=3", " num.partitions = 4"},
	}
	var log strings.Builder
	got, err := sources.read([]string{"QUIPU_NUM_PARTITIONS=2", "QUIPU_BROKER_RACK=a=b", "QUIPU_NUM_PARTITION=9", "HOME=/"}, newLog(&log, false))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string]string{"num.partitions": "4", "broker.rack": "a=b", "group.max.size": "1"}, got); diff != "" {
		t.Error(diff)
	}
	if !strings.HasSuffix(log.String(), "variable=QUIPU_NUM_PARTITION nearest=QUIPU_NUM_PARTITIONS\n") || strings.Count(log.String(), "\n") != 1 {
		t.Errorf("the log does not hold just the one warning:\n%s", &log)
	}
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "num.partitions=6\nbroker.rack=Zürich ${1}\n"
	for name, content := range map[string]string{
		"clean":          clean,
		"BOM and CRLF":   "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 LE":      inUTF16(clean, binary.LittleEndian),
		"UTF-16 BE":      inUTF16(clean, binary.BigEndian),
		"Latin-1":        strings.ReplaceAll(clean, "ü", "\xfc"),
		"spaced":         "# a comment\n\n  num.partitions\u00a0=\u00a06 \t\n \n! another\nbroker.rack : Zürich ${1}",
		"continued line": "num.partitions=6\r\nbroker.rack=Z\\u00fc\\\r\n   rich ${1}\r\n",
	} {
		got, err := (&settingSources{file: writeFile(t, content)}).read(nil, slog.New(slog.DiscardHandler))
		if diff := cmp.Diff(map[string]string{"num.partitions": "6", "broker.rack": "Zürich ${1}"}, got); diff != "" || err != nil {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestABadSettingIsRefusedWithItsSource(t *testing.T) {
	for _, c := range []struct {
		sources  settingSources
		variable string
		want     string
	}{
		{sources: settingSources{pairs: []string{"num.partition=1"}}, want: `--set: unknown node setting "num.partition"; the nearest known one is num.partitions`},
		{sources: settingSources{pairs: []string{"num.partitions"}}, want: "--set takes key=value"},
		{variable: "QUIPU_NUM_PARTITIONS=many", want: "QUIPU_NUM_PARTITIONS: num.partitions must be"},
		{sources: settingSources{file: writeFile(t, "nun.partitions=1")}, want: "node.properties: unknown node setting"},
		{sources: settingSources{file: writeFile(t, "broker.rack=\\u12")}, want: "node.properties: properties: Line 1"},
		{sources: settingSources{file: writeFile(t, strings.Repeat("#", maxFileBytes+1))}, want: "too large"},
		{sources: settingSources{file: filepath.Join(t.TempDir(), "missing")}, want: "missing: no such file"},
	} {
		if _, err := c.sources.read([]string{c.variable}, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}
