package learn

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rivo/uniseg"
	"go.uber.org/goleak"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func source(t *testing.T, name string) string {
	t.Helper()
	text, err := Source(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func mustPlay(t *testing.T, source string, options Options) (string, Result) {
	t.Helper()
	script, err := Parse([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	result, err := script.Play(&out, options)
	if err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	return out.String(), result
}

// measured finds a load's figures, which any change of timing moves. They have a test of their own.
var measured = regexp.MustCompile(` *~[0-9.]+`)

// After a cluster has had no majority, it is chance in which order its nodes register, and so who leads,
// in which epoch and how soon. The lessons about that are held to all the rest.
var (
	withoutMajority = regexp.MustCompile(`(?s)loses power.*loses power|has no controller`)
	election        = regexp.MustCompile(`(?m)^.* (is elected leader of|Time passes:) .*\n|warns that n\d|(leader  |follower) +\[`)
)

func differences(want, got string) string {
	steady := func(text string) []string {
		if withoutMajority.MatchString(text) {
			text = election.ReplaceAllString(text, "")
		}
		return strings.Split(measured.ReplaceAllString(strings.ReplaceAll(text, "\r\n", "\n"), " ~"), "\n")
	}
	return cmp.Diff(steady(want), steady(got))
}

func checkGolden(t *testing.T, file, got string) {
	t.Helper()
	path := filepath.Join("testdata", file)
	want, err := os.ReadFile(path)
	switch diff := differences(string(want), got); {
	case diff == "":
	case *update:
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	case err != nil:
		t.Fatal(err)
	default:
		t.Errorf("%s differs. If the lesson still teaches its rule, run go test ./sim/learn -update\n%s", path, diff)
	}
}

func eachLesson(t *testing.T, test func(t *testing.T, name, source string)) {
	for _, name := range Names() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name, source(t, name))
		})
	}
}

func TestEveryScriptIsListed(t *testing.T) {
	files, err := fs.Glob(lessons, "lessons/*")
	if err != nil {
		t.Fatal(err)
	}
	var listed []string
	for _, name := range Names() {
		listed = append(listed, "lessons/"+name+".lesson")
	}
	if diff := cmp.Diff(files, slices.Sorted(slices.Values(listed))); diff != "" {
		t.Error(diff)
	}
}

func TestTranscripts(t *testing.T) {
	eachLesson(t, func(t *testing.T, name, source string) {
		transcript, _ := mustPlay(t, source, Options{})
		checkGolden(t, name+".txt", transcript)
		for _, part := range []string{"?\n===", "\nThe rule\n", "\n  core/", "\nThings to try\n"} {
			if !strings.Contains(transcript, part) {
				t.Errorf("the lesson lacks %q", part)
			}
		}
		for line := range strings.Lines(transcript) {
			if uniseg.StringWidth(line) > width {
				t.Errorf("this line does not fit in a terminal: %s", line)
			}
		}
	})
}

func TestChanceDoesNotShowInATranscript(t *testing.T) {
	seeds := uint64(3)
	if os.Getenv("SOAK") != "" {
		seeds = 100
	}
	eachLesson(t, func(t *testing.T, _, source string) {
		want, _ := mustPlay(t, source, Options{})
		for seed := uint64(1); seed <= seeds; seed++ {
			got, _ := mustPlay(t, source, Options{Seed: seed})
			if diff := differences(want, got); diff != "" {
				t.Fatalf("seed %d gives another transcript:\n%s", seed, diff)
			}
		}
	})
}

// gist is all that a play concluded.
func gist(result Result) string {
	var text strings.Builder
	for _, o := range result.Outcomes {
		fmt.Fprintf(&text, "  => %v\n", o)
	}
	for _, remark := range result.remarks {
		fmt.Fprintf(&text, "  %.70s...\n", remark)
	}
	return text.String()
}

// change does what a suggestion asks of a learner.
func (s suggestion) change(source string) string {
	var changed strings.Builder
	for text := range strings.Lines(source) {
		verb, _, _ := strings.Cut(strings.TrimSpace(text), " ")
		if !(line{verb: verb}).isProse() {
			text = strings.ReplaceAll(text, s.old, s.new)
		}
		changed.WriteString(text)
	}
	return changed.String()
}

func TestEachSuggestedChangeChangesTheOutcome(t *testing.T) {
	eachLesson(t, func(t *testing.T, name, source string) {
		script, err := Lesson(name)
		if err != nil {
			t.Fatal(err)
		}
		if written := strings.Count(source, "\ntry "); len(script.suggestions) != written {
			t.Errorf("only %d of %d suggestions fit the script", len(script.suggestions), written)
		}
		_, unchanged := mustPlay(t, source, Options{})
		var all string
		for _, s := range script.suggestions {
			transcript, changed := mustPlay(t, s.change(source), Options{})
			if gist(changed) == gist(unchanged) {
				t.Errorf("%s in place of %s changes nothing", s.new, s.old)
			}
			if strings.Contains(transcript, fmt.Sprintf("Change %q", s.old)) {
				t.Errorf("the changed script still suggests changing %s", s.old)
			}
			all += fmt.Sprintf("%s -> %s\n%s", s.old, s.new, gist(changed))
		}
		checkGolden(t, name+".changed.txt", all)
	})
}

func TestTheBatchingLessonsFiguresBearOutItsRule(t *testing.T) {
	_, result := mustPlay(t, source(t, "batching"), Options{})
	m := result.Measurements
	for i := range 2 {
		if eager, lingering := m[i], m[i+1]; lingering.Requests >= eager.Requests || lingering.MedianWait <= eager.MedianWait {
			t.Errorf("more lingering should save requests and add to the wait: %+v, then %+v", eager, lingering)
		}
	}
	if singly, batched := m[3], m[4]; singly.Took < 2*batched.Took || singly.MedianWait < 5*batched.MedianWait {
		t.Errorf("under load, batches should be far quicker: %+v without, %+v with", singly, batched)
	}
}
