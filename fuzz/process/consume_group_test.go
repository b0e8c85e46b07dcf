package process

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestAGroupCommitsExactlyWhatWasPrinted(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	all := scenario.Numbers(0, 200_000)
	cluster.Quipu(all, "produce", "events").OK()
	printed := cluster.Quipu("", "consume", "events", "--group", "g", "--count", "3").OK()
	same(t, "--count 3", "0\n1\n2\n", printed)

	// Ctrl-C while the pipe is full, and nobody reads it until the command is gone.
	consumer, output := consumeIntoPipe(t, cluster, "events", "--group", "g")
	printed += readBytes(t, output, 10_000)
	consumer.Signal(syscall.SIGINT)
	consumer.OK()
	printed += readBytes(t, output, 1<<30)

	printed += cluster.Quipu("", "consume", "events", "--group", "g", "--from", "latest", "--exit-at-end").OK()
	printed += cluster.Quipu("", "consume", "events", "--group", "g", "--exit-at-end").OK()
	scenario.SameText(t, all, printed)
}

func TestAClosedPipeCommitsNoMoreThanThePipeTook(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	all := scenario.Numbers(0, 400_000)
	cluster.Quipu(all, "produce", "events").OK()
	consumer, output := consumeIntoPipe(t, cluster, "events", "--group", "g")
	read := len(readBytes(t, output, 10_000))
	_ = output.Close()
	consumer.OK()
	const largestPipe = 1 << 20
	rest := cluster.Quipu("", "consume", "events", "--group", "g", "--exit-at-end").OK()
	if skipped := len(all) - len(rest); !strings.HasSuffix(all, rest) || skipped < read || skipped > read+largestPipe {
		t.Errorf("after %d bytes were read, the group went on from byte %d", read, skipped)
	}
}

func TestAGroupThatStartsAtTheLatestOffsetMissesNothingAfterIt(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.Quipu("old\n", "produce", "events").OK()
	call := []string{"consume", "events", "--group", "g", "--from", "latest", "--exit-at-end"}
	same(t, "the first run", "", cluster.Quipu("", call...).OK())
	cluster.Quipu("new\n", "produce", "events").OK()
	same(t, "the second run", "new\n", cluster.Quipu("", call...).OK())
}

func TestMembersThatComeAndGoPrintEachRecordOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("events", 4)
	traffic := scenario.StartTraffic(t, cluster, "events", scenario.FranzGo())
	var members []*harness.Process
	for range 3 {
		member := cluster.Quipu("", "consume", "events", "--group", "g")
		member.Await("a new member's first record", func() error {
			if len(member.Lines()) == 0 {
				return fmt.Errorf("it said %q", member.Stderr())
			}
			return nil
		})
		members = append(members, member)
	}
	var printed string
	for _, member := range members {
		traffic.AwaitProgress(4)
		member.Signal(syscall.SIGTERM)
		printed += member.OK()
	}
	sent := len(traffic.Finish())
	printed += cluster.Quipu("", "consume", "events", "--group", "g", "--exit-at-end").OK()
	sorted := func(lines string) string { return strings.Join(slices.Sorted(strings.Lines(lines)), "") }
	scenario.SameText(t, sorted(scenario.Numbers(0, sent)), sorted(printed))
}

func TestAnOffsetPastEveryEndIsRefusedIfItIsATimeOrWouldBeCommitted(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.Quipu("a\nb\n", "produce", "events").OK()
	consume := func(flags ...string) *harness.Process {
		return cluster.Quipu("", append([]string{"consume", "events", "--exit-at-end"}, flags...)...)
	}
	consume("--group", "g", "--from", "1700000000000").Fails(1, "--from 1700000000000", "2023-11-14T22:13:20Z")
	consume("--group", "g", "--from", "3").Fails(1, "ends at 2", "--from latest")
	consume("--from", "1700000000").Fails(1, "in seconds", "2023-11-14T22:13:20Z")
	consume("--until", "1700000000000").Fails(1, "--until", "in milliseconds")
	consume("--from", "3").Fails(0, "starting at 2")
	same(t, "what the group gets", "a\nb\n", consume("--group", "g", "--until", "9223372036854775807").OK())
}
