package workers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/net/deadletter"
	"quipu/node/worker"
)

// tell prints where a record is, and its value.
const tell = `printf '%s/%s/%s=%s ' "$QUIPU_TOPIC" $QUIPU_PARTITION $QUIPU_OFFSET "$(cat)"`

// failAll makes dead letters of all that the group has yet to read.
func (s *stage) failAll(flags ...string) {
	s.t.Helper()
	s.process(append(flags, "--attempts", "1", "--exit-at-end", "--", "false")...).OK()
}

func (s *stage) manage(verb string, args ...string) *harness.Process {
	s.t.Helper()
	return s.Quipu("", append([]string{"dlq", verb, s.dlq}, args...)...)
}

// waiting returns the letters that `quipu dlq show` gives as waiting, as PARTITION/OFFSET=VALUE.
func (s *stage) waiting() (letters []string) {
	s.t.Helper()
	type row struct {
		Partition, Offset int
		Value             string
	}
	for _, r := range decodeLines[row](s.t, s.manage("show", "--waiting", "--json").OK()) {
		letters = append(letters, fmt.Sprintf("%d/%d=%.8s", r.Partition, r.Offset, r.Value))
	}
	return sorted(letters)
}

// held counts the offsets that a topic still has.
func (s *stage) held(topic string) (offsets int64) {
	s.t.Helper()
	starts, err := s.Admin().ListStartOffsets(harness.Context(s.t), topic)
	must(s.t, errors.Join(err, starts.Error()))
	for partition, end := range s.Ends(topic) {
		offsets += end - starts[topic][partition].Offset
	}
	return offsets
}

func AReplayReachesOnlyItsGroupAndTheWorkerOfItsTopic(_ *testing.T, s *stage) {
	s.inEachMode(modes, func(t *testing.T, s *stage, mode worker.Mode) {
		refunds := *s
		refunds.in += ".refunds"
		s.CreateTopic(s.in, 2)
		s.CreateTopic(refunds.in, 1)
		s.feed(0, 3, 2)
		refunds.feed(7, 8, 1)
		flags := []string{"--mode", mode.String(), "--exit-at-end"}
		s.failAll(flags[:2]...)
		refunds.failAll(flags[:2]...)

		s.manage("replay").Fails(0, "the letters wait for the next")
		same(t, "the source's ends", map[int32]int64{0: 2, 1: 1}, s.Ends(s.in))
		same(t, "a second replay", "replayed 0 dead letters of "+s.dlq+"\n", s.manage("replay").OK())
		s.Quipu("", "group", "reset", s.group, "--to", "latest").OK()
		same(t, "the list before a worker has run", [2]int{4, 0}, s.listed())

		same(t, "what one worker gets", []string{s.in + "/0/0=0", s.in + "/0/1=2", s.in + "/1/0=1"}, sorted(strings.Fields(s.script(tell, flags...).OK())))
		same(t, "the list after it", [2]int{1, 3}, s.listed())
		same(t, "what the other gets", refunds.in+"/0/0=7 ", refunds.script(tell, flags...).OK())
		same(t, "the room that is still taken", []int64{0, 0}, []int64{s.held(s.dlq), s.held(deadletter.ReplayTopic(s.group, s.in))})

		// A group that starts afresh reads its topics again, and not the replays too.
		s.Quipu("", "group", "delete", s.group).OK()
		same(t, "what a new group of that name gets", refunds.in+"/0/0=7 ", refunds.script(tell, flags...).OK())
		same(t, "the list at the end", [2]int{0, 4}, s.listed())
	})
}

func RunningWorkersTakeReplaysInTurnWithTheirPartitions(t *testing.T, s *stage) {
	const partitions, count = 4, 40
	s.CreateTopic(s.in, partitions)
	var mended atomic.Bool
	var busy [partitions]atomic.Bool
	var written [count]atomic.Int64
	handler := func(_ context.Context, m *worker.Message) error {
		if busy[m.Partition].Swap(true) {
			t.Errorf("two records of partition %d run at once", m.Partition)
		}
		defer busy[m.Partition].Store(false)
		time.Sleep(5 * time.Millisecond)
		if n := number(t, string(m.Value)); n < count && !mended.Load() {
			written[n].Store(m.Timestamp.UnixMilli())
			return worker.Permanent(errors.New("not yet"))
		} else if n < count && (m.Timestamp.UnixMilli() != written[n].Load() || m.Offset != int64(n/partitions) || len(m.Headers) > 0) {
			t.Errorf("a replay is not as it was: %+v", m.Record)
		}
		m.Emit(&kgo.Record{Topic: s.out, Value: m.Value})
		return nil
	}
	s.work(s.config(worker.ExactlyOnce), handler)
	leave := s.work(s.config(worker.ExactlyOnce), handler)
	s.feed(0, count, partitions)
	s.awaitDrained()
	mended.Store(true)
	s.feed(count, 20*count, partitions)
	s.manage("replay").OK()
	time.Sleep(time.Second)
	leave()
	s.awaitDrained()
	await(t, "the replays to be taken", func() bool { return len(s.waiting()) == 0 })
	same(t, "the output", sorted(numbers(20*count)), sorted(values(s.committed(s.out))))
}

func EachLetterIsHandedOverOnceThroughKillsOfBothSides(t *testing.T, s *stage) {
	const count = 200
	s.CreateTopic(s.in, 2)
	s.CreateTopic(s.dlq, 1)
	var letters []*kgo.Record
	for n := range count {
		failed := &kgo.Record{Topic: s.in, Partition: int32(n % 2), Offset: int64(n), Key: fmt.Append(nil, n), Value: make([]byte, 20_000)}
		letters = append(letters, deadletter.New(failed, s.group, 1, "no"))
	}
	s.Write(s.dlq, letters...)
	admin, replays := s.Admin(), deadletter.ReplayTopic(s.group, s.in)
	written := func() int64 {
		ends, _ := admin.ListEndOffsets(harness.Context(t), replays) // without an answer, the wait goes on
		return ends[replays][0].Offset
	}
	for range 2 {
		before, replay := max(written(), 0), s.manage("replay")
		await(t, "the replay to write", func() bool { return written() > before+1 || !replay.Running() })
		replay.Kill()
	}
	s.manage("replay").OK()
	const script = `echo >>"$0"; printf %s $QUIPU_OFFSET`
	flags := []string{"--mode", "exactly-once", "--output", s.out, "--exit-at-end"}
	doomed := s.script(script, flags...)
	s.awaitRuns(count / 4)
	doomed.Kill()
	s.script(script, flags...).OK()
	same(t, "the output", sorted(numbers(count)), sorted(values(s.committed(s.out))))
	same(t, "the list", [2]int{0, count}, s.listed())
}

func OnlyAGroupOfOtherConsumersIsRefusedAReplay(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 1, 1)
	s.process("--exit-at-end", "--", "true").OK()
	same(t, "a replay before the first letter", "replayed 0 dead letters of "+s.dlq+"\n", s.manage("replay").OK())
	s.feed(1, 2, 1)
	s.failAll()
	s.feed(2, 3, 1)
	consumer := s.Quipu("", "consume", s.in, "--group", s.group)
	consumer.AwaitOutput("2\n")
	s.manage("replay").Fails(1, "are not workers", "--to-source")
	consumer.Signal(syscall.SIGTERM)
	consumer.OK()
	s.manage("replay").Fails(1, "are not workers", "--to-source")
	s.manage("replay", "--to-source").OK()
	same(t, "the source", []string{"0", "1", "2", "1"}, values(s.committed(s.in)))
	s.manage("replay").OK()
}

func LettersArePickedDiscardedAndTakenBack(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 7, 1)
	s.failAll()
	s.manage("discard", "0/99").Fails(1, "no letter 0/99")
	s.manage("discard", "1").Fails(2, "PARTITION/OFFSET")
	same(t, "a discard", "discarded 1 dead letter of "+s.dlq+"\n", s.manage("discard", "0/1").OK())
	s.manage("replay", "0/1").Fails(0, "0/1 is not waiting")
	same(t, "the room while the oldest waits", 7, s.held(s.dlq))
	s.manage("replay", "0/0", "0/2", "0/4", "0/5", "0/6").OK()
	same(t, "the room up to the one that waits", 4, s.held(s.dlq))

	// These have been handed over, and no worker has taken them.
	s.manage("discard", "0/2", "0/5").OK()
	s.manage("replay", "0/4", "--to-source").OK()
	same(t, "what waits", []string{"0/0=0", "0/3=3", "0/6=6"}, s.waiting())
	got := strings.Fields(s.script(tell, "--exit-at-end").OK())
	same(t, "what the worker gets", []string{s.in + "/0/0=0", s.in + "/0/6=6", s.in + "/0/7=4"}, sorted(got))
	same(t, "the list", [2]int{1, 3}, s.listed())

	s.manage("replay").OK()
	running := s.script(`echo >>"$0"; until [ -e "$0.go" ]; do sleep 0.1; done`)
	s.awaitRuns(1)
	s.manage("discard").Fails(1, "letter 0/3 cannot be discarded", "stop them first")
	running.Kill()
	same(t, "the room at the end", 0, s.held(s.dlq))

	// A topic that is named by mistake loses nothing.
	s.Quipu("", "dlq", "discard", s.in).Fails(0, "skipped 8 records")
	s.Quipu("", "dlq", "discard", s.in, "0/0").Fails(1, "holds no dead letters")
	same(t, "the source", 8, len(s.committed(s.in)))
}

func ALetterThatCannotGoBackHoldsBackNoOther(t *testing.T, s *stage) {
	// The broker refuses the large one only after it has decompressed it.
	s.CreateTopic(s.in, 1, "max.message.bytes=2000", "compression.type=uncompressed")
	s.CreateTopic(s.out, 1, "cleanup.policy=compact")
	s.CreateTopic(s.dlq, 1)
	var letters []*kgo.Record
	for n, r := range []*kgo.Record{
		{Topic: s.in}, {Topic: s.in, Value: make([]byte, 5000)}, {Topic: s.in}, {Topic: s.in, Partition: 5}, {Topic: s.in + ".gone"}, {Topic: s.out}, {Topic: s.in},
	} {
		r.Value = append(fmt.Append(nil, n), bytes.Repeat([]byte("x"), len(r.Value))...)
		letters = append(letters, deadletter.New(r, s.group, 1, "no"))
	}
	s.Write(s.dlq, letters...)
	for range 2 {
		s.manage("replay", "--to-source").Fails(1, "letter 0/1", "MESSAGE_TOO_LARGE", "letter 0/3", "no partition 5", "letter 0/4", "does not exist", "letter 0/5", "compacted", "4 letters")
	}
	same(t, "what went back", []string{"0", "2", "6"}, values(s.committed(s.in)))
	s.manage("replay").Fails(1, "letter 0/3", "letter 0/4", "2 letters")
	s.manage("discard").OK()
	same(t, "what waits", nil, s.waiting())
}

func ALetterOfALetterKeepsItsOrigin(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 2)
	s.feed(1, 2, 2)
	s.failAll()
	second := s.another(t)
	second.in = s.dlq
	second.failAll()
	shown := second.manage("show").OK()
	if !strings.Contains(shown, "from    "+s.in+", partition 1, offset 0\n  through "+s.dlq+", partition 0, offset 0\n") {
		t.Errorf("the letter is shown as:\n%s", shown)
	}
	second.manage("replay").OK()
	second.script(tell+`>>"$0"; echo >>"$0"; exit 1`, "--attempts", "1", "--exit-at-end").OK()
	same(t, "what its group gets", []string{s.dlq + "/0/0=1 "}, second.loggedRuns())
	second.manage("replay", "--to-source").OK()
	same(t, "the first topic", []string{"1", "1"}, values(s.committed(s.in)))
}

func GroupsWhoseNamesCollideEachGetTheirTopics(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.Write(s.in, &kgo.Record{Value: []byte("a"), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte("1")}}})
	dotted, scored := *s, *s
	dotted.group, scored.group = s.group+".v1", s.group+"_v1"
	scored.dlq, dotted.dlq = "dlq."+scored.group, deadletter.FallbackName("dlq", dotted.group)
	for _, each := range []*stage{&scored, &dotted} {
		each.failAll("--dedupe-header", "id")
		same(t, "the letters of "+each.group, []string{"a"}, values(s.committed(each.dlq)))
		each.manage("replay").OK()
		same(t, "its replays", "a", each.process("--dedupe-header", "id", "--exit-at-end", "--", "cat").OK())
	}
	slashed := *s
	slashed.group = s.group + "/v1"
	slashed.failAll()
	for _, verb := range []string{"show", "replay", "discard"} {
		s.Quipu("", "dlq", verb, "dlq."+dotted.group).Fails(1, "are in "+dotted.dlq)
		s.Quipu("", "dlq", verb, "dlq."+slashed.group).Fails(1, "are in "+deadletter.Name("dlq", slashed.group))
	}
}

// The records that it writes are those of the first release.
func TestWhatAnEarlierVersionStoredStillCounts(t *testing.T) {
	t.Parallel()
	s := newStage(t, harness.Start(t, 1, settings...), 2*time.Second)
	s.CreateTopic(s.in, 1)
	s.CreateTopic(s.dlq, 1, "cleanup.policy=delete")
	s.CreateTopic("dedupe."+s.group, 1, "cleanup.policy=compact,delete")
	s.CreateTopic("__quipu_dlq_replays", 1, "cleanup.policy=compact")
	for n := range 3 {
		letter := &kgo.Record{Value: fmt.Append(nil, "letter", n)}
		for field, value := range map[string]any{"topic": s.in, "partition": 0, "offset": n, "group": s.group, "delivery.count": 1, "message": "no"} {
			letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: "__dlq.errors." + field, Value: fmt.Append(nil, value)})
		}
		s.Write(s.dlq, letter)
	}
	described := decodeLines[struct{ ID string }](t, s.Quipu("", "topic", "describe", s.dlq, "--json").OK())
	s.Write("__quipu_dlq_replays", &kgo.Record{Key: []byte(s.dlq + " " + described[0].ID + " 0"), Value: []byte("2")})
	s.Write("dedupe."+s.group, &kgo.Record{Key: []byte("7902699be42c8a8e46fbbb4501726517"), Value: []byte{}}) // of the id 7
	same(t, "the list", [2]int{1, 2}, s.listed())

	for _, scope := range [][]string{nil, {"--dedupe-scope", "shared"}} {
		for _, id := range []string{"7", "7", fmt.Sprint(len(scope))} {
			s.Write(s.in, &kgo.Record{Value: []byte(id), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}})
		}
		upgraded := s.process(slices.Concat(scope, []string{"--dedupe-header", "id", "--exit-at-end", "--", "cat"})...)
		same(t, "what is no repeat", fmt.Sprint(len(scope)), upgraded.OK())
		same(t, "the remarks on old ids", 1, strings.Count(upgraded.Stderr(), "an earlier version"))
	}
	if shown := s.Quipu("", "topic", "describe", s.dlq).OK(); !strings.Contains(strings.Join(strings.Fields(shown), " "), "retention.ms -1") {
		t.Errorf("the letters would expire:\n%s", shown)
	}
	s.manage("replay").OK()
	same(t, "what is replayed", s.in+"/0/2=letter2 ", s.script(tell, "--exit-at-end").OK())
	same(t, "the list after", [2]int{0, 3}, s.listed())
}

func TestLettersOutlastRetentionAndGiveTheirRoomBack(t *testing.T) {
	t.Parallel()
	s := newStage(t, harness.Start(t, 1, append(slices.Clone(settings), "log.retention.ms=200", "log.retention.bytes=1", "log.retention.check.interval.ms=50")...), 2*time.Second)
	s.CreateTopic(s.in, 1, "retention.ms=-1", "retention.bytes=-1")
	s.CreateTopic(s.out, 1)
	s.Write(s.in, &kgo.Record{Value: make([]byte, 500_000)}, &kgo.Record{Value: make([]byte, 500_000)})
	s.failAll("--mode", "exactly-once")
	second, _, _ := strings.Cut(s.waiting()[1], "=")
	s.manage("replay", second).OK()
	s.Write(s.out, &kgo.Record{})
	await(t, "retention to take a younger record", func() bool { return s.held(s.out) == 0 })
	same(t, "the letters that wait", 2, len(s.waiting()))
	s.manage("discard", "0/0").OK()
	same(t, "the replay", "500000", strings.TrimSpace(s.process("--exit-at-end", "--", "wc", "-c").OK()))
	await(t, "the segments to go", func() bool {
		letters, _ := s.Nodes[0].Batches(s.dlq, 0) // the files may be changing
		replays, _ := s.Nodes[0].Batches(deadletter.ReplayTopic(s.group, s.in), 0)
		return len(letters)+len(replays) == 0
	})

	s.Quipu("", "topic", "alter", s.dlq, "--set", "retention.ms=5000").OK()
	s.process("--exit-at-end", "--", "true").Fails(0, "will expire", "retention.ms=5000")
}

func TestAWorkerWithoutTheRightToReplaysWorksAndNamesIt(t *testing.T) {
	t.Parallel()
	s := newStage(t, harness.StartSecured(t, 1), 0)
	s.Quipu("1\n13\n", "produce", s.in).OK()
	s.Quipu("pass", "user", "create", "w").OK()
	s.Quipu("", "acl", "allow", "w", "read", "--topic", s.in, "--group", s.group).OK()
	s.Quipu("", "acl", "allow", "w", "create,write", "--topic", s.dlq).OK()
	process := func(args ...string) *harness.Process {
		cmd := harness.Command(t, append([]string{"process", s.in, "--group", s.group, "--user", "w", "--tls-ca", s.Keys.Authority.File, "--attempts", "1"}, args...)...)
		cmd.Env = append(cmd.Env, "QUIPU_PASSWORD=pass", "QUIPU_BROKERS="+s.Brokers())
		return harness.Run(t, "", cmd)
	}
	prefix := "replay." + s.group + "."
	limited := process("--", "sh", "-c", `echo "password [$QUIPU_PASSWORD]" >&2; grep -qvx 13`)
	s.awaitDrained()
	limited.AwaitOutput("Read right on the topics that start with " + prefix)
	same(t, "the letter's reason", "exit status 1: password []", header(s.committed(s.dlq)[0], worker.HeaderMessage))
	s.manage("replay").Fails(1, prefix, "--to-source")
	limited.Signal(syscall.SIGTERM)
	limited.OK()

	// These are the rights that the manual lists for whoever replays.
	s.Quipu("pass", "user", "create", "operator").OK()
	for _, right := range []string{
		"read,delete --topic " + s.dlq, "create,write,read --topic __quipu_dlq_replays", "write --transactional-id quipu-dlq-replay." + s.dlq,
		"describe --topic " + s.in, "read --group " + s.group, "all --topic " + prefix + "*",
	} {
		s.Quipu("", append([]string{"acl", "allow", "operator"}, strings.Fields(right)...)...).OK()
	}
	s.manage("replay", "--user", "operator", "--password-file", harness.File(t, "pass")).OK()
	s.Quipu("pass", "user", "create", "watcher").OK()
	s.Quipu("", "acl", "allow", "watcher", "read", "--topic", s.dlq, "--topic", "__quipu_dlq_replays").OK()
	watch := func() *harness.Process {
		return s.manage("show", "--user", "watcher", "--password-file", harness.File(t, "pass"))
	}
	watch().Fails(1, "allow USER read --topic '"+prefix+"*' --group '"+s.group+"'")
	s.Quipu("", "acl", "allow", "watcher", "read", "--topic", prefix+"*", "--group", s.group).OK()
	watch().OK()
	s.Quipu("", "acl", "allow", "w", "describe", "--topic", prefix+"*").OK()
	unable := process("--exit-at-end", "--", "cat")
	unable.Fails(0, "Read right")
	same(t, "what a worker gets that may only describe them", "", unable.Stdout())
	s.Quipu("", "acl", "allow", "w", "read", "--topic", prefix+"*").OK()
	able := process("--exit-at-end", "--", "cat")
	able.Fails(0, "Delete right")
	same(t, "what one gets that may read them", "13", able.Stdout())
	s.manage("replay").OK()
	same(t, "the room after the next replay", 0, s.held(deadletter.ReplayTopic(s.group, s.in)))
}

func ATopicWithAnyNameIsKnownByItsLetters(t *testing.T, s *stage) {
	s.dlq = s.out
	s.CreateTopic(s.in, 1)
	s.CreateTopic(s.dlq, 1)
	s.Write(s.dlq, &kgo.Record{Value: []byte("stray")})
	s.feed(0, 2, 1)
	s.failAll("--dlq", s.dlq)
	s.manage("discard", "0/0").OK()

	exported := s.manage("show", "--json").OK()
	s.manage("replay", "0/2").OK()
	if s.lag() == 0 {
		t.Error("the group shows no lag, while a replay waits")
	}
	same(t, "what the worker gets", "1", s.process("--dlq", s.dlq, "--exit-at-end", "--", "cat").OK())
	same(t, "the lag afterwards", 0, s.lag())

	// An export can be taken back, but not so that a replayed letter waits again.
	s.Quipu(s.manage("show", "--json").OK(), "produce", s.in+".partly", "--input", "json").Fails(1, "line 2", "has been replayed", "--waiting")
	s.dlq = s.in + ".copy"
	s.Quipu(exported, "produce", s.dlq, "--input", "json").OK()
	same(t, "the copy", []string{"0/0=0", "0/1=1"}, s.waiting())
}
