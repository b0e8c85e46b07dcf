//go:build interop

package interop

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestKafkaStreamsCountsWordsExactlyWhileItAndTheBrokersAreKilled(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, quickCleaning...)
	cluster.CreateTopic("lines", 2)
	cluster.CreateTopic("counts", 2)
	state := t.TempDir()
	program := startWorker(t, "WordCount", func() *exec.Cmd { return java(t, "WordCount", cluster.Brokers(), "lines", "counts", state) })
	workers := []*worker{program}

	// Each part of the text is followed by a kill, as soon as the program is at work on it.
	text := scenario.Corpus(t, harness.Size(300<<10, 5<<20))
	lines, kills := slices.Collect(strings.Lines(text)), harness.Size(2, 12)
	for round, part := range slices.Collect(slices.Chunk(lines, len(lines)/kills+1)) {
		before := total(cluster.Ends("counts"))
		cluster.Quipu(strings.Join(part, ""), "produce", "lines").OK()
		supervise(t, workers, "counts to be written", func() error {
			// A marker from the end of an earlier run is no sign of life.
			if now := total(cluster.Ends("counts")); now < before+10 {
				return fmt.Errorf("there are still %d", now)
			}
			return nil
		})
		if round%2 == 0 {
			program.crash()
		} else {
			cluster.Nodes[round/2%3].Restart()
			cluster.AwaitInSync("counts")
		}
	}

	want := make(map[string]int)
	for _, word := range regexp.MustCompile(`[A-Za-z]+`).FindAllString(text, -1) {
		want[word]++
	}
	awaitCounts(t, cluster, workers, want)
	t.Logf("%d distinct words in %d lines", len(want), len(lines))
}

// awaitCounts follows the committed counts until all are as wanted. Counts only
// grow, so one that is too high fails at once.
func awaitCounts(t *testing.T, cluster *harness.Cluster, workers []*worker, want map[string]int) {
	t.Helper()
	reader := cluster.Client(kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	short := maps.Clone(want)
	supervise(t, workers, "the right counts", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		for record := range reader.PollFetches(ctx).RecordsAll() {
			word := string(record.Key)
			count, err := strconv.Atoi(string(record.Value))
			if err != nil || count > want[word] {
				t.Fatalf("%q is counted %s times, and occurs %d times", word, record.Value, want[word])
			}
			if count == want[word] {
				delete(short, word)
			}
		}
		for word := range short {
			return fmt.Errorf("%d words are short, such as %q", len(short), word)
		}
		return nil
	})
}

func total(ends map[int32]int64) (sum int64) {
	for _, end := range ends {
		sum += end
	}
	return sum
}
