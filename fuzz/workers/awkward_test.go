package workers

import (
	"bytes"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

func AwkwardRecordsComeBackAsTheyWere(t *testing.T, s *stage) {
	// The large one fits its topic only while it is compressed.
	sent := []*kgo.Record{
		{Key: []byte("a\x00b"), Value: []byte("\xff\xfe\x1b[2J"), Headers: []kgo.RecordHeader{{Key: "h"}, {Key: "h", Value: []byte{}}}},
		{}, {Key: []byte{}, Value: []byte{}}, {Value: bytes.Repeat([]byte("large "), 500_000)}, {Key: make([]byte, 100_000)},
	}
	s.CreateTopic(s.in, 1)
	producer := s.Client(kgo.DefaultProduceTopic(s.in), kgo.ProducerBatchMaxBytes(4<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	must(t, producer.ProduceSync(harness.Context(t), sent...).FirstErr())
	failing := s.script(`head -c 300000 /dev/zero | tr '\0' x >&2; printf '\033]0;title\007 \377 the end\n' >&2; exit 1`, "--attempts", "1", "--exit-at-end")
	failing.OK()

	letters := s.committed(s.dlq)
	if len(letters) != len(sent) {
		t.Fatalf("there are %d dead letters", len(letters))
	}
	if reason := header(letters[0], worker.HeaderMessage); len(reason) > 4096 || !strings.HasSuffix(reason, "\x1b]0;title\a \uFFFD the end") {
		t.Errorf("the reason has %d bytes, and ends in %q", len(reason), reason[max(len(reason)-40, 0):])
	}
	for _, flags := range [][]string{nil, {"--json"}} {
		if shown := s.Quipu("", append([]string{"dlq", "show", s.dlq}, flags...)...).OK(); strings.ContainsAny(shown, "\x1b\a\x00") || !strings.Contains(shown, "the end") {
			t.Errorf("with %v the letters are shown as %.300q", flags, shown)
		}
	}
	s.manage("replay", "--to-source").OK()
	type content struct {
		Key, Value     string
		NoKey, NoValue bool
		Headers, Nulls int
	}
	contents := func(records []*kgo.Record) (all []content) {
		for _, r := range records {
			c := content{Key: string(r.Key), Value: string(r.Value), NoKey: r.Key == nil, NoValue: r.Value == nil, Headers: len(r.Headers)}
			for _, h := range r.Headers {
				if h.Value == nil {
					c.Nulls++
				}
			}
			all = append(all, c)
		}
		return all
	}
	replayed := s.committed(s.in)[len(sent):]
	same(t, "the replayed records", contents(sent), contents(replayed))
	var codecs []kgo.CompressionCodecType
	for _, r := range replayed {
		codecs = append(codecs, kgo.CompressionCodecType(r.Attrs.CompressionType()))
	}
	same(t, "their codecs, which every client must be able to read", []kgo.CompressionCodecType{3: kgo.CodecGzip, 4: kgo.CodecNone}, codecs)
}

func CtrlCLetsTheRunningAttemptFinish(t *testing.T, s *stage) {
	s.CreateTopic(s.in, 1)
	s.feed(0, 3, 1)
	// The child in the background keeps the attempt's output open, and must not hold it up.
	const script = `echo >>"$0"; until [ -e "$0.go" ]; do sleep 0.1; done; cat; while [ -e "$0.go" ]; do sleep 0.2; done &`
	first := s.script(script, "--exit-at-end")
	s.awaitRuns(1)
	first.Signal(syscall.SIGINT)
	first.AwaitOutput("stopping")
	must(t, os.WriteFile(s.runLog+".go", nil, 0o600))
	first.Fails(130)
	same(t, "what the interrupted worker printed", "0", first.Stdout())
	same(t, "what the next one prints", "12", s.process("--exit-at-end", "--", "cat").OK())
	same(t, "the dead letters", nil, values(s.committed(s.dlq)))
}
