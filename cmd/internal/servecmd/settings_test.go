package servecmd

import (
	"encoding/binary"
	"fmt"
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
		{sources: settingSources{file: writeFile(t, "nun.partitions=1")}, want: "node.properties:1: unknown node setting"},
		{sources: settingSources{file: writeFile(t, "broker.rack=\\u12")}, want: "node.properties:1: this is not name=value"},
		{sources: settingSources{file: writeFile(t, strings.Repeat("#", maxFileBytes+1))}, want: "too large"},
		{sources: settingSources{file: filepath.Join(t.TempDir(), "missing")}, want: "missing: no such file"},
	} {
		if _, err := c.sources.read([]string{c.variable}, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

// faultsOf gives the lines of the error, with the file's path as F.
func faultsOf(t *testing.T, content string, environment []string, pairs ...string) []string {
	t.Helper()
	sources := settingSources{file: writeFile(t, content), pairs: pairs}
	_, err := sources.read(environment, slog.New(slog.DiscardHandler))
	if err == nil {
		return nil
	}
	return strings.Split(strings.ReplaceAll(err.Error(), sources.file, "F"), "\n")
}

func TestEveryErrorIsNamedWithItsLineHoweverTheFileWasSaved(t *testing.T) {
	const clean = `# A comment does not go on \
num.partitons=3

broker.rack=one\
   rack\\
num.io.threads=none
=a password
listener.name.inside.ssl.keystore.password=a password
  ! another comment
broker.heartbeat.interval.ms=5000
broker.rack=\u12
broker.session.timeout.ms=4000
ssl.client.auth=requird
ssl.truststore.location=ca.pem
cordoned.log.dirs=*`
	want := []string{
		`F:2: unknown node setting "num.partitons"; the nearest known one is num.partitions`,
		`F:6: num.io.threads must be a whole number from 1 to 2147483647, not "none"`,
		"F:7: " + errNoEntry.Error(),
		"F:8: listener.name.inside.ssl.keystore.password cannot be set: A key is read from a PEM file without a password. Let only the node's user read that file.",
		"F:11: " + errNoEntry.Error(),
		`F:13: ssl.client.auth must be one of none, requested, required, not "requird"`,
		"F:15: cordoned.log.dirs can only be set on one running node, as `quipu node drain` does",
		"QUIPU_LOG_DIRS: log.dirs cannot be set: Use --data.",
		`--set: delete.topic.enable must be true or false, not "yes"`,
		"F:10 and F:12: broker.heartbeat.interval.ms (5000) must be below broker.session.timeout.ms (4000)",
	}
	for name, content := range map[string]string{
		"clean":        clean,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n\r\n",
		"CR":           strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":       inUTF16(strings.ReplaceAll(clean, "\n", "\r\n"), binary.LittleEndian),
	} {
		if diff := cmp.Diff(want, faultsOf(t, content, []string{"QUIPU_LOG_DIRS=/data"}, "delete.topic.enable=yes")); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestOnlyTheLastLineForANameCounts(t *testing.T) {
	if faults := faultsOf(t, "num.partitions=many\nnum.partitions=2\\", nil); faults != nil {
		t.Errorf("a line that a later one replaces was refused: %v", faults)
	}
	if faults := faultsOf(t, "node.id=1\nnode.id=2\n", nil); len(faults) != 2 {
		t.Errorf("both lines have to go, and the faults are %q", faults)
	}
}

func TestTheErrorsOfSomeOtherKindOfFileHaveAnEnd(t *testing.T) {
	faults := faultsOf(t, strings.Repeat("not a setting\n", 10*maxErrors), nil)
	if want := fmt.Sprintf("F:%d: more than %d faults, so the rest is not checked", maxErrors+1, maxErrors); len(faults) != maxErrors+1 || faults[maxErrors] != want {
		t.Errorf("got %d faults, the last of them %q", len(faults), faults[len(faults)-1])
	}
}
