package process

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// describedGroup is what `quipu group describe --json` prints.
type describedGroup struct {
	State, Protocol string
	Coordinator     int32
	Lag             int64
	Rebalance       struct{ Time, Reason string } `json:"last_rebalance"`
	Members         []struct {
		Member     string
		Idle       bool
		Partitions map[string][]int32
	}
	Partitions []struct {
		Owner          *string
		Committed, Lag *int64
		LagSeconds     *float64 `json:"lag_seconds"`
		Missed         int64
	}
}

func describeGroup(t *testing.T, cluster *harness.Cluster) describedGroup {
	t.Helper()
	return decodeLines[describedGroup](t, cluster.Quipu("", "group", "describe", "g", "--json").OK())[0]
}

// awaitGroup waits until the group is stable with so many members, of which so many are idle, and has no lag.
func awaitGroup(t *testing.T, cluster *harness.Cluster, members, idle int) (g describedGroup) {
	t.Helper()
	harness.Eventually(t, "the group to settle", func() error {
		described := cluster.Quipu("", "group", "describe", "g", "--json")
		if described.Wait() != 0 {
			return fmt.Errorf("describe: %s", described.Stderr())
		}
		g = decodeLines[describedGroup](t, described.Stdout())[0]
		resting, committed := 0, 0
		for _, m := range g.Members {
			if m.Idle {
				resting++
			}
		}
		for _, p := range g.Partitions {
			if p.Committed != nil {
				committed++
			}
		}
		if g.State != "Stable" || len(g.Members) != members || resting != idle || g.Lag != 0 || committed != len(g.Partitions) {
			return fmt.Errorf("it is %s", described.Stdout())
		}
		return nil
	})
	return g
}

// writeRound puts one record in each of three partitions, and returns their values.
func writeRound(cluster *harness.Cluster, round string) (values []string) {
	var records []*kgo.Record
	for partition := range int32(3) {
		values = append(values, fmt.Sprint(round, "-", partition))
		records = append(records, &kgo.Record{Partition: partition, Value: []byte(values[partition])})
	}
	cluster.Write("t", records...)
	return values
}

// awaitLines waits until the processes have printed so many lines in all, and returns them sorted.
func awaitLines(t *testing.T, processes []*harness.Process, count int) (lines []string) {
	t.Helper()
	harness.Eventually(t, "the consumers' output", func() error {
		lines = nil
		for _, p := range processes {
			lines = append(lines, p.Lines()...)
		}
		if len(lines) < count {
			return fmt.Errorf("it is %q", lines)
		}
		return nil
	})
	slices.Sort(lines)
	return lines
}

func TestTheIdleFourthConsumerTakesOverFromTheCommitOfAKilledOne(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("t", 3)
	want := writeRound(cluster, "first")
	var consumers []*harness.Process
	for range 4 {
		consumers = append(consumers, cluster.Quipu("", "consume", "t", "--group", "g"))
	}
	awaitGroup(t, cluster, 4, 1)
	want = append(want, writeRound(cluster, "second")...)
	awaitGroup(t, cluster, 4, 1)

	worked := func(p *harness.Process) bool { return strings.Contains(p.Stdout(), "second") }
	awaitLines(t, consumers, len(want))
	idle := consumers[slices.IndexFunc(consumers, func(p *harness.Process) bool { return !worked(p) })]
	consumers[slices.IndexFunc(consumers, worked)].Kill()
	want = append(want, writeRound(cluster, "third")...)
	after := awaitGroup(t, cluster, 3, 0)

	same(t, "all that was printed", want, awaitLines(t, consumers, len(want)))
	same(t, "records of the last round that the idle one printed", 1, strings.Count(idle.Stdout(), "third"))
	if !strings.Contains(after.Rebalance.Reason, "sent no heartbeat") {
		t.Errorf("the group says that it rebalanced because %s", after.Rebalance.Reason)
	}
}

func TestAGroupOutlivesItsCoordinatorWithoutARebalance(t *testing.T) {
	t.Parallel()
	for protocol, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			cluster := harness.Start(t, 3, "offsets.topic.num.partitions=1", "group.consumer.heartbeat.interval.ms=200")
			cluster.CreateTopic("t", 3)
			writeRound(cluster, "before")
			var read atomic.Int64
			for range 2 {
				go consumeAndCommit(t, &read, cluster.Client(append(options, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(),
					kgo.HeartbeatInterval(200*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))...))
			}
			before := awaitGroup(t, cluster, 2, 0)
			readBefore := read.Load()

			cluster.Node(before.Coordinator).Kill()
			writeRound(cluster, "after")
			after := awaitGroup(t, cluster, 2, 0)
			same(t, "protocol", protocol, after.Protocol)
			same(t, "last rebalance", before.Rebalance, after.Rebalance)
			same(t, "members and their partitions", before.Members, after.Members)
			same(t, "records read since", int64(3), read.Load()-readBefore)
		})
	}
}

// consumeAndCommit works until the client closes. It commits again while the answer is no.
func consumeAndCommit(t *testing.T, read *atomic.Int64, client *kgo.Client) {
	for ctx := t.Context(); ctx.Err() == nil; {
		read.Add(int64(client.PollFetches(ctx).NumRecords()))
		for client.CommitUncommittedOffsets(ctx) != nil && ctx.Err() == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}
}

func TestLagLeavesOutWhatRetentionHasRemoved(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("t", 1)
	for hours := 10; hours > 0; hours-- {
		cluster.Write("t", &kgo.Record{Value: []byte("x"), Timestamp: time.Now().Add(-time.Duration(hours) * time.Hour)})
	}
	cluster.Quipu("", "group", "reset", "g", "--topic", "t", "--to", "2").OK()
	measure := func() []int64 {
		p := describeGroup(t, cluster).Partitions[0]
		return []int64{*p.Lag, int64(*p.LagSeconds / 3600), p.Missed}
	}
	same(t, "lag in records and hours, records missed", []int64{8, 8, 0}, measure())

	start := kadm.Offsets{}
	start.AddOffset("t", 0, 7, -1)
	if _, err := cluster.Admin().DeleteRecords(harness.Context(t), start); err != nil {
		t.Fatal(err)
	}
	same(t, "after the log's start has moved", []int64{3, 3, 5}, measure())
	if text := cluster.Quipu("", "group", "describe", "g").OK(); !strings.Contains(text, "retention or a deletion removed 5 records") {
		t.Errorf("the description does not say what was missed:\n%s", text)
	}

	beyond := kadm.Offsets{}
	beyond.AddOffset("t", 0, 99, -1)
	mustSucceed(t, cluster.Admin().CommitAllOffsets(harness.Context(t), "g", beyond))
	if text := cluster.Quipu("", "group", "describe", "g").OK(); !strings.Contains(text, "past the end in 1 partition") {
		t.Errorf("the description does not remark on a commit past the end:\n%s", text)
	}
}

func TestAGroupIsResetAndDeletedOnlyWhileItHasNoMembers(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("t", 3)
	cluster.Write("t", &kgo.Record{Value: []byte("old"), Timestamp: time.Now().Add(-time.Hour)})
	writeRound(cluster, "new")
	group := func(args ...string) *harness.Process { return cluster.Quipu("", append([]string{"group"}, args...)...) }
	consumer := cluster.Quipu("", "consume", "t", "--group", "g")
	awaitGroup(t, cluster, 1, 0)
	group("reset", "g", "--to", "earliest").Fails(1, "has members")
	group("reset", "g", "--to", "earliest", "--dry-run").Fails(1, "has members")
	group("delete", "g").Fails(1, "has members")
	consumer.Signal(syscall.SIGTERM)
	consumer.Wait()

	for _, step := range []struct {
		flags string
		want  []int64
	}{
		{"--to earliest --dry-run", []int64{2, 1, 1}},
		{"--to earliest", []int64{0, 0, 0}},
		{"--to 1 --partition 0,2", []int64{1, 0, 1}},
		{"--to 30m", []int64{1, 0, 0}},
		{"--to latest --topic t", []int64{2, 1, 1}},
	} {
		group(append([]string{"reset", "g"}, strings.Fields(step.flags)...)...).OK()
		var got []int64
		for _, p := range describeGroup(t, cluster).Partitions {
			got = append(got, *p.Committed)
		}
		same(t, "offsets after "+step.flags, step.want, got)
	}
	group("reset", "g", "--to", "2").Fails(1, "offset 2 is outside partition 1")
	group("reset", "g", "--to", "1769851800000").Fails(1, "outside", "2026-01-31T09:30:00Z")
	group("reset", "g", "--to", "2200-01-01", "--dry-run").Fails(0, "in the future")
	same(t, "the offset after those", int64(1), *describeGroup(t, cluster).Partitions[1].Committed)
	group("reset", "g").Fails(2, "--to")
	group("reset", "g", "--to", "0", "--partition", "3").Fails(1, "no partition 3")
	group("reset", "g", "--to", "0", "--topic", "nope").Fails(1, `"nope" does not exist`)

	listed := decodeLines[map[string]string](t, group("list", "--json").OK())
	same(t, "list", []map[string]string{{"group": "g", "state": "Empty", "protocol": "classic", "kind": "consumer"}}, listed)
	same(t, "delete", "deleted group g\n", group("delete", "g").OK())
	same(t, "list after that", "", group("list").OK())
	for _, call := range [][]string{{"describe", "g"}, {"delete", "g"}, {"reset", "g", "--to", "0"}} {
		group(call...).Fails(1, `group "g" does not exist`)
	}
}

func TestGroupCommandsWorkWhileOneOfTheirBrokersIsDown(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "offsets.topic.num.partitions=1")
	cluster.CreateTopic("t", 1)
	cluster.Quipu("", "group", "reset", "first", "--topic", "t", "--to", "0").OK()
	cluster.Leader("__consumer_offsets", 0).Kill()
	cluster.Leader("__consumer_offsets", 0)
	for range 5 { // Which broker a command asks is left to chance.
		cluster.Quipu("", "group", "reset", "g", "--topic", "t", "--to", "0").OK()
		same(t, "state", "Empty", describeGroup(t, cluster).State)
		same(t, "groups", 2, len(decodeLines[any](t, cluster.Quipu("", "group", "list", "--json").OK())))
		cluster.Quipu("", "group", "delete", "g").OK()
	}
}

func TestAGroupsNameCannotDriveTheTerminal(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("t", 1)
	const name = "g\x1b[2J"
	cluster.Quipu("", "group", "reset", name, "--topic", "t", "--to", "0").OK()
	for _, call := range [][]string{{"group", "list"}, {"group", "describe", name}, {"group", "delete", name}} {
		if text := cluster.Quipu("", call...).OK(); !strings.Contains(text, `g\x1b[2J`) || strings.Contains(text, "\x1b") {
			t.Errorf("%q printed %q", call, text)
		}
	}
}

func TestARealGroupRollsToTheConsumerProtocolAndBackAndReadsEachRecordOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "offsets.topic.num.partitions=1", "group.consumer.heartbeat.interval.ms=200")
	cluster.CreateTopic("t", 3)
	var read, written atomic.Int64
	start := func(options ...kgo.Opt) *kgo.Client {
		client := cluster.Client(append(options, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(),
			kgo.HeartbeatInterval(200*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))...)
		go consumeAndCommit(t, &read, client)
		return client
	}
	// Each round is written to a settled group, so no record has a reason to be read twice.
	expect := func(protocol string, members int) describedGroup {
		t.Helper()
		awaitGroup(t, cluster, members, 0)
		written.Add(int64(len(writeRound(cluster, "round"))))
		g := awaitGroup(t, cluster, members, 0)
		same(t, "protocol", protocol, g.Protocol)
		same(t, "records read", written.Load(), read.Load())
		return g
	}
	written.Add(int64(len(writeRound(cluster, "first"))))
	old := start()
	expect("classic", 1)
	young := start(kgo.ServerSideBalancer())
	before := expect("consumer", 2)

	cluster.Node(before.Coordinator).Kill()
	same(t, "members after a failover", before.Members, expect("consumer", 2).Members)
	old.LeaveGroup()
	expect("consumer", 1)
	start(kgo.Balancers(kgo.RangeBalancer()))
	expect("consumer", 2)
	young.LeaveGroup()
	expect("classic", 1)
}

func TestAMixedGroupShowsWhichMembersAreClassic(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("t", 2)
	cluster.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.ServerSideBalancer())
	cluster.Quipu("", "consume", "t", "--group", "g")
	harness.Eventually(t, "a member of each protocol", func() error {
		describe := cluster.Quipu("", "group", "describe", "g")
		describe.Wait() // it fails until the group exists
		text := describe.Stdout()
		if !strings.Contains(text, "PROTOCOL") || !strings.Contains(text, " classic\n") || !strings.Contains(text, " consumer\n") {
			return fmt.Errorf("the description is:\n%s", text)
		}
		return nil
	})
}
