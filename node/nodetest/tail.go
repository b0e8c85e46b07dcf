package nodetest

import (
	"strings"
	"sync"
)

// maxLogLines is how much of the nodes' log a failed test prints.
const maxLogLines = 500

// logTail keeps the last lines of a log. Each write is one line.
type logTail struct {
	mu    sync.Mutex
	lines []string
}

func (t *logTail) Write(line []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines[max(len(t.lines)+1-maxLogLines, 0):], string(line))
	return len(line), nil
}

func (t *logTail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.Join(t.lines, "")
}
