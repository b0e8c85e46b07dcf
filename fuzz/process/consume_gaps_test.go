package process

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// A transactor writes to the topic "events" in transactions.
type transactor struct {
	t      *testing.T
	client *kgo.Client
}

func newTransactor(t *testing.T, cluster *harness.Cluster, id string) transactor {
	return transactor{t, cluster.Client(kgo.TransactionalID(id), kgo.DefaultProduceTopic("events"))}
}

func (tr transactor) begin(value string) transactor {
	tr.t.Helper()
	if err := errors.Join(tr.client.BeginTransaction(), tr.client.ProduceSync(harness.Context(tr.t), kgo.KeyStringRecord(value, value)).FirstErr()); err != nil {
		tr.t.Fatal(err)
	}
	return tr
}

func (tr transactor) end(how kgo.TransactionEndTry) {
	tr.t.Helper()
	if err := tr.client.EndTransaction(harness.Context(tr.t), how); err != nil {
		tr.t.Fatal(err)
	}
}

// awaitPrinted repeats `quipu consume events --exit-at-end` until it prints want.
// Every run must end, and succeed.
func awaitPrinted(t *testing.T, cluster *harness.Cluster, want string, flags ...string) {
	t.Helper()
	harness.Eventually(t, "consume to print "+want, func() error {
		if got := cluster.Quipu("", append([]string{"consume", "events", "--exit-at-end"}, flags...)...).OK(); got != want {
			return errors.New("it printed " + got)
		}
		return nil
	})
}

func TestExitAtEndEndsOnMarkersAndAbortedRecords(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("events", 1)
	first, second := newTransactor(t, cluster, "first"), newTransactor(t, cluster, "second")
	first.begin("committed").end(kgo.TryCommit)
	awaitPrinted(t, cluster, "committed\n", "--isolation", "read-committed")

	// The last stable offset now follows an aborted record, whose marker lies beyond it.
	first.begin("aborted")
	second.begin("open")
	first.end(kgo.TryAbort)
	awaitPrinted(t, cluster, "committed\naborted\nopen\n", "--isolation", "read-uncommitted")
	harness.Eventually(t, "the abort to take effect", func() error {
		stable, err := cluster.Admin().ListCommittedOffsets(harness.Context(t), "events")
		if err == nil && stable["events"][0].Offset != 3 {
			err = errors.New("the last stable offset has not moved")
		}
		return err
	})
	awaitPrinted(t, cluster, "committed\n", "--isolation", "read-committed")

	second.end(kgo.TryCommit)
	awaitPrinted(t, cluster, "committed\nopen\n", "--isolation", "read_committed")
}

func TestExitAtEndEndsOnALogWhoseTailIsCompactedAway(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1, "log.cleaner.backoff.ms=50", "log.retention.check.interval.ms=50")
	cluster.CreateTopic("events", 1, "cleanup.policy=compact", "segment.ms=100", "max.compaction.lag.ms=100", "delete.retention.ms=1")
	cluster.Quipu("a:1\nb:1\na:2\nc:1\n", "produce", "events", "--key-separator", ":").OK()
	cluster.Quipu("c:\n", "produce", "events", "--key-separator", ":", "--tombstones").OK()
	awaitPrinted(t, cluster, "b:1\na:2\n", "--key-separator", ":")
}

func TestExitAtEndEndsOnALogThatIsTrimmedUnderIt(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	const count = 1_000_000
	cluster.Quipu(scenario.Numbers(0, count), "produce", "events").OK()
	trim := func(offset int64) {
		answers, err := cluster.Admin().DeleteRecords(harness.Context(t), kadm.OffsetsList{{Topic: "events", At: offset}}.Offsets())
		if err = errors.Join(err, answers.Error()); err != nil {
			t.Fatal(err)
		}
	}
	trim(7)
	consumer, output := consumeIntoPipe(t, cluster, "events", "--exit-at-end", "--from", "3")
	same(t, "the first line", "7\n", readBytes(t, output, 2))
	trim(count)
	readBytes(t, output, 1<<30)
	consumer.Fails(0, "has no offset 3: starting at 7", "to 999999 of partition 0 were deleted")
	awaitPrinted(t, cluster, "")
}

func TestLastCountsRecordsAndUntilWaitsForItsTime(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("events", 1)
	writer := newTransactor(t, cluster, "writer")
	for i, how := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryAbort} {
		writer.begin(fmt.Sprint(i)).end(how)
	}
	awaitPrinted(t, cluster, "1\n3\n", "--last", "2")
	awaitPrinted(t, cluster, "0\n1\n3\n", "--last", "4")
	awaitPrinted(t, cluster, "1\n", "--last", "1", "--until", "6")

	until := time.Now().Add(4 * time.Second)
	consumer := cluster.Quipu("", "consume", "events", "--last", "1", "--until", until.Format(time.RFC3339Nano))
	consumer.AwaitOutput("3\n")
	cluster.Write("events", &kgo.Record{Value: []byte("in time"), Timestamp: until.Add(-time.Second)}, &kgo.Record{Value: []byte("too late"), Timestamp: until.Add(time.Second)})
	inTime := time.Now().Before(until)
	if printed := consumer.OK(); inTime && printed != "3\nin time\n" || time.Now().Before(until) {
		t.Errorf("%v before its time, it has printed %q", time.Until(until), printed)
	}
}
