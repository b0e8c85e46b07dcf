package workers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

func PoisonIsSetAsideAndReplayedAfterAFix(_ *testing.T, s *stage) {
	s.inEachMode(harness.Size([]worker.Mode{worker.AtLeastOnce}, modes), func(t *testing.T, s *stage, mode worker.Mode) {
		attempts, poison := 3, []int{13, 500, 999}
		if mode == worker.AtMostOnce {
			attempts = 1
		}
		s.CreateTopic(s.in, 1)
		s.Quipu(strings.Join(numbers(1000), "\n"), "produce", s.in, "--header", "trace=abc").OK()
		flags := []string{"--mode", mode.String(), "--attempts", strconv.Itoa(attempts), "--output", s.out, "--exit-at-end"}
		s.script(`read -r n; case $n in 13|500|999) echo "$n/$QUIPU_ATTEMPT" >>"$0"; echo "cannot digest $n" >&2; exit 1; esac; printf %s "$n"`, flags...).OK()
		same(t, "the output", numbers(1000, poison...), values(s.committed(s.out)))

		var tries []string
		inputs, letters := s.committed(s.in), s.committed(s.dlq)
		same(t, "the dead letters", []string{"13", "500", "999"}, values(letters))
		for i, letter := range letters[:min(len(letters), len(poison))] {
			n, headers := strconv.Itoa(poison[i]), map[string]string{}
			for _, h := range letter.Headers {
				headers[h.Key] = string(h.Value)
			}
			same(t, "a letter's headers", map[string]string{
				"trace": "abc", "__dlq.errors.topic": s.in, "__dlq.errors.partition": "0", "__dlq.errors.offset": n, "__dlq.errors.group": s.group,
				"__dlq.errors.delivery.count": strconv.Itoa(attempts), "__dlq.errors.message": "exit status 1: cannot digest " + n,
				"__dlq.errors.timestamp": fmt.Sprint(inputs[poison[i]].Timestamp.UnixMilli()),
			}, headers)
			for attempt := range attempts {
				tries = append(tries, fmt.Sprint(n, "/", attempt+1))
			}
		}
		same(t, "the failed attempts", tries, s.loggedRuns())
		if shown := s.Quipu("", "dlq", "show", s.dlq).OK(); strings.Count(shown, "waiting") != 3 || !strings.Contains(shown, "cannot digest 500") {
			t.Errorf("the letters are shown as:\n%s", shown)
		}
		same(t, "the list before", [2]int{3, 0}, s.listed())

		same(t, "the replay", "replayed 3 dead letters of "+s.dlq+"\n", s.Quipu("", "dlq", "replay", s.dlq).OK())
		s.process(append(flags, "--", "cat")...).OK()
		same(t, "the output after the fix", append(numbers(1000, poison...), "13", "500", "999"), values(s.committed(s.out)))
		same(t, "a second replay", "replayed 0 dead letters of "+s.dlq+"\n", s.Quipu("", "dlq", "replay", s.dlq).OK())
		same(t, "a replayed record's headers", []kgo.RecordHeader{{Key: "trace", Value: []byte("abc")}}, s.committed(s.out)[999].Headers)
		same(t, "the list after", [2]int{0, 3}, s.listed())
	})
}

// listed returns how many of the stage's letters `quipu dlq list` gives as waiting, and as replayed.
func (s *stage) listed() [2]int {
	s.t.Helper()
	type row struct {
		Topic             string
		Waiting, Replayed int
	}
	for _, r := range decodeLines[row](s.t, s.Quipu("", "dlq", "list", "--json").OK()) {
		if r.Topic == s.dlq {
			return [2]int{r.Waiting, r.Replayed}
		}
	}
	return [2]int{-1, -1}
}

func ARecordThatKillsTheWorkerIsTheOnlyOneBlamed(_ *testing.T, s *stage) {
	s.inEachMode([]worker.Mode{worker.AtLeastOnce, worker.ExactlyOnce}, func(t *testing.T, s *stage, mode worker.Mode) {
		const attempts = 2
		s.CreateTopic(s.in, 3)
		s.feed(0, 30, 3)
		deaths := 0
		for s.script(`read -r n; [ "$n" != 13 ] || { kill -9 $PPID; exit 1; }; printf %s "$n"`,
			"--mode", mode.String(), "--attempts", strconv.Itoa(attempts), "--output", s.out, "--exit-at-end").Wait() != 0 {
			if deaths++; deaths > attempts+1 {
				t.Fatal("the workers keep dying")
			}
		}
		same(t, "deaths, of which the first could have been any record's", attempts+1, deaths)
		letters, outputs := s.committed(s.dlq), sorted(values(s.committed(s.out)))
		if mode == worker.AtLeastOnce {
			outputs = slices.Compact(outputs)
		}
		same(t, "the output", sorted(numbers(30, 13)), outputs)
		if same(t, "the dead letters", []string{"13"}, values(letters)); !t.Failed() {
			same(t, "its attempts", strconv.Itoa(attempts), header(letters[0], worker.HeaderDeliveryCount))
		}
	})
}

func TheCommandGetsTheRecordAndGivesTheOutput(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 2)
	s.CreateTopic(s.out, 1, "max.message.bytes=2000")
	s.Write(s.in,
		&kgo.Record{Partition: 1, Key: []byte("$(k) *"), Value: []byte("a\x00\xff\n")}, &kgo.Record{Partition: 1},
		&kgo.Record{Partition: 1, Key: []byte{0}}, &kgo.Record{Partition: 1, Value: make([]byte, 200_000)})
	s.script(`printf '%s %s %s %s [%s] [%s] ' "$QUIPU_TOPIC" $QUIPU_PARTITION $QUIPU_OFFSET $QUIPU_ATTEMPT "${QUIPU_KEY-none}" "$QUIPU_KEY_BASE64"; cat`,
		"--output", s.out, "--exit-at-end", "--dlq", s.dlq+".other").Fails(0, "printed a value for a tombstone")
	same(t, "the output", []string{
		s.in + " 1 0 1 [$(k) *] [JChrKSAq] a\x00\xff\n", s.in + " 1 1 1 [none] [] ", s.in + " 1 2 1 [none] [AA==] ",
	}, values(s.committed(s.out)))
	if letters := s.committed(s.dlq + ".other"); len(letters) != 1 || !strings.Contains(header(letters[0], worker.HeaderMessage), "max.message.bytes") {
		t.Errorf("an output that is too large left the letters %v", letters)
	}

	// Without --output it is printed. No shell reads the words, and nothing need read the value.
	s.group += ".printing"
	same(t, "what is printed", strings.Repeat("$HOME; *\n", 4), s.process("--exit-at-end", "--", "echo", "$HOME;", "*").OK())
}

func ACommandThatCannotStartStopsTheWorker(_ *testing.T, s *stage) {
	s.inEachMode(modes, func(t *testing.T, s *stage, mode worker.Mode) {
		s.CreateTopic(s.in, 1)
		s.feed(0, 5, 1)
		broken := filepath.Join(t.TempDir(), "broken")
		s.process("--mode", mode.String(), "--", broken).Fails(1, "cannot start", "no such file")
		must(t, os.WriteFile(broken, []byte("#!/no/such/interpreter\n"), 0o700))
		s.process("--mode", mode.String(), "--", broken).Fails(1, "cannot start")
		same(t, "what the next worker gets", "0/1 1/1 2/1 3/1 4/1 ",
			s.script(`printf '%s/%s ' "$QUIPU_KEY" $QUIPU_ATTEMPT`, "--mode", mode.String(), "--exit-at-end").OK())
		same(t, "the dead letters", nil, values(s.committed(s.dlq)))
	})
}

func ACommandThatHangsIsKilledWithItsChildren(t *testing.T, s *stage) {
	// Each child holds a pipe open, which so reaches its end only when they are all gone.
	const hang = `sleep 300 >"$0.pipe" & echo hanging >>"$0"; wait`
	must(t, syscall.Mkfifo(s.runLog+".pipe", 0o600))
	watchChildren := func() *harness.Process { return harness.Run(t, "", exec.Command("cat", s.runLog+".pipe")) }
	s.CreateTopic(s.in, 1)
	s.feed(0, 1, 1)
	children := watchChildren()
	s.script(hang, "--timeout", "2s", "--attempts", "1", "--exit-at-end").OK()
	children.OK()
	if letters := s.committed(s.dlq); len(letters) != 1 || header(letters[0], worker.HeaderMessage) != "timed out after 2s" {
		t.Errorf("the letters are %v", letters)
	}

	s.feed(1, 2, 1)
	children = watchChildren()
	doomed := s.script(`exec >"$0.pipe"; sleep 1; sleep 300 & echo hanging >>"$0"; wait`)
	s.awaitRuns(2)
	doomed.Kill()
	children.OK()
}

func RepeatsAreSkippedAcrossRestarts(_ *testing.T, s *stage) {
	s.inEachMode(modes, func(t *testing.T, s *stage, mode worker.Mode) {
		s.CreateTopic(s.in, 2)
		round := func(script string, partition int32, ids ...string) {
			var records []*kgo.Record
			for _, id := range ids {
				records = append(records, &kgo.Record{Partition: partition, Value: []byte("<" + id + ">"), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}})
			}
			s.Write(s.in, records...)
			s.script(script, "--mode", mode.String(), "--attempts", "1", "--dedupe-header", "id", "--output", s.out, "--exit-at-end").OK()
		}
		round(`read -r v; [ "$v" != "<c>" ] && printf %s "$v"`, 0, "a", "b", "a", "", "", "c")
		round("cat", 1, "b", "c", "d", "a", "d")
		same(t, "the output, in which a record that failed was no repeat", []string{"<a>", "<b>", "<>", "<>", "<c>", "<d>"}, values(s.committed(s.out)))
	})
}

func AReplaySendsEachLetterOnceWhateverInterruptsIt(t *testing.T, s *stage) {
	const size = 20_000 // so that the letters take several fetches, and so several transactions
	count := harness.Size(400, 4000)
	s.CreateTopic(s.in, 2)
	s.CreateTopic(s.dlq, 2)
	letters := []*kgo.Record{{Value: []byte("no dead letter")}}
	for n := range count {
		letters = append(letters, &kgo.Record{Partition: int32(n % 2), Key: fmt.Append(nil, n), Value: make([]byte, size), Headers: []kgo.RecordHeader{
			{Key: worker.HeaderTopic, Value: []byte(s.in)}, {Key: worker.HeaderPartition, Value: fmt.Append(nil, n/2%2)},
		}})
	}
	s.Write(s.dlq, letters...)
	admin := s.Admin()
	written := func() (sum int64) {
		ends, _ := admin.ListEndOffsets(harness.Context(t), s.in) // without an answer, the wait goes on
		return ends[s.in][0].Offset + ends[s.in][1].Offset
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT, syscall.SIGSTOP} {
		before, replay := written(), s.manage("replay", "--to-source")
		await(t, "the replay to write", func() bool { return written() > before+2 || !replay.Running() })
		if replay.Signal(signal); signal == syscall.SIGSTOP {
			s.manage("replay", "--to-source").OK()
			replay.Signal(syscall.SIGCONT)
		}
		replay.Wait()
	}
	var keys []string
	for _, r := range s.committed(s.in) {
		if keys = append(keys, string(r.Key)); r.Partition != int32(number(t, string(r.Key))/2%2) {
			t.Fatalf("record %s went back to partition %d", r.Key, r.Partition)
		}
	}
	same(t, "the records that came back", sorted(numbers(count)), sorted(keys))
}

func TheEndIsReachedBehindAnAbortedTransaction(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 2)
	s.feed(0, 1, 1)
	producer := s.Client(kgo.TransactionalID(s.in), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic(s.in))
	must(t, producer.BeginTransaction())
	must(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Value: []byte("x")}, &kgo.Record{Partition: 1, Value: []byte("x")}).FirstErr())
	must(t, producer.EndTransaction(harness.Context(t), kgo.TryAbort))
	same(t, "the first run", "0", s.process("--exit-at-end", "--", "cat").OK())
	same(t, "the second run", "", s.process("--exit-at-end", "--", "cat").OK())
	same(t, "the lag", 0, s.lag())

	// The marker of this abort lies beyond a transaction that is still open, so no reader gets it.
	other := s.Client(kgo.TransactionalID(s.out), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic(s.in))
	for _, client := range []*kgo.Client{producer, other} {
		must(t, errors.Join(client.BeginTransaction(), client.ProduceSync(harness.Context(t), &kgo.Record{}).FirstErr()))
	}
	must(t, producer.EndTransaction(harness.Context(t), kgo.TryAbort))
	await(t, "a run to pass the aborted record", func() bool { return s.process("--exit-at-end", "--", "cat").OK() == "" && s.lag() == 2 })
	must(t, other.EndTransaction(harness.Context(t), kgo.TryAbort))
}

func TestAWrongCallSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("t", 1)
	cluster.Write("t", &kgo.Record{})
	for _, c := range []struct {
		call   string
		status int
		phrase string
	}{
		{"process t --group g", 2, "name a command after --"},
		{"process t -- cat", 2, "--group"},
		{"process t u --group g -- cat", 2, "one topic"},
		{"process t --group g --mode twice -- cat", 2, "exactly-once"},
		{"process t --group g --attempts 0 -- cat", 2, "at least 1"},
		{"process t --group once --mode at-most-once --attempts 2 --exit-at-end -- cat", 0, "one attempt"},
		{"process t --group g --output t -- cat", 2, "for ever"},
		{"process t --group g --dlq a/b -- cat", 2, "has a character other than"},
		{"process t --group g --output a/b -- cat", 2, "has a character other than"},
		{"process t --group g --session-timeout 1s -- cat", 1, "do not take a session timeout of 1s"},
		{"process missing --group g --exit-at-end -- cat", 1, "does not exist"},
		{"dlq show missing", 1, "does not exist"},
		{"dlq replay missing", 1, "does not exist"},
		{"dlq replay dlq.misspelt", 1, "does not exist"},
		{"process t --group g --group h -- cat", 2, "--group is given twice"},
		{"process t --group g --output dlq.g -- cat", 2, "different topics"},
		{"process t --group g --dedupe-scope s -- cat", 2, "needs --dedupe-header"},
		{"process t --group g --stop-timeout 0 -- cat", 2, "--stop-timeout"},
		{"process t --group week --dedupe-header id --dedupe-window 7d --exit-at-end -- cat", 0, "no record so far"},
		{"dlq list", 0, "no dead letters"},
	} {
		words := strings.Fields(c.call)
		harness.Run(t, "", harness.Command(t, slices.Insert(words, 1, "--brokers="+cluster.Brokers())...)).Fails(c.status, c.phrase)
	}
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	must(t, err)
	return n
}
