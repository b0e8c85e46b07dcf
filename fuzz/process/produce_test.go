package process

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// startProducing runs `quipu produce` on a pipe that the test writes to.
func startProducing(t *testing.T, cluster *harness.Cluster, args ...string) (*harness.Process, io.WriteCloser) {
	t.Helper()
	cmd := harness.Command(t, append([]string{"produce", "--brokers", cluster.Brokers()}, args...)...)
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return harness.Spawn(t, "quipu produce", cmd), input
}

func feed(t *testing.T, input io.Writer, text string) {
	t.Helper()
	if _, err := io.WriteString(input, text); err != nil {
		t.Fatal(err)
	}
}

func TestSourceCodeComesBackByteForByteWithEachCodec(t *testing.T) {
	t.Parallel()
	scenario.CorpusRoundTrip(t, func(_ *testing.T, cluster *harness.Cluster, topic, codec, text string) {
		cluster.Quipu(text, "produce", topic, "--compression", codec, "--raw").OK()
	}, func(_ *testing.T, cluster *harness.Cluster, topic string) string {
		return cluster.Quipu("", "consume", topic, "--exit-at-end").OK()
	})
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	long := strings.Repeat("x", 900_000)
	producer := cluster.Quipu("\ufeffone\r\n\r\n"+long+"\r\n\x00\xff\nlast", "produce", "notes", "--json")
	same(t, "the report", `{"topic":"notes","records":5,"bytes":900009}`+"\n", producer.OK())
	same(t, "the notice", "created topic notes with 1 partition\n", producer.Stderr())
	scenario.SameText(t, "one\n\n"+long+"\n\x00\xff\nlast\n", cluster.Quipu("", "consume", "notes", "--exit-at-end").OK())
}

func TestEveryLevelOfAcksDeliversInOrder(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	count := harness.Size(50_000, 1_000_000)
	lines := scenario.Numbers(0, count)
	for _, acks := range []string{"0", "1", "all"} {
		cluster.Quipu(lines, "produce", acks, "--acks", acks, "--linger", "0").OK()
		scenario.SameText(t, lines, cluster.Quipu("", "consume", acks, "--count", fmt.Sprint(count)).OK())
	}
}

func TestJSONCarriesEveryRecordFromOneTopicToAnother(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("old", 1)
	cluster.Write("old",
		&kgo.Record{Key: []byte{}, Value: nil},
		&kgo.Record{Key: nil, Value: []byte{}},
		&kgo.Record{Key: []byte{0xff}, Value: []byte("two\nlines \x1b[2J \u009b <é>")},
		&kgo.Record{Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{0x80}}, {Key: "h"}}},
	)
	lines := cluster.Quipu("", "consume", "old", "--exit-at-end", "--json").OK()
	if want := `"key":{"base64":"/w=="},"value":"two\nlines \u001b[2J \u009b <é>"`; !strings.Contains(lines, want) {
		t.Errorf("%s\nlacks %s", lines, want)
	}
	cluster.Quipu(lines, "produce", "new", "--input", "json").OK()

	contents := func(topic string) (all [][]any) {
		for _, record := range cluster.Read(topic) {
			all = append(all, []any{record.Key, record.Value, record.Headers, record.Timestamp})
		}
		return all
	}
	same(t, "the copy", contents("old"), contents("new"))
}

func TestALineThatCannotBeWrittenIsNamedAndNothingFollowsIt(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("small", 1, "max.message.bytes=200")
	cluster.CreateTopic("compacted", 1, "cleanup.policy=compact")
	for _, c := range []struct{ call, input, phrase, kept string }{
		{"keyed --key-separator :", "a:1\n\nb\nc:3\n", `line 3: there is no ":"`, "1\n"},
		{"long", "1\n" + strings.Repeat("x", 5<<20) + "\n3\n", "line 2: too long", "1\n"},
		{"small", scenario.Numbers(0, 50) + strings.Repeat("x", 200) + "\n3\n", "line 51: too long", scenario.Numbers(0, 50)},
		{"compacted", "1\n", "line 1: topic \"compacted\" is compacted", ""},
		{"json --input json", `{"value":"1"}` + "\n" + `{"valeu":"2"}`, "line 2: not a record", "1\n"},
		{"narrow --partition 1", "1\n", "no partition 1", ""},
	} {
		args := strings.Fields(c.call)
		cluster.Quipu(c.input, append([]string{"produce"}, args...)...).Fails(1, c.phrase)
		same(t, c.call, c.kept, cluster.Quipu("", "consume", args[0], "--exit-at-end").OK())
	}
}

func TestARecordThatTheBrokerRefusesEndsTheCommandAtOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("events", 1)
	producer, input := startProducing(t, cluster, "events")
	feed(t, input, "1\n")
	cluster.Quipu("", "consume", "events", "--count", "1").OK()
	cluster.Quipu("", "topic", "alter", "events", "--set", "max.message.bytes=1000").OK()
	feed(t, input, strings.Repeat("x", 2000)+"\n")
	producer.Fails(1, "line 2", "MESSAGE_TOO_LARGE", "wrote 1 record")
}

func TestAProducerWhoseClusterDiesSaysWhatIsUnconfirmed(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("events", 1)
	producer, input := startProducing(t, cluster, "events", "--timeout", "2s")
	feed(t, input, "1\n")
	cluster.Quipu("", "consume", "events", "--count", "1").OK()
	cluster.KillAll()
	feed(t, input, "2\n3\n")
	producer.Fails(1, "2 records may or may not be in the topic", "does not answer", "wrote 1 record")
}

func TestAnInterruptedProducerSaysThatItDidNotFinish(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("events", 1)
	producer, input := startProducing(t, cluster, "events")
	feed(t, input, "1\n2\nhalf a li")
	cluster.Quipu("", "consume", "events", "--count", "2").OK()
	producer.Signal(syscall.SIGINT)
	producer.Fails(130, "interrupted", "wrote 2 records")
}

func TestInputThatCannotBeReadIsAnError(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	folder, err := os.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = folder.Close() }()
	cmd := harness.Command(t, "produce", "events", "--brokers", cluster.Brokers())
	cmd.Stdin = folder
	harness.Spawn(t, "quipu produce", cmd).Fails(1, "reading the input", "is a directory")
}

func TestInputThatDecodingWouldGarbleIsRefused(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	const cutShort, halfAPair, utf32 = "\xff\xfea\x00b", "\xfe\xff\xd8\x00\x00a", "\xff\xfe\x00\x00a\x00\x00\x00"
	for _, input := range []string{cutShort, halfAPair, utf32} {
		cluster.Quipu(input, "produce", "events").Fails(1, "line 1", "not text in UTF-16", "--raw")
	}
	cluster.Quipu(`{"value": "\udcff"}`, "produce", "events", "--input", "json").Fails(1, "surrogate", "base64")
	cluster.Quipu(utf32, "produce", "events", "--raw").OK()
	same(t, "the topic", utf32+"\n", cluster.Quipu("", "consume", "events", "--exit-at-end").OK())
}
