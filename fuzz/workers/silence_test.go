package workers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

func (s *stage) lag() int64 {
	s.t.Helper()
	return decodeLines[struct{ Lag int64 }](s.t, s.Quipu("", "group", "describe", s.group, "--json").OK())[0].Lag
}

func IDsCountWithinTheirGroupAndTopicUnlessTheyShareAScope(t *testing.T, s *stage) {
	refunds := s.in + ".refunds"
	for _, topic := range []string{s.in, refunds} {
		s.CreateTopic(topic, 1)
		s.Write(topic, &kgo.Record{Key: []byte("7")}, &kgo.Record{Key: []byte("7")})
	}
	run := func(group string, dedupe worker.Dedupe) int {
		each, ran := *s, new(notes)
		each.group, dedupe.ID = s.group+group, worker.KeyID
		config := each.config(worker.AtLeastOnce)
		config.Topics, config.Dedupe = []string{s.in, refunds}, &dedupe
		stop := each.work(config, func(_ context.Context, m *worker.Message) error { ran.add(m.Topic); return nil })
		for _, each.in = range config.Topics {
			each.awaitDrained()
		}
		stop()
		return len(ran.all())
	}
	oneTopic, oneScope := worker.Dedupe{Topic: s.out}, worker.Dedupe{Scope: s.group}
	same(t, "the records that each group runs", []int{2, 2, 1, 0}, []int{run("a", oneTopic), run("b", oneTopic), run("c", oneScope), run("d", oneScope)})
}

func AWorkerSaysHowManyRecordsItLost(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	trim := func(offset int64) {
		answers, err := s.Admin().DeleteRecords(harness.Context(t), kadm.OffsetsList{{Topic: s.in, At: offset}}.Offsets())
		must(t, errors.Join(err, answers.Error()))
	}
	s.feed(0, 5, 1)
	trim(3)
	fresh := s.process("--exit-at-end", "--", "cat")
	if same(t, "what a new group reads", "34", fresh.OK()); strings.Contains(fresh.Stderr(), "lost") {
		t.Errorf("it has lost nothing, and says: %s", fresh.Stderr())
	}
	s.feed(5, 15, 1)
	trim(12)
	s.process("--exit-at-end", "--", "cat").Fails(0, "lost 7 records")
	s.feed(15, 19, 1)
	trim(19)
	s.process("--exit-at-end", "--", "cat").Fails(0, "lost 4 records")
}

func TestAWorkerThatHasReadAllShowsNoLag(t *testing.T) {
	t.Parallel()
	s := newStage(t, harness.Start(t, 1, append(slices.Clone(settings), "log.cleaner.backoff.ms=50", "log.retention.check.interval.ms=50")...), 2*time.Second)
	s.CreateTopic(s.in, 1, "cleanup.policy=compact", "segment.ms=100", "max.compaction.lag.ms=100", "delete.retention.ms=1")
	s.Quipu("a:1\nb:1\nb:\n", "produce", s.in, "--key-separator", ":", "--tombstones").OK()
	await(t, "compaction to take the last records", func() bool { return s.Quipu("", "consume", s.in, "--exit-at-end").OK() == "1\n" })
	s.inEachMode(modes, func(t *testing.T, each *stage, mode worker.Mode) {
		each.in = s.in
		finite := each.process("--mode", mode.String(), "--exit-at-end", "--", "cat")
		if same(t, "what it reads", "1", finite.OK()); each.lag() != 0 || finite.Stderr() != "" {
			t.Errorf("its lag is %d, and it says: %s", each.lag(), finite.Stderr())
		}
		each.group += ".running"
		each.work(each.config(mode), func(context.Context, *worker.Message) error { return nil })
		each.awaitDrained()
	})
	s.Quipu("", "consume", s.in, "--group", s.group)
	s.awaitDrained()
}

func ACommandThatCannotRunStopsTheWorker(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 3, 1)
	saved := filepath.Join(t.TempDir(), "saved-on-windows")
	must(t, os.WriteFile(saved, []byte("#!/usr/bin/env sh\r\ncat\r\n"), 0o700))
	s.process("--exit-at-end", "--", saved).Fails(1, "exit status 127", "CRLF")
	must(t, os.WriteFile(saved+".sh", []byte("#!/bin/sh\r\ncat\r\n"), 0o700))
	s.process("--exit-at-end", "--", saved+".sh").Fails(1, "interpreter", "CRLF")
	s.script(`/dev/null`, "--exit-at-end").Fails(1, "exit status 126")
	same(t, "what the next worker gets", "012", s.process("--exit-at-end", "--", "cat").OK())
	same(t, "the dead letters", nil, values(s.committed(s.dlq)))
}

func ATombstoneStaysOneAndOutputsAreNotCompressed(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.Write(s.in, &kgo.Record{Key: []byte("gone")}, &kgo.Record{Key: []byte("empty"), Value: []byte{}}, &kgo.Record{Key: []byte("long"), Value: make([]byte, 5000)})
	s.script(`echo "$QUIPU_KEY ${QUIPU_TOMBSTONE-unset}" >>"$0"; cat; echo`, "--output", s.out, "--dedupe-header", "misspelt", "--exit-at-end").
		Fails(0, "no record so far has an id", "misspelt")
	same(t, "what the command saw", []string{"gone 1", "empty unset", "long unset"}, s.loggedRuns())
	outputs := s.committed(s.out)
	if len(outputs) != 3 || outputs[0].Value != nil || string(outputs[1].Value) != "\n" || outputs[2].Attrs.CompressionType() != 0 {
		t.Errorf("the output is %v", outputs)
	}
}

func AnAttemptThatOutlastsTheStopTimeoutIsKilledAndThatIsAFailure(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 1, 1)
	slow := s.script(`echo >>"$0"; sleep 300`, "--stop-timeout", "500ms")
	s.awaitRuns(1)
	slow.Signal(syscall.SIGTERM)
	slow.Fails(1, "stop timeout, 500ms")
	same(t, "what the next worker gets", "0", s.process("--exit-at-end", "--", "cat").OK())
}

func AStopThatAlsoReachesTheCommandBlamesNoRecord(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 2, 1)
	s.script(`kill $PPID; kill $$`, "--attempts", "1").Fails(1, "KillMode=mixed")
	same(t, "the dead letters", nil, values(s.committed(s.dlq)))
	s.script(`grep -q 0 && kill $$; true`, "--attempts", "1", "--exit-at-end").OK()
	same(t, "the letters of a command that alone gets the signal", []string{"0"}, values(s.committed(s.dlq)))
}
