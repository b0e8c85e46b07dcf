package process

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

func TestRecordsThatOnlyTheWriteAheadLogHoldsAreShownAndServed(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	node := cluster.Node(1)
	cluster.CreateTopic("events", 1)
	file := filepath.Join(node.Data, "logs", "write-ahead-log")
	harness.Eventually(t, "a new node to begin its write-ahead log", func() error {
		cluster.Quipu("early\n", "produce", "events").OK()
		if content, _ := os.ReadFile(file); !bytes.Contains(content, []byte("early")) {
			return errors.New("the record is not in it")
		}
		return nil
	})
	segment := node.Segments("events", 0)[0]
	synced, err := os.Stat(segment)
	if err != nil {
		t.Fatal(err)
	}
	cluster.Quipu("late\n", "produce", "events").OK()
	node.Kill()
	if err := os.Truncate(segment, synced.Size()); err != nil { // as a power cut may
		t.Fatal(err)
	}

	tool := func(args ...string) *harness.Process {
		return harness.Run(t, "", harness.Command(t, append(append([]string{"log"}, args...), node.Data)...))
	}
	tool("verify").OK()
	if dump := tool("dump", "--records").OK(); !strings.Contains(dump, "late") {
		t.Errorf("the dump lacks the last record:\n%s", dump)
	}
	node.Start()
	if read := cluster.Quipu("", "consume", "events", "--exit-at-end").OK(); !strings.HasSuffix(read, "early\nlate\n") {
		t.Errorf("a consumer reads %q", read)
	}

	node.Kill()
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	tool("verify").Fails(1, "write-ahead-log has lost data", "it is missing")
	node.Start()
	node.Process().AwaitOutput("the write-ahead log has lost data")
	if read := cluster.Quipu("", "consume", "events", "--exit-at-end").OK(); !strings.HasSuffix(read, "late\n") {
		t.Errorf("a consumer reads %q, though the segment was whole", read)
	}
}
