package workers

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

func ThePythonExampleStreams(t *testing.T, s *stage) {
	example := filepath.Join(harness.Root(t), "docs", "examples", "upper.py")
	program, err := os.ReadFile(example)
	must(t, err)
	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "worker.md"))
	must(t, err)
	if !strings.Contains(string(manual), string(program)) {
		t.Error("docs/worker.md does not show the example as it is")
	}
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("python3 is not installed")
	}
	s.inEachKindOfGroup(func(t *testing.T, s *stage, flags []string) {
		s.CreateTopic(s.in, 1)
		for _, value := range []string{"é\nb", "\xff", "c"} {
			s.Write(s.in, &kgo.Record{Key: []byte("k"), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t")}}})
		}
		s.process(append(flags, "--stream", "--output", s.out, "--exit-at-end", "--", "python3", example)...).OK()
		outputs, letters := s.committed(s.out), s.committed(s.dlq)
		same(t, "the output", []string{"É\nB", "C"}, values(outputs))
		same(t, "the letters", []string{"\xff"}, values(letters))
		same(t, "an output's key and header", "kt", string(outputs[0].Key)+header(outputs[0], "trace"))
		same(t, "the reason", "the value is not text", header(letters[0], worker.HeaderMessage))
	})
}

func AStreamThatFailsBlamesOnlyTheRecordThatCausedIt(_ *testing.T, s *stage) {
	const command = `while read -r line; do
		id=${line#*\"id\":}; id=${id%%,*}; n=${line#*\"value\":\"}; n=${n%%\"*}
		case $n in
		2) echo "out of memory" >&2; exit 3;;
		4) sleep 300;;
		6) echo "debugging";;
		8) echo "{\"id\":$id,\"eror\":\"x\"}";;
		9) echo "{\"id\":$id,\"value\":\"9\"}"; exit 0;;
		*) echo "{\"id\":$id,\"value\":\"$n\"}";;
		esac
	done`
	s.inEachKindOfGroup(func(t *testing.T, s *stage, flags []string) {
		s.CreateTopic(s.in, 3)
		s.feed(0, 1, 3)
		flags = append(flags, "--stream", "--attempts", "1", "--timeout", "2s", "--output", s.out)
		running := s.script(command, flags...)
		await(t, "a first good answer", func() bool { return len(s.committed(s.out)) > 0 })
		s.feed(1, 14, 3)
		await(t, "every record", func() bool { return len(s.committed(s.out))+len(s.committed(s.dlq)) >= 14 })
		running.Signal(syscall.SIGINT)
		running.OK()
		same(t, "the output", sorted(numbers(14, 2, 4, 6, 8)), slices.Compact(sorted(values(s.committed(s.out)))))
		reasons := map[string]string{"2": "(exit status 3): out of memory", "4": "timed out after 2s", "6": `bad line, "debugging"`, "8": `unknown field "eror"`}
		letters := s.committed(s.dlq)
		same(t, "the letters", []string{"2", "4", "6", "8"}, sorted(values(letters)))
		for _, letter := range letters {
			if reason := header(letter, worker.HeaderMessage); !strings.Contains(reason, reasons[string(letter.Value)]) {
				t.Errorf("the reason for %s is %q", letter.Value, reason)
			}
		}
	})
}

func AStreamThatNeverAnswersWellStopsTheWorker(_ *testing.T, s *stage) {
	s.inEachKindOfGroup(func(t *testing.T, s *stage, flags []string) {
		s.CreateTopic(s.in, 1)
		s.feed(0, 3, 1)
		s.script("cat", append(flags, "--stream")...).Fails(1, "bad line", `unknown field "attempt"`)
		same(t, "the letters", nil, values(s.committed(s.dlq)))
		same(t, "what is left", numbers(3), sorted(strings.Fields(s.script(`echo "$(cat)"`, append(flags, "--exit-at-end")...).OK())))
	})
}
