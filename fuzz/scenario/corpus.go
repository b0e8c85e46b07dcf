package scenario

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"quipu/core/storage/record"
	"quipu/fuzz/harness"
)

// longestLine is where a line of the corpus is cut: kcat refuses huge ones.
const longestLine = 100_000

// Corpus returns real text: whole files of the Go toolchain's source, at least
// that many bytes of them. Lines are numbered, since kcat drops empty ones.
func Corpus(t *testing.T, atLeast int) string {
	t.Helper()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	var corpus strings.Builder
	number := 0
	source := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	err = fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if corpus.Len() >= atLeast {
			return fs.SkipAll
		}
		if err != nil || entry.IsDir() || filepath.Ext(path) != ".go" {
			return err
		}
		text, err := fs.ReadFile(source, path)
		for line := range strings.Lines(string(text)) {
			number++
			fmt.Fprintf(&corpus, "%d %s\n", number, strings.TrimSuffix(line[:min(len(line), longestLine)], "\n"))
		}
		return err
	})
	if err != nil || corpus.Len() < atLeast {
		t.Fatalf("found %d bytes of Go source, want %d: %v", corpus.Len(), atLeast, err)
	}
	return corpus.String()
}

// CorpusRoundTrip sends the corpus through one partition with each codec. It must
// come back byte for byte after a crash, and be stored as it was compressed.
func CorpusRoundTrip(t *testing.T, write func(t *testing.T, cluster *harness.Cluster, topic, codec, text string), read func(t *testing.T, cluster *harness.Cluster, topic string) string) {
	corpus := Corpus(t, harness.Size(3<<20, 100<<20))
	for name, codec := range map[string]record.Codec{
		"none": record.None, "gzip": record.Gzip, "snappy": record.Snappy, "lz4": record.LZ4, "zstd": record.Zstd,
	} {
		t.Run(name, func(t *testing.T) {
			cluster := harness.Start(t, 1)
			write(t, cluster, "source", name, corpus)
			cluster.Node(1).Restart()
			SameText(t, corpus, read(t, cluster, "source"))

			batches, err := cluster.Node(1).Batches("source", 0)
			if err != nil {
				t.Fatal(err)
			}
			stored, inCodec := 0, 0
			for _, batch := range batches {
				if stored += int(batch.Size); batch.Codec() == codec {
					inCodec += int(batch.Size)
				}
			}
			t.Logf("%d bytes of text take %d on disk", len(corpus), stored)
			// Clients send a batch plain when compressing it gains nothing.
			if inCodec <= stored*9/10 || codec != record.None && stored > len(corpus)*3/4 {
				t.Errorf("of %d bytes stored only %d are in %s, or they are too many", stored, inCodec, name)
			}
		})
	}
}

// SameText compares texts that are too long to show, and reports where they part.
func SameText(t *testing.T, want, got string) {
	t.Helper()
	if want == got {
		return
	}
	at := 0
	for at < min(len(want), len(got)) && want[at] == got[at] {
		at++
	}
	t.Errorf("got %d bytes, want %d; from byte %d on, got %.80q, want %.80q", len(got), len(want), at, got[at:], want[at:])
}

// Numbers returns the lines from, from+1... up to but not including to.
func Numbers(from, to int) string {
	var lines strings.Builder
	for number := from; number < to; number++ {
		fmt.Fprintln(&lines, number)
	}
	return lines.String()
}
