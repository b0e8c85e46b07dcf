package upgrade

import (
	"bytes"
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"quipu/core/base/feature"
	"quipu/fuzz/harness"
)

var write = flag.String("write", "", "the commit of the release whose data folders TestWriteDataFolders writes")

// endings are the ways in which a folder's last run ended.
var endings = map[string]func(*harness.Node){"stopped": (*harness.Node).Stop, "killed": (*harness.Node).Kill}

// A fact is one kind of thing that a node stores.
type fact struct {
	name string
	// write has a release store it.
	write func(*stage)
	// find checks that it is there, and changes nothing.
	find func(*stage)
	// use, unless nil, carries on from it as a client would after an upgrade.
	use func(*stage)
}

// facts are written in this order, with a restart of the node among them. A fact that
// a folder in testdata has must go on finding what was written: add another beside it.
var facts = []fact{
	identity, settingsOfEachKind, usersAndACLs, codecs, compaction, idempotence, classicGroup,
	leaderEpochs, segments, consumerGroup, deletedTopics, deadLetters, deduplication, transactions,
}

// A manifest lies beside a data folder, and says what the release put there.
type manifest struct {
	Written time.Time
	Facts   []string
	// Chosen has what the release chose for itself, such as ids.
	Chosen map[string]json.RawMessage
	Files  map[string]string
}

// clockLead is how long after a folder was written the node that opens it takes the time to be.
const clockLead = 10 * time.Second

// common are the settings of the writing node and of the reading one.
var common = []string{"auto.create.topics.enable=false", "log.cleaner.backoff.ms=50"}

func TestWriteDataFolders(t *testing.T) {
	if *write == "" {
		t.Skip("this test needs -write COMMIT")
	}
	for ending, end := range endings {
		t.Run(ending, func(t *testing.T) {
			target := filepath.Join("testdata", *write, ending)
			if _, err := os.Stat(target); err == nil {
				t.Fatalf("%s exists, and a release's folder is written only once", target)
			}
			// The metadata is to be in a snapshot, and in the Raft log after it.
			cluster := harness.NewSecured(t, 1, append(common, "metadata.log.max.entries.between.snapshots=25",
				"offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2")...)
			node, m := cluster.Node(1), &manifest{Chosen: map[string]json.RawMessage{}}
			cluster.Binary = harness.Release(t, *write)
			node.Binary = cluster.Binary
			node.Start()
			s := &stage{T: t, Cluster: cluster, manifest: m}
			for _, f := range facts {
				f.write(s)
				m.Facts = append(m.Facts, f.name)
			}
			s.each(t, func(f fact) func(*stage) { return f.find })
			if t.Failed() {
				t.Fatal("the release itself does not show what was written")
			}
			end(node)
			m.Written, m.Files = time.Now().UTC().Truncate(time.Second), checksums(t, node.Data)
			checkPortable(t, node.Data)
			encoded, err := json.MarshalIndent(m, "", "  ")
			check(t, err, os.CopyFS(target, os.DirFS(node.Data)), os.WriteFile(target+".json", append(encoded, '\n'), 0o644))
		})
	}
}

// checkPortable refuses what git would drop, and the paths of the machine that wrote it.
func checkPortable(t *testing.T, folder string) {
	check(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			if entries, _ := os.ReadDir(path); len(entries) == 0 {
				t.Fatalf("%s is empty, and git keeps no empty folder", path)
			}
			return nil
		}
		content, err := os.ReadFile(path)
		for _, private := range []string{os.TempDir() + "/", harness.Root(t)} {
			if bytes.Contains(content, []byte(private)) {
				t.Fatalf("%s holds %q", path, private)
			}
		}
		return err
	}))
}

func TestEveryFactIsFoundInTheDataFoldersOfEachRelease(t *testing.T) {
	t.Parallel()
	for _, release := range releases {
		for ending := range endings {
			t.Run(release+"/"+ending, func(t *testing.T) {
				t.Parallel()
				s := open(t, filepath.Join("testdata", release, ending))
				node, find := s.Node(1), func(f fact) func(*stage) { return f.find }
				t.Run("at once", func(t *testing.T) { s.each(t, find) })
				node.Stop()
				node.Start()
				t.Run("after a restart", func(t *testing.T) { s.each(t, find) })
				node.Restart()
				t.Run("after a crash", func(t *testing.T) { s.each(t, find) })
				t.Run("in use", func(t *testing.T) { s.each(t, func(f fact) func(*stage) { return f.use }) })
				node.Stop()
				harness.Run(t, "", harness.Command(t, "log", "verify", node.Data)).OK()
			})
		}
	}
}

// open starts this tree's node on a copy of a release's folder.
func open(t *testing.T, folder string, settings ...string) *stage {
	m := new(manifest)
	encoded, err := os.ReadFile(folder + ".json")
	check(t, err, json.Unmarshal(encoded, m))
	if same(t, "the files, which must stay as the release wrote them", m.Files, checksums(t, folder)); t.Failed() {
		t.FailNow()
	}
	cluster := harness.NewSecured(t, 1, slices.Concat(common, settings, []string{
		"log.retention.check.interval.ms=100", "offsets.retention.check.interval.ms=100", // whatever could expire gets the chance
		"log.message.timestamp.after.max.ms=9223372036854775807", // the clients' clock is not set back
	})...)
	node := cluster.Node(1)
	check(t, os.CopyFS(node.Data, os.DirFS(folder)))
	// No setting keeps an open transaction or a producer's state for more than 25 days.
	node.SetClock(m.Written.Add(clockLead))
	node.Start()
	awaitLevel(t, feature.Highest, node)
	return &stage{T: t, Cluster: cluster, manifest: m}
}

// each runs one step of every fact that the folder has.
func (s *stage) each(t *testing.T, step func(fact) func(*stage)) {
	for _, name := range s.manifest.Facts {
		i := slices.IndexFunc(facts, func(f fact) bool { return f.name == name })
		if i < 0 {
			t.Fatalf("the folder has %q, and no fact of that name is left to find it", name)
		}
		if run := step(facts[i]); run != nil {
			t.Run(name, func(t *testing.T) { run(&stage{T: t, Cluster: s.For(t), manifest: s.manifest}) })
		}
	}
}
