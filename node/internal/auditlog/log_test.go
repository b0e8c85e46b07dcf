package auditlog

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/api/audit"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, maxBytes int64) *Log {
	l, err := Open(Config{Node: 7, Path: path, MaxBytes: maxBytes, MaxFiles: 3, Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	return l
}

func read(t *testing.T, paths ...string) (lines []line) {
	t.Helper()
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(t, err)
		for encoded := range strings.Lines(string(text)) {
			lines = append(lines, line{})
			check(t, json.Unmarshal([]byte(encoded), &lines[len(lines)-1]))
		}
	}
	return lines
}

func change(number int) audit.Event {
	return audit.Event{Kind: audit.Change, Essential: true, API: fmt.Sprint(number)}
}

func TestAClientsTextStaysTextOnALineOfItsOwn(t *testing.T) {
	const text = "a\n{\"event\":\"login\"}\x1b[2J\u009b\u202e\x7f\U000e0041 é"
	path := filepath.Join(t.TempDir(), "audit")
	check(t, os.WriteFile(path, []byte(`{"event":"cut by a crash"}`), 0o600))
	l := open(t, path, 1<<20)
	l.Record(audit.Event{Kind: audit.Denied, Resource: text, ClientID: "\xff"})
	check(t, l.Close())
	raw, err := os.ReadFile(path)
	if lines := read(t, path); err != nil || len(lines) != 2 || lines[1].Resource != text || lines[1].Node != 7 || strings.ContainsAny(string(raw), "\x1b\u009b\u202e\x7f\U000e0041") {
		t.Errorf("the file has %s", raw)
	}
}

func TestAFloodIsCountedAndHidesNoChangeAndNoOtherSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "audit")
		l := open(t, path, 1<<30)
		for i := range 5000 {
			l.Record(audit.Event{Kind: audit.LoginRefused, Host: "one", Principal: fmt.Sprint(i)})
			l.Record(audit.Event{Kind: audit.LoginRefused, Host: fmt.Sprint(i)})
			l.Record(audit.Event{Kind: audit.Denied, Principal: "loud"})
			l.Record(change(i))
		}
		l.Record(audit.Event{Kind: audit.Denied, Principal: "quiet"})
		time.Sleep(window + time.Second)
		l.Record(audit.Event{Kind: audit.Denied, Principal: "loud"})
		check(t, l.Close())
		counts := map[audit.Kind]int{}
		for _, line := range read(t, path) {
			counts[line.Kind+line.Of] += max(line.Count, 1)
		}
		if diff := cmp.Diff(map[audit.Kind]int{
			"change": 5000, "denied": 202, "omitteddenied": 4800, "login_refused": 20 + 199, "omittedlogin_refused": 10_000 - 219,
		}, counts); diff != "" {
			t.Error(diff)
		}
	})
}

func TestOnlyTheNewestFilesAreKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit")
	l := open(t, path, 1024)
	for i := range 100 {
		l.Record(change(i))
	}
	check(t, l.Close())
	files, _ := filepath.Glob(path + "*")
	lines := read(t, path+".2", path+".1", path)
	for i, line := range lines {
		if line.API != fmt.Sprint(100-len(lines)+i) || len(files) != 3 || len(lines) > 3*1024/60 {
			t.Fatalf("line %d of %d in %v is %+v", i, len(lines), files, line)
		}
	}
}

func TestEventsWaitWithinABoundWhileTheFileCannotBeWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := filepath.Join(t.TempDir(), "logs")
		path := filepath.Join(folder, "audit")
		check(t, os.Mkdir(folder, 0o700))
		l := open(t, path, 1<<30)
		check(t, os.RemoveAll(folder))
		l.Record(change(0))
		time.Sleep(time.Minute)
		large := change(1)
		large.Request = json.RawMessage("1" + strings.Repeat(" ", queueBytes/3))
		for _, e := range []audit.Event{large, large, large, {Kind: audit.Login}, change(2)} {
			l.Record(e)
		}
		check(t, os.Mkdir(folder, 0o700))
		time.Sleep(2 * retryPause)
		check(t, l.Close())
		var got []string
		for _, line := range read(t, path) {
			got = append(got, line.API+strings.Repeat("?", line.Count))
		}
		if diff := cmp.Diff([]string{"0", "1", "1", "2", "?", "?"}, got); diff != "" {
			t.Error(diff)
		}
	})
}
