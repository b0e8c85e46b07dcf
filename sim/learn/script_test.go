package learn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// shop takes up lines 1 to 3.
const shop = "cluster nodes=3\ntopic orders\nproducer shop orders\n"

func wantLineError(t *testing.T, err error, line int, phrase string) {
	t.Helper()
	if wrong, ok := errors.AsType[*LineError](err); !ok || wrong.Line != line || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v; want an error about line %d with %q", err, line, phrase)
	}
}

func TestAWrongScriptIsRefusedBeforeItPlays(t *testing.T) {
	for _, c := range []struct {
		source string
		line   int
		phrase string
	}{
		{"\n\n# a comment\ncluster\nwirte shop a", 5, `"wirte" is no verb`},
		{"topic orders", 1, "needs a cluster"},
		{"| more", 1, "none before it"},
		{"say \x1b[2J", 1, "U+001B cannot be shown"},
		{"say a\u202Eb", 1, "U+202E cannot be shown"},
		{"say caf\xe9", 1, "not UTF-8"},
		{"say", 1, "text is missing"},
		{"if lots: text", 1, `"lots" is no fact`},
		{"if lost", 1, "colon"},
		{"try acks=1", 1, "arrow"},
		{"code core/broker.go", 1, "a name is missing"},
		{"question a\nquestion b", 2, "question already"},
		{"cluster nodes=three", 1, "from 1 to 5"},
		{"cluster nodes=3 nodes=3", 1, "given twice"},
		{"cluster latency=5", 1, "with its unit"},
		{"cluster without=luck", 1, "luck"},
		{"cluster no.such.setting=1", 1, "no.such.setting"},
		{"cluster\ncluster", 2, "has a cluster already"},
		{"cluster\ntopic orders replicas=2", 2, "from 1 to 1"},
		{"cluster\ntopic orders retention.ms=soon", 2, "retention.ms"},
		{"cluster\ntopic Orders", 2, "cannot be a name"},
		{"cluster\ntopic n1", 2, "reserved"},
		{shop + "topic shop", 4, "already the name of a producer"},
		{shop + "write orders a", 4, "orders is a topic, and write needs a producer"},
		{shop + "write till a", 4, `no producer named "till"`},
		{shop + "write shop", 4, "a record is missing"},
		{shop + "write shop 9..1", 4, "runs backwards"},
		{shop + "producer p orders acks=2", 4, "acks takes all, 1 or 0"},
		{shop + "producer p orders acks=1 idempotent=yes", 4, "needs acks=all"},
		{shop + "producer p orders ack=1", 4, `no option "ack"`},
		{shop + "wait 1s now", 4, "one word too many"},
		{shop + "heal now", 4, `no node "now"`},
		{shop + "cut n1", 4, "a node is missing"},
		{shop + "crash coordinator:shop", 4, "shop is a producer"},
		{shop + "group g orders protocol=new", 4, "consumer, classic or cooperative"},
		{shop + "without luck", 4, "luck"},
		{shop + "expect acknowledged and lost", 4, "put a comma between facts"},
		{shop + "expect", 4, "a fact is missing"},
		{shop + "expect lost, not lots", 4, `"lots" is no fact`},
		{shop + "crash n4", 4, "from n1 to n3"},
		{shop + "scene Again\ncluster\nwrite shop a", 6, "no producer named"},
		{shop + "for n in n1 n9\ncrash $n\nend", 5, `no node "n9"`},
		{shop + "for n in 1\nwait 1s", 4, "has no end"},
		{shop + "end", 4, "has no for"},
		{"for a in 1\nfor b in 2\nend\nend", 2, "needs its end first"},

		// Each of these would take very long, or very much memory.
		{"cluster nodes=1000", 1, "from 1 to 5"},
		{"cluster offsets.topic.num.partitions=100000", 1, "from 1 to 8"},
		{"cluster\ntopic t partitions=99999999999999999999", 2, "from 1 to 8"},
		{shop + "wait 100000h", 4, "to 2h"},
		{shop + "wait 1h\nwait 1h\nwait 1s", 6, "add up to at most 2h"},
		{shop + "write shop 1..999999", 4, "at most 200 records"},
		{shop + "write shop " + strings.Repeat("x", 17), 4, "at most 16 characters"},
		{shop + strings.Repeat("load orders rate=10000\n", 3), 6, "at most 20000 records"},
		{"for a in" + strings.Repeat(" 1", 1000) + "\n" + strings.Repeat("say $a\n", 900) + "end", 1, "at most 1000 lines"},
		{"for a in " + strings.Repeat("x", 32) + "\nsay " + strings.Repeat("$a", 1000) + "\nend", 2, "at most 4000 bytes"},
		{"say a\n" + strings.Repeat("| more\n", 1000), 1, "at most 4000 bytes"},
		{strings.Repeat("scene Again\n", 17), 17, "at most 16 scenes"},
	} {
		_, err := Parse([]byte(c.source))
		wantLineError(t, err, c.line, c.phrase)
	}
	for source, phrase := range map[string]string{"": "empty", "# nothing\n\n": "empty", strings.Repeat("#", MaxScriptBytes+1): "at most 65536 bytes"} {
		if _, err := Parse([]byte(source)); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v; want an error with %q", err, phrase)
		}
	}
}

func TestALineThatCannotBeCarriedOutIsNamed(t *testing.T) {
	for _, c := range []struct {
		source string
		line   int
		phrase string
	}{
		{shop + "crash n1\ncrash n1", 5, "n1 is down already"},
		{shop + "isolate all", 4, "no other node"},
		{shop + "cut n1 leader", 4, "both ends are n1"},
		{shop + "pause n2\npause n2", 5, "paused already"},
		{shop + "resume n2", 4, "no pause to end"},
		{shop + "heal n2", 4, "nothing to heal"},
		{shop + "crash coordinator", 4, `no node is "coordinator"`},
		{shop + "crash n1 n2\ncrash controller", 5, `no node is "controller"`},
		{shop + "write shop a\nexpect acknowledged, lost", 5, "expected lost, but this has not happened"},
		{shop + "write shop a\nstep Next\nexpect acknowledged", 6, "expected acknowledged"},
		{shop + "producer p orders acks=1\nstall n1\nwrite p a\ncrash n1\nexpect not lost", 8, "expected not lost, but this has happened"},
		{shop + "producer p orders acks=1\nstall n1\nwrite p a\ncrash n1\nexpect not lost", 8, "Lost: a."},
		{shop + "restart n2", 4, "n2 is running"},
		{"cluster\ntopic t\nstall followers", 3, `no node is "followers"`},
		{shop + "crash n1 n2\ntopic more", 5, "cannot make more"},
		{shop + "reader r orders\nread r partition=1", 5, "no partition 1"},
		{"cluster\ntopic t partitions=2\nalter t partitions=1", 3, "cannot give t 1 partitions"},
		{"cluster\ntopic t\nload t rate=10000\n" + strings.Repeat("show t\n", 200), 0, "simulated steps"},
	} {
		script, err := Parse([]byte(c.source))
		if err != nil {
			t.Fatal(err)
		}
		_, err = script.Play(io.Discard, Options{})
		if wrong, ok := errors.AsType[*LineError](err); ok && c.line == 0 { // wherever the limit is reached
			c.line = wrong.Line
		}
		wantLineError(t, err, c.line, c.phrase)
	}
}

func asUTF16(order binary.AppendByteOrder) func(string) string {
	return func(text string) string {
		var encoded []byte
		for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
			encoded = order.AppendUint16(encoded, unit)
		}
		return string(encoded)
	}
}

func TestAScriptReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean := source(t, "idempotence")
	want, _ := mustPlay(t, clean, Options{})
	for name, save := range map[string]func(string) string{
		"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
		"CR":               strings.NewReplacer("\n", "\r").Replace,
		"blank lines":      strings.NewReplacer("\n", "\n \t\n").Replace,
		"tabs":             strings.NewReplacer(" ", "\t").Replace,
		"no-break spaces":  strings.NewReplacer(" ", "\u00A0").Replace,
		"padding":          strings.NewReplacer("\n", "  \n\t", "nodes=", "nodes = ").Replace,
		"comments":         strings.NewReplacer("heal\n", "heal # at last\n# more\n").Replace,
		"byte order mark":  func(text string) string { return "\uFEFF" + text },
		"no last line end": strings.TrimSpace,
		"UTF-16LE":         asUTF16(binary.LittleEndian),
		"UTF-16BE":         asUTF16(binary.BigEndian),
	} {
		got, _ := mustPlay(t, save(clean), Options{})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
	_, err := Parse([]byte("\uFEFFcluster\r\n\r\n\toops\r\n"))
	wantLineError(t, err, 3, "oops")
}

func TestALearnerCanBringAboutWhatNoLessonShows(t *testing.T) {
	for _, c := range []struct {
		name, source string
		phrases      []string
	}{
		{
			"an unclean election loses committed records",
			`cluster nodes=3 replica.lag.time.max.ms=2000
			topic t replicas=2 min.insync.replicas=1 unclean.leader.election.enable=true
			producer p t
			stall follower
			write p a b
			wait 5s
			crash leader
			heal
			write p c
			restart down
			outcome p`,
			[]string{"may lack committed records", "That included committed records: a b.", "Lost: a b."},
		},
		{
			"a synced record survives a power cut",
			"cluster\ntopic t flush.messages=1\nproducer p t\nwrite p a\nunplug n1\nrestart n1\noutcome p",
			[]string{"n1 loses power.", "Acknowledged: a. Lost: nothing."},
		},
		{
			"wide characters keep their columns",
			"cluster\ntopic t\nproducer p t\nwrite p 茶 é\nshow t",
			[]string{" 0    1   2\n", "[茶] [é]\n"},
		},
	} {
		transcript, _ := mustPlay(t, c.source, Options{})
		for _, phrase := range c.phrases {
			if !strings.Contains(transcript, phrase) {
				t.Errorf("%s: no %q in:\n%s", c.name, phrase, transcript)
			}
		}
	}
}

// TestAnyScriptEndsInOrder plays actions in any order. A line may be impossible,
// but nothing may panic or hang, and none of these faults can lose a write with acks=all.
func TestAnyScriptEndsInOrder(t *testing.T) {
	const cast = `cluster nodes=3
		topic t partitions=2
		topic out
		producer p t
		reader r t isolation=read_committed
		group g t
		processor x t out
		worker w t fails-on=r2 dies-on=r4 attempts=2 dead-letters=out
		`
	actions := []string{
		"write p r#", "write p r#", "write p k:r#", "read r", "read r 1", "seek r 3", "show t epochs sequences batches segments", "show out",
		"crash leader", "crash follower", "crash n3", "restart down", "stall follower", "stall leader", "lose replies p", "lose requests p", "heal",
		"isolate leader", "isolate n2 n3", "cut n1 n2", "cut controller n3 one-way=yes", "pause leader", "pause n3", "fill leader", "fill n2", "unplug all", "heal n1",
		"crash coordinator", "wait 15s", "alter t partitions=3", "join g m#", "process x 2", "commit x", "abort x", "run w for=5s", "outcome r", "outcome g", "outcome w",
	}
	property := func(t *rapid.T) {
		source := cast
		for i, action := range rapid.SliceOfN(rapid.SampledFrom(actions), 4, 8).Draw(t, "actions") {
			source += strings.ReplaceAll(action, "#", fmt.Sprint(i)) + "\n"
		}
		script, err := Parse([]byte(source + "step Last\noutcome p\nif lost: LOST"))
		if err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		if _, err = script.Play(&out, Options{Picture: true}); err != nil && !errors.As(err, new(*LineError)) {
			t.Fatal(err)
		}
		if text := out.String(); strings.Contains(text, "LOST") {
			t.Fatalf("the script\n%s\ngives\n%s", source, text)
		}
	}
	rapid.Check(t, property)
}
