package learncmd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"quipu/cmd/internal/exit"
	"quipu/sim/learn"
)

func run(input string, args ...string) (stdout, stderr string, status int) {
	var out, remarks strings.Builder
	command := New()
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetIn(strings.NewReader(input))
	command.SetOut(&out)
	command.SetErr(&remarks)
	command.SetArgs(append([]string{}, args...))
	status = exit.Report(&remarks, "quipu learn", command.Execute())
	return out.String(), remarks.String(), status
}

func TestTheListHasEachLessonWithItsQuestion(t *testing.T) {
	list, _, _ := run("")
	for i, name := range learn.Names() {
		if line := strings.Split(list, "\n")[i]; !strings.HasPrefix(line, name+" ") || !strings.HasSuffix(line, "?") {
			t.Errorf("for %s it lists %q", name, line)
		}
	}
}

func TestACopyPlaysAsTheLessonDoesUntilItIsChanged(t *testing.T) {
	original, _, _ := run("", "offsets")
	script, _, _ := run("", "offsets", "--print-script")
	if copied, _, status := run(script, "--script", "-"); status != 0 || copied != original {
		t.Errorf("the copy exits with %d, and prints:\n%s", status, copied)
	}
	changed, _, _ := run(strings.Replace(script, "read mailer 1", "read mailer 2", 1), "--script", "-")
	if want := "mailer has read a b."; !strings.Contains(changed, want) || strings.Contains(original, want) {
		t.Errorf("only the changed copy should say %q:\n%s", want, changed)
	}
}

func TestAScriptIsToldThatItsExpectationsHold(t *testing.T) {
	for script, want := range map[string]bool{"cluster": false, "cluster\nexpect lost": false, "cluster\nexpect not lost": true} {
		if _, stderr, _ := run(script, "--script", "-"); strings.Contains(stderr, "Every expectation holds.") != want {
			t.Errorf("%q is told %q", script, stderr)
		}
	}
}

func TestAReportIsAPageInWhichTextStaysText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mine.html")
	if _, stderr, status := run("question Why <blink>?\ncluster\ntopic t\nproducer p t\nwrite p </script><blink>", "--script", "-", "--report", path); status != 0 {
		t.Fatal(stderr)
	}
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if text := string(page); !strings.Contains(text, "p writes") || strings.Contains(text, "<blink>") {
		t.Error("the page should tell of the write, with no markup from the script")
	}
	if strings.Contains(string(page), "No promise was broken") {
		t.Error("the page gives a verdict, though no checker saw the run")
	}
}

func TestWhatCannotBePlayedIsRefused(t *testing.T) {
	folder := t.TempDir()
	mine := filepath.Join(folder, "mine.lesson")
	if err := os.WriteFile(mine, []byte("cluster\n\ncrash n2\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		input  string
		args   []string
		status int
		phrase string
	}{
		{"", []string{"ack"}, 2, "there are offsets, ordering"},
		{"", []string{"acks", "--script", mine}, 2, "not both"},
		{"", []string{"--print-script"}, 2, "goes with a lesson's name"},
		{"", []string{"--report", "x.html"}, 2, "needs a lesson's name"},
		{"", []string{"--script", mine}, 2, "mine.lesson: line 3:"},
		{"", []string{"--script", mine, "--report", mine}, 2, "would overwrite"},
		{"", []string{"--script", mine + "s"}, 2, "no such file"},
		{"", []string{"--script", folder}, 2, "is a directory"},
		{strings.Repeat("say more\n", 1<<20), []string{"--script", "-"}, 2, "at most 65536 bytes"},
		{"", []string{"--web", "--report", "x.html"}, 2, "--web goes with neither"},
		{"", []string{"--port", "1"}, 2, "goes with --web"},
		{"", []string{"--web", "ack"}, 2, "there are offsets"},
		{"", []string{"--web", "--script", mine}, 2, "mine.lesson: line 3:"},
		{"cluster\nexpect lost", []string{"--script", "-", "--report", filepath.Join(folder, "x.html")}, 1, "line 2: expected lost"},
		{"cluster\nrestart n1", []string{"--script", "-"}, 1, "line 2: n1 is running"},
		{"say Nothing runs.", []string{"--script", "-", "--report", filepath.Join(mine, "x.html")}, 1, "x.html"},
	} {
		if _, stderr, status := run(c.input, c.args...); status != c.status || !strings.Contains(stderr, c.phrase) {
			t.Errorf("%v exits with %d, and says %q; want %d and %q", c.args, status, stderr, c.status, c.phrase)
		}
	}
}
