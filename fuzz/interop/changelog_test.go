//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
)

// quickCleaning has retention and compaction act within a test's time.
var quickCleaning = []string{"log.cleaner.backoff.ms=100", "log.retention.check.interval.ms=100", quickHeartbeats}

func TestEachClientReadsACompactedChangelogAcrossItsGaps(t *testing.T) {
	t.Parallel()
	const topic, writers = "changelog", 10
	updates, keys := harness.Size(100_000, 1_000_000), harness.Size(1000, 10_000)
	cluster := harness.Start(t, 3, quickCleaning...)
	cluster.CreateTopic(topic, 2, "cleanup.policy=compact", "segment.bytes=1048576", "segment.ms=500", "max.compaction.lag.ms=500")

	// Several producers leave several emptied last batches. Gzip is the one codec
	// that every client reads without a plug-in.
	latest, random := make(map[int]int), rand.New(rand.NewPCG(1, 1))
	// These leave a compressed batch that has lost its last record, and then four emptied ones in a row.
	latest[-1], latest[-2], latest[-3], latest[0] = 0, 0, 0, 0
	for _, lines := range []string{"-1 0\n-2 0\n-3 0\n0 0\n", "0 0\n", "0 0\n", "0 0\n", "0 0\n"} {
		cluster.Quipu(lines, "produce", topic, "--key-separator", " ", "--compression", "gzip").OK()
	}
	for writer := range writers {
		var lines strings.Builder
		for update := writer * updates / writers; update < (writer+1)*updates/writers; update++ {
			key := random.IntN(keys - writer*keys/20) // some keys fall out of use, and stay behind in old segments
			latest[key] = update
			fmt.Fprintf(&lines, "%d %d\n", key, update)
		}
		cluster.Quipu(lines.String(), "produce", topic, "--key-separator", " ", "--compression", []string{"none", "gzip"}[writer%2]).OK()
	}
	var want, got []string
	for key, update := range latest {
		want = append(want, fmt.Sprintf("%d %d", key, update))
	}
	harness.Eventually(t, "only the latest values to be left", func() error {
		reader := cluster.Quipu("", "consume", topic, "--exit-at-end", "--key-separator", " ")
		reader.OK()
		if got = reader.Lines(); len(got) > len(want) {
			return fmt.Errorf("there are %d records for %d keys", len(got), len(want))
		}
		return nil
	})
	sameLines(t, "the compacted changelog", want, got)

	stored := asPrinted(cluster.Read(topic))
	for _, client := range clients {
		t.Run(client.name, func(t *testing.T) {
			member := client.join(t, cluster, topic)
			member.Await("the end of the changelog", committedUpTo(t, cluster, client.name, topic, cluster.Ends(topic)))
			member.Signal(syscall.SIGTERM)
			member.OK()
			sameLines(t, "what it printed", stored, member.Lines())
		})
	}
}
