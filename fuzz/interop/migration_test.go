//go:build interop

package interop

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// The stories share one Kafka, which is costly to start, and each mirrors only its own topics.
func TestMigrationFromKafka(t *testing.T) {
	t.Parallel()
	if harness.Size(true, false) {
		t.Skip("it runs with SOAK=1")
	}
	kafka := harness.StartKafka(t, 1, "log.cleaner.backoff.ms=100", "group.initial.rebalance.delay.ms=0", "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000")
	t.Run("records", func(t *testing.T) {
		source, target := kafka.For(t), harness.Start(t, 3)
		scenario.FillSource(t, source)
		topics := []string{"--topics", strings.Join(scenario.SourceTopics, ",")}
		t.Log(mirrorFrom(source, target, append(topics, "--dry-run")...).OK())
		running := mirrorFrom(source, target, topics...)
		scenario.AwaitSameContents(t, source, target, scenario.SourceTopics...)
		mirrorFrom(source, target, append(topics, "--cutover")...).OK()
		running.OK()
		sameThroughLibrdkafka(t, source.Brokers(), target.Brokers())
		third := backUpAndRestore(t, target)
		sameThroughLibrdkafka(t, source.Brokers(), third.Brokers())
		writesThroughLibrdkafka(t, target.Brokers())
		writesThroughLibrdkafka(t, third.Brokers())
	})
	t.Run("group", func(t *testing.T) { moveAGroup(t, kafka.For(t), harness.Start(t, 3)) })
	t.Run("streams", func(t *testing.T) { moveAStreamsApplication(t, kafka.For(t), harness.Start(t, 3)) })
	t.Run("kills", func(t *testing.T) { scenario.MirrorUnderKills(t, kafka.For(t), harness.Start(t, 3), "killed", 16) })
}

func mirrorFrom(source, target *harness.Cluster, args ...string) *harness.Process {
	return target.Quipu("", append([]string{"mirror", "--from", source.Brokers()}, args...)...)
}

// sameThroughLibrdkafka compares the records, offsets, watermarks and commits of what [scenario.FillSource] makes.
func sameThroughLibrdkafka(t *testing.T, source, target string) {
	t.Helper()
	dump := func(brokers string) []string {
		cmd := confluentClient(t, "dump", brokers, strings.Join(scenario.SourceTopics, ","), strings.Join(scenario.SourceGroups, ","))
		return slices.Collect(strings.Lines(harness.Run(t, "", cmd).OK()))
	}
	want := dump(source)
	sameLines(t, "what librdkafka sees", want, dump(target))
	t.Logf("librdkafka sees the same %d lines", len(want))
}

// writesThroughLibrdkafka has an idempotent producer write to each of those topics.
func writesThroughLibrdkafka(t *testing.T, brokers string) {
	t.Helper()
	for _, topic := range scenario.SourceTopics {
		if outcomes := harness.Run(t, "1\n2\n3\n", confluentClient(t, "produce", brokers, topic)).OK(); strings.Count(outcomes, "\n") != 3 || strings.Contains(outcomes, "failed") {
			t.Errorf("writing to %s: %s", topic, outcomes)
		}
	}
}

// moveAGroup stops a Java consumer with records left to read, and starts it again on the copy.
func moveAGroup(t *testing.T, source, target *harness.Cluster) {
	const topic = "moved"
	consumer := clients[0]
	source.CreateTopic(topic, 2)
	running := mirrorFrom(source, target, "--topics", topic)
	readAll := func(cluster *harness.Cluster) []string {
		member, admin := consumer.join(t, cluster, topic), cluster.Admin()
		member.Await("its commits", func() error {
			committed, err := admin.FetchOffsets(t.Context(), consumer.name)
			for partition, end := range cluster.Ends(topic) {
				if at := committed[topic][partition].At; at != end {
					return fmt.Errorf("partition %d is at %d of %d (%w)", partition, at, end, err)
				}
			}
			return nil
		})
		member.Signal(syscall.SIGTERM)
		member.OK()
		return member.Lines()
	}
	write := func(cluster *harness.Cluster, from int) {
		harness.Run(t, scenario.Numbers(from, from+500), confluentClient(t, "produce", cluster.Brokers(), topic)).OK()
	}
	write(source, 0)
	before := readAll(source)
	write(source, 500)
	mirrorFrom(source, target, "--topics", topic, "--cutover").OK()
	running.OK()
	write(target, 1000)
	stored := target.Read(topic)
	if sameLines(t, "what the group has read", asPrinted(stored), append(before, readAll(target)...)); len(stored) != 1500 {
		t.Errorf("the copy has %d records", len(stored))
	}
}

// moveAStreamsApplication kills a program that counts words exactly once in the middle of its work. In
// the copy it has no local state, so it rebuilds its counts from the changelog.
func moveAStreamsApplication(t *testing.T, source, target *harness.Cluster) {
	const topics = "lines,counts,word-count-.*"
	source.CreateTopic("lines", 2)
	source.CreateTopic("counts", 2)
	running := mirrorFrom(source, target, "--topics", topics)
	start := func(cluster *harness.Cluster) []*worker {
		state := t.TempDir()
		return []*worker{startWorker(t, "WordCount", func() *exec.Cmd { return java(t, "WordCount", cluster.Brokers(), "lines", "counts", state) })}
	}
	text := scenario.Corpus(t, 300<<10)
	lines := slices.Collect(strings.Lines(text))
	parts := slices.Collect(slices.Chunk(lines, len(lines)/3+1))
	count := func(parts [][]string) map[string]int {
		counts := map[string]int{}
		for _, word := range regexp.MustCompile(`[A-Za-z]+`).FindAllString(strings.Join(slices.Concat(parts...), ""), -1) {
			counts[word]++
		}
		return counts
	}
	source.Quipu(strings.Join(parts[0], ""), "produce", "lines").OK()
	onKafka := start(source)
	awaitCounts(t, source, onKafka, count(parts[:1]))
	written := total(source.Ends("counts"))
	source.Quipu(strings.Join(parts[1], ""), "produce", "lines").OK()
	supervise(t, onKafka, "work on the second part", func() error {
		if total(source.Ends("counts")) < written+10 {
			return fmt.Errorf("it has written nothing past %d", written)
		}
		return nil
	})
	onKafka[0].process.Kill()

	// Its last transaction may be open until it times out.
	harness.Eventually(t, "the cutover", func() error {
		if cutover := mirrorFrom(source, target, "--topics", topics, "--cutover"); cutover.Wait() != 0 {
			return fmt.Errorf("%s", cutover.Stderr())
		}
		return nil
	})
	running.OK()
	target.Quipu(strings.Join(parts[2], ""), "produce", "lines").OK()
	onQuipu := start(target)
	awaitCounts(t, target, onQuipu, count(parts))

	// A repeat would make a count too high only once all the input has been read.
	supervise(t, onQuipu, "the end of the input", func() error {
		lags, err := target.Admin().Lag(t.Context(), "word-count")
		if lag := lags["word-count"].Lag.TotalByTopic()["lines"].Lag; err == nil && lag > 0 {
			return fmt.Errorf("the lag is %d", lag)
		}
		return err
	})
	last := map[string]string{}
	for _, line := range scenario.Contents(t, target, "counts") {
		if found := countLine.FindStringSubmatch(line); found != nil {
			last[found[1]] = found[2]
		}
	}
	for word, want := range count(parts) {
		if last[word] != fmt.Sprint(want) {
			t.Fatalf("%q is counted %s times, and occurs %d times", word, last[word], want)
		}
	}
	t.Logf("%d distinct words are counted exactly", len(last))
}

var countLine = regexp.MustCompile(`key "(\w+)", value "(\d+)"`)

// A copy has what no other log has without compaction: gaps, batches that end in one, and empty batches, also at its end.
func TestEachClientReadsACopyAcrossItsGaps(t *testing.T) {
	t.Parallel()
	if harness.Size(true, false) {
		t.Skip("it runs with SOAK=1")
	}
	const topic = "copied"
	source, target := harness.Start(t, 1), harness.Start(t, 1, quickHeartbeats)
	source.CreateTopic(topic, 2)
	running := mirrorFrom(source, target)
	for range 3 {
		scenario.Transact(t, source, topic, 6)
		scenario.AwaitSameContents(t, source, target, topic)
	}
	mirrorFrom(source, target, "--cutover", "--quiet-period", "100ms").OK()
	running.OK()
	committed := asPrinted(source.Read(topic, kgo.FetchIsolationLevel(kgo.ReadCommitted())))
	for _, client := range clients {
		t.Run(client.name, func(t *testing.T) {
			member := client.join(t, target, topic)
			awaitLines := func(count int) {
				member.Await("its records", func() error {
					if got := len(member.Lines()); got < count {
						return fmt.Errorf("it has printed %d of %d", got, count)
					}
					return nil
				})
			}
			awaitLines(len(committed))
			last := []*kgo.Record{{Key: []byte("k"), Value: []byte(client.name)}, {Partition: 1, Key: []byte("k"), Value: []byte(client.name)}}
			target.For(t).Write(topic, last...)
			committed = append(committed, asPrinted(last)...)
			awaitLines(len(committed))
			member.Kill()
			sameLines(t, "what it printed", committed, member.Lines())
		})
	}
}
