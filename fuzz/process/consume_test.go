package process

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// consumeIntoPipe runs `quipu consume` on a pipe that the test reads.
func consumeIntoPipe(t *testing.T, cluster *harness.Cluster, args ...string) (*harness.Process, io.ReadCloser) {
	t.Helper()
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = output.Close() })
	defer func() { _ = input.Close() }()
	cmd := harness.Command(t, append([]string{"consume", "--brokers", cluster.Brokers()}, args...)...)
	cmd.Stdout = input
	return harness.Spawn(t, "quipu consume", cmd), output
}

func readBytes(t *testing.T, from io.Reader, limit int64) string {
	t.Helper()
	data, err := io.ReadAll(io.LimitReader(from, limit))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestConsumeStartsWhereItIsTold(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("days", 2, "retention.ms=-1") // the second partition stays empty
	for i, at := range []time.Time{time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC), time.Date(2020, 1, 5, 12, 0, 0, 0, time.UTC), time.Now().Add(-time.Hour)} {
		cluster.Write("days", &kgo.Record{Key: []byte("k"), Value: fmt.Append(nil, i), Timestamp: at})
	}
	for flags, want := range map[string]string{
		"":                                 "0\n1\n2\n",
		"--from earliest --count 2":        "0\n1\n",
		"--from latest":                    "",
		"--from 1":                         "1\n2\n",
		"--from 99":                        "",
		"--from 2020-01-03":                "1\n2\n",
		"--from 2020-01-05T12:00:00.001Z":  "2\n",
		"--from 2020-01-05T13:00:00+01:00": "1\n2\n",
		"--from 1960-01-01":                "0\n1\n2\n",
		"--from 2h":                        "2\n",
		"--from 5m":                        "",
		"--partition 1":                    "",
		`--from 2 --key-separator \t`:      "k\t2\n",
	} {
		same(t, flags, want, cluster.Quipu("", append([]string{"consume", "days", "--exit-at-end"}, strings.Fields(flags)...)...).OK())
	}
	for flags, want := range map[string]string{
		"--until 2": "0\n1\n", "--until 99": "0\n1\n2\n", "--from 1 --until 2020-01-06": "1\n", "--until 2020-01-05T12:00:00Z": "0\n", "--until 1d": "0\n1\n",
	} {
		same(t, flags, want, cluster.Quipu("", append([]string{"consume", "days"}, strings.Fields(flags)...)...).OK())
	}
	cluster.Quipu("", "consume", "days", "--partition", "2").Fails(1, "no partition 2")
	cluster.Quipu("", "consume", "dais").Fails(1, `topic "dais" does not exist`)
	cluster.Quipu("", "topic", "describe", "dais").Fails(1, "does not exist")
}

func TestAFollowingConsumerSeesNewPartitionsAndOutlivesARestart(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.Quipu("first\n", "produce", "events").OK()
	consumer := cluster.Quipu("", "consume", "events")
	consumer.AwaitOutput("first\n")
	cluster.Quipu("", "topic", "alter", "events", "--partitions", "2").OK()
	cluster.Quipu("second\n", "produce", "events", "--partition", "1").OK()
	consumer.AwaitOutput("second\n")
	cluster.KillAll()
	consumer.AwaitOutput("does not answer")
	cluster.StartAll()
	cluster.Quipu("third\n", "produce", "events").OK()
	consumer.AwaitOutput("third\n")
	consumer.Signal(syscall.SIGINT)
	same(t, "all that was printed", "first\nsecond\nthird\n", consumer.OK())
}

func TestAConsumerEndsWhenItsTopicIsDeleted(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.Quipu("first\n", "produce", "events").OK()
	consumer := cluster.Quipu("", "consume", "events")
	consumer.AwaitOutput("first\n")
	cluster.Quipu("", "topic", "delete", "events").OK()
	consumer.Fails(1, `topic "events" has been deleted`)
}

func TestAClosedPipeEndsAConsumerQuietly(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.Quipu(scenario.Numbers(0, 100_000), "produce", "events").OK()
	consumer, output := consumeIntoPipe(t, cluster, "events")
	same(t, "the first line", "0\n", readBytes(t, output, 2))
	_ = output.Close()
	consumer.OK()
	same(t, "standard error", "", consumer.Stderr())
}

func TestExitAtEndIgnoresWhatIsWrittenAfterItStarts(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	before := scenario.Numbers(0, 300_000)
	cluster.Quipu(before, "produce", "events").OK()
	consumer, output := consumeIntoPipe(t, cluster, "events", "--exit-at-end")
	printed := readBytes(t, output, 2)
	cluster.Quipu("late\n", "produce", "events").OK()
	scenario.SameText(t, before, printed+readBytes(t, output, 1<<30))
	consumer.OK()
}

func TestExitAtEndFailsRatherThanHangsOrStopsShort(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.Quipu(strings.Repeat(strings.Repeat("x", 999)+"\n", 10_000), "produce", "events").OK()
	consumer, output := consumeIntoPipe(t, cluster, "events", "--exit-at-end", "--timeout", "2s")
	readBytes(t, output, 1)
	cluster.KillAll()
	readBytes(t, output, 1<<30)
	consumer.Fails(1, "stuck at offset", "short of its end at 10000")
}
